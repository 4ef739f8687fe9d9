"""Writes rows as CSV, TSV, JSON, JSON Lines, Excel or Parquet. The file appears whole or not at all."""

import csv
import glob
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from mentee.errors import InputError, StoreError
from mentee.example import field_text, is_tag_set, label_text
from mentee.files.delimited import FORMULA, DelimitedTable
from mentee.files.table import Table
from mentee.util.text import json_line

WriteRow = Callable[[Mapping[str, Any]], None]

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".ndjson")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


@contextmanager
def replacing(path: Path, encoding: str | None = "utf-8") -> Iterator[IO[Any]]:
    """Write a file that appears whole or not at all. With no encoding, the stream takes bytes."""
    target = Path(os.path.realpath(path))  # A link is followed, not replaced.
    is_device = path.is_char_device() or path.is_fifo()
    part = (
        path if is_device else target.with_name(f".{target.name}.{os.getpid()}-{secrets.token_hex(4)}.part")
    )
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "it is a folder")
        _delete_parts_of_dead_runs(target)
        stream = (
            part.open("w", encoding=encoding, errors="replace", newline="") if encoding else part.open("wb")
        )
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None
    try:
        with stream:
            yield stream
        if not is_device:
            if target.exists():
                part.chmod(target.stat().st_mode)
            part.replace(target)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Put that right and run again.") from None
    finally:
        if not is_device:
            part.unlink(missing_ok=True)


def _delete_parts_of_dead_runs(target: Path) -> None:
    for part in target.parent.glob(f".{glob.escape(target.name)}.*part"):
        found = re.fullmatch(r"(?:(\d{1,9})-[0-9a-f]{8}\.)?part", part.name[len(target.name) + 2 :])
        if found and not (found[1] and psutil.pid_exists(int(found[1]))):
            with suppress(OSError):  # It may be another user's.
                part.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text)


@contextmanager
def writing_rows(path: Path, columns: Sequence[str], like: Table | None) -> Iterator[WriteRow]:
    """A CSV takes the separator of the table that it is `like`, so that it opens in the same spreadsheet."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"Cannot tell what format {path} should have. End its name in {', '.join(SUFFIXES[:-1])}."
        )
    if suffix in (".xlsx", ".parquet"):
        with replacing(path, None) as stream, _gathered(stream, columns, like, suffix) as write:
            yield write
    elif "json" in suffix:
        with replacing(path) as stream, _json_rows(stream, as_list=suffix == ".json") as write:
            yield write
    else:
        original = like if isinstance(like, DelimitedTable) else None
        # Excel needs a mark to read UTF-8.
        is_from_excel = (
            original.source.encoding != "utf-8" if original else getattr(like, "place", "") == "row"
        )
        delimiter = ";" if original and original.delimiter == ";" else ","
        if suffix == ".tsv":
            delimiter = "\t"
        with replacing(path, "utf-8-sig" if is_from_excel else "utf-8") as stream:
            writer = csv.writer(stream, delimiter=delimiter)
            writer.writerow(map(spreadsheet_cell, columns))
            yield lambda row: writer.writerow(spreadsheet_cell(row.get(column)) for column in columns)


def spreadsheet_cell(value: Any) -> str:
    text = label_text(value) if is_tag_set(value) else field_text(value)
    return f"'{text}" if FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def added_columns(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Our columns never replace the user's."""

    def unused(name: str) -> str:
        return unused(f"mentee_{name}") if name in map(str.casefold, taken) else name

    return list(map(unused, names))


@contextmanager
def _gathered(
    stream: IO[bytes], columns: Sequence[str], like: Table | None, suffix: str
) -> Iterator[WriteRow]:
    """These formats are written at the end, so what would fail then is found now."""
    from mentee.files import frames, workbook

    rows: list[Mapping[str, Any]] = []
    if suffix == ".parquet":
        frames.pyarrow()
        yield rows.append
        return frames.write_parquet(stream, columns, rows, like)
    for number, row in enumerate(like.rows() if like else (), 1):
        if number > workbook.MAX_ROWS or any(
            len(field_text(cell)) > workbook.MAX_CELL_CHARACTERS for cell in row.cells.values()
        ):
            raise InputError(
                f"{row.place.capitalize()} does not fit a sheet, which holds {workbook.MAX_ROWS:,} rows and "
                f"{workbook.MAX_CELL_CHARACTERS:,} characters in a cell. Write a .csv file instead."
            )
    yield lambda row: rows.append(
        {key: label_text(cell) if is_tag_set(cell) else cell for key, cell in row.items()}
    )
    return workbook.write_sheet(stream, columns, rows)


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
