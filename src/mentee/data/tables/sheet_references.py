"""Moves a workbook's references when columns are inserted in one of its sheets, as a spreadsheet does."""

import re
from dataclasses import dataclass
from html import unescape
from xml.sax.saxutils import escape

from openpyxl.utils.cell import column_index_from_string, get_column_letter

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
            sheet = found["sheet"] or ""
            if not (found["area"] and (self._is_named(sheet[:-1]) if sheet else is_own)):
                return found[0]
            return sheet + re.sub("[A-Z]+", letters, found["area"])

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

    def _is_named(self, name: str) -> bool:
        return (name[1:-1].replace("''", "'") if name[0] == "'" else name).casefold() == self.sheet.casefold()
