"""A task and its labels, as plain values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from mentee.errors import InputError
from mentee.example import Example, Input, LabelValue, Tag, as_text, label_key, label_text, map_tags
from mentee.record import RecordField
from mentee.util.text import excerpt, name_key

DEFAULT_EMBEDDER = "local:multi+mpnet+e5-base"
ADVICE = "advice"
"""What the agent's task has in place of a kind: its inputs are situations, and its labels advice."""

_JOINER = re.compile(r"(?<=[^\W_])_+(?=[^\W_])|(?<=[^\W\d_])-(?=[^\W\d_])|(?<=[^\W\d_])\.$")


@dataclass(frozen=True)
class Label:
    """One of the answers that a task allows.

    Attributes:
        id: Its number within the task, which is never given out again.
        value: What predictions return, in the user's own type.
        name: What the model reads and writes.
        description: What it means, in the user's words.
        former_values: Its values before renames and merges, so that old files still mean this label.
        is_declared: Whether a guide lists it, in which case it stays even with no lessons.
    """

    id: int
    value: Tag
    name: str
    description: str | None = None
    former_values: tuple[Tag, ...] = ()
    is_declared: bool = False

    def was_called(self, value: LabelValue) -> bool:
        """Whether this is one of its former values, and not what it is called now."""
        key = label_key(value)
        is_current = key in (label_key(self.value), label_key(self.name))
        return not is_current and key in map(label_key, self.former_values)


@dataclass(frozen=True)
class Rewrite:
    """An instruction or a description that `improve` wrote.

    Attributes:
        text: What it wrote.
        original: The person's own text, which returns if one of the lessons is forgotten.
        lessons: The ids of the lessons that the search saw.
    """

    text: str
    original: str | None
    lessons: Sequence[str]


@dataclass(frozen=True)
class TaskSettings:
    """What a task remembers between runs. It never holds a key or an endpoint.

    Attributes:
        model: The spec of the model that it was taught with.
        critic: The spec of the model that wrote its critiques, if that was another.
        embedder: The spec of the embedder that made its vectors.
        input_columns: The fields of its input, as its last file named them.
        label_column: The column that held the label in that file.
        option_columns: The columns that held the options in that file.
        names_files: Whether its files' input cells are paths of documents.
        input_formats: How each field of the input writes its numbers or dates.
        label_formats: The same for each field of a record, or for a scale's `score`.
        field_sorts: Whether each field of a record is `closed`, `copied` or `free`, and how many values
            that was decided on.
        prompted_fields: The fields that a model is shown. Empty means all.
        embedded_fields: The fields that are embedded. Empty means all.
        mask: The kinds of personal data that are replaced.
        probe: The spec of the embedded model that the probe reads, if that is not the task's model.
        parents: The parent of each label that has one, by the label's id.
        targets: The `cost`, `recall` or `precision` of each label that has any, by the label's id.
        schema: The JSON Schema of its records, as text, if one was given.
        input_tokens: The most tokens of an input that a prompt holds, or None for all that fit.
        min_confidence: The confidence below which it abstains, unless a caller asks for another.
        out_of_scope: The label that an unfamiliar input gets, as the guide spelt it.
        rewrites: What `improve` has written, with the lessons that it stems from.
    """

    model: str | None = None
    critic: str | None = None
    embedder: str = DEFAULT_EMBEDDER
    input_columns: Sequence[str] = ()
    label_column: str | None = None
    option_columns: Sequence[str] = ()
    prompted_fields: Sequence[str] = ()
    embedded_fields: Sequence[str] = ()
    mask: Sequence[str] = ()
    probe: str | None = None
    parents: Mapping[str, str] = field(default_factory=dict, hash=False)
    targets: Mapping[str, Mapping[str, float]] = field(default_factory=dict, hash=False)
    schema: str | None = None
    input_tokens: int | None = None
    min_confidence: float | None = None
    out_of_scope: Tag | None = None
    rewrites: Sequence[Rewrite] = field(default=(), repr=False, hash=False)
    names_files: bool = False
    input_formats: Mapping[str, str] = field(default_factory=dict, hash=False)
    label_formats: Mapping[str, str] = field(default_factory=dict, hash=False)
    field_sorts: Mapping[str, tuple[str, int]] = field(default_factory=dict, hash=False, compare=False)


class TaskVersion(NamedTuple):
    """One moment of one stored task. Whatever a process keeps at hand for a task is keyed on this."""

    key: int
    epoch: int
    revision: int

    @property
    def start(self) -> "TaskVersion":
        """The first version of its epoch. It keys what can follow additions, but not a loss."""
        return self.at(self.epoch)

    def at(self, revision: int) -> "TaskVersion":
        return self._replace(revision=revision)


