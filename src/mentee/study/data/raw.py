"""Reads the sources' tables, which circulate with several headers, separators and encodings."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from mentee.errors import InputError


def columns(path: Path, *wanted: Sequence[str]) -> Iterator[list[str]]:
    """Yield the wanted columns, found by any of their spellings. Without a header, they are the first."""
    with path.open(encoding=_encoding(path), errors="replace", newline="") as stream:
        first_line = stream.readline()
        delimiter = max(",;\t", key=first_line.count)
        # The original Book-Crossing files use semicolons, and escape quotes with a backslash.
        rows = csv.reader(
            chain([first_line], stream), delimiter=delimiter, escapechar="\\" if delimiter == ";" else None
        )
        first_row = next(rows, [])
        header = [re.sub("[^a-z0-9]", "", cell.casefold()) for cell in first_row]
        found = [next((header.index(name) for name in names if name in header), None) for names in wanted]
        positions = [position for position in found if position is not None]
        if positions and len(positions) < len(wanted):
            missing = " or ".join(wanted[found.index(None)])
            raise InputError(f"{path} has no column {missing}. Check that it is the source's own file.")
        body = rows if positions else chain([first_row], rows)
        positions = positions or list(range(len(wanted)))
        last = max(positions)
        yield from ([row[i].strip() for i in positions] for row in body if len(row) > last)


def json_lines(path: Path) -> list[Any]:
    with path.open(encoding="utf-8-sig") as stream:
        return [json.loads(line) for line in stream if line.strip()]


def _encoding(path: Path) -> str:
    try:
        with path.open(encoding="utf-8") as stream:
            while stream.read(1 << 20):
                pass
    except UnicodeDecodeError:
        return "latin-1"
    return "utf-8-sig"
