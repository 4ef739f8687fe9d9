"""Sends the queries of all concurrent requests to the engine's process, together, one pass at a time.

The engine keeps nothing but its cache. So cancelling a query is leaving it out of the next pass, and after
a crash the same queries are sent to a new process.
"""

import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from mentee.errors import MenteeError, ModelError
from mentee.messages import notify
from mentee.models.local.child import Child, Stalled
from mentee.models.local.engine.queries import Outcome

# Time for the requests that were just answered to ask their next question, and so share the next pass.
_GATHERING_SECONDS = 0.001


class _Crash(Exception):
    """The engine's process has ended."""


@dataclass
class _Pending:
    query: object
    future: asyncio.Future[Outcome]
    tokens_read: int = 0


class EngineClient:
    """Runs the module `worker` with this configuration. `repair` says how to mend the model's files."""

    def __init__(self, worker: str, config: object, repair: str = "") -> None:
        self.is_healthy = True
        self._worker, self._config, self._repair = worker, config, repair
        self._process: _Process | None = None
        self._pending: list[_Pending] = []
        self._runner: asyncio.Task[None] | None = None
        self._clears_cache = False

    async def ask(self, queries: Sequence[object]) -> list[Outcome]:
        """Wait for the answers to all of these."""
        loop = asyncio.get_running_loop()
        asked = [_Pending(query, loop.create_future()) for query in queries]
        self._pending += asked
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        return await asyncio.gather(*(pending.future for pending in asked))

    def clear_cache(self) -> None:
        """Have the next pass begin with an empty cache."""
        self._clears_cache = True

    async def close(self) -> None:
        self._fail_all(ModelError("The model was closed while it was answering."))
        if self._runner:
            self._runner.cancel()
        self._stop_process()

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(_GATHERING_SECONDS)
            self._pending = [pending for pending in self._pending if not pending.future.done()]
            if not self._pending:
                return
            batch = list(self._pending)
            try:
                outcomes = await self._step([pending.query for pending in batch])
            except Exception as error:  # noqa: BLE001  The waiting requests raise it.
                self._fail_all(error)
                continue
            for pending, outcome in zip(batch, outcomes, strict=True):
                pending.tokens_read += outcome.tokens_read
                if outcome.answer is not None and not pending.future.done():
                    pending.future.set_result(Outcome(pending.tokens_read, outcome.answer))

    async def _step(self, queries: list[object]) -> list[Outcome]:
        try:
            return await self._send(queries)
        except (_Crash, Stalled) as crash:
            notify(f"The embedded model stopped ({crash}), and is being started again.")
        try:
            return await self._send(queries)
        except (_Crash, Stalled) as crash:
            self.is_healthy = False
            raise ModelError(
                f"The embedded model keeps stopping ({crash}).",
                f"Check that there is enough free memory. {self._repair}".rstrip(),
            ) from None

    async def _send(self, queries: list[object]) -> list[Outcome]:
        process = self._process = self._process or _Process(self._worker, self._config)
        clears_cache, self._clears_cache = self._clears_cache, False
        try:
            outcomes = await process.watched(asyncio.to_thread(process.step, queries, clears_cache))
        except BaseException:
            # After a cancellation too, since the reply would be taken for that of the next pass.
            self._stop_process()
            raise
        self.is_healthy = True
        return outcomes

    def _fail_all(self, error: Exception) -> None:
        for pending in self._pending:
            if not pending.future.done():
                pending.future.set_exception(error)

    def _stop_process(self) -> None:
        if self._process:
            self._process.close()
            self._process = None


class _Process(Child):
    def __init__(self, worker: str, config: object) -> None:
        super().__init__("-m", worker, env=_environment())
        self._unsent = pickle.dumps(config)

    def step(self, queries: list[object], clears_cache: bool) -> list[Outcome]:
        assert self.stdin
        assert self.stdout
        try:
            self.stdin.write(self._unsent + pickle.dumps((queries, clears_cache)))
            self.stdin.flush()
            self._unsent = b""
            reply: list[Outcome] | MenteeError = pickle.load(self.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise _Crash(self._cause()) from None
        if isinstance(reply, MenteeError):
            raise reply
        return reply

    def _cause(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout=5)  # It may still be writing its traceback.
        self.log.seek(0)
        lines = self.log.read().decode(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else f"exit status {self.returncode}"


def _environment() -> dict[str, str]:
    # Writing reads every weight for each token, which is faster from huge pages. Only glibc heeds this.
    defaults = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    required = {
        # NumPy's threads would compete with onnxruntime's.
        "OPENBLAS_NUM_THREADS": "1",
        # The child must find the same packages as this process did.
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    return defaults | dict(os.environ) | required
