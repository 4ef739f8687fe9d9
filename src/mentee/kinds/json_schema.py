"""Reads the fields of a record from a JSON Schema."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from mentee.errors import InputError
from mentee.example import label_text
from mentee.kinds.record_fields import MAX_FIELDS, type_of
from mentee.record import FieldType, RecordField
from mentee.util.text import excerpt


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
    item = _resolved(stated.get("items", {}), root)[0] if is_list else stated
    choices = item.get("enum", [item["const"]] if "const" in item else [])
    if item.get("type") in ("object", "array") or not _are_plain(choices):
        raise InputError(
            f"The schema's field '{excerpt(name)}' is nested.", "Give each of its parts a field."
        )
    types: dict[str, FieldType] = {"integer": "number", "number": "number", "boolean": "boolean"}
    is_nullable |= None in choices
    choices = [choice for choice in choices if choice is not None]
    type = types.get(str(item.get("type"))) or (type_of(choices) if choices else "text")
    type = "list" if is_list else "date" if item.get("format") == "date" else type
    if is_list:
        choices = list(map(label_text, choices))
    description = " ".join(str(stated.get("description") or "").split()) or None
    is_optional = is_nullable or is_list or not is_required
    return RecordField(
        name, type, (True, False) if type == "boolean" else tuple(choices), is_optional, False, description
    )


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
    others = [one for one in alternatives if one != {"type": "null"}]
    if others and all(isinstance(one, Mapping) and "const" in one for one in others):
        others = [{"enum": [one["const"] for one in others]}]
    return _resolved(next(iter(others), {}), root, depth + 1)[0] | rest, {"type": "null"} in alternatives
