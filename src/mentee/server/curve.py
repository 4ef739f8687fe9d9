"""A task's accuracy as its lessons grow, kept until the task is next changed."""

import asyncio
from dataclasses import replace

from sqlalchemy import Connection

from mentee.core.session import TaskContext
from mentee.kinds import kind_of
from mentee.kinds.text import GeneratedKind
from mentee.learner.evaluation.cross_validation import cross_validate
from mentee.learner.evaluation.curve import CurvePoint
from mentee.learner.evaluation.options import EvalConfig
from mentee.learner.predict_options import PredictConfig
from mentee.learner.strategies import NO_LLM
from mentee.memory import changes, lessons
from mentee.messages import collecting_notices
from mentee.progress import Progress
from mentee.server.held_out import MIN_LESSONS
from mentee.task import Task

# From here on one part gives enough test rows, for a fifth of the work.
_LESSONS_FOR_A_HOLDOUT = 1000
_HOLDOUT = 0.2


class Curve:
    def __init__(self, context: TaskContext) -> None:
        self._context = replace(context, progress=Progress(visible=False))
        self._measuring = asyncio.Lock()
        self._basis: object = None
        self._points: list[CurvePoint] = []

    async def points(self) -> list[CurvePoint]:
        if isinstance(kind_of(await self._context.store.task()), GeneratedKind):
            return []
        async with self._measuring:
            count, basis = await self._context.store.read(self._state)
            if basis != self._basis:
                self._points = await self._measure(count) if count >= MIN_LESSONS else []
                self._basis = basis
            return self._points

    async def _measure(self, count: int) -> list[CurvePoint]:
        holdout = _HOLDOUT if count >= _LESSONS_FOR_A_HOLDOUT else None
        config = EvalConfig([PredictConfig(NO_LLM)], holdout, curve=True)
        with collecting_notices(private=True):
            return list((await cross_validate(self._context, config)).curve)

    def _state(self, connection: Connection, task: Task) -> tuple[int, object]:
        """The number of lessons, and what a curve depends on. The revision moves with each critique too."""
        count = lessons.count(connection, task)
        return count, (task.key, task.index_epoch, count, changes.log(connection, task, 1))
