"""Uploaded files: reading them, and labelling one in the background."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from mentee.core.session import TaskContext
from mentee.example import Example
from mentee.files.columns import Columns
from mentee.files.examples import ExampleFile
from mentee.files.opening import Layout
from mentee.files.output import SUFFIXES
from mentee.files.source import Source
from mentee.learner.engine import Engine
from mentee.learner.options import PredictConfig, columns_of
from mentee.learner.output import writing_labelled
from mentee.learner.prediction import Prediction, cells_of, reworded
from mentee.learner.stream import PredictionStream
from mentee.masking import masked
from mentee.memory import jobs
from mentee.memory.jobs import Job
from mentee.memory.scratch import scratch_folder
from mentee.server.recorder import Recorder
from mentee.task import Task
from mentee.util.text import counted


def suffix_of(name: str) -> str:
    suffix = PureWindowsPath(name).suffix.lower()
    return suffix if suffix in SUFFIXES else ".csv"


@contextmanager
def uploaded(context: TaskContext, name: str, content: bytes) -> Iterator[Source]:
    """The client's name for the file is shown in messages, and is never a path."""
    with scratch_folder(context.database.id if context.database.exists else "", context.name) as folder:
        path = folder / f"upload{suffix_of(name)}"
        path.write_bytes(content)
        yield Source(path, text_only=False, name=name)


def to_label(source: Source, task: Task, order: Mapping[str, Any]) -> ExampleFile:
    return ExampleFile(
        source,
        Columns(order["input"]),
        columns_of(task),
        needs_label=False,
        layout=Layout(sheet=order["sheet"]),
    )


async def label_file(job: Job, engine: Engine, recorder: Recorder) -> dict[str, Any]:
    context, config = engine.context, PredictConfig.of(job.order["strategy"])
    task = await engine.predictor.check(config)
    content = await context.read(lambda connection: jobs.file_of(connection, job.id))
    with uploaded(context, job.order["name"], content or b"") as source:
        file = await asyncio.to_thread(to_label, source, task, job.order)
        examples = await asyncio.to_thread(file.read)
        stream = PredictionStream(engine.predictor, config, len(examples))
        cells: list[dict[str, Any]] = []
        is_finished = False
        try:
            await stream.open("Labelling")
            async for answer in stream.through(examples):
                _keep(recorder, task, examples[len(cells)], answer)
                cells.append(cells_of(answer))
            labelled = await asyncio.to_thread(_written, source.path.with_stem("labelled"), file, cells)
            is_finished = True
        finally:
            await stream.close(is_finished)
    errors = Counter(row["error"] for row in cells if row["error"])
    lacking = f" {errors.total():,} have no answer: {errors.most_common(1)[0][0]}." if errors else ""
    message = f"Labelled {counted(len(cells), 'row')}.{lacking}"
    return {"state": "partial" if errors else "done", "message": message, "file": labelled}


def _keep(recorder: Recorder, task: Task, example: Example, answer: Prediction) -> None:
    hidden = masked(example, task.settings.mask)
    recorder.keep(task.name, hidden, reworded(answer, example, hidden), task.revision)


def _written(path: Path, file: ExampleFile, cells: list[dict[str, Any]]) -> bytes:
    with writing_labelled(path, file.table, reasons=False) as write:
        for row, answer in zip(file.table.rows(), cells, strict=True):
            write(row.cells, answer)
    return path.read_bytes()
