"""Answers a stream of inputs in order. Embedding, calls and the reader's own work all overlap."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice

from mentee.example import Example
from mentee.learner.cost import answer_usage, warn_if_capped
from mentee.learner.predict import PredictConfig, Predictor, Prepared
from mentee.learner.prediction import Prediction
from mentee.memory.answering_journal import AnsweringJournal
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.progress import Advance

_BATCH = 32
_REMOTE_BATCH = 256
_ROUNDS_AHEAD = 4
# A row that is being tried again holds up the output, but not the calls of this many rows behind it.
_MOST_HELD_BACK = 4096


class PredictionStream:
    """The reader hands in `room` examples at a time and takes what is ready, so memory stays flat."""

    def __init__(self, predictor: Predictor, method: PredictConfig, total: int | None) -> None:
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
        task, strategy = await self._predictor.check(self._method), self._method.strategy
        model = await bench.model(task) if strategy.model else None
        self._batch, batches_ahead = _BATCH, 1
        is_paid = bool(model and model.identity)
        if self._method.lessons_wanted:
            embedder = await bench.embedder(task)
            if embedder.is_remote:
                self._batch, batches_ahead = _REMOTE_BATCH, min(bench.caller.concurrency(embedder), 8)
                self._in_turn, is_paid = asyncio.Semaphore(batches_ahead), True
            await bench.caller.start(embedder)
        calls = bench.caller.concurrency(model) if model else _BATCH
        self._most_ahead = calls * _ROUNDS_AHEAD + self._batch * batches_ahead
        if is_paid and not self._predictor.shared_journal:
            keep_journal |= (
                bench.caller.batches.submits
            )  # Or asking once too often would submit it all again.
            self._journal = AnsweringJournal.of_task(
                bench.database.id, task.name, keep_journal, reuse=not fresh
            )
        self._run = Run(bench.caller, self._journal or self._predictor.shared_journal)
        if (
            strategy.classifier and self._total != 1
        ):  # A file waits for a fit that is due, so that all its rows get the same.
            with suppress(CallError):  # Each row meets it again, and reports it.
                await self._predictor.fitter.settled(self._run, task)
        elif model and not strategy.classifier:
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

    async def through(self, examples: Iterable[Example]) -> AsyncIterator[Prediction]:
        """For readers on this loop."""
        remaining = iter(examples)
        while (batch := list(islice(remaining, self.room))) or self.is_busy:
            for prediction in await self.advance(batch):
                yield prediction

    def _finished_one(self, row: asyncio.Task[Prediction]) -> None:
        self._unfinished -= 1
        self._has_finished_one.set()

    async def close(self, is_finished: bool) -> None:
        for row in self._rows:
            row.cancel()
        await asyncio.gather(*self._rows, return_exceptions=True)
        self._cleanup.close()
        if self._journal:
            try:
                await self._predictor.bench.caller.batches.finish(submit=is_finished)
            finally:
                self._journal.close(is_finished and not self._is_worth_resuming)

    async def _recall(self, examples: Sequence[Example], is_first: bool) -> list[Prepared | CallError]:
        async with self._in_turn:
            found = await self._predictor.prepare(self._run, examples, self._method)
        if is_first and self._total and not isinstance(first := found[0], CallError) and first.prompter:
            each = answer_usage(first.prompter, examples[0], first.lessons)
            asked = first.opinion.fit.about.share_asked if first.opinion else 1
            warn_if_capped(self._predictor.bench.caller.budget, each, round(self._total * asked), "row")
        return found

    async def _answer(
        self, recalling: asyncio.Task[list[Prepared | CallError]], at: int, example: Example, number: int
    ) -> Prediction:
        prediction = await self._predictor.answer(self._run, example, self._method, (await recalling)[at])
        self._is_worth_resuming |= prediction.status == "failed"
        self._tick(1)
        return replace(prediction, id=number) if example.id is None else prediction
