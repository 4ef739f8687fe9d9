"""Writes answers and counts to the memory a moment later, so that no prediction waits for the disk."""

import asyncio
import heapq
import logging
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from mentee.errors import StoreError
from mentee.example import Example, Tag, label_key, tags_of
from mentee.kinds import kind_of
from mentee.masking import masked
from mentee.memory import tasks
from mentee.memory.serving import counts, jobs, served_answers
from mentee.memory.serving.counts import Tally
from mentee.memory.serving.served_answers import KeptAnswer, NewAnswer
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
        self._answers: dict[str, list[NewAnswer]] = defaultdict(list)
        self._tallies: dict[tuple[str, str], Tally] = defaultdict(Tally)
        self._is_writable = store.database.is_writable
        self._writing = asyncio.Lock()
        self.on_serve: Callable[[Task, Prediction], None] = lambda task, prediction: None

    def serve(self, task: Task, masked: Example, prediction: Prediction, revision: int) -> str:
        """Count an answer and keep it, now and then as an audit. Returns the id by which feedback finds it.

        The example and the prediction must be free of what the task masks.
        """
        self.on_serve(task, prediction)
        if self._is_writable:
            tally = self._tallies[task.name, counts.this_hour()]
            tally.amounts.update(
                served=1,
                abstained=int(prediction.status == "abstained"),
                failed=int(prediction.status in ("failed", "unusable")),
                unfamiliar=int(prediction.unfamiliar),
            )
            tally.labels.update(map(label_key, listed_labels(task, prediction)))
        is_audit = prediction.label is not None and random.random() < self._settings.audit_share
        return self._keep(task, masked, prediction, revision, is_audit)

    def serve_row(self, task: Task, example: Example, prediction: Prediction) -> None:
        """The same for a row of a file, which still holds what the task masks."""
        self.serve(task, *_masked(task, example, prediction), task.revision)

    def put_up(self, task: Task, example: Example, guess: Prediction) -> None:
        """Keep a row of a file that a person is to label. Nobody was served it."""
        self._keep(task, *_masked(task, example, replace(guess, vector=None)), task.revision, is_audit=False)

    def charge(self, usage: Usage) -> None:
        if self._is_writable and usage.calls:
            spent: Any = {
                "calls": usage.calls,
                "unpriced": usage.calls if usage.cost is None else 0,
                "tokens": usage.input_tokens + usage.output_tokens,
                "cost": usage.cost or 0,
            }
            self._tallies[charged_to.get(), counts.this_hour()].amounts.update(spent)

    async def flush(self) -> None:
        async with self._writing:
            answers, tallies = self._answers, self._tallies
            self._answers, self._tallies = defaultdict(list), defaultdict(Tally)

            def write(connection: Connection) -> None:
                for name, made in answers.items():
                    if task := tasks.find(connection, name):
                        served_answers.keep(connection, task, made, self._settings.keep)
                for (name, hour), tally in tallies.items():
                    if task := tasks.find(connection, name):
                        counts.add(connection, task, hour, tally)

            if answers or tallies:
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

    def _keep(
        self, task: Task, masked: Example, prediction: Prediction, revision: int, is_audit: bool
    ) -> str:
        id = served_answers.ID_PREFIX + secrets.token_hex(12)
        if self._settings.keep and self._is_writable and prediction.status != "failed":
            probabilities = probabilities_of(prediction)
            likely = heapq.nlargest(8, probabilities, key=probabilities.__getitem__)
            question = (masked.lesson_id, masked.input, masked.options, masked.metadata_with_id)
            expires = time.time() + self._settings.keep_days * 24 * 3600
            answer = (prediction.label, prediction.confidence, likely)
            origin = (prediction.decided_by, prediction.revision)
            kept = KeptAnswer(id, *question, *answer, expires, *origin, prediction.unfamiliar, is_audit)
            self._answers[task.name].append(NewAnswer(kept, revision, counts.this_hour(), prediction.vector))
        return id


def listed_labels(task: Task, prediction: Prediction) -> list[Tag]:
    """The task's labels that an answer gives. An option or a text is none of them."""
    if prediction.label is None or not task.labels:
        return []
    return [tag for tag in tags_of(prediction.label) if task.label_for(tag)]


def _masked(task: Task, example: Example, prediction: Prediction) -> tuple[Example, Prediction]:
    hidden = masked(example, task.settings.mask)
    prediction = reworded(prediction, example, hidden)
    if not example.options:
        answered = kind_of(task).masked(task, replace(example, label=prediction.label))
        prediction = replace(prediction, label=answered.label, fields=None)
    return hidden, prediction


def _sweep(connection: Connection) -> None:
    served_answers.expire(connection)
    jobs.expire(connection)
