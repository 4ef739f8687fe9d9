"""What the background jobs do besides learning: label a file, suggest rows, teach a student, and test."""

import asyncio
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from mentee.classifier.fit import MIN_TESTED, Estimate
from mentee.data.columns import SAMPLING_COLUMN
from mentee.data.examples import ExampleFile, Examples
from mentee.errors import InputError
from mentee.evaluation.metrics import Outcome
from mentee.evaluation.options import EvalConfig
from mentee.evaluation.run import answer_parts
from mentee.evaluation.splits import Taught
from mentee.kinds import KINDS, infer_kind, kind_of
from mentee.kinds.choice import ChoiceKind
from mentee.labelling.suggest import suggest
from mentee.learning import learn as learning
from mentee.learning.options import LearnConfig
from mentee.learning.report import LearningReport
from mentee.memory import lessons, tasks
from mentee.memory.guide import GuideLabel
from mentee.memory.serving import jobs
from mentee.memory.serving.jobs import Job
from mentee.prediction.classified import ANSWERED_ALONE
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.output import Rows, writing_labelled
from mentee.prediction.predict import check
from mentee.prediction.prediction import cells_of
from mentee.progress import Progress
from mentee.server.recorder import Recorder
from mentee.server.uploads import Upload, uploaded
from mentee.student.cascade import may_use_student
from mentee.student.running import make_student, stream_for
from mentee.student.teaching import Sample
from mentee.task import Task
from mentee.util.text import counted

# With fewer, the interval spans about forty points.
MIN_LESSONS = 20
MAX_TESTED = 40

_MIN_PARTS, _MAX_PART = 5, 10
_RESULT = "result"


async def label_file(job: Job, engine: Engine, recorder: Recorder) -> dict[str, Any]:
    """Returns the values that the job ends with."""
    context, config = engine.context, PredictConfig.of(strategy=job.order["strategy"])
    task, upload = await check(engine.answering, config), Upload.of_order(job.order)
    # A snapshot has revisions of its own.
    task = replace(task, revision=(await engine.store.task()).revision)
    content = await engine.store.whole.read(jobs.upload_of, job)
    with uploaded(context, upload.name, content) as source:
        file = await asyncio.to_thread(upload.open, source, task, needs_label=False)
        examples = await asyncio.to_thread(file.read)
        sample = Sample.of(examples) if may_use_student(config, len(examples)) else None
        stream = await stream_for(engine.answering, config, len(examples), sample, deadline=None)
        cells: list[dict[str, Any]] = []
        is_finished = can_retry = False
        asked = unusable = 0
        try:
            await stream.open("Labelling")
            async for answer in stream.through(examples):
                if not examples[len(cells)].is_blank:
                    recorder.serve_row(task, examples[len(cells)], answer)
                    can_retry |= bool(answer.error)
                asked += bool(answer.prompt)
                unusable += any(notice.cause.startswith(ANSWERED_ALONE) for notice in answer.notices)
                cells.append(cells_of(answer, "client"))
            path = source.path.with_stem("labelled")
            labelled = await asyncio.to_thread(_written, path, file, task, cells)
            is_finished = True
        finally:
            await stream.close(is_finished)
    errors = Counter(row["error"] for row in cells if row["error"])
    summary = _summary(len(cells), errors)
    if errors.total() == len(cells):
        return {"state": "failed", "message": summary}
    is_model_of_no_use = 0 < unusable == asked
    if unusable:
        which = (
            "None of the model's replies could be used"
            if is_model_of_no_use
            else "Some of the model's replies could not be used"
        )
        summary += f" {which}, so the classifier answered {counted(unusable, 'doubtful row')} alone."
    ending = {"state": "partial" if errors or is_model_of_no_use else "done", "message": summary}
    return ending | jobs.with_result(job, content if can_retry or is_model_of_no_use else b"", labelled)


def _summary(rows: int, errors: Counter[str]) -> str:
    if not errors:
        return f"Labelled {counted(rows, 'row')}."
    cause = errors.most_common(1)[0][0].rstrip(".")
    if errors.total() == rows:
        return f"No row was labelled: {cause}."
    return f"Labelled {rows - errors.total():,} of {rows:,} rows. The rest have no answer: {cause}."


def _written(path: Path, file: ExampleFile, task: Task, cells: list[dict[str, Any]]) -> bytes:
    with writing_labelled(path, Rows(file), reasons=False, fields=task.fields) as write:
        for answer in cells:
            write(answer)
    return path.read_bytes()


async def teach_student(job: Job, engine: Engine) -> dict[str, Any]:
    """Returns the values that the job ends with. Its result is the exported file."""
    task, upload = await engine.answering.store.task(), Upload.of_order(job.order)
    content = await engine.store.whole.read(jobs.upload_of, job)
    with uploaded(engine.context, upload.name, content) as source:
        rows = await asyncio.to_thread(lambda: upload.open(source, task, needs_label=None).read())
        path = source.path.with_name("exported.onnx")
        report = await make_student(engine.answering, Sample.of(rows), None, path)
        exported = await asyncio.to_thread(path.read_bytes)
    summary = " ".join(str(report).splitlines())
    return {"state": "done", "message": summary} | jobs.with_result(job, b"", exported)


