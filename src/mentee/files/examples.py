"""Examples from a user's file."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from mentee.errors import InputError
from mentee.example import Example, field_text
from mentee.files.columns import LIKELY_NAMES, Columns, FirstRowIsData, NoLabelColumn, choose_columns
from mentee.files.opening import Layout, open_table
from mentee.files.source import Source
from mentee.files.table import Row
from mentee.util.text import excerpt, name_key

log = logging.getLogger(__name__)

Column = str | int


class Examples(list[Example]):
    """A list that knows which columns it was read from, so that a task can remember them."""

    def __init__(self, examples: Iterable[Example], columns: Columns) -> None:
        super().__init__(examples)
        self.columns = columns

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Examples(found, self.columns) if isinstance(index, slice) else found

    def __add__(self, other: Any) -> Any:
        joined = super().__add__(other)
        has_other_columns = isinstance(other, Examples) and other.columns.inputs != self.columns.inputs
        return joined if has_other_columns else Examples(joined, self.columns)

    def copy(self) -> "Examples":
        return Examples(self, self.columns)


class ExampleFile:
    """Streams a file's rows as examples, as often as asked."""

    def __init__(
        self,
        path: Any,
        asked: Columns,
        remembered: Columns = Columns(),  # noqa: B008
        *,
        needs_label: bool | None,
        layout: Layout = Layout(),  # noqa: B008
    ) -> None:
        """With `needs_label` None, labels are read if there plainly are any."""
        source = Source(path, text_only=False) if isinstance(path, str | os.PathLike) else path
        expected = LIKELY_NAMES | {
            name_key(name) for name in (*asked.used, *remembered.used) if not name.isdigit()
        }
        self.table = open_table(source, expected, layout)
        try:
            self._choose(asked, remembered, needs_label)
        except FirstRowIsData:
            log.info("%s has no header: its first row is an example.", self.table.name)
            self.table = open_table(source, expected, replace(layout, header=False))
            self._choose(asked, remembered, needs_label)
        self._others = [column for column in self.table.columns if column not in self.columns.used]
        self.fields = _field_names(self.columns.inputs, remembered.inputs)

    def _choose(self, asked: Columns, remembered: Columns, needs_label: bool | None) -> None:
        try:
            self.columns = choose_columns(self.table, asked, remembered, needs_label is not False)
            self._reads_labels = needs_label is not False
        except NoLabelColumn:
            if needs_label:
                raise
            self._choose(asked, remembered, needs_label=False)

    def announce(self) -> None:
        unseen = f" Not shown to the model: {excerpt(', '.join(self._others), 200)}." if self._others else ""
        shown = (
            self.columns if self._reads_labels else Columns(self.columns.inputs, options=self.columns.options)
        )
        log.info("Reading %s: %s.%s", self.table.name, shown, unseen)

    def __iter__(self) -> Iterator[tuple[Row, Example]]:
        for row in self.table.rows():
            try:
                yield from ((row, example) for example in self._examples(row.cells))
            except InputError as error:
                raise InputError(f"{self.table.name}, {row.place}: {error}") from None

    def read(self, may_be_empty: bool = False) -> Examples:
        examples = [example for _, example in self]
        if not (examples or may_be_empty):
            raise InputError(f"{self.table.name} has a header but no rows. Add at least one example.")
        return Examples(examples, replace(self.columns, inputs=self.fields))

    def _examples(self, cells: dict[str, Any]) -> list[Example]:
        """A row gives one example for each rater who scored it."""
        columns = self.columns
        example = self._example(cells)
        if not (columns.label and columns.other_raters):
            return [example]
        scores = ((rater, _filled(cells.get(rater))) for rater in (columns.label, *columns.other_raters))
        rated = [
            replace(example, label=score, metadata={**example.metadata, "rater": rater})
            for rater, score in scores
            if score is not None
        ]
        return rated or [example]

    def _example(self, cells: dict[str, Any]) -> Example:
        columns = self.columns
        texts = [field_text(cells.get(column)) for column in columns.inputs]
        return Example(
            dict(zip(self.fields, texts, strict=True)) if len(texts) > 1 else texts[0],
            label=_filled(cells.get(columns.label)) if columns.label and self._reads_labels else None,
            options=_options([cells.get(column) for column in columns.options]),
            id=_filled(cells.get(columns.id)) if columns.id else None,
            note=field_text(cells.get(columns.note)) if columns.note else None,
            metadata={column: cells[column] for column in self._others if column in cells},
        )


@dataclass(frozen=True)
class Reading:
    """What the user has said of how files are to be read."""

    asked: Columns
    layout: Layout
    fields: Sequence[str] = ()
    """The input columns that a guide names, for a task that remembers none."""

    def open(self, path: str | os.PathLike[str], remembered: Columns, needs_label: bool) -> ExampleFile:
        remembered = replace(remembered, inputs=remembered.inputs or self.fields)
        return ExampleFile(path, self.asked, remembered, needs_label=needs_label, layout=self.layout)


def read_examples(
    source: Any,
    *,
    input: Column | Sequence[Column] = (),
    label: Column | Sequence[Column] | None = None,
    options: Column | Sequence[Column] = (),
    note: Column | None = None,
    delimiter: str | None = None,
    header: bool = True,
    sheet: str | None = None,
) -> list[Example]:
    """Read examples from a file or a DataFrame. Columns with obvious names are found without being named.

    A column is given by its name, or by its position from 1. Columns with no role become each example's
    metadata. A file without labels gives unlabelled examples.

    Args:
        source: The path of a CSV, TSV, JSON, JSON Lines, Excel or Parquet file, or a pandas or Polars
            DataFrame.
        input: The column that holds the input, or a column for each of its fields.
        label: The column that holds the label. Several columns are several raters' scores.
        options: A column that holds a list of options, or a column for each option.
        note: The column that says why each label is right.
        delimiter: The character between cells, or `"tab"`. By default it is detected.
        header: Whether the first row names the columns.
        sheet: A workbook's sheet, by its name or position.
    """
    first, *others = _names(label or ()) or [""]
    asked = Columns(_names(input), first or None, _names(options), str(note) if note else None, None, others)
    file = ExampleFile(source, asked, needs_label=None, layout=Layout(delimiter, header, sheet))
    file.announce()
    return file.read()


def _names(columns: Column | Sequence[Column]) -> list[str]:
    return [str(column) for column in ([columns] if isinstance(columns, str | int) else columns)]


def _field_names(columns: Sequence[str], known: Sequence[str]) -> Sequence[str]:
    """Use the task's names for the fields, or `Subject` and `subject` would make two lessons of one row."""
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
