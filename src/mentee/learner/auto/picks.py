"""Answers as the classifier sees them: groups of choices, with one pick from each group.

A label or an option is one group. Tags are a group each, of absent and present.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mentee.example import LabelValue, checked_label, tags_of
from mentee.memory.records import Task
from mentee.models.base import Vectors

# Small models give the right answer absurdly small probabilities, so none counts as less than this.
_LEAST_PROBABILITY = 0.003
# A model that gives no probabilities is taken to favour its answer by this much, in log odds.
_VOTE = 4.0


@dataclass(frozen=True)
class LabelEncoding:
    task: Task
    options: Sequence[str] | None = None

    @property
    def choices(self) -> Sequence[LabelValue]:
        return self.options or self.task.values

    @property
    def shape(self) -> tuple[int, int]:
        return (len(self.choices), 2) if self.task.kind == "tags" else (1, len(self.choices))

    def of(self, label: LabelValue) -> list[int]:
        if self.task.kind != "tags":
            return [self._position(label) or 0]
        present = set(map(self._position, tags_of(label)))
        return [int(at in present) for at in range(len(self.choices))]

    def label(self, picks: Sequence[int]) -> LabelValue:
        if self.task.kind != "tags":
            return self.choices[picks[0]]
        return checked_label([tag for tag, is_present in zip(self.choices, picks, strict=True) if is_present])

    def probabilities(self, table: Vectors) -> dict[LabelValue, float]:
        shares = table[:, 1] if self.task.kind == "tags" else table[0]
        return dict(zip(self.choices, np.minimum(shares, 1).tolist(), strict=True))

    def evidence(self, said: Mapping[LabelValue, float], is_weighed: bool, width: int = 0) -> Vectors:
        """What the model's probabilities, or else its answer, add to each choice's log odds."""
        shares = np.zeros(max(len(self.choices), width), np.float32)
        for label, share in said.items():
            if (position := self._position(label)) is not None:
                shares[position] += share
        table = np.column_stack([1 - shares, shares]) if self.task.kind == "tags" else shares[None]
        return np.log(np.maximum(table, _LEAST_PROBABILITY)) if is_weighed else _VOTE * (table - 1)

    def _position(self, label: LabelValue) -> int | None:
        if self.options:
            return self.options.index(label) if label in self.options else None
        return self.task.position_of(label)


def confidence_of(probabilities: Vectors) -> Vectors:
    """In the likeliest answer, whole. The last two axes are groups and choices."""
    return np.asarray(probabilities.max(axis=-1).prod(axis=-1))


def picked(table: Vectors, picks: np.ndarray) -> Vectors:
    return np.take_along_axis(table, picks[..., None], axis=-1)[..., 0]


def is_right(table: Vectors, truths: np.ndarray) -> np.ndarray:
    return np.asarray((table.argmax(axis=-1) == truths).all(axis=-1))
