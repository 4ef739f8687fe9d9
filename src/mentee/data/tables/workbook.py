"""Excel workbooks. A cell is read as the text that it would be in a CSV file."""

import datetime
import io
import logging
import re
import warnings
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import IO, Any
from xml.parsers.expat import ExpatError

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import range_boundaries
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS, XLSM, XLSX
from openpyxl.xml.functions import iterparse

from mentee.data.tables.archives import check_expansion
from mentee.data.tables.grid import MAX_TITLE_ROWS, Grid, Record, trimmed
from mentee.data.tables.source import Source
from mentee.data.tables.table import check_shape
from mentee.errors import InputError
from mentee.example import field_text
from mentee.messages import Fix, notify, option
from mentee.util.text import excerpt

MAX_ROWS = 1_048_575
MAX_CELL_CHARACTERS = 32_767
_MAX_CELLS = 50_000_000
_MAX_CHARACTERS_FOR_A_BYTE = 1000  # Cells share their texts, so a small workbook can hold a vast amount.
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Excel writes a carriage return, among others, as _x000D_, and the underscore of a typed _x000D_ as _x005F_.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_TO_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")
_SUFFIXES = {XLSX: ".xlsx", XLSM: ".xlsm"}


@dataclass(frozen=True)
class Formatted:
    """A number, a date or a truth value, with the format that its sheet showed it in."""

    value: Any
    number_format: str


