"""Writes from async code. Those that arrive together share one transaction, and so one wait for the disk."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import Connection

from mentee.memory.db.base import Database

Result = TypeVar("Result")
_Job = tuple[Callable[[Connection], Any], asyncio.Future[Any]]


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[_Job] = []
        self._turn = asyncio.Lock()
        self._worker: asyncio.Task[None] | None = None

    async def write(self, change: Callable[[Connection], Result]) -> Result:
        """Returns once the change is on disk."""
        done: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((change, done))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await done

    async def alone(self, writing: Callable[[], Result]) -> Result:
        """For what opens its own transaction. It queues here, or waiting writers would take every thread."""
        async with self._turn:
            return await asyncio.to_thread(writing)

    async def _work(self) -> None:
        while jobs := self._waiting:
            self._waiting = []
            try:
                results = await asyncio.to_thread(self._commit, jobs)
            except Exception as error:  # noqa: BLE001  Each caller gets it.
                for _, done in jobs:
                    if not done.done():
                        done.set_exception(error)
            else:
                for (_, done), result in zip(jobs, results, strict=True):
                    if not done.done():
                        done.set_result(result)

    def _commit(self, jobs: list[_Job]) -> list[Any]:
        with self._database.write() as connection:
            return [change(connection) for change, _ in jobs]
