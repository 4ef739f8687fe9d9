"""Finds the files of a model as its makers publish it: safetensors and settings, and never code."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from mentee.errors import InputError, ModelError
from mentee.models.hub import Repository
from mentee.progress import Progress

INDEX = "model.safetensors.index.json"
WEIGHTS_FILE = re.compile(r"model((\.safetensors)?-\d+-of-\d+)?\.safetensors")
_SETTINGS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_REPOSITORY_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def named_folder(kind: str, name: str) -> Path | None:
    """Return the folder that the spec `KIND:NAME` means, or None if it means a repository."""
    # Whatever is in the working folder, OWNER/REPO means the same. A folder of that form is ./OWNER/REPO.
    if _REPOSITORY_NAME.fullmatch(name):
        return None
    path = Path(name).expanduser()
    if not path.is_dir():
        raise InputError(f"There is no folder at {path}.", f"Use {kind}:FOLDER or {kind}:OWNER/REPO.")
    if not weights_in(path):
        raise InputError(f"There is no model.safetensors in {path}.", f"Check the path after '{kind}:'.")
    return path


def weights_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if WEIGHTS_FILE.fullmatch(file.name))


def fingerprint(folder: Path) -> str:
    """Return a hash that changes whenever the weights or the settings do. Stored work is found by it."""
    settings = [folder / file for file in _SETTINGS_FILES if (folder / file).is_file()]
    paths = [*weights_in(folder), *settings]
    described = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


async def list_files(
    name: str, progress: Progress, subfolder: str
) -> tuple[Repository, Sequence[str], Sequence[str]]:
    """Return a repository at one revision, its settings files and its weights."""
    repository = Repository(name, progress, subfolder=subfolder)
    # An interrupted run is resumed at its own revision, so that two versions are never mixed.
    record = repository.folder / "revision"
    repository.revision = record.read_text(encoding="utf-8") if record.is_file() else None
    listed = await repository.list_files()
    weights = sorted(filter(WEIGHTS_FILE.fullmatch, listed))
    if not weights:
        raise ModelError(f"{name} has no model.safetensors.", f"If it has GGUF files, write local:{name}")
    record.write_text(repository.revision or "", encoding="utf-8")
    return repository, [file for file in (*_SETTINGS_FILES, INDEX) if file in listed], weights
