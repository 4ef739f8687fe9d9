"""A user's file as text that can be read more than once, whatever its encoding or compression."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO

from mentee.data.tables.archives import files_of_table, is_archive
from mentee.errors import InputError
from mentee.messages import Fix, Term, notify, option
from mentee.util.decoding import SAMPLE_BYTES, encoding_of

MAX_ROW_CHARACTERS = 16_000_000

_SAVE_AS_UTF8 = Fix(
    "Save the file as UTF-8, or give {}.", option("encoding"), client="Save the file as UTF-8."
)
_FENCE = re.compile(r"^```\w*\r?$", re.M)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel 97 workbook, or one with a password",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF",
    b"SQLite format 3": "a database",
}


class Source:
    def __init__(
        self,
        path: str | os.PathLike[str],
        text_only: bool = True,
        name: str | None = None,
        encoding: str | None = None,
        joins_folder: bool = False,
    ) -> None:
        """Open a file. Unless it is to be `text_only`, a zip archive stands for the files inside it."""
        self.name = name or os.fspath(path)
        self.path = Path(path).expanduser()
        self.has_annotators = False
        """Whether it joins a file for each annotator."""
        inner_name = self.name
        with self._explained():
            if os.fspath(path) == "-":
                self.name = "standard input"
                self._spool([lambda: nullcontext(sys.stdin.buffer)])
            elif not (self.path.is_file() or joins_folder):  # A pipe; or an error, which names what is wrong.
                self._spool([lambda: Path(path).expanduser().open("rb")])
            if joins_folder or (not text_only and is_archive(self.path)):
                with files_of_table(self.path, self.name) as files:
                    inner_name, self.has_annotators = next(iter(files)), len(files) > 1
                    self._spool(files.values())
            with self.path.open("rb") as stream:
                self._is_gzip = stream.read(2) == b"\x1f\x8b"
            self.kind = self._kind_of_table() if not text_only else None
            if self.kind:
                return
            with self._bytes() as stream:
                self.encoding = _checked(encoding) if encoding else encoding_of(stream.read(SAMPLE_BYTES))
            self._refuse_binary()
        self._is_guessed = not (encoding or self.encoding.startswith("utf"))
        if self._is_guessed:
            notify(
                f"{self.name} is not UTF-8, and is read as {self.encoding}.",
                Fix(
                    "If its text looks wrong, {}.",
                    Term("give encoding=", "give --encoding", "save it as CSV in UTF-8"),
                ),
            )
        self._is_fenced = bool(_FENCE.match(self.start()))  # Pasted from a chat or a Markdown page.
        self.suffix = Path(inner_name.lower().removesuffix(".gz")).suffix

    def lines(self) -> Iterator[str]:
        """Yield the lines with their endings."""
        with (
            self._explained(),
            io.TextIOWrapper(self._bytes(), self.encoding, "surrogateescape", newline="") as text,
        ):
            for number, line in enumerate(iter(partial(text.readline, MAX_ROW_CHARACTERS), ""), 1):
                if len(line) == MAX_ROW_CHARACTERS:
                    raise self.error(
                        number,
                        f"the line is over {MAX_ROW_CHARACTERS:,} characters long",
                        "Put one row on each line.",
                    )
                if not line.isascii():
                    self._check_decoded(number, line)
                    line = line.lstrip("\ufeff")  # Files that were joined each bring their own mark.
                yield "\n" if self._is_fenced and _FENCE.match(line) else line

    def text(self, limit: int) -> str:
        with self._explained(), io.TextIOWrapper(self._bytes(), self.encoding) as stream:
            text = stream.read(limit + 1)
        if len(text) > limit:
            raise InputError(
                f"{self.name} is one document of over {limit:,} characters.", "Save it as JSON Lines."
            )
        text = text.lstrip("\ufeff")
        return _FENCE.sub("", text) if self._is_fenced else text

    def start(self, size: int = 4096) -> str:
        with self._explained(), self._bytes() as stream:
            return stream.read(size).decode(self.encoding, "ignore").lstrip("\ufeff")

    def error(self, line: int, problem: str, fix: Fix | str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}.", fix)

    def _check_decoded(self, number: int, line: str) -> None:
        try:
            line.encode()
        except UnicodeError:
            raise self.error(number, f"some bytes are not {self.encoding} text", _SAVE_AS_UTF8) from None
        if self._is_guessed and _is_utf8_misread(line, self.encoding):
            raise self.error(number, "this line is UTF-8, but some bytes elsewhere are not", _SAVE_AS_UTF8)

    def _bytes(self) -> IO[bytes]:
        return io.BufferedReader(gzip.GzipFile(self.path)) if self._is_gzip else self.path.open("rb")

    def _spool(self, files: Iterable[Callable[[], AbstractContextManager[IO[bytes]]]]) -> None:
        """Go on with a temporary file that holds these, one after the other."""
        with tempfile.NamedTemporaryFile(delete=False) as copy:
            self.path = Path(copy.name)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            for opened in files:
                copy.write(b"\n" if copy.tell() else b"")
                with opened() as stream:
                    shutil.copyfileobj(stream, copy)

    def _kind_of_table(self) -> str | None:
        with self._bytes() as stream:
            kind = {b"PK\x03\x04": "workbook", b"PAR1": "parquet"}.get(stream.read(4))
        if kind and self._is_gzip:
            raise InputError(f"{self.name} is a gzipped {kind} file.", "Unpack it first.")
        return kind

    def _refuse_binary(self) -> None:
        with self._bytes() as stream:
            start = stream.read(1024)
        kind = next((kind for magic, kind in _NOT_TEXT.items() if start.startswith(magic)), None)
        if kind or (start.count(0) > 2 and not self.encoding.startswith(("utf-16", "utf-32"))):
            raise InputError(f"{self.name} is {kind or 'not text'}.", "Save it as CSV or JSON Lines.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self.name} is a damaged gzip file ({error}).", "Compress it again.") from None
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror}.", "Check the path.") from None
        except UnicodeError:
            raise InputError(f"{self.name} is not {self.encoding} text throughout.", _SAVE_AS_UTF8) from None


def _checked(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(
            f"There is no encoding {encoding!r}.", "Use a name such as utf-8 or cp1251."
        ) from None
    return codecs.lookup(encoding).name


def _is_utf8_misread(line: str, encoding: str) -> bool:
    """Whether a line's bytes are valid UTF-8, which text of one byte a character hardly ever is."""
    raw = line.encode(encoding)
    return len(raw) == len(line) and "\ufffd" not in raw.decode(errors="replace")
