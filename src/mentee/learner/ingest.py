"""The first step of learning: plans the task, checks the examples against it, and stores both."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from mentee.core.session import Workbench
from mentee.errors import InputError
from mentee.example import Example
from mentee.learner.intake import ValidatedBatch, check_fits, take_in, usable_examples
from mentee.learner.label_kinds import kind_of, refuse_doubtful
from mentee.learner.options import LearnConfig
from mentee.learner.report import LearningReport
from mentee.memory import guide, lessons, tasks, teaching, tombstones
from mentee.memory.records import Lesson, Task
from mentee.memory.teaching import LabelSource
from mentee.util.language import seems_not_english
from mentee.util.text import excerpt

log = logging.getLogger(__name__)

_MULTILINGUAL = "sentence-transformers:paraphrase-multilingual-MiniLM-L12-v2"


async def plan(
    bench: Workbench, examples: Iterable[Example], config: LearnConfig, needs_model: bool
) -> tuple[Task, ValidatedBatch]:
    """The task as it will be. All that can be wrong with the input or the settings is raised here."""
    usable, skipped = ([], 0) if config.has_guide and examples == () else usable_examples(examples)
    task = await bench.find_task()
    if task is None:
        kind = config.guide.kind or (kind_of(usable) if usable else "labels")
        task = Task(bench.task_name, "options" if usable and usable[0].options else kind)
        task = replace(task, settings=replace(task.settings, embedder=(await bench.embedder(task)).spec))
    known = task.settings.input_columns
    task = config.guide_for(task).applied_to(_with_columns(task, config))
    refuse_doubtful(task, usable, bool(config.guide.kind) or config.label_source.source != "file")
    intake = await asyncio.to_thread(take_in, task, usable, skipped)
    if config.columns:
        if config.columns.other_raters and task.kind != "scale":
            raise InputError(
                "Several label columns are raters' scores. Add --kind scale, or name one column."
            )
        intake.check_fields(task, known, config.columns.inputs)
    grown = tasks.with_labels(task, (teaching.label_in(task, group[-1]) for group in intake.groups.values()))
    _give_notices(task, grown, intake, config)
    if not (needs_model or bench.chosen.model is not None):
        return grown, intake
    model, critic = await bench.model(task), await bench.critic(task)
    settings = replace(task.settings, model=model.spec, critic=None if critic is model else critic.spec)
    return replace(grown, settings=settings), intake


async def store(
    bench: Workbench, planned: Task, intake: ValidatedBatch, config: LearnConfig, report: LearningReport
) -> list[Lesson]:
    def open_task() -> None:
        with bench.database.write(create=True) as connection:
            task = tasks.find(connection, planned.name) or tasks.create(
                connection, planned.name, planned.kind, planned.settings
            )
            check_fits(task, next(iter(intake.groups.values()), []))  # Another process may have just made it.
            # Models are remembered once they have worked, so a misspelt one replaces nothing.
            if (named := _with_columns(task, config)) != task:
                task = replace(named, revision=tasks.change(connection, task, settings=named.settings))
            guide.save(connection, task, config.guide_for(task))

    def teach(ids: Sequence[str]) -> teaching.Taught:
        with bench.database.write() as connection:
            groups = {id: intake.groups[id] for id in ids}
            return teaching.teach(
                connection, tasks.require(connection, planned.name), groups, config.label_source
            )

    await bench.writer.alone(open_task)
    stored: list[Lesson] = []
    with bench.progress.track("Storing", len(intake.groups) if len(intake.groups) > 5000 else 0) as advance:
        for ids in tasks.in_batches(list(intake.groups), 2000):
            taught = await bench.writer.alone(partial(teach, ids))
            report.lessons.update(taught.outcomes)
            stored += taught.lessons
            advance(len(ids))
    return stored


def _with_columns(task: Task, config: LearnConfig) -> Task:
    if not (columns := config.columns):
        return task
    named = replace(
        task.settings,
        input_columns=tuple(columns.inputs),
        label_column=columns.label,
        option_columns=tuple(columns.options),
    )
    return replace(task, settings=named)


def _give_notices(task: Task, grown: Task, intake: ValidatedBatch, config: LearnConfig) -> None:
    new = [label.name for label in grown.labels if not task.label_for(label.value)]
    is_unexpected = (task.key and config.label_source.source != "file") or any(
        label.is_declared for label in task.labels
    )
    if new and is_unexpected:
        log.warning("'%s' is a new label.", excerpt("', and so is '".join(new[:5]), 300))
    texts = (task.text_to_embed(one.input, one.options) for *_, one in intake.groups.values())
    if not task.key and task.settings.embedder == "local" and seems_not_english(texts):
        log.warning(
            "These texts do not look English, and the default embedder knows English best. For a better one: "
            "install the extra sentence-transformers, then run: mentee memory reembed --embedder %s",
            _MULTILINGUAL,
        )


def preview(
    task: Task, intake: ValidatedBatch, label_source: LabelSource, connection: Connection | None
) -> tuple[list[Lesson], list[Lesson]]:
    """The lessons as storing would leave them, and the new ones among them."""
    ids = list(intake.groups)
    known = lessons.by_ids(connection, task, ids) if connection else {}
    forgotten = tombstones.among(connection, task, ids) if connection else set()
    standing, new = [], []
    for id, (*_, example) in intake.groups.items():
        outcome = teaching.outcome_of(task, example, known.get(id), id in forgotten, label_source)
        label = teaching.label_in(task, example)
        if outcome == "added":
            new.append(
                Lesson(id, example.input, label, tuple(example.options or ()) or None, note=example.note)
            )
            standing.append(new[-1])
        elif outcome == "relabelled":
            standing.append(replace(known[id], label=label, critique=None, critic=None))
        elif outcome != "forgotten":
            standing.append(known[id])
    return standing, new
