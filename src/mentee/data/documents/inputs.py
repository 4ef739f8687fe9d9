"""Documents as inputs: a folder of them, or a table that names them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from mentee.data.documents.documents import (
    FORMATS,
    FORMATS_FIX,
    check_extra,
    find_documents,
    is_document,
    read_document,
)
from mentee.data.documents.outline import title_of
from mentee.data.tables.table import Row
from mentee.errors import InputError
from mentee.example import Example
from mentee.messages import Fix, Term, notify
from mentee.util.text import excerpt, storable

UNREAD_PAGES = "unread_pages"

_OTHER_FORMAT = re.compile(r"\.(docm?|rtf|od[tps]|pages|pptx?|xls[xm]?|eml|msg|epub|png|jpe?g|tiff?)$", re.I)
_ABOUT_A_FOLDER = re.compile(r"readme|licen[cs]e|notice\.|changelog|citation\.", re.I)
_LONGEST_PATH, _WORDS_IN_A_PATH = 1000, 5


def is_mostly_documents(folder: Path, tables: Sequence[Path]) -> bool:
    """Whether a folder's documents outnumber its tables. Each may have a JSON file beside it."""
    documents = find_documents(folder, as_inputs=True).documents
    if not tables:
        return bool(documents)
    count = sum(not _ABOUT_A_FOLDER.match(path.name) for path in documents)
    are_json = all(table.suffix.lower() == ".json" for table in tables)
    return count > len(tables) or (are_json and count == len(tables))


def refuse_paths(examples: Iterable[Example]) -> None:
    """Refuse an input that is still a document's path, for a task that was taught on documents."""
    for example in examples:
        for text in [example.input] if isinstance(example.input, str) else example.input.values():
            is_short = len(text) <= _LONGEST_PATH and len(text.split()) <= _WORDS_IN_A_PATH
            if is_short and "\n" not in text.strip() and is_document(Path(text.strip())):
                reading = Term("or read a table of paths with files=True", "a table of paths, or a folder")
                raise InputError(
                    f"'{excerpt(text)}' is a path, and this task was taught on the documents themselves.",
                    Fix("Give the document's text, {}.", reading, client="Give the document's text."),
                )


class DocumentFolder:
    """A table of the documents' names. Each is read only when its row is."""

    has_header = False

    def __init__(self, folder: Path) -> None:
        self.name, self.columns = str(folder), ["file"]
        listing = find_documents(folder, as_inputs=True)
        if not listing.documents:
            raise InputError(f"{folder} holds no {FORMATS} file.", "Name a file, or a folder that has some.")
        check_extra(listing.documents)
        if left_out := listing.describe_left_out():
            notify(left_out, FORMATS_FIX)
        self._names = [storable(path.relative_to(folder).as_posix()) for path in listing.documents]

    def rows(self) -> Iterator[Row]:
        return (Row(name, {"file": name}) for name in self._names)


class DocumentReader:
    def __init__(self, folder: Path, is_strict: bool) -> None:
        """Read documents from paths relative to a folder.

        Unless it `is_strict`, an unreadable document is an empty input, which fails only its row.
        """
        self._folder, self._is_strict = folder, is_strict
        self._unreadable: set[str] = set()

    def read(self, cells: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return the input's texts, and as metadata the documents' paths and any pages that were not read."""
        read = {column: self._read(cell) for column, cell in cells.items()}
        metadata = {column: cells[column] for column, (text, _) in read.items() if text != cells[column]}
        if unread := "; ".join(pages for _, pages in read.values() if pages):
            metadata[UNREAD_PAGES] = unread
        return [text for text, _ in read.values()], metadata

    def _read(self, cell: str) -> tuple[str, str]:
        """Return a document's text and its unread pages. A cell that names no file is left as it is."""
        name = cell.strip()
        path = self._folder / name.replace("\\", "/")
        if "\n" in name or len(name) > _LONGEST_PATH:
            return cell, ""
        if not is_document(path):
            if _OTHER_FORMAT.search(name) or (name and os.path.isfile(path)):  # noqa: PTH113  Text must not raise.
                raise InputError(f"{excerpt(name, 200)} is of a format that cannot be read.", FORMATS_FIX)
            return cell, ""
        if name in self._unreadable:
            return "", ""
        try:
            if not path.is_file():
                raise InputError(
                    f"There is no file {excerpt(path, 200)}.", "A path is relative to its table."
                )
            status = path.stat()
            return _whole_text(path, status.st_size, status.st_mtime_ns)
        except (InputError, OSError) as error:
            problem = error if isinstance(error, InputError) else InputError(f"{error}.", "Check the path.")
            if self._is_strict:
                raise problem from None
            self._unreadable.add(name)
            notify(f"Cannot read a document: {problem.cause}", problem.fix)
            return "", ""


@lru_cache(maxsize=256)  # A file's rows are read more than once.
def _whole_text(path: Path, size: int, changed_at: int) -> tuple[str, str]:
    """Return a document's text with its headings, but not its file's name, which may give its label away."""
    lines, previous, name = [], None, title_of(path)
    document = read_document(path)
    for section in document.passages:
        heading = "" if section.title == name else section.title.removeprefix(f"{name}: ")
        if heading and heading != previous:
            lines.append(heading)
        previous = heading
        lines.append(section.text)
    return "\n\n".join(lines), document.unread
