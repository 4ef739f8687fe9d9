"""Learns from a folder of shards.

Labels are stored by one process, in the shards' order, so that the last label stands as it would in one
file. Checking, embedding and critiquing, which take the time, are spread.
"""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import NamedTuple

from sqlalchemy import Connection

from mentee.files.examples import Examples, Reading
from mentee.learner import ingest
from mentee.learner.critique import Critic
from mentee.learner.learner import Learner
from mentee.learner.options import LearnConfig, LearnOptions
from mentee.learner.report import LearningReport
from mentee.learner.reviewing import critic_for
from mentee.learner.train import Learning
from mentee.memory import lessons, studied, tasks
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run
from mentee.parallel.executor import Executor, for_reading
from mentee.parallel.shards import Shard
from mentee.util.text import counted

log = logging.getLogger(__name__)

_EMBEDDED_TOGETHER = 2048
_CANDIDATES_FOR_CRITIQUES = 30_000


def learn_folder(
    learner: Learner, shards: list[Shard], reading: Reading, options: LearnOptions, executor: Executor
) -> LearningReport:
    bench, run, report = learner._bench, learner._background.run, LearningReport()
    config = LearnConfig.of((), options)
    checked = dict(for_reading(shards, executor, learner).map(partial(_check, reading), shards))
    # All that follow a changed shard are stored again, since their labels outrank its own.
    due = list(dropwhile(lambda shard: checked[shard].is_stored and not config.label_source.override, shards))
    if len(due) < len(shards):
        log.info("%d of %s were stored before.", len(shards) - len(due), counted(len(shards), "shard"))
        run(_save_settings(learner, config))
    for shard in due:
        run(_store(learner, _examples(learner, reading, shard), options, checked[shard].digest, report))
    task = learner.task._record()
    if executor.size > 1:
        missing = run(bench.read(partial(lessons.keys_where, task=task, condition=lessons.LACKS_VECTOR)))
        for _ in executor.map(_embed, list(tasks.in_batches(missing, _EMBEDDED_TOGETHER))):
            pass  # What a worker could not embed is tried again, and reported, below.

    def candidates(connection: Connection) -> list[int]:
        sample = lessons.sample_keys(connection, task, max(_CANDIDATES_FOR_CRITIQUES, config.most_critiques))
        return sorted({*sample, *lessons.keys_where(connection, task, lessons.HAS_CRITIQUE)})

    learning = _SpreadLearning(learner, executor) if executor.size > 1 else learner._learning
    run(learning.go_on(run(bench.read(candidates)), config, report))
    return report


class _SpreadLearning(Learning):
    def __init__(self, learner: Learner, executor: Executor) -> None:
        super().__init__(learner._predictor)
        self._executor = executor

    async def review(self, critic: Critic, due: Sequence[Lesson], report: LearningReport) -> None:
        parts = list(tasks.in_batches(due, min(len(due) // self._executor.size + 1, 1000)))
        for _, its_own in await asyncio.to_thread(list, self._executor.map(_review, parts)):
            report._add(its_own)


def _examples(learner: Learner, reading: Reading, shard: Shard) -> Examples:
    return reading.open(shard.path, learner._columns(), needs_label=True).read(may_be_empty=True)


class _Checked(NamedTuple):
    digest: str
    is_stored: bool


def _check(reading: Reading, learner: Learner, shard: Shard) -> _Checked:
    bench, digest = learner._bench, shard.digest(reading)
    if task := learner._background.run(bench.find_task()):
        with bench.database.read() as connection:
            if studied.has(connection, task, digest):
                return _Checked(digest, is_stored=True)
    _examples(learner, reading, shard)
    return _Checked(digest, is_stored=False)


async def _save_settings(learner: Learner, config: LearnConfig) -> None:
    """A new instruction, guide or mask, which storing a shard would have saved."""
    task, nothing = await ingest.plan(learner._bench, (), replace(config, has_guide=True), False)
    await ingest.store(learner._bench, task, nothing, config, LearningReport())


async def _store(
    learner: Learner, examples: Examples, options: LearnOptions, digest: str, report: LearningReport
) -> None:
    if all(example.label is None or example.is_blank for example in examples):
        report.skipped += len(examples)
        return
    task, _ = await learner._learning.ingest(examples, LearnConfig.of(examples, options), report)
    await learner._bench.writer.write(lambda c: studied.mark(c, tasks.require(c, task.name), [digest]))


def _embed(learner: Learner, keys: Sequence[int]) -> None:
    with LearningReport()._noting("Embedding"):
        learner._background.run(learner._predictor.embedding.embed_missing(Run(learner._bench.caller), keys))


def _review(learner: Learner, due: Sequence[Lesson]) -> LearningReport:
    run, report = learner._background.run, LearningReport()
    run(learner._learning.review(run(critic_for(learner._bench, learner.task._record())), due, report))
    return report
