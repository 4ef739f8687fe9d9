"""What the rest of mentee needs to know about a kind of task."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from mentee.errors import InputError
from mentee.example import Example, Input, LabelValue, Tag, label_text
from mentee.kinds.raters import pooled, resolved
from mentee.masking import masked
from mentee.messages import Fix, Message, Term, option
from mentee.models.errors import Rejected
from mentee.models.request import Field
from mentee.task import Task
from mentee.util.text import excerpt

Metrics = dict[str, float | None]
Pairs = Sequence[tuple[LabelValue, LabelValue | None]]
"""Each row's truth and answer."""
NumericValues = Mapping[LabelValue | None, float]
Groups = dict[str, list[Example]]
"""Examples by the id of their lesson. The last of a group is the one whose label stands."""


TASK = option("task", client="task")
ANOTHER_TASK = Fix("Use another {}.", TASK)


class ReplyParser(Protocol):
    """Finds the answer in what a model wrote. Both methods raise `Unusable` if there is none."""

    values: Mapping[str, LabelValue]
    """The user's value for each name that the model may write."""

    def read(self, reply: str) -> LabelValue:
        """Read a whole reply."""

    def read_value(self, value: Any) -> LabelValue:
        """Read one value of a reply's JSON."""


class Kind(ABC):
    """A sort of answer: how it is checked, asked for, read and scored. It holds no state.

    Every kind is a `ChoiceKind`, whose answer is picked, or a `GeneratedKind`, whose answer is written.
    """

    name: str
    converts_to: tuple[str, ...] = ()
    """The other kinds that its stored lessons would suit."""

    # Examples as users give them.

    def is_implied_by(self, examples: Sequence[Example]) -> bool:
        """Whether these examples plainly belong to this kind."""
        return False

    def check_examples(self, task: Task, examples: Sequence[Example]) -> None:
        """Raise an `InputError` if they have the form of another kind's."""
        self._check_labels(task, examples)
        if examples and examples[0].options:
            raise InputError(
                f"These examples have options, but task '{task.name}' has a fixed set of labels.",
                ANOTHER_TASK,
            )

    def _check_labels(self, task: Task, examples: Sequence[Example]) -> None:
        for example in examples:
            if isinstance(example.label, dict):
                raise InputError(
                    f"'{excerpt(label_text(example.label))}' is a record, but task '{task.name}' has "
                    f"{task.kind}.",
                    another_task_of("record"),
                )

    def refuse_doubtful(self, task: Task, examples: Sequence[Example], is_kind_stated: bool) -> None:
        """Raise an `InputError` for labels that could be learned, but probably not as they were meant."""
        return

    def masked(self, task: Task, example: Example) -> Example:
        """The example without the personal data that the task masks."""
        return masked(example, task.settings.mask)

    def with_formats(self, task: Task, examples: Sequence[Example]) -> Task:
        """The task with the formats in which these labels write their numbers and dates."""
        return task

    @abstractmethod
    def normalise(self, task: Task, examples: Sequence[Example]) -> list[Example]:
        """The examples with their labels in this kind's form."""

    def typed_label(self, text: str) -> LabelValue:
        """The label that a client means by a text."""
        return text

    def resolve_repeats(self, task: Task, groups: Groups) -> Groups:
        """Put last the label that stands, where an input was given more than once."""
        return resolved(task, groups)

    def pool_raters(self, task: Task, examples: Sequence[Example]) -> tuple[list[Example], Metrics | None]:
        """Test rows with one truth each, and how far their raters agree, if there are several."""
        return pooled(task, examples) or list(examples), None

    def agreement(self, task: Task, groups: Groups) -> Metrics | None:
        """How far the raters of these examples agree, if there are several."""
        return None

    # The task.

    inputs_to_describe = 0
    """How many of the newest lessons `describe` wants with their inputs."""

    def describe(self, task: Task, labelled: Iterable[tuple[Input | None, LabelValue]]) -> Task:
        """The task with the form of its answers, as far as these lessons show it."""
        return task

    def listed(self, label: LabelValue) -> tuple[Tag, ...]:
        """The parts of an answer that must be among the task's labels."""
        return ()

    def check_guide(self, task: Task) -> None:
        """Raise an `InputError` if a guide has given the task what this kind cannot have."""
        self._check_targets(task)
        if task.parents:
            raise InputError(
                f"A task of {task.kind} has no parents.", 'In the guide, leave them out or write "".'
            )

    def _check_targets(self, task: Task) -> None:
        if task.targets:
            raise InputError(
                f"A task of {task.kind} takes no cost, recall or precision.",
                "In the guide, leave them out, or set a cost to 1 and the others to 0.",
            )

    def check_ready(self, task: Task) -> None:
        """Raise an `InputError` if the task can answer nothing yet."""
        return

    def has_choices(self, task: Task) -> bool:
        """Whether any part of an answer is chosen among known ones, as a classifier needs."""
        return True

    def has_one_answer(self, task: Task) -> bool:
        """Whether every input must get the same answer."""
        return False

    # Prompts and replies.

    input_tokens = 1200
    """A new task's budget for an input in a prompt."""
    lessons_to_an_input = 4
    """How many lessons' inputs take the room of the question's."""
    lead: str
    """The words that open an answer."""
    labels_heading = ""
    """The line above the list of labels."""
    json_placeholder = '"..."'
    """What stands for the answer where the prompt shows the form of a reply."""

    def question(self, text: str, options: Sequence[str]) -> Example:
        """A stand-in for any question, which has the options only if this kind's questions do."""
        return Example(text)

    def check_question(self, task: Task, example: Example) -> None:
        """Raise `Rejected` if this input cannot be answered."""
        if example.is_blank:
            raise Rejected("the input is empty")

    def form(self, task: Task) -> list[str]:
        """The lines that say what an answer must be like."""
        return []

    @abstractmethod
    def reply_field(self, task: Task, options: Sequence[str] | None) -> Field:
        """The part of a reply that holds the answer."""

    @abstractmethod
    def parser(self, task: Task, options: Sequence[str] | None) -> ReplyParser:
        """What finds the answer in a reply."""

    def render(self, task: Task, label: LabelValue) -> str:
        """A label as the model reads it."""
        return label_text(label)

    def render_reply(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> str:
        """A whole answer as the embedded model should write it."""
        return self.lead + escape(self.render(task, label))

    def render_json(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> object:
        """A label as the model should write it in JSON, with `escape` applied to each text."""
        return escape(self.render(task, label))

    def needs_whole_input(self, task: Task) -> bool:
        """Whether an answer from excerpts of its input would itself be only a part of the answer."""
        return False

    def check_reply(self, task: Task, reply: str, input: Input, shown: Sequence[LabelValue]) -> None:
        """Raise `Unusable` if a reply cannot be what the model meant. It saw the labels `shown`."""
        return

    def grounded(self, task: Task, label: LabelValue, input: Input) -> LabelValue:
        """A model's answer without what it should have copied from the input, but invented."""
        return label

    def omissions(self, task: Task, written: LabelValue, kept: LabelValue) -> list[Message]:
        """Notices of what an answer lacks, given it as the model wrote it and as `grounded` kept it."""
        return []

    def confidence(self, label: LabelValue, probabilities: Mapping[LabelValue, float]) -> float:
        """The probability of a whole answer."""
        return probabilities[label]

    # Critiques and rules.

    @abstractmethod
    def critique_fields(self, name: str, writes_json: bool) -> tuple[Field, ...]:
        """The parts of a critique of a lesson whose label the model reads as `name`."""

    @abstractmethod
    def rule_openings(self, task: Task, answers: Iterable[tuple[LabelValue, LabelValue | None]]) -> list[str]:
        """How the embedded model begins each rule, given some lessons' labels and first answers."""

    # Metrics. An answer of None could not be read.

    metric_names: tuple[str, ...] = ()
    """Those that `metrics` gives, besides accuracy."""
    main_metric = "accuracy"
    """The one by which strategies are ranked."""
    metrics_note = ""
    """A sentence that explains the metrics."""

    def figure_names(self, task: Task) -> list[str]:
        """All the figures that an evaluation of this task can have."""
        return ["accuracy", *self.metric_names]

    def numeric_values(self, task: Task, truths: Iterable[LabelValue]) -> NumericValues:
        """The number that each label stands for, if labels have any."""
        return {}

    def metrics(self, pairs: Pairs, numeric_values: NumericValues) -> Metrics:
        """Score the answers."""
        return {}

    def row_score(self, truth: LabelValue, answer: LabelValue | None) -> float:
        """Score one answer from 0 to 1."""
        return float(answer == truth)

    def field_metrics(self, pairs: Pairs) -> dict[str, Metrics]:
        """The scores of each field, if answers have any."""
        return {}

    def macro_f1(self, pairs: Pairs) -> float | None:
        """The mean of each label's F1, if the task lists its labels."""
        return None

    def confusions(self, pairs: Pairs) -> Counter[tuple[LabelValue, LabelValue]]:
        """How often each label was answered with each other, if each answer is one listed label."""
        return Counter()

    def mistake_cost(
        self, truth: LabelValue, answer: LabelValue | None, costs: Mapping[LabelValue, float]
    ) -> float:
        """What one answer's mistakes cost, given the cost of missing each label."""
        return 0 if answer == truth else costs.get(truth, 1)


def reason_fields(about_input: str, rule: str) -> tuple[Field, Field]:
    """A critique's two reasons, with the words that open each."""
    return (
        Field("local_reason", lead="\nReason: ", openings=(about_input,), tokens=36),
        Field("global_reason", lead="\nRule: ", openings=(rule,), tokens=28),
    )


def add_kind(name: str) -> Term:
    """The words that tell a reader to state the kind."""
    given = option("kind", name)
    return Term(f"add {given.python}", f"add {given.shell}", f"choose {name} as the kind of answer")


def another_task_of(kind: str) -> Fix:
    return Fix("Use another {} with {}.", TASK, option("kind", kind, client=f"{kind} as the kind of answer"))
