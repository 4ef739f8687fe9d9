"""Rows of cells under a header, as in a CSV file or a sheet: finding the header, and naming the columns."""

import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import dropwhile, islice

from mentee.data.tables.table import Row, check_shape
from mentee.errors import InputError
from mentee.messages import Fix, notify, option
from mentee.util.text import counted, name_key

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10
HEADER_ROW = option("header_row", client="the header row")

Record = tuple[int, list[str]]


class Grid(ABC):
    place = "line"
    left_out: Collection[int] = ()
    """The numbers of the rows that are no data, such as totals."""

    def __init__(self, name: str, expected: Collection[str], header: bool, header_row: int | None) -> None:
        """Set up a table whose header is yet to be read.

        `expected` holds the keys of likely column names, by which the header is told from a title.
        """
        self.name, self.has_header, self._expected = name, header, expected
        self._header: list[str] = []
        self.header_line = header_row or 0
        self._has_reported = False

    def rows(self) -> Iterator[Row]:
        width = len(self.columns)
        repeated_headers = given = 0
        for count, (line, cells) in enumerate(self._records(), 1):
            if line <= self.header_line or line in self.left_out:
                continue
            given += len(cells)
            if cells == self._header and width > 1:
                repeated_headers += 1
                continue
            if len(cells) != width:
                check_shape(self.name, width, count, given)
                cells = self._fitted(line, cells)
            named_cells = dict(zip(self.columns, map(self._as_typed, self.columns, cells), strict=True))
            yield Row(f"{self.place} {line}", named_cells, line)
        if repeated_headers and not self._has_reported:
            self._has_reported = True
            notify(
                f"Skipped {counted(repeated_headers, 'repeated header')} in {self.name}.", level=logging.INFO
            )

    def first_records(self, count: int) -> list[Record]:
        """Return the first rows as they are, titles and header included, each with its number."""
        return list(islice(self._records(), count))

    def body(self) -> Iterator[tuple[Record, bool]]:
        """Yield the rows below the header as they are, each with whether it follows a blank one."""
        before = None
        for record in self._records():
            if record[0] > self.header_line and record[0] not in self.left_out:
                yield record, before is not None and record[0] > self._line_after(before)
            before = record if record[0] > self.header_line else None

    @abstractmethod
    def _records(self) -> Iterator[Record]:
        """Yield the rows that are not blank, each with the line that it starts on."""

    def _line_after(self, record: Record) -> int:
        return record[0] + 1

    def _as_typed(self, column: str, cell: str) -> str:
        return cell

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        return (cells + [""] * len(self.columns))[: len(self.columns)]

    def _read_header(self) -> None:
        records = list(
            islice((record for record in self._records() if record[0] >= self.header_line), SAMPLE_ROWS)
        )
        if self.header_line and not (records and records[0][0] == self.header_line):
            raise InputError(
                f"{self.name} has no {self.place} {self.header_line}, or it is blank.",
                Fix("Check {}.", HEADER_ROW),
            )
        if not records:
            raise InputError(f"{self.name} is empty.", "It needs a header row and at least one example.")
        if self.has_header:
            self.header_line, self._header = records[0] if self.header_line else self._find_header(records)
        width = max(len(trimmed(cells)) for line, cells in records if line >= self.header_line)
        self.columns = named(self._header[: max(width, len(trimmed(self._header)))] or [""] * width)

    def _is_header(self, cells: list[str]) -> bool:
        names = [name_key(cell.strip('" ')) for cell in cells if cell.strip()]
        return len(names) > 1 and any(name in self._expected for name in names)

    def _find_header(self, records: list[Record]) -> Record:
        """Take the first row that is as wide as the data, unless one soon after is more plainly a header."""
        usual = Counter(len(trimmed(cells)) for _, cells in records).most_common(1)[0][0]
        comments = [record for record in records[:MAX_TITLE_ROWS] if re.match(r"#\s*\S", record[1][0])]
        top = [record for record in records[:MAX_TITLE_ROWS] if record not in comments] or records
        first = next((record for record in top if len(trimmed(record[1])) >= usual), top[0])

        def known_names(record: Record) -> int:
            names = [name_key(cell.strip('" ')) for cell in record[1] if cell.strip()]
            known = sum(name in self._expected for name in names)
            is_plain = known > 1 or known == len(names) == usual or (record is first and len(names) > 1)
            return known if is_plain else 0

        # On a tie the first row stands, since data may well hold words such as "question" and "review".
        best = max([records[0], *top, *comments], key=known_names)
        if not known_names(best):
            best = self._header_below_titles(records) or records[0]
        line, _ = best
        if best is not records[0]:
            notify(
                f"Taking {self.place} {line} of {self.name} as the header, and what is above it as a title.",
                level=logging.INFO,
            )
        return best

    def _header_below_titles(self, records: list[Record]) -> Record | None:
        """Find a header of unknown names under title rows.

        Titles start with one unusual cell, and are all narrower than the header. That has three names which
        the data never repeats, or two if it is not the second line.
        """
        top_line, top = records[0]
        title = _filled(top)
        if len(title) != 1 or name_key(title[0]) in self._expected:
            return None
        usual = Counter(len(trimmed(cells)) for _, cells in records[1:]).most_common(1)
        widest_title = 1
        for position, (line, cells) in enumerate(records[1:-1][:MAX_TITLE_ROWS], 1):
            names = _filled(cells)
            if len(names) <= widest_title or len(trimmed(cells)) < usual[0][0]:
                widest_title = max(widest_title, len(names))
                continue
            is_wide_enough = len(names) >= (2 if line > top_line + 1 else 3)
            data = [row for _, row in records[position + 1 :]]
            return (line, cells) if is_wide_enough and _are_names(cells, data) else None
        return None


def _are_names(header: list[str], data: list[list[str]]) -> bool:
    cells = trimmed(header)
    names = list(dropwhile(lambda cell: not cell.strip(), cells))  # A table need not start at the edge.
    is_repeated = any(name and name == cell for row in data for name, cell in zip(cells, row, strict=False))
    has_letters = all(any(map(str.isalpha, name)) or name.strip() in ("#", "№", "%") for name in names)
    return len(set(names)) == len(names) and has_letters and not is_repeated


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def trimmed(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def named(header: list[str]) -> list[str]:
    """Name each column. One without a name, or with another's, is named for its position."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell.strip() or f"column {position}"
        while name in names:
            name = f"{name} ({position})"
        names[name] = None
    return list(names)
