"""Where the agent searches: a question's own paragraphs, or the user's folder of documents.

The second fact that a question needs seldom resembles it, but is named in the passage with the first.
"""

import asyncio
import hashlib
import html
import logging
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mentee.data.documents.documents import (
    FORMATS,
    FORMATS_FIX,
    Listing,
    check_extra,
    find_documents,
    read_document,
    reader_version,
)
from mentee.errors import InputError
from mentee.memory.derived.answering_journal import AnsweringJournal
from mentee.memory.search.passages import Passage, PassageIndex
from mentee.messages import Fix, notify, option
from mentee.models.base import Embedder
from mentee.models.calls.caller import Caller
from mentee.models.calls.run import Run
from mentee.progress import Progress
from mentee.util.disk import cache_error, cache_folder, make_writable
from mentee.util.text import counted, storable

CANDIDATES = 10

_FOLLOWED = 2

_PASSAGES_PER_BATCH = 256
_File = tuple[str, str | None, Sequence[Passage]]


def follow_links(query: str, ranked: Sequence[Passage], count: int) -> list[Passage]:
    """Passages whose title is in the query, or in one of the first chosen, move ahead of the rest."""
    chosen: list[Passage] = []
    waiting = list(ranked)

    def times_named(passage: Passage) -> int:
        name = _name(passage)
        if not name.strip() or any(name in _name(earlier) for earlier in chosen):
            return 0
        is_in_query = name in _words(query)
        is_linked = any(name in _words(earlier.text) for earlier in chosen[:_FOLLOWED])
        return [is_in_query, is_linked].count(True)

    while waiting and len(chosen) < count:
        best = max(waiting, key=times_named)
        chosen.append(best)
        waiting.remove(best)
    return chosen


def _name(passage: Passage) -> str:
    return _words(re.sub(r"\([^()]*\)$", "", passage.title))


