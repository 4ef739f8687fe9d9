"""Writes rows as CSV, TSV, JSON, JSON Lines, Excel or Parquet. The file appears whole or not at all."""

import csv
import logging
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from mentee.data.examples import ExampleFile
from mentee.data.tables.delimited import DelimitedTable
from mentee.data.tables.delimited_copy import DelimitedCopy
from mentee.data.tables.marks import answer_columns, marked
from mentee.data.tables.opening import is_sheet
from mentee.data.tables.table import Row, Table
from mentee.errors import InputError, StoreError
from mentee.example import field_text, is_tag_set, label_text
from mentee.messages import notify
from mentee.util.disk import whole_file
from mentee.util.text import counted, json_line

if TYPE_CHECKING:
    from mentee.data.tables.workbook import Sheet


WriteRow = Callable[[Mapping[str, Any]], None]
ExtendRow = Callable[[Row, Sequence[Any]], None]

_USUAL_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet")
_WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (*_USUAL_SUFFIXES, ".ndjson", ".xlsm")


@contextmanager
def replacing(path: Path, encoding: str | None = "utf-8") -> Iterator[IO[Any]]:
    """Write a file that appears whole or not at all. With no encoding, the stream takes bytes."""
    with ExitStack() as stack:
        try:
            if path.is_dir():
                raise IsADirectoryError(0, "it is a folder")
            is_device = path.is_char_device() or path.is_fifo()
            # A link is followed, not replaced.
            part = path if is_device else stack.enter_context(whole_file(Path(os.path.realpath(path))))
            stream: IO[Any] = stack.enter_context(
                part.open("w", encoding=encoding, errors="replace", newline="")
                if encoding
                else part.open("wb")
            )
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.", "Choose another name.") from None
        try:
            yield stream
            stack.close()
        except OSError as error:
            with suppress(OSError):  # Closing flushes again, and fails again.
                stream.close()
            raise StoreError(
                f"Cannot write {path}: {error.strerror}.", "Put that right and run again."
            ) from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text)


@contextmanager
def writing_rows(path: Path, columns: Sequence[str], like: Table | None) -> Iterator[WriteRow]:
    """Yield a function that writes a row, in the format that the path's ending names.

    The file resembles the table that it is `like`, so that it opens in the same spreadsheet.
    """
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"Cannot tell what format {path} should have.", f"End its name in {', '.join(_USUAL_SUFFIXES)}."
        )
    if suffix in (*_WORKBOOKS, ".parquet"):
        with replacing(path, None) as stream, _gathered(stream, columns, like, suffix) as write:
            yield write
    elif "json" in suffix:
        with replacing(path) as stream, _json_rows(stream, as_list=suffix == ".json") as write:
            yield write
    else:
        with _delimited_rows(path, columns, like) as write:
            yield write


@contextmanager
def giving_back(path: Path, file: ExampleFile, added: Sequence[str], is_whole: bool) -> Iterator[ExtendRow]:
    """Yield a function that writes a row of the file with its cells for the `added` columns.

    The rows must come in the file's order. A CSV file or a whole workbook that keeps its format is copied,
    with all that lies around its rows.
    """
    suffix, table = path.suffix.lower(), file.table
    if isinstance(table, DelimitedTable) and suffix in (".csv", ".tsv"):
        with replacing(path, _encoding_for(table)) as stream:
            copy = DelimitedCopy(stream, table, _delimiter_for(path, table), added)
            yield lambda row, values: copy.write(row.number or 0, list(map(_flat, values)))
            if is_whole:
                copy.write_rest()
        _report_marks(copy.marks)
    elif is_whole and suffix in _WORKBOOKS and file.area and is_sheet(table):
        from mentee.data.tables.workbook_copy import WorkbookCopy

        book = WorkbookCopy(table, file.area, added, suffix)
        with replacing(path, None) as stream:
            yield lambda row, values: book.add(row.number or 0, list(map(_flat, values)))
            book.save(stream)
    else:
        with writing_rows(path, [*table.columns, *added], table) as write:
            yield lambda row, values: write(row.cells | dict(zip(added, values, strict=True)))


