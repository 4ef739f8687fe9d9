"""What the classifier knows of a text. Each source of features gives its own measure of similarity."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from mentee.classifier.states import StateLayout
from mentee.example import Example, Input
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.task import Task

IMPOSSIBLE = -1e4
"""The score of a choice that a question does not have, where questions share one array."""
CONSTANT = 0.1
"""Added to every similarity, which lets a fit learn that some labels are commoner than others."""

_LONGEST_TEXT = 2000
_ROWS_AT_ONCE = 2048
_SHARPNESS = 1.75

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Items:
    """Texts with all that is known of each."""

    texts: Sequence[str]
    vectors: Vectors
    states: Vectors | None = None
    """The model's state at the last token, and then its mean state over the text."""
    inputs: Sequence[Input] = ()
    """Those that the texts were made from, as far as they have fields."""
    formats: Mapping[str, str] = field(default_factory=dict)
    """How those fields write their numbers and dates."""
    answers: Vectors | None = None
    """The log probability that the model gives each label."""
    rests: Vectors | None = None
    """Where texts are long, the vectors of what follows their openings."""

    @classmethod
    def of(cls, task: Task, rows: Sequence[Example] | Sequence[Lesson], vectors: Vectors) -> "Items":
        shown = task.settings.embedded_fields
        inputs = [
            row.input
            if isinstance(row.input, str)
            else {name: row.input.get(name, "") for name in shown or row.input}
            for row in rows
        ]
        texts = [task.text_to_embed(row.input, None) for row in rows]
        return cls(texts, vectors, inputs=inputs, formats=task.settings.input_formats)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Sequence[int]) -> "Items":
        optional = (self.states, self.answers, self.rests)
        states, answers, rests = (None if one is None else one[list(rows)] for one in optional)
        inputs = [self.inputs[row] for row in rows] if self.inputs else ()
        texts = [self.texts[row] for row in rows]
        return Items(texts, self.vectors[list(rows)], states, inputs, self.formats, answers, rests)

    def followed_by(self, other: "Items") -> "Items":
        """The others are short texts."""
        rests = None if self.rests is None else np.vstack([self.rests, other.vectors])
        return Items([*self.texts, *other.texts], np.vstack([self.vectors, other.vectors]), rests=rests)

    @property
    def wholes(self) -> Vectors:
        """The vectors of the whole texts, of which the opening makes up a third."""
        return self.vectors if self.rests is None else _unit(self.vectors + 2 * self.rests)


class Kernel(Protocol):
    """One source of features: the similarity of any text to each text of a reference set."""

    name: ClassVar[str]
    description: ClassVar[str]
    prior_weight: ClassVar[float]
    """Its say beside the other sources, before the lessons have shown otherwise."""
    strength: ClassVar[float]
    """The regularisation that suits it while there are too few lessons to choose one."""

    @classmethod
    def of(cls, reference: Items) -> Self: ...

    def similarity(self, items: Items) -> Vectors: ...

    def to_arrays(self) -> Arrays: ...

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self: ...


@dataclass(frozen=True)
class EmbeddingKernel:
    """Closeness of meaning. Vectors are centred, since some embedders find any two texts alike."""

    name: ClassVar[str] = "embedding"
    description: ClassVar[str] = "the meaning of the text"
    prior_weight: ClassVar[float] = 1.0
    strength: ClassVar[float] = 0.1

    centre: Vectors
    reference: Vectors
    reads_rests: bool = False
    """Whether it goes by whole texts, and not by their openings alone."""

    @classmethod
    def of(cls, reference: Items) -> Self:
        vectors = reference.wholes
        centre = vectors.mean(axis=0)
        return cls(centre, _unit(vectors - centre), reference.rests is not None)

    def read(self, items: Items) -> Vectors:
        return self.centred(items.wholes if self.reads_rests else items.vectors)

    def centred(self, vectors: Vectors) -> Vectors:
        return _unit(vectors - self.centre)

    def extended(self, vectors: Vectors) -> Self:
        return replace(self, reference=np.vstack([self.reference, self.centred(vectors)]))

    def similarity(self, items: Items) -> Vectors:
        return self._to_reference(self.read(items))

    def gram(self) -> Vectors:
        return self._to_reference(self.reference)

    def _to_reference(self, centred: Vectors) -> Vectors:
        return np.asarray(np.exp(_SHARPNESS * (centred @ self.reference.T - 1)), np.float32)

    def to_arrays(self) -> Arrays:
        return {"centre": self.centre, "reference": self.reference, "reads_rests": np.array(self.reads_rests)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["centre"], arrays["reference"], bool(arrays.get("reads_rests")))


