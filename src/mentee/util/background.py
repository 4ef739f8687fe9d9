"""An event loop on its own thread.

All the async work of a learner or an agent runs there. So it can be called from plain code, from several
threads, from a notebook and from any other loop, and still share one set of connections, limits and caps.
"""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from mentee.errors import InputError

Result = TypeVar("Result")


class Background:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mentee", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        if threading.current_thread() is self._thread:
            work.close()
            raise InputError("An async model function must use the async methods, such as apredict.")
        future = self._submit(work)
        try:
            while not future.done():
                with suppress(TimeoutError):  # On Windows, Ctrl-C is noticed only between waits.
                    future.exception(timeout=0.2)
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the work must not go on spending.

    async def arun(self, work: Coroutine[Any, Any, Result]) -> Result:
        return await asyncio.wrap_future(self._submit(work))

    @property
    def is_closed(self) -> bool:
        return self._loop.is_closed()

    def close(self, last_work: Coroutine[Any, Any, None]) -> None:
        if threading.current_thread() is self._thread:  # The garbage collector can call from any thread.
            threading.Thread(target=self.close, args=(last_work,)).start()
            return
        try:
            self.run(_after_cancelling_the_rest(last_work))
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _submit(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        if self.is_closed:
            work.close()
            raise InputError("This learner or agent is closed.", "Open a new one.")
        return asyncio.run_coroutine_threadsafe(work, self._loop)


async def _after_cancelling_the_rest(last_work: Coroutine[Any, Any, None]) -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await last_work
