"""The text of a user's documents: plain text, Markdown, HTML, PDF and JSON Lines."""

import logging
import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path

from mentee.errors import InputError
from mentee.example import field_text
from mentee.files.json_table import JsonTable
from mentee.files.source import Source
from mentee.util.decoding import read_text
from mentee.util.text import counted, excerpt, storable

log = logging.getLogger(__name__)

MAX_DOCUMENT_BYTES = 200 << 20
# About what the default embedder reads.
_PASSAGE_CHARACTERS = 900
_HEADING = re.compile(r"^#{1,6}[ \t]+(.+)$|^(```|~~~)(?s:.*?)^\2", re.M)
_OFFICE_SUFFIXES = (".doc", ".docx", ".odt", ".rtf", ".pages", ".ppt", ".pptx", ".xls", ".xlsx", ".epub")
_BODY_KEYS = ("text", "body", "content", "contents", "passage", "paragraph")


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    place: str = ""


def is_document(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def find_documents(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are left out, and so are links, which could lead outside the folder."""
    unread: Counter[str] = Counter()
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            suffix = path.suffix.lower()
            if suffix in _OFFICE_SUFFIXES:
                unread[suffix] += 1
            elif is_document(path) and path.is_file() and not path.is_symlink():
                yield path
    if unread:
        files = counted(unread.total(), "file")
        log.warning("Leaving out %s (%s). Save as PDF or text to have it read.", files, ", ".join(unread))


def read_passages(path: Path) -> list[Section]:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is over {MAX_DOCUMENT_BYTES >> 20} MB. Split it.")
    return [
        Section(excerpt(storable(section.title), 200), text, section.place)
        for section in _READERS[path.suffix.lower()](path)
        for text in _split(storable(section.text))
    ]


def _split(text: str) -> Iterator[str]:
    """Pack whole sentences together, up to the size of a passage."""
    packed = ""
    for sentence in re.split(r"(?<=[.!?])\s+|(?<=[。！？])|\n\s*\n", text):
        line = " ".join(sentence.split())
        pieces = textwrap.wrap(line, _PASSAGE_CHARACTERS) if len(sentence) > _PASSAGE_CHARACTERS else [line]
        for piece in pieces:
            if packed and len(packed) + len(piece) > _PASSAGE_CHARACTERS:
                yield packed
                packed = ""
            packed = f"{packed} {piece}".strip()
    if packed:
        yield packed


def _name(path: Path) -> str:
    return re.sub(r"[_-]+", " ", path.stem)


def _plain(path: Path) -> Iterator[Section]:
    yield Section(_name(path), read_text(path))


def _markdown(path: Path) -> Iterator[Section]:
    return _under_headings(read_text(path), _name(path))


def _under_headings(text: str, name: str) -> Iterator[Section]:
    headings = [found for found in _HEADING.finditer(text) if found[1]]  # The others are blocks of code.
    yield Section(name, text[: headings[0].start()] if headings else text)
    above: dict[int, str] = {}
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        level = _level(heading)
        above = {depth: title for depth, title in above.items() if depth < level}
        above[level] = heading[1].strip(" #\r")
        title = ": ".join(above.values())
        body = text[heading.end() : following.start() if following else None]
        is_leaf = following is None or _level(following) <= level
        yield Section(
            title if name.casefold() in title.casefold() else f"{name}: {title}",
            body if body.strip() or not is_leaf else above[level],
        )


def _level(heading: re.Match[str]) -> int:
    return len(heading[0]) - len(heading[0].lstrip("#"))


class _HtmlText(HTMLParser):
    """Collects visible text, with headings as Markdown writes them."""

    _INLINE = frozenset(
        ("a", "abbr", "b", "code", "em", "i", "mark", "small", "span", "strong", "sub", "sup", "u")
    )
    _UNSEEN = frozenset(("script", "style", "template", "noscript", "title"))

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.title = ""
        self._inside: str | None = None

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in self._UNSEEN:
            self._inside = self._inside or tag
        elif tag not in self._INLINE:
            self.parts.append(f"\n\n{'#' * int(tag[1])} " if re.fullmatch("h[1-6]", tag) else "\n\n ")

    def handle_endtag(self, tag: str) -> None:
        if tag == self._inside:
            self._inside = None
        elif tag not in self._INLINE:
            self.parts.append("\n\n ")

    def handle_data(self, data: str) -> None:
        if self._inside is None:
            self.parts.append(re.sub(r"\s+", " ", data))
        elif self._inside == "title":
            self.title = self.title or data.strip()


def _html(path: Path) -> Iterator[Section]:
    parser = _HtmlText()
    try:
        parser.feed(read_text(path))
        parser.close()
    except AssertionError as error:  # How the parser refuses a malformed declaration.
        raise InputError(f"{path} cannot be read as HTML ({excerpt(error)}).") from None
    return _under_headings("".join(parser.parts), parser.title or _name(path))


def _pdf(path: Path) -> Iterator[Section]:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        pages = [page.extract_text() for page in pypdf.PdfReader(path).pages]
    except Exception as error:  # A damaged PDF can raise nearly anything.
        raise InputError(f"{path} cannot be read as a PDF ({excerpt(error)}).") from error
    if not any(text.strip() for text in pages):
        raise InputError(f"{path} holds no text. If it is a scan, run it through OCR.")
    return (Section(_name(path), text, f"page {number}") for number, text in enumerate(pages, 1))


def _json_lines(path: Path) -> Iterator[Section]:
    for row in JsonTable(Source(path), unwrap=False).rows():
        if row.cells.keys() & {"supporting_facts", "resp_answer", "trajectory"}:
            raise InputError(f"{path} holds questions with their answers, which the agent must not see.")
        body = next((field_text(row.cells[key]) for key in _BODY_KEYS if row.cells.get(key)), None)
        body = body or "\n\n".join(f"{name}: {field_text(value)}" for name, value in row.cells.items())
        yield Section(field_text(row.cells.get("title")) or _name(path), body, row.place)


_READERS = {
    ".txt": _plain,
    ".md": _markdown,
    ".markdown": _markdown,
    ".html": _html,
    ".htm": _html,
    ".pdf": _pdf,
    ".jsonl": _json_lines,
}
