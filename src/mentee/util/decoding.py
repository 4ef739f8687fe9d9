"""Bytes to text, for files as editors and spreadsheets save them."""

import codecs
from pathlib import Path

from mentee.errors import InputError

SAMPLE_BYTES = 32 << 20

# What Windows and Excel save in each region. With rarer ones allowed, a short file is often mistaken.
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "koi8-r"),
    *("cp874", "cp932", "cp949", "gb18030", "big5"),
)


def encoding_of(sample: bytes) -> str:
    import chardet

    found = chardet.detect(sample, max_bytes=SAMPLE_BYTES, include_encodings=_CANDIDATES, compat_names=False)
    return "utf-8" if found["encoding"] in (None, "ascii") else codecs.lookup(str(found["encoding"])).name


def read_text(path: Path) -> str:
    """Read a whole small file, such as settings or a template."""
    try:
        return path.read_text(encoding_of(path.read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not readable text. Save it as UTF-8.") from error
