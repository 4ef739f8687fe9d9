"""Finds the inputs that a written rule or a new label may cover. The classifier knows of neither."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, median

import numpy as np
from sqlalchemy import Connection

from mentee.example import LabelValue, Tag, tags_of
from mentee.memory import lessons
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.prediction.fitter import name_text
from mentee.retrieval.retriever import Retriever, TaskView
from mentee.session import TaskContext
from mentee.task import Label, Task, TaskVersion
from mentee.util.text import stems_of

_NEGATION = r"(?:\b(?:never|not|no longer|nor|than|instead of)|n't)(?: (?:be|as|a|an|answer|label|use))*\W*$"

_SAMPLED_LESSONS = 500
_FEWEST_TO_COMPARE_WITH = 5
# The share of unrelated inputs that all the rules together may send to the model, and the least for one.
SHARE_ASKED, _MIN_SHARE_ASKED = 0.15, 0.02
# A word is rare if at most this share of the lessons hold it.
_RARE = 0.05
_FAINT_SIMILARITY = 0.15
_LESSONS_THAT_TEACH = 3


@dataclass(frozen=True)
class Mentions:
    named: frozenset[Tag]
    affirmed: frozenset[Tag]
    """Those that it names without denying them."""

    @property
    def target(self) -> Tag | None:
        """The label that the rule asks for, if there is just one."""
        return next(iter(self.affirmed)) if len(self.affirmed) == 1 else None


def mentions_in(rule: str, task: Task) -> Mentions:
    text = _spaced(rule)
    named, affirmed = set(), set()
    # Longest first, so that "card payment fee" does not count as "card payment" too.
    for label in sorted(task.labels, key=lambda label: -len(label.name)):
        for name in (label.name, *map(str, label.former_values)):
            pattern = re.compile(rf"(?<!\w){re.escape(_spaced(name))}(?!\w)")
            for found in pattern.finditer(text):
                named.add(label.value)
                if not re.search(_NEGATION, text[: found.start()]):
                    affirmed.add(label.value)
            text = pattern.sub("_", text)
    return Mentions(frozenset(named), frozenset(affirmed))


def _spaced(text: str) -> str:
    return text.casefold().replace("_", " ")


@dataclass(frozen=True)
class Statement:
    """Something that a person wrote: a rule, or a new label with its description."""

    text: str
    mentions: Mentions


@dataclass(frozen=True)
class Scope:
    """The inputs that one statement may cover: those near it, and those that share a rare word with it."""

    statement: Statement
    vector: Vectors
    centre: Vectors
    """The lessons' mean vector. What all inputs have in common says nothing about a rule."""
    min_similarity: float
    rare_words: frozenset[str]
    is_taught: bool
    """Whether the lessons nearest to it have the label that it asks for already."""

    def similarity(self, vector: Vectors) -> float:
        return float(_centred_similarity(vector, self.vector, self.centre))

    def covers(self, text: str, vector: Vectors) -> bool:
        is_near = self.similarity(vector) > self.min_similarity
        return is_near or not self.rare_words.isdisjoint(stems_of(text))

    def decides_between(self, said: LabelValue, guessed: LabelValue) -> bool:
        """Whether the model's answer stands against the classifier's, since it differs as the rule says."""
        mentions = self.statement.mentions
        added, dropped = (
            set(tags_of(said)) - set(tags_of(guessed)),
            set(tags_of(guessed)) - set(tags_of(said)),
        )
        follows = mentions.affirmed & added if mentions.affirmed else mentions.named & dropped
        return not self.is_taught and (bool(follows) or not mentions.named)


@dataclass(frozen=True)
class Sample:
    """The lessons that show how near an ordinary input is to a statement."""

    lessons: Sequence[Lesson]
    texts: Sequence[str]
    vectors: Vectors

    @classmethod
    def of(cls, connection: Connection, task: Task, size: int = _SAMPLED_LESSONS) -> "Sample":
        vectors = lessons.vectors(connection, lessons.sample_keys(connection, task, size))
        found = list(lessons.by_keys(connection, list(vectors)).values())
        texts = [task.text_to_embed(lesson.input, lesson.options) for lesson in found]
        return cls(found, texts, np.array([vectors[lesson.key] for lesson in found], np.float32))


