"""One task's place in a server: its engine, and the requests that wait for it."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from mentee.example import Example
from mentee.learner import predict
from mentee.learner.engine import Engine
from mentee.learner.predict_options import PredictConfig
from mentee.learner.strategies import Prepared
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.server.curve import Curve

_BATCH = 64
# So that the embedder has work while other batches read the memory.
_BATCHES_AT_ONCE = 2
_Waiting = tuple[Example, asyncio.Future[Prepared | CallError]]


class TaskService:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.curve = engine, Curve(engine.context)
        self._waiting: dict[PredictConfig, list[_Waiting]] = defaultdict(list)
        self._workers: set[asyncio.Task[None]] = set()
        self._checked: PredictConfig | None = None

    async def prepare(self, example: Example, config: PredictConfig) -> Prepared | CallError:
        """Requests that arrive while others are being embedded go together, which is much cheaper."""
        done: asyncio.Future[Prepared | CallError] = asyncio.get_running_loop().create_future()
        self._waiting[config].append((example, done))
        if len(self._workers) < _BATCHES_AT_ONCE:
            self._workers.add(asyncio.create_task(self._work()))
        return await done

    async def _work(self) -> None:
        while self._waiting:
            config = next(iter(self._waiting))
            waiting = self._waiting.pop(config)
            batch = waiting[:_BATCH]
            rest = waiting[_BATCH:]
            if rest:
                self._waiting[config] = rest
            try:
                found = await self._prepare([example for example, _ in batch], config)
            except Exception as error:  # noqa: BLE001  Each request gets it.
                for done in (done for _, done in batch if not done.done()):
                    done.set_exception(error)
            else:
                for (_, done), prepared in zip(batch, found, strict=True):
                    if not done.done():
                        done.set_result(prepared)
        self._workers.discard(asyncio.current_task())

    async def _prepare(
        self, examples: list[Example], config: PredictConfig
    ) -> Sequence[Prepared | CallError]:
        if config != self._checked:
            await predict.check(self.engine.answering, config)
            self._checked = config
        return await predict.prepare(self.engine.answering, Run(self.engine.context.caller), examples, config)
