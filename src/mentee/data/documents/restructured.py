"""The text of a reStructuredText document, with or without Sphinx's additions."""

import re
from collections.abc import Iterator

from docutils import nodes
from docutils.core import publish_doctree

from mentee.data.documents.outline import Block, Heading, TableRow, table_rows

_SETTINGS = {
    # A document must not make us read another file or fetch a URL.
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "_disable_config": True,
    # Errors stay in the tree, where they hold the text of directives that only Sphinx knows.
    "warning_stream": False,
    "report_level": 1,
    "halt_level": 5,
    "traceback": True,
    "doctitle_xform": False,
    "syntax_highlight": "none",
    "line_length_limit": 1_000_000,
}
_ROLE = re.compile(r":[\w:.+-]+:`~?([^`<]*)(?:<[^`]*>)?`")
_DIRECTIVE_MARKS = re.compile(r"^[ \t]*(?:\.\. [\w:-]+::|:[\w-]+:(?=\s|$))", re.M)


def read_restructured(text: str) -> list[Block]:
    return list(_blocks(publish_doctree(text, settings_overrides=_SETTINGS), level=0))


def _blocks(parent: nodes.Node, level: int) -> Iterator[Block]:
    for node in parent.children:
        if isinstance(node, nodes.system_message):
            for source in node.findall(nodes.literal_block):
                yield _DIRECTIVE_MARKS.sub("", _text(source))
        elif isinstance(node, nodes.Invisible):  # Comments, targets and substitutions.
            continue
        elif isinstance(node, nodes.section):
            if "system-messages" not in node["classes"]:
                yield from _blocks(node, level + 1)
        elif isinstance(node, nodes.title) and isinstance(parent, nodes.section):
            yield Heading(level, _text(node))
        elif isinstance(node, nodes.tgroup):
            yield from _table(node)
        elif isinstance(node, nodes.TextElement):
            yield _text(node)
        else:
            yield from _blocks(node, level)


def _text(node: nodes.Node) -> str:
    """Return a node's text. A role of Sphinx's, such as :ref:`Leave <leave>`, is reduced to its words."""
    return _ROLE.sub(lambda role: role[1].strip(), node.astext())


def _table(group: nodes.tgroup) -> Iterator[TableRow]:
    header: list[str] = []
    for part in group.children:
        rows = [[_cell(entry) for entry in row.children] for row in part.children]
        if isinstance(part, nodes.thead):
            header = rows[-1]
        else:
            has_merged_cells = any(len(row) != group["cols"] for row in [*rows, *filter(None, [header])])
            if has_merged_cells:  # Its cells cannot be paired with the header's by position.
                yield from table_rows((), [header, *rows])
            else:
                yield from table_rows(header, rows)


def _cell(entry: nodes.Node) -> str:
    texts = (block if isinstance(block, str) else block.text for block in _blocks(entry, level=0))
    return " ".join(" ".join(texts).split())
