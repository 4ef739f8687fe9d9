"""What a memory holds, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from mentee.example import Input, LabelValue, Tag, as_text, checked_label, label_key

Kind = Literal["labels", "options", "scale", "tags", "advice"]
Source = Literal["file", "correction", "accepted"]


@dataclass(frozen=True)
class Label:
    id: int
    value: Tag
    """What predictions return, in the user's own type."""
    name: str
    """What the model reads and writes."""
    description: str | None = None
    former_values: tuple[Tag, ...] = ()
    """From renames and merges, so that old files still mean this label."""
    is_declared: bool = False
    """A guide lists it, so it stays even with no lessons."""


@dataclass(frozen=True)
class TaskSettings:
    """What a task remembers between runs: never a key or an endpoint."""

    model: str | None = None
    critic: str | None = None
    embedder: str = "local"
    input_columns: Sequence[str] = ()
    label_column: str | None = None
    option_columns: Sequence[str] = ()
    prompted_fields: Sequence[str] = ()
    """Empty means all, as it does for `embedded_fields`."""
    embedded_fields: Sequence[str] = ()
    mask: Sequence[str] = ()


@dataclass(frozen=True)
class Task:
    name: str
    kind: Kind
    instruction: str | None = None
    labels: tuple[Label, ...] = ()
    settings: TaskSettings = field(default_factory=TaskSettings)
    revision: int = 0
    """Grows with every change."""
    key: int = field(default=0, repr=False, compare=False)
    index_epoch: int = field(default=0, repr=False, compare=False)
    """Grows when vectors are removed, which an index cannot follow by adding."""

    def label_for(self, value: LabelValue) -> Label | None:
        return None if isinstance(value, tuple) else self._labels_by_key.get(label_key(value))

    def spelt(self, label: LabelValue) -> LabelValue:
        """As the task spells it, or each of its tags."""
        if isinstance(label, tuple):
            return checked_label([self.spelt(tag) for tag in label])
        return known.value if (known := self.label_for(label)) else label

    @cached_property
    def values(self) -> tuple[Tag, ...]:
        return tuple(label.value for label in self.labels)

    def position_of(self, value: LabelValue) -> int | None:
        label = self.label_for(value)
        return None if label is None else self._positions[label.id]

    def text_to_embed(self, value: Input, options: Sequence[str] | None) -> str:
        return "\n".join([as_text(value, self.settings.embedded_fields), *(options or ())])

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {label.id: position for position, label in enumerate(self.labels)}

    @cached_property
    def _labels_by_key(self) -> dict[str, Label]:
        former = {label_key(value): label for label in self.labels for value in label.former_values}
        named = {label_key(label.name): label for label in self.labels}
        return former | named | {label_key(label.value): label for label in self.labels}


@dataclass(frozen=True)
class Critique:
    correct_answer: LabelValue
    local_reason: str
    """Why that label is right for this input."""
    global_reason: str
    """What carries over to other inputs."""


@dataclass(frozen=True)
class Lesson:
    """A labelled example with the model's first answer and the critique, if it has them."""

    id: str
    input: Input
    label: LabelValue
    options: tuple[str, ...] | None = None
    first_answer: LabelValue | None = None
    critique: Critique | None = None
    critic: str | None = None
    """The model that had its turn at the critique, whether or not it wrote a usable one."""
    source: Source = "file"
    note: str | None = None
    user_id: str | int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, Any] | None = field(default=None, repr=False)
    """Only for the agent's advice; see `advice.py`."""
    key: int = field(default=0, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name not in ("key", "details")}


@dataclass(frozen=True)
class Labelling:
    """One label that was given to a lesson."""

    label: LabelValue
    source: Source
    at: str
    author: str | None = None
    note: str | None = None
    user_id: str | int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
    text: str
    pinned: bool = False
    sources: tuple[str, ...] = ()
    """The ids of all the lessons in the prompts that led to it."""


@dataclass(frozen=True)
class Guidance:
    version: int = 0
    rules: tuple[Rule, ...] = ()
    change: str = ""
    """What made this version."""
    at: str = ""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
