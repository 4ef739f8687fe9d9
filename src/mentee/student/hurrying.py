"""Answers rows within a time: all of them without a model first, and then the least sure ones with it."""

import logging
import math
import pickle
import tempfile
import time
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mentee.errors import InputError
from mentee.example import Example
from mentee.messages import Fix, notify, option
from mentee.models.calls.run import Run
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.prediction import Prediction
from mentee.prediction.strategies.base import CallEstimate, Needs, Prepared, Strategy
from mentee.prediction.strategies.classifying import AUTO
from mentee.prediction.stream import PredictionStream
from mentee.progress import Pace
from mentee.retrieval.retriever import Retrieved, TaskView
from mentee.student.asking import ask, until
from mentee.student.cascade import UNASKED
from mentee.task import Task
from mentee.util.durations import duration_text
from mentee.util.text import counted

_SECONDS_TO_WRITE_A_ROW = 0.0005
_HANDED_OVER_AT_ONCE = 256
_LATENESS_TO_REFUSE = 10


@dataclass(frozen=True)
class _Unasked(Strategy):
    """`auto` or its cascade, without the probe and the model. It marks the rows that they would have had."""

    full: Strategy

    @property
    def name(self) -> str:
        return self.full.name

    @property
    def needs(self) -> Needs:
        return self.full.needs

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        await self.full.warm_up(engine, run, task)

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        return [
            replace(row, prompter=None, reader=None, notices=(*row.notices, UNASKED)) if row.prompter else row
            for row in await self.full.prepare(engine, run, retrieved, k, reasons)
        ]

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        """Only the model knows what a rule says, so in a task with rules it must see each row."""
        said = await self.full.answer(run, prepared)
        if UNASKED in prepared.notices and prepared.has_rules:
            return replace(said, status="abstained", label=None, confidence=None, probabilities=None)
        return said

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        return None


class HurriedStream(PredictionStream):
    """It gives no answer until it has all the rows. They wait in a temporary file, so memory stays flat."""

    def __init__(self, engine: Engine, config: PredictConfig, total: int | None, deadline: float) -> None:
        super().__init__(engine, replace(config, strategy=_Unasked(config.strategy)), total)
        self._asking, self._deadline, self._pace = replace(config, strategy=AUTO), deadline, Pace()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  `close` closes it.
        self._examples, self._answers, self._confidence = array("q"), array("q"), array("f")
        self._handed_over: int | None = None

    @property
    def is_busy(self) -> bool:
        return self._handed_over != len(self._examples)

    async def advance(self, examples: Sequence[Example]) -> list[Prediction]:
        if examples or super().is_busy:
            self._examples.extend(map(self._put, examples))
            for answer in await super().advance(examples):
                self._answers.append(self._put(answer))
                self._confidence.append((answer.confidence or 0) if UNASKED in answer.notices else math.inf)
                self._pace.advance(1)
            self._refuse_if_too_slow()
            return []
        if self._handed_over is None:
            self._cleanup.close()
            await self._ask_the_least_sure()
        start = self._handed_over or 0
        places = self._answers[start : start + _HANDED_OVER_AT_ONCE]
        self._handed_over = start + len(places)
        return list(map(self._get, places))

    async def close(self, is_finished: bool) -> None:
        with self._file:
            await super().close(is_finished)

    async def _ask_the_least_sure(self) -> None:
        confidence = np.array(self._confidence)
        due = np.argsort(confidence, kind="stable")[: np.isfinite(confidence).sum()]
        positions, done = iter(due), 0

        def rows() -> Iterator[Example]:
            for position in due:
                yield self._get(self._examples[position])

        def take(answer: Prediction) -> None:
            nonlocal done
            position = next(positions)
            if not (answer.failure and answer.failure.is_cap):
                first: Prediction = self._get(self._answers[position])
                self._answers[position] = self._put(replace(answer, id=first.id))
                done += 1

        capped = None
        async with until(self._deadline - len(confidence) * _SECONDS_TO_WRITE_A_ROW):
            if len(due):
                stream = PredictionStream(self._engine, self._asking, len(due), warns_of_cap=False)
                capped = await ask(stream, "Asking about the least sure rows", rows(), take)
        if done < len(due):
            notify(
                f"The {'cap' if capped else 'time'} ran out with {len(due) - done:,} left of the "
                f"{counted(len(due), 'row')} that auto would give to the model.",
                "The next run pays only for those.",
                level=logging.INFO,
            )

    def _refuse_if_too_slow(self) -> None:
        needed = self._pace.seconds_for((self._total or 0) - len(self._answers))
        if needed and needed > max(self._deadline - time.monotonic(), 0) + _LATENESS_TO_REFUSE:
            raise InputError(
                f"Even without the model, the rows would take about {duration_text(needed)} more.",
                Fix("Give {} more time.", option("within")),
            )

    def _put(self, value: Example | Prediction) -> int:
        place = self._file.seek(0, 2)
        pickle.dump(value, self._file)
        return place

    def _get(self, place: int) -> Any:
        self._file.seek(place)
        return pickle.load(self._file)