@dataclass(frozen=True)
class Task:
    """A named job in a memory.

    Attributes:
        name: Its name in that memory.
        kind: The sort of answer that it has, such as `"labels"` or `"tags"`.
        instruction: What the model is told to do.
        labels: The answers that it allows, if they are a fixed set.
        settings: The models, columns and masks that it remembers.
        revision: A number that grows with every change.
        fields: For a task of records, their fields, as its schema and its lessons show them.
    """

    name: str
    kind: str
    instruction: str | None = None
    labels: tuple[Label, ...] = ()
    settings: TaskSettings = field(default_factory=TaskSettings)
    revision: int = 0
    key: int = field(default=0, repr=False, compare=False)
    """Its row in the database. It is 0 until the task is stored."""
    epoch: int = field(default=0, repr=False, compare=False)
    """The revision at which it last lost something. What was read before that may no longer be saved."""
    fields: tuple[RecordField, ...] = ()
    longest_label: str = field(default="", repr=False)
    """Of a task of free text, with a line break after it if any label has one."""

    @property
    def version(self) -> TaskVersion:
        return TaskVersion(self.key, self.epoch, self.revision)

    @property
    def holds_advice(self) -> bool:
        """Whether it is the agent's memory, on which a learner does not work."""
        return self.kind == ADVICE

    @property
    def has_only_closed_fields(self) -> bool:
        """Whether it is a task of records that the classifier can fill alone."""
        return bool(self.fields) and all(field.choices for field in self.fields)

    @cached_property
    def values(self) -> tuple[Tag, ...]:
        return tuple(label.value for label in self.labels)

    def label_for(self, value: LabelValue) -> Label | None:
        """The label that a value, a name or a former value means. A set of tags is no single label."""
        if isinstance(value, tuple | dict):
            return None
        return self._labels_by_key.get(label_key(value)) or self._labels_by_loose_key.get(loose_key(value))

    def successor_of(self, value: LabelValue, earlier: "Task") -> Label | None:
        """The label that a value meant in the earlier task. Undoing a renaming takes that name away."""
        was = earlier.label_for(value)
        return self.label_for(value) or next((one for one in self.labels if was and one.id == was.id), None)

    def position_of(self, value: LabelValue) -> int | None:
        label = self.label_for(value)
        return None if label is None else self._positions[label.id]

    def spelt(self, label: LabelValue) -> LabelValue:
        """The label, or each of its tags, as the task spells it."""
        return map_tags(label, self._value_of)

    def name_of(self, tag: Tag) -> str:
        """What the model reads for one label."""
        known = self.label_for(tag)
        return known.name if known else label_text(tag)

    @cached_property
    def parents(self) -> dict[LabelValue, Tag]:
        """The parent of each label that has one. A parent may be a label too."""
        stated = ((label, self.settings.parents.get(str(label.id))) for label in self.labels)
        return {label.value: self._value_of(parent) for label, parent in stated if parent}

    @cached_property
    def targets(self) -> dict[LabelValue, Mapping[str, float]]:
        """The `cost`, `recall` or `precision` of each label that has any."""
        stated = ((label, self.settings.targets.get(str(label.id))) for label in self.labels)
        return {label.value: targets for label, targets in stated if targets}

    @cached_property
    def out_of_scope(self) -> Tag | None:
        """The label that an unfamiliar input gets, if the guide names one."""
        stated = self.settings.out_of_scope
        label = None if stated is None else self.label_for(stated)
        return label.value if label else None

    def text_to_embed(self, value: Input, options: Sequence[str] | None) -> str:
        return "\n".join([as_text(value, self.settings.embedded_fields), *(options or ())])

    def match_fields(self, example: Example) -> Example:
        """Give an input's fields the task's own names, whatever their case and spacing.

        Raises an `InputError` if the model or the embedder would be left with nothing to read.
        """
        given, settings = example.fields, self.settings
        if not given or not settings.input_columns:
            return example
        selections = [names for names in (settings.prompted_fields, settings.embedded_fields) if names]
        if len(given) == len(settings.input_columns) == 1 and not selections:
            return example  # As in a file, the only column may have any name.
        matched = _with_names(given, settings.input_columns)
        for needed in (settings.input_columns, settings.prompted_fields or settings.input_columns):
            if matched.keys().isdisjoint(needed):
                raise InputError(
                    f"The input has the fields {excerpt(', '.join(given), 200)}, but task '{self.name}' "
                    f"reads {', '.join(needed)}.",
                    "Give it one of those.",
                )
        if len(matched) == 1 and any(matched.keys().isdisjoint(names) for names in selections):
            # A single field becomes a plain text, which no selection of fields would hold back.
            matched = dict.fromkeys(settings.input_columns, "") | matched
        if list(matched) == list(given):
            return example
        return replace(example, input=matched)

    def _value_of(self, tag: Tag) -> Tag:
        known = self.label_for(tag)
        return known.value if known else tag

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {label.id: position for position, label in enumerate(self.labels)}

    @cached_property
    def _labels_by_key(self) -> dict[str, Label]:
        former = {label_key(value): label for label in self.labels for value in label.former_values}
        named = {label_key(label.name): label for label in self.labels}
        return former | named | {label_key(label.value): label for label in self.labels}

    @cached_property
    def _labels_by_loose_key(self) -> dict[str, Label]:
        """Asked second, since a guide or an earlier release may have kept two such spellings apart."""
        return {loose_key(key): label for key, label in self._labels_by_key.items()}


def loose_key(label: LabelValue) -> str:
    """What the spellings of one label share: `card_arrival`, `card-arrival` and `Card arrival.`"""
    return _JOINER.sub(" ", label_key(label)).rstrip()


def rule_opening(name: str) -> str:
    """How rules about a label begin. The embedded model starts from it, and a rename finds them by it."""
    return f"Answer {name} when"


def _with_names(fields: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    absent = {name_key(name): name for name in names if name not in fields}
    renamed = {}
    for name, text in fields.items():
        own_name = name if name in names else absent.pop(name_key(name), name)
        renamed[own_name] = text
    return renamed
