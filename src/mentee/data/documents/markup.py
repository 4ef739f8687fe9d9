"""Turns MDX and reStructuredText into HTML, without the parts that are not for the reader."""

import html
import re

from docutils import nodes
from docutils.core import publish_doctree, publish_from_doctree
from markdown_it import MarkdownIt

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)^---[ \t]*$", re.S | re.M)
_FRONT_FIELD = re.compile(r"^(title|description):(.+)$", re.M)
_MDX_SYNTAX = re.compile(
    r"(?P<code>^[ \t]*(?P<fence>```|~~~)(?s:.*?)^[ \t]*(?P=fence)|`[^`\n]+`)"
    r"|(?:\A|(?<=\n\n))\n*(?:import|export) .*(?:\n.+)*"
    r"|\{/\*(?s:.{0,10000}?)\*/\}"
    r"""|</?[A-Z][\w.]*+(?P<properties>(?:[^<>{}"]|"[^"]*"|\{(?:[^{}]|\{[^{}]*\})*+\})*+)>""",
    re.M,
)
_SHOWN_PROPERTY = re.compile(r"""\b(?:title|label|description)=(["'])(.*?)\1""")

_DOCUTILS = {
    # A document must not make us read another file or fetch a URL.
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "_disable_config": True,
    "embed_stylesheet": False,
    # Errors stay in the tree, where they hold the text of directives that only Sphinx knows.
    "warning_stream": False,
    "report_level": 1,
    "halt_level": 5,
    "traceback": True,
    "doctitle_xform": False,
    "syntax_highlight": "none",
    "line_length_limit": 1_000_000,
}
_ROLE = re.compile(r":[\w:.+-]+:`~?([^`<]*?)\s*(?:<[^`]*>)?`")
_DIRECTIVE_MARKS = re.compile(r"^[ \t]*(?:\.\. [\w:-]+::|:[\w-]+:(?=\s|$))", re.M)


def html_of_mdx(text: str) -> bytes:
    fields: dict[str, str] = {}
    if front_matter := _FRONT_MATTER.match(text):
        fields = {name: value.strip(" \t\"'") for name, value in _FRONT_FIELD.findall(front_matter[1])}
        text = text[front_matter.end() :]
    title, description = (html.escape(fields.get(name, "")) for name in ("title", "description"))
    # In MDX, indenting makes no block of code.
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("code")
    body = markdown.render(_MDX_SYNTAX.sub(_as_markdown, text))
    return f"<title>{title}</title><p>{description}</p>{body}".encode("utf-8-sig")


def _as_markdown(found: re.Match[str]) -> str:
    if found["code"]:
        return found[0]
    return "".join(f"{value}: " for _, value in _SHOWN_PROPERTY.findall(found["properties"] or ""))


def html_of_restructured(text: str) -> bytes:
    tree = publish_doctree(text, settings_overrides=_DOCUTILS)
    for node in list(tree.findall(nodes.Element)):
        if isinstance(node, nodes.system_message | nodes.problematic):
            sources = node.findall(nodes.literal_block) if isinstance(node, nodes.system_message) else [node]
            words = _ROLE.sub(r"\1", " ".join(source.astext() for source in sources))
            node.parent.replace(node, nodes.inline(text=_DIRECTIVE_MARKS.sub("", words)))
        elif isinstance(node, nodes.image):  # The writer would open it, to embed or measure it.
            node.parent.replace(
                node, nodes.raw(text=f'<img src="{html.escape(node["uri"])}">', format="html")
            )
        elif "system-messages" in node["classes"]:
            node.parent.remove(node)
    tree["title"] = " "  # Or the writer would make one up.
    return bytes(publish_from_doctree(tree, writer="html5", settings_overrides=_DOCUTILS))
