"""Reads the values of a record's fields, each by the format that its task has for it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from mentee.data.values import (
    DATE,
    NUMBER,
    TEXT,
    Format,
    best_formats,
    is_code,
    is_missing,
    lossless,
    misfit,
    the_format,
    unit_of,
)
from mentee.example import label_text
from mentee.record import Cells, FieldType, Record, RecordField, items_of
from mentee.task import Task
from mentee.util.text import name_key, trimmed

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_PLAIN = {"number": NUMBER, "date": DATE}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_JSON_NUMBER = re.compile(r"-?\d{1,30}\.\d+")


def with_formats(task: Task, records: Sequence[Record]) -> Task:
    """Return the task with a field for each new name in these records, and the formats that they show."""
    fields = {name_key(field.name): field for field in task.fields}
    formats = dict(task.settings.label_formats)
    are_cells = any(isinstance(record, Cells) for record in records)
    for name in dict.fromkeys(name for record in records for name in record):
        key, values = name_key(name), [record[name] for record in records if record[name] is not None]
        is_new, stored = key not in fields, formats.get(key)
        if not values or (is_new and task.settings.schema):
            continue
        field = fields.setdefault(key, _column_field(name, values) if are_cells else open_field(name, values))
        if stored and not task.settings.schema and field.type != "list":
            field = replace(field, type=Format.parse(stored).type, format=stored)
        if field.type in ("list", "boolean"):
            continue
        cells = [value.strip() for value in values if isinstance(value, str) and not is_missing(value)]
        best = [known := _format_of(field)]
        if is_new and are_cells and cells and not stored:
            best = lossless(cells)
            if best[0].type == "date" and not all(isinstance(value, str) for value in values):
                best = [TEXT]
        elif are_cells or len(records) > 1:  # One correction does not speak for a column.
            units = set(map(unit_of, cells)) - {""}
            is_unit_open = known == NUMBER and not stored and len(units) == 1
            best = best_formats(cells, known=replace(known, unit=min(units)) if is_unit_open else known)
        format = the_format(best, cells, name, "label_formats") if len(best) > 1 else best[0]
        fields[key] = replace(field, type=format.type, format=str(format))
        if is_new or format != known:
            formats[key] = str(format)
    return replace(
        task, fields=tuple(fields.values()), settings=replace(task.settings, label_formats=formats)
    )


def check_fits(field: RecordField, value: Any, is_cell: bool, is_declared: bool) -> None:
    """Refuse a label's text that its field's format cannot read, or would read only in part."""
    format, cell = _format_of(field), value.strip() if isinstance(value, str) else ""
    if format.type != "text" and not is_missing(cell):
        is_cut = unit_of(cell) not in ("", format.unit) or (is_code(cell, format) and not is_declared)
        if is_cut or (format.read(cell) if is_cell else _read(cell, format)) is None:
            raise misfit(cell, format, field.name, "label_formats")


def as_type(field: RecordField, value: str | int | float | bool) -> Any:
    """Return one value in the field's form, or None if it is absent. Raise `ValueError` if it cannot be."""
    type, text = field.type, trimmed(label_text(value))
    if type == "text":
        return text
    if is_missing(text):
        return None
    if type == "boolean":
        read: Any = _BOOLEANS.get(text.casefold())
    else:
        read = value if type == type_of([value]) == "number" else _read(text, _format_of(field))
    if read is None:
        raise ValueError(f"it takes a {type}")
    if isinstance(read, date):
        return read.isoformat()
    return int(read) if isinstance(read, float) and read.is_integer() else read


def open_field(name: str, values: Sequence[Any]) -> RecordField:
    """Return a field that takes any value of the type of these."""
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


def _column_field(name: str, values: Sequence[Any]) -> RecordField:
    filled = [value for value in values if not is_missing(label_text(value))] or values
    are_booleans = all(label_text(value).strip().casefold() in ("true", "false") for value in filled)
    return RecordField(name, "boolean") if are_booleans else open_field(name, filled)


def _format_of(field: RecordField) -> Format:
    """A schema may have given the field another type since its format was stored."""
    plain = _PLAIN.get(field.type, TEXT)
    stored = Format.parse(field.format) if field.format else plain
    return stored if stored.type == plain.type else plain


def _read(text: str, format: Format) -> float | date | None:
    """Prompts and answers show a number as JSON does, so a reply or a correction may write it so too."""
    read = format.read(text)
    return float(text) if read is None and format.type == "number" and _JSON_NUMBER.fullmatch(text) else read
