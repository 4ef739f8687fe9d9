"""A record's fields, as its lessons show them or its JSON Schema declares them."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from mentee.data.values import TEXT
from mentee.errors import InputError
from mentee.example import Input, as_text, label_key, label_text
from mentee.kinds.choice import parse_list
from mentee.kinds.field_values import as_type, open_field, type_of
from mentee.kinds.spans import Span, find_span
from mentee.record import FieldType, RecordField, items_of
from mentee.task import Task
from mentee.util.text import excerpt, name_key

MAX_FIELDS = 100

_MAX_CHOICES, _LONGEST_CHOICE = 100, 60
# A set of values is closed if at most this share of the lessons has a value that no other has.
_MAX_UNIQUE = 0.34
_TYPICAL_PHRASES = 3
# Every read of a task looks for its copied values in the inputs, so a wide record gets fewer lessons.
_VALUES_TO_LOCATE = 2000
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")

Labelled = Sequence[tuple[Input | None, Mapping[str, Any]]]
"""Records, each with its input if that was read."""
Read = Sequence[tuple[Input, Mapping[str, Any]]]
Located = Sequence[tuple[int, Span | None]]
"""For each phrase of a field, the position of its lesson, and its place in the input if it has one."""


def with_fields(task: Task, labelled: Labelled) -> Task:
    """Return the task with the fields that its schema declares or these lessons show, and their sorts.

    A stored sort holds until the field's values have doubled or halved, so no one correction flips it.
    """
    declared, settings = fields_of_schema(task.settings.schema), task.settings
    columns: dict[str, list[Any]] = {field.name: [] for field in declared}
    for _, record in labelled:
        for name, value in record.items():
            if value is not None:
                columns.setdefault(name, []).append(value)
    read = [(input, record) for input, record in labelled if input is not None]
    read = read[-(_VALUES_TO_LOCATE // (len(columns) or 1) or 1) :]
    fields, sorts, spans = [], {} if labelled else dict(settings.field_sorts), {}
    for field in declared or [open_field(name, values) for name, values in columns.items()]:
        values, format = columns[field.name], settings.label_formats.get(name_key(field.name))
        field = replace(field, format=format) if declared else _inferred(field, format, values, len(labelled))
        sort, count = settings.field_sorts.get(field.name, ("free", 0))
        is_due = not count / 2 < len(values) < 2 * count or (bool(declared) and sort == "closed")
        found = _located(field, read) if is_due or sort == "copied" else []
        misses = sum(span is None for _, span in found)
        if values and (is_due or misses > max(len(found) / 2, 1)):
            is_copied = misses < len(found) and misses <= max(len(found) // 10, sort == "copied")
            is_closed = not (declared or is_copied) and _recurs(field, values, read)
            sort, count = "copied" if is_copied else "closed" if is_closed else "free", len(values)
        if count:
            sorts[field.name] = sort, count
        if sort == "copied" and _can_be_copied(field):
            field, spans[field.name] = replace(field, is_span=True, typical=_typical(values)), found
        elif sort == "closed" and not declared:
            field = replace(field, choices=field.choices or _choices(field, values, slack=2))
        fields.append(field)
    shared = _overlapping(spans)
    fields = [replace(field, is_exclusive=field.is_span and field.name not in shared) for field in fields]
    return replace(task, fields=tuple(fields), settings=replace(settings, field_sorts=sorts))


def converted(field: RecordField, value: Any) -> Any:
    """The value in the field's form, or None if it is absent. Raises `ValueError` if it cannot be one."""
    if field.type == "list":
        items = (converted(replace(field, type=field.item_type), item) for item in _items(value))
        return [item for item in items if item is not None] or None
    if isinstance(value, list) and len(value) < 2:
        value = next(iter(value), None)
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, list | dict):
        raise ValueError("it takes one value")
    read = as_type(field, value)
    by_key = {label_key(choice): choice for choice in field.choices}
    return by_key.get(label_key(read), read) if read is not None else None