@dataclass(frozen=True)
class NgramKernel:
    """Shared words and runs of characters, weighted by TF-IDF."""

    name: ClassVar[str] = "ngrams"
    description: ClassVar[str] = "its wording"
    prior_weight: ClassVar[float] = 0.2
    strength: ClassVar[float] = 0.3

    reference: Sequence[str]

    @classmethod
    def of(cls, reference: Items) -> Self:
        return cls([text[:_LONGEST_TEXT] for text in reference.texts])

    def similarity(self, items: Items) -> Vectors:
        texts = [text[:_LONGEST_TEXT] for text in items.texts]
        total = np.zeros((len(texts), len(self.reference)), np.float32)
        for vectorizer, reference in self._vectorizers:
            total += (vectorizer.transform(texts) @ reference).toarray() / len(self._vectorizers)
        return total

    def to_arrays(self) -> Arrays:
        return {"reference": json_array(self.reference)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(json.loads(arrays["reference"].tobytes()))

    @cached_property
    def _vectorizers(self) -> list[tuple[Any, Any]]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        if not any(text.strip() for text in self.reference):
            return []
        shared = {"sublinear_tf": True, "dtype": np.float32}
        vectorizers = (
            TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **shared),
            TfidfVectorizer(ngram_range=(2, 5), analyzer="char_wb", **shared),
        )
        return [
            (vectorizer, vectorizer.fit_transform(self.reference).T.tocsr()) for vectorizer in vectorizers
        ]


@dataclass(frozen=True)
class LastStateKernel:
    """The model's state as it is about to answer. It is standardised, or a few huge values would rule."""

    name: ClassVar[str] = "last_state"
    description: ClassVar[str] = "the model's state as it is about to answer"
    prior_weight: ClassVar[float] = 0.7
    strength: ClassVar[float] = 0.5
    half: ClassVar[int] = 0

    mean: Vectors
    deviation: Vectors
    reference: Vectors

    @classmethod
    def of(cls, reference: Items) -> Self:
        states = cls._states(reference)
        mean, deviation = states.mean(axis=0), states.std(axis=0) + 1e-6
        return cls(mean, deviation, _unit((states - mean) / deviation))

    def similarity(self, items: Items) -> Vectors:
        return np.asarray(_unit((self._states(items) - self.mean) / self.deviation) @ self.reference.T)

    def to_arrays(self) -> Arrays:
        return {"mean": self.mean, "deviation": self.deviation, "reference": self.reference}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["mean"], arrays["deviation"], arrays["reference"])

    @classmethod
    def _states(cls, items: Items) -> Vectors:
        assert items.states is not None
        return np.hsplit(items.states, 2)[cls.half]


class MeanStateKernel(LastStateKernel):
    """The model's mean state over the text, which tells many labels apart better than the last one does."""

    name = "mean_state"
    description = "its state while reading"
    prior_weight = 0.3
    half = 1


TEXT_SOURCES: tuple[type[Kernel], ...] = (EmbeddingKernel, NgramKernel)
STATE_SOURCES: tuple[type[Kernel], ...] = (LastStateKernel, MeanStateKernel)
SOURCES = {source.name: source for source in (*TEXT_SOURCES, *STATE_SOURCES)}


@dataclass(frozen=True)
class Questions:
    """What the classifier reads: each question's text, or else each of its options."""

    items: Items
    sizes: Sequence[int] | None = None
    """How many options each question has."""
    relevance: Vectors | None = None
    """The cosine of each option with its question's input."""
    ids: Sequence[str] = ()
    """The id of each question's lesson, if they are lessons."""

    def __len__(self) -> int:
        return len(self.items if self.sizes is None else self.sizes)

    @cached_property
    def starts(self) -> list[int] | None:
        return None if self.sizes is None else [0, *accumulate(self.sizes)]

    def rows_of(self, chosen: Sequence[int]) -> list[int]:
        """The items of these questions."""
        if self.starts is None:
            return list(chosen)
        return [row for i in chosen for row in range(self.starts[i], self.starts[i + 1])]

    def take(self, chosen: Sequence[int]) -> "Questions":
        rows, ids = self.rows_of(chosen), [self.ids[i] for i in chosen] if self.ids else ()
        if self.sizes is None or self.relevance is None:
            return Questions(self.items.take(rows), ids=ids)
        return Questions(self.items.take(rows), [self.sizes[i] for i in chosen], self.relevance[rows], ids)

    def with_states(self, states: Sequence[Vectors], layout: StateLayout) -> "Questions":
        """Given one flat array for each question, which holds the states of all its items."""
        table = np.concatenate(states).reshape(len(self.items), -1)
        items = replace(self.items, states=layout.states_in(table), answers=layout.answers_in(table))
        return replace(self, items=items)

    def features(self, kernel: Kernel) -> Vectors:
        size = len(self.items)
        batches = (range(start, min(start + _ROWS_AT_ONCE, size)) for start in range(0, size, _ROWS_AT_ONCE))
        features = np.vstack([kernel.similarity(self.items.take(rows)) for rows in batches])
        features += CONSTANT
        if self.relevance is not None:
            features = np.column_stack([features, 3 * self.relevance])
        for start, end in pairwise(self.starts or ()):  # Options are only ever compared with each other.
            features[start:end] -= features[start:end].mean(axis=0)
        return features

    def tables(self, scores: np.ndarray, is_binary: bool, missing: float = IMPOSSIBLE) -> Vectors:
        """Scores by question, group and choice. An option that a question lacks gets `missing`."""
        if is_binary:
            return np.stack([np.zeros_like(scores), scores], axis=2)
        if self.sizes is None:
            return scores[:, None]
        table = np.full((len(self), max(self.sizes)), missing, np.float32)
        table[np.arange(table.shape[1]) < np.array(self.sizes)[:, None]] = scores[:, 0]
        return table[:, None]


def json_array(value: object) -> np.ndarray:
    """JSON as an array of bytes, which NumPy stores without pickling."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _unit(vectors: np.ndarray) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-6), np.float32)
