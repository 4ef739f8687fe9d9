"""Examples from a user's file."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from mentee.data.columns import (
    LIKELY_NAMES,
    Columns,
    FirstRowIsData,
    NoLabelColumn,
    check_guessed_label,
    choose_columns,
)
from mentee.data.documents.inputs import DocumentFolder, DocumentReader
from mentee.data.formats.conversion import ConvertedTable
from mentee.data.formats.corpora import Corpus, holds_only_labelled_texts
from mentee.data.formats.exports import conversion_of
from mentee.data.label_cells import (
    LabelReader,
    column_reader,
    filled,
    minus_one_reader,
    record_reader,
    tag_columns_reader,
)
from mentee.data.tables.footer import totals_and_footer
from mentee.data.tables.frames import ParquetTable
from mentee.data.tables.grid import Grid
from mentee.data.tables.opening import Layout, is_sheet, open_table
from mentee.data.tables.table import Row, Table, value_at
from mentee.errors import InputError
from mentee.example import Example, field_text
from mentee.messages import Fix, Term, notify, option
from mentee.util.arguments import whole_number
from mentee.util.text import counted, excerpt, name_key, storable

if TYPE_CHECKING:
    from mentee.data.tables.sheet_area import Area

Column = str | int


class Examples(list[Example]):
    """A list that knows which columns it was read from, so that a task can remember them."""

    def __init__(self, examples: Iterable[Example], columns: Columns, file_name: str | None = None) -> None:
        super().__init__(examples)
        self.columns, self.file_name = columns, file_name

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Examples(found, self.columns, self.file_name) if isinstance(index, slice) else found

    def __add__(self, other: Any) -> Any:
        joined = super().__add__(other)
        has_other_columns = isinstance(other, Examples) and other.columns.inputs != self.columns.inputs
        return joined if has_other_columns else Examples(joined, self.columns)

    def copy(self) -> "Examples":
        return Examples(self, self.columns, self.file_name)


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
        """Open a file and choose its columns.

        With `needs_label` None, labels are read if there plainly are any.
        """
        is_file = isinstance(path, str | os.PathLike) and not Path(path).expanduser().is_dir()
        source = layout.source(path) if is_file else path
        expected = LIKELY_NAMES | {
            name_key(name) for name in (*asked.used, *remembered.used) if not name.isdigit()
        }
        folder = None if is_file or not isinstance(path, str | os.PathLike) else Path(path).expanduser()
        self._file_name = storable(Path(path).name) if is_file or folder else None
        is_of_documents = (
            folder is not None and needs_label is False and not holds_only_labelled_texts(folder)
        )
        self._documents = None
        if folder and is_of_documents:
            self._documents, asked = DocumentReader(folder, is_strict=False), Columns(["file"])
        elif asked.names_files or remembered.names_files:
            self._documents = DocumentReader(
                Path(path).expanduser().parent if is_file else Path(), is_strict=True
            )
        self.table: Table = (
            DocumentFolder(folder) if folder and is_of_documents else open_table(source, expected, layout)
        )
        """The rows as the file has them."""
        asked = replace(asked, has_minus_one=True) if layout.is_plain else asked
        self._conversion = None if layout.is_plain else conversion_of(self.table)
        self._converted = self._conversion and ConvertedTable(self.table, self._conversion)
        try:
            self._choose(asked, remembered, needs_label)
        except FirstRowIsData:
            notify(f"{self.table.name} has no header: its first row is an example.", level=logging.INFO)
            self.table = open_table(source, expected, replace(layout, header=False, header_row=None))
            self._choose(asked, remembered, needs_label)
        self.area: Area | None = None
        """Where the table lies, if it is in a sheet."""
        if is_sheet(self.table):
            from mentee.data.tables.sheet_area import area_of

            self.area = area_of(self.table, self.columns.inputs)
        if isinstance(self.table, Grid) and not layout.is_plain:
            self._leave_out_totals(self.table)
        self._others = [column for column in self._readable.columns if column not in self.columns.used]
        self._labels = self._label_reader()
        self.fields = _field_names(self.columns.inputs, remembered.inputs)

    @property
    def _readable(self) -> Table:
        return self._converted or self.table

    def _leave_out_totals(self, table: Grid) -> None:
        own = slice(self.area.left - 1, self.area.right) if self.area else slice(None)
        table.left_out = self.area.others if self.area else set()
        table.left_out = {*table.left_out, *totals_and_footer(table, self.columns.inputs, own)}
        if table.left_out:
            notify(
                f"Passing over {counted(len(table.left_out), 'row')} of totals or notes in {table.name}, "
                f"from {table.place} {min(table.left_out)} on.",
                Fix("{} reads every row.", Term("plain=True", "--plain"), client=""),
            )

    def _label_reader(self) -> LabelReader:
        columns, table = self.columns, self._readable
        if not (columns.label and self._reads_labels):
            return LabelReader(lambda cells: None)
        if self._conversion and columns.label in self._conversion.readers:
            return LabelReader(self._conversion.readers[columns.label])
        if columns.has_fields:
            return record_reader(columns.labels)
        if columns.tag_columns:
            return tag_columns_reader(table, columns.tag_columns)
        names = self.table.label_names(columns.label) if isinstance(self.table, ParquetTable) else []
        is_kind_known = columns.has_tags is not None
        gaps = None if names else minus_one_reader(table, columns.label, columns.has_minus_one, is_kind_known)
        return gaps or column_reader(table, columns.label, names, columns.has_tags)

    def _choose(self, asked: Columns, remembered: Columns, needs_label: bool | None) -> None:
        try:
            self.columns = choose_columns(self._readable, asked, remembered, needs_label is not False)
            self._reads_labels = needs_label is not False
            if needs_label and not asked.label and self.columns.label != remembered.label:
                check_guessed_label(self._readable, self.columns)
        except NoLabelColumn:
            if needs_label:
                raise
            self._choose(asked, remembered, needs_label=False)

    def announce(self, level: int = logging.INFO) -> None:
        name, conversion = self.table.name, self._conversion
        if isinstance(self.table, Corpus):
            notify(f"Recognised {name} as {self.table.title}.", level=logging.INFO)
        elif conversion:
            remark = f" {conversion.remark}".rstrip() if self._reads_labels else ""
            notify(
                f"Recognised {name} as {conversion.title}.{remark}",
                Fix("{} takes its rows as they are.", Term("plain=True", "--plain"), client=""),
                level=logging.INFO,
            )
        entered = {path.partition(".")[0] for path in self.columns.used}
        others = [column for column in self._others if column not in entered]
        unseen = f" Not shown to the model: {excerpt(', '.join(others), 200)}." if others else ""
        shown = (
            self.columns if self._reads_labels else Columns(self.columns.inputs, options=self.columns.options)
        )
        notify(
            f"Reading {name}: {shown}.{unseen} {self._labels.remark}".rstrip(), self._labels.fix, level=level
        )

    def __iter__(self) -> Iterator[tuple[Row, Example]]:
        """Yield each example with its row as the file has it."""
        pairs = self._converted.pairs() if self._converted else ((row, row) for row in self.table.rows())
        for row, converted in pairs:
            try:
                yield from ((row, example) for example in self._examples(converted.cells))
            except InputError as error:
                raise InputError(f"{self.table.name}, {row.place}: {error.cause}", error.fix) from None

    def read(self, may_be_empty: bool = False) -> Examples:
        examples = [example for _, example in self]
        if not (examples or may_be_empty):
            raise InputError(f"{self.table.name} has a header but no rows.", "Add at least one example.")
        columns = replace(self.columns, inputs=self.fields, label_names=self._labels.names)
        return Examples(examples, columns, self._file_name)

    def _examples(self, cells: dict[str, Any]) -> list[Example]:
        """Return a row's examples: one for each rater who scored it."""
        columns = self.columns
        example = self._example(cells)
        if not (columns.label and columns.other_raters and self._reads_labels):
            return [example]
        scores = ((rater, filled(value_at(cells, rater))) for rater in (columns.label, *columns.other_raters))
        rated = [
            replace(example, label=score, metadata={**example.metadata, "rater": rater})
            for rater, score in scores
            if score is not None
        ]
        return rated or [example]

    def _name_in(self, cells: dict[str, Any]) -> str | None:
        return str(cells["file"]) if isinstance(self.table, DocumentFolder) else None

    def _example(self, cells: dict[str, Any]) -> Example:
        columns = self.columns
        texts = [field_text(value_at(cells, column)) for column in columns.inputs]
        metadata = {column: cells[column] for column in self._others if column in cells}
        if self._documents:
            texts, about = self._documents.read(dict(zip(columns.inputs, texts, strict=True)))
            metadata |= about
        return Example(
            dict(zip(self.fields, texts, strict=True)) if len(texts) > 1 else texts[0],
            label=_checked(self._labels.read(cells), columns),
            options=_options([value_at(cells, column) for column in columns.options]),
            id=filled(cells.get(columns.id)) if columns.id else self._name_in(cells),
            note=field_text(value_at(cells, columns.note)) if columns.note else None,
            metadata=metadata,
        )


