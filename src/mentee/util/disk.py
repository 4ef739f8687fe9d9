"""Files that appear whole or not at all, and the cache folder of models and journals."""

import glob
import hashlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil

from mentee.errors import StoreError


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


def cache_folder() -> Path:
    return Path(os.environ.get("MENTEE_CACHE") or platformdirs.user_cache_dir("mentee")).expanduser()


def task_file(folder: str, memory_id: str, task: str) -> Path:
    """Where something of one task is kept. The name gives nothing away."""
    return cache_folder() / folder / hashlib.sha256(f"{memory_id} {task}".encode()).hexdigest()[:32]


def make_writable(folder: Path) -> Path:
    """Create a folder inside the cache, or say why it cannot be used."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise cache_error(folder, error) from error
    return folder


def cache_error(folder: Path, error: Exception) -> StoreError:
    cause = getattr(error, "strerror", None) or error
    return StoreError(
        f"Cannot write to the cache folder {folder}: {cause}.",
        "Set MENTEE_CACHE to a writable folder with free space.",
    )
