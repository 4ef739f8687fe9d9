"""Runs many pieces of async work, a bounded number at a time."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")


async def for_each(
    items: Iterable[Item], work: Callable[[Item], Coroutine[Any, Any, None]], width: Callable[[], float]
) -> None:
    """After an error nothing new starts, but work under way is finished first: it may have been paid for."""
    running: set[asyncio.Task[None]] = set()
    errors: list[BaseException] = []
    has_finished = asyncio.Event()

    def finished(task: asyncio.Task[None]) -> None:
        running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            errors.append(error)
        has_finished.set()

    async def until_fewer_than(most: Callable[[], float]) -> None:
        while len(running) >= max(most(), 1):
            has_finished.clear()
            await has_finished.wait()

    try:
        for item in items:
            await until_fewer_than(width)
            if errors:
                break
            running.add(task := asyncio.create_task(work(item)))
            task.add_done_callback(finished)
        await until_fewer_than(lambda: 1)
    finally:
        for task in running:
            task.cancel()
    if errors:
        raise errors[0]
