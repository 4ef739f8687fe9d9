"""One task's place in a server: its predictor, and the requests that wait for it."""

import asyncio
from collections import defaultdict

from mentee.core.session import Workbench
from mentee.example import Example
from mentee.learner.predict import PredictConfig, Predictor, Prepared
from mentee.learner.train import Learning
from mentee.memory.memory import TaskMemory
from mentee.models.calls.run import Run
from mentee.models.errors import CallError

_BATCH = 64
# So that the embedder has work while other batches read the memory.
_BATCHES_AT_ONCE = 2
_Waiting = tuple[Example, asyncio.Future[Prepared | CallError]]


class TaskService:
    def __init__(self, bench: Workbench) -> None:
        self.bench, self.predictor = bench, Predictor(bench)
        self.learning = Learning(self.predictor)
        self.memory = TaskMemory(bench.database, bench.task_name)
        self._waiting: dict[PredictConfig, list[_Waiting]] = defaultdict(list)
        self._workers: set[asyncio.Task[None]] = set()
        self._checked: PredictConfig | None = None

    async def prepare(self, example: Example, method: PredictConfig) -> Prepared | CallError:
        """Requests that arrive while others are being embedded go together, which is much cheaper."""
        done: asyncio.Future[Prepared | CallError] = asyncio.get_running_loop().create_future()
        self._waiting[method].append((example, done))
        if len(self._workers) < _BATCHES_AT_ONCE:
            self._workers.add(asyncio.create_task(self._work()))
        return await done

    async def _work(self) -> None:
        while self._waiting:
            waiting = self._waiting.pop(method := next(iter(self._waiting)))
            batch = waiting[:_BATCH]
            if rest := waiting[_BATCH:]:
                self._waiting[method] = rest
            try:
                found = await self._prepare([example for example, _ in batch], method)
            except Exception as error:  # noqa: BLE001  Each request gets it.
                for done in (done for _, done in batch if not done.done()):
                    done.set_exception(error)
            else:
                for (_, done), prepared in zip(batch, found, strict=True):
                    if not done.done():
                        done.set_result(prepared)
        self._workers.discard(asyncio.current_task())

    async def _prepare(self, examples: list[Example], method: PredictConfig) -> list[Prepared | CallError]:
        if method != self._checked:
            await self.predictor.check(method)
            self._checked = method
        return await self.predictor.prepare(Run(self.bench.caller), examples, method)
