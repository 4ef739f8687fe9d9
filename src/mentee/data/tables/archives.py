"""Zip archives, and folders that hold a file for each annotator. Either stands for one table."""

import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from mentee.errors import InputError
from mentee.util.text import counted, excerpt

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_EXPANSION = 100

Files = Mapping[str, Callable[[], IO[bytes]]]
"""The function that opens each file, by its name."""

_SMALL_BYTES = 1_000_000
_BLANK_BYTES = 4  # An annotator who did nothing has a file of "[]", or of a line break.
_FROM_DOCCANO = re.compile(
    rb'"Comments": ?\[|\Aid,[^\n]*,Comments\b|(?m:^"?__label__)'
    rb'|\A\[?\{"id": ?\d+, ?"data": ?"[^\n]*"label": ?\['
)
# A row's id, and the start of its text.
_NUMBERED_TEXT = re.compile(rb'(?:^|"id": ?)(\d+),\s*(?:"(?:text|data)": ?)?"?([^",\n]+)', re.M)
_SPLIT = re.compile(
    r"(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval(?:uation)?)(?![a-z])"
)


def is_training_split(name: str) -> bool:
    return _split_in(name).startswith("train")


def is_held_out_split(name: str) -> bool:
    return bool(_split_in(name)) and not is_training_split(name)


def _split_in(name: str) -> str:
    """Return the last word of a path that names a split, as in `training-data/test.csv`."""
    return str(next(reversed(_SPLIT.findall(name.casefold())), ""))


def check_expansion(name: str, archive: zipfile.ZipFile) -> None:
    """Refuse an archive that unpacks to too much. A workbook's pictures are not read, so may expand."""
    parts = archive.infolist()
    if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to over {MAX_UNPACKED_BYTES:,} bytes.", "Give its rows as CSV.")
    read = [part for part in parts if not part.filename.startswith(("xl/media/", "xl/embeddings/"))]
    packed = sum(part.compress_size for part in read)
    if sum(part.file_size for part in read) > max(_SMALL_BYTES, MAX_EXPANSION * packed):
        raise InputError(f"{name} unpacks to over {MAX_EXPANSION} times its size.", "Give its rows as CSV.")


def is_archive(path: Path) -> bool:
    """Whether it is a zip of files, and no workbook or other Office document."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False


def is_folder_of_annotators(folder: Path) -> bool:
    try:
        files = _in_folder(folder)
        return len(files) > 1 and not any(map(Path.is_dir, _visible(folder))) and _are_annotators(files)
    except OSError:  # Whatever reads the folder next names the file.
        return False


@contextmanager
def files_of_table(path: Path, name: str) -> Iterator[Files]:
    """Open an archive's only file, or the annotators' files in an archive or a folder."""
    if path.is_dir():
        yield _in_folder(path)
        return
    try:
        with zipfile.ZipFile(path) as archive:
            check_expansion(name, archive)
            files = {
                part.filename: partial(archive.open, part)
                for part in sorted(archive.infolist(), key=lambda part: part.filename)
                if part.file_size > _BLANK_BYTES and not re.search(r"(^|/)(\.|__MACOSX/)", part.filename)
            }
            if not files:
                raise InputError(f"{name} holds no rows.", "Export it again.")
            if len(files) > 1 and not _are_annotators(files):
                raise InputError(
                    f"{name} holds {counted(len(files), 'file')} ({excerpt(', '.join(files), 200)}).",
                    "Unpack it, and name one of them or their folder.",
                )
            yield files
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"Cannot unpack {name} ({excerpt(error, 120)}).", "Unpack it first.") from None


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))


def _in_folder(folder: Path) -> Files:
    files = (path for path in _visible(folder) if path.is_file() and path.stat().st_size > _BLANK_BYTES)
    return {path.name: partial(io.FileIO, path) for path in files}


def _are_annotators(files: Files) -> bool:
    """Whether they are the files of one project: they are doccano's, or they mostly hold the same rows."""
    paths = list(map(PurePosixPath, files))
    if len({(path.parent, path.suffix) for path in paths}) > 1 or any(map(is_training_split, files)):
        return False
    headers, is_from_doccano = set(), False
    rows: Counter[tuple[bytes, bytes]] = Counter()
    for opened in files.values():
        with opened() as stream:
            start = stream.read(65_536)
        headers.add(start.partition(b"\n")[0] if paths[0].suffix == ".csv" else b"")
        is_from_doccano |= bool(_FROM_DOCCANO.search(start))
        rows.update(set(_NUMBERED_TEXT.findall(start)))
    are_shared = 2 * sum(times > 1 for times in rows.values()) > len(rows)
    return (is_from_doccano or are_shared) and len(headers) == 1
