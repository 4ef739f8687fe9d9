"""Runs many pieces of async work, a bounded number at a time."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar

Item = TypeVar("Item")
Work = Callable[[Item], Coroutine[Any, Any, None]]


async def for_each(items: Iterable[Item], work: Work[Item], width: Callable[[], float]) -> None:
    """After an error nothing new starts, but work under way is finished first: it may have been paid for."""
    running: set[asyncio.Task[None]] = set()
    errors: list[BaseException] = []
    has_finished = asyncio.Event()

    def finished(task: asyncio.Task[None]) -> None:
        running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error:
            errors.append(error)
        has_finished.set()

    async def until_fewer_than(limit: Callable[[], float]) -> None:
        while len(running) >= max(limit(), 1):
            has_finished.clear()
            await has_finished.wait()

    try:
        for item in items:
            await until_fewer_than(width)
            if errors:
                break
            task = asyncio.create_task(work(item))
            running.add(task)
            task.add_done_callback(finished)
        await until_fewer_than(lambda: 1)
    finally:
        for task in running:
            task.cancel()
    if errors:
        raise errors[0]


class HeadStart:
    """Lets the first caller through, and holds the others until it is released or its time is up."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._released = asyncio.Event()

    async def wait(self, seconds: float) -> None:
        if self._began is None:
            self._began = time.monotonic()
        elif not self._released.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._released.wait(), self._began + seconds - time.monotonic())

    def release(self) -> None:
        self._released.set()