def _inferred(field: RecordField, format: str | None, values: Sequence[Any], lessons: int) -> RecordField:
    type = "text" if format == str(TEXT) and field.type != "list" else field.type
    choices, is_optional = (True, False) if type == "boolean" else (), len(values) < lessons or type == "list"
    return replace(field, type=type, format=format, choices=choices, is_optional=is_optional)


def _choices(field: RecordField, values: Sequence[Any], slack: int = 1) -> tuple[Any, ...]:
    """Return the different values, unless they are too many or too long. A closed list is a set of names."""
    items = {item for value in values for item in items_of(value)}
    are_sets = all(len(set(value)) == len(value) for value in values if isinstance(value, list))
    is_suited = field.type != "date" and field.item_type == "text" and are_sets
    if not is_suited or len(items) > slack * _MAX_CHOICES:
        return ()
    are_short = all(len(label_text(item)) <= slack * _LONGEST_CHOICE for item in items)
    return tuple(sorted(items, key=label_key)) if are_short else ()


def _recurs(field: RecordField, values: Sequence[Any], read: Read) -> bool:
    """Whether the values look like a closed set."""
    counts = Counter(item for value in values for item in items_of(value))
    if not _choices(field, values) or list(counts.values()).count(1) > _MAX_UNIQUE * counts.total():
        return False
    if any(isinstance(item, float) for item in counts):
        return False
    if field.type != "number":
        return True
    # Amounts that happen to recur are no scale, and nor are numbers that stand in the input.
    given = [(input, label_text(row[field.name])) for input, row in read if row.get(field.name) is not None]
    standing = sum(number in _NUMBER.findall(as_text(input)) for input, number in given)
    return bool(max(counts) - min(counts) <= 10) and standing <= len(given) / 2


def _can_be_copied(field: RecordField) -> bool:
    return field.type in ("text", "list") and field.item_type == "text" and not field.choices


def _located(field: RecordField, read: Read) -> Located:
    return [
        (row, find_span(text, input))
        for row, (input, record) in enumerate(read if _can_be_copied(field) else ())
        for text in _phrases(record.get(field.name))
    ]


def _overlapping(spans: Mapping[str, Located]) -> set[str]:
    """Return the fields that share words with another in some lesson."""
    places = sorted(
        ((row, span.source or ""), span.start, span.end, name)
        for name, found in spans.items()
        for row, span in found
        if span
    )
    shared: set[str] = set()
    for i, (text, _, end, name) in enumerate(places):
        for j in range(i + 1, len(places)):
            other_text, start, _, other = places[j]
            if other_text != text or start >= end:
                break
            if other != name:
                shared |= {name, other}
    return shared


def _typical(values: Sequence[Any]) -> tuple[str, ...]:
    """A phrase of one lesson alone says little about the field, and could give its label away."""
    counts = Counter(text for value in values for text in _phrases(value) if len(text) <= _LONGEST_CHOICE)
    recurring = sorted((text for text in counts if counts[text] > 1), key=lambda text: (-counts[text], text))
    return tuple(recurring[:_TYPICAL_PHRASES])


def _phrases(value: Any) -> list[str]:
    return [label_text(item) for item in items_of(value) if item is not None]


def _items(value: Any) -> list[Any]:
    if not isinstance(value, str):
        return list(value) if isinstance(value, list | tuple) else [value]
    listed = parse_list(value.strip())
    return list(listed) if isinstance(listed, tuple) else list(value.split("|"))


@lru_cache(maxsize=64)
def fields_of_schema(text: str | None) -> tuple[RecordField, ...]:
    """From the JSON Schema of an object, such as Pydantic writes."""
    if text is None:
        return ()
    try:
        schema = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The schema is not valid JSON ({excerpt(error)}).", "Correct it.") from None
    schema = _resolved(schema, schema)[0] if isinstance(schema, dict) else {}
    properties, required = schema.get("properties"), schema.get("required", ())
    if not isinstance(properties, Mapping) or not 0 < len(properties) <= MAX_FIELDS:
        raise InputError(
            f'A schema must describe an object, with 1 to {MAX_FIELDS} fields under "properties".'
        )
    if not isinstance(required, list | tuple):
        raise InputError('In a schema, "required" is a list of the names of fields.')
    return tuple(_declared(name, stated, schema, name in required) for name, stated in properties.items())


