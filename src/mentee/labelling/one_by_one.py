"""Labelling one row at a time: each answer is learned before the next row is chosen."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from mentee.data.columns import SAMPLING_COLUMN, Columns
from mentee.data.examples import Examples
from mentee.example import Example, LabelValue
from mentee.kinds import choice_kind_of
from mentee.labelling.pool import Pool, embed_pool, task_or_new, waiting_rows
from mentee.labelling.suggest import ONE_RANDOM_IN, Sampling, guesses_for, most_informative
from mentee.learning import learn as learning
from mentee.learning.options import LearnConfig
from mentee.learning.report import LearningReport
from mentee.memory.guide import Guide
from mentee.models.calls.run import Run
from mentee.prediction.engine import Engine
from mentee.prediction.fitter import name_text
from mentee.task import Task

# All of a pool is scored after each answer, so its size sets how long the person waits.
_POOL_SIZE = 1500


@dataclass(frozen=True)
class Turn:
    """A row to show, and the answers to offer for it."""

    task: Task
    example: Example
    sampling: Sampling
    choices: Sequence[tuple[LabelValue, float | None]]
    """The likeliest first, each with its probability once there are lessons to tell."""


class LabellingSession:
    def __init__(self, engine: Engine, config: LearnConfig, columns: Columns, seed: int) -> None:
        self._engine, self._context, self._columns = engine, engine.context, columns
        self._config = replace(config, max_critiques=0)
        self._run, self._rng = Run(engine.context.caller), random.Random(seed)
        self._rows: Sequence[Example] = ()
        self._own_ids: set[str | int | None] = set()
        self._unread: list[Example] = []
        self._pool: Pool | None = None
        self._done: list[tuple[Turn, int | None]] = []
        """Each row that was answered or skipped, with the number of the change that it made."""
        self._again: list[Turn] = []

    @property
    def labelled(self) -> int:
        return sum(change is not None for _, change in self._done)

    async def start(self, examples: Sequence[Example]) -> None:
        choice_kind_of(await task_or_new(self._context, examples), "Labelling by keys")
        if self._config.guide != Guide() or self._config.more_masks:
            guide = self._config.guide_for(await task_or_new(self._context, examples))
            config = replace(self._config, guide=guide, needs_examples=False)
            await learning.store(self._engine, (), config, LearningReport())
        self._rows, self._own_ids = examples, {example.id for example in examples}
        self._unread = await waiting_rows(self._context, await task_or_new(self._context, examples), examples)
        self._rng.shuffle(self._unread)

    async def next(self) -> Turn | None:
        """The row to show next, or None when no row is left."""
        if self._again:
            return self._again.pop()
        task = await task_or_new(self._context, self._rows)
        pool = await self._filled_pool(task)
        if not pool:
            return None
        size = await self._engine.store.count() if task.key else 0
        sampling: Sampling = "uncertainty" if size else "diversity"
        if size % ONE_RANDOM_IN == ONE_RANDOM_IN - 1:
            row, sampling = self._rng.randrange(len(pool)), "random"
        else:
            (row,) = await most_informative(self._engine, self._run, task, pool, 1)
        self._pool = pool.take([other for other in range(len(pool)) if other != row])
        return Turn(task, pool.given[row], sampling, await self._choices(task, pool.take([row]), size))

    async def answer(self, turn: Turn, label: LabelValue) -> None:
        """Store a label. It counts as a file's, so no critique is owed for it."""
        row = turn.example
        metadata = {**row.metadata, SAMPLING_COLUMN: turn.sampling}
        own_id = row.id if row.id in self._own_ids else None  # A row's number means nothing outside its file.
        example = replace(row, label=label, id=own_id, metadata=metadata)
        report = LearningReport()
        await learning.store(self._engine, Examples([example], self._columns), self._config, report)
        self._done.append((turn, report.change))

    def skip(self, turn: Turn) -> None:
        self._done.append((turn, None))

    async def undo(self, showing: Turn | None) -> bool:
        """Take back the last answer or skip, whose row comes next. Returns whether there was one."""
        if showing:
            self._again.append(showing)
        if not self._done:
            return False
        turn, change = self._done.pop()
        if change is not None:
            await asyncio.to_thread(self._engine.memory.undo, change, author=self._config.label_source.author)
        task = await task_or_new(self._context, self._rows)
        # A label that only the undone answer had must not be offered again.
        self._again = [_without_lost_labels(waiting, task) for waiting in (*self._again, turn)]
        return True

    async def _filled_pool(self, task: Task) -> Pool | None:
        while not self._pool and self._unread:
            rows, self._unread = self._unread[:_POOL_SIZE], self._unread[_POOL_SIZE:]
            self._pool = await embed_pool(self._engine, self._run, task, rows)
        return self._pool

    async def _choices(self, task: Task, row: Pool, size: int) -> list[tuple[LabelValue, float | None]]:
        (example,) = row.given
        if size:
            (guess,) = await guesses_for(self._engine, self._run, [example])
            if guess.probabilities:
                ranked = sorted(guess.probabilities.items(), key=itemgetter(1), reverse=True)
                return list(ranked)
        if example.options or not task.labels:
            return [(option, None) for option in example.options or ()]
        embedder = await self._engine.retriever.embedder(self._run, task)
        similarity = await self._run.embed(embedder, list(map(name_text, task.labels))) @ row.vectors[0]
        return [(task.values[i], None) for i in (-similarity).argsort(kind="stable")]


def _without_lost_labels(turn: Turn, task: Task) -> Turn:
    if turn.example.options:
        return turn
    return replace(turn, task=task, choices=[choice for choice in turn.choices if task.label_for(choice[0])])
