"""The job that labels an uploaded file."""

import asyncio
from collections import Counter
from pathlib import Path
from typing import Any

from mentee.files.examples import ExampleFile
from mentee.learner.engine import Engine
from mentee.learner.output import writing_labelled
from mentee.learner.predict import check
from mentee.learner.predict_options import PredictConfig
from mentee.learner.prediction import cells_of
from mentee.learner.stream import PredictionStream
from mentee.memory import jobs
from mentee.memory.jobs import Job
from mentee.server.recorder import Recorder
from mentee.server.uploads import Upload, uploaded
from mentee.task import Task
from mentee.util.text import counted


async def label_file(job: Job, engine: Engine, recorder: Recorder) -> dict[str, Any]:
    """Returns the values that the job ends with."""
    context, config = engine.context, PredictConfig.of(strategy=job.order["strategy"])
    task, upload = await check(engine.answering, config), Upload.of_order(job.order)
    content = await engine.store.whole.read(jobs.upload_of, job)
    with uploaded(context, upload.name, content) as source:
        file = await asyncio.to_thread(upload.open, source, task, needs_label=False)
        examples = await asyncio.to_thread(file.read)
        stream = PredictionStream(engine.answering, config, len(examples))
        cells: list[dict[str, Any]] = []
        is_finished = can_retry = False
        try:
            await stream.open("Labelling")
            async for answer in stream.through(examples):
                if not examples[len(cells)].is_blank:
                    recorder.keep_masked(task, examples[len(cells)], answer)
                    can_retry |= bool(answer.error)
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
    ending = {"state": "partial" if errors else "done", "message": summary}
    return ending | jobs.with_result(job, content if can_retry else b"", labelled)


def _summary(rows: int, errors: Counter[str]) -> str:
    if not errors:
        return f"Labelled {counted(rows, 'row')}."
    cause = errors.most_common(1)[0][0].rstrip(".")
    if errors.total() == rows:
        return f"No row was labelled: {cause}."
    return f"Labelled {rows - errors.total():,} of {rows:,} rows. The rest have no answer: {cause}."


def _written(path: Path, file: ExampleFile, task: Task, cells: list[dict[str, Any]]) -> bytes:
    with writing_labelled(path, file.table, reasons=False, fields=task.fields) as write:
        for (row, _), answer in zip(file, cells, strict=True):
            write(row.cells, answer)
    return path.read_bytes()
