"""Where the agent searches: a question's own paragraphs, or the user's folder of documents."""

import asyncio
import hashlib
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mentee.agent.links import CANDIDATES, follow_links
from mentee.cache import cache_error, cache_folder, make_writable
from mentee.errors import InputError
from mentee.files.documents import find_documents, read_passages
from mentee.memory.passages import Passage, PassageIndex
from mentee.models.base import Embedder
from mentee.models.calls.run import Run
from mentee.progress import Progress
from mentee.text import counted, storable

log = logging.getLogger(__name__)

_BATCH = 256
_File = tuple[str, str | None, Sequence[Passage]]


class Library:
    def __init__(self, embedder: Embedder, searches_bodies: bool, path: Path | None = None) -> None:
        self._embedder, self._searches_bodies, self._path = embedder, searches_bodies, path
        with self._explained():
            self._index = PassageIndex(path)
        self.size = 0

    @classmethod
    def of_folder(cls, folder: Path, embedder: Embedder, searches_bodies: bool) -> "Library":
        """Its index is kept in the cache, one for each folder and way of embedding."""
        basis = f"{folder.resolve()} {embedder.spec} {embedder.identity} {searches_bodies}"
        name = hashlib.sha256(basis.encode(errors="replace")).hexdigest()[:32]
        return cls(embedder, searches_bodies, make_writable(cache_folder() / "documents") / f"{name}.sqlite")

    async def add(self, run: Run, files: Sequence[_File]) -> None:
        passages = [passage for *_, its_own in files for passage in its_own]
        texts = [f"{one.title}\n{one.text}" if self._searches_bodies else one.title for one in passages]
        vectors = await run.embed(self._embedder, texts) if texts else np.empty((0, 0), np.float32)
        with self._explained():
            await asyncio.to_thread(self._index.replace, files, vectors)
        self.size += len(passages)

    async def follow(self, run: Run, folder: Path, progress: Progress) -> None:
        """Index the files that are new or changed, and drop those that are gone."""
        with self._explained():
            stamps, known = await asyncio.to_thread(lambda: (_stamps(folder), self._index.stamps()))
        changed = [name for name, (_, stamp) in stamps.items() if known.get(name) != stamp]
        removed: list[_File] = [(name, None, ()) for name in known if name not in stamps]
        if removed:
            await self.add(run, removed)
        waiting = iter(changed)
        with progress.track("Indexing", len(changed)) as advance:
            while batch := await asyncio.to_thread(_read_some, waiting, stamps):
                await self.add(run, batch)
                advance(len(batch))
        with self._explained():
            if removed:
                await asyncio.to_thread(self._index.purge)
            self.size = self._index.count()
        if changed or removed:
            log.info(
                "Indexed %s and dropped %d; %s in all.",
                counted(len(changed), "file"),
                len(removed),
                counted(self.size, "passage"),
            )
        if not self.size:
            raise InputError(
                f"{folder} holds no readable .txt, .md, .html, .pdf or .jsonl file. Check --docs."
            )

    async def search(self, run: Run, query: str, count: int, read: Sequence[Passage]) -> list[Passage]:
        """A passage that has been read is never returned again."""
        (vector,) = await run.embed(self._embedder, [query])
        skip = {(one.title, one.text) for one in read}
        with self._explained():
            if not self._searches_bodies:
                return await asyncio.to_thread(self._index.search, "", vector, count, skip)
            ranked = await asyncio.to_thread(self._index.search, query, vector, max(count, CANDIDATES), skip)
        return follow_links(query, ranked, count)

    def close(self) -> None:
        self._index.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise cache_error(self._path or cache_folder(), error) from error


def _stamps(folder: Path) -> dict[str, tuple[Path, str]]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. --docs takes a folder of documents.")
    statuses = ((path, path.stat()) for path in find_documents(folder))
    return {
        storable(path.relative_to(folder).as_posix()): (path, f"{status.st_size} {status.st_mtime_ns}")
        for path, status in statuses
    }


def _read_some(waiting: Iterator[str], stamps: dict[str, tuple[Path, str]]) -> list[_File]:
    batch: list[_File] = []
    passages = 0
    while passages < _BATCH and (name := next(waiting, None)) is not None:
        path, stamp = stamps[name]
        try:
            sections = read_passages(path)
        except (InputError, OSError) as error:
            log.warning("Leaving out a document: %s", error)
            batch.append((name, None, ()))  # Without a stamp, it is tried and reported again next time.
            continue
        batch.append(
            (
                name,
                stamp,
                [
                    Passage(one.title, one.text, f"{name}, {one.place}" if one.place else name)
                    for one in sections
                ],
            )
        )
        passages += len(sections)
    return batch
