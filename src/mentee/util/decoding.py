"""Bytes to text, for users' files as editors and spreadsheets save them."""

import codecs
from pathlib import Path

from mentee.errors import InputError

SAMPLE_BYTES = 32 << 20


def encoding_of(sample: bytes) -> str:
    """Return the name of the encoding that chardet finds. Plain ASCII counts as UTF-8."""
    import chardet

    found = chardet.detect(sample, max_bytes=SAMPLE_BYTES, prefer_superset=False, compat_names=False)
    return "utf-8" if found["encoding"] in (None, "ascii") else codecs.lookup(str(found["encoding"])).name


def read_text(path: Path) -> str:
    """Read the whole of a user's file, in any encoding. Files that mentee writes or ships are UTF-8."""
    try:
        return path.read_text(encoding_of(path.read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not readable text.", "Save it as UTF-8.") from error
