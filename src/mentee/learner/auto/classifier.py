"""The classifier behind `no_llm`: fitted on a task's lessons, with no model call."""

import io
import json
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np

from mentee.kinds import KINDS
from mentee.learner.auto.features import KERNELS, ReferenceSet, Texts
from mentee.learner.auto.ridge import Ridge
from mentee.models.base import Vectors
from mentee.task import Task

IMPOSSIBLE = -1e4
"""The score of a choice that a question does not have, where questions share one array."""

_STRENGTHS = (0.03, 0.3, 1.0, 3.0)
_QUESTIONS_TO_CHOOSE_ON = 1000
_MOST_LANDMARKS = 2500
_ROWS_AT_ONCE = 2048
# Scores fitted and chosen on a few lessons promise more than they keep. With this many, they are halved.
_SHRINKAGE = 10


@dataclass(frozen=True)
class Questions:
    """What the classifier reads: each question's text, or else each of its options."""

    items: Texts
    sizes: Sequence[int] | None = None
    """How many options each question has."""
    relevance: Vectors | None = None
    """Of each option to its question's input."""
    embedded: Mapping[str, Vectors] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.items if self.sizes is None else self.sizes)

    @property
    def starts(self) -> list[int] | None:
        return None if self.sizes is None else [0, *accumulate(self.sizes)]

    def take(self, chosen: Sequence[int]) -> "Questions":
        if (starts := self.starts) is None or self.relevance is None:
            return Questions(self.items.take(chosen))
        rows = [row for at in chosen for row in range(starts[at], starts[at + 1])]
        return Questions(
            self.items.take(rows), [starts[at + 1] - starts[at] for at in chosen], self.relevance[rows]
        )

    def features(self, landmarks: ReferenceSet, recipe: str) -> Vectors:
        batches = (
            range(at, min(at + _ROWS_AT_ONCE, len(self.items)))
            for at in range(0, len(self.items), _ROWS_AT_ONCE)
        )
        features = np.vstack(
            [landmarks.similarity(self.items.take(rows), KERNELS[recipe]) for rows in batches]
        )
        if self.relevance is not None:
            features = np.column_stack([features, 3 * self.relevance])
        for start, end in pairwise(self.starts or ()):  # Options are only ever compared with each other.
            features[start:end] -= features[start:end].mean(axis=0)
        return features

    def by_question(self, scores: np.ndarray, are_tags: bool) -> Vectors:
        """By question, group and choice."""
        if self.sizes is None:
            return np.stack([np.zeros_like(scores), scores], axis=2) if are_tags else scores[:, None]
        table = np.full((len(self), max(self.sizes)), IMPOSSIBLE, np.float32)
        table[np.arange(table.shape[1]) < np.array(self.sizes)[:, None]] = scores[:, 0]
        return table[:, None]


@dataclass(frozen=True)
class Classifier:
    landmarks: ReferenceSet
    recipe: str
    weights: Vectors
    """Calibrated: a softmax of the scores gives probabilities."""
    tag_offset: float | None = None
    """Added to each tag's log odds. None if the task has no tags."""
    embedded: Mapping[str, Vectors] = field(default_factory=dict)
    """Options and inputs, whose own vectors no lesson keeps and the next fit would pay for again."""

    def scores(self, questions: Questions) -> Vectors:
        scores = questions.features(self.landmarks, self.recipe) @ self.weights + (self.tag_offset or 0)
        return questions.by_question(scores, self.tag_offset is not None)

    def familiarity(self, questions: Questions) -> Vectors:
        each = self.landmarks.familiarity(questions.items.vectors)
        return each if (starts := questions.starts) is None else np.maximum.reduceat(each, starts[:-1])

    def to_bytes(self) -> bytes:
        known = self.landmarks.known
        about = np.frombuffer(
            json.dumps([self.recipe, known.texts, self.tag_offset, list(self.embedded)]).encode(), np.uint8
        )
        np.savez(
            stream := io.BytesIO(),
            about=about,
            vectors=known.vectors,
            weights=self.weights,
            embedded=list(self.embedded.values()),
        )
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Classifier":
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            recipe, texts, offset, parts = json.loads(arrays["about"].tobytes())
            if recipe not in KERNELS or len(arrays["weights"]) - len(texts) not in (0, 1):
                raise ValueError("not a classifier")
            return cls(
                ReferenceSet(Texts(texts, arrays["vectors"])),
                recipe,
                arrays["weights"],
                offset,
                dict(zip(parts, arrays["embedded"], strict=True)),
            )


