"""Finds a user's documents, and reads each as passages. A reader loads its library when it is first used."""

import logging
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mentee.data.documents.outline import Block, Heading, Section, as_passages, under_headings
from mentee.data.tables.json_table import JsonTable
from mentee.data.tables.source import Source
from mentee.errors import InputError
from mentee.example import field_text
from mentee.util.decoding import read_text
from mentee.util.text import counted, excerpt

MAX_DOCUMENT_BYTES = 200 << 20
FORMATS = ".txt, .md, .mdx, .rst, .html, .docx, .pdf or .jsonl"
FORMATS_FIX = f"Documents must be {FORMATS} files."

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
    return path.suffix.lower() in _READERS


def reader_version(path: Path) -> int:
    """Return a number that grows when a format is read differently, so that its files are indexed again."""
    return 1 if _READERS[path.suffix.lower()] in (_word, _pdf) else 3


def find_documents(folder: Path) -> Listing:
    """List the documents under a folder, without hidden ones, or links, which could lead outside it."""
    listing = Listing()
    errors: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=errors.append):
        entered = [
            name for name in folders if not name.startswith(".") and not Path(parent, name).is_symlink()
        ]
        listing.folders_left_out += len(folders) - len(entered)
        folders[:] = sorted(entered)
        for path in (Path(parent, name) for name in sorted(names)):
            cause = _why_left_out(path)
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


def read_passages(path: Path) -> list[Section]:
    try:
        _check_size(path, path.stat().st_size)
        passages = list(_READERS[path.suffix.lower()](path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if not passages:
        raise InputError(f"{path} holds no text.", "Leave it out.")
    return passages


def _check_size(path: Path, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{path} is over {MAX_DOCUMENT_BYTES >> 20} MB.", "Split it.")


def title_of(path: Path) -> str:
    return re.sub(r"[_-]+", " ", path.stem)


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


def _mdx(path: Path) -> Iterator[Section]:
    from mentee.data.documents.mdx import read_mdx

    title, blocks = read_mdx(read_text(path))
    return under_headings(blocks, title or title_of(path))


def _restructured(path: Path) -> Iterator[Section]:
    from mentee.data.documents.restructured import read_restructured

    text = read_text(path)
    try:
        blocks = read_restructured(text)
    except Exception as error:  # Odd markup can make the parser raise nearly anything.
        raise InputError(
            f"{path} cannot be read as reStructuredText ({excerpt(error)}).", "Save it as a .txt file."
        ) from error
    return under_headings(blocks, title_of(path))


def _html(path: Path) -> Iterator[Section]:
    from mentee.data.documents.html import read_html

    title, blocks = read_html(read_text(path))
    return under_headings(blocks, title or title_of(path))


def _word(path: Path) -> Iterator[Section]:
    import mammoth

    from mentee.data.documents.html import read_html

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as stream:
            converted = mammoth.convert_to_html(
                stream,
                convert_image=lambda image: [],
                external_file_access=False,
                include_embedded_style_map=False,
            )
    except InputError:
        raise
    except Exception as error:  # A damaged document can raise nearly anything.
        raise InputError(
            f"{path} cannot be read as a Word document ({excerpt(error)}).",
            "Save it again, with no password.",
        ) from error
    _, blocks = read_html(converted.value)
    return under_headings(blocks, title_of(path))


def _pdf(path: Path) -> Iterator[Section]:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        pages = [page.extract_text() for page in pypdf.PdfReader(path).pages]
    except Exception as error:  # A damaged PDF can raise nearly anything.
        raise InputError(
            f"{path} cannot be read as a PDF ({excerpt(error)}).", "Save it again, with no password."
        ) from error
    if not any(text.strip() for text in pages):
        raise InputError(f"{path} holds no text.", "If it is a scan, run it through OCR.")
    for number, text in enumerate(pages, 1):
        yield from as_passages(title_of(path), [text], f"page {number}")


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
    ".mdx": _mdx,
    ".rst": _restructured,
    ".html": _html,
    ".htm": _html,
    ".docx": _word,
    ".pdf": _pdf,
    ".jsonl": _json_lines,
}
