"""Writes answers and spending to the memory a moment later, so that no prediction waits for the disk."""

import asyncio
import heapq
import logging
import secrets
import time
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import replace

from sqlalchemy import Connection

from mentee.errors import StoreError
from mentee.example import Example
from mentee.kinds import kind_of
from mentee.masking import masked
from mentee.memory import tasks
from mentee.memory.serving import jobs, served_answers
from mentee.memory.serving.served_answers import KeptAnswer
from mentee.memory.store import Store
from mentee.prediction.prediction import Prediction, probabilities_of, reworded
from mentee.server.settings import Settings
from mentee.task import Task
from mentee.usage import Usage

log = logging.getLogger(__name__)

charged_to: ContextVar[str] = ContextVar("charged_to", default="")

SECONDS_BETWEEN_WRITES = 0.5
_SECONDS_BETWEEN_SWEEPS = 60


class Recorder:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._answers: dict[str, list[tuple[int, KeptAnswer]]] = defaultdict(list)
        self._spent: dict[str, Usage] = defaultdict(Usage)
        self._is_writable = store.database.is_writable
        self._writing = asyncio.Lock()

    def keep(self, task: str, masked: Example, prediction: Prediction, revision: int) -> str:
        """Returns the id by which feedback finds it. Both arguments must be free of what the task masks."""
        id = served_answers.ID_PREFIX + secrets.token_hex(12)
        if self._settings.keep and self._is_writable and prediction.status != "failed":
            probabilities = probabilities_of(prediction)
            likely = heapq.nlargest(8, probabilities, key=probabilities.__getitem__)
            question = (masked.lesson_id, masked.input, masked.options, masked.metadata_with_id)
            expires = time.time() + self._settings.keep_days * 24 * 3600
            answer = (prediction.label, prediction.confidence, likely)
            kept = KeptAnswer(id, *question, *answer, expires, None, prediction.revision)
            self._answers[task].append((revision, kept))
        return id

    def keep_masked(self, task: Task, example: Example, prediction: Prediction) -> None:
        """Keep the answer to a row of a file, which still holds what the task masks."""
        hidden = masked(example, task.settings.mask)
        prediction = reworded(prediction, example, hidden)
        if not example.options:
            answered = kind_of(task).masked(task, replace(example, label=prediction.label))
            prediction = replace(prediction, label=answered.label, fields=None)
        self.keep(task.name, hidden, prediction, task.revision)

    def charge(self, usage: Usage) -> None:
        if self._is_writable:
            self._spent[charged_to.get()] += usage

    async def flush(self) -> None:
        async with self._writing:
            answers, spent = self._answers, self._spent
            self._answers, self._spent = defaultdict(list), defaultdict(Usage)

            def write(connection: Connection) -> None:
                for task in filter(
                    None, (tasks.find(connection, name) for name in answers.keys() | spent.keys())
                ):
                    if answers[task.name]:
                        served_answers.keep(connection, task, answers[task.name], self._settings.keep)
                    used = spent[task.name]
                    if used.calls:
                        tokens = used.input_tokens + used.output_tokens
                        served_answers.count(
                            connection,
                            task,
                            served_answers.today(),
                            calls=used.calls,
                            tokens=tokens,
                            cost=used.cost or 0,
                        )

            if answers or spent:
                await self._store.write(write)

    async def keep_up(self) -> None:
        swept = -float(_SECONDS_BETWEEN_SWEEPS)
        while self._is_writable:
            try:
                await self.flush()
                if time.monotonic() - swept > _SECONDS_BETWEEN_SWEEPS and await self._store.exists():
                    swept = time.monotonic()
                    await self._store.write(_sweep)
            except StoreError as error:
                log.warning("Some answers are not kept for review: %s", error)
            await asyncio.sleep(SECONDS_BETWEEN_WRITES)


def _sweep(connection: Connection) -> None:
    served_answers.expire(connection)
    jobs.expire(connection)
