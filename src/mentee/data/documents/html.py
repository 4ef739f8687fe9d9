"""The visible text of an HTML page. Word and MDX documents are read through it too."""

import re
from collections.abc import Iterator
from itertools import takewhile, zip_longest

from selectolax.lexbor import LexborHTMLParser, LexborNode

from mentee.data.documents.outline import Block, Heading, TableRow, table_rows

_INLINE = frozenset(
    ("a", "abbr", "b", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup", "u")
)
_UNSEEN = ["script", "style", "template", "noscript", "title"]
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_MAX_SPAN = 100


def read_html(markup: str) -> tuple[str, list[Block]]:
    """Return the page's title, which may be empty, and its blocks."""
    page = LexborHTMLParser(markup)
    titles = page.css("title")
    title = " ".join(titles[0].text().split()) if titles else ""
    page.strip_tags(_UNSEEN, recursive=True)
    return title, list(_blocks(page.body)) if page.body else []


def _blocks(root: LexborNode, is_flat: bool = False) -> Iterator[Block]:
    """Yield the headings, paragraphs and table rows of a page.

    A stack takes the place of recursion, since pages may nest deeply. None on it ends a paragraph.
    """
    waiting: list[LexborNode | None] = [None, *_children(root)[::-1]]
    paragraph: list[str] = []
    while waiting:
        node = waiting.pop()
        if node is not None and not node.is_element_node:
            paragraph.append(node.text_content or "")
        elif node is not None and node.tag in _INLINE:
            waiting += _children(node)[::-1]
        else:
            yield " ".join("".join(paragraph).split())
            paragraph = []
            if node is None:
                continue
            if node.tag in _HEADINGS and not is_flat:
                yield from _heading(node)
            elif node.tag == "table" and not is_flat and _holds_data(node):
                yield from _table(node)
            else:
                waiting += [None, *_children(node)[::-1]]


def _children(node: LexborNode) -> list[LexborNode]:
    return [child for child in node.iter(include_text=True) if not child.is_comment_node]


def _text(node: LexborNode) -> str:
    return " ".join(str(block) for block in _blocks(node, is_flat=True) if block)


def _heading(node: LexborNode) -> Iterator[Heading]:
    text = _text(node).strip(" #")
    if text:
        yield Heading(_HEADINGS.index(str(node.tag)) + 1, text)


def _holds_data(table: LexborNode) -> bool:
    """Whether a table is data. One that holds another, or the page's headings, only lays the page out."""
    return not any(cell.css("table, h1, h2") for cell in table.css("td"))


def _table(table: LexborNode) -> Iterator[TableRow | str]:
    yield from map(_text, table.css("caption"))
    rows = [[cell for cell in row.iter() if cell.tag in ("td", "th")] for row in table.css("tr")]
    rows = [row for row in rows if row]
    grid = _grid(rows)
    header_count = len(list(takewhile(_is_header, rows)))
    if header_count == len(rows):
        header_count = min(1, len(rows) - 1)
    columns = zip_longest(*grid[:header_count], fillvalue="")
    header = [" ".join(dict.fromkeys(filter(None, names))) for names in columns]
    yield from table_rows(header, grid[header_count:])


def _is_header(row: list[LexborNode]) -> bool:
    """Whether a row is a header. Word's tables seldom mark one, but set it in bold."""
    filled = [cell for cell in row if _text(cell)]
    return all(cell.tag == "th" or _is_in_head(cell) or _is_bold(cell) for cell in filled)


def _is_in_head(cell: LexborNode) -> bool:
    group = cell.parent and cell.parent.parent
    return group is not None and group.tag == "thead"


def _is_bold(cell: LexborNode) -> bool:
    bold = "".join(node.text() for node in cell.css("b, strong"))
    return "".join(bold.split()) == "".join(cell.text().split())


def _grid(rows: list[list[LexborNode]]) -> list[list[str]]:
    """Return a table's texts by row. A merged cell's text goes to every row and column that it spans."""
    grid: list[dict[int, str]] = [{} for _ in rows]
    for top, row in enumerate(rows):
        left = 0
        for cell in row:
            while left in grid[top]:
                left += 1
            spanned = dict.fromkeys(range(left, left + _span(cell, "colspan")), _text(cell))
            for cells in grid[top : top + _span(cell, "rowspan")]:
                cells.update(spanned)
    return [[cells.get(column, "") for column in range(max(cells) + 1)] for cells in grid]


def _span(cell: LexborNode, attribute: str) -> int:
    stated = re.match(r"\s*([1-9][0-9]{0,3})", cell.attributes.get(attribute) or "")
    return min(int(stated[1]), _MAX_SPAN) if stated else 1
