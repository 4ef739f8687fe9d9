"""From a repository or a folder of safetensors to a converted model in the cache folder."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from mentee.messages import notify
from mentee.models.hub import Repository, locked
from mentee.models.local.engine import machine, published
from mentee.models.local.engine.tokenizer import ChatTokenizer
from mentee.models.local.onnx import files, resources
from mentee.models.local.onnx.architecture import Architecture, read_architecture
from mentee.models.local.onnx.catalogue import KNOWN_MODELS, KnownModel
from mentee.progress import Progress
from mentee.util.disk import cache_folder

_SUBFOLDER = f"onnx-{files.FORMAT}"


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
        machine.check_disk(self.name, self.folder, download_bytes + converted_bytes)
        notify(
            f"Fetching {self.name} into {self.folder}. This happens once: it downloads "
            f"{machine.gigabytes(download_bytes)}, keeps {machine.gigabytes(converted_bytes)}, and runs "
            f"in {machine.gigabytes(resources.memory_needed(shape, window))} of memory.",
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
        repository, settings, weights = await published.list_files(self.name, self._progress, _SUBFOLDER)
        return repository, settings, dict.fromkeys(weights)


class FolderModel:
    """A model in a folder of the user's, which is only read."""

    known: KnownModel | None = None
    is_downloaded = True

    def __init__(self, path: Path, progress: Progress) -> None:
        self.spec = f"onnx:{path.absolute()}"  # A task remembers it, and may be used from another folder.
        self.name = str(path)
        self.settings_folder = path
        self._sources = published.weights_in(path)
        self.identity = published.fingerprint(path)
        self.folder = cache_folder() / "models" / f"folder-{self.identity}" / _SUBFOLDER
        self._progress = progress

    async def fetch(self, window: int) -> Architecture:
        shape = _runnable_architecture(self.settings_folder, self.name, window)
        if not _is_converted(self.folder):
            async with locked(self.folder):
                machine.check_disk(self.name, self.folder, resources.converted_bytes(shape))
                await _convert(self.name, shape, self._sources, self.folder, self._progress)
        return shape


def locate(name: str, progress: Progress) -> HubModel | FolderModel:
    """Find the model that `onnx:NAME` means."""
    folder = published.named_folder("onnx", name)
    return FolderModel(folder, progress) if folder else HubModel(f"onnx:{name}", name, progress)


def _runnable_architecture(folder: Path, name: str, window: int) -> Architecture:
    shape = read_architecture(folder, name)
    machine.check_memory(name, resources.memory_needed(shape, min(window, shape.max_positions)))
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