@dataclass(frozen=True)
class Reading:
    """What the user has said of how files are to be read."""

    asked: Columns
    layout: Layout
    fields: Sequence[str] = ()
    """The input columns that a guide names, for a task that remembers none."""

    def open(
        self, path: str | os.PathLike[str], remembered: Columns, needs_label: bool | None
    ) -> ExampleFile:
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
    header_row: int | None = None,
    encoding: str | None = None,
    kind: str | None = None,
    plain: bool = False,
    files: bool = False,
) -> list[Example]:
    """Read examples from a file or a DataFrame. Columns with obvious names are found without being named.

    A column is given by its name, its position from 1, or a dotted path to a nested field. Columns with no
    role become each example's metadata. A file without labels gives unlabelled examples.

    Args:
        source: The path of a CSV, TSV, JSON, JSON Lines, Excel or Parquet file, of a labelling tool's export
            or of a folder with a folder for each label; or a pandas or Polars DataFrame.
        input: The column that holds the input, or a column for each of its fields.
        label: The column that holds the label. Several columns are several raters' labels, or else tags.
        options: A column that holds a list of options, or a column for each option.
        note: The column that says why each label is right.
        delimiter: The character between cells, or `"tab"`. By default it is detected.
        header: Whether the first row names the columns.
        sheet: A workbook's sheet, by its name or position.
        header_row: The number of the line or row that names the columns. By default it is detected.
        encoding: The text's encoding, such as `"cp1251"`. By default it is detected.
        kind: The task's kind. With `"tags"` or `"record"`, several label columns are read together. With any
            other, a list of one item is that label.
        plain: Takes the rows as they are, even if they look like some tool's export.
        files: Reads the documents whose paths the input's cells hold. A path is relative to the table.
    """
    asked = replace(named_columns(input, label, note, options), names_files=files)
    if header_row is not None:
        header_row = whole_number("header_row", header_row, 1)
    layout = Layout(delimiter, header, sheet, header_row, encoding, plain)
    file = ExampleFile(source, asked.for_kind(kind), needs_label=None, layout=layout)
    file.announce()
    return file.read()


