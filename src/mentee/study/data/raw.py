"""Takes columns and rows from the sources' tables, which circulate in several layouts."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mentee.data.tables.delimited import DelimitedTable
from mentee.data.tables.json_table import JsonTable
from mentee.data.tables.source import Source
from mentee.errors import InputError
from mentee.util.decoding import SAMPLE_BYTES, encoding_of


class _BookCrossing(Source):
    """The original Book-Crossing files, which escape a quote with a backslash."""

    def lines(self) -> Iterator[str]:
        return (re.sub(r"\\(.)", lambda found: found[1].replace('"', '""'), line) for line in super().lines())


def columns(path: Path, *wanted: Sequence[str]) -> Iterator[list[str]]:
    """Yield the wanted columns, found by any of their spellings. Without a header, they are the first."""
    with path.open("rb") as stream:
        sample = stream.read(SAMPLE_BYTES)
    encoding = "utf-8" if encoding_of(sample).startswith("utf-8") else "latin-1"  # As they were published.
    source = (_BookCrossing if b'";"' in sample[:100] else Source)(path, encoding=encoding)
    table = DelimitedTable(source, (), None, header=True, header_row=1)
    header = {re.sub("[^a-z0-9]", "", column.casefold()): column for column in table.columns}
    found = [next((header[name] for name in names if name in header), "") for names in wanted]
    if not any(found):
        table = DelimitedTable(source, (), table.delimiter, header=False, header_row=None)
        found = table.columns[: len(wanted)]
    elif not all(found):
        raise InputError(f"{path} has no column {' or '.join(wanted[found.index('')])}.")
    return ([row.cells[column].strip() for column in found] for row in table.rows())


def json_lines(path: Path) -> list[dict[str, Any]]:
    return [row.cells for row in JsonTable(Source(path, encoding="utf-8")).rows()]
