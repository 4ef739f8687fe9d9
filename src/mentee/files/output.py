"""Writes rows as CSV, TSV, JSON or JSON Lines. The file appears whole or not at all."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mentee.errors import InputError, StoreError
from mentee.example import field_text
from mentee.files.delimited import FORMULA, DelimitedTable
from mentee.files.table import Table
from mentee.text import json_line

WriteRow = Callable[[Mapping[str, Any]], None]

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")


@contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[IO[str]]:
    part = path.with_name(f".{path.name}.part")
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "it is a folder")
        part.unlink(missing_ok=True)  # Left by a run that was killed.
        stream = part.open("x", encoding=encoding, errors="replace", newline="")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from None
    try:
        with stream:
            yield stream
        if path.exists():
            part.chmod(path.stat().st_mode)
        part.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Put that right and run again.") from None
    finally:
        part.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text)


@contextmanager
def writing_rows(path: Path, columns: Sequence[str], like: Table | None) -> Iterator[WriteRow]:
    """A CSV takes the separator of the table that it is `like`, so that it opens in the same spreadsheet."""
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(
            f"Cannot tell what format {path} should have. End its name in {', '.join(_SUFFIXES[:4])}."
        )
    if "json" in suffix:
        with replacing(path) as stream, _json_rows(stream, as_list=suffix == ".json") as write:
            yield write
        return
    uses_semicolons = isinstance(like, DelimitedTable) and like.delimiter == ";"
    is_from_excel = like is not None and like.source.encoding != "utf-8"  # It needs a mark to read UTF-8.
    with replacing(path, "utf-8-sig" if is_from_excel else "utf-8") as stream:
        writer = csv.writer(stream, delimiter="\t" if suffix == ".tsv" else ";" if uses_semicolons else ",")
        writer.writerow(map(spreadsheet_cell, columns))
        yield lambda row: writer.writerow(spreadsheet_cell(row.get(column)) for column in columns)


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


def spreadsheet_cell(value: Any) -> str:
    text = field_text(value)
    return f"'{text}" if FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
