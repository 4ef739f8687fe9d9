"""What the rest of mentee needs to know about a kind of task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from mentee.example import Example, Input, LabelValue
from mentee.models.base import Vectors
from mentee.models.request import Field
from mentee.task import Label, Task

Metrics = dict[str, float | None]
Groups = dict[str, list[Example]]
"""Examples by the id of their lesson. The last of a group is the one whose label stands."""


class ReplyParser(Protocol):
    """Finds the answer in what a model wrote. Both methods raise `Unusable` if there is none."""

    values: Mapping[str, LabelValue]
    """The user's value for each name that the model may write."""

    def read(self, reply: str) -> LabelValue:
        """Read a whole reply."""

    def read_value(self, value: Any) -> LabelValue:
        """Read one value of a reply's JSON."""


class LabelEncoding(Protocol):
    """Answers as the classifier sees them: groups of choices, with one pick from each group.

    A table has a row for each group and a column for each choice in it.
    """

    @property
    def options(self) -> Sequence[str] | None:
        """The question's own choices, if it has any."""

    is_binary: bool
    """Whether each label is a group of its own, with the choices absent and present."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of groups, and of choices in each."""

    def encode(self, label: LabelValue) -> list[int]:
        """The pick from each group."""

    def decode(self, picks: Sequence[int]) -> LabelValue: ...

    def targets(self, truths: np.ndarray) -> Vectors:
        """What a regression is fitted to, with a row for each lesson's picks and a column for each label."""

    def decide(self, table: Vectors, needs_a_label: bool) -> np.ndarray:
        """The best picks, given a table of probabilities."""

    def probabilities(self, table: Vectors) -> dict[LabelValue, float]:
        """A table as a prediction reports it."""

    def table(self, probabilities: Mapping[LabelValue, float], width: int = 0) -> Vectors:
        """The reverse of `probabilities`, with at least `width` columns."""


class TaskKind(Protocol):
    """A sort of answer: how it is checked, asked for, read, scored and encoded. It holds no state."""

    name: str
    has_fixed_labels: bool
    """Whether answers come from the task's own list of labels."""
    has_options: bool
    """Whether each question brings its own answers to choose from."""
    has_several_labels: bool
    """Whether one answer is a set of labels."""
    has_classes: bool
    """Whether its labels are fixed and have no order, so that each can have a threshold of its own."""
    has_raters: bool
    """Whether several people may label one input, and none of them is wrong."""
    holds_advice: bool
    """Whether the task is the agent's memory, on which a learner does not work."""
    is_generated: bool
    """Whether the model writes the answer, in place of choosing it."""
    has_fields: bool
    """Whether an answer is a record."""
    masks_labels: bool
    """Whether a label may hold personal data of its input."""
    converts_to: tuple[str, ...]
    """The other kinds that its stored lessons would suit."""

    # Labels as users give them.

    def is_implied_by(self, examples: Sequence[Example]) -> bool:
        """Whether these examples plainly belong to this kind."""

    def refuse_doubtful(self, task: Task, examples: Sequence[Example], is_kind_stated: bool) -> None:
        """Raise an `InputError` for labels that could be learned, but probably not as they were meant."""

    def remark_on_new(self, task: Task, label: Label) -> str | None:
        """Why a label that the task does not have yet may be a mistake."""

    def normalise(self, task: Task, examples: Sequence[Example]) -> list[Example]:
        """The examples with their labels in this kind's form."""

    def resolve_repeats(self, task: Task, groups: Groups) -> Groups:
        """Decide which label stands where an input was given more than once."""

    def in_order(self, labels: Sequence[Label]) -> tuple[Label, ...]:
        """The task's labels, in the order in which they are listed."""

    def describe(self, task: Task, labelled: Sequence[tuple[Input | None, LabelValue]]) -> Task:
        """The task with what these lessons show of the form of a generated answer."""

    # Prompts and replies.

    input_tokens: int | None
    """A new task's budget for an input in a prompt."""

    lead: str
    """The words that open an answer."""
    labels_heading: str
    """The line above the list of labels."""
    json_placeholder: str
    """What stands for the answer where the prompt shows the form of a reply."""

    def form(self, task: Task) -> list[str]:
        """The lines that say what a generated answer must be like."""

    def render_reply(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> str:
        """A whole answer as the embedded model should write it."""

    def grounded(self, task: Task, label: LabelValue, input: Input) -> LabelValue:
        """A model's answer without what it should have copied from the input, but invented."""

    def reply_field(self, task: Task, options: Sequence[str] | None) -> Field:
        """The part of a reply that holds the answer."""

    def render(self, task: Task, label: LabelValue) -> str:
        """A label as the model reads it."""

    def render_json(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> object:
        """A label as the model should write it in JSON, with `escape` applied to each text."""

    def parser(self, task: Task, options: Sequence[str] | None) -> ReplyParser: ...

    def confidence(self, label: LabelValue, probabilities: Mapping[LabelValue, float]) -> float:
        """The probability of a whole answer."""

    def possible_answers(self, task: Task, options: Sequence[str] | None) -> Sequence[LabelValue]:
        """The simplest answers that a question allows."""

    # Evaluation.

    metric_names: tuple[str, ...]
    """Those that `metrics` gives, besides accuracy."""
    main_metric: str
    """The one by which strategies are ranked."""
    metrics_note: str
    """A sentence that explains the metrics."""

    def pool_raters(self, task: Task, examples: Sequence[Example]) -> tuple[list[Example], Metrics | None]:
        """Test rows with one truth each, and how far their raters agree, if there are several."""

    def numeric_values(self, task: Task, truths: Iterable[LabelValue]) -> dict[LabelValue | None, float]:
        """The number that each label stands for, if labels have any."""

    def metrics(
        self,
        pairs: Sequence[tuple[LabelValue, LabelValue | None]],
        numeric_values: Mapping[LabelValue | None, float],
    ) -> Metrics:
        """Score (truth, answer) pairs. An answer of None could not be read."""

    def field_metrics(self, pairs: Sequence[tuple[LabelValue, LabelValue | None]]) -> dict[str, Metrics]:
        """The scores of each field, if answers have any."""

    # The classifier.

    can_self_train: bool
    """Whether the classifier can learn from unlabelled rows."""

    def encoding(self, task: Task, options: Sequence[str] | None) -> LabelEncoding: ...
