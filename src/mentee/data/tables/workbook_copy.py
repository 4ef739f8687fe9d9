"""Copies a workbook, with columns added to one of its sheets.

openpyxl would lose charts, pictures and the saved results of formulas. So the sheet's XML is extended as it
streams past, and the other parts of the archive are copied byte for byte, unless they name cells that move.
"""

import io
import logging
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import unescape
from typing import IO, Any
from xml.dom import minidom
from xml.sax.saxutils import escape, quoteattr

from openpyxl.utils.cell import absolute_coordinate, get_column_letter
from openpyxl.xml.constants import ARC_CONTENT_TYPES, ARC_WORKBOOK, XLSM, XLSX, XLTM, XLTX

from mentee.data.tables.sheet_area import Area, Attributes, SheetParser, box_of, linked_parts
from mentee.data.tables.sheet_references import FORMULAS, PLACES, Insertion, is_named
from mentee.data.tables.table import MAX_COLUMNS
from mentee.data.tables.workbook import Sheet, is_number, sheet_text, unpacked
from mentee.errors import InputError
from mentee.messages import notify
from mentee.util.text import excerpt

_COLUMN_WIDTH = "16"
_MAIN_TYPE = re.compile("|".join(map(re.escape, (XLSM, XLTM, XLTX))))
_MACROS = "vbaProject|vbaData"
# The order in which cells are calculated. Excel makes it anew if it is missing, and complains if it is stale.
_CHAIN = "calcChain"
_FILTER_NAME = re.compile(r'(name="_xlnm._FilterDatabase"[^>]*>([^<]+)!)([$A-Z\d:]+)')


@dataclass(frozen=True)
class _Addition:
    names: Sequence[str]
    rows: Mapping[int, Sequence[Any]]
    """The new cells, by the number of their row. The header's are among them."""
    header_row: int
    left: int
    """The number of the table's first column."""
    first: int
    """The number of the first new column."""
    insertion: Insertion | None
    """What makes room for them, if there is none."""

    @property
    def last(self) -> int:
        return self.first + len(self.names) - 1

    def moved(self, column: int) -> int:
        return self.insertion.column(column) if self.insertion else column

    def widened(self, area: str) -> str:
        """Extend a filter of the table over the new columns, or sorting would leave them behind."""
        left, top, right, bottom = box_of(area)
        if top != self.header_row or left >= self.first or not self.left <= right < self.last:
            return area
        return f"{get_column_letter(left)}{top}:{get_column_letter(self.last)}{bottom}"


class WorkbookCopy:
    """Gathers the new cells, to write the workbook at the end. What would fail then is refused now."""

    def __init__(self, sheet: Sheet, area: Area, names: Sequence[str], suffix: str) -> None:
        if suffix == ".xlsm" and sheet.suffix != suffix:
            raise InputError("Only a workbook with macros is written as .xlsm.", "End the name in .xlsx.")
        if max(area.right, len(sheet.columns)) + len(names) > MAX_COLUMNS:
            raise InputError(f"{sheet.name} has no room for more columns.", "Write a .csv file instead.")
        self._sheet, self._keeps_macros = sheet, suffix == ".xlsm"
        self._rows: dict[int, Sequence[Any]] = {sheet.header_line: names} if sheet.has_header else {}
        with unpacked(sheet.name, sheet.content) as archive:
            insertion = self._insertion(archive, area, len(names))
        self._addition = _Addition(names, self._rows, sheet.header_line, area.left, area.right + 1, insertion)

    def add(self, row: int, values: Sequence[Any]) -> None:
        self._rows[row] = values

    def save(self, stream: IO[bytes]) -> None:
        sheet, addition = self._sheet, self._addition
        with (
            zipfile.ZipFile(io.BytesIO(sheet.content)) as original,
            zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as copy,
        ):
            unwanted = [*([] if self._keeps_macros else [_MACROS]), *([_CHAIN] if addition.insertion else [])]
            left_out = "|".join(unwanted) or "(?!)"
            own, tables = linked_parts(original, sheet.part), linked_parts(original, sheet.part, "table")
            for part in dict.fromkeys(original.namelist()):
                if re.search(left_out, part):
                    continue
                with original.open(part) as old, copy.open(part, "w") as new:
                    if part == sheet.part:
                        with io.TextIOWrapper(new, "utf-8", newline="") as text:
                            _Extender(text, addition).read(old)
                    elif part.endswith((".xml", ".vml", ".rels")):
                        xml = old.read().decode(errors="surrogateescape")
                        if part == ARC_CONTENT_TYPES or part.endswith(".rels"):
                            xml = self._listing(xml, left_out)
                        elif addition.insertion:
                            xml = addition.insertion.part(xml, part in own)
                        xml = self._with_wider_filter(xml) if part == ARC_WORKBOOK else xml
                        data = xml.encode(errors="surrogateescape")
                        new.write(_widened_table(data, addition) if part in tables else data)
                    else:
                        shutil.copyfileobj(old, new)
        if sheet.suffix == ".xlsm" and not self._keeps_macros:
            notify(
                "An .xlsx file holds no macros.", "To keep them, end the name in .xlsm.", level=logging.INFO
            )

    def _insertion(self, archive: zipfile.ZipFile, area: Area, count: int) -> Insertion | None:
        """Make room if something is in the way, unless that could change what the workbook works out."""
        sheet = self._sheet
        insertion = Insertion(sheet.title, area.right + 1, count)
        drawings = (
            archive.read(part).decode(errors="replace")
            for part in linked_parts(archive, sheet.part, "drawing")
        )
        if area.room >= count and not any(insertion.is_covered(one, sheet.header_line) for one in drawings):
            return None
        obstacle = next(self._obstacles(archive, insertion), None)
        if obstacle and area.room < count:
            raise InputError(
                f"{sheet.name} has no room for {count} columns after column {get_column_letter(area.right)}, "
                f"and to insert them could break {obstacle}.",
                "Move what stands beside the table further to the right, or write a .csv file.",
            )
        return None if obstacle else insertion

    def _obstacles(self, archive: zipfile.ZipFile, insertion: Insertion) -> Iterator[str]:
        own = {self._sheet.part, *linked_parts(archive, self._sheet.part)}
        for part in archive.namelist():
            if self._keeps_macros and re.search(_MACROS, part):
                yield "its macros"
            is_xml = part.startswith("xl/") and part.endswith(".xml")
            if is_xml and (formula := insertion.misplaced_formula(archive.read(part), part in own)):
                yield f"the formula '{excerpt(formula)}'"

    def _with_wider_filter(self, xml: str) -> str:
        """Widen the hidden name of the sheet's filter too. LibreOffice goes by that."""

        def widened(found: re.Match[str]) -> str:
            is_own = is_named(unescape(found[2]), self._sheet.title)
            return found[1] + absolute_coordinate(self._addition.widened(found[3])) if is_own else found[0]

        return _FILTER_NAME.sub(widened, xml)

    def _listing(self, xml: str, left_out: str) -> str:
        """Return a list of parts without those left out, and with the type that the new name demands."""
        text = re.sub(
            r"<((?:\w+:)?(?:Default|Override|Relationship))\s[^>]*>(?:\s*</\1>)?",
            lambda entry: "" if re.search(left_out, entry[0]) and "External" not in entry[0] else entry[0],
            xml,
        )
        return text if self._keeps_macros else _MAIN_TYPE.sub(XLSX, text)


class _Extender(SheetParser):
    """Writes the sheet out again, with the new cells in inserted columns or in place of empty ones."""

    def __init__(self, output: IO[str], addition: _Addition) -> None:
        super().__init__()
        self._output, self._addition = output, addition
        self._due: Sequence[Any] = ()
        self._style: str | None = None
        self._widths: list[Attributes] = []
        self._left_out: str | None = None
        self._is_formula = False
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
        self._move(name, attributes)
        if tag == "c":
            self._start_cell(attributes)
        elif tag == "row":
            self._due, self._style = addition.rows.get(self.row, ()), None
            attributes.pop("spans", None)
        elif tag == "sheetData":
            self._write_widths()
        elif tag == "dimension":
            _, _, right, bottom = box_of(attributes["ref"])
            corner = get_column_letter(max(right, addition.last))
            attributes["ref"] = f"A1:{corner}{max([bottom, *addition.rows])}"
        elif tag == "autoFilter" and "ref" in attributes:
            attributes["ref"] = addition.widened(attributes["ref"])
        self._output.write(_opening(name, attributes))

    def end(self, name: str) -> None:
        self._is_formula = False
        if self._left_out:
            if name == self._left_out:
                self._left_out = None
            return
        if self.tag(name) == "row":
            self._write_cells()
        self._output.write(f"</{name}>")

    def text(self, text: str) -> None:
        if self._is_formula and self._addition.insertion:
            text = self._addition.insertion.formula(text, is_own=True)
        if not self._left_out:
            self._output.write(escape(text, {"\r": "&#13;"}))

    @property
    def _is_replaced(self) -> bool:
        addition = self._addition
        if addition.insertion:
            # It has only a format, and no place is left for it.
            return self.column + len(addition.names) > MAX_COLUMNS
        return self.row in addition.rows and addition.first <= self.column <= addition.last

    def _move(self, name: str, attributes: Attributes) -> None:
        if insertion := self._addition.insertion:
            self._is_formula = bool(FORMULAS.fullmatch(name))
            for key in attributes.keys() & PLACES:
                attributes[key] = insertion.formula(attributes[key], is_own=True)

    def _start_cell(self, attributes: Attributes) -> None:
        column = self._addition.moved(self.column)
        attributes["r"] = f"{get_column_letter(column)}{self.row}"
        if column > self._addition.last:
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
            low, high = (self._addition.moved(int(old[end])) for end in ("min", "max"))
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


def _widened_table(xml: bytes, addition: _Addition) -> bytes:
    """Add the new columns to an Excel table and its filter. One that a query fills is left alone."""
    document = minidom.parseString(xml)
    table = document.documentElement
    assert table
    area = addition.widened(table.getAttribute("ref"))
    is_plain = not table.hasAttribute("tableType") and table.getAttribute("headerRowCount") != "0"
    is_beside = box_of(table.getAttribute("ref"))[2] == addition.first - 1
    if area == table.getAttribute("ref") or not (is_plain and is_beside):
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
