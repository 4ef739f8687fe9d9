"""Writes rows as CSV, TSV, JSON, JSON Lines, Excel or Parquet. The file appears whole or not at all."""

import csv
import logging
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from mentee.data.tables.delimited import FORMULA, DelimitedTable
from mentee.data.tables.table import Table
from mentee.errors import InputError, StoreError
from mentee.example import field_text, is_tag_set, label_text
from mentee.messages import notify
from mentee.util.disk import whole_file
from mentee.util.text import counted, json_line

if TYPE_CHECKING:
    from mentee.data.tables.workbook import Sheet


WriteRow = Callable[[Mapping[str, Any]], None]

_USUAL_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet")
SUFFIXES = (*_USUAL_SUFFIXES, ".ndjson", ".xlsm")
# An amount such as -5, -1,234.50, -£5 or +12%, or a dash that stands for none. No formula looks like these.
_NUMBER = re.compile(r" *[+-]([$£€¥]?[.,]?\d+([.,' \u00a0]\d+)*([eE][+-]?\d+)?( ?[%$£€¥])?)? *")
# Some survey tools put more rows below the header, which are no examples and get no answer.
_MAX_EXTRA_HEADER_ROWS = 2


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

    The file resembles the table that it is `like`, so that it opens in the same spreadsheet. A CSV keeps that
    table's separator. If all the rows of a sheet are written in order, the result is a copy of its workbook
    with the new columns added.
    """
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"Cannot tell what format {path} should have.", f"End its name in {', '.join(_USUAL_SUFFIXES)}."
        )
    if suffix in (".xlsx", ".xlsm", ".parquet"):
        with replacing(path, None) as stream, _gathered(stream, columns, like, suffix) as write:
            yield write
    elif "json" in suffix:
        with replacing(path) as stream, _json_rows(stream, as_list=suffix == ".json") as write:
            yield write
    else:
        with _delimited_rows(path, columns, like) as write:
            yield write


def spreadsheet_cell(value: Any) -> str:
    text = _cell_text(value)
    return f"'{text}" if FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def added_columns(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Name the columns that we add, with a prefix wherever the user has one of that name."""

    def unused(name: str) -> str:
        return unused(f"mentee_{name}") if name in map(str.casefold, taken) else name

    return list(map(unused, names))


def _cell_text(value: Any) -> str:
    return label_text(value) if is_tag_set(value) else field_text(value)


@contextmanager
def _delimited_rows(path: Path, columns: Sequence[str], like: Table | None) -> Iterator[WriteRow]:
    original = like if isinstance(like, DelimitedTable) else None
    # Excel needs a mark to read UTF-8.
    is_from_excel = original.source.encoding != "utf-8" if original else getattr(like, "place", "") == "row"
    marked = 0

    def write_cells(values: Iterable[Any]) -> None:
        nonlocal marked
        texts = list(map(_cell_text, values))
        cells = list(map(spreadsheet_cell, texts))
        marked += sum(map(operator.ne, texts, cells))
        writer.writerow(cells)

    with replacing(path, "utf-8-sig" if is_from_excel else "utf-8") as stream:
        writer = csv.writer(stream, delimiter=_delimiter_for(path, original))
        write_cells(columns)
        yield lambda row: write_cells(map(row.get, columns))
    if marked and like:
        notify(
            f"Put an apostrophe before {counted(marked, 'cell')} that a spreadsheet could run as a formula.",
            level=logging.INFO,
        )


def _delimiter_for(path: Path, original: DelimitedTable | None) -> str:
    if path.suffix.lower() == ".tsv":
        return "\t"
    if original is None:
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
    sheet = like if isinstance(like, workbook.Sheet) else None
    if suffix == ".xlsm" and not (sheet and sheet.suffix == suffix):
        raise InputError("Only a workbook with macros is written as .xlsm.", "End the name in .xlsx.")
    for number, row in enumerate(like.rows() if like else (), 1):
        if number > workbook.MAX_ROWS or any(
            len(field_text(cell)) > workbook.MAX_CELL_CHARACTERS for cell in row.cells.values()
        ):
            raise InputError(
                f"{row.place.capitalize()} does not fit a sheet, which holds {workbook.MAX_ROWS:,} rows and "
                f"{workbook.MAX_CELL_CHARACTERS:,} characters in a cell.",
                "Write a .csv file instead.",
            )
    yield lambda row: rows.append(
        {key: label_text(cell) if is_tag_set(cell) else cell for key, cell in row.items()}
    )
    if sheet:
        return _write_like_sheet(stream, columns, rows, sheet, suffix)
    return workbook.write_sheet(stream, columns, rows)


def _write_like_sheet(
    stream: IO[bytes], columns: Sequence[str], rows: Sequence[Mapping[str, Any]], sheet: "Sheet", suffix: str
) -> None:
    from mentee.data.tables import workbook, workbook_copy

    def own_cells(row: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(map(row.get, sheet.columns))

    originals = [(row.number or 0, own_cells(row.cells)) for row in sheet.rows()]
    written = list(map(own_cells, rows))
    skipped = len(originals) - len(rows)
    is_whole = skipped <= _MAX_EXTRA_HEADER_ROWS and [cells for _, cells in originals[skipped:]] == written
    added = [column for column in columns if column not in sheet.columns]
    if is_whole and added and sheet.suffix == suffix:
        numbers = [number for number, _ in originals[skipped:]]
        cells = ([row.get(column) for column in added] for row in rows)
        return workbook_copy.write_copy(stream, sheet, added, dict(zip(numbers, cells, strict=True)))
    if suffix == ".xlsm":
        raise InputError("Only a whole workbook is written as .xlsm.", "End the name in .xlsx.")
    number_of = {cells: number for number, cells in originals}
    sources = [number_of.get(cells, 0) for cells in written]
    formatted = sheet.formatted_cells(set(sources))
    with_formats = [{**row, **formatted.get(number, {})} for row, number in zip(rows, sources, strict=True)]
    return workbook.write_sheet(stream, columns, with_formats)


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