class Sheet(Grid):
    place = "row"

    def __init__(
        self,
        source: Source,
        expected: Collection[str],
        sheet: str | None,
        header: bool,
        header_row: int | None,
    ) -> None:
        super().__init__(source.name, expected, header, header_row)
        self.content = source.path.read_bytes()
        """The workbook as it was read, which a later save by the user cannot change."""
        with _opened(self.name, self.content) as reader:
            chosen = self._choose(reader.wb, sheet)
            self._rows, blanks = _read(self.name, len(self.content), chosen)
            self.title: str = chosen.title
            self.part = reader.part_of(self.title)
            self.suffix = reader.suffix
            merged = [
                range_boundaries(area.decode()) for area in _MERGED.findall(reader.archive.read(self.part))
            ]
        if blanks:
            self._refuse_uncalculated(blanks)
        width = max((len(cells) for _, cells in self._rows), default=0)
        self._rows = [(number, cells + [""] * (width - len(cells))) for number, cells in self._rows]
        self._read_header()
        self._fill_down(merged, width)
        if any(
            len(trimmed(cells)) > len(self.columns)
            for number, cells in self._rows
            if number > self.header_line
        ):
            self.columns += [f"column {i + 1}" for i in range(len(self.columns), width)]

    def formatted_cells(self, numbers: Collection[int]) -> dict[int, dict[str, Formatted]]:
        """Return the cells that are not texts, by row and column, for the rows with these numbers."""
        with _opened(self.name, self.content) as reader:
            sheet = reader.wb[self.title]
            sheet.reset_dimensions()
            return {
                number: {
                    column: Formatted(cell.value, cell.number_format)
                    for column, cell in zip(self.columns, row, strict=False)
                    if cell.value is not None and not isinstance(cell.value, str)
                }
                for number, row in enumerate(sheet.iter_rows(), 1)
                if number in numbers
            }

    def _records(self) -> Iterator[Record]:
        return iter(self._rows)

    def _fill_down(self, merged: list[tuple[int, int, int, int]], width: int) -> None:
        """Give a merged cell's value to each of the rows that it stands beside."""
        numbers = [number for number, _ in self._rows]
        done = (0, 0)
        for column, top, _, bottom in sorted(merged):
            start, end = bisect_left(numbers, top), bisect_left(numbers, bottom + 1)
            is_in_body = top > self.header_line and column <= width and numbers[start : start + 1] == [top]
            if is_in_body and (column, top) > done:  # Merges never overlap in a sound file.
                done = (column, bottom)
                for _, cells in self._rows[start + 1 : end]:
                    cells[column - 1] = self._rows[start][1][column - 1]

    def _refuse_uncalculated(self, blanks: set[str]) -> None:
        with _opened(self.name, self.content, values=False) as reader:
            sheet = reader.wb[self.title]
            sheet.reset_dimensions()
            for cell in (cell for row in sheet.iter_rows() for cell in _stored(row)):
                if cell.data_type == "f" and cell.coordinate in blanks:
                    raise InputError(
                        f"{self.name}, cell {cell.coordinate}: the formula has never been calculated.",
                        "Open the workbook in a spreadsheet program and save it.",
                    )

    def _choose(self, book: Any, wanted: str | None) -> Any:
        titles = ", ".join(f"'{sheet.title}'" for sheet in book.worksheets)
        if wanted is not None:
            by_position = book.worksheets[int(wanted) - 1 : int(wanted)] if wanted.isdecimal() else []
            by_name = [sheet for sheet in book.worksheets if sheet.title.casefold() == wanted.casefold()]
            for sheet in (*by_name, *by_position):
                return sheet
            raise InputError(
                f"{self.name} has no sheet '{wanted}'.",
                Fix("Choose {} from: {}.", option("sheet", client="one"), titles),
            )
        starts = {sheet: _start_of(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
        filled = [sheet for sheet, rows in starts.items() if rows]
        if len(filled) <= 1:
            return (filled or book.worksheets)[0]
        named = [sheet for sheet in filled if any(map(self._is_header, starts[sheet]))]
        tables = [sheet for sheet in filled if len(starts[sheet]) > 1]
        likely = named or tables
        if len(likely) != 1:
            raise InputError(
                f"{self.name} has several sheets ({excerpt(titles, 300)}).",
                Fix("Choose one with {}.", option("sheet"), client="Choose one."),
            )
        notify(
            f"Reading the sheet '{likely[0].title}' of {self.name}.",
            Fix("{} chooses another.", option("sheet"), client=""),
            level=logging.INFO,
        )
        return likely[0]


def sheet_titles(source: Source) -> list[str]:
    """Return the titles of the sheets that are not hidden."""
    with _opened(source.name, source.path.read_bytes()) as reader:
        return [sheet.title for sheet in reader.wb.worksheets if sheet.sheet_state == "visible"]


def is_number(value: Any) -> bool:
    """Whether a sheet holds this exactly as a number, or as a truth value."""
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15)


def sheet_text(value: Any) -> str:
    """Return a text as a sheet's XML spells it."""
    escaped = _TO_ESCAPE.sub("_x005F_", _NOT_IN_XML.sub("\ufffd", field_text(value)))
    return escaped.replace("\r", "_x000D_")


def write_sheet(stream: IO[bytes], columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("mentee")
    sheet.freeze_panes = "A2"

    def cell(value: Any) -> Any:
        if value is None or is_number(value):
            return value
        if isinstance(value, Formatted):
            formatted = WriteOnlyCell(sheet, value.value)
            formatted.number_format = value.number_format
            return formatted
        text = WriteOnlyCell(sheet, sheet_text(value))
        text.data_type = "s"  # Never a formula, whatever it starts with.
        return text

    sheet.append(list(map(cell, columns)))
    for row in rows:
        sheet.append([cell(row.get(column)) for column in columns])
    book.save(stream)


class _Reader(ExcelReader):  # type: ignore[misc]
    @property
    def suffix(self) -> str | None:
        """The ending that Excel demands of this workbook's name. A template has None."""
        return next((suffix for kind, suffix in _SUFFIXES.items() if self.package.find(kind)), None)

    def part_of(self, title: str) -> str:
        """Return the name of a sheet's file inside the archive."""
        return str(next(link.target for sheet, link in self.parser.find_sheets() if sheet.name == title))

    def read_strings(self) -> None:
        """Read the workbook's shared strings as they are stored.

        openpyxl's own drops every x005F_, after which a typed _x000D_ looks like a carriage return.
        """
        part = self.package.find(SHARED_STRINGS)
        if part is None:
            return
        with self.archive.open(part.PartName[1:]) as stream:
            for _, node in iterparse(stream):
                if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                    self.shared_strings.append(Text.from_tree(node).content)
                    node.clear()


@contextmanager
def _opened(name: str, content: bytes, values: bool = True) -> Iterator[_Reader]:
    with unpacked(name, content), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About styles and extensions, which are not read.
        reader = _Reader(io.BytesIO(content), read_only=True, data_only=values, keep_links=False)
        reader.read()
        with closing(reader.wb):
            yield reader


@contextmanager
def unpacked(name: str, content: bytes) -> Iterator[zipfile.ZipFile]:
    """Open a workbook's archive, and explain whatever damage shows while its parts are read."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_expansion(name, archive)
            yield archive
    except (
        ExpatError,
        zipfile.BadZipFile,
        zlib.error,
        SyntaxError,  # From either XML parser that openpyxl may use.
        LookupError,
        ValueError,
        TypeError,
        OSError,
        EOFError,
        RuntimeError,
        AttributeError,
    ) as error:
        raise InputError(
            f"{name} is not a whole Excel workbook ({excerpt(error)}).", "Save it again as .xlsx or CSV."
        ) from None


def _start_of(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()
    rows = (_texts(_stored(row)) for row in sheet.iter_rows(max_row=10 * MAX_TITLE_ROWS))
    return list(filter(None, rows))[:MAX_TITLE_ROWS]


def _read(name: str, size: int, sheet: Any) -> tuple[list[Record], set[str]]:
    """Return the rows, and the cells that exist but are empty, as formulas are until they are calculated."""
    sheet.reset_dimensions()  # Programs state them wrongly, and rows beyond them would be lost.
    blanks: set[str] = set()
    records: list[Record] = []
    cells_seen = filled = width = characters = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells_seen += len(row)
        if number > MAX_ROWS + 1 or cells_seen > _MAX_CELLS:
            raise InputError(
                f"{name} has over {_MAX_CELLS:,} cells.", "Delete stray ones, or save it as CSV."
            )
        stored = _stored(row)
        blanks.update(cell.coordinate for cell in stored if cell.value is None and cell.data_type == "n")
        if cells := _texts(stored):
            records.append((number, cells))
            filled, width = filled + len(cells) - cells.count(""), max(width, len(cells))
            check_shape(name, width, len(records), filled)
            characters += sum(map(len, cells))
        if characters > _MAX_CHARACTERS_FOR_A_BYTE * size:
            raise InputError(
                f"The text in {name} is over {_MAX_CHARACTERS_FOR_A_BYTE:,} times its size.",
                "Delete the long texts that its rows repeat, or save it as CSV.",
            )
    return records, blanks


def _stored(row: Sequence[Any]) -> list[Any]:
    """Return the cells that the file has, without those that openpyxl puts between them."""
    return [cell for cell in row if cell is not EMPTY_CELL]


def _texts(stored: list[Any]) -> list[str]:
    texts = {cell.column: text for cell in stored if (text := _text(cell))}
    row = [""] * max(texts, default=0)
    for column, text in texts.items():
        row[column - 1] = text
    return trimmed(row)


def _text(cell: Any) -> str:
    value = None if cell.data_type == "e" else cell.value  # Such as #N/A: a gap, not a text.
    if value is None or isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value or "")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        has_leading_zeros = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(cell.number_format) if has_leading_zeros else 0)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return f"{value:.15g}" if isinstance(value, float) else str(value)
