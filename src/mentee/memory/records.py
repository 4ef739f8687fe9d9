"""What a memory holds, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from mentee.example import Input, LabelValue
from mentee.task import Task

Source = Literal["file", "correction", "accepted", "settled"]


@dataclass(frozen=True)
class Critique:
    """The critic's explanation of a lesson's label.

    Attributes:
        correct_answer: The lesson's label.
        local_reason: Why that label is right for this input.
        global_reason: What carries over to other inputs.
    """

    correct_answer: LabelValue
    local_reason: str
    global_reason: str


@dataclass(frozen=True)
class Lesson:
    """A labelled example with the model's first answer and the critique, if it has them.

    Attributes:
        id: A hash of the input and options, so the same question is always the same lesson.
        input: A text, or named fields.
        label: The right answer.
        options: The answers to choose from, if it is a multiple-choice question.
        first_answer: What the model answered before it was told the label.
        critique: Why the label is right.
        critic: The model that was asked for the critique, whether or not it wrote a usable one.
        source: Where the label came from: `"file"`, `"correction"`, `"accepted"` or `"settled"`.
        note: A person's reason for the label.
        user_id: The id that you gave the example.
        metadata: The example's other columns.
        details: For the agent's advice, the stored form of its `AdviceDetails`. Otherwise None.
        key: The lesson's row in this memory, for internal use.
    """

    id: str
    input: Input
    label: LabelValue
    options: tuple[str, ...] | None = None
    first_answer: LabelValue | None = None
    critique: Critique | None = None
    critic: str | None = None
    source: Source = "file"
    note: str | None = None
    user_id: str | int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, Any] | None = field(default=None, repr=False)
    key: int = field(default=0, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the lesson as JSON-ready values, without `key` and `details`."""
        return {name: value for name, value in asdict(self).items() if name not in ("key", "details")}


@dataclass(frozen=True)
class Labelling:
    """One label that was given to a lesson.

    Attributes:
        label: The label as it was given, even if it has since been renamed.
        source: Where it came from: `"file"`, `"correction"`, `"accepted"` or `"settled"`.
        at: When it was given, as an ISO 8601 time in UTC.
        author: Who gave it.
        note: The reason that came with it.
        user_id: The id that came with the example.
        metadata: The metadata that came with the example.
        overrides: Whether it came from a file with `override`, and so set the earlier votes aside.
    """

    label: LabelValue
    source: Source
    at: str
    author: str | None = None
    note: str | None = None
    user_id: str | int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    overrides: bool = False


@dataclass(frozen=True)
class Evidence:
    """What a distilled rule did on lessons that it did not come from. Each is a tuple of lessons' ids.

    Attributes:
        tested: The lessons that the model answered both with the rule and without it.
        fixed: Those that it got right only with the rule.
        broke: Those that it got right only without the rule.
    """

    tested: tuple[str, ...]
    fixed: tuple[str, ...]
    broke: tuple[str, ...]

    @property
    def helps(self) -> bool:
        """Whether the rule fixed more than it broke. `auto` uses no other distilled rule."""
        return len(self.fixed) > len(self.broke)

    def __str__(self) -> str:
        return f"fixed {len(self.fixed)} and broke {len(self.broke)} of {len(self.tested)}"


@dataclass(frozen=True)
class Rule:
    """One rule of a task's guidance.

    Attributes:
        text: Its wording.
        pinned: Whether distilling keeps it as it is.
        sources: The ids of all the lessons in the prompts that led to it.
        evidence: What it did when it was tested, or None if it was not.
        by_contrast: Whether it came from contrasting two labels. Only `auto` reads such a rule.
        in_use: Whether `auto` shows it to the probe or the model today. If not, it changes no answer.
    """

    text: str
    pinned: bool = False
    sources: tuple[str, ...] = ()
    evidence: Evidence | None = None
    by_contrast: bool = False
    in_use: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Guidance:
    """One version of a task's rules.

    Attributes:
        version: Its number, counted from 1. It is 0 if the task has no guidance yet.
        rules: The rules, in the order in which the model sees them.
        change: What made this version.
        at: When it was made, as an ISO 8601 time in UTC.
    """

    version: int = 0
    rules: tuple[Rule, ...] = ()
    change: str = ""
    at: str = ""


@dataclass(frozen=True)
class Summary:
    """A task, and how much it has learned.

    Attributes:
        task: Its kind, instruction, labels and settings.
        lessons: The number of lessons.
        critiques: The number of lessons that have a critique.
        corrections: The number of lessons whose label a person corrected or accepted.
        lessons_by_label: The number of lessons with each label.
        guidance_version: The number of the current guidance, or 0 if there is none.
        rules: The number of rules in that guidance.
        auto: Sentences that say how `auto` answers, as of its last fit.
        unlabelled: The number of rows that are kept without a label.
    """

    task: Task
    lessons: int
    critiques: int
    corrections: int
    lessons_by_label: Mapping[LabelValue, int]
    guidance_version: int
    rules: int
    auto: Sequence[str]
    unlabelled: int = 0

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as JSON-ready values."""
        task = self.task
        header = {
            "task": task.name,
            "kind": task.kind,
            "instruction": task.instruction,
            "revision": task.revision,
        }
        labels = [asdict(label) | {"lessons": self.lessons_by_label[label.value]} for label in task.labels]
        counts = {name: value for name, value in vars(self).items() if isinstance(value, int)}
        settings = {name: value for name, value in asdict(task.settings).items() if name != "rewrites"}
        fields = {"fields": list(map(asdict, task.fields))} if task.fields else {}
        return header | settings | counts | {"labels": labels, "auto": self.auto} | fields


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass(frozen=True)
class Trial:
    """The model's answer to a lesson's question, given without it. It is stored under these names."""

    lesson: int
    strategy: str
    model: str
    basis: str
    """A hash of the instruction, rules and templates that it was answered under."""
    shares: Sequence[tuple[LabelValue, float]]
    """Its probabilities, or else its answer with a share of 1. Empty if the reply was of no use."""
    is_weighed: bool
    among: int
    """How many lessons the task had."""
    key: int = 0