def added_columns(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Name the columns that we add, with a prefix wherever the user has one of that name."""

    def unused(name: str) -> str:
        return unused(f"mentee_{name}") if name in map(str.casefold, taken) else name

    return list(map(unused, names))


def _flat(value: Any) -> Any:
    return label_text(value) if is_tag_set(value) else value


@contextmanager
def _delimited_rows(path: Path, columns: Sequence[str], like: Table | None) -> Iterator[WriteRow]:
    marks, ours = 0, answer_columns(columns)
    are_ours = [column in ours for column in columns]

    def write_cells(values: Iterable[Any]) -> None:
        nonlocal marks
        texts = [field_text(_flat(value)) for value in values]
        cells = list(map(marked, texts, are_ours))
        marks += sum(map(operator.ne, texts, cells))
        writer.writerow(cells)

    with replacing(path, _encoding_for(like)) as stream:
        writer = csv.writer(stream, delimiter=_delimiter_for(path, like))
        write_cells(columns)
        yield lambda row: write_cells(map(row.get, columns))
    if like:
        _report_marks(marks)


def _report_marks(marks: int) -> None:
    if marks:
        notify(
            f"Put an apostrophe before {counted(marks, 'cell')} that a spreadsheet could run as a formula.",
            level=logging.INFO,
        )


def _encoding_for(like: Table | None) -> str:
    """Excel needs a mark to read UTF-8, so a file that seems to come from there gets one."""
    if isinstance(like, DelimitedTable):
        return "utf-8" if like.source.encoding == "utf-8" else "utf-8-sig"
    return "utf-8-sig" if is_sheet(like) else "utf-8"


def _delimiter_for(path: Path, original: Table | None) -> str:
    if path.suffix.lower() == ".tsv":
        return "\t"
    if not isinstance(original, DelimitedTable):
        return ","
    # A file of one column is read as if it had tabs, and one that is not called .csv is being converted.
    has_own_tabs = len(original.columns) > 1 and original.source.suffix == ".csv"
    return original.delimiter if original.delimiter != "\t" or has_own_tabs else ","


@contextmanager
def _gathered(
    stream: IO[bytes], columns: Sequence[str], like: Table | None, suffix: str
) -> Iterator[WriteRow]:
    """Gather the rows of a format that is written at the end. What would fail then is refused now."""
    from mentee.data.tables import frames, workbook

    rows: list[Mapping[str, Any]] = []
    if suffix == ".parquet":
        frames.pyarrow()
        yield rows.append
        return frames.write_parquet(stream, columns, rows, like)
    if suffix == ".xlsm":
        raise InputError("Only a whole workbook with macros is written as .xlsm.", "End the name in .xlsx.")
    for number, row in enumerate(like.rows() if like else (), 1):
        if number > workbook.MAX_ROWS or any(
            len(field_text(cell)) > workbook.MAX_CELL_CHARACTERS for cell in row.cells.values()
        ):
            raise InputError(
                f"{row.place.capitalize()} does not fit a sheet, which holds {workbook.MAX_ROWS:,} rows and "
                f"{workbook.MAX_CELL_CHARACTERS:,} characters in a cell.",
                "Write a .csv file instead.",
            )
    yield lambda row: rows.append({column: _flat(cell) for column, cell in row.items()})
    return workbook.write_sheet(stream, columns, _with_formats(rows, like) if is_sheet(like) else rows)


def _with_formats(rows: Sequence[Mapping[str, Any]], sheet: "Sheet") -> list[Mapping[str, Any]]:
    """Give the rows that come from the sheet its numbers and dates, in place of their texts."""

    def own_cells(row: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(map(row.get, sheet.columns))

    number_of = {own_cells(row.cells): row.number or 0 for row in sheet.rows()}
    sources = [number_of.get(own_cells(row), 0) for row in rows]
    formatted = sheet.formatted_cells(set(sources))
    return [{**row, **formatted.get(number, {})} for row, number in zip(rows, sources, strict=True)]


@contextmanager
def _json_rows(stream: IO[str], as_list: bool) -> Iterator[WriteRow]:
    before = ""

    def write(row: Mapping[str, Any]) -> None:
        nonlocal before
        stream.write(before + json_line(row))
        before = ",\n" if as_list else "\n"

    stream.write("[\n" if as_list else "")
    yield write
    stream.write("\n]\n" if as_list else "\n")