async def start_task(engine: Engine, rows: Examples, config: LearnConfig, labels: Sequence[str]) -> None:
    """Make a task that has no lessons, and that reads the columns of these rows."""
    for label in labels:
        tasks.check_label_length(label)
    described = {
        "kind": config.guide.kind or infer_kind(rows).name,
        "labels": [GuideLabel(value=label) for label in labels],
    }
    config = replace(config, guide=config.guide.model_copy(update=described), needs_examples=False)
    await learning.store(engine, (), replace(config, max_critiques=0, trials=0), LearningReport())
    inputs, options = tuple(rows.columns.inputs), tuple(rows.columns.options)
    await engine.store.change(tasks.set_settings, input_columns=inputs, option_columns=options)


async def suggest_rows(job: Job, engine: Engine, recorder: Recorder) -> dict[str, Any]:
    """Returns the values that the job ends with. It keeps its file, so that a retry can choose more."""
    task, content = await engine.store.task(), await engine.store.whole.read(jobs.upload_of, job)
    rows = await Upload.of_order(job.order).read(engine.context, content, task, needs_label=False)
    numbered = [replace(row, id=position) for position, row in enumerate(rows)]
    chosen = await suggest(engine, numbered, job.order["limit"], seed=0)
    for guess in chosen:
        row = rows[int(guess.id or 0)]
        marked = replace(row, metadata={**row.metadata, SAMPLING_COLUMN: guess.sampling})
        recorder.put_up(task, marked, guess)
    if not chosen:
        return {"state": "done", "message": "No row of this file is left to label."}
    return {"state": "done", "message": f"Put {counted(len(chosen), 'row')} up for review."}


def check_can_test(connection: Connection, task: Task) -> None:
    if isinstance(kind_of(task), ChoiceKind):
        raise InputError(f"A task of {task.kind} needs no such test: its quality is known without one.")
    if lessons.count(connection, task) < MIN_LESSONS:
        raise InputError(f"A test takes {MIN_LESSONS} lessons.", "Teach the task more.")
    if len(Taught.read(connection, task).tested) < MIN_TESTED:
        raise InputError(
            f"A test takes {MIN_TESTED} lessons that are neither near-copies nor picked for being hard.",
            "Teach the task more, from rows that are drawn at random.",
        )


async def results_of_tests(engine: Engine) -> list[dict[str, Any]]:
    """Newest first. A result `is_current` while the task and its model are as they were for the test."""
    basis = await _basis(engine)
    results = [job.order[_RESULT] for job in await engine.store.read(jobs.of_task) if _RESULT in job.order]
    return [result | {"is_current": basis.items() <= result.items()} for result in results]


async def _basis(engine: Engine) -> dict[str, Any]:
    task, named = await engine.store.task(), engine.context.choice.model
    return {"revision": task.revision, "model": named if isinstance(named, str) else task.settings.model}


async def run_test(job: Job, engine: Engine) -> dict[str, Any]:
    """Returns the values that the job ends with. Its result holds no lesson's text."""
    context, config = engine.context, PredictConfig.of(strategy=job.order["strategy"])
    basis = await _basis(engine)
    await engine.store.read(check_can_test)
    taught = await engine.store.read(Taught.read)
    task, count, tested = taught.task, len(taught.lessons), taught.tested
    chosen = random.Random(0).sample(tested, min(len(tested), MAX_TESTED))
    quiet = Engine(replace(context, progress=Progress(visible=False)))
    rows: list[Outcome] = []
    with context.progress.track("Testing", len(chosen)) as advance:
        for fold in tasks.in_batches(chosen, min(count // _MIN_PARTS, _MAX_PART)):
            examples, parts = taught.split([fold])
            rows += (await answer_parts(quiet, examples, EvalConfig([config]), parts))[config.strategy.name]
            advance(len(fold))
    answered = [row for row in rows if row.status != "failed"]
    if len(answered) < min(MIN_LESSONS, len(rows)):
        problems = Counter(row.problem for row in rows if row.status == "failed" and row.problem)
        cause = problems.most_common(1)[0][0].clause("client")
        return {"state": "failed", "message": f"Too few lessons were answered: {cause}."}
    return {
        "state": "done",
        "message": f"Tested on {counted(len(answered), 'lesson')}.",
        "order": {**job.order, _RESULT: {"lessons": count} | basis | _scores(task, answered)},
    }


def _scores(task: Task, rows: Sequence[Outcome]) -> dict[str, Any]:
    kind, pairs = KINDS[task.kind], [(row.truth, row.label) for row in rows]
    accuracy, interval, tested = Estimate.of(sum(row.is_right for row in rows), len(rows))
    return {
        "tested": tested,
        "accuracy": accuracy,
        "interval": interval,
        "metrics": kind.metrics(pairs, {}),
        "fields": kind.field_metrics(pairs),
    }