class Coverage:
    """Keeps the scopes of one task's statements from one input to the next."""

    def __init__(self, context: TaskContext, retriever: Retriever) -> None:
        self._context, self._retriever = context, retriever
        self._scopes: tuple[TaskView, list[Scope]] | None = None
        self._vectors: dict[tuple[TaskVersion, str], Vectors] = {}

    async def scopes(self, run: Run, view: TaskView) -> list[Scope]:
        if self._scopes is None or self._scopes[0] is not view:
            self._scopes = view, await self._make(run, view)
        return self._scopes[1]

    async def _make(self, run: Run, view: TaskView) -> list[Scope]:
        task, statements = view.task, await self._context.store.whole.read(statements_of, view)
        if not statements:
            return []
        keys = [(task.version.start, statement.text) for statement in statements]
        vectors = {key: self._vectors[key] for key in keys if key in self._vectors}
        new = [key for key in keys if key not in vectors]
        if new:
            embedder = await self._retriever.embedder(run, task)
            vectors |= zip(new, await run.embed(embedder, [text for *_, text in new]), strict=True)
        self._vectors = vectors
        sample = await self._context.store.read(Sample.of)
        return await asyncio.to_thread(_scopes_of, statements, [vectors[key] for key in keys], sample)


def statements_of(connection: Connection, view: TaskView) -> list[Statement]:
    task = view.task
    rules = [Statement(rule, mentions_in(rule, task)) for rule in view.pinned_rules]
    counts = lessons.count_by_label(connection, task) if task.labels else {}
    return rules + [
        Statement(name_text(label), Mentions(frozenset([label.value]), frozenset([label.value])))
        for label in _new_labels(task, counts)
    ]


def _scopes_of(statements: Sequence[Statement], vectors: Sequence[Vectors], sample: Sample) -> list[Scope]:
    share = max(SHARE_ASKED / len(statements), _MIN_SHARE_ASKED)
    frequency = Counter(stem for text in sample.texts for stem in stems_of(text))
    scopes = []
    for statement, vector in zip(statements, vectors, strict=True):
        if len(sample.lessons) < _FEWEST_TO_COMPARE_WITH:
            scopes.append(
                Scope(statement, vector, np.zeros_like(vector), -np.inf, frozenset(), is_taught=False)
            )
            continue
        centre = sample.vectors.mean(axis=0)
        similarity = _centred_similarity(sample.vectors, vector, centre)
        nearest = [sample.lessons[i] for i in np.argsort(-similarity)[:_LESSONS_THAT_TEACH]]
        is_taught = all(statement.mentions.target in tags_of(lesson.label) for lesson in nearest)
        rare = (stem for stem in stems_of(statement.text) if frequency[stem] <= _RARE * len(sample.lessons))
        threshold = _threshold(similarity, share)
        scopes.append(Scope(statement, vector, centre, threshold, frozenset(rare), is_taught))
    return scopes


def _centred_similarity(vectors: Vectors, other: Vectors, centre: Vectors) -> Vectors:
    vectors, other = vectors - centre, other - centre
    lengths = np.linalg.norm(vectors, axis=-1) * np.linalg.norm(other)
    similarity: Vectors = vectors @ other / np.maximum(lengths, 1e-9)
    return similarity


def _new_labels(task: Task, counts: Mapping[LabelValue, int]) -> list[Label]:
    """A described label stays new through its first lessons, while the others have far more."""
    if not any(counts.values()):
        return []
    few = min(_LESSONS_THAT_TEACH, median(filter(None, counts.values())) / 4)

    def is_new(value: Tag, description: str | None) -> bool:
        count = counts.get(value, 0)
        return count == 0 or (bool(description) and count < few)

    in_scope = (label for label in task.labels if label.value != task.out_of_scope)
    return [label for label in in_scope if is_new(label.value, label.description)]


def _threshold(similarity: Vectors, share: float) -> float:
    """The similarity that this share of unrelated inputs would pass.

    It is found from the less similar lessons, since a rule may truly cover many of the others.
    Where that lets through twice the share on faint similarity, it is raised.
    """
    normal, low, middle = NormalDist(), 0.1, 0.4
    at_low, at_middle = np.quantile(similarity, [low, middle])
    spread = (at_middle - at_low) / (normal.inv_cdf(middle) - normal.inv_cdf(low))
    fitted = at_middle + spread * (normal.inv_cdf(1 - share) - normal.inv_cdf(middle))
    floor = min(float(np.quantile(similarity, 1 - 2 * share)), _FAINT_SIMILARITY)
    return max(float(fitted), floor)
