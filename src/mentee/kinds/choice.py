"""The kinds whose answer is picked among known ones, so that a classifier can give it."""

import ast
import heapq
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mentee.errors import InputError
from mentee.example import Example, LabelValue, Tag, checked_label, is_tag_set, label_text, tags_of
from mentee.kinds.base import ANOTHER_TASK, Kind, ReplyParser, another_task_of, reason_fields
from mentee.kinds.parsing import Choices
from mentee.kinds.spelling import resembled
from mentee.messages import Fix, option
from mentee.models.base import Vectors
from mentee.models.errors import Rejected
from mentee.models.request import Field
from mentee.task import Label, Task, rule_opening
from mentee.util.text import excerpt


@dataclass(frozen=True)
class LabelEncoding:
    """Answers as the classifier sees them: groups of choices, with one pick from each group.

    A table has a row for each group and a column for each choice in it. Here there is one group, whose
    choices are the question's options or else the task's labels.
    """

    task: Task
    options: Sequence[str] | None = None

    is_binary = False
    """Whether each label is a group of its own, with the choices absent and present."""

    @property
    def choices(self) -> Sequence[LabelValue]:
        return self.options or self.task.values

    @property
    def shape(self) -> tuple[int, int]:
        """The number of groups, and of choices in each."""
        return 1, len(self.choices)

    def encode(self, label: LabelValue) -> list[int]:
        """The pick from each group."""
        return [self.position(label) or 0]

    def decode(self, picks: Sequence[int]) -> LabelValue:
        return self.choices[picks[0]]

    def targets(self, truths: np.ndarray) -> Vectors:
        """What a regression is fitted to, with a row for each lesson's picks and a column for each label."""
        one_hot = truths == np.arange(len(self.choices))
        return np.asarray(one_hot - one_hot.mean(axis=1, keepdims=True), np.float32)

    def decide(self, table: Vectors, needs_a_label: bool) -> np.ndarray:
        """The best picks, given a table of probabilities."""
        return np.asarray(table.argmax(axis=1))

    def probabilities(self, table: Vectors) -> dict[LabelValue, float]:
        """A table as a prediction reports it."""
        return dict(zip(self.choices, np.minimum(table[0], 1).tolist(), strict=True))

    def table(self, probabilities: Mapping[LabelValue, float], width: int = 0) -> Vectors:
        """The reverse of `probabilities`, with at least `width` columns."""
        row = np.zeros(max(len(self.choices), width), np.float32)
        for label, probability in probabilities.items():
            position = self.position(label)
            if position is not None:
                row[position] += probability
        return row[None]

    def position(self, label: LabelValue) -> int | None:
        if not self.options:
            return self.task.position_of(label)
        return self.options.index(label) if label in self.options else None


class ChoiceKind(Kind):
    """Its answers are the question's options, or else the task's labels."""

    def normalise(self, task: Task, examples: Sequence[Example]) -> list[Example]:
        examples = list(map(_without_list, examples))
        for example in examples:
            if is_tag_set(example.label):
                raise InputError(
                    f"'{excerpt(label_text(example.label))}' is a list, but task '{task.name}' has one label "
                    "for each row.",
                    another_task_of("tags"),
                )
        return list(examples)

    def typed_label(self, text: str) -> LabelValue:
        return parse_list(text) or text

    def reply_field(self, task: Task, options: Sequence[str] | None) -> Field:
        return Field("answer", tuple(options or [label.name for label in task.labels]), self.lead)

    def parser(self, task: Task, options: Sequence[str] | None) -> ReplyParser:
        if options:
            return Choices({option: option for option in options})
        return Choices({label.name: label.value for label in task.labels})

    def render(self, task: Task, label: LabelValue) -> str:
        return label_text(tuple(map(task.name_of, tags_of(label))))

    def critique_fields(self, name: str, writes_json: bool) -> tuple[Field, ...]:
        restated = Field("correct_answer", (name,), lead="Correct answer: ")
        return restated, *reason_fields(*self._critique_openings(name))

    def _critique_openings(self, name: str) -> tuple[str, str]:
        return "The input", rule_opening(name)

    def meant_by(self, task: Task, value: LabelValue) -> Label | None:
        """The label that an unknown one looks like a misspelling of."""
        meant = resembled(value, (text for label in task.labels for text in (label.value, label.name)))
        return None if meant is None else task.label_for(meant)

    def possible_answers(self, task: Task, options: Sequence[str] | None) -> Sequence[LabelValue]:
        """The simplest answers that a question allows."""
        return options or task.values

    def likeliest(self, probabilities: Mapping[LabelValue, float]) -> set[LabelValue]:
        """The label that these probabilities point to, or its tags."""
        return set(heapq.nlargest(1, probabilities, key=probabilities.__getitem__))

    def uncertainty(self, confidence: float, probabilities: Mapping[LabelValue, float]) -> float:
        """One less the lead of the likeliest answer over the next."""
        first, *second = heapq.nlargest(2, probabilities.values())
        return 1 - first + sum(second)

    @abstractmethod
    def encoding(self, task: Task, options: Sequence[str] | None) -> LabelEncoding:
        """A question's answers as the classifier sees them. Raises `Rejected` if it cannot give them."""


