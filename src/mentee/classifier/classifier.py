"""A fitted classifier: one ridge regression for each source of features, and the weights that join them."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from mentee.classifier.columns import ColumnReader
from mentee.classifier.features import SOURCES, EmbeddingKernel, Items, Kernel, Questions, json_array
from mentee.classifier.forests import READERS, Forest, KeywordReader
from mentee.classifier.states import ANSWER, StateLayout
from mentee.errors import InputError
from mentee.models.base import Vectors

NAMES = "names"
"""The member that scores a text by its similarity to each label's name."""

_FIRM = 0.9


@dataclass(frozen=True)
class Member:
    kernel: Kernel
    coefficients: Vectors
    """A row for each text of the kernel's reference set, and a column for each label."""
    owners: Sequence[str]
    """The id of the lesson that each of those texts is from. Names and unlabelled rows follow, without."""


@dataclass(frozen=True)
class Stack:
    """How much each member counts. A softmax of the weighted scores gives calibrated probabilities."""

    weights: Mapping[str, float]
    offset: float = 0.0
    """Added to each tag's log odds."""

    def combine(self, scores: Mapping[str, Vectors]) -> Vectors:
        total = sum(weight * scores[name] for name, weight in self.weights.items())
        return np.asarray(total + self.offset, np.float32)


@dataclass(frozen=True)
class Classifier:
    members: Mapping[str, Member]
    without_model: Stack
    with_probe: Stack | None
    """None until lessons have hidden states."""
    is_binary: bool
    name_vectors: Vectors | None = None
    """The embeddings of the labels' names, if they are used."""
    embedded: Mapping[str, Vectors] = field(default_factory=dict)
    """Options, inputs and names, whose vectors no lesson keeps and the next fit would pay for again."""
    forests: Mapping[str, Forest] = field(default_factory=dict)
    layout: StateLayout = field(default_factory=StateLayout)
    answer_bias: Vectors | None = None
    """What the model gives each label whatever the input, if its answer is a member."""

    @property
    def reads_rests(self) -> bool:
        kernel = self.members[EmbeddingKernel.name].kernel
        return isinstance(kernel, EmbeddingKernel) and kernel.reads_rests

    @property
    def reads_whole_texts(self) -> bool:
        return self.reads_rests or KeywordReader.name in self.forests

    def scores(self, questions: Questions) -> Vectors:
        """Log odds by question, group and choice. The probe has its say if the questions have states."""
        stack = self.without_model if questions.items.states is None else self.with_probe
        assert stack
        scores = {name: forest.scores(questions.items) for name, forest in self.forests.items()}
        if questions.items.answers is not None and self.answer_bias is not None:
            scores[ANSWER] = questions.items.answers - self.answer_bias
        for name in stack.weights.keys() & self.members.keys():
            member = self.members[name]
            scores[name] = questions.features(member.kernel) @ member.coefficients
        if self.name_vectors is not None:
            # The embedding's ridge has two sets of columns: labels, and what lessons explain of the names.
            kernel = self.members[EmbeddingKernel.name].kernel
            assert isinstance(kernel, EmbeddingKernel)
            scores[kernel.name], explained = np.hsplit(scores[kernel.name], 2)
            scores[NAMES] = name_similarity(kernel, questions.items, self.name_vectors) - explained
        return questions.tables(stack.combine(scores), self.is_binary)

    def firm_answers(self, answers: Vectors) -> np.ndarray:
        """For each input, the label that the model is sure of and also gives without its bias, or else -1."""
        assert self.answer_bias is not None
        own = (answers - self.answer_bias).argmax(axis=1)
        return np.where(np.exp(picked(answers, own)) >= _FIRM, own, -1)

    def misfits(self, questions: Questions) -> list[InputError | None]:
        """For each input, the error for a cell that the trees need and cannot read."""
        forest = self.forests.get(ColumnReader.name)
        reader = forest.fitted[0] if forest else None
        if isinstance(reader, ColumnReader):
            return list(map(reader.misfit, questions.items.inputs))
        return [None] * len(questions.items)

    def to_bytes(self) -> bytes:
        stacks = [stack and [stack.weights, stack.offset] for stack in (self.without_model, self.with_probe)]
        arrays = {
            "about": json_array([list(self.members), stacks, self.is_binary, list(self.embedded)]),
            "embedded": np.array(list(self.embedded.values())),
            "layout": np.array(astuple(self.layout)),
        }
        optional = {"name_vectors": self.name_vectors, "answer_bias": self.answer_bias}
        arrays |= {name: array for name, array in optional.items() if array is not None}
        for name, member in self.members.items():
            arrays[f"{name}.coefficients"] = member.coefficients
            arrays[f"{name}.owners"] = json_array(member.owners)
            arrays |= {f"{name}.{part}": array for part, array in member.kernel.to_arrays().items()}
        for name, forest in self.forests.items():
            arrays |= {f"{name}.{part}": array for part, array in forest.to_arrays().items()}
        stream = io.BytesIO()
        np.savez(stream, allow_pickle=False, **arrays)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Classifier":
        """Raises `KeyError`, `TypeError` or `ValueError` for anything but what `to_bytes` writes today."""
        with np.load(io.BytesIO(data), allow_pickle=False) as file:
            arrays = dict(file)
        names, (without_model, with_probe), is_binary, _ = json.loads(arrays["about"].tobytes())

        def parts_of(name: str) -> dict[str, np.ndarray]:
            return {key.removeprefix(f"{name}."): array for key, array in arrays.items() if "." in key}

        def member_of(name: str) -> Member:
            parts = parts_of(name)
            owners = json.loads(parts["owners"].tobytes())
            return Member(SOURCES[name].from_arrays(parts), parts["coefficients"], owners)

        return cls(
            members={name: member_of(name) for name in names},
            without_model=Stack(*without_model),
            with_probe=with_probe and Stack(*with_probe),
            is_binary=is_binary,
            name_vectors=arrays.get("name_vectors"),
            embedded=embedded_in(data),
            layout=StateLayout(*arrays["layout"].tolist()),
            answer_bias=arrays.get("answer_bias"),
            forests={
                name: Forest.from_arrays(name, parts_of(name)) for name in READERS if f"{name}.rows" in arrays
            },
        )


def embedded_in(data: bytes) -> dict[str, Vectors]:
    """The paid-for vectors of a stored classifier. Every format keeps them in the same place."""
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        *_, texts = json.loads(arrays["about"].tobytes())
        return dict(zip(texts, arrays["embedded"], strict=True))


def name_similarity(kernel: EmbeddingKernel, items: Items, name_vectors: Vectors) -> Vectors:
    return np.asarray(kernel.read(items) @ kernel.centred(name_vectors).T)


def log_softmax(scores: np.ndarray) -> Vectors:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def confidence_of(probabilities: Vectors) -> Vectors:
    """The probability of the likeliest whole answer. The last two axes are groups and choices."""
    return np.asarray(probabilities.max(axis=-1).prod(axis=-1))


def picked(table: Vectors, picks: np.ndarray) -> Vectors:
    return np.take_along_axis(table, picks[..., None], axis=-1)[..., 0]


def is_right(table: Vectors, truths: np.ndarray) -> np.ndarray:
    return np.asarray((table.argmax(axis=-1) == truths).all(axis=-1))
