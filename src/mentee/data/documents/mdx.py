"""The text of an MDX document: Markdown, with imports and components that are not for the reader."""

import re

from markdown_it import MarkdownIt

from mentee.data.documents.html import read_html
from mentee.data.documents.outline import Block

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)^---[ \t]*$", re.S | re.M)
_FRONT_FIELD = re.compile(r"^(title|description):(.+)$", re.M)
_SYNTAX = re.compile(
    r"(?P<code>^[ \t]*(?P<fence>```|~~~)(?s:.*?)^[ \t]*(?P=fence)|`[^`\n]+`)"
    r"|(?:\A|(?<=\n\n))\n*(?:import|export) .*(?:\n.+)*"
    r"|\{/\*(?s:.{0,10000}?)\*/\}"
    r"""|</?[A-Z][\w.]*+(?P<properties>(?:[^<>{}"]|"[^"]*"|\{(?:[^{}]|\{[^{}]*\})*+\})*+)>""",
    re.M,
)
_SHOWN_PROPERTY = re.compile(r"""\b(?:title|label|description)=(["'])(.*?)\1""")


def read_mdx(text: str) -> tuple[str, list[Block]]:
    """Return the document's title, which may be empty, and its blocks."""
    fields: dict[str, str] = {}
    front_matter = _FRONT_MATTER.match(text)
    if front_matter:
        fields = {name: value.strip(" \t\"'") for name, value in _FRONT_FIELD.findall(front_matter[1])}
        text = text[front_matter.end() :]
    # In MDX, indenting makes no block of code.
    markdown = MarkdownIt("commonmark").enable("table").disable("code")
    _, blocks = read_html(markdown.render(_SYNTAX.sub(_as_markdown, text)))
    return fields.get("title", ""), [fields.get("description", ""), *blocks]


def _as_markdown(found: re.Match[str]) -> str:
    if found["code"]:
        return found[0]
    return "".join(f"{value}: " for _, value in _SHOWN_PROPERTY.findall(found["properties"] or ""))
