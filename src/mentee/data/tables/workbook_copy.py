"""Copies a workbook, with columns added to one of its sheets.

openpyxl would lose charts, pictures and the saved results of formulas. So the sheet's XML is extended as it
streams past, and the other parts of the archive are copied byte for byte.
"""

import io
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any
from xml.dom import minidom
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries

from mentee.data.tables.workbook import Sheet, is_number, sheet_text
from mentee.errors import InputError

Attributes = dict[str, str]

_MAX_COLUMNS = 16_384
_COLUMN_WIDTH = "16"


@dataclass(frozen=True)
class _Addition:
    names: Sequence[str]
    rows: Mapping[int, Sequence[Any]]
    """The new cells, by the number of their row. The header's are among them."""
    header_row: int
    first: int
    """The number of the first new column."""

    @property
    def last(self) -> int:
        return self.first + len(self.names) - 1

    def widened(self, area: str) -> str:
        """Extend an area that ends beside the new columns over them, or sorting would leave them behind."""
        left, top, right, bottom = range_boundaries(area)
        if top != self.header_row or right != self.first - 1:
            return area
        return f"{get_column_letter(left)}{top}:{get_column_letter(self.last)}{bottom}"


def write_copy(
    stream: IO[bytes], sheet: Sheet, names: Sequence[str], rows: Mapping[int, Sequence[Any]]
) -> None:
    """Write the sheet's workbook with new columns. `rows` holds their cells, by the number of the row."""
    with (
        zipfile.ZipFile(io.BytesIO(sheet.content)) as original,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        survey = _Survey(sheet.header_line)
        survey.read(original.open(sheet.part))
        header = {sheet.header_line: names} if sheet.has_header else {}
        addition = _Addition(names, {**header, **rows}, sheet.header_line, survey.last_column + 1)
        if addition.last > _MAX_COLUMNS:
            raise InputError(f"{sheet.name} has no room for more columns.", "Write a .csv file instead.")
        tables = _table_parts(original, sheet.part)
        for part in dict.fromkeys(original.namelist()):
            with original.open(part) as old, copy.open(part, "w") as new:
                if part == sheet.part:
                    with io.TextIOWrapper(new, "utf-8", newline="") as text:
                        _Extender(text, addition).read(old)
                elif part in tables:
                    new.write(_widened_table(old.read(), addition))
                else:
                    shutil.copyfileobj(old, new)


class _SheetParser:
    """Follows a sheet's XML. Names keep their prefixes, since Excel refers to those in attributes."""

    def __init__(self) -> None:
        self.row = self.column = 0
        self.prefix = ""

    def read(self, stream: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._count_and_start
        parser.EndElementHandler = self.end
        parser.CharacterDataHandler = self.text
        with stream:
            parser.ParseFile(stream)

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


class _Survey(_SheetParser):
    """Finds the last column that is in use from the header down. Cells with only a format are not."""

    def __init__(self, header_row: int) -> None:
        super().__init__()
        self.last_column = 0
        self._header_row = header_row

    def start(self, name: str, attributes: Attributes) -> None:
        if self.tag(name) in ("v", "is", "f") and self.row >= self._header_row:
            self.last_column = max(self.last_column, self.column)
        elif self.tag(name) == "mergeCell":
            _, _, right, bottom = range_boundaries(attributes["ref"])
            if right and bottom and bottom >= self._header_row:
                self.last_column = max(self.last_column, right)


class _Extender(_SheetParser):
    """Writes the sheet out again, with the new cells in place of any empty ones."""

    def __init__(self, output: IO[str], addition: _Addition) -> None:
        super().__init__()
        self._output, self._addition = output, addition
        self._due: Sequence[Any] = ()
        self._style: str | None = None
        self._widths: list[Attributes] = []
        self._left_out: str | None = None
        output.write('<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n')

    def start(self, name: str, attributes: Attributes) -> None:
        addition, tag = self._addition, self.tag(name)
        if tag == "col":
            self._widths.append(attributes)
        if self._left_out:
            return
        if tag == "cols" or (tag == "c" and self._is_replaced):
            self._left_out = name
            return
        if tag == "c":
            self._start_cell(attributes)
        elif tag == "row":
            self._due, self._style = addition.rows.get(self.row, ()), None
            attributes.pop("spans", None)
        elif tag == "sheetData":
            self._write_widths()
        elif tag == "dimension":
            _, _, right, bottom = range_boundaries(attributes["ref"])
            corner = get_column_letter(max(right or 0, addition.last))
            attributes["ref"] = f"A1:{corner}{max([bottom or 1, *addition.rows])}"
        elif tag == "autoFilter" and "ref" in attributes:
            attributes["ref"] = addition.widened(attributes["ref"])
        self._output.write(_opening(name, attributes))

    def end(self, name: str) -> None:
        if self._left_out:
            if name == self._left_out:
                self._left_out = None
            return
        if self.tag(name) == "row":
            self._write_cells()
        self._output.write(f"</{name}>")

    def text(self, text: str) -> None:
        if not self._left_out:
            self._output.write(escape(text, {"\r": "&#13;"}))

    @property
    def _is_replaced(self) -> bool:
        addition = self._addition
        return self.row in addition.rows and addition.first <= self.column <= addition.last

    def _start_cell(self, attributes: Attributes) -> None:
        attributes.setdefault("r", f"{get_column_letter(self.column)}{self.row}")
        if self.column > self._addition.last:
            self._write_cells()
        elif self.row == self._addition.header_row:  # The new names look like the one beside them.
            self._style = attributes.get("s")

    def _write_cells(self) -> None:
        for column, value in enumerate(self._due, self._addition.first):
            if value is None:
                continue
            attributes = {"r": f"{get_column_letter(column)}{self.row}"}
            if self._style:
                attributes["s"] = self._style
            if is_number(value):
                content = self._element("v", {}, repr(value + 0))
                attributes["t"] = "b" if isinstance(value, bool) else "n"
            else:  # Never a formula, whatever it starts with.
                text = self._element("t", {"xml:space": "preserve"}, escape(sheet_text(value)))
                content = self._element("is", {}, text)
                attributes["t"] = "inlineStr"
            self._output.write(self._element("c", attributes, content))
        self._due = ()

    def _write_widths(self) -> None:
        """Write the columns' widths. The new ones are shown even if all beyond the table are hidden."""
        first, last = self._addition.first, self._addition.last
        spans = [(first, last, {"width": _COLUMN_WIDTH, "customWidth": "1"})]
        for old in self._widths:
            low, high = int(old["min"]), int(old["max"])
            spans += [(low, min(high, first - 1), old), (max(low, last + 1), high, old)]
        widths = (
            self._element("col", attributes | {"min": str(low), "max": str(high)}, "")
            for low, high, attributes in sorted(spans, key=lambda span: span[0])
            if low <= high
        )
        self._output.write(self._element("cols", {}, "".join(widths)))

    def _element(self, tag: str, attributes: Attributes, content: str) -> str:
        name = self.prefix + tag
        return f"{_opening(name, attributes)}{content}</{name}>"


def _opening(name: str, attributes: Attributes) -> str:
    written = "".join(f" {key}={quoteattr(value)}" for key, value in attributes.items())
    return f"<{name}{written}>"


def _table_parts(archive: zipfile.ZipFile, sheet_part: str) -> list[str]:
    links = get_rels_path(sheet_part)
    if links not in archive.namelist():
        return []
    return [link.target for link in get_dependents(archive, links) if link.Type.endswith("/table")]


def _widened_table(xml: bytes, addition: _Addition) -> bytes:
    """Add the new columns to an Excel table and its filter. One that a query fills is left alone."""
    document = minidom.parseString(xml)
    table = document.documentElement
    assert table
    area = addition.widened(table.getAttribute("ref"))
    is_plain = not table.hasAttribute("tableType") and table.getAttribute("headerRowCount") != "0"
    if area == table.getAttribute("ref") or not is_plain:
        return xml
    for element in (table, *table.getElementsByTagNameNS("*", "autoFilter")):
        element.setAttribute("ref", addition.widened(element.getAttribute("ref")))
    (listing,) = table.getElementsByTagNameNS("*", "tableColumns")
    columns = listing.getElementsByTagNameNS("*", "tableColumn")
    last_id = max(int(column.getAttribute("id")) for column in columns)
    for id, name in enumerate(addition.names, last_id + 1):
        column = document.createElement(columns[0].tagName)
        column.setAttribute("id", str(id))
        column.setAttribute("name", sheet_text(name))
        listing.appendChild(column)
    listing.setAttribute("count", str(len(columns) + len(addition.names)))
    return document.toxml("utf-8")
