"""Has `auto` answer some rows for as long as the time and the caps allow."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from itertools import takewhile

from mentee.example import Example
from mentee.prediction.prediction import Prediction
from mentee.prediction.stream import PredictionStream


@asynccontextmanager
async def until(deadline: float | None) -> AsyncIterator[asyncio.Timeout]:
    """Stop the work inside at this moment of `time.monotonic`, and go on after it."""
    timeout = asyncio.timeout(None if deadline is None else deadline - time.monotonic())
    try:
        async with timeout:
            yield timeout
    except TimeoutError:
        if not timeout.expired():
            raise


async def ask(
    stream: PredictionStream, title: str, rows: Iterable[Example], take: Callable[[Prediction], None]
) -> Prediction | None:
    """Hand each answer to `take`, in order. If a cap ends the work, the row that met it is returned.

    The replies stay in the journal, so that the next run pays only for the rows that this one did not reach.
    """
    capped: list[Prediction] = []
    try:
        await stream.open(title, keep_journal=True)
        async for answer in stream.through(takewhile(lambda row: not capped, rows)):
            if answer.failure and answer.failure.is_cap and not capped:
                capped.append(answer)
            take(answer)
    finally:
        await stream.close(is_finished=False)
    return next(iter(capped), None)
