"""Learning: store the labels, embed them, have them critiqued, distil, and fit `auto`.

Each step saves as it goes and looks at the memory to see what is left, so running again always resumes.
"""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from sqlalchemy import Connection

from mentee.engine.embedding import Embedding
from mentee.engine.workbench import Workbench
from mentee.errors import InputError, ModelError
from mentee.example import Example
from mentee.files.columns import Columns
from mentee.learner import estimates
from mentee.learner.auto.attention import most_instructive
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.trying import DEFAULT_TRIALS, Trying, standing_trials
from mentee.learner.distilling import distil
from mentee.learner.intake import Intake, take_in
from mentee.learner.predicting import Predictor
from mentee.learner.report import LearningReport
from mentee.learner.reviewing import Reviewing, critic_for, due_for_review
from mentee.learner.rule_prompts import RulePrompts
from mentee.memory import chunks, lessons, tasks, teaching, tombstones, versions
from mentee.memory.records import Lesson, Task, TaskSettings
from mentee.memory.teaching import Giving
from mentee.models.calls.run import Run
from mentee.models.faults import Fault
from mentee.models.request import estimate_tokens
from mentee.sampling import spread_sample
from mentee.text import storable
from mentee.usage import Usage

log = logging.getLogger(__name__)

# After a correction, guidance is distilled again once this many critiques are not yet in it.
_CRITIQUES_BEFORE_REFRESH = 10
DEFAULT_CRITIQUES = 100


@dataclass(frozen=True)
class Course:
    """How one batch of examples is to be learned."""

    giving: Giving = field(default_factory=Giving)
    instruction: str | None = None
    columns: Columns | None = None
    max_critiques: int | None = None
    distil: bool = True
    trials: int | None = None

    def __post_init__(self) -> None:
        for name in ("max_critiques", "trials"):
            if (number := getattr(self, name)) is not None and not (isinstance(number, int) and number >= 0):
                raise InputError(f"{name} must be a whole number, zero or more.")

    @property
    def most_critiques(self) -> int:
        return DEFAULT_CRITIQUES if self.max_critiques is None else self.max_critiques

    @property
    def most_trials(self) -> int:
        return min(DEFAULT_TRIALS, self.most_critiques) if self.trials is None else self.trials

    @property
    def needs_model(self) -> bool:
        return bool(self.most_critiques or self.most_trials)


