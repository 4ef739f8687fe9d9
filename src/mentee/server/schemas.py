"""Fills a client's JSON schema from a prediction, where that schema fits the task."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from mentee.data.columns import LABEL_NAMES
from mentee.errors import InputError
from mentee.example import Tag, label_key, label_text, tags_of
from mentee.kinds import kind_of
from mentee.kinds.choice import Options
from mentee.kinds.tags import Tags
from mentee.kinds.text import GeneratedKind
from mentee.prediction.prediction import Prediction
from mentee.record import RecordField, items_of
from mentee.task import Task
from mentee.util.text import excerpt, name_key

Schema = Mapping[str, Any]
Writer = Callable[[Prediction], Any]

_CONFIDENCE_NAMES = ("confidence", "confidence_score", "probability")
_REASON_NAMES = ("reason", "reasoning", "explanation", "rationale", "justification")
_MAX_REFERENCES = 8
_LEFT_OUT = object()


class Unfilled(Exception):
    """A record lacks a field that the schema requires."""


@dataclass(frozen=True)
class Form:
    """How each property of a reply gets its value."""

    values: Mapping[str, Writer]
    needs_reason: bool = False

    def filled(self, prediction: Prediction) -> dict[str, Any]:
        values = {name: value(prediction) for name, value in self.values.items()}
        return {name: value for name, value in values.items() if value is not _LEFT_OUT}


USUAL_FORM = Form({"label": lambda answer: answer.label, "confidence": lambda answer: answer.confidence})


@dataclass(frozen=True)
class _Property:
    schema: Schema
    is_nullable: bool

    @property
    def choices(self) -> list[Any] | None:
        choices = self.schema.get("enum", [self.schema["const"]] if "const" in self.schema else None)
        return choices if isinstance(choices, list) else None

    def allows(self, kind: str) -> bool:
        stated = self.schema.get("type", kind)
        return kind in stated if isinstance(stated, list) else bool(stated == kind)


def form_of(schema: Any, task: Task) -> Form:
    """Raises an `InputError` if the schema can hold no answer of the task. Filling it may still fail."""
    if not (schema and isinstance(schema, dict)):
        return _usual_form(task)
    return _object_form(_resolved(schema, schema), schema, task)


def _usual_form(task: Task) -> Form:
    fields = {field.name: partial(_value_of, field) for field in task.fields}
    return Form(fields) if fields else USUAL_FORM


def _object_form(root: _Property, schema: Schema, task: Task) -> Form:
    if root.choices or not root.allows("object"):
        raise _misfit(task, "it does not describe an object")
    listed, required = root.schema.get("properties"), root.schema.get("required")
    if not (listed and isinstance(listed, dict)):
        return _usual_form(task)
    required = required if isinstance(required, list) else []
    properties = {name: _resolved(part, schema) for name, part in listed.items()}
    answers = _answer_writers(properties, required, schema, task)
    values: dict[str, Writer] = {}
    needs_reason = False
    for name, part in properties.items():
        if name in answers:
            values[name] = answers[name]
        elif name_key(name) in _CONFIDENCE_NAMES and part.allows("number"):
            values[name] = (
                attrgetter("confidence") if part.is_nullable else lambda answer: answer.confidence or 0.0
            )
        elif name not in required:
            continue
        elif name_key(name) in _REASON_NAMES and part.allows("string") and not part.choices:
            values[name], needs_reason = lambda answer: answer.reason or "", True
        elif part.is_nullable:
            values[name] = lambda answer: None
        else:
            raise _misfit(task, f"nothing can fill the required property '{excerpt(name)}'")
    return Form(values, needs_reason)


def _answer_writers(
    properties: Mapping[str, _Property], required: Sequence[Any], root: Schema, task: Task
) -> dict[str, Writer]:
    """For the property that holds the label, or for each that holds a field of the record."""
    if not task.fields:
        name = _label_property(properties, root, task)
        return {name: _label_writer(name, properties[name], root, task)}
    fields = {name_key(field.name): field for field in task.fields}
    writers = {
        name: _field_writer(fields[name_key(name)], part, name in required, root, task)
        for name, part in properties.items()
        if name_key(name) in fields
    }
    if not writers:
        raise _misfit(task, f"it has none of the fields {excerpt(', '.join(fields), 200)}")
    return writers


def _field_writer(field: RecordField, part: _Property, is_required: bool, root: Schema, task: Task) -> Writer:
    item, is_list = _item_of(part, root), part.schema.get("type", "array" * (field.type == "list")) == "array"
    if field.type == "list" and not is_list:
        raise _misfit(task, f"'{excerpt(field.name)}' is no array, and so cannot hold a list")
    if field.is_optional and is_required and not (part.is_nullable or is_list):
        raise _misfit(task, f"'{excerpt(field.name)}' may be absent, so it must allow null")
    types: tuple[str, ...] = (
        ("number", "integer", "string") if "number" in (field.type, field.item_type) else ("string",)
    )
    types += ("boolean",) * (field.item_type == "boolean")
    if not field.choices and (item.choices or not any(map(item.allows, types))):
        raise _misfit(task, f"'{excerpt(field.name)}' cannot hold {excerpt(field, 100)}")
    _check_for_any(field.choices, item, task, field.name)

    def write(answer: Prediction) -> Any:
        value = _value_of(field, answer)
        if value is None and not is_list:
            if is_required and not part.is_nullable:
                raise Unfilled(f"The model found no '{excerpt(field.name)}', which the schema requires.")
            return None if part.is_nullable else _LEFT_OUT
        written = [_written(one, item, task, field.name) for one in items_of(value)]
        return written if is_list else written[0]

    return write


def _value_of(field: RecordField, answer: Prediction) -> Any:
    return answer.label.get(field.name) if isinstance(answer.label, dict) else None


def _resolved(schema: Any, root: Schema) -> _Property:
    """Follow references, and look through a union with null."""
    is_nullable = False
    for _ in range(_MAX_REFERENCES):
        if not isinstance(schema, dict):
            break
        union = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if "$ref" in schema:
            definitions = root.get("$defs") or root.get("definitions")
            name = str(schema["$ref"]).rpartition("/")[2]
            schema = definitions.get(name) if isinstance(definitions, dict) else None
        elif isinstance(union, list):
            others = [part for part in union if part != {"type": "null"}]
            constants = [part["const"] for part in others if isinstance(part, dict) and "const" in part]
            is_nullable = is_nullable or len(others) < len(union)
            schema = {"enum": constants} if constants else next(iter(others), None)
        else:
            kinds = schema.get("type")
            return _Property(schema, is_nullable or (isinstance(kinds, list) and "null" in kinds))
    return _Property({"type": "object"}, is_nullable)


def _item_of(part: _Property, root: Schema) -> _Property:
    return _resolved(part.schema.get("items", {}), root) if part.schema.get("type") == "array" else part


def _label_property(properties: Mapping[str, _Property], root: Schema, task: Task) -> str:
    """It is the one that lists the labels, or has a label's name, or is the only one left."""

    def lists_a_label(name: str) -> bool:
        choices = _item_of(properties[name], root).choices or ()
        return any(isinstance(choice, Tag) and task.label_for(choice) for choice in choices)

    names = [name for name in properties if name_key(name) not in (*_CONFIDENCE_NAMES, *_REASON_NAMES)]
    likely = {name_key(task.settings.label_column or "label")}
    for found in (
        list(filter(lists_a_label, names)),
        [name for name in names if name_key(name) in likely],
        [name for name in names if name_key(name) in LABEL_NAMES],
        names,
    ):
        if len(found) == 1:
            return found[0]
    raise _misfit(task, "no property is plainly the label")


