"""Reads the formats of the extra `documents` in a process of their own.

A small file can expand without bound inside a parser, and PDFium is native code that is not thread-safe. A
child process can be ended at a limit, and its crash fails one document.
"""

import atexit
import math
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from mentee.data.documents.limits import (
    MAX_CHARACTERS,
    MAX_CPU_SECONDS,
    MAX_MEMORY_BYTES,
    STAMP_CHARACTERS,
    check_limit,
)
from mentee.data.documents.outline import Block, Document, title_of, under_headings
from mentee.errors import InputError
from mentee.util.decoding import read_text
from mentee.util.text import counted, excerpt

_OUT_OF_MEMORY, _OUT_OF_TIME = 3, 4
_ENDINGS = {
    _OUT_OF_MEMORY: f"takes over {MAX_MEMORY_BYTES // 10**9} GB of memory to read",
    _OUT_OF_TIME: f"takes over {MAX_CPU_SECONDS} seconds to read",
}


class _Client:
    """Starts the child when it is needed, and keeps it, since Docling takes seconds to import."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def convert(self, path: Path) -> Document:
        with self._lock:
            try:
                result = self._ask(path)
            except (EOFError, OSError, pickle.UnpicklingError):
                ending = _ENDINGS.get(self._stop(), "crashes its reader")
                result = InputError(f"{ending}.", "Split it, or save it as plain text.")
            except BaseException:
                self._stop()  # Its reply would be taken for that of the next document.
                raise
        if isinstance(result, InputError):
            raise InputError(f"{path} {result.cause}", result.fix)
        return result

    def _ask(self, path: Path) -> Document | InputError:
        if self._child is None or self._child.poll() is not None:
            self._stop()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=sys.prefix,  # The child may outlive our folder, and Docutils asks for it.
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(map(os.path.abspath, filter(None, sys.path))),
                },
            )
        assert self._child.stdin
        assert self._child.stdout
        pickle.dump((path.absolute(), MAX_CPU_SECONDS), self._child.stdin)
        self._child.stdin.flush()
        result: Document | InputError = pickle.load(self._child.stdout)
        return result

    def _stop(self) -> int:
        """End the child, and return its exit status."""
        child, self._child = self._child, None
        if child is None:
            return 0
        with suppress(OSError), child:
            child.kill()
        return child.wait()


convert = _Client().convert


def _read(path: Path) -> Document:
    suffix = path.suffix.lower()
    if suffix == ".pdf":
        from mentee.data.documents.pdf import read_pdf

        return read_pdf(path)
    if suffix == ".docx":
        from mentee.data.documents.word import read_word

        return _document(title_of(path), *read_word(path))
    from mentee.data.documents.html import read_html
    from mentee.data.documents.markup import html_of_mdx, html_of_restructured

    as_html = {".mdx": html_of_mdx, ".rst": html_of_restructured}.get(suffix)
    title, blocks, pictures = read_html(as_html(read_text(path)) if as_html else path.read_bytes())
    return _document(title or title_of(path), blocks, pictures)


def _document(title: str, blocks: list[Block], pictures: int) -> Document:
    passages = list(under_headings(blocks, title))
    if sum(len(passage.text) for passage in passages) < pictures * STAMP_CHARACTERS:
        raise InputError(
            f"is mostly unreadable: it has {counted(pictures, 'picture')} and little text.",
            "Run it through OCR.",
        )
    return Document(passages, counted(pictures, "picture") if pictures else "")


def _outcome(path: Path) -> Document | InputError:
    try:
        document = _read(path)
        check_limit(sum(len(passage.text) for passage in document.passages), MAX_CHARACTERS, "characters")
    except InputError as error:
        return error
    except Exception as error:  # noqa: BLE001  A damaged document can make a parser raise nearly anything.
        return InputError(
            f"cannot be read as a {path.suffix.lower()} file ({excerpt(error, 120)}).",
            "Save it again, with no password.",
        )
    return document


def _serve() -> None:
    import psutil

    def watch() -> None:
        while process.memory_info().rss < MAX_MEMORY_BYTES:
            if time.process_time() > deadline:
                os._exit(_OUT_OF_TIME)
            reading.wait()
            time.sleep(0.02)
        os._exit(_OUT_OF_MEMORY)

    process, deadline, reading = psutil.Process(), math.inf, threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    sys.setrecursionlimit(20_000)  # Docling takes several frames for each level of a page.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the replies.
    with suppress(EOFError):
        while True:
            path, seconds = pickle.load(sys.stdin.buffer)
            deadline = time.process_time() + seconds
            reading.set()
            outcome = _outcome(path)
            reading.clear()
            pickle.dump(outcome, replies)
            replies.flush()


if __name__ == "__main__":
    _serve()