class Learning:
    def __init__(self, bench: Workbench, embedding: Embedding, predictor: Predictor) -> None:
        self._bench, self._embedding, self._predictor = bench, embedding, predictor

    async def learn(self, intake: Intake, course: Course) -> LearningReport:
        bench = self._bench
        run = Run(bench.caller)
        task = await self._plan(intake, course, needs_model=course.needs_model)
        await self._embedding.embedder(run, task)
        report = LearningReport(skipped=intake.skipped)
        taught = await self._store(task, intake, course, report)
        with report.noting("Embedding"):
            await self._embedding.embed_missing(run)
        if course.max_critiques != 0:
            with report.noting("Choosing what to critique"):
                await self._review(taught, course, report)
            if course.distil:
                await self.distil(report)
        await bench.writer.write(partial(self._remember_models, task.settings))
        with report.noting("Fitting auto"):
            if course.most_trials and not report.can_retry:  # Trials would judge lessons that are half made.
                trying = Trying(bench, self._predictor.recall, run, partial(report.note, what="No trial"))
                await trying.complete(await self._fit(), course.most_trials)
            await self._fit()
        return report

    async def correct(self, example: Example, course: Course) -> Lesson:
        """The correction is on disk before any model is needed, and stays whatever happens next."""
        intake, report = take_in([example]), LearningReport()
        before = await self._find()
        task = await self._plan(intake, course, needs_model=False)
        if before and len(task.labels) > len(before.labels):
            log.warning("'%s' is a new label.", example.label)
        (lesson,) = await self._store(task, intake, course, report)
        try:
            await self._embedding.embed_missing(Run(self._bench.caller))
            if course.max_critiques != 0:
                await self._review([lesson], course, report)
                if await self._bench.read(self._undistilled) >= _CRITIQUES_BEFORE_REFRESH:
                    await self.distil(report)
        except (Fault, ModelError, InputError) as error:
            report.problems[str(error)] += 1
        self._predictor.fitter.refit_soon()
        for problem in report.problems:
            log.warning("The correction is saved, but the work after it is not done: %s", problem)
        return (await self._bench.read(lambda c: lessons.by_keys(c, [lesson.key]))).get(lesson.key, lesson)

    async def distil(self, report: LearningReport) -> None:
        def version(connection: Connection) -> int:
            return versions.latest(connection, tasks.require(connection, self._bench.task_name)).number

        before = await self._bench.read(version)
        with report.noting("Distilling"):
            await distil(self._bench)
        report.guidance_changed = await self._bench.read(version) != before

    async def estimate(self, intake: Intake, course: Course) -> Usage:
        bench = self._bench
        task = await self._plan(intake, course, needs_model=course.needs_model)
        standing, new = (
            await bench.read(partial(_foresee, task, intake, course.giving))
            if task.key
            else _foresee(task, intake, course.giving, None)
        )
        tokens = sum(estimate_tokens(task.text_to_embed(one.input, one.options)) for one in new)
        usage = estimates.embedding_usage(await bench.embedder(task), len(new), tokens)
        if not course.needs_model:
            return usage
        critic = await critic_for(bench, task)
        waiting, room = due_for_review(standing, critic.reviewer.model.spec, course.most_critiques)
        due = spread_sample(waiting, room, lambda lesson: None)
        usage = sum((estimates.review_usage(critic, lesson) for lesson in due), usage)
        done = (
            await bench.read(lambda c: standing_trials(c, task, critic.answerer.model.spec))
            if task.key
            else ()
        )
        usage += estimates.trials_usage(critic.answerer, standing, course.most_trials, len(done))
        if course.distil:
            has_chunks = bool(task.key and await bench.read(lambda connection: chunks.load(connection, task)))
            usage += estimates.distilling_usage(RulePrompts(critic.reviewer), due, has_chunks)
        return usage

    async def _find(self) -> Task | None:
        bench = self._bench
        if not await asyncio.to_thread(lambda: bench.database.exists):
            return None
        return await bench.read(lambda connection: tasks.find(connection, bench.task_name))

    async def _plan(self, intake: Intake, course: Course, needs_model: bool) -> Task:
        """The task as it will be. All that can be wrong with the input or the settings is raised here."""
        bench = self._bench
        task = await self._find() or Task(bench.task_name, intake.kind)
        intake.check_fits(task)
        task = tasks.with_labels(
            task, (teaching.label_in(task, group[-1]) for group in intake.groups.values())
        )
        settings = task.settings
        if needs_model or bench.chosen.model is not None:
            model, critic = await bench.model(task), await bench.critic(task)
            settings = replace(settings, model=model.spec, critic=None if critic is model else critic.spec)
        if not task.key:
            settings = replace(settings, embedder=(await bench.embedder(task)).spec)
        if columns := course.columns:
            intake.check_fields(task, columns.inputs)
            settings = replace(
                settings,
                input_columns=tuple(columns.inputs),
                label_column=columns.label,
                option_columns=tuple(columns.options),
            )
        instruction = (
            task.instruction if course.instruction is None else storable(course.instruction).strip() or None
        )
        return replace(task, settings=settings, instruction=instruction)

    async def _store(
        self, planned: Task, intake: Intake, course: Course, report: LearningReport
    ) -> list[Lesson]:
        database = self._bench.database

        def open_task() -> None:
            with database.write(create=True) as connection:
                task = tasks.find(connection, planned.name) or tasks.create(
                    connection, planned.name, planned.kind, planned.settings
                )
                intake.check_fits(task)
                # Models are remembered once they have worked, so a misspelt one replaces nothing.
                columns = ("input_columns", "label_column", "option_columns")
                settings = replace(
                    task.settings, **{name: getattr(planned.settings, name) for name in columns}
                )
                if (task.instruction, task.settings) != (planned.instruction, settings):
                    tasks.change(connection, task, instruction=planned.instruction, settings=settings)

        def teach(ids: Sequence[str]) -> teaching.Taught:
            with database.write() as connection:
                groups = {id: intake.groups[id] for id in ids}
                return teaching.teach(
                    connection, tasks.require(connection, planned.name), groups, course.giving
                )

        await asyncio.to_thread(open_task)
        stored: list[Lesson] = []
        with self._bench.progress.track(
            "Storing", len(intake.groups) if len(intake.groups) > 5000 else 0
        ) as advance:
            for ids in tasks.in_batches(list(intake.groups), 2000):
                taught = await asyncio.to_thread(teach, ids)
                report.lessons.update(taught.outcomes)
                stored += taught.lessons
                advance(len(ids))
        return stored

    async def _review(self, taught: list[Lesson], course: Course, report: LearningReport) -> None:
        bench = self._bench

        def read(connection: Connection) -> tuple[Task, list[Lesson]]:
            task = tasks.require(connection, bench.task_name)
            return task, list(lessons.where(connection, task, lessons.IS_CORRECTED, lessons.IS_UNREVIEWED))

        task, corrections = await bench.read(read)
        critic = await critic_for(bench, task)
        if course.giving.source == "file":  # Corrections that were left without a critique get theirs now.
            taught = list({lesson.key: lesson for lesson in (*corrections, *taught)}.values())
        due, room = due_for_review(taught, critic.reviewer.model.spec, course.most_critiques)
        if len(due) > room:
            if course.max_critiques is None:
                log.info(
                    "Only the %d examples that teach most get a critique; the rest keep their labels. "
                    "--max-critiques N changes that.",
                    DEFAULT_CRITIQUES,
                )
            corrected = [lesson for lesson in due if lesson.source != "file" or lesson.note][:room]
            others = [lesson for lesson in due if lesson.source == "file" and not lesson.note]
            due = (
                corrected + most_instructive(others, await self._fit(), room - len(corrected)) if room else []
            )
        await Reviewing(bench, critic, report).review(due)

    async def _fit(self) -> Fit:
        task = (await self._predictor.recall.view()).task
        return await self._predictor.fitter.current(Run(self._bench.caller), task)

    def _remember_models(self, chosen: TaskSettings, connection: Connection) -> None:
        task = tasks.find(connection, self._bench.task_name)
        if task and (task.settings.model, task.settings.critic) != (chosen.model, chosen.critic):
            tasks.change(
                connection, task, settings=replace(task.settings, model=chosen.model, critic=chosen.critic)
            )

    def _undistilled(self, connection: Connection) -> int:
        return chunks.count_undistilled(connection, tasks.require(connection, self._bench.task_name))


def _foresee(
    task: Task, intake: Intake, giving: Giving, connection: Connection | None
) -> tuple[list[Lesson], list[Lesson]]:
    """The lessons as storing would leave them, and the new ones among them."""
    ids = list(intake.groups)
    known = lessons.by_ids(connection, task, ids) if connection else {}
    forgotten = tombstones.among(connection, task, ids) if connection else set()
    standing, new = [], []
    for id, (*_, example) in intake.groups.items():
        outcome = teaching.outcome_of(task, example, known.get(id), id in forgotten, giving)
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
