"""One label from a fixed set. The other kinds say only how they differ from this one."""

import ast
import difflib
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mentee.errors import InputError
from mentee.example import (
    Example,
    Input,
    LabelValue,
    checked_label,
    is_tag_set,
    label_key,
    label_text,
    tags_of,
)
from mentee.kinds.base import Groups, LabelEncoding, Metrics, ReplyParser, TaskKind
from mentee.kinds.choices import Choices
from mentee.kinds.raters import (
    RATER,
    agreement,
    by_input,
    is_tied,
    votes,
    with_majority_last,
)
from mentee.models.base import Vectors
from mentee.models.request import Field
from mentee.task import Label, Task
from mentee.util.statistics import cohen_kappa
from mentee.util.text import counted, excerpt
from mentee.util.wording import argument

log = logging.getLogger(__name__)

TAG_SEPARATORS = "|;,\n"
HASH = re.compile(r"(?<=\S)#(?=[^\s#])")
"""How doccano joins tags. It leaves C# and #topic whole."""
_SHORT_LABEL = 5  # One wrong letter is a large share of it.


@dataclass(frozen=True)
class OneOfEncoding:
    """One group, whose choices are the question's options or else the task's labels."""

    task: Task
    options: Sequence[str] | None = None

    is_binary = False

    @property
    def choices(self) -> Sequence[LabelValue]:
        return self.options or self.task.values

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.choices)

    def encode(self, label: LabelValue) -> list[int]:
        return [self.position(label) or 0]

    def decode(self, picks: Sequence[int]) -> LabelValue:
        return self.choices[picks[0]]

    def targets(self, truths: np.ndarray) -> Vectors:
        one_hot = truths == np.arange(len(self.choices))
        return np.asarray(one_hot - one_hot.mean(axis=1, keepdims=True), np.float32)

    def decide(self, table: Vectors, needs_a_label: bool) -> np.ndarray:
        return np.asarray(table.argmax(axis=1))

    def probabilities(self, table: Vectors) -> dict[LabelValue, float]:
        return dict(zip(self.choices, np.minimum(table[0], 1).tolist(), strict=True))

    def table(self, probabilities: Mapping[LabelValue, float], width: int = 0) -> Vectors:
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


