"""Answers a stream of inputs in order. Embedding, calls and the reader's own work all overlap."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice

from mentee.example import Example
from mentee.memory.derived.answering_journal import AnsweringJournal
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.prediction import predict
from mentee.prediction.call_usage import answer_usage, warn_if_capped
from mentee.prediction.coverage import share_asked
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.prediction import Prediction
from mentee.prediction.strategies.base import Prepared
from mentee.progress import Advance
from mentee.session import BackgroundSession

_BATCH = 32
_REMOTE_BATCH = 256
_ROUNDS_AHEAD = 4
# A row that is being tried again holds up the output, but not the calls of this many rows behind it.
_MAX_HELD_BACK = 4096

_Batch = asyncio.Task[Sequence[Prepared | CallError]]


class PredictionStream:
    """The reader hands in `room` examples at a time and takes what is ready, so memory stays flat."""

    def __init__(
        self,
        engine: Engine,
        config: PredictConfig,
        total: int | None,
        shared_journal: AnsweringJournal | None = None,
        warns_of_cap: bool = True,
        on_answer: Callable[[], None] = lambda: None,
    ) -> None:
        """The owner of a `shared_journal` closes it, and submits the batches of all its streams."""
        self._engine, self._config, self._total = engine, config, total
        self._shared_journal, self._warns_of_cap, self._on_answer = shared_journal, warns_of_cap, on_answer
        self._rows: deque[asyncio.Task[Prediction]] = deque()
        self._rows_seen = self._unfinished = 0
        self._has_finished_one = asyncio.Event()
        self._preparing = asyncio.Semaphore()
        self._cleanup = ExitStack()
        self._journal: AnsweringJournal | None = None
        self._advance: Advance = lambda amount: None
        self._is_worth_resuming = False

    async def open(self, title: str, keep_journal: bool = False, fresh: bool = False) -> None:
        context, needs = self._engine.context, self._config.strategy.needs
        task, caller = await predict.check(self._engine, self._config), context.caller
        model = await context.model(task) if needs.model else None
        self._batch_size, batches_ahead = _BATCH, 1
        is_paid = bool(model and model.identity)
        if self._config.lessons_wanted:
            embedder = await self._engine.retriever.reader(task, needs.only_a_prompt)
            if embedder.is_remote:
                self._batch_size, batches_ahead = _REMOTE_BATCH, min(caller.concurrency(embedder), 8)
                self._preparing, is_paid = asyncio.Semaphore(batches_ahead), True
            await caller.start(embedder)
        calls = caller.concurrency(model) if model else _BATCH
        self._max_ahead = calls * _ROUNDS_AHEAD + self._batch_size * batches_ahead
        if is_paid and not self._shared_journal:
            # Without the journal, collecting a batch once too often would submit it all again.
            outlives_run = keep_journal or caller.batches.submits
            self._journal = context.store.answering_journal(outlives_run, not fresh)
        self._run = Run(caller, self._journal or self._shared_journal)
        if needs.classifier:
            # It waits for a fit that is due, so that all the rows get the same one.
            with suppress(CallError):  # Each row meets it again, and reports it.
                strategy = predict.strategy_for(task, self._config.strategy)
                await strategy.warm_up(self._engine, self._run, task)
        elif model:
            await caller.start(model)
        self._advance = self._cleanup.enter_context(context.progress.track(title, self._total))

    @property
    def room(self) -> int:
        if self._unfinished >= self._max_ahead or len(self._rows) >= self._max_ahead + _MAX_HELD_BACK:
            return 0
        return self._batch_size

    @property
    def is_busy(self) -> bool:
        return bool(self._rows)

    async def advance(self, examples: Sequence[Example]) -> list[Prediction]:
        """Take in examples and return the predictions that are next in order. Given none, wait for one."""
        if examples:
            batch = asyncio.create_task(self._prepare(examples, is_first=not self._rows_seen))
            for position, example in enumerate(examples):
                self._rows_seen += 1
                self._unfinished += 1
                row = asyncio.create_task(self._answer(batch, position, example, self._rows_seen))
                row.add_done_callback(self._finished_one)
                self._rows.append(row)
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
        """All the predictions, for a reader on this event loop."""
        remaining = iter(examples)
        while (batch := list(islice(remaining, self.room))) or self.is_busy:
            for prediction in await self.advance(batch):
                yield prediction

    def read(
        self, examples: Iterable[Example], session: BackgroundSession
    ) -> Generator[Prediction, None, None]:
        """All the predictions, for another thread. The examples are read there, as their source may need."""
        remaining, is_finished = iter(examples), False
        try:
            session.run(self.open("Predicting"))
            while (batch := list(islice(remaining, self.room))) or self.is_busy:
                yield from session.run(self.advance(batch))
            is_finished = True
        finally:
            if not session.is_closed:
                session.run(self.close(is_finished))

    async def aread(
        self, examples: Iterable[Example], session: BackgroundSession
    ) -> AsyncGenerator[Prediction, None]:
        """All the predictions, for another event loop."""
        remaining, is_finished = iter(examples), False
        try:
            await session.arun(self.open("Predicting"))
            while (batch := list(islice(remaining, self.room))) or self.is_busy:
                for prediction in await session.arun(self.advance(batch)):
                    yield prediction
            is_finished = True
        finally:
            if not session.is_closed:
                await session.arun(self.close(is_finished))

    async def close(self, is_finished: bool) -> None:
        for row in self._rows:
            row.cancel()
        await asyncio.gather(*self._rows, return_exceptions=True)
        self._cleanup.close()
        if self._journal:
            try:
                await self._engine.context.caller.batches.finish(submit=is_finished)
            finally:
                self._journal.close(is_finished and not self._is_worth_resuming)

    def _finished_one(self, row: asyncio.Task[Prediction]) -> None:
        self._unfinished -= 1
        self._has_finished_one.set()

    async def _prepare(self, examples: Sequence[Example], is_first: bool) -> Sequence[Prepared | CallError]:
        async with self._preparing:
            batch = await predict.prepare(self._engine, self._run, examples, self._config)
        if is_first and self._total and self._warns_of_cap:
            self._warn_if_capped(batch, self._total)
        return batch

    def _warn_if_capped(self, batch: Sequence[Prepared | CallError], total: int) -> None:
        for row in batch:
            if isinstance(row, Prepared) and row.prompter:
                each = answer_usage(row.prompter, row.example, row.lessons)
                usual = row.result.fit.info.share_asked if row.result else 1
                share = share_asked(row.prompter.model, row.statements, usual)
                warn_if_capped(self._run.caller.budget, each, round(total * share), "row")
                return

    async def _answer(self, batch: _Batch, position: int, example: Example, number: int) -> Prediction:
        prediction = await predict.answer(self._run, example, self._config, (await batch)[position])
        self._is_worth_resuming |= prediction.status == "failed"
        self._advance(1)
        self._on_answer()
        return replace(prediction, id=number) if example.id is None else prediction


async def answer_all(
    engine: Engine, examples: Sequence[Example], config: PredictConfig, title: str, fresh: bool
) -> list[Prediction]:
    """Answer test rows. Their replies are kept for the next test, which reuses them unless it is `fresh`."""
    stream, answers = PredictionStream(engine, replace(config, is_test=True), len(examples)), []
    try:
        await stream.open(title, keep_journal=True, fresh=fresh)
        answers = [answer async for answer in stream.through(examples)]
    finally:
        await stream.close(is_finished=len(answers) == len(examples))
    return answers
