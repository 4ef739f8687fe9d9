"""Writes from async code. Those that arrive together share one transaction, and so one wait for the disk."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeVar

from sqlalchemy import Connection

from mentee.memory.db.base import Database

Result = TypeVar("Result")
_Job = tuple[Callable[[Connection], Any], asyncio.Future[Any]]


class _JobFailed(Exception):
    def __init__(self, position: int, error: Exception) -> None:
        self.position, self.error = position, error


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[_Job] = []
        self._turn = asyncio.Lock()
        self._worker: asyncio.Task[None] | None = None

    async def write(self, change: Callable[[Connection], Result]) -> Result:
        """Return once the change is on disk. It is rolled back and run again if a write beside it fails."""
        done: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        context = copy_context()  # Its author and the revision that it saw are its own.
        self._waiting.append((lambda connection: context.run(change, connection), done))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await done

    async def alone(self, writing: Callable[[], Result]) -> Result:
        """Run what opens its own transaction. It queues here, or waiting writers would take every thread."""
        async with self._turn:
            return await asyncio.to_thread(writing)

    async def _work(self) -> None:
        while jobs := self._waiting:
            self._waiting = []
            try:
                results = await asyncio.to_thread(self._commit, jobs)
            except _JobFailed as failed:
                # The transaction is rolled back, so the other writes go into the next one.
                _, done = jobs.pop(failed.position)
                self._waiting[:0] = jobs
                if not done.done():
                    done.set_exception(failed.error)
            except Exception as error:  # noqa: BLE001  The transaction itself failed.
                for _, done in jobs:
                    if not done.done():
                        done.set_exception(error)
            else:
                for (_, done), result in zip(jobs, results, strict=True):
                    if not done.done():
                        done.set_result(result)

    def _commit(self, jobs: list[_Job]) -> list[Any]:
        results: list[Any] = []
        is_in_a_job = False
        try:
            with self._database.write() as connection:
                for change, _ in jobs:
                    is_in_a_job = True
                    results.append(change(connection))
                    is_in_a_job = False
        except Exception as error:
            if is_in_a_job:
                raise _JobFailed(len(results), error) from error
            raise
        return results