@dataclass(frozen=True, order=True)
class _Candidate:
    loss: float
    classifier: Classifier = field(compare=False)
    left_out: Vectors = field(compare=False)


def fit(questions: Questions, truths: np.ndarray, task: Task) -> tuple[Classifier, Vectors]:
    """Also returns each question's scores from a fit without it. `truths` has a pick for each group."""
    chosen = _at_most(len(questions), _QUESTIONS_TO_CHOOSE_ON)
    best = min(_candidates(questions.take(chosen), truths[chosen], task, list(KERNELS)))
    if len(chosen) < len(questions):
        best = min(_candidates(questions, truths, task, [best.classifier.recipe]))
    return replace(best.classifier, embedded=questions.embedded), best.left_out


def log_softmax(scores: Vectors) -> Vectors:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def confidence_of(probabilities: Vectors) -> Vectors:
    """The probability of the likeliest whole answer. The last two axes are groups and choices."""
    return np.asarray(probabilities.max(axis=-1).prod(axis=-1))


def picked(table: Vectors, picks: np.ndarray) -> Vectors:
    return np.take_along_axis(table, picks[..., None], axis=-1)[..., 0]


def is_right(table: Vectors, truths: np.ndarray) -> np.ndarray:
    return np.asarray((table.argmax(axis=-1) == truths).all(axis=-1))


def _at_most(total: int, most: int) -> list[int]:
    return sorted(random.Random(0).sample(range(total), min(total, most)))


def _candidates(
    questions: Questions, truths: np.ndarray, task: Task, recipes: Sequence[str]
) -> Iterator[_Candidate]:
    rows, are_tags = (
        _at_most(len(questions.items), _MOST_LANDMARKS),
        KINDS[task.kind].encoding(task, None).is_binary,
    )
    landmarks, targets = ReferenceSet(questions.items.take(rows)), _targets(questions, truths, task)
    # A label's only lesson cannot be right when it is left out, so it says nothing of how sure to be.
    is_informative = np.bincount(truths[:, 0])[truths[:, 0]] > (questions.sizes is None and not are_tags)
    judged = np.flatnonzero(is_informative)[_at_most(int(is_informative.sum()), 3000)]
    modesty = len(truths) / (len(truths) + _SHRINKAGE)
    for recipe in recipes:
        features = questions.features(landmarks, recipe)
        if questions.sizes is None:
            of_landmarks = features if len(rows) == len(features) else features[rows]
        else:
            of_landmarks = np.eye(len(rows) + 1, dtype=np.float32)
            of_landmarks[:-1, :-1] = landmarks.similarity(landmarks.known, KERNELS[recipe])
        ridge = Ridge(features, of_landmarks, targets, questions.starts)
        for strength in _STRENGTHS:
            left_out = ridge.left_out(strength) * (1 + strength)
            scale, offset, loss = _calibrate(
                questions.by_question(left_out, are_tags)[judged], truths[judged], are_tags
            )
            scale, offset = scale * modesty, offset * modesty
            weights = ridge.weights(strength) * (1 + strength) * scale
            fitted = Classifier(landmarks, recipe, weights, offset if are_tags else None)
            yield _Candidate(loss, fitted, questions.by_question(left_out * scale + offset, are_tags))


def _targets(questions: Questions, truths: np.ndarray, task: Task) -> Vectors:
    if questions.sizes is not None:
        pairs = zip(truths[:, 0], questions.sizes, strict=True)
        return np.array(
            [[(at == truth) - 1 / size] for truth, size in pairs for at in range(size)], np.float32
        )
    return KINDS[task.kind].encoding(task, None).targets(truths)


def _calibrate(scores: Vectors, truths: np.ndarray, are_tags: bool) -> tuple[float, float, float]:
    """The factor and the tags' offset that make scores into the likeliest probabilities, and their loss."""
    from scipy.optimize import minimize, minimize_scalar

    def loss(log_scale: float, offset: float = 0.0) -> float:
        scaled = scores * np.exp(log_scale) + (np.array([0, offset]) if are_tags else 0)
        return float(
            -picked(log_softmax(scaled), truths).sum() + (log_scale - np.log(5)) ** 2 / 2 + offset**2 / 18
        )

    if are_tags:
        found = minimize(lambda both: loss(*both), [np.log(5), -2.0], bounds=[(-3, 5), (-20, 20)])
        return float(np.exp(found.x[0])), float(found.x[1]), float(found.fun)
    found = minimize_scalar(loss, bounds=(-3, 5), method="bounded", options={"xatol": 0.02})
    return float(np.exp(found.x)), 0.0, float(found.fun)
