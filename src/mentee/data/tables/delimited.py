"""CSV and its relatives."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, count, islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

from mentee.data.tables.grid import MAX_TITLE_ROWS, SAMPLE_ROWS, Grid, Record, trimmed
from mentee.data.tables.marks import answer_columns, unmarked
from mentee.data.tables.source import MAX_ROW_CHARACTERS, Source
from mentee.data.tables.table import MAX_COLUMNS, check_shape
from mentee.errors import InputError
from mentee.messages import Fix, Term
from mentee.util.text import name_key

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = ",\t;|"
_SAMPLE_CHARACTERS = 200_000
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Spelt(NamedTuple):
    """A record as its file has it: the cells keep their quotes and spaces."""

    line: int
    cells: list[str]
    ending: str


class DelimitedTable(Grid):
    def __init__(
        self,
        source: Source,
        expected: Collection[str],
        delimiter: str | None,
        header: bool,
        header_row: int | None,
    ) -> None:
        super().__init__(source.name, expected, header, header_row)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
        self.source = source
        stated = re.fullmatch(r'"?sep=(.)"?[\r\n]+', next(source.lines(), ""))  # Excel's own hint.
        self._skipped_lines = header_row - 1 if header_row else int(bool(stated))
        lines = islice(source.lines(), self._skipped_lines, self._skipped_lines + SAMPLE_ROWS)
        sample = [line[:_SAMPLE_CHARACTERS] for line in lines]
        hinted = stated[1] if stated else None
        self.delimiter = _checked(delimiter) or hinted or self._guess_delimiter(sample)
        self.has_padding = bool(sample) and f"{self.delimiter} " in sample[0] and self.delimiter != " "
        self._is_line_by_line = self.delimiter == "\t" and not self._has_csv_quoting()
        self._read_header()
        self._answers = answer_columns(self.columns)

    def spelt_records(self) -> Iterator[Spelt]:
        """Yield every record of the file, with its titles and blank lines."""
        delimiter, padding = re.escape(self.delimiter), " *" if self.has_padding else ""
        quoted = rf'{padding}"(?:[^"]++|"")*+"(?={delimiter}|\Z)|' if not self._is_line_by_line else ""
        cell = re.compile(rf"{delimiter}({quoted}[^{delimiter}]*)")
        lines, ahead = self.source.lines(), self.source.lines()
        ends: Iterable[int] = count(1)
        if not self._is_line_by_line:
            reader = self._reader(islice(ahead, self._skipped_lines, None))
            ends = chain(
                range(1, self._skipped_lines + 1), (self._skipped_lines + reader.line_num for _ in reader)
            )
        for last, end in pairwise(chain([0], ends)):
            text = "".join(islice(lines, end - last))
            if not text:
                return
            body = text.rstrip("\r\n")
            yield Spelt(last + 1, cell.findall(self.delimiter + body), text[len(body) :])

    def _as_typed(self, column: str, cell: str) -> str:
        return unmarked(cell, column in self._answers) if cell[:1] == "'" else cell

    def _reader(self, lines: Iterable[str]) -> "Reader":
        return csv.reader(lines, delimiter=self.delimiter, strict=True, skipinitialspace=self.has_padding)

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        width = len(self.columns)
        # A cell that starts with a space, in a row with a cell too many, is the rest of a sentence.
        is_shifted = len(cells) > max(width, len(self._header)) and any(
            cell[:1] == " " and cell.strip() for cell in cells[1:]
        )
        if len(trimmed(cells)) <= width and not is_shifted:
            return super()._fitted(line, cells)
        raise self.source.error(
            line,
            f"the row has {len(cells)} cells and the header has {width}",
            Fix(
                "Put text that holds {} in double quotes, or {}.",
                repr(self.delimiter),
                Term(
                    "give header_row= or delimiter=",
                    "give --header-row or --delimiter",
                    "choose another header row",
                ),
            ),
        )

    def _line_after(self, record: Record) -> int:
        line, cells = record
        return line + len(f"{self.delimiter.join(cells)}.".encode().splitlines())

    def _records(self) -> Iterator[Record]:
        for line, cells in self._split_lines():
            if len(cells) > MAX_COLUMNS:
                check_shape(f"{self.name}, line {line},", len(cells))
            yield line, cells

    def _split_lines(self) -> Iterator[Record]:
        lines = islice(self.source.lines(), self._skipped_lines, None)
        if self._is_line_by_line:
            split = ([unquoted(cell) for cell in line.rstrip("\r\n").split("\t")] for line in lines)
            yield from (record for record in enumerate(split, self._skipped_lines + 1) if trimmed(record[1]))
            return
        reader = self._reader(lines)
        line = self._skipped_lines + 1
        try:
            for cells in reader:
                if cells == [""] or "".join(cells).strip(" \t\r\n\x1a"):  # The first is a lone "".
                    yield line, cells
                line = self._skipped_lines + reader.line_num + 1
        except csv.Error as error:
            problem = f"a quoted cell does not end properly ({error})"
            raise self.source.error(line, problem, 'Close it, and write a " inside it as "".') from None

    def _has_csv_quoting(self) -> bool:
        """Whether tab-separated cells are quoted as in CSV.

        In many tab-separated files a quote is just text, and pairing two of them would swallow rows.
        """
        tabs = next(filter(None, (line.count("\t") for line in self.source.lines())), 0)
        try:
            for cells in csv.reader(self.source.lines(), delimiter="\t", strict=True):
                lines = "\t".join(cells).splitlines()
                if tabs and sum(line.count("\t") >= tabs for line in lines) > 1:
                    return False
        except csv.Error:
            return False
        return True

    def _guess_delimiter(self, sample: list[str]) -> str:
        first = next((line for line in sample if line.strip()), "")
        if name_key(first.strip().strip('"')) in self._expected:
            # One column: whatever its texts hold, they are not to be split.
            return "\t"

        def plausibility(delimiter: str) -> tuple[bool, float, bool, int]:
            rows: list[list[str]] = []
            quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
            with suppress(csv.Error):
                rows += filter(None, csv.reader(sample, delimiter=delimiter, quoting=quoting))  # type: ignore[arg-type]
            width, agreeing = max(
                Counter(map(len, rows)).items(), key=lambda item: (item[0] > 1, item[1]), default=(0, 0)
            )
            is_named = any(self._is_header(row) for row in rows[:MAX_TITLE_ROWS])
            is_stated = self.source.suffix == ".tsv" and delimiter == "\t"
            is_split = width > 1 and (is_named or agreeing > len(rows) / 2 or len(rows[0]) > 1)
            return (
                is_named,
                agreeing / len(rows) if is_split else 0.0,
                is_stated or (delimiter == "\t" and not is_split),
                # A decimal comma in every row splits as evenly as the semicolons do, but into fewer cells.
                max((len(trimmed(row)) for row in rows if len(row) == width), default=0),
            )

        return max(_DELIMITERS, key=plausibility)


def _checked(delimiter: str | None) -> str | None:
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"{delimiter!r} is no delimiter.", "Give one character, or 'tab'.")
    return delimiter


def unquoted(cell: str) -> str:
    quoted = cell.startswith('"') and _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell
