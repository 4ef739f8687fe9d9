"""The headings, paragraphs and table rows of a document that Docling has read."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import PurePath

from docling.datamodel.base_models import InputFormat
from docling.datamodel.document import InputDocument
from docling_core.types.doc.common.content_layer import ContentLayer
from docling_core.types.doc.document import DoclingDocument
from docling_core.types.doc.items.group import InlineGroup
from docling_core.types.doc.items.node import NodeItem
from docling_core.types.doc.items.table.table import TableItem
from docling_core.types.doc.items.table.table_data import RichTableCell, TableCell
from docling_core.types.doc.items.text import ListItem, SectionHeaderItem, TextItem, TitleItem

from mentee.data.documents.marks import spelled_out
from mentee.data.documents.outline import Block, Heading, table_rows

# Furniture is headers, footers and footnotes. Comments and hidden text are in other layers.
_SHOWN = {ContentLayer.BODY, ContentLayer.FURNITURE}


def described(file_format: InputFormat) -> InputDocument:
    """Return the least that a backend must be told of its input."""
    return InputDocument.model_construct(file=PurePath("document"), document_hash="0", format=file_format)


class Structure:
    def __init__(self, document: DoclingDocument, knows_headers: bool) -> None:
        """Unless Docling `knows_headers`, only a table's rows in bold are taken for its header."""
        self._document, self._knows_headers = document, knows_headers

    def blocks(self, node: NodeItem) -> Iterator[Block]:
        children = [child.resolve(self._document) for child in node.children]
        if isinstance(node, TableItem):
            yield from self._table(node)
            return
        text = node.text if isinstance(node, TextItem) else ""
        if isinstance(node, InlineGroup):
            text, children = self._joined(node), []
        elif isinstance(node, TextItem) and not text and children and isinstance(children[0], InlineGroup):
            text = self._joined(children.pop(0))
        if isinstance(node, ListItem) and node.enumerated:
            text = f"{node.marker} {text}"
        text = " ".join(spelled_out(text).split())
        if text and node.content_layer in _SHOWN:
            level = node.level if isinstance(node, SectionHeaderItem) else 0
            yield Heading(level, text.strip(" #")) if level or isinstance(node, TitleItem) else text
        for child in children:
            yield from self.blocks(child)

    def _texts(self, node: NodeItem) -> list[TextItem]:
        items = self._document.iterate_items(node, included_content_layers=_SHOWN)
        return [item for item, _ in items if isinstance(item, TextItem)]

    def _joined(self, group: InlineGroup) -> str:
        return "".join(item.text for item in self._texts(group))

    def _table(self, table: TableItem) -> Iterator[Block]:
        cells = table.data.table_cells
        contents = {id(cell): self._content(cell) for cell in cells}
        if any(self._lays_out(cell) for cell in cells):
            yield from (block for blocks in contents.values() for block in blocks)
            return
        texts = {
            key: " ".join(block if isinstance(block, str) else block.text for block in blocks)
            for key, blocks in contents.items()
        }
        grid = table.data.grid  # A merged cell stands in every row and column that it spans.
        rows = [[texts.get(id(cell), "") for cell in row] for row in grid]
        header_count = len(list(takewhile(self._is_header, grid)))
        if header_count == len(rows):
            header_count = min(1, len(rows) - 1)
        columns = zip(*rows[:header_count], strict=True)
        header = [" ".join(dict.fromkeys(filter(None, names))) for names in columns]
        yield from table_rows(header, rows[header_count:])

    def _content(self, cell: TableCell) -> list[Block]:
        if isinstance(cell, RichTableCell):
            return list(self.blocks(cell.ref.resolve(self._document)))
        return [" ".join(spelled_out(cell.text).split())]

    def _lays_out(self, cell: TableCell) -> bool:
        """Whether a cell holds a table or the page's main headings, so that its own table is no data."""
        if not isinstance(cell, RichTableCell):
            return False
        items = [item for item, _ in self._document.iterate_items(cell.ref.resolve(self._document))]
        has_main_heading = any(isinstance(item, SectionHeaderItem) and item.level == 1 for item in items)
        return has_main_heading or any(isinstance(item, TableItem | TitleItem) for item in items)

    def _is_header(self, row: list[TableCell]) -> bool:
        filled = [cell for cell in row if cell.text.strip()]
        return all((self._knows_headers and cell.column_header) or self._is_bold(cell) for cell in filled)

    def _is_bold(self, cell: TableCell) -> bool:
        items = self._texts(cell.ref.resolve(self._document)) if isinstance(cell, RichTableCell) else []
        return bool(items) and all(item.formatting and item.formatting.bold for item in items if item.text)
