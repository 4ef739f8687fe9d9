"""Finds where a table ends in a sheet that holds more: a table at its side, or notes across it."""

import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from mentee.data.tables.table import MAX_COLUMNS
from mentee.data.tables.workbook import MAX_ROWS, Sheet, unpacked

Attributes = dict[str, str]
Box = tuple[int, int, int, int]
"""The first column, first row, last column and last row of a range, counted from 1."""


@dataclass(frozen=True)
class Area:
    left: int
    right: int
    """The numbers of the table's first and last columns."""
    room: int
    """How many columns to its right are free, if one is left blank before whatever comes next."""
    others: frozenset[int]
    """The numbers of the rows below its header that are not its own."""


def area_of(sheet: Sheet, inputs: Sequence[str]) -> Area:
    """Find the table that has these columns."""
    survey, rows = _surveyed(sheet), list(sheet.rows())
    # Cells that are merged in the header or in most rows are columns. Any other wide one is a note.
    spans = Counter((left, right) for left, _, right, _ in survey.merges)
    regular = {(left, right) for left, top, right, _ in survey.merges if top <= sheet.header_line}
    regular |= {span for span, times in spans.items() if times > len(rows) / 2}
    used = survey.columns.union(*(range(left, right + 1) for left, right in regular))
    places = [place for place, name in enumerate(sheet.columns, 1) if name in inputs]
    left, right = _edges(survey, used, min(places, default=1), max(places, default=len(sheet.columns)))
    notes = {
        top
        for first, top, last, _ in survey.merges
        if first <= left < right <= last and last - first > 1 and (first, last) not in regular
    }
    # No answer may land in a merged cell.
    merged = (last for first, top, last, _ in survey.merges if left <= first <= right and top not in notes)
    right = max([right, *merged])
    names = sheet.columns[left - 1 : right]
    beside = {row.number or 0 for row in rows if not any(row.cells[name].strip() for name in names)}
    totals = {box[3] for box, has_totals in survey.tables.items() if has_totals and box[::2] == (left, right)}
    others = frozenset({row.number or 0 for row in rows} & (notes | beside | totals))
    beyond = [column for column in (*used, *(first for first, _ in spans)) if column > right]
    room = min(beyond, default=MAX_COLUMNS + 2) - right - 2
    return Area(left, right, room, others)


def linked_parts(archive: zipfile.ZipFile, part: str, kind: str | None = None) -> list[str]:
    """Return the names of the files in the archive that a part links to, or of those of one kind."""
    links, names = get_rels_path(part), archive.namelist()
    found = get_dependents(archive, links) if links in names else []
    return [
        link.target for link in found if link.target in names and kind in (None, link.Type.split("/")[-1])
    ]


def box_of(area: str) -> Box:
    left, top, right, bottom = range_boundaries(area)
    return left or 1, top or 1, right or MAX_COLUMNS, bottom or MAX_ROWS + 1


class SheetParser:
    """Follows a sheet's XML. Names keep their prefixes, since Excel refers to those in attributes."""

    def __init__(self) -> None:
        self.row = self.column = 0
        self.prefix = ""

    def read(self, stream: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text, parser.buffer_size = True, 1 << 20
        parser.StartElementHandler = self._count_and_start
        parser.EndElementHandler = self.end
        parser.CharacterDataHandler = self.text
        with stream:
            parser.Parse(stream.read(), True)  # In one piece, so that no formula comes in two.

    def start(self, name: str, attributes: Attributes) -> None:
        pass

    def end(self, name: str) -> None:
        pass

    def text(self, text: str) -> None:
        pass

    def tag(self, name: str) -> str:
        """Return an element's name without the sheet's own prefix."""
        return name.removeprefix(self.prefix)

    def _count_and_start(self, name: str, attributes: Attributes) -> None:
        """Track the current row and column. One that does not say where it is follows the one before it."""
        place = attributes.get("r")
        if name.rpartition(":")[2] == "worksheet":
            self.prefix = name.removesuffix("worksheet")
        elif self.tag(name) == "row":
            self.row = int(float(place)) if place else self.row + 1
            self.column = 0
        elif self.tag(name) == "c":
            self.column = coordinate_to_tuple(place)[1] if place else self.column + 1
        self.start(name, attributes)


class _Survey(SheetParser):
    """Gathers what lies from the header down."""

    def __init__(self, header_row: int) -> None:
        super().__init__()
        self.columns: set[int] = set()
        """Those that are in use. Cells with only a format are not."""
        self.tables: dict[Box, bool] = {}
        """Each Excel table, and whether it ends in totals."""
        self.filters: list[Box] = []
        self.merges: list[Box] = []
        self.header_row = header_row

    def start(self, name: str, attributes: Attributes) -> None:
        tag = self.tag(name)
        if tag in ("v", "is", "f") and self.row >= self.header_row:
            self.columns.add(self.column)
        elif tag == "autoFilter" and "ref" in attributes:
            self.filters.append(box_of(attributes["ref"]))
        elif tag == "mergeCell" and (box := box_of(attributes["ref"]))[3] >= self.header_row:
            self.merges.append(box)


def _surveyed(sheet: Sheet) -> _Survey:
    survey = _Survey(sheet.header_line)
    with unpacked(sheet.name, sheet.content) as archive:
        survey.read(archive.open(sheet.part))
        for part in linked_parts(archive, sheet.part, "table"):
            table = ElementTree.fromstring(archive.read(part)).attrib
            survey.tables[box_of(table["ref"])] = table.get("totalsRowCount", "0") != "0"
    return survey


def _edges(survey: _Survey, used: set[int], left: int, right: int) -> tuple[int, int]:
    """Widen these columns to their Excel table, or else over their filter and up to a blank column."""

    def holds_them(box: Box) -> bool:
        return box[0] <= left and right <= box[2] and box[1] <= survey.header_row + 1 <= box[3]

    if table := next(filter(holds_them, survey.tables), None):
        return table[0], table[2]
    if filtered := next(filter(holds_them, survey.filters), None):
        left, right = filtered[0], max([right, *(column for column in used if column <= filtered[2])])
    used = used - {edge for first, _, last, _ in survey.tables for edge in (first, last)}
    while left - 1 in used:
        left -= 1
    while right + 1 in used:
        right += 1
    return left, right