def _label_writer(name: str, part: _Property, root: Schema, task: Task) -> Writer:
    kind, item = kind_of(task), _item_of(part, root)
    is_list = part.schema.get("type", "array" * isinstance(kind, Tags)) == "array"
    if isinstance(kind, Tags) and not is_list:
        raise _misfit(task, f"'{excerpt(name)}' is no array, and so cannot hold tags")
    _check_for_any(task.values, item, task, name)
    if isinstance(kind, Options) and not item.allows("string"):
        raise _misfit(task, f"'{excerpt(name)}' cannot hold an option's text")
    if isinstance(kind, GeneratedKind) and (item.choices or not item.allows("string")):
        raise _misfit(task, f"'{excerpt(name)}' cannot hold free text")

    def write(answer: Prediction) -> Any:
        assert answer.label is not None
        written = [_written(tag, item, task, name) for tag in tags_of(answer.label)]
        return written if is_list else written[0]

    return write


def _check_for_any(tags: Sequence[Any], part: _Property, task: Task, name: str) -> None:
    """A task gains labels after its clients are written, and those fail only the inputs that get them."""
    for tag in tags[1:]:
        with suppress(InputError):
            _written(tag, part, task, name)
            return
    for tag in tags[:1]:
        _written(tag, part, task, name)


def _written(tag: Tag, part: _Property, task: Task, name: str) -> Any:
    """The label as the client's schema spells it."""
    key, keys = label_key(tag), (label_key(tag), label_key(task.name_of(tag)))
    if part.choices is not None:
        for choice in part.choices:
            if isinstance(choice, Tag) and label_key(choice) in keys:
                return choice
    elif "type" not in part.schema:
        return tag
    elif part.allows("string"):
        return label_text(tag)
    elif part.allows("boolean") and key in ("true", "false", "yes", "no", "1", "0"):
        return key in ("true", "yes", "1")
    elif key.removeprefix("-").isdecimal() and (part.allows("integer") or part.allows("number")):
        return int(key)
    elif key.removeprefix("-").replace(".", "", 1).isdecimal() and part.allows("number"):
        return float(key)
    raise InputError(
        f"The schema's '{excerpt(name)}' cannot hold the label '{excerpt(tag)}' of task '{task.name}'.",
        "Add that label to the schema.",
    )


def _misfit(task: Task, cause: str) -> InputError:
    wanted = "each field that you need" if task.fields else "the label"
    return InputError(
        f"The schema does not fit task '{task.name}': {cause}.",
        f"Give it a property for {wanted}, and require nothing else but a confidence or a reason.",
    )
