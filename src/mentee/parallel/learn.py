"""Learns from a folder of shards.

Labels are stored by one process, in the shards' order, so that the last label stands as it would in one
file. Checking, embedding and critiquing, which take the time, are spread.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import NamedTuple

from sqlalchemy import Connection

from mentee.data.examples import Examples, Reading
from mentee.errors import ModelError
from mentee.learner.learner import Learner
from mentee.learning import learn as learning
from mentee.learning.critique import Critic, critic_for, critique_lessons
from mentee.learning.options import LearnConfig, remembered_columns
from mentee.learning.report import LearningReport, add_critiques
from mentee.learning.steps import WriteCritiques
from mentee.memory import lessons, seen_sources, tasks
from mentee.memory.records import Lesson
from mentee.messages import collecting_notices
from mentee.models.calls.run import Run
from mentee.parallel.shards import Executor, Shard, for_reading, learning_digests
from mentee.prediction.engine import Engine
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.text import counted

log = logging.getLogger(__name__)

_EMBEDDED_TOGETHER = 2048
_CRITIQUED_TOGETHER = 1000
_CANDIDATES_FOR_CRITIQUES = 30_000


class _Checked(NamedTuple):
    digest: str
    is_stored: bool


def learn_folder(
    learner: Learner, shards: list[Shard], reading: Reading, config: LearnConfig, executor: Executor
) -> LearningReport:
    with collecting_notices() as notices:
        report = LearningReport(notices=notices)
        _learn(learner, shards, reading, config, executor, report)
    return report


def _learn(
    learner: Learner,
    shards: list[Shard],
    reading: Reading,
    config: LearnConfig,
    executor: Executor,
    report: LearningReport,
) -> None:
    engine, run = learner.engine, learner.session.run
    checked = dict(for_reading(shards, executor, learner).map(partial(_check, reading), shards))
    # All that follow a changed shard are stored again, since their labels outrank its own.
    due = list(dropwhile(lambda shard: checked[shard].is_stored and not config.label_source.override, shards))
    if len(due) < len(shards):
        log.info("%d of %s were stored before.", len(shards) - len(due), counted(len(shards), "shard"))
        # Storing a shard would have saved a new instruction, guide or mask.
        run(learning.store(engine, (), replace(config, needs_examples=False), report))
    for shard in due:
        run(_store(engine, _examples(learner, reading, shard), config, checked[shard].digest, report))
    write_critiques: WriteCritiques = critique_lessons
    if executor.size > 1:
        missing = run(engine.store.read(lessons.unembedded_keys))
        list(executor.map(_embed, list(tasks.in_batches(missing, _EMBEDDED_TOGETHER))))
        write_critiques = partial(_spread_critiques, executor)
    candidates = run(engine.store.read(_candidates, config.critique_limit))
    run(learning.learn_stored(engine, candidates, config, report, write_critiques))


def _examples(learner: Learner, reading: Reading, shard: Shard) -> Examples:
    opened = reading.open(shard.path, remembered_columns(learner.task), needs_label=True)
    return opened.read(may_be_empty=True)


def _check(reading: Reading, learner: Learner, shard: Shard) -> _Checked:
    digests, read = learning_digests(shard, reading), learner.engine.store.read
    if learner.task.exists() and any(learner.session.run(read(seen_sources.has, one)) for one in digests):
        return _Checked(digests.current, is_stored=True)
    _examples(learner, reading, shard)
    return _Checked(digests.current, is_stored=False)


async def _store(
    engine: Engine, examples: Examples, config: LearnConfig, digest: str, report: LearningReport
) -> None:
    if all(example.label is None or example.is_blank for example in examples):
        report.skipped += len(examples)
        return
    await learning.store(engine, examples, config, report)
    await engine.store.change(seen_sources.mark, [digest])


def _embed(learner: Learner, keys: Sequence[int]) -> None:
    engine = learner.engine
    with suppress(ModelError):  # What a worker cannot embed is tried again, and reported, by the pipeline.
        learner.session.run(engine.retriever.embed_missing(Run(engine.context.caller), keys))


def _candidates(connection: Connection, task: Task, max_critiques: int) -> list[Lesson]:
    """Those that have a critique count towards the limit, so they are among the candidates."""
    sample = lessons.sample_keys(connection, task, max(_CANDIDATES_FOR_CRITIQUES, max_critiques))
    critiqued = (lesson.key for lesson in lessons.critiqued(connection, task))
    return list(lessons.by_keys(connection, sorted({*sample, *critiqued})).values())


async def _spread_critiques(
    executor: Executor, context: TaskContext, critic: Critic, due: Sequence[Lesson], report: LearningReport
) -> None:
    parts = list(tasks.in_batches(due, min(len(due) // executor.size + 1, _CRITIQUED_TOGETHER)))
    for _, part_report in await asyncio.to_thread(list, executor.map(_critique, parts)):
        add_critiques(report, part_report)


def _critique(learner: Learner, due: Sequence[Lesson]) -> LearningReport:
    context, report = learner.engine.context, LearningReport()
    critic = learner.session.run(critic_for(context, learner.task.info()))
    learner.session.run(critique_lessons(context, critic, due, report))
    return report
