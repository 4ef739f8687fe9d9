"""Starting from rows without labels: those most worth a person's time go into the review queue."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mentee.files.columns import SAMPLING_COLUMN
from mentee.files.examples import Examples
from mentee.kinds import infer_kind
from mentee.learner import learn as learning
from mentee.learner.engine import Engine
from mentee.learner.options import LearnConfig
from mentee.learner.report import LearningReport
from mentee.learner.suggest import suggest
from mentee.memory import jobs, tasks
from mentee.memory.guide import GuideLabel
from mentee.memory.jobs import Job
from mentee.server.recorder import Recorder
from mentee.server.uploads import Upload, uploaded
from mentee.util.text import counted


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
    context, upload = engine.context, Upload.of_order(job.order)
    task = await context.store.task()
    content = await engine.store.whole.read(jobs.upload_of, job)
    with uploaded(context, upload.name, content) as source:
        rows = await asyncio.to_thread(lambda: upload.open(source, task, needs_label=False).read())
    numbered = [replace(row, id=position) for position, row in enumerate(rows)]
    chosen = await suggest(engine, numbered, job.order["limit"], seed=0)
    for guess in chosen:
        row = rows[int(guess.id or 0)]
        marked = replace(row, metadata={**row.metadata, SAMPLING_COLUMN: guess.sampling})
        recorder.keep_masked(task, marked, guess)
    if not chosen:
        return {"state": "done", "message": "No row of this file is left to label."}
    return {"state": "done", "message": f"Put {counted(len(chosen), 'row')} up for review."}
