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

from mentee.files.examples import Examples, Reading
from mentee.learner.critique import Critic, critic_for
from mentee.learner.engine import Engine
from mentee.learner.options import LearnConfig
from mentee.learner.report import LearningReport, add_critiques
from mentee.learner.runner import Runner
from mentee.learner.train import critique_lessons
from mentee.memory import lessons, studied, tasks
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.parallel.digests import learning_digests
from mentee.parallel.executor import Executor, for_reading
from mentee.parallel.shards import Shard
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
    runner: Runner, shards: list[Shard], reading: Reading, config: LearnConfig, executor: Executor
) -> LearningReport:
    engine, context, report = runner.engine, runner.engine.context, LearningReport()
    checked = dict(for_reading(shards, executor, runner).map(partial(_check, reading), shards))
    # All that follow a changed shard are stored again, since their labels outrank its own.
    due = list(dropwhile(lambda shard: checked[shard].is_stored and not config.label_source.override, shards))
    if len(due) < len(shards):
        log.info("%d of %s were stored before.", len(shards) - len(due), counted(len(shards), "shard"))
        # Storing a shard would have saved a new instruction, guide or mask.
        runner.run(engine.ingest((), replace(config, needs_examples=False), report))
    for shard in due:
        runner.run(_store(engine, _examples(runner, reading, shard), config, checked[shard].digest, report))
    task = runner.run(context.task())
    write_critiques = None
    if executor.size > 1:
        missing = runner.run(context.read(partial(lessons.unembedded_keys, task=task)))
        list(executor.map(_embed, list(tasks.in_batches(missing, _EMBEDDED_TOGETHER))))
        write_critiques = partial(_spread_critiques, executor)
    candidates = runner.run(context.read(partial(_candidates, task, config.critique_limit)))
    runner.run(engine.learn_stored(candidates, config, report, write_critiques))
    return report


def _examples(runner: Runner, reading: Reading, shard: Shard) -> Examples:
    return reading.open(shard.path, runner.columns(), needs_label=True).read(may_be_empty=True)


def _check(reading: Reading, runner: Runner, shard: Shard) -> _Checked:
    context, digests = runner.engine.context, learning_digests(shard, reading)
    task = runner.run(context.find_task())
    if task and any(runner.run(context.read(partial(studied.has, task=task, digest=one))) for one in digests):
        return _Checked(digests.current, is_stored=True)
    _examples(runner, reading, shard)
    return _Checked(digests.current, is_stored=False)


async def _store(
    engine: Engine, examples: Examples, config: LearnConfig, digest: str, report: LearningReport
) -> None:
    if all(example.label is None or example.is_blank for example in examples):
        report.skipped += len(examples)
        return
    await engine.ingest(examples, config, report)
    await engine.context.write(partial(studied.mark, task=await engine.context.task(), digests=[digest]))


def _embed(runner: Runner, keys: Sequence[int]) -> None:
    engine = runner.engine
    with suppress(CallError):  # What a worker cannot embed is tried again, and reported, by the pipeline.
        runner.run(engine.resources.retriever.embed_missing(Run(engine.context.caller), keys))


def _candidates(task: Task, max_critiques: int, connection: Connection) -> list[Lesson]:
    """Those that have a critique count towards the limit, so they are among the candidates."""
    sample = lessons.sample_keys(connection, task, max(_CANDIDATES_FOR_CRITIQUES, max_critiques))
    critiqued = (lesson.key for lesson in lessons.critiqued(connection, task))
    return list(lessons.by_keys(connection, sorted({*sample, *critiqued})).values())


async def _spread_critiques(
    executor: Executor, critic: Critic, due: Sequence[Lesson], report: LearningReport
) -> None:
    parts = list(tasks.in_batches(due, min(len(due) // executor.size + 1, _CRITIQUED_TOGETHER)))
    for _, part_report in await asyncio.to_thread(list, executor.map(_critique, parts)):
        add_critiques(report, part_report)


def _critique(runner: Runner, due: Sequence[Lesson]) -> LearningReport:
    context, report = runner.engine.context, LearningReport()
    critic = runner.run(critic_for(context, runner.run(context.task())))
    runner.run(critique_lessons(context, critic, due, report))
    return report