class Labels(TaskKind):
    name = "labels"
    has_fixed_labels = True
    has_options = False
    has_several_labels = False
    has_classes = True
    has_raters = True
    holds_advice = False
    is_generated = False
    has_fields = False
    masks_labels = False
    input_tokens: int | None = 1200
    converts_to: tuple[str, ...] = ("scale",)
    lead = "Label: "
    labels_heading = "Answer with one of these labels:"
    json_placeholder = '"..."'
    metric_names: tuple[str, ...] = ("kappa",)
    main_metric = "accuracy"
    metrics_note = "Cohen's kappa is the agreement with the true labels beyond chance."
    can_self_train = True

    def is_implied_by(self, examples: Sequence[Example]) -> bool:
        return False  # It is what remains when no other kind is implied.

    def refuse_doubtful(self, task: Task, examples: Sequence[Example], is_kind_stated: bool) -> None:
        if is_kind_stated or not self.has_fixed_labels:
            return
        known = [label.name for label in task.labels]
        doubtful = _looks_like_tags(sorted(set(new_texts(task, examples))), known)
        if doubtful:
            as_tags = argument("kind", "tags")
            advice = f"use another {argument('task')} with {as_tags}" if task.labels else f"add {as_tags}"
            raise InputError(
                f"Labels such as '{excerpt(doubtful)}' look like several tags. If they are, {advice}; "
                f"to take each as one label, add {argument('kind', 'labels')}."
            )

    def remark_on_new(self, task: Task, label: Label) -> str | None:
        meant = closest_label(task, label.value)
        return f"Did you mean '{meant.name}'?" if meant else None

    def normalise(self, task: Task, examples: Sequence[Example]) -> list[Example]:
        examples = list(map(_without_list, examples))
        for example in examples:
            if is_tag_set(example.label):
                raise InputError(
                    f"'{excerpt(label_text(example.label))}' is a list, but task '{task.name}' has one label "
                    f"for each row. For tags, use another {argument('task')} with {argument('kind', 'tags')}."
                )
        return list(examples)

    def resolve_repeats(self, task: Task, groups: Groups) -> Groups:
        repeats = sum(map(len, groups.values())) - len(groups)
        if repeats:
            log.info("%s repeat an earlier input; each input becomes one lesson.", counted(repeats, "row"))
        conflicts = [group for group in groups.values() if len(votes(task, group)) > 1]
        if not conflicts:
            return groups
        ties = sum(is_tied(task, group) for group in conflicts)
        if not self.has_raters or ties == len(conflicts):
            _warn_of_conflicts(conflicts, "the last one stands")
        else:
            in_ties = f", or the last in {counted(ties, 'tie')}" if ties else ""
            _warn_of_conflicts(conflicts, f"the majority stands{in_ties}")
        if not self.has_raters:
            return groups
        return {id: with_majority_last(task, group) for id, group in groups.items()}

    def in_order(self, labels: Sequence[Label]) -> tuple[Label, ...]:
        return tuple(labels)

    def describe(self, task: Task, labelled: Sequence[tuple[Input | None, LabelValue]]) -> Task:
        return task

    def form(self, task: Task) -> list[str]:
        return []

    def render_reply(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> str:
        return self.lead + escape(self.render(task, label))

    def grounded(self, task: Task, label: LabelValue, input: Input) -> LabelValue:
        return label

    def reply_field(self, task: Task, options: Sequence[str] | None) -> Field:
        names = options or [label.name for label in task.labels]
        return Field("answer", tuple(names), self.lead)

    def render(self, task: Task, label: LabelValue) -> str:
        return label_text(tuple(map(task.name_of, tags_of(label))))

    def render_json(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> object:
        return escape(self.render(task, label))

    def parser(self, task: Task, options: Sequence[str] | None) -> ReplyParser:
        if options:
            return Choices({option: option for option in options})
        return Choices({label.name: label.value for label in task.labels})

    def confidence(self, label: LabelValue, probabilities: Mapping[LabelValue, float]) -> float:
        return probabilities[label]

    def possible_answers(self, task: Task, options: Sequence[str] | None) -> Sequence[LabelValue]:
        return options or task.values

    def pool_raters(self, task: Task, examples: Sequence[Example]) -> tuple[list[Example], Metrics | None]:
        """In a file of raters, each input counts once. In any other, only rows that disagree are joined."""
        groups = by_input(examples)
        disputed = {id for id, group in groups.items() if len(votes(task, group)) > 1}
        names_raters = any(RATER in example.metadata for example in examples)
        if not (self.has_raters and (names_raters or disputed)):
            return list(examples), None
        repeated = sum(len(group) for group in groups.values() if len(group) > 1)
        is_of_raters = names_raters or 2 * repeated >= len(examples)
        pooled = []
        for id, group in groups.items():
            pooled += with_majority_last(task, group)[-1:] if is_of_raters or id in disputed else group
        return pooled, agreement(task, groups)

    def numeric_values(self, task: Task, truths: Iterable[LabelValue]) -> dict[LabelValue | None, float]:
        return {}

    def metrics(
        self,
        pairs: Sequence[tuple[LabelValue, LabelValue | None]],
        numeric_values: Mapping[LabelValue | None, float],
    ) -> Metrics:
        return {"kappa": cohen_kappa(pairs)} if self.has_classes else {}

    def field_metrics(self, pairs: Sequence[tuple[LabelValue, LabelValue | None]]) -> dict[str, Metrics]:
        return {}

    def encoding(self, task: Task, options: Sequence[str] | None) -> LabelEncoding:
        return OneOfEncoding(task, options)


def closest_label(task: Task, value: LabelValue) -> Label | None:
    """The label that an unknown one looks like a misspelling of."""
    known = {label_key(text): label for label in task.labels for text in (label.value, label.name)}
    key = label_key(value)
    matches = difflib.get_close_matches(key, known, n=1, cutoff=0.66 if len(key) <= _SHORT_LABEL else 0.8)
    return known[matches[0]] if matches else None


def new_texts(task: Task, examples: Sequence[Example]) -> list[str]:
    """The examples' labels that are texts, and that the task does not know."""
    labels = (example.label for example in examples)
    return [label for label in labels if isinstance(label, str) and not task.label_for(label)]


def parse_list(text: str) -> LabelValue | None:
    """The tags of a list as JSON or pandas writes it into a cell. None for any other text."""
    if text.startswith(("[", "('", '("', "{'", '{"')) and len(text) < 100_000:
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            parsed = ast.literal_eval(text.replace("' '", "', '"))
            if isinstance(parsed, list | tuple | set):
                return checked_label(parsed)
    return None


def unbracketed(text: str) -> str:
    """The inside of a list that is written without quotes, such as [a, b] or PostgreSQL's {a,b}."""
    found = re.fullmatch(r"\[([^\[\]]*)\]|\{([^{}:]*)\}", text)
    return text if found is None else found[1] or found[2] or ""


def _without_list(example: Example) -> Example:
    is_lone = is_tag_set(example.label) and len(example.label) == 1
    return replace(example, label=tags_of(example.label or ())[0]) if is_lone else example


def _warn_of_conflicts(conflicts: Sequence[Sequence[Example]], outcome: str) -> None:
    log.warning(
        "%s %s given different labels; %s. For example '%s': %s.",
        counted(len(conflicts), "input"),
        "was" if len(conflicts) == 1 else "were",
        outcome,
        excerpt(conflicts[0][0].input),
        excerpt(", then ".join(str(example.label) for example in conflicts[0]), 100),
    )


def _looks_like_tags(labels: Sequence[str], known: Sequence[str]) -> str | None:
    """A label that is a list, or whose parts are labels of their own or recur in other company."""
    for label in labels:
        if parse_list(label) is not None or ("," in label and unbracketed(label) != label):
            return label
    for separator in TAG_SEPARATORS:
        parts_by_label = {label: _parts(label, separator) for label in labels}
        uses = Counter(part for parts in parts_by_label.values() for part in parts)
        uses.update(map(label_key, known))
        for label, parts in parts_by_label.items():
            has_recurring_part = any(uses[part] > 1 for part in parts)
            if len(parts) > 1 and (separator in "|;" or has_recurring_part):
                return label
    return _joined_by_hashes(labels, known)


def _joined_by_hashes(labels: Sequence[str], known: Sequence[str]) -> str | None:
    """A # is often a part of a name, so it takes more evidence."""
    whole = set(map(label_key, (*labels, *known)))
    parts_by_label = {label: set(map(label_key, HASH.split(label))) for label in labels}
    uses = Counter(part for parts in parts_by_label.values() for part in parts)
    for label, parts in parts_by_label.items():
        if len(parts) > 1 and (parts & whole or all(uses[part] > 1 for part in parts)):
            return label
    return None


def _parts(label: str, separator: str) -> set[str]:
    return {label_key(part) for part in label.split(separator) if part.strip()}
