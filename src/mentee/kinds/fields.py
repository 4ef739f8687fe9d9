"""A record's fields, as its lessons show them or its JSON Schema declares them."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from typing import Any

from mentee.data.values import boolean_in, dates_in, is_missing, numbers_in
from mentee.errors import InputError
from mentee.example import Input, label_key, label_text
from mentee.kinds.choice import parse_list
from mentee.kinds.spans import find_span
from mentee.record import FieldType, RecordField, items_of
from mentee.util.text import excerpt, trimmed

MAX_FIELDS = 100

_MAX_CHOICES, _LONGEST_CHOICE = 100, 60
# A set of values is closed if at most this share of the lessons has a value that no other has.
_MAX_UNIQUE = 0.34
_TYPICAL_PHRASES = 3
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")

Labelled = Sequence[tuple[Input | None, Mapping[str, Any]]]
"""Records, each with its input if that was read."""


def infer_fields(labelled: Labelled, declared: Sequence[RecordField]) -> tuple[RecordField, ...]:
    """A declared schema stands, but the lessons still show which of its texts are copied from the input."""
    names = dict.fromkeys(name for _, record in labelled for name in record)
    fields = declared or [_inferred(name, [record.get(name) for _, record in labelled]) for name in names]
    copied = [field.name for field in fields if _is_copied(field, labelled, bool(declared))]
    shared = {name for input, record in labelled if input for name in _overlapping(copied, record, input)}

    def as_copied(field: RecordField) -> RecordField:
        typical = _typical([record.get(field.name) for _, record in labelled])
        is_exclusive = field.name not in shared
        return replace(field, is_span=True, choices=(), typical=typical, is_exclusive=is_exclusive)

    return tuple(as_copied(field) if field.name in copied else field for field in fields)


def typed(values: Sequence[Any]) -> list[Any]:
    """A column of cells as numbers, booleans or dates, if all of them are. A blank cell becomes None."""
    texts = [value.strip() for value in values if isinstance(value, str) and value.strip()]
    filled = [text for text in texts if not is_missing(text)]
    readings: Mapping[str, Any] = {text: text for text in texts}
    if filled and all(text.casefold() in ("true", "false") for text in filled):
        readings = {text: boolean_in(text) for text in filled}
    elif filled and not any(re.match(r"0\d|\+|\d{16}", text) for text in filled):  # Those are codes.
        numbers = {text: _plain(number) for text, number in numbers_in(filled).items()}
        readings = numbers if numbers.keys() >= set(filled) else readings
    dates = {text: day.isoformat() for text, day in dates_in(filled).items()}
    if filled and dates.keys() >= set(filled):
        readings = dates
    return [readings.get(value.strip()) if isinstance(value, str) else value for value in values]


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
    read = _as_type(field.type, value)
    by_key = {label_key(choice): choice for choice in field.choices}
    return by_key.get(label_key(read), read) if read is not None else None


def _inferred(name: str, values: Sequence[Any]) -> RecordField:
    present = [value for value in values if value is not None]
    field = open_field(name, present)
    type = field.type
    items = [item for value in present for item in (value if isinstance(value, list) else [value])]
    counts = Counter(items)
    is_closed = (
        type != "date"
        # A closed list is a set of names.
        and field.item_type == "text"
        and all(len(set(value)) == len(value) for value in present if isinstance(value, list))
        and len(counts) <= _MAX_CHOICES
        and sum(times == 1 for times in counts.values()) <= _MAX_UNIQUE * len(items)
        and all(len(label_text(item)) <= _LONGEST_CHOICE and not isinstance(item, float) for item in counts)
        # A few amounts that happen to recur are no scale.
        and (type != "number" or max(counts) - min(counts) <= 10)
    )
    choices = (
        (True, False) if type == "boolean" else tuple(sorted(counts, key=label_key)) if is_closed else ()
    )
    return replace(field, choices=choices, is_optional=len(present) < len(values) or type == "list")


def open_field(name: str, values: Sequence[Any]) -> RecordField:
    """A field that takes any value of the type of these."""
    type = type_of(values)
    items = [item for value in values for item in items_of(value) if item is not None]
    return RecordField(name, type, item_type=type_of(items) if type == "list" and items else "text")


def type_of(values: Sequence[Any]) -> FieldType:
    if any(isinstance(value, list) for value in values):
        return "list"
    if all(isinstance(value, bool) for value in values):
        return "boolean"
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        return "number"
    return (
        "date" if all(isinstance(value, str) and _ISO_DATE.fullmatch(value) for value in values) else "text"
    )


def _is_copied(field: RecordField, labelled: Labelled, is_declared: bool) -> bool:
    if field.type not in ("text", "list") or field.item_type != "text" or (is_declared and field.choices):
        return False
    pairs = [
        (label_text(item), input)
        for input, record in labelled
        for item in (_items(record.get(field.name)) if field.type == "list" else [record.get(field.name)])
        if input is not None and item is not None
    ]
    return bool(pairs) and all(find_span(text, input) for text, input in pairs)


def _overlapping(names: Sequence[str], record: Mapping[str, Any], input: Input) -> set[str]:
    spans = [(name, find_span(text, input)) for name in names for text in _phrases(record.get(name))]
    pairs = permutations([(name, span) for name, span in spans if span], 2)
    return {name for (name, span), (other, beside) in pairs if name != other and span.overlaps(beside)}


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


def _as_type(type: FieldType, value: str | int | float | bool) -> Any:
    text = trimmed(label_text(value))
    if type == "text":
        return text
    if is_missing(text):
        return None
    if type == "boolean":
        read: Any = {"1": True, "0": False}.get(text, boolean_in(text))
    elif type == "number":
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        read = value if is_number else numbers_in([text]).get(text)
        read = read if read is None else _plain(read)
    else:
        read = next((day.isoformat() for day in dates_in([text]).values()), None)
    if read is None:
        raise ValueError(f"it takes a {type}")
    return read


def _plain(number: float) -> int | float:
    return int(number) if isinstance(number, float) and number.is_integer() else number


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
