"""Moves a workbook's references when columns are inserted in one of its sheets, as a spreadsheet does."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from html import unescape
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from openpyxl.utils.cell import column_index_from_string, get_column_letter

from mentee.data.tables.sheet_area import box_of
from mentee.data.tables.table import MAX_COLUMNS

PLACES = ("ref", "sqref", "location", "activeCell", "topLeftCell", "r1", "r2")
"""The attributes that name cells."""
FORMULAS = re.compile(
    r"(?:\w+:)?(?:f|formula\d?|sqref|definedName|(?:calculatedColumn|totalsRow)Formula|Fmla\w+)"
)
"""The elements whose text names cells."""

_CELL, _COLUMN = r"\$?[A-Z]{1,3}\$?\d+", r"\$?[A-Z]{1,3}"
_TOKEN = re.compile(
    r"(?P<sheet>'(?:[^']|'')++'!|(?:\[\d+\])?[\w.]++(?::[\w.]++)?!)?"
    rf"(?P<area>{_CELL}(?::{_CELL})?|{_COLUMN}:{_COLUMN})(?![\w.(\[!])"
    # These count columns, or hold an address as text. So does a range of whole rows.
    r"""|(?P<counting>(?:INDIRECT|OFFSET|ADDRESS|COLUMN|CELL)\(|HYPERLINK\("[#\[]|\$?\d+:\$?\d+)"""
    r"""|"[^"]*"|'[^']*'|\[[^\]]*\]|[\w.]+"""  # Texts and names are passed over whole.
)
_FORMULA_ELEMENT = re.compile(rf"(<{FORMULAS.pattern}(?:\s[^>]*)?(?<!/)>)([^<]+)")
_TAG = re.compile(r"<[^>]+>")
_PLACE = re.compile(rf'(\s(?:{"|".join(PLACES)}|fmla(?:Link|Range))=")([^"]+)')
_SOURCE_SHEET = re.compile(r'\ssheet="([^"]+)"')
# Drawings and notes count their columns from 0.
_ANCHOR = re.compile(r"<((?:\w+:)?from)>.*?</\1>(?:\s*<((?:\w+:)?to)>.*?</\2>)?|<\w+:Column>\d+<", re.S)
_ANCHOR_COLUMN = re.compile(r"(<(?:\w+:)?(?:col|Column)>)(\d+)")
_ANCHOR_ROW = re.compile(r"<(?:\w+:)?row>(\d+)")


@dataclass(frozen=True)
class Insertion:
    sheet: str
    first: int
    """The number of the first column that moves to the right."""
    count: int

    def column(self, number: int) -> int:
        return min(number + self.count, MAX_COLUMNS) if number >= self.first else number

    def formula(self, text: str, is_own: bool) -> str:
        """Move a formula's references. In the sheet's own formulas, those without a sheet's name move too."""

        def letters(found: re.Match[str]) -> str:
            number = column_index_from_string(found[0])
            return found[0] if number > MAX_COLUMNS else str(get_column_letter(self.column(number)))

        def token(found: re.Match[str]) -> str:
            if not self._is_here(found, is_own):
                return found[0]
            return (found["sheet"] or "") + re.sub("[A-Z]+", letters, found["area"])

        return _TOKEN.sub(token, text)

    def part(self, xml: str, is_own: bool) -> str:
        """Move the references in another part. The sheet's own parts are its tables, notes and drawings."""

        def moved(found: re.Match[str], is_own: bool) -> str:
            before = unescape(found[2])
            after = self.formula(before, is_own)
            return found[0] if after == before else found[1] + escape(after, {'"': "&quot;"})

        def tag(found: re.Match[str]) -> str:
            source = _SOURCE_SHEET.search(found[0])  # Of a pivot table.
            is_here = unescape(source[1]) == self.sheet if source else is_own
            return _PLACE.sub(lambda place: moved(place, is_here), found[0])

        xml = _TAG.sub(tag, _FORMULA_ELEMENT.sub(lambda found: moved(found, is_own), xml))
        return _ANCHOR.sub(self._anchor, xml) if is_own else xml

    def misplaced_formula(self, xml: bytes, is_own: bool) -> str | None:
        """Return a formula of this part that could give another result once the columns are in."""
        formulas = _formulas(ElementTree.fromstring(xml), "A1")
        return next((text for text, area in formulas if not self._can_move(text, area, is_own)), None)

    def _can_move(self, text: str, area: str, is_own: bool) -> bool:
        """Whether a formula keeps its meaning. One that holds for an `area` is written for its first cell."""
        boxes = list(map(box_of, area.split()))
        left, right = min(box[0] for box in boxes), max(box[2] for box in boxes)
        for found in _TOKEN.finditer(text):
            if found["counting"] or ":" in (found["sheet"] or ""):  # Of a range of sheets, only one moves.
                return False
            if not self._is_here(found, is_own):
                continue
            corners = re.findall(r"(\$?)([A-Z]+)", found["area"])
            columns = [column_index_from_string(letters) for _, letters in corners]
            relative = [column for column, (sign, _) in zip(columns, corners, strict=True) if not sign]
            if is_own and relative == columns == [left]:  # Each cell refers to its own column.
                continue
            # A range would take in the new columns, or some cells of the area would miss what they refer to.
            reach = max([*columns, *(column + right - left for column in relative)])
            if min(columns) < self.first <= reach or (is_own and relative and left < self.first <= right):
                return False
        return True

    def is_covered(self, drawing: str, header_row: int) -> bool:
        """Whether a chart or a picture beside the table would hide the new columns."""
        for anchor in _ANCHOR.finditer(drawing):
            columns, rows = _ANCHOR_COLUMN.findall(anchor[0]), _ANCHOR_ROW.findall(anchor[0])
            is_above = len(rows) > 1 and int(rows[1]) + 1 < header_row
            if columns and 0 <= int(columns[0][1]) + 1 - self.first < self.count and not is_above:
                return True
        return False

    def _anchor(self, anchor: re.Match[str]) -> str:
        """Move both of its corners or neither, so that nothing is stretched."""
        start = _ANCHOR_COLUMN.search(anchor[0])
        if not start or int(start[2]) + 1 < self.first:
            return anchor[0]
        return _ANCHOR_COLUMN.sub(lambda found: f"{found[1]}{self.column(int(found[2]) + 1) - 1}", anchor[0])

    def _is_here(self, token: re.Match[str], is_own: bool) -> bool:
        """Whether a token names cells of the sheet."""
        return bool(token["area"]) and (
            is_named(token["sheet"][:-1], self.sheet) if token["sheet"] else is_own
        )


def is_named(spelt: str, title: str) -> bool:
    """Whether a sheet's name, as a formula spells it, is this title."""
    return (spelt[1:-1].replace("''", "'") if spelt[0] == "'" else spelt).casefold() == title.casefold()


def _formulas(element: ElementTree.Element, area: str) -> Iterator[tuple[str, str]]:
    """Yield each formula with the cells that share it. Excel's own names, as of a print area, are none."""
    tag = element.tag.rpartition("}")[2]
    area = element.get("sqref") or element.findtext("{*}sqref") or area
    if (
        element.text
        and FORMULAS.fullmatch(tag)
        and tag != "sqref"
        and "_xlnm." not in element.get("name", "")
    ):
        yield element.text, element.get("ref", area)
    for child in element:
        yield from _formulas(child, area)