def _words(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+", html.unescape(text).casefold())) + " "


class Library:
    def __init__(self, embedder: Embedder, searches_bodies: bool, path: Path | None = None) -> None:
        self._embedder, self._searches_bodies, self._path = embedder, searches_bodies, path
        with self._translated_errors():
            self._index = PassageIndex(path)
        self.size = 0
        self._left_out = ""
        self._unreadable: dict[str, str] = {}  # Their stamps, or a server would try them for every question.

    @classmethod
    def of_folder(cls, folder: Path, embedder: Embedder, searches_bodies: bool) -> "Library":
        """Open a folder's library. The cache keeps an index for each folder and way of embedding."""
        folder_hash, method_hash = (
            hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
            for text in (str(folder.resolve()), f"{embedder.spec} {embedder.identity} {searches_bodies}")
        )
        indexes = make_writable(cache_folder() / "documents" / folder_hash)
        return cls(embedder, searches_bodies, indexes / f"{method_hash}.sqlite")

    async def add(self, run: Run, files: Sequence[_File]) -> None:
        passages = [(passage.title, passage.text) for *_, file_passages in files for passage in file_passages]
        with self._translated_errors():
            known = await asyncio.to_thread(self._index.vectors_of, [name for name, *_ in files if name])
            new = [passage for passage in passages if passage not in known]
            if new:
                texts = [f"{title}\n{text}" if self._searches_bodies else title for title, text in new]
                known |= zip(new, await run.embed(self._embedder, texts), strict=True)
            vectors = np.array([known[passage] for passage in passages])
            await asyncio.to_thread(self._index.replace, files, vectors)
        self.size += len(passages)

    async def follow(self, caller: Caller, folder: Path, progress: Progress) -> None:
        """Index the files that are new or changed, and drop those that are gone."""
        assert self._path
        journal = AnsweringJournal(self._path.with_suffix(".replies"), outlives_run=False)
        is_finished = False
        try:
            await self._follow(Run(caller, journal), folder, progress)
            is_finished = True
        finally:
            journal.close(is_finished)

    def _wipe(self) -> None:
        """Erase removed text from this index, and delete the folder's other indexes, which hold it too."""
        assert self._path
        self._index.purge()
        for other in self._path.parent.iterdir():
            if not other.name.startswith(self._path.stem):
                other.unlink(missing_ok=True)

    async def _follow(self, run: Run, folder: Path, progress: Progress) -> None:
        listing, stamps = await asyncio.to_thread(_survey, folder)
        with self._translated_errors():
            known = await asyncio.to_thread(self._index.stamps)
        changed = [
            name
            for name, (_, stamp) in stamps.items()
            if stamp not in (known.get(name), self._unreadable.get(name))
        ]
        check_extra(stamps[name][0] for name in changed)
        removed: list[_File] = [(name, None, ()) for name in known if name not in stamps]
        if removed:
            await self.add(run, removed)
        waiting = iter(changed)
        with progress.track("Indexing", len(changed)) as advance:
            while batch := await asyncio.to_thread(_read_batch, waiting, stamps):
                await self.add(run, batch)
                self._unreadable |= {name: stamps[name][1] for name, stamp, _ in batch if stamp is None}
                advance(len(batch))
        unreadable = {name for name, (_, stamp) in stamps.items() if self._unreadable.get(name) == stamp}
        indexed = len(set(changed) - unreadable)
        listing.left_out += Counter(unreadable=len(unreadable))
        self._report(listing)
        edited = [
            name for name in changed if name in known and not _is_same_file(known[name], stamps[name][1])
        ]
        with self._translated_errors():
            if removed or edited:
                await asyncio.to_thread(self._wipe)
            self.size = self._index.count()
        if indexed or removed:
            notify(
                f"Indexed {counted(indexed, 'file')} and dropped {len(removed)}; "
                f"{counted(self.size, 'passage')} in all.",
                level=logging.INFO,
            )
        if not self.size:
            raise InputError(f"{folder} holds no readable {FORMATS} file.", Fix("Check {}.", option("docs")))

    def _report(self, listing: Listing) -> None:
        """Say what is left out, but only when that changes: a server looks for every question."""
        left_out = listing.describe_left_out()
        if left_out and left_out != self._left_out:
            notify(left_out, FORMATS_FIX)
        self._left_out = left_out

    async def search(self, run: Run, query: str, count: int, read: Sequence[Passage]) -> list[Passage]:
        """Return the best passages for a query, leaving out those that have been read."""
        (vector,) = await run.embed(self._embedder, [query])
        skip = {(passage.title, passage.text) for passage in read}
        with self._translated_errors():
            if not self._searches_bodies:
                return await asyncio.to_thread(self._index.search, "", vector, count, skip)
            ranked = await asyncio.to_thread(self._index.search, query, vector, max(count, CANDIDATES), skip)
        return follow_links(query, ranked, count)

    def close(self) -> None:
        self._index.close()

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise cache_error(self._path or cache_folder(), error) from error


def _survey(folder: Path) -> tuple[Listing, dict[str, tuple[Path, str]]]:
    listing = find_documents(folder)
    stamps = {
        storable(path.relative_to(folder).as_posix()): (path, _stamp(path)) for path in listing.documents
    }
    return listing, stamps


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {reader_version(path)}"


def _is_same_file(old_stamp: str, new_stamp: str) -> bool:
    """Whether two stamps differ at most in the reader's version, which is no cause to wipe indexes."""
    return old_stamp.split()[:2] == new_stamp.split()[:2]


def _read_batch(waiting: Iterator[str], stamps: dict[str, tuple[Path, str]]) -> list[_File]:
    batch: list[_File] = []
    passage_count = 0
    for name in waiting:
        path, stamp = stamps[name]
        try:
            sections = read_document(path).passages
        except InputError as error:
            notify(f"Leaving out a document: {error.cause}", error.fix)
            batch.append((name, None, ()))  # Without a stamp, the next command tries it again.
            continue
        passages = [
            Passage(section.title, section.text, f"{name}, {section.place}" if section.place else name)
            for section in sections
        ]
        batch.append((name, stamp, passages))
        passage_count += len(passages)
        if passage_count >= _PASSAGES_PER_BATCH:
            break
    return batch
