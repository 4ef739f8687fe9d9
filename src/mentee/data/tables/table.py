"""Rows under named columns, from any format, and the dotted paths that name a value inside one."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol

from mentee.errors import InputError
from mentee.example import MAX_NESTING

MAX_COLUMNS = 16_384
_MAX_GAPS, _MAX_GAPS_FOR_A_CELL = 2_000_000, 100


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """Where the row is, such as "line 7", for messages."""
    cells: dict[str, Any]
    number: int | None = field(default=None, compare=False)
    """Its line in a CSV file, or its row in a sheet."""


class Table(Protocol):
    name: str
    columns: list[str]
    has_header: bool
    """Whether the names come from a first row, which might really be an example."""

    def rows(self) -> Iterator[Row]:
        """Yield the rows from the start, each time that it is called."""


def sample_of(table: Table, size: int = 1000) -> list[dict[str, Any]]:
    """Return the cells of the first rows, from which to tell what the columns hold."""
    return [row.cells for row in islice(table.rows(), size)]


def check_shape(name: str, columns: int, rows: int = 0, cells: int = 0) -> None:
    """Refuse a table that is too wide, or whose few `cells` stand for a vast grid that is nearly all gaps."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has over {MAX_COLUMNS:,} columns.",
            "Put one row on each line, and leave out the columns that are not needed.",
        )
    if rows * columns - cells > max(_MAX_GAPS, _MAX_GAPS_FOR_A_CELL * cells):
        raise InputError(
            f"{name} has {columns:,} columns or more, and its rows leave out over {_MAX_GAPS:,} cells.",
            "Give every row the same columns, and delete stray cells.",
        )


def value_at(cells: Mapping[str, Any], path: str) -> Any:
    """Return the value that a path such as `issue.fields.summary` names, or None.

    A number in the path picks from a list, from 0. Any other step applies to each of a list's items.
    """
    return cells[path] if path in cells else _walk(cells, path.split(".")[:MAX_NESTING], depth=0)


def paths_of_texts(value: Any, prefix: str = "") -> Iterator[str]:
    """Yield the paths of the texts that lie inside objects."""
    if isinstance(value, Mapping) and prefix.count(".") < MAX_NESTING:
        for name, inner in value.items():
            if prefix and isinstance(inner, str):
                yield f"{prefix}{name}"
            yield from paths_of_texts(inner, f"{prefix}{name}.")


def parsed_json(cell: Any) -> Any:
    """Parse a text that holds a JSON object or list. Any other cell is returned as it is."""
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _walk(value: Any, steps: list[str], depth: int) -> Any:
    if not steps:
        return value
    value = parsed_json(value)
    if isinstance(value, Mapping):
        for size in range(len(steps), 0, -1):  # A name may hold dots itself.
            name = ".".join(steps[:size])
            if name in value:
                return _walk(value[name], steps[size:], depth + 1)
    if not isinstance(value, list) or depth > MAX_NESTING:
        return None
    if steps[0].isdecimal():
        position = int(steps[0][:9])
        return _walk(value[position], steps[1:], depth + 1) if position < len(value) else None
    found = [inner for item in value if (inner := _walk(item, steps, depth + 1)) is not None]
    return found if found or not value else None
