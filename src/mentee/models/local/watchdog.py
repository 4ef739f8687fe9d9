"""Notices that an embedded model's process has stopped working without ending, as a paused one has."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

import psutil

Result = TypeVar("Result")

# Checks are counted, not timed, so that pausing this process along with it is no fault.
_SECONDS_BETWEEN_CHECKS, _IDLE_CHECKS = 1.0, 10


class Stalled(Exception):
    """The process owes an answer, and uses no processor time."""


async def watched(pid: int, answer: Awaitable[Result]) -> Result:
    """Wait for a process's answer for as long as it works, however slowly."""
    waiting = asyncio.ensure_future(answer)
    idle_checks, used = 0, None
    try:
        while not (await asyncio.wait([waiting], timeout=_SECONDS_BETWEEN_CHECKS))[0]:
            with suppress(psutil.Error):  # If it has ended, the answer fails by itself.
                process = psutil.Process(pid)
                before, used = used, _seconds_used(process)
                is_idle = used == before and process.status() != psutil.STATUS_DISK_SLEEP
                idle_checks = idle_checks + 1 if is_idle else 0
            if idle_checks >= _IDLE_CHECKS:
                raise Stalled("its process is paused or stuck")
        return waiting.result()
    finally:
        waiting.cancel()


def _seconds_used(process: psutil.Process) -> float:
    """On Windows, a virtual environment's Python leaves the work to a child."""
    return float(sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True))))
