"""Finds a user's documents, and reads each as passages. Plain text, Markdown and JSON Lines need no extra."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from mentee.data.documents.limits import MAX_BYTES
from mentee.data.documents.outline import (
    Block,
    Document,
    Heading,
    Section,
    as_passages,
    title_of,
    under_headings,
)
from mentee.data.documents.worker import convert
from mentee.data.tables.json_table import JsonTable
from mentee.data.tables.source import Source
from mentee.errors import InputError, missing_extra
from mentee.example import field_text
from mentee.messages import notify
from mentee.util.decoding import read_text
from mentee.util.text import counted, excerpt

FORMATS = ".txt, .md, .mdx, .rst, .html, .docx, .pdf or .jsonl"
FORMATS_FIX = f"Documents must be {FORMATS} files."

_CONVERTED = (".mdx", ".rst", ".html", ".htm", ".docx", ".pdf")
_HEADING = re.compile(r"^(#{1,6})[ \t]+(.+)$|^(```|~~~)(?s:.*?)^\3", re.M)
_BODY_KEYS = ("text", "body", "content", "contents", "passage", "paragraph")


@dataclass
class Listing:
    """A folder's documents, and what is left out."""

    documents: list[Path] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """The number of files for each cause."""
    folders_left_out: int = 0

    def describe_left_out(self) -> str:
        """Return a sentence that counts it all, or nothing if nothing is left out."""
        parts = []
        if self.left_out:
            causes = [f"{cause}: {count:,}" for cause, count in self.left_out.most_common()]
            listed = ", ".join(causes if len(causes) > 1 else self.left_out)
            parts.append(f"{counted(self.left_out.total(), 'file')} ({listed})")
        if self.folders_left_out:
            parts.append(f"{counted(self.folders_left_out, 'folder')} (hidden, linked or unreadable)")
        return f"Leaving out {' and '.join(parts)}." if parts else ""


def is_document(path: Path) -> bool:
    return path.suffix.lower() in (*_READERS, *_CONVERTED)


def reader_version(path: Path) -> int:
    """Return a number that grows when a format is read differently, so that its files are indexed again."""
    return 4 if path.suffix.lower() in _CONVERTED else 3


def find_documents(folder: Path, as_inputs: bool = False) -> Listing:
    """List the documents under a folder, without hidden ones, or links, which could lead outside it.

    A JSON Lines file holds passages for the agent, but is not one input.
    """
    listing = Listing()
    errors: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=errors.append):
        entered = [
            name for name in folders if not name.startswith(".") and not Path(parent, name).is_symlink()
        ]
        listing.folders_left_out += len(folders) - len(entered)
        folders[:] = sorted(entered)
        for path in (Path(parent, name) for name in sorted(names)):
            cause = ".jsonl" if as_inputs and path.suffix.lower() == ".jsonl" else _why_left_out(path)
            if cause:
                listing.left_out[cause] += 1
            else:
                listing.documents.append(path)
    listing.folders_left_out += len(errors)
    return listing


def _why_left_out(path: Path) -> str | None:
    if path.name.startswith((".", "~$")):  # Word keeps a ~$ file beside a document that is open.
        return "hidden"
    if not is_document(path):
        return excerpt(path.suffix.lower(), 12) or "no extension"
    if path.is_symlink():
        return "link"
    return None if path.is_file() else "unreadable"


def check_extra(paths: Iterable[Path]) -> None:
    """Refuse documents that need the extra, if it is missing, before any is read."""
    path = next((path for path in paths if path.suffix.lower() in _CONVERTED), None)
    if path and not all(map(find_spec, ("docling", "docx", "bs4", "docutils", "pypdfium2"))):
        raise missing_extra(f"Reading {path}", "documents")


def read_document(path: Path) -> Document:
    """Read a document. Pages or pictures that cannot be read are named in a notice, unless it is refused."""
    check_extra([path])
    reader = _READERS.get(path.suffix.lower())
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB.", "Split it.")
        document = Document(list(reader(path))) if reader else convert(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if not document.passages:
        raise InputError(f"{path} holds no text.", "If it is a scan, run it through OCR. Or leave it out.")
    if document.unread:
        notify(f"{path} is read without {document.unread}.", "Run it through OCR.")
    return document


def _plain(path: Path) -> Iterator[Section]:
    return as_passages(title_of(path), [read_text(path)])


def _markdown(path: Path) -> Iterator[Section]:
    text = read_text(path)
    blocks: list[Block] = []
    end = 0
    for found in _HEADING.finditer(text):
        if found[1]:  # The others are blocks of code.
            blocks += [text[end : found.start()], Heading(len(found[1]), found[2].strip(" #\r"))]
            end = found.end()
    return under_headings([*blocks, text[end:]], title_of(path))


def _json_lines(path: Path) -> Iterator[Section]:
    for row in JsonTable(Source(path), unwrap=False).rows():
        if row.cells.keys() & {"supporting_facts", "resp_answer", "trajectory"}:
            raise InputError(
                f"{path} holds questions with their answers, which the agent must not see.", "Move it out."
            )
        body = next((field_text(row.cells[key]) for key in _BODY_KEYS if row.cells.get(key)), None)
        body = body or "\n\n".join(f"{name}: {field_text(value)}" for name, value in row.cells.items())
        yield from as_passages(field_text(row.cells.get("title")) or title_of(path), [body], row.place)


_READERS: dict[str, Callable[[Path], Iterator[Section]]] = {
    ".txt": _plain,
    ".md": _markdown,
    ".markdown": _markdown,
    ".jsonl": _json_lines,
}
