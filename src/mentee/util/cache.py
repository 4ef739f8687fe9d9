"""The folder that holds downloaded models and the journals of unfinished runs."""

import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

from mentee.errors import StoreError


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
