"""The raw sources: where they come from, where they lie, and fetching those that are openly hosted."""

import hashlib
import tempfile
import tomllib
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import aiohttp

from mentee.errors import MenteeError
from mentee.models.http import download, open_session
from mentee.progress import Progress
from mentee.util.disk import whole_file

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
        """Download the source and put its files under `root`, if they have the known checksums."""
        assert self.download
        url, names = self.download, [names[0] for names in self.files]
        with tempfile.TemporaryDirectory() as folder:
            body = Path(folder, PurePosixPath(url).name)
            try:
                async with open_session(url, aiohttp.ClientTimeout(sock_connect=20, sock_read=60)) as session:
                    await download(
                        lambda headers: session.get(url, headers=headers), body, body.name, progress
                    )
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = f"could not download {url} ({str(error) or 'timed out'})."
                raise NotFetched(cause, self.directions(root)) from None
            contents = _contents(body, names)
        if [hashlib.sha256(content).hexdigest() for content in contents] != list(self.checksums):
            raise NotFetched(
                f"{url} is not the file that the builder was written for.", self.directions(root)
            )
        for name, content in zip(names, contents, strict=True):
            path = root / self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with whole_file(path) as part:
                part.write_bytes(content)


@cache
def sources() -> dict[str, Source]:
    listed = tomllib.loads(Path(__file__).with_name("sources.toml").read_text(encoding="utf-8"))
    return {dataset: Source(**entry) for dataset, entry in listed.items()}


def _contents(body: Path, names: Sequence[str]) -> list[bytes]:
    if body.suffix != ".zip":
        with body.open("rb") as stream:
            return [stream.read(_MAX_BYTES)]
    try:
        with zipfile.ZipFile(body) as archive:
            inside = {name.partition("/")[2]: name for name in archive.namelist()}
            return [archive.open(inside[name]).read(_MAX_BYTES) for name in names]
    except (zipfile.BadZipFile, KeyError):
        return []
