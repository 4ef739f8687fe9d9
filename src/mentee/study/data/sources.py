"""The raw sources: where they come from, where they lie, and fetching those that are openly hosted."""

import hashlib
import io
import tomllib
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import aiohttp

from mentee.errors import MenteeError
from mentee.models.http import open_session
from mentee.progress import Progress
from mentee.util.atomic import whole_file

_MAX_BYTES = 50_000_000


class NotFetched(MenteeError):
    """The source must be put in place by hand."""


@dataclass(frozen=True)
class Source:
    folder: str
    credit: str
    home: str
    licence: str
    files: Sequence[Sequence[str]]
    """Each file is given as all the names that it goes by."""
    download: str | None = None
    checksums: Sequence[str] = ()

    def find(self, root: Path) -> list[Path] | None:
        folder = root / self.folder
        present = {path.relative_to(folder).as_posix().casefold(): path for path in folder.rglob("*")}
        found = [
            [present[name] for name in map(str.casefold, names) if name in present] for names in self.files
        ]
        return [paths[0] for paths in found] if all(found) else None

    def directions(self, root: Path) -> str:
        names = ", ".join(names[0] for names in self.files)
        return f"Get {names} from {self.home} and put it in {root / self.folder}"

    async def fetch(self, root: Path, progress: Progress) -> None:
        assert self.download
        body = await _download(self.download, progress)
        names = [names[0] for names in self.files]
        contents = _unzipped(body, names) if self.download.endswith(".zip") else [body]
        if [hashlib.sha256(content).hexdigest() for content in contents] != list(self.checksums):
            raise NotFetched(f"{self.download} is not the file that the builder was written for")
        for name, content in zip(names, contents, strict=True):
            path = root / self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with whole_file(path) as part:
                part.write_bytes(content)


@cache
def sources() -> dict[str, Source]:
    listed = tomllib.loads(Path(__file__).with_name("sources.toml").read_text(encoding="utf-8"))
    return {dataset: Source(**entry) for dataset, entry in listed.items()}


async def _download(url: str, progress: Progress) -> bytes:
    body = bytearray()
    try:
        async with (
            open_session(url, aiohttp.ClientTimeout(sock_connect=20, sock_read=60)) as session,
            session.get(url, raise_for_status=True) as response,
        ):
            with progress.track(f"Downloading {PurePosixPath(url).name}", response.content_length) as advance:
                async for block in response.content.iter_any():
                    body += block
                    advance(len(block))
                    if len(body) > _MAX_BYTES:
                        raise NotFetched(f"{url} is far larger than expected")
    except (aiohttp.ClientError, TimeoutError) as error:
        raise NotFetched(f"could not download {url} ({str(error) or 'timed out'})") from None
    return bytes(body)


def _unzipped(body: bytes, names: Sequence[str]) -> list[bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(body)) as archive:
            inside = {name.partition("/")[2]: name for name in archive.namelist()}
            return [archive.open(inside[name]).read(_MAX_BYTES) for name in names]
    except (zipfile.BadZipFile, KeyError):
        return []
