"""Bytes to text, for files as editors and spreadsheets save them."""

import codecs
from collections.abc import Iterable
from pathlib import Path

from mentee.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def encoding_of(blocks: Iterable[bytes]) -> str:
    """A byte-order mark decides. Without one it is UTF-8, unless no part of the file is."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    is_broken = False
    for number, block in enumerate(blocks):
        marked = _declared(block) if number == 0 else None
        if marked:
            return marked
        if not block.isascii():
            text = decoder.decode(block)
            if not text.replace("\ufffd", "").isascii():
                return "utf-8"
            is_broken = is_broken or text.count("\ufffd") > block.count("\ufffd".encode())
    return "cp1252" if is_broken or decoder.getstate()[0] else "utf-8"


def _declared(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0:64:2], start[1:64:2]
    if odd and odd.count(0) > len(odd) / 2 and 0 not in even:
        return "utf-16-le"
    if odd and even.count(0) > len(even) / 2 and 0 not in odd:
        return "utf-16-be"
    return None


def read_text(path: Path) -> str:
    """Read a whole small file, such as settings or a template."""
    try:
        return path.read_text(encoding_of([path.read_bytes()]))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not readable text. Save it as UTF-8.") from error
