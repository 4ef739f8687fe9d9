"""The two things that users run: making a student, and answering many rows in the way that suits them."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mentee.errors import InputError, ModelError
from mentee.kinds import choice_kind_of
from mentee.messages import Fix, collecting_notices, notify, option
from mentee.models.errors import CallError
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import check
from mentee.prediction.strategies import AUTO
from mentee.prediction.stream import PredictionStream
from mentee.prediction.student import MAKE_ONE, Student, check_can_have_student
from mentee.progress import Pace
from mentee.student.cascade import cascade_for
from mentee.student.hurrying import HurriedStream
from mentee.student.report import StudentReport
from mentee.student.teaching import MAX_TAUGHT, Sample, Teaching
from mentee.util.disk import whole_file
from mentee.util.durations import duration_text
from mentee.util.text import counted

MIN_ROWS = 20

_LONG_RUN_SECONDS = 600
# Of the time allowed: what teaching may take, before a file and by itself, and what is kept for the end.
_SHARE_FOR_TEACHING, _SHARE_FOR_A_STUDENT, _SHARE_SPARE = 1 / 3, 0.85, 0.05


async def stream_for(
    engine: Engine, config: PredictConfig, total: int | None, sample: Sample | None, deadline: float | None
) -> PredictionStream:
    """The stream for these rows, still to be opened. With a `sample` of them, a student may join in."""
    began, task = time.monotonic(), await check(engine, config)
    within = None if deadline is None else deadline - began
    if within is not None:
        choice_kind_of(task, "Answering within a time")
        if config.strategy is not AUTO:
            raise InputError("Only auto can keep to a time.", Fix("Leave out {}.", option("strategy")))
        if engine.context.caller.batches.submits:
            raise InputError("A batch cannot keep to a time.", Fix("Leave out {}.", option("batch")))
        if not await engine.store.count():
            raise InputError("Answering within a time takes a classifier.", "Teach the task some lessons.")
    watch = _Watch(total if within is None else None, config)
    taught_by = None if within is None else began + within * _SHARE_FOR_TEACHING
    with suppress(CallError):  # Each row meets it again, and reports it.
        if sample and (cascade := await cascade_for(engine, config, sample, taught_by, watch.count)):
            config, watch = replace(config, strategy=cascade), _Watch(None, config)
    if within is None:
        is_plain = not config.strategy.needs.student
        return PredictionStream(engine, config, total, warns_of_cap=is_plain, on_answer=watch.count)
    return HurriedStream(engine, config, total, began + within * (1 - _SHARE_SPARE) - 1)


class _Watch:
    """Says once, as soon as the pace shows it, that a run will be long."""

    def __init__(self, total: int | None, config: PredictConfig) -> None:
        needs = config.strategy.needs
        self._total, self._pace = total if needs.model or needs.probe else None, Pace()

    def count(self) -> None:
        self._pace.advance(1)
        seconds = self._pace.seconds_for(self._total or 0)
        if self._total and seconds and seconds > _LONG_RUN_SECONDS:
            notify(
                f"Row by row, {counted(self._total, 'row')} take about {duration_text(seconds)}.",
                Fix(
                    "Faster are {}, {}, and {} after {}.",
                    *(option("within", "10m"), option("strategy", "no_llm")),
                    *(option("strategy", "student"), MAKE_ONE),
                    client="The strategies no_llm and student are faster.",
                ),
            )
            self._total = None


async def make_student(
    engine: Engine, sample: Sample | None, within: float | None, output: Path | None
) -> StudentReport:
    """Teach and store a student, or without a sample take the stored one, and write it to any `output`."""
    began = time.monotonic()
    if output and (output.is_dir() or not output.absolute().parent.is_dir()):
        raise InputError(f"Cannot write {output}.", "Name a file in a folder that exists.")
    if sample and not (output or engine.store.database.is_writable):
        raise InputError(
            "The memory is read-only, so the student would be lost.", Fix("Give {}.", option("output"))
        )
    with collecting_notices() as notices:
        deadline = None if within is None else began + within * _SHARE_FOR_A_STUDENT
        student = await (_taught(engine, sample, deadline) if sample else _stored(engine))
        if output:
            await _write(engine, student, output)
    return replace(StudentReport.of(student.info), output=str(output) if output else None, notices=notices)


async def _taught(engine: Engine, sample: Sample, deadline: float | None) -> Student:
    check_can_have_student(await check(engine, PredictConfig()))
    if engine.context.caller.batches.submits:
        raise InputError("A student chooses its rows round by round, which batches would make days of.")
    teaching = Teaching(engine, await engine.retriever.view(), PredictConfig(), lambda: None)
    await teaching.take_in(sample)
    if teaching.distinct_rows < MIN_ROWS:
        raise InputError(
            f"A student takes at least {MIN_ROWS} different rows that are not lessons, and there are "
            f"{teaching.distinct_rows}.",
            "Give it more: a few thousand serve best.",
        )
    student = await teaching.teach(MAX_TAUGHT, deadline)
    if student is None:
        problem = teaching.problem and teaching.problem.problem
        if problem:
            raise ModelError(
                f"No row was answered to teach a student: {problem.cause.rstrip('.')}.", problem.fix
            )
        raise InputError(
            "The time was up before any row was answered.", Fix("Give {} more.", option("within"))
        )
    student, _ = await teaching.check(student)
    await teaching.save(student)
    return student


async def _stored(engine: Engine) -> Student:
    task = await engine.store.task()
    student = await engine.students.require(task)
    if student.version.revision != task.revision:
        raise InputError(
            f"Task '{task.name}' has changed since its student was made.",
            Fix("Make it again with {}.", MAKE_ONE),
        )
    return student


async def _write(engine: Engine, student: Student, output: Path) -> None:
    from mentee.student.export import exported  # onnx is slow to import.

    task = await engine.store.task()
    if task.version.start != student.version.start:
        raise InputError("Something was forgotten while the student learned.", "Run again.")
    await engine.students.start()
    with whole_file(output) as part:
        part.write_bytes(await asyncio.to_thread(exported, student, task, engine.students.encoder))
