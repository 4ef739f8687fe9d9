"""One task's place in a server: its predictor, and the requests that wait for it."""

import asyncio
from collections import defaultdict

from mentee.engine.embedding import Embedding
from mentee.engine.workbench import Workbench
from mentee.example import Example
from mentee.learner.learning import Learning
from mentee.learner.predicting import Method, Predictor, Prepared
from mentee.memory.memory import TaskMemory
from mentee.models.calls.run import Run
from mentee.models.faults import Fault

_BATCH = 64
_Waiting = tuple[Example, asyncio.Future[Prepared | Fault]]


class Desk:
    def __init__(self, bench: Workbench) -> None:
        self.bench, self.embedding = bench, Embedding(bench)
        self.predictor = Predictor(bench, self.embedding)
        self.learning = Learning(bench, self.embedding, self.predictor)
        self.memory = TaskMemory(bench.database, bench.task_name)
        self._waiting: dict[Method, list[_Waiting]] = defaultdict(list)
        self._workers: dict[Method, asyncio.Task[None]] = {}

    async def prepare(self, example: Example, method: Method) -> Prepared | Fault:
        """Requests that arrive while others are being embedded go together, which is much cheaper."""
        done: asyncio.Future[Prepared | Fault] = asyncio.get_running_loop().create_future()
        self._waiting[method].append((example, done))
        if method not in self._workers:
            self._workers[method] = asyncio.create_task(self._work(method))
        return await done

    async def _work(self, method: Method) -> None:
        waiting = self._waiting[method]
        while batch := waiting[:_BATCH]:
            del waiting[:_BATCH]
            try:
                await self.predictor.check(method)
                found = await self.predictor.prepare(
                    Run(self.bench.caller), [one for one, _ in batch], method
                )
            except Exception as error:  # noqa: BLE001  Each request gets it.
                for done in (done for _, done in batch if not done.done()):
                    done.set_exception(error)
            else:
                for (_, done), prepared in zip(batch, found, strict=True):
                    if not done.done():
                        done.set_result(prepared)
        del self._waiting[method], self._workers[method]