def named_columns(
    input: Column | Sequence[Column] = (),
    label: Column | Sequence[Column] | None = None,
    note: Column | None = None,
    options: Column | Sequence[Column] = (),
) -> Columns:
    """Return the columns that the arguments of `read_examples` name."""
    first, *others = _names(label or ()) or [""]
    return Columns(
        _names(input or ()), first or None, _names(options), str(note) if note else None, None, others
    )


def open_frame(frame: Any, asked: Columns, remembered: Columns, needs_label: bool) -> ExampleFile:
    """Open a DataFrame. Guessed columns are announced as a warning, since a notebook shows no less."""
    file = ExampleFile(frame, asked, remembered, needs_label=needs_label)
    chosen = [*file.columns.inputs, *(file.columns.labels if needs_label else ())]
    is_named = asked.inputs and (asked.label or not needs_label)
    is_guessed = not (is_named or set(chosen) <= {*asked.used, *remembered.used})
    file.announce(logging.WARNING if is_guessed else logging.INFO)
    return file


def _names(columns: Column | Sequence[Column]) -> list[str]:
    return [str(column) for column in ([columns] if isinstance(columns, str | int) else columns)]


def _field_names(columns: Sequence[str], known: Sequence[str]) -> Sequence[str]:
    """Use the task's names for the fields, or `Subject` and `subject` would make two lessons of one row."""
    if len(columns) != len(known) or len(known) < 2:
        return columns
    by_key = {name_key(name): name for name in known}
    matched = [by_key[name_key(column)] for column in columns if name_key(column) in by_key]
    return matched if len(set(matched)) == len(known) else known


def _checked(label: Any, columns: Columns) -> Any:
    """Return the label, but refuse an object that looks like some tool's wrapping of one label."""
    inner = label[0] if isinstance(label, list) and label else label
    if not (isinstance(inner, dict) and inner) or (columns.has_fields and inner is label):
        return label
    field = next((name for name in ("name", "label", "value") if isinstance(inner.get(name), str)), None)
    if field or columns.has_fields is False or inner is not label:
        raise InputError(
            "This label is an object.",
            Fix(
                "To name a field of it, give {}. To learn whole objects, start a task with {}.",
                option("label", excerpt(f"{columns.label}.{field or 'FIELD'}")),
                option("kind", "record"),
                client="To learn whole objects, start a task with record as the kind of answer.",
            ),
        )
    return label


def _options(cells: list[Any]) -> Any:
    if len(cells) != 1:
        return cells or None
    if isinstance(cells[0], str):
        with suppress(ValueError, RecursionError):
            return json.loads(cells[0])
    return filled(cells[0]) or None


class FrameColumns(TypedDict, total=False):
    """The keywords that name a DataFrame's columns."""

    input: Column | Sequence[Column]
    label: Column | Sequence[Column] | None
    note: Column | None
