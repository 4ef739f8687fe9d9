"""Copies a CSV file with columns added. Its own lines stay as they were typed, quotes and spaces included."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import IO, Any

from mentee.data.tables.delimited import DelimitedTable, Spelt, unquoted
from mentee.data.tables.grid import SAMPLE_ROWS
from mentee.data.tables.marks import marked, needs_mark
from mentee.example import field_text

# 1,234 and 1.234 could be either, so they say nothing.
_DECIMAL = re.compile(r"\D{0,4}(?:\d++|\d{1,3}(?:[.,' \u00a0]\d{3})+)([.,])(?:\d\d?|\d{4,}+)\D{0,4}")


class DelimitedCopy:
    def __init__(self, stream: IO[str], table: DelimitedTable, delimiter: str, names: Sequence[str]) -> None:
        self.marks = 0
        """How many cells gained an apostrophe."""
        self._stream, self._table, self._delimiter, self._names = stream, table, delimiter, names
        self._records = table.spelt_records()
        self._needs_quotes = re.compile(f'[{re.escape(delimiter)}"\r\n]')
        self._decimal_mark = _decimal_mark(table)
        self._ending = "\r\n"

    def write(self, line: int, values: Sequence[Any]) -> None:
        """Copy the file as far as the row that starts on this line, and add the values to that."""
        for record in self._records:
            if record.line == line:
                self._put(record, values)
                return
            self._pass(record)
        raise AssertionError(f"Line {line} of {self._table.name} has been passed.")

    def write_rest(self) -> None:
        for record in self._records:
            self._pass(record)

    def _pass(self, record: Spelt) -> None:
        self._put(record, self._names if record.line == self._table.header_line else ())

    def _put(self, record: Spelt, values: Sequence[Any]) -> None:
        cells = list(map(self._theirs, record.cells))
        if values:
            width = len(self._table.columns)
            cells = [*(cells + [""] * width)[:width], *map(self._ours, values)]
        self._ending = record.ending or self._ending
        self._stream.write(self._delimiter.join(cells) + self._ending)

    def _theirs(self, spelt: str) -> str:
        body = spelt.lstrip(" ") if self._table.has_padding else spelt
        padding, text = spelt.removesuffix(body), unquoted(body)
        is_quoted = text != body
        if needs_mark(text, is_ours=False):
            self.marks += 1
            text = f"'{text}"
        must_quote = is_quoted or text.startswith('"') or self._delimiter in text
        return padding + (_quoted(text) if must_quote else text)

    def _ours(self, value: Any) -> str:
        text = field_text(value)
        if isinstance(value, float):
            text = text.replace(".", self._decimal_mark)
        cell = marked(text, is_ours=True)
        self.marks += cell != text
        return _quoted(cell) if self._needs_quotes.search(cell) or cell[:1] == " " else cell


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _decimal_mark(table: DelimitedTable) -> str:
    """Return the mark that most of the table's first fractions have, or else a point."""
    cells = (cell.strip() for row in islice(table.rows(), 10 * SAMPLE_ROWS) for cell in row.cells.values())
    marks = Counter(found[1] for found in map(_DECIMAL.fullmatch, cells) if found)
    return "," if marks[","] > marks["."] else "."
