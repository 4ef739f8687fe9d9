"""From a `local` spec to a GGUF file on disk, downloading and converting on first use."""

import asyncio
import logging
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from mentee.errors import InputError, ModelError, missing_extra
from mentee.messages import notify
from mentee.models.hub import Repository
from mentee.progress import Progress
from mentee.util.disk import whole_file

# The commit and checksum that the published accuracy was measured with.
_PINNED: dict[str, tuple[str | None, str | None]] = {
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": (
        "31b70e2e869a7173562077fd711b654946d38674",
        "f55217be716b6a997b97b9d8d7eb6fad02e00858f5010ec24f64603c3a98a0e8",
    )
}
_PREFERRED_QUANTISATIONS = (
    "Q4_K_M",
    "Q4_0",
    r"I?Q4\w*|MXFP4\w*",
    "Q5_K_M",
    r"Q[56]\w*",
    r"Q8\w*",
    r"I?Q3\w*",
    r"I?Q\d\w*",
    ".*",
)
_PART = re.compile(r"(-\d+-of-\d+)?\.gguf$", re.I)
# Vision projectors, draft heads for speculative decoding, and the statistics that quantising uses.
_NO_MODEL = re.compile(r"mmproj|(^|/)(mtp|eagle3?|dflash|draft)[-_/]|^(?!.*q\d).*imatrix", re.I)
_DRAFT_HEAD = re.compile(r"[-_.](mtp|eagle3?|dflash|draft)[-_.]", re.I)
_REPOSITORY_SPEC = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w[\w-]*))?")


@dataclass(frozen=True)
class WeightsFile:
    path: Path

    @property
    def spec(self) -> str:
        return f"local:{self.path.absolute()}"  # A task remembers it, and may be used from another folder.

    @property
    def identity(self) -> str:
        status = self.path.stat()
        return f"{self.path.resolve()}:{status.st_size}:{status.st_mtime_ns}"

    def cached(self) -> Path | None:
        return self.path

    async def fetch(self) -> Path:
        return self.path


class HubWeights:
    def __init__(self, name: str, quantisation: str | None, progress: Progress) -> None:
        revision, self._sha256 = _PINNED.get(name, (None, None))
        self._repository = Repository(name, progress, revision)
        self._quantisation = quantisation and quantisation.upper()
        self._progress = progress
        # Names the file that this choice led to, so that later runs need no network.
        self._choice = self._repository.folder / f"{self._quantisation or 'default'}.choice"
        self.spec = f"local:{name}:{quantisation}" if quantisation else f"local:{name}"
        self.identity = f"{name}@{revision}:{self._quantisation}"

    def cached(self) -> Path | None:
        if not self._choice.is_file():
            return None
        path = self._repository.folder / self._choice.read_text(encoding="utf-8")
        return path if path.is_file() and _is_model_gguf(path.name) else None

    async def fetch(self) -> Path:
        if path := self.cached():
            return path
        async with self._repository.locked():
            if path := self.cached():
                return path
            notify(
                f"Fetching {self._repository.name} into {self._repository.folder}. This happens once.",
                level=logging.INFO,
            )
            ready_made = [file for file in await self._repository.list_files() if _is_model_gguf(file)]
            path = await (self._download(ready_made) if ready_made else self._convert())
            self._choice.write_text(path.name, encoding="utf-8")
            return path

    async def _download(self, files: list[str]) -> Path:
        likely = [file for file in files if not _DRAFT_HEAD.search(file)] or files
        for wanted in [self._quantisation] if self._quantisation else _PREFERRED_QUANTISATIONS:
            pattern = re.compile(rf"(?<![a-z0-9])({wanted})(?![\w])", re.I)
            if matching := [file for file in likely if pattern.search(file.rpartition("/")[2])]:
                return await self._download_all_parts(min(matching, key=_plainest), files)
        raise ModelError(
            f"{self._repository.name} has no {self._quantisation} file.", f"Choose among: {', '.join(files)}."
        )

    async def _download_all_parts(self, first: str, files: list[str]) -> Path:
        ending = _PART.search(first)
        count = ending[1].rpartition("-")[2] if ending and ending[1] else None
        others = re.compile(rf"{re.escape(_PART.sub('', first))}-\d+-of-{count}\.gguf", re.I)
        parts = sorted(filter(others.fullmatch, files)) if count else [first]
        paths = [await self._repository.download(part) for part in parts]
        return paths[0]

    async def _convert(self) -> Path:
        if not find_spec("gguf"):
            raise missing_extra("Converting a model for llama.cpp", "llama")
        from mentee.models.local.llama import convert

        repository, quantisation = self._repository, self._quantisation or "Q4_0"
        if quantisation not in convert.QUANTISATIONS:
            choices = " or ".join(convert.QUANTISATIONS)
            raise ModelError(f"{repository.name} has no GGUF file.", f"It can be converted to {choices}.")
        target = repository.folder / f"model-{quantisation}.gguf"
        if target.exists():
            return target
        for file in convert.SETTINGS_FILES:
            await repository.download(file)
        convert.check_convertible(repository.folder, repository.name)
        source = await repository.download(convert.WEIGHTS_FILE, self._sha256)
        with (
            whole_file(target) as part,
            self._progress.track(f"Converting to {quantisation}", source.stat().st_size) as advance,
        ):
            steps = convert.convert(repository.folder, part, quantisation)
            while size := await asyncio.to_thread(next, steps, 0):
                advance(size)
        source.unlink()
        return target


def locate(name: str, progress: Progress) -> WeightsFile | HubWeights | None:
    """Find the weights that `local:NAME` means, if NAME is a GGUF file or a repository."""
    if name.lower().endswith(".gguf"):
        path = Path(name).expanduser()
        if not path.is_file():
            raise InputError(f"There is no model file at {path}.", "Check the path after 'local:'.")
        return WeightsFile(path)
    match = _REPOSITORY_SPEC.fullmatch(name)
    return HubWeights(match[1], match[2], progress) if match else None


def _is_model_gguf(file: str) -> bool:
    return file.lower().endswith(".gguf") and not _NO_MODEL.search(file)


def _plainest(file: str) -> tuple[int, int, str]:
    """Rank a file: the shortest name comes first, and a whole file before its split form."""
    return len(_PART.sub("", file).rpartition("/")[2]), len(file), file
