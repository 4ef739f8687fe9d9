"""The process that an embedded model runs in, so that a crash in native code cannot end ours."""

import asyncio
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import TypeVar

import psutil

Result = TypeVar("Result")

# Checks are counted, not timed, so that pausing this process along with it is no fault.
_SECONDS_BETWEEN_CHECKS, _IDLE_CHECKS = 1.0, 10


class Stalled(Exception):
    """The process owes an answer, and uses no processor time."""


class Child(subprocess.Popen[bytes]):
    """A Python process with pipes for its input and output. What it writes as errors goes to `log`."""

    def __init__(self, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-P", *arguments]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log, env=env)

    async def watched(self, answer: Awaitable[Result]) -> Result:
        """Wait for its answer for as long as it works, however slowly. A paused one raises `Stalled`."""
        waiting = asyncio.ensure_future(answer)
        idle_checks, used = 0, None
        try:
            while not (await asyncio.wait([waiting], timeout=_SECONDS_BETWEEN_CHECKS))[0]:
                with suppress(psutil.Error):  # If it has ended, the answer fails by itself.
                    process = psutil.Process(self.pid)
                    before, used = used, _seconds_used(process)
                    is_idle = used == before and process.status() != psutil.STATUS_DISK_SLEEP
                    idle_checks = idle_checks + 1 if is_idle else 0
                if idle_checks >= _IDLE_CHECKS:
                    raise Stalled("its process is paused or stuck")
            return waiting.result()
        finally:
            waiting.cancel()

    def close(self) -> None:
        self.kill()
        self.wait()
        for stream in filter(None, (self.stdin, self.stdout, self.log)):
            with suppress(OSError):  # Closing a pipe tries to send what the dead process did not take.
                stream.close()


def _seconds_used(process: psutil.Process) -> float:
    """On Windows, a virtual environment's Python leaves the work to a child."""
    return float(sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True))))
