"""Examples from a user's file."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from mentee.errors import InputError
from mentee.example import Example, field_text
from mentee.files.columns import LIKELY_NAMES, Columns, FirstRowIsData, NoLabelColumn, choose_columns
from mentee.files.delimited import DelimitedTable
from mentee.files.json_table import JsonTable, looks_like_json
from mentee.files.source import Source
from mentee.files.table import Row, Table
from mentee.text import excerpt, name_key

log = logging.getLogger(__name__)

Column = str | int


class Examples(list[Example]):
    """A list that knows which columns it was read from, so that a task can remember them."""

    def __init__(self, examples: Iterable[Example], columns: Columns) -> None:
        super().__init__(examples)
        self.columns = columns


class ExampleFile:
    """Streams a file's rows as examples, as often as asked."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        asked: Columns,
        remembered: Columns = Columns(),  # noqa: B008
        *,
        needs_label: bool,
        delimiter: str | None = None,
        header: bool = True,
    ) -> None:
        source = Source(path)
        expected = LIKELY_NAMES | {
            name_key(name) for name in (*asked.used, *remembered.used) if not name.isdigit()
        }
        self.table: Table = (
            JsonTable(source)
            if looks_like_json(source)
            else DelimitedTable(source, expected, delimiter, header)
        )
        try:
            self.columns = choose_columns(self.table, asked, remembered, needs_label)
        except FirstRowIsData:
            log.info("%s has no header: its first row is an example.", source.name)
            self.table = DelimitedTable(source, expected, delimiter, header=False)
            self.columns = choose_columns(self.table, asked, remembered, needs_label)
        self._reads_labels = needs_label
        self._others = [column for column in self.table.columns if column not in self.columns.used]
        self.fields = _field_names(self.columns.inputs, remembered.inputs)
        if source.encoding == "cp1252":
            log.info("%s is not UTF-8, so it is read as Windows-1252.", source.name)

    def announce(self) -> None:
        unseen = f" Not shown to the model: {excerpt(', '.join(self._others), 200)}." if self._others else ""
        shown = (
            self.columns if self._reads_labels else Columns(self.columns.inputs, options=self.columns.options)
        )
        log.info("Reading %s: %s.%s", self.table.source.name, shown, unseen)

    def __iter__(self) -> Iterator[tuple[Row, Example]]:
        for row in self.table.rows():
            try:
                yield row, self._example(row.cells)
            except InputError as error:
                raise InputError(f"{self.table.source.name}, {row.place}: {error}") from None

    def read(self) -> Examples:
        examples = [example for _, example in self]
        if not examples:
            raise InputError(f"{self.table.source.name} has a header but no rows. Add at least one example.")
        return Examples(examples, Columns(self.fields, self.columns.label, self.columns.options))

    def _example(self, cells: dict[str, Any]) -> Example:
        columns = self.columns
        return Example(
            {field: cells.get(column) for field, column in zip(self.fields, columns.inputs, strict=True)},  # type: ignore[misc]
            label=_filled(cells.get(columns.label)) if columns.label and self._reads_labels else None,
            options=_options([cells.get(column) for column in columns.options]),
            id=_filled(cells.get(columns.id)) if columns.id else None,
            note=field_text(cells.get(columns.note)) if columns.note else None,
            metadata={column: cells[column] for column in self._others if column in cells},
        )


def read_examples(
    path: str | os.PathLike[str],
    *,
    input: Column | Sequence[Column] = (),
    label: Column | None = None,
    options: Column | Sequence[Column] = (),
    note: Column | None = None,
    delimiter: str | None = None,
    header: bool = True,
) -> list[Example]:
    """Read CSV, TSV, JSON or JSON Lines. Obvious columns are found; name others, or give positions from 1.

    Columns with no role become each example's metadata. A file without labels gives unlabelled examples.
    """
    asked = Columns(
        _names(input), str(label) if label else None, _names(options), str(note) if note else None
    )
    try:
        file = ExampleFile(path, asked, needs_label=True, delimiter=delimiter, header=header)
    except NoLabelColumn:
        file = ExampleFile(path, asked, needs_label=False, delimiter=delimiter, header=header)
    file.announce()
    return file.read()


def _names(columns: Column | Sequence[Column]) -> list[str]:
    return [str(column) for column in ([columns] if isinstance(columns, str | int) else columns)]


def _field_names(columns: Sequence[str], known: Sequence[str]) -> Sequence[str]:
    """The task's own names for the fields, or `Subject` and `subject` would make two lessons of one row."""
    if len(columns) != len(known) or len(known) < 2:
        return columns
    by_key = {name_key(name): name for name in known}
    matched = [by_key[name_key(column)] for column in columns if name_key(column) in by_key]
    return matched if len(set(matched)) == len(known) else known


def _filled(cell: Any) -> Any:
    is_blank = (isinstance(cell, str) and not cell.strip()) or cell != cell  # NaN is how pandas writes a gap.
    return None if is_blank else cell


def _options(cells: list[Any]) -> Any:
    if len(cells) != 1:
        return cells or None
    if isinstance(cells[0], str):
        with suppress(ValueError, RecursionError):
            return json.loads(cells[0])
    return _filled(cells[0]) or None
