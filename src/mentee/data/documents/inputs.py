"""Documents as inputs: a folder of them, or a table that names them."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from mentee.data.documents.documents import (
    FORMATS,
    FORMATS_FIX,
    find_documents,
    is_document,
    read_passages,
    title_of,
)
from mentee.data.tables.table import Row
from mentee.errors import InputError
from mentee.messages import notify
from mentee.util.text import excerpt, storable


class DocumentFolder:
    """A table of the documents' names. Each is read only when its row is."""

    has_header = False

    def __init__(self, folder: Path) -> None:
        self.name, self.columns = str(folder), ["file"]
        listing = find_documents(folder)
        if not listing.documents:
            raise InputError(f"{folder} holds no {FORMATS} file.", "Name a file, or a folder that has some.")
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
        self._warned: set[str] = set()

    def text_of(self, cell: str) -> str:
        """The text of the document that a cell names. Any other cell is left as it is."""
        name = cell.strip()
        if "\n" in name or len(name) > 1000 or not is_document(Path(name)):
            return cell
        path = self._folder / name.replace("\\", "/")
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
            if name not in self._warned:
                self._warned.add(name)
                notify(f"Cannot read a document: {problem.cause}", problem.fix)
            return ""


@lru_cache(maxsize=256)  # A file's rows are read more than once.
def _whole_text(path: Path, size: int, changed_at: int) -> str:
    """Return a document's text with its headings, but not its file's name, which may give its label away."""
    lines, previous, name = [], None, title_of(path)
    for section in read_passages(path):
        heading = "" if section.title == name else section.title.removeprefix(f"{name}: ")
        if heading and heading != previous:
            lines.append(heading)
        previous = heading
        lines.append(section.text)
    return "\n\n".join(lines)
