"""The classifier behind `no_llm`: fitted on a task's lessons, with no model call."""

import io
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from mentee.learner.auto.ridge import Ridge
from mentee.learner.auto.similarity import RECIPES, Landmarks, Texts
from mentee.models.base import Vectors

IMPOSSIBLE = -1e4
"""The score of a choice that a question does not have, where questions share one array."""

_STRENGTHS = (0.03, 0.3, 1.0, 3.0)
_QUESTIONS_TO_CHOOSE_ON = 1000
_MOST_LANDMARKS = 2500
_ROWS_AT_ONCE = 2048
# Scores fitted and chosen on a few lessons promise more than they keep. With this many, they are halved.
_MODESTY = 10


@dataclass(frozen=True)
class Questions:
    """What the classifier reads: each question's text, or else each of its options."""

    items: Texts
    sizes: Sequence[int] | None = None
    """How many options each question has."""
    relevance: Vectors | None = None
    """Of each option to its question's input."""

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

    def features(self, landmarks: Landmarks, recipe: str) -> Vectors:
        batches = (
            range(at, min(at + _ROWS_AT_ONCE, len(self.items)))
            for at in range(0, len(self.items), _ROWS_AT_ONCE)
        )
        features = np.vstack([landmarks.likeness(self.items.take(rows), RECIPES[recipe]) for rows in batches])
        if self.relevance is not None:
            features = np.column_stack([features, 3 * self.relevance])
        for start, end in pairwise(self.starts or ()):  # Options are only ever compared with each other.
            features[start:end] -= features[start:end].mean(axis=0)
        return features

    def by_question(self, scores: Vectors) -> Vectors:
        """A row for each question and a column for each choice."""
        if self.sizes is None:
            return scores
        table = np.full((len(self), max(self.sizes)), IMPOSSIBLE, np.float32)
        table[np.arange(table.shape[1]) < np.array(self.sizes)[:, None]] = scores[:, 0]
        return table


@dataclass(frozen=True)
class Classifier:
    landmarks: Landmarks
    recipe: str
    weights: Vectors
    """Calibrated: a softmax of the scores gives probabilities."""

    def scores(self, questions: Questions) -> Vectors:
        return questions.by_question(questions.features(self.landmarks, self.recipe) @ self.weights)

    def familiarity(self, questions: Questions) -> Vectors:
        each = self.landmarks.familiarity(questions.items.vectors)
        return each if (starts := questions.starts) is None else np.maximum.reduceat(each, starts[:-1])

    def to_bytes(self) -> bytes:
        known = self.landmarks.known
        about = np.frombuffer(json.dumps([self.recipe, known.texts]).encode(), np.uint8)
        np.savez(stream := io.BytesIO(), about=about, vectors=known.vectors, weights=self.weights)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Classifier":
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            recipe, texts = json.loads(arrays["about"].tobytes())
            if recipe not in RECIPES or len(arrays["weights"]) - len(texts) not in (0, 1):
                raise ValueError("not a classifier")
            return cls(Landmarks(Texts(texts, arrays["vectors"])), recipe, arrays["weights"])


@dataclass(frozen=True)
class _Candidate:
    loss: float
    classifier: Classifier
    left_out: Vectors


def fit(questions: Questions, truths: Sequence[int], labels: int) -> tuple[Classifier, Vectors]:
    """Also returns each question's scores from a fit without it. `truths` are positions among the choices."""
    chosen = _at_most(len(questions), _QUESTIONS_TO_CHOOSE_ON)
    best = _best(questions.take(chosen), [truths[at] for at in chosen], labels, list(RECIPES))
    if len(chosen) < len(questions):
        best = _best(questions, truths, labels, [best.classifier.recipe])
    return best.classifier, best.left_out


def log_softmax(scores: Vectors) -> Vectors:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _at_most(total: int, most: int) -> list[int]:
    return sorted(random.Random(0).sample(range(total), min(total, most)))


def _best(questions: Questions, truths: Sequence[int], labels: int, recipes: Sequence[str]) -> _Candidate:
    return min(_candidates(questions, truths, labels, recipes), key=lambda candidate: candidate.loss)


def _candidates(
    questions: Questions, truths: Sequence[int], labels: int, recipes: Sequence[str]
) -> Iterator[_Candidate]:
    rows = _at_most(len(questions.items), _MOST_LANDMARKS)
    landmarks = Landmarks(questions.items.take(rows))
    targets = _targets(questions, truths, labels)
    # A label's only lesson cannot be right when it is left out, so it says nothing of how sure to be.
    is_telling = np.bincount(truths)[list(truths)] > (1 if questions.sizes is None else 0)
    judged = np.flatnonzero(is_telling)[_at_most(int(is_telling.sum()), 3000)]
    for recipe in recipes:
        features = questions.features(landmarks, recipe)
        if questions.sizes is None:
            of_landmarks = features if len(rows) == len(features) else features[rows]
        else:
            of_landmarks = np.eye(len(rows) + 1, dtype=np.float32)
            of_landmarks[:-1, :-1] = landmarks.likeness(landmarks.known, RECIPES[recipe])
        ridge = Ridge(features, of_landmarks, targets, questions.starts)
        for strength in _STRENGTHS:
            left_out = ridge.left_out(strength) * (1 + strength)
            scale, loss = _calibrate(questions.by_question(left_out)[judged], np.array(truths)[judged])
            scale *= len(truths) / (len(truths) + _MODESTY)
            weights = ridge.weights(strength) * (1 + strength) * scale
            yield _Candidate(
                loss, Classifier(landmarks, recipe, weights), questions.by_question(left_out * scale)
            )


def _targets(questions: Questions, truths: Sequence[int], labels: int) -> Vectors:
    if questions.sizes is None:
        return np.asarray((np.array(truths)[:, None] == np.arange(labels)) - 1 / labels, np.float32)
    pairs = zip(truths, questions.sizes, strict=True)
    return np.array([[(at == truth) - 1 / size] for truth, size in pairs for at in range(size)], np.float32)


def _calibrate(scores: Vectors, truths: np.ndarray) -> tuple[float, float]:
    """The factor that makes scores into the likeliest probabilities, and their loss."""
    from scipy.optimize import minimize_scalar

    def loss(log_scale: float) -> float:
        surprise = -log_softmax(scores * np.exp(log_scale))[np.arange(len(truths)), truths].sum()
        return float(surprise + (log_scale - np.log(5)) ** 2 / 2)

    found = minimize_scalar(loss, bounds=(-3, 5), method="bounded", options={"xatol": 0.02})
    return float(np.exp(found.x)), float(found.fun)
