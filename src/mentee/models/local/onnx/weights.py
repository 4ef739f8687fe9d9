"""From a repository or a folder of safetensors to a converted model in the cache folder."""

import asyncio
import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mentee.errors import InputError, ModelError
from mentee.messages import notify
from mentee.models.hub import Repository, locked
from mentee.models.local.onnx import files, resources
from mentee.models.local.onnx.architecture import Architecture, read_architecture
from mentee.models.local.onnx.catalogue import KNOWN_MODELS, KnownModel
from mentee.models.local.onnx.tokenizer import ChatTokenizer
from mentee.progress import Progress
from mentee.util.disk import cache_folder

_SUBFOLDER = f"onnx-{files.FORMAT}"
_SETTINGS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_WEIGHTS_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_REPOSITORY_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


class HubModel:
    """A model that is downloaded. Its safetensors are deleted once they are converted."""

    def __init__(self, spec: str, name: str, progress: Progress) -> None:
        self.spec = spec
        self.name = name
        self.known = next((model for model in KNOWN_MODELS.values() if model.repository == name), None)
        self.identity = f"{name}@{self.known.revision}" if self.known else name
        self.folder = Repository(name, progress, subfolder=_SUBFOLDER).folder
        self.settings_folder = self.folder
        self._progress = progress

    @property
    def is_downloaded(self) -> bool:
        return _is_converted(self.folder)

    async def fetch(self, window: int) -> Architecture:
        if not _is_converted(self.folder):
            async with locked(self.folder):
                if not _is_converted(self.folder):
                    return await self._download_and_convert(window)
        return _runnable_architecture(self.folder, self.name, window)

    async def _download_and_convert(self, window: int) -> Architecture:
        repository, settings, weights = await self._list_files()
        await repository.download("config.json")
        shape = _runnable_architecture(self.folder, self.name, window)
        download_bytes = resources.download_bytes(shape)
        converted_bytes = resources.converted_bytes(shape)
        resources.check_disk(self.name, self.folder, download_bytes + converted_bytes)
        notify(
            f"Fetching {self.name} into {self.folder}. This happens once: it downloads "
            f"{resources.gigabytes(download_bytes)}, keeps {resources.gigabytes(converted_bytes)}, and runs "
            f"in {resources.gigabytes(resources.memory_needed(shape, window))} of memory.",
            level=logging.INFO,
        )
        for file in settings:
            await repository.download(file)
        # A model with no chat template is refused now, and not after gigabytes.
        await asyncio.to_thread(ChatTokenizer, self.folder, self.name)
        sources = [await repository.download(file, sha256) for file, sha256 in weights.items()]
        await _convert(self.name, shape, sources, self.folder, self._progress)
        for source in sources:
            source.unlink()
        return shape

    async def _list_files(self) -> tuple[Repository, Sequence[str], Mapping[str, str | None]]:
        """Return the repository at one revision, its settings files, and its weights with any checksums."""
        if self.known:
            repository = Repository(self.name, self._progress, self.known.revision, _SUBFOLDER)
            return repository, self.known.settings, self.known.weights
        # An interrupted run is resumed at its own revision, so that two versions are never mixed.
        record = self.folder / "revision"
        revision = record.read_text(encoding="utf-8") if record.is_file() else None
        repository = Repository(self.name, self._progress, revision, _SUBFOLDER)
        listed = await repository.list_files()
        weights = sorted(filter(_WEIGHTS_FILE.fullmatch, listed))
        if not weights:
            raise ModelError(
                f"{self.name} has no model.safetensors.", f"If it has GGUF files, write local:{self.name}"
            )
        record.write_text(repository.revision or "", encoding="utf-8")
        return repository, [file for file in _SETTINGS_FILES if file in listed], dict.fromkeys(weights)


class FolderModel:
    """A model in a folder of the user's, which is only read."""

    known: KnownModel | None = None
    is_downloaded = True

    def __init__(self, path: Path, progress: Progress) -> None:
        self.spec = f"onnx:{path.absolute()}"  # A task remembers it, and may be used from another folder.
        self.name = str(path)
        self.settings_folder = path
        self._sources = sorted(file for file in path.iterdir() if _WEIGHTS_FILE.fullmatch(file.name))
        if not self._sources:
            raise InputError(f"There is no model.safetensors in {path}.", "Check the path after 'onnx:'.")
        settings = [path / file for file in _SETTINGS_FILES if (path / file).is_file()]
        self.identity = _fingerprint([*self._sources, *settings])
        self.folder = cache_folder() / "models" / f"folder-{self.identity}" / _SUBFOLDER
        self._progress = progress

    async def fetch(self, window: int) -> Architecture:
        shape = _runnable_architecture(self.settings_folder, self.name, window)
        if not _is_converted(self.folder):
            async with locked(self.folder):
                resources.check_disk(self.name, self.folder, resources.converted_bytes(shape))
                await _convert(self.name, shape, self._sources, self.folder, self._progress)
        return shape


def locate(name: str, progress: Progress) -> HubModel | FolderModel:
    """Find the model that `onnx:NAME` means."""
    # Whatever is in the working folder, OWNER/REPO means the same. A folder of that form is ./OWNER/REPO.
    if _REPOSITORY_NAME.fullmatch(name):
        return HubModel(f"onnx:{name}", name, progress)
    path = Path(name).expanduser()
    if path.is_dir():
        return FolderModel(path, progress)
    raise InputError(f"There is no folder at {path}.", "Use onnx:FOLDER or onnx:OWNER/REPO.")


def _runnable_architecture(folder: Path, name: str, window: int) -> Architecture:
    shape = read_architecture(folder, name)
    resources.check_memory(name, resources.memory_needed(shape, min(window, shape.max_positions)))
    return shape


def _is_converted(folder: Path) -> bool:
    return (folder / files.COMPLETE).exists()


async def _convert(
    name: str, shape: Architecture, sources: Sequence[Path], target: Path, progress: Progress
) -> None:
    # Imported here, since onnx is slow to load and is needed only once for each model.
    from mentee.models.local.onnx.convert import Checkpoint, conversion_steps

    steps = conversion_steps(shape, Checkpoint(sources), target)
    with progress.track(f"Converting {name}", len(steps)) as advance:
        for step in steps:
            await asyncio.to_thread(step)
            advance(1)
    (target / files.COMPLETE).touch()


def _fingerprint(paths: Sequence[Path]) -> str:
    described = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]
