"""The ways in which a row can hold its label or its tags."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mentee.data.tables.archives import is_held_out_split, is_training_split
from mentee.data.tables.frames import FrameTable
from mentee.data.tables.table import Table, sample_of, value_at
from mentee.errors import InputError
from mentee.example import field_text, label_key
from mentee.messages import Fix, Term, option
from mentee.record import Cells
from mentee.util.text import counted, excerpt, name_key

_ON, _OFF = {"1", "true", "t", "yes", "y", "x", "checked"}, {"0", "false", "f", "no", "n", "unchecked", ""}
_MISSING = {"-1", "-100", "na", "n/a", "#n/a", "nan", "null"}
_BIT = r"(?:[01](?:\.0?)?|true|false|-1(?:00)?)"
_BITS = re.compile(rf"[\[(]\s*(?:{_BIT}(?:[,\s]+{_BIT})+)?\s*[\])]|{_BIT}(?:,\s*{_BIT}){{2,}}", re.I)
_RARE = 0.05


@dataclass(frozen=True)
class LabelReader:
    read: Callable[[Mapping[str, Any]], Any]
    remark: str = ""
    names: Mapping[int, str] = field(default_factory=dict)
    """What the file calls each of its numbered labels."""
    fix: Fix | str = ""
    """What the user can do about the remark."""


def column_reader(table: Table, column: str, names: Sequence[str], has_tags: bool | None) -> LabelReader:
    """Return the reader of labels in one column.

    `names` come from the file's metadata. `has_tags` is None while the task's kind is not known.
    """

    def cell_of(cells: Mapping[str, Any]) -> Any:
        return filled(value_at(cells, column))

    def sample() -> Iterator[Any]:
        return (cell for cell in map(cell_of, sample_of(table)) if cell is not None)

    if has_tags is False and not names:
        return LabelReader(lambda cells: _only_item(cell_of(cells)))
    # Names that are numbers would clash with the values.
    named = {} if any(map(str.isdigit, names)) else dict(enumerate(names))
    if width := _multi_hot_width(sample()):
        remark = "Each position in a list of 0 and 1 is a tag, from 0."
        fix = Fix("A {} can name them.", option("guide"), client="")
        return LabelReader(
            lambda cells: _positions(cell_of(cells)), remark, named if width == len(named) else {}, fix
        )
    if names:
        remark = (
            "The labels' names are in its metadata, and -1 means no label." if named else "-1 means no label."
        )
        return LabelReader(lambda cells: None if cell_of(cells) == -1 else cell_of(cells), remark, named)
    if has_tags is None and isinstance(next(sample(), None), list):
        choice = Term('add kind="labels"', "add --kind labels", "choose labels as the kind of answer")
        return LabelReader(cell_of, "Lists are tags.", fix=Fix("If each row has just one label, {}.", choice))
    return LabelReader(cell_of)


def minus_one_reader(
    table: Table, column: str, is_label: bool | None, is_kind_known: bool
) -> LabelReader | None:
    """Return a reader that takes -1 for no label, if the column's classes are numbered as Hugging Face does.

    `is_label` says what the task knows of -1. Beside only 0 and 1 it may well mean "negative".
    """
    if is_label or name_key(column) not in ("label", "labels"):
        return None
    counts: Counter[int] = Counter()
    for key in filter(None, (_key_of(row.cells.get(column)) for row in table.rows())):
        if not re.fullmatch(r"-1|0|[1-9]\d{0,5}", key):
            return None
        counts[int(key)] += 1
    if -1 not in counts or not (0 in counts or len(counts) == 1 or is_label is False):
        return None
    # A -1 that is text was typed or chosen by a person. A DataFrame may have come from either.
    is_typed = not any(isinstance(filled(row.cells.get(column)), str) for row in table.rows())
    is_numbered = is_typed and max(counts) > 1
    if is_label is False or len(counts) == 1 or (is_numbered and not isinstance(table, FrameTable)):
        return LabelReader(
            lambda cells: None if _key_of(cells.get(column)) == "-1" else filled(cells.get(column)),
            "-1 means no label.",
            fix=Fix("{} takes it for one.", Term("plain=True", "--plain"), client=""),
        )
    name = Path(table.name).name
    is_split = is_typed and (is_training_split(name) or is_held_out_split(name) or "idx" in table.columns)
    if not is_kind_known and (is_numbered or is_split or counts[-1] < _RARE * counts.total()):
        raise InputError(
            f"{table.name} has -1 in {counted(counts[-1], 'row')}, which may mean that there is no label.",
            Fix("If so, remove those rows. If -1 is a label, give {}.", option("kind", "labels")),
        )
    return None


def record_reader(columns: Sequence[str]) -> LabelReader:
    """Return the reader of records: one column holds an object, or each column is a field."""

    def read(cells: Mapping[str, Any]) -> Any:
        values = {column: filled(value_at(cells, column)) for column in columns}
        first = values[columns[0]]
        is_object = isinstance(first, dict) or (isinstance(first, str) and first.lstrip().startswith("{"))
        if len(columns) == 1 and is_object:
            return first
        return Cells(values) if any(value is not None for value in values.values()) else None

    return LabelReader(read, "Each of those columns is a field." if len(columns) > 1 else "")


def tag_columns_reader(table: Table, columns: Sequence[str]) -> LabelReader:
    """Return the reader of tags: each column is a tag that its cells switch on, or each cell holds one."""
    keys = _keys_in(table, columns)
    others = [column for column in columns if not keys[column] <= _ON | _OFF | _MISSING]
    if not others:
        is_off_blank = all(found & _OFF <= {""} for found in keys.values())
        return LabelReader(partial(_switched_on, columns, is_off_blank), "Each of those columns is a tag.")
    values = set().union(*keys.values())
    if len(values) <= 2 and "" not in values:
        raise InputError(
            f"The columns of tags in {table.name} hold only {excerpt(' and '.join(sorted(values)), 100)}.",
            "Write 1 where a tag applies, and 0 where it does not.",
        )
    if switch := next((column for column in columns if _is_switch(keys[column])), None):
        raise InputError(
            f"The column '{switch}' of {table.name} holds only yes or no, but '{others[0]}' holds other "
            "values too.",
            "Correct it, or leave it out.",
        )

    def tags(cells: Mapping[str, Any]) -> list[Any] | None:
        found = [cell for column in columns if (cell := filled(value_at(cells, column))) is not None]
        if len(set(map(_key_of, found))) < len(found):
            raise InputError("A tag is in several columns.", "If each column is a tag, fill it with 1 and 0.")
        return found or None

    return LabelReader(tags, "Each of their cells is a tag.")


def switches_among(table: Table, columns: Sequence[str]) -> list[str]:
    """Return the columns that hold both yes and no, and nothing else."""
    return [column for column, keys in _keys_in(table, columns).items() if _is_switch(keys)]


def _is_switch(keys: set[str]) -> bool:
    return keys <= _ON | _OFF | _MISSING and bool(keys & _ON and keys & _OFF)


def are_switches(cells: Iterable[Any]) -> bool:
    """Whether each could mean that a tag is on or off."""
    return set(map(_key_of, cells)) <= _ON | _OFF | _MISSING


def _keys_in(table: Table, columns: Sequence[str]) -> dict[str, set[str]]:
    sample = sample_of(table)
    return {column: {_key_of(value_at(cells, column)) for cells in sample} for column in columns}


def filled(cell: Any) -> Any:
    is_blank = (isinstance(cell, str) and not cell.strip()) or cell != cell  # NaN is how pandas writes a gap.
    return None if is_blank else cell


def _key_of(cell: Any) -> str:
    return label_key(field_text(filled(cell)))


def _switched_on(columns: Sequence[str], is_off_blank: bool, cells: Mapping[str, Any]) -> list[str] | None:
    keys = {column: _key_of(value_at(cells, column)) for column in columns}
    for column, key in keys.items():
        if key not in _ON | _OFF | _MISSING:
            raise InputError(
                f"'{column}' holds '{excerpt(key)}', where other rows have 0 or 1.", "Correct it."
            )
    if _MISSING.intersection(keys.values()) or not (is_off_blank or any(keys.values())):
        return None
    return [column for column in columns if keys[column] in _ON]


def _only_item(cell: Any) -> Any:
    return (cell[0] if cell else None) if isinstance(cell, list) and len(cell) < 2 else cell


def _bits(cell: Any) -> list[int] | None:
    """Read a cell as a list of 0 and 1, if it is one. It is empty for a row marked as unlabelled."""
    if isinstance(cell, str) and _BITS.fullmatch(cell.strip()):
        cell = cell.strip("[]() \t").replace(",", " ").split()
        keys = [label_key(item.removesuffix(".")) for item in cell]
    elif isinstance(cell, list) and len(cell) != 1 and all(item in (0, 1, -1, -100) for item in cell):
        keys = list(map(_key_of, cell))
    else:
        return None
    return [] if _MISSING.intersection(keys) else [int(key in _ON) for key in keys]


def _multi_hot_width(cells: Iterator[Any]) -> int | None:
    """Return the length of the cells if all are lists of 0 and 1. [0, 1] alone may be two tags."""
    seen = set()
    for bits in map(_bits, cells):
        if bits is None:
            return None
        seen.add(tuple(bits))
    widths = set(map(len, seen)) - {0}
    return widths.pop() if len(widths) == 1 and seen - {()} != {(0, 1)} else None


def _positions(cell: Any) -> list[int] | None:
    bits = _bits(cell)
    if bits is None and cell is not None:
        raise InputError(
            f"'{excerpt(cell)}' is not a list of 0 and 1, as the other labels are.", "Correct it."
        )
    return [position for position, bit in enumerate(bits) if bit] if bits else None
