"""Keeps a large task's approximate index up to date, off the path of any answer."""

import asyncio
import logging
import time
from collections.abc import Collection
from functools import partial

from mentee.core.session import Workbench
from mentee.errors import StoreError
from mentee.memory.search import ann
from mentee.memory.search.index import kind_of_index

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TRIES = 30
_WORTH_A_NOTICE = 50_000


async def keep_index_up(bench: Workbench) -> None:
    """Answers are right without it, only slower, so a failure is a warning."""
    steps = ann.keep_up(bench.database, kind_of_index(bench.database), bench.task_name)
    try:
        if (left := await asyncio.to_thread(next, steps, 0)) >= _WORTH_A_NOTICE:
            log.info("Indexing %s lessons for search.", f"{left:,}")
        while left:
            left = await asyncio.to_thread(next, steps, 0)
    except (StoreError, ann.IndexDamaged) as error:
        log.warning("The search index could not be brought up to date: %s", str(error) or "it is damaged")


class Indexing:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._working: asyncio.Task[None] | None = None
        self._next_try = 0.0

    def soon(self, damaged: Collection[int]) -> None:
        is_idle = self._working is None or self._working.done()
        if is_idle and time.monotonic() >= self._next_try and self._bench.database.is_writable:
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES
            self._working = asyncio.create_task(self._work(list(damaged)))

    async def finish(self) -> None:
        """Before closing, or short-lived programs would never get an index."""
        if self._working:
            await self._working

    async def _work(self, damaged: Collection[int]) -> None:
        for key in damaged:
            await self._bench.writer.write(partial(ann.drop, key=key))
        await keep_index_up(self._bench)
