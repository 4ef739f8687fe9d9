"""The ways in which a row can hold its label or its tags."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from mentee.errors import InputError
from mentee.example import field_text, label_key
from mentee.files.paths import value_at
from mentee.files.table import Table
from mentee.util.text import excerpt
from mentee.util.wording import argument

_ON, _OFF = {"1", "true", "yes", "y", "x"}, {"0", "false", "no", "n", ""}
_BITS = re.compile(r"\[\s*[01](?:\.0?)?(?:[,\s]+[01](?:\.0?)?)+\s*\]")
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class LabelReader:
    read: Callable[[Mapping[str, Any]], Any]
    remark: str = ""
    names: Mapping[int, str] = field(default_factory=dict)
    """What the file calls each of its numbered labels."""


def column_reader(table: Table, column: str, names: Sequence[str], has_tags: bool | None) -> LabelReader:
    """`names` come from the file's metadata. `has_tags` is None while the task's kind is not known."""

    def cell_of(cells: Mapping[str, Any]) -> Any:
        return filled(value_at(cells, column))

    def sample() -> Iterator[Any]:
        return (
            cell for row in islice(table.rows(), _SAMPLE_ROWS) if (cell := cell_of(row.cells)) is not None
        )

    if names:
        return LabelReader(
            lambda cells: None if cell_of(cells) == -1 else cell_of(cells),
            "The labels' names are in its metadata, and -1 means no label.",
            dict(enumerate(names)),
        )
    if has_tags is False:
        return LabelReader(lambda cells: _only_item(cell_of(cells)))
    if _is_multi_hot(sample()):
        remark = f"Each position in a list of 0 and 1 is a tag, from 0. A {argument('guide')} can name them."
        return LabelReader(lambda cells: _positions(cell_of(cells)), remark)
    if has_tags is None and isinstance(next(sample(), None), list):
        remark = f"Lists are tags. If each row has just one label, add {argument('kind', 'labels')}."
        return LabelReader(cell_of, remark)
    return LabelReader(cell_of)


def tag_columns_reader(table: Table, columns: Sequence[str]) -> LabelReader:
    """Either each column is a tag, which its cells switch on, or each cell holds a tag."""
    keys = {column: _keys_in(table, column) for column in columns}
    others = [column for column in columns if not keys[column] <= _ON | _OFF]
    if not others:
        return LabelReader(
            lambda cells: [column for column in columns if _is_on(cells, column)],
            "Each of those columns is a tag.",
        )
    if switch := next((column for column in columns if is_switch(table, column)), None):
        raise InputError(
            f"The column '{switch}' of {table.name} holds only yes or no, but '{others[0]}' holds other "
            "values too. Correct it, or leave it out."
        )

    def tags(cells: Mapping[str, Any]) -> list[Any] | None:
        return [cell for column in columns if (cell := filled(value_at(cells, column))) is not None] or None

    return LabelReader(tags, "Each of their cells is a tag.")


def is_switch(table: Table, column: str) -> bool:
    """Whether it holds both yes and no, and nothing else."""
    keys = _keys_in(table, column)
    return keys <= _ON | _OFF and bool(keys & _ON and keys & _OFF)


def _keys_in(table: Table, column: str) -> set[str]:
    return {_key_of(value_at(row.cells, column)) for row in islice(table.rows(), _SAMPLE_ROWS)}


def filled(cell: Any) -> Any:
    is_blank = (isinstance(cell, str) and not cell.strip()) or cell != cell  # NaN is how pandas writes a gap.
    return None if is_blank else cell


def _key_of(cell: Any) -> str:
    return label_key(field_text(filled(cell)))


def _is_on(cells: Mapping[str, Any], column: str) -> bool:
    key = _key_of(value_at(cells, column))
    if key not in _ON | _OFF:
        raise InputError(f"'{column}' holds '{excerpt(key)}', where other rows have 0 or 1. Correct it.")
    return key in _ON


def _only_item(cell: Any) -> Any:
    return (cell[0] if cell else None) if isinstance(cell, list) and len(cell) < 2 else cell


def _bits(cell: Any) -> list[int] | None:
    if isinstance(cell, str) and _BITS.fullmatch(cell.strip()):
        return [int(float(bit)) for bit in cell.strip("[] \t").replace(",", " ").split()]
    if isinstance(cell, list) and len(cell) > 1 and all(bit in (0, 1) for bit in cell):
        return list(map(int, cell))
    return None


def _is_multi_hot(cells: Iterator[Any]) -> bool:
    """Only [0, 1] could also be a list of two tags."""
    seen = set()
    for bits in map(_bits, cells):
        if bits is None:
            return False
        seen.add(tuple(bits))
    return len(set(map(len, seen))) == 1 and seen != {(0, 1)}


def _positions(cell: Any) -> list[int] | None:
    bits = _bits(cell)
    if bits is None and cell is not None:
        raise InputError(f"'{excerpt(cell)}' is not a list of 0 and 1, as the other labels are. Correct it.")
    return bits and [position for position, bit in enumerate(bits) if bit]
