"""Files that appear whole or not at all."""

import glob
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def whole_file(target: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which becomes `target` if the block ends well and is else deleted."""
    _delete_parts_of_dead_runs(target)
    part = target.with_name(f".{target.name}.{os.getpid()}-{secrets.token_hex(4)}.part")
    try:
        yield part
        put_in_place(part, target)
    finally:
        with suppress(OSError):
            part.unlink()


def put_in_place(part: Path, target: Path) -> None:
    """Flush a finished file to disk and rename it to `target`, whose permissions it keeps."""
    with part.open("r+b") as stream:
        os.fsync(stream.fileno())
    if target.exists():
        shutil.copymode(target, part)
    part.replace(target)


def _delete_parts_of_dead_runs(target: Path) -> None:
    for part in target.parent.glob(f".{glob.escape(target.name)}.*.part"):
        found = re.fullmatch(r"(\d{1,9})-[0-9a-f]{8}\.part", part.name[len(target.name) + 2 :])
        if found and not psutil.pid_exists(int(found[1])):
            with suppress(OSError):  # It may be another user's.
                part.unlink()