def _declared(name: str, stated: Any, root: Mapping[str, Any], is_required: bool) -> RecordField:
    stated, is_nullable = _resolved(stated, root)
    is_list = stated.get("type") == "array"
    items = stated.get("items") or {"anyOf": stated.get("prefixItems")}
    item = _resolved(items, root)[0] if is_list else stated
    choices = _choices_of(item)
    if item.get("type") in ("object", "array") or "properties" in item or not _are_plain(choices):
        raise InputError(
            f"The schema's field '{excerpt(name)}' is nested.", "Give each of its parts a field."
        )
    types: dict[str, FieldType] = {"integer": "number", "number": "number", "boolean": "boolean"}
    is_nullable |= None in choices
    choices = [choice for choice in choices if choice is not None]
    type = types.get(str(item.get("type"))) or (type_of(choices) if choices else "text")
    type = "date" if item.get("format") == "date" else type
    description = " ".join(str(stated.get("description") or "").split()) or None
    field = RecordField(name, type, tuple(choices), is_nullable or not is_required, description=description)
    if is_list:
        names = tuple(map(label_text, choices))
        return replace(
            field, type="list", choices=names, is_optional=True, item_type="text" if names else type
        )
    return replace(field, choices=(True, False)) if type == "boolean" else field


def _choices_of(stated: Mapping[str, Any]) -> Any:
    return stated.get("enum", [stated["const"]] if "const" in stated else [])


def _are_plain(choices: object) -> bool:
    return isinstance(choices, list) and not any(isinstance(choice, list | dict) for choice in choices)


def _resolved(stated: Any, root: Mapping[str, Any], depth: int = 0) -> tuple[dict[str, Any], bool]:
    """Without its references and its alternative of null, and whether it had that."""
    if not isinstance(stated, Mapping) or depth > 8:
        raise InputError(
            f"Cannot read {excerpt(json.dumps(stated))} in the schema.", "Give each field a type."
        )
    rest = {key: value for key, value in stated.items() if key not in ("$ref", "anyOf", "oneOf", "allOf")}
    if "$ref" in stated:
        target: Any = root
        for step in str(stated["$ref"]).removeprefix("#/").split("/"):
            target = target.get(step) if isinstance(target, Mapping) else None
        if target is None:
            raise InputError(
                f"The schema refers to {excerpt(stated['$ref'])}, which is not in it.", "Include it."
            )
        inner, is_nullable = _resolved(target, root, depth + 1)
        return inner | rest, is_nullable
    alternatives = stated.get("anyOf") or stated.get("oneOf") or stated.get("allOf")
    if isinstance(stated.get("type"), list):
        alternatives = [{"type": type} for type in rest.pop("type")]
    if not isinstance(alternatives, list):
        return rest, False
    resolved = [_resolved(one, root, depth + 1) for one in alternatives]
    others = [one for one, _ in resolved if one.get("type") != "null"]
    is_nullable = len(others) < len(resolved) or any(is_nullable for _, is_nullable in resolved)
    if "allOf" in stated or len(others) < 2:
        return {key: value for one in (*others, rest) for key, value in one.items()}, is_nullable
    return _widest([rest | one for one in others]) | rest, is_nullable


def _widest(alternatives: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The one type that holds the values of all these."""
    choices = list(map(_choices_of, alternatives))
    if all(choices) and all(map(_are_plain, choices)):
        return {"enum": list(dict.fromkeys(choice for some in choices for choice in some))}
    types = {str(one.get("type")).replace("integer", "number") for one in alternatives}
    is_any_text = (one.get("type") == "string" and not _choices_of(one) for one in alternatives)
    if types.isdisjoint({"array", "object"}) and any(is_any_text):
        return {"type": "string"}
    if len(types) == 1 and types.isdisjoint({"array", "object"}):
        return {"type": types.pop()}
    raise InputError(
        f"No one type holds all of {excerpt(json.dumps(alternatives), 120)} in the schema.",
        "Give the field one type, or give each type a field.",
    )
