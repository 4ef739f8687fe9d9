"""The two things that users run: making a student, and answering many rows in the way that suits them."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mentee.errors import InputError, ModelError
from mentee.kinds import choice_kind_of, kind_of
from mentee.kinds.choice import ChoiceKind
from mentee.memory.derived import students
from mentee.messages import Fix, collecting_notices, notify, option
from mentee.models.errors import CallError
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import check
from mentee.prediction.strategies.base import Strategy
from mentee.prediction.strategies.classifying import AUTO
from mentee.prediction.strategies.student import STUDENT
from mentee.prediction.stream import PredictionStream
from mentee.prediction.student import MAKE_ONE, Student, check_can_have_student, why_no_student
from mentee.progress import Pace
from mentee.retrieval.retriever import TaskView
from mentee.student.cascade import cascade_for
from mentee.student.hurrying import HurriedStream
from mentee.student.report import StudentReport
from mentee.student.teaching import MAX_TAUGHT, Sample, Teaching
from mentee.task import Task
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
    faster = await _faster_than(engine, task, config.strategy)
    watch = _Watch(total if within is None else None, "Row by row, {rows} take about {time}.", faster)
    taught_by = None if within is None else began + within * _SHARE_FOR_TEACHING
    with suppress(CallError):  # Each row meets it again, and reports it.
        if sample and (cascade := await cascade_for(engine, config, sample, taught_by, watch.count)):
            config = replace(config, strategy=cascade)
            watch.restart("With the student, {rows} take about {time}.")
    if within is None:
        is_plain = not config.strategy.needs.student
        return PredictionStream(engine, config, total, warns_of_cap=is_plain, on_answer=watch.count)
    return HurriedStream(engine, config, total, began + within * (1 - _SHARE_SPARE) - 1)


class _Watch:
    """Says once, as soon as the pace shows it, that a run will be long."""

    def __init__(self, total: int | None, sentence: str, fix: Fix | str) -> None:
        self._total, self._fix = total, fix
        self.restart(sentence)

    def restart(self, sentence: str) -> None:
        self._sentence, self._pace = sentence, Pace()

    def count(self) -> None:
        self._pace.advance(1)
        seconds = self._pace.seconds_for(self._total or 0)
        if self._total and seconds and seconds > _LONG_RUN_SECONDS:
            rows = counted(self._total, "row")
            notify(self._sentence.format(rows=rows, time=duration_text(seconds)), self._fix)
            self._total = None


async def _faster_than(engine: Engine, task: Task, strategy: Strategy) -> Fix | str:
    """The faster ways of answering that are open to this task."""
    is_slow = strategy.needs.model or strategy.needs.probe
    can_classify = is_slow and isinstance(kind_of(task), ChoiceKind) and await engine.store.count()
    ways = [option("within", "10m")] if can_classify and strategy is AUTO else []
    ways += [option("strategy", "no_llm")] if can_classify else []
    sentence = "{}, or " * len(ways)
    if strategy is not STUDENT and not why_no_student(task):
        ways, sentence = [*ways, option("strategy", "student"), MAKE_ONE], sentence + "{} after {}"
    client = "The strategy no_llm is faster." if can_classify else ""
    return Fix(f"It is faster with {sentence.removesuffix(', or ')}.", *ways, client=client) if ways else ""


async def make_student(
    engine: Engine, sample: Sample | None, within: float | None, output: Path | None
) -> StudentReport:
    """Teach and store a student, or without a sample take the stored one, and write it to any `output`."""
    began = time.monotonic()
    if output and (output.is_dir() or not output.absolute().parent.is_dir()):
        raise InputError(f"Cannot write {output}.", "Name a file in a folder that exists.")
    if sample and not (output or engine.students.can_be_stored):
        cause = "A snapshot is frozen" if engine.context.snapshot else "The memory is read-only"
        raise InputError(f"{cause}, so the student would be lost.", Fix("Give {}.", option("output")))
    with collecting_notices() as notices:
        deadline = None if within is None else began + within * _SHARE_FOR_A_STUDENT
        view = await engine.retriever.view()
        student = await (_taught(engine, view, sample, deadline) if sample else _stored(engine, view.task))
        if not await engine.store.whole.read(students.may_stand, view.task):
            raise InputError("Something was forgotten or masked while the student learned.", "Run again.")
        if output:
            await _write(engine, view.task, student, output)
    return replace(StudentReport.of(student.info), output=str(output) if output else None, notices=notices)


async def _taught(engine: Engine, view: TaskView, sample: Sample, deadline: float | None) -> Student:
    check_can_have_student(await check(engine, PredictConfig()))
    if engine.context.caller.batches.submits:
        raise InputError("A student chooses its rows round by round, which batches would make days of.")
    most = None if deadline else min(sample.total, MAX_TAUGHT + sample.size_of_check)
    sooner = Fix("{} ends it sooner.", option("within", "10m"), client="")
    watch = _Watch(most, "Teaching may take up to {rows}, and about {time}.", sooner)
    teaching = Teaching(engine, view, PredictConfig(), watch.count)
    await teaching.take_in(sample)
    if teaching.distinct_rows < MIN_ROWS:
        raise InputError(
            f"A student takes at least {MIN_ROWS} different rows that are not lessons, and there are "
            f"{teaching.distinct_rows}.",
            "Give it more: a few thousand serve best.",
        )
    if not await teaching.reads_most(lambda reading: reading.is_legible):
        raise InputError(
            "Most of the rows are in a script that the student's English encoder cannot read.",
            Fix(
                "{} is the fastest way to answer them.",
                option("strategy", "no_llm", client="The strategy no_llm"),
            ),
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


async def _stored(engine: Engine, task: Task) -> Student:
    student = await engine.students.require(task)
    if student.version.revision != task.revision:
        raise InputError(
            f"Task '{task.name}' has changed since its student was made.",
            Fix("Make it again with {}.", MAKE_ONE),
        )
    return student


async def _write(engine: Engine, task: Task, student: Student, output: Path) -> None:
    from mentee.student.export import exported  # onnx is slow to import.

    await engine.students.start()
    with whole_file(output) as part:
        part.write_bytes(await asyncio.to_thread(exported, student, task, engine.students.encoder))
