"""Answers a stream of inputs in order. Embedding, calls and the reader's own work all overlap."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from mentee.engine.recall import Recall, View
from mentee.engine.workbench import Workbench
from mentee.errors import InputError
from mentee.example import Example
from mentee.learner.answering import answer, failed
from mentee.learner.estimates import answer_usage, warn_if_capped
from mentee.learner.intake import refuse_advice
from mentee.learner.prediction import Prediction
from mentee.learner.prompting import Prompter
from mentee.learner.strategies import Strategy
from mentee.memory.answering_journal import AnsweringJournal
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run
from mentee.models.faults import Fault, Rejected
from mentee.progress import Advance

log = logging.getLogger(__name__)

_BATCH = 32
_REMOTE_BATCH = 256
_ROUNDS_AHEAD = 4
# A row that is being tried again holds up the output, but not the calls of this many rows behind it.
_MOST_HELD_BACK = 4096


@dataclass(frozen=True)
class Method:
    """A strategy, and the number of lessons that it may show."""

    strategy: Strategy
    k: int

    def __post_init__(self) -> None:
        if not (isinstance(self.k, int) and 0 <= self.k <= 1000):
            raise InputError("k, the number of lessons in a prompt, must be a whole number from 0 to 1,000.")

    @property
    def lessons_wanted(self) -> int:
        return self.k if self.strategy.lessons else 0


class Prepared(NamedTuple):
    """All that the memory contributes to one answer."""

    prompter: Prompter
    lessons: list[Lesson]
    read_at: float


class Predictor:
    def __init__(self, bench: Workbench, recall: Recall) -> None:
        self.bench, self.recall = bench, recall
        self._view: View | None = None
        self._prompters: dict[Strategy, Prompter] = {}

    async def prompter(self, view: View, strategy: Strategy) -> Prompter:
        refuse_advice(view.task)
        model = await self.bench.model(view.task)
        if view is not self._view:
            self._view, self._prompters = view, {}
        if strategy not in self._prompters:
            if strategy.guidance and not view.rules:
                log.warning(
                    "The task has no guidance, so %s goes without. 'mentee memory distil' makes it.",
                    strategy.name,
                )
            self._prompters[strategy] = Prompter(self.bench.templates, view.task, model, strategy, view.rules)
        return self._prompters[strategy]

    async def predict(self, example: Example, method: Method) -> Prediction:
        view = await self.recall.view()
        await self.bench.model(view.task)
        if view.task.kind == "options" and not example.options:
            raise InputError(
                f"Each question of task '{view.task.name}' brings its own options. Give them too."
            )
        run = Run(self.bench.caller)
        (prepared,) = await self.prepare(run, [example], method)
        return await self.answer(run, example, method, prepared)

    async def prepare(self, run: Run, examples: Sequence[Example], method: Method) -> list[Prepared | Fault]:
        run.stop.check()
        try:
            recalled = await self.recall.recall(run, examples, method.lessons_wanted)
        except Fault as fault:
            if isinstance(fault, Rejected) and len(examples) > 1:  # One text must not fail its whole batch.
                half = len(examples) // 2
                first = await self.prepare(run, examples[:half], method)
                return first + await self.prepare(run, examples[half:], method)
            return [fault] * len(examples)
        prompter = await self.prompter(recalled.view, method.strategy)
        return [Prepared(prompter, nearest, recalled.read_at) for nearest in recalled.nearest]

    async def answer(self, run: Run, example: Example, method: Method, found: Prepared | Fault) -> Prediction:
        if isinstance(found, Fault):
            return failed(example, method.strategy.name, found)
        return await answer(run, found.prompter, example, found.lessons, found.read_at)


class PredictionStream:
    """The reader hands in `room` examples at a time and takes what is ready, so memory stays flat."""

    def __init__(self, predictor: Predictor, method: Method, total: int | None) -> None:
        self._predictor, self._method, self._total = predictor, method, total
        self._rows: deque[asyncio.Task[Prediction]] = deque()
        self._rows_seen = self._unfinished = 0
        self._has_finished_one = asyncio.Event()
        self._in_turn = asyncio.Semaphore()
        self._cleanup = ExitStack()
        self._journal: AnsweringJournal | None = None
        self._tick: Advance = lambda amount: None
        self._is_worth_resuming = False

    async def open(self, title: str, keep_journal: bool = False, fresh: bool = False) -> None:
        bench = self._predictor.bench
        task = (await self._predictor.recall.view()).task
        model = await bench.model(task)
        self._batch, batches_ahead = _BATCH, 1
        if self._method.lessons_wanted:
            embedder = await bench.embedder(task)
            if embedder.is_remote:
                self._batch, batches_ahead = _REMOTE_BATCH, min(bench.caller.concurrency(embedder), 8)
                self._in_turn = asyncio.Semaphore(batches_ahead)
            await bench.caller.start(embedder)
        self._most_ahead = bench.caller.concurrency(model) * _ROUNDS_AHEAD + self._batch * batches_ahead
        if model.identity:
            self._journal = AnsweringJournal.of_task(
                bench.database.id, task.name, keep_journal, reuse=not fresh
            )
        self._run = Run(bench.caller, self._journal)
        await bench.caller.start(model)
        self._tick = self._cleanup.enter_context(bench.progress.track(title, self._total))

    @property
    def room(self) -> int:
        has_room = (
            self._unfinished < self._most_ahead and len(self._rows) < self._most_ahead + _MOST_HELD_BACK
        )
        return self._batch if has_room else 0

    @property
    def is_busy(self) -> bool:
        return bool(self._rows)

    async def advance(self, examples: Sequence[Example]) -> list[Prediction]:
        """Take in examples and return the predictions that are next in order. Given none, wait for one."""
        if examples:
            recalling = asyncio.create_task(self._recall(examples, is_first=not self._rows_seen))
            for position, example in enumerate(examples):
                self._rows_seen += 1
                self._rows.append(
                    asyncio.create_task(self._answer(recalling, position, example, self._rows_seen))
                )
                self._unfinished += 1
                self._rows[-1].add_done_callback(self._finished_one)
        elif self._rows and not self._rows[0].done():
            self._has_finished_one.clear()
            await self._has_finished_one.wait()
            await asyncio.sleep(0.01)  # Replies come in bursts, and each handover wakes another thread.
        ready = []
        while self._rows and self._rows[0].done() and not self._rows[0].exception():
            ready.append(self._rows.popleft().result())
        if not ready and self._rows and self._rows[0].done():
            await asyncio.wait(self._rows)  # Calls in flight are paid for, so let them reach the journal.
            self._rows[0].result()
        return ready

    def _finished_one(self, row: asyncio.Task[Prediction]) -> None:
        self._unfinished -= 1
        self._has_finished_one.set()

    async def close(self, is_finished: bool) -> None:
        for row in self._rows:
            row.cancel()
        await asyncio.gather(*self._rows, return_exceptions=True)
        self._cleanup.close()
        if self._journal:
            self._journal.close(is_finished and not self._is_worth_resuming)

    async def _recall(self, examples: Sequence[Example], is_first: bool) -> list[Prepared | Fault]:
        async with self._in_turn:
            found = await self._predictor.prepare(self._run, examples, self._method)
        if is_first and self._total and not isinstance(first := found[0], Fault):
            each = answer_usage(first.prompter, examples[0], first.lessons)
            warn_if_capped(self._predictor.bench.caller.budget, each, self._total, "row")
        return found

    async def _answer(
        self, recalling: asyncio.Task[list[Prepared | Fault]], at: int, example: Example, number: int
    ) -> Prediction:
        prediction = await self._predictor.answer(self._run, example, self._method, (await recalling)[at])
        self._is_worth_resuming |= prediction.status == "failed"
        self._tick(1)
        return replace(prediction, id=number) if example.id is None else prediction