class Options(ChoiceKind):
    """Multiple choice: each question brings its own options, and the answer is one of them."""

    name = "options"
    lead = "Answer: "

    def is_implied_by(self, examples: Sequence[Example]) -> bool:
        return bool(examples and examples[0].options)

    def check_examples(self, task: Task, examples: Sequence[Example]) -> None:
        self._check_labels(task, examples)
        if examples and not examples[0].options:
            raise InputError(
                f"These examples have no options, but task '{task.name}' has options.", ANOTHER_TASK
            )

    def question(self, text: str, options: Sequence[str]) -> Example:
        return Example(text, options=options)

    def check_question(self, task: Task, example: Example) -> None:
        super().check_question(task, example)
        if not example.options:
            raise Rejected("the question has no options")

    def _critique_openings(self, name: str) -> tuple[str, str]:
        return "This option", "Choose the option that"

    def rule_openings(self, task: Task, answers: Iterable[tuple[LabelValue, LabelValue | None]]) -> list[str]:
        return ["Choose the option that", "Prefer options", "Avoid options"]

    def encoding(self, task: Task, options: Sequence[str] | None) -> LabelEncoding:
        return LabelEncoding(task, options)


class ListedKind(ChoiceKind):
    """Its answers come from the task's own list of labels."""

    _encoding = LabelEncoding

    def listed(self, label: LabelValue) -> tuple[Tag, ...]:
        return tags_of(label)

    def check_ready(self, task: Task) -> None:
        if not task.labels:
            raise InputError(
                f"Task '{task.name}' has no labels yet.",
                Fix(
                    "Learn some labelled examples, or a {} that lists the labels.",
                    option("guide"),
                    client="Teach it some labelled examples.",
                ),
            )

    def check_question(self, task: Task, example: Example) -> None:
        super().check_question(task, example)
        if not (example.options or task.labels):
            raise Rejected("the task has no labels")

    def rule_openings(self, task: Task, answers: Iterable[tuple[LabelValue, LabelValue | None]]) -> list[str]:
        """One for each label, starting with those most often missed."""
        mistakes: Counter[str] = Counter()
        for label, first in answers:
            for tag in tags_of(label):
                mistakes[self.render(task, tag)] += first is None or tag not in tags_of(first)
        return [rule_opening(name) for name, _ in mistakes.most_common()] or ["Answer"]

    def encoding(self, task: Task, options: Sequence[str] | None) -> LabelEncoding:
        if options:
            raise Rejected("the task has a fixed set of labels, so its questions take no options")
        return self._encoding(task)


def parse_list(text: str) -> LabelValue | None:
    """The tags of a list as JSON or pandas writes it into a cell. None for any other text."""
    if text.startswith(("[", "('", '("', "{'", '{"')) and len(text) < 100_000:
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            parsed = ast.literal_eval(text.replace("' '", "', '"))
            if isinstance(parsed, list | tuple | set):
                return checked_label(parsed)
    return None


def _without_list(example: Example) -> Example:
    is_lone = is_tag_set(example.label) and len(example.label) == 1
    return replace(example, label=tags_of(example.label or ())[0]) if is_lone else example
