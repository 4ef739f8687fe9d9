"""What a memory holds, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from mentee.example import Input, LabelValue
from mentee.task import Task

Source = Literal["file", "correction", "accepted"]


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


@dataclass(frozen=True)
class Summary:
    task: Task
    lessons: int
    critiques: int
    corrections: int
    lessons_by_label: Mapping[LabelValue, int]
    guidance_version: int
    rules: int
    auto: Sequence[str]
    """In plain words, how `auto` answers, as of its last fit."""

    def to_dict(self) -> dict[str, Any]:
        task = self.task
        about = {
            "task": task.name,
            "kind": task.kind,
            "instruction": task.instruction,
            "revision": task.revision,
        }
        labels = [asdict(label) | {"lessons": self.lessons_by_label[label.value]} for label in task.labels]
        counts = {name: value for name, value in vars(self).items() if isinstance(value, int)}
        return about | asdict(task.settings) | counts | {"labels": labels, "auto": self.auto}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
