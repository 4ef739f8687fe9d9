"""An object with named fields, which one call fills."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from mentee.errors import InputError
from mentee.example import Example, Input, LabelValue, checked_label, label_key, label_text
from mentee.kinds.base import Metrics, NumericValues, Pairs, ReplyParser
from mentee.kinds.field_values import check_fits, with_formats
from mentee.kinds.fields import MAX_FIELDS, converted, with_fields
from mentee.kinds.spans import Span, find_span, nearest_span, separate_spans
from mentee.kinds.text import GeneratedKind
from mentee.messages import Fix, Message, option
from mentee.models.replies import Unusable, json_objects
from mentee.models.request import NULL, Field
from mentee.models.templates import as_given
from mentee.record import Cells, Record, RecordField, items_of
from mentee.task import Task
from mentee.util.text import excerpt, name_key, trimmed

_TOKENS = {"number": 12, "date": 14, "text": 48, "list": 64, "boolean": 4}


class RecordParser:
    values: Mapping[str, LabelValue] = {}

    def __init__(self, fields: Sequence[RecordField]) -> None:
        self._fields = fields

    def read(self, reply: str) -> LabelValue:
        objects = json_objects(reply, Decimal)
        records = [found["answer"] if isinstance(found.get("answer"), dict) else found for found in objects]
        if not records:
            raise Unusable("it is not a JSON object")
        if any(record != records[0] for record in records):
            raise Unusable("it holds more than one record")
        return self.read_value(records[0])

    def read_value(self, value: Any) -> LabelValue:
        stated = {name_key(name): item for name, item in value.items()} if isinstance(value, dict) else {}
        if stated and not any(name_key(field.name) in stated for field in self._fields):
            raise Unusable(
                f"it has none of the fields {excerpt(', '.join(f.name for f in self._fields), 200)}"
            )
        read = {field.name: _read(field, stated.get(name_key(field.name))) for field in self._fields}
        return checked_label({name: item for name, item in read.items() if item is not None})


class Records(GeneratedKind):
    name = "record"
    inputs_to_describe = 200
    lead = "Record:"
    json_placeholder = '{"NAME": VALUE, ...}'
    metric_names = ("field_precision", "field_recall", "field_f1")
    main_metric = "field_f1"
    metrics_note = "Accuracy counts whole records. The other figures count the fields' values one by one."

    def is_implied_by(self, examples: Sequence[Example]) -> bool:
        return any(isinstance(example.label, Record) for example in examples)

    def with_formats(self, task: Task, examples: Sequence[Example]) -> Task:
        task = with_formats(task, [as_record(row.label) for row in examples if row.label is not None])
        if len(task.fields) > MAX_FIELDS:
            raise InputError(
                f"A record has at most {MAX_FIELDS} fields, and these have {len(task.fields):,}.",
                "Use fewer.",
            )
        return task

    def normalise(self, task: Task, examples: Sequence[Example]) -> list[Example]:
        """A value takes the form that its field has already. A field that is null is left out."""
        fields = {name_key(field.name): field for field in self.with_formats(task, examples).fields}
        return [
            row if row.label is None else replace(row, label=_normalised(as_record(row.label), fields, task))
            for row in examples
        ]

    def describe(self, task: Task, labelled: Iterable[tuple[Input | None, LabelValue]]) -> Task:
        records = [(input, label) for input, label in labelled if isinstance(label, Mapping)]
        return with_fields(task, records)

    def _check_labels(self, task: Task, examples: Sequence[Example]) -> None:
        """`normalise` refuses what is no record."""

    def check_ready(self, task: Task) -> None:
        if not task.fields:
            raise InputError(
                f"Task '{task.name}' has no fields yet.",
                Fix("Learn some records, or a {}.", option("schema"), client="Teach it some records."),
            )

    def form(self, task: Task) -> list[str]:
        lines = [f"- {f.name}: {f}{f' ({f.description})' if f.description else ''}" for f in task.fields]
        return ["Answer each input with a record of these fields:", *lines]

    def reply_field(self, task: Task, options: Sequence[str] | None) -> Field:
        return Field("answer", lead=self.lead, parts=tuple(map(_reply_field, task.fields)))

    def render_reply(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> str:
        record = as_record(label)
        lines = (f"{_lead(field)}{escape(_as_line(field, record[field.name]))}" for field in task.fields)
        return self.lead + "".join(lines)

    def render_json(self, task: Task, label: LabelValue, escape: Callable[[str], str]) -> object:
        def escaped(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(escaped, value))
            return escape(value) if isinstance(value, str) else value

        record = as_record(label)
        return {field.name: escaped(record[field.name]) for field in task.fields}

    def parser(self, task: Task, options: Sequence[str] | None) -> ReplyParser:
        return RecordParser(task.fields)

    def needs_whole_input(self, task: Task) -> bool:
        return any(field.type == "list" and not field.choices for field in task.fields)

    def grounded(self, task: Task, label: LabelValue, input: Input) -> LabelValue:
        """Drop the values that are not of their field's type, or that the input should hold and does not.

        A copied value takes the input's own wording. Of two exclusive fields that claim the same words, the
        later keeps them: the model wrote it with the earlier one in view.
        """
        kept = {
            field.name: list(_usable(field, as_record(label)[field.name], input)) for field in task.fields
        }
        exclusive = [field for field in reversed(task.fields) if field.is_exclusive]
        for rivals in (exclusive, *([f] for f in task.fields if f.is_span and not f.is_exclusive)):
            places = iter(separate_spans([text for field in rivals for text in kept[field.name]], input))
            for field in rivals:
                kept[field.name] = [text for text in kept[field.name] if next(places)]
        filled = (field for field in task.fields if kept[field.name])
        return Record({f.name: kept[f.name] if f.type == "list" else kept[f.name][0] for f in filled})

    def omissions(self, task: Task, written: LabelValue, kept: LabelValue) -> list[Message]:
        before, after = as_record(written), as_record(kept)
        dropped = [name for name in before if len(items_of(before[name])) > len(items_of(after[name]))]
        missing = [f.name for f in task.fields if not (f.name in before or f.is_optional or f.choices)]
        causes = {
            "The record lacks a value that was not in the input, or not of its field's type": dropped,
            "The model gave no value for a field that needs one": missing,
        }
        return [Message(f"{cause}: {', '.join(names)}.") for cause, names in causes.items() if names]

    def metrics(self, pairs: Pairs, numeric_values: NumericValues) -> Metrics:
        scores = _scores(pairs, _names_in(pairs))
        return {f"field_{name}": scores[name] for name in ("precision", "recall", "f1")}

    def field_metrics(self, pairs: Pairs) -> dict[str, Metrics]:
        return {name: _scores(pairs, [name]) for name in _names_in(pairs)}


def spans_of(task: Task, record: Record, input: Input) -> dict[str, list[Span]]:
    """Where each copied value stands. Values that are alike get different places, if the input has enough."""
    copied = [(f.name, str(item)) for f in task.fields if f.is_span for item in items_of(record[f.name])]
    spans: dict[str, list[Span]] = {field.name: [] for field in task.fields}
    for (name, text), own in zip(copied, separate_spans([text for _, text in copied], input), strict=True):
        spans[name] += filter(None, [own or find_span(text, input)])
    return spans


def as_record(label: LabelValue) -> Record:
    """A cell of a CSV file holds an object as JSON."""
    if isinstance(label, str):
        with suppress(ValueError, RecursionError):
            label = checked_label(json.loads(label))
    if not isinstance(label, Mapping):
        raise InputError(
            f"'{excerpt(label_text(label))}' is not a record.",
            Fix(
                "Give a JSON object, or give {} a column for each field.",
                option("label"),
                client="Give a value for each of its fields.",
            ),
        )
    return label if isinstance(label, Record) else Record(label)


def _normalised(record: Record, fields: Mapping[str, RecordField], task: Task) -> Record:
    values = {}
    for name, value in record.items():
        if value is None:
            continue
        field = fields.get(name_key(name))
        if field is None:
            known = excerpt(", ".join(field.name for field in task.fields), 200)
            raise InputError(f"The schema has no field '{excerpt(name)}'.", f"Its fields are: {known}.")
        check_fits(field, value, isinstance(record, Cells), bool(task.settings.schema))
        try:
            values[field.name] = read = converted(field, value)
            if task.settings.schema:
                _check_choice(field, read)
        except ValueError as error:
            raise InputError(
                f"The field '{field.name}' cannot be '{excerpt(value)}': {error}.",
                Fix("Correct it, or change the field with {}.", option("schema"), client="Correct it."),
            ) from None
    ordered = (field.name for field in fields.values())
    return Record({name: values[name] for name in ordered if values.get(name) is not None})


def _check_choice(field: RecordField, value: Any) -> None:
    if field.choices and any(item not in field.choices for item in items_of(value)):
        raise ValueError(f"it takes {excerpt(field, 200)}")


def _read(field: RecordField, value: Any) -> Any:
    """A wrong choice makes the reply unusable. Any other wrong value stays, for `grounded` to drop."""
    value = [_plain(field, item) for item in value] if isinstance(value, list) else _plain(field, value)
    try:
        read = converted(field, value)
        _check_choice(field, read)
    except ValueError as error:
        if field.choices:
            raise Unusable(f"{field.name} cannot be '{excerpt(value)}': {error}") from None
        is_flat = not any(isinstance(item, list | dict) for item in items_of(value))
        if not is_flat:
            raise Unusable(f"{field.name} is nested, and it takes {excerpt(field, 200)}") from None
        return value
    return sorted(set(read)) if read and field.type == "list" and field.choices else read


def _plain(field: RecordField, value: Any) -> Any:
    """A text that was written as a number keeps its digits: version 1.10 is not 1.1."""
    if isinstance(value, Decimal):
        is_text = (field.item_type if field.type == "list" else field.type) == "text"
        return str(value) if is_text else float(value)
    if isinstance(value, str):
        value = trimmed(as_given(value))
        return None if value == NULL and NULL not in field.choices else value
    return value


def _usable(field: RecordField, value: Any, input: Input) -> Iterator[Any]:
    try:
        items = items_of(converted(field, value))
    except ValueError:
        return
    for item in items:
        if not field.is_span:
            yield item
        elif span := nearest_span(label_text(item), input):
            yield span.text


def _reply_field(field: RecordField) -> Field:
    is_list = field.type == "list"
    names, type = tuple(map(label_text, field.choices)), field.item_type if is_list else field.type
    return Field(
        field.name,
        choices=names,
        lead=_lead(field),
        closing="\n",
        tokens=_TOKENS[field.type],
        items=(len(names) or 1) if is_list else None,
        type=type if type in ("number", "boolean") else "string",
        is_nullable=field.is_optional or not names,
        must_close=not names,
    )


def _lead(field: RecordField) -> str:
    return f"\n{' '.join(field.name.split())}: "


def _as_line(field: RecordField, value: Any) -> str:
    is_picked = field.type == "list" and field.choices
    return NULL if value is None and not is_picked else " ".join(label_text(tuple(items_of(value))).split())


def _names_in(pairs: Pairs) -> list[str]:
    labels = (label for pair in pairs for label in pair if isinstance(label, Mapping))
    return list(dict.fromkeys(name for label in labels for name in label))


def _scores(pairs: Pairs, names: Iterable[str]) -> Metrics:
    """Each item of a list counts as a value. A field that both records lack counts only for accuracy."""
    counts: Counter[str] = Counter()
    for name in names:
        for pair in pairs:
            truth, answer = (
                Counter(map(label_key, items_of(as_record(label or Record())[name]))) for label in pair
            )
            counts.update(true=truth.total(), answered=answer.total(), right=(truth & answer).total(), rows=1)
            counts.update(equal=int(truth == answer and pair[1] is not None))

    def share(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    return {
        "accuracy": share(counts["equal"], counts["rows"]),
        "precision": share(counts["right"], counts["answered"]),
        "recall": share(counts["right"], counts["true"]),
        "f1": share(2 * counts["right"], counts["true"] + counts["answered"]),
    }
