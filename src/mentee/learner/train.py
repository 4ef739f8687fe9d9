"""Learning: store the labels, embed them, have them critiqued, distil, and fit `auto`.

Each step saves as it goes and looks at the memory to see what is left, so running again always resumes.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from mentee.core.indexing import keep_index_up
from mentee.errors import InputError, ModelError
from mentee.example import Example
from mentee.learner import cost, ingest
from mentee.learner.auto.attention import most_instructive
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.trials import TrialRunner, standing_trials
from mentee.learner.critique import Critic
from mentee.learner.distil import distil
from mentee.learner.options import DEFAULT_CRITIQUES, LearnConfig
from mentee.learner.predict import Predictor
from mentee.learner.report import LearningReport
from mentee.learner.reviewing import Reviewing, critic_for, due_for_review
from mentee.learner.rule_prompts import RulePrompts
from mentee.memory import chunks, lessons, tasks, versions
from mentee.memory.learning_journal import LearningJournal, drop_replies, lessons_begun
from mentee.memory.records import Lesson, Task, TaskSettings
from mentee.memory.teaching import LabelSource
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.models.request import estimate_tokens
from mentee.usage import Usage
from mentee.util.sampling import spread_sample

log = logging.getLogger(__name__)

# After a correction, guidance is distilled again once this many critiques are not yet in it.
_CRITIQUES_BEFORE_REFRESH = 10


class Learning:
    def __init__(self, predictor: Predictor) -> None:
        self._bench, self._embedding, self._predictor = predictor.bench, predictor.embedding, predictor

    async def learn(self, examples: Iterable[Example], config: LearnConfig) -> LearningReport:
        report = LearningReport()
        task, taught = await self.ingest(examples, config, report)
        await self._study(task, taught, config, report)
        return report

    async def ingest(
        self, examples: Iterable[Example], config: LearnConfig, report: LearningReport
    ) -> tuple[Task, list[Lesson]]:
        """Store the labels, once the models and the embedder are known to fit."""
        task, intake = await ingest.plan(self._bench, examples, config, config.needs_model)
        await self._embedding.embedder(Run(self._bench.caller), task)
        report.skipped += intake.skipped
        return task, await ingest.store(self._bench, task, intake, config, report)

    async def go_on(self, keys: Sequence[int], config: LearnConfig, report: LearningReport) -> None:
        """Learn lessons that are stored already."""
        task, _ = await ingest.plan(self._bench, (), replace(config, has_guide=True), config.needs_model)
        taught = await self._bench.read(lambda c: list(lessons.by_keys(c, keys).values()))
        await self._study(task, taught, config, report)

    async def correct(self, example: Example, author: str | None, critique: bool) -> Lesson:
        """The correction is on disk before any model is needed, and stays whatever happens next."""
        report = LearningReport()
        config = LearnConfig(LabelSource("correction", author), max_critiques=None if critique else 0)
        task, intake = await ingest.plan(self._bench, [example], config, needs_model=False)
        (lesson,) = await ingest.store(self._bench, task, intake, config, report)
        try:
            await self._embedding.embed_missing(Run(self._bench.caller))
            if critique:
                await self._review_corrections([lesson], config, report)
                await self._bench.caller.batches.finish()
        except (CallError, ModelError, InputError) as error:
            report.problems[str(error)] += 1
        self._predictor.fitter.refit_soon()
        for problem in report.problems:
            log.warning("The correction is saved, but the work after it is not done: %s", problem)
        return (await self._bench.read(lambda c: lessons.by_keys(c, [lesson.key]))).get(lesson.key, lesson)

    async def follow_up(self, report: LearningReport) -> None:
        """Critique the corrections that were stored without."""
        await self._review_corrections([], LearnConfig(), report)

    async def _review_corrections(
        self, corrected: list[Lesson], config: LearnConfig, report: LearningReport
    ) -> None:
        await self._review(corrected, config, report)
        if await self._bench.read(self._undistilled) >= _CRITIQUES_BEFORE_REFRESH:
            await self.distil(report)

    async def _study(
        self, task: Task, taught: list[Lesson], config: LearnConfig, report: LearningReport
    ) -> None:
        bench = self._bench
        with report._noting("Embedding"):
            await self._embedding.embed_missing(Run(bench.caller))
        await keep_index_up(bench)
        if config.max_critiques != 0:
            with report._noting("Choosing what to critique"):
                await self._review(taught, config, report)
            if config.distil and not report.is_waiting:
                await self.distil(report)
        await bench.writer.write(partial(self._remember_models, task.settings))
        with report._noting("Fitting auto"):
            if config.most_trials and not report.can_retry:  # Trials would judge lessons that are half made.
                await self._try_the_model(config.most_trials, report)
            await self._fit()
        await bench.caller.batches.finish()

    async def _try_the_model(self, most: int, report: LearningReport) -> None:
        bench, fit = self._bench, await self._fit()
        task = (await self._predictor.recall.view()).task
        run = Run(bench.caller, LearningJournal(bench.database, bench.writer, task))
        trying = TrialRunner(bench, self._predictor.recall, run, partial(report._note, what="No trial"))
        if (tried := await trying.complete(fit, most)) and not report.can_retry:
            await bench.writer.write(partial(drop_replies, lesson_keys=tried))

    async def distil(self, report: LearningReport) -> None:
        def version(connection: Connection) -> int:
            return versions.latest(connection, tasks.require(connection, self._bench.task_name)).number

        before = await self._bench.read(version)
        with report._noting("Distilling"):
            await distil(self._bench)
        await self._bench.caller.batches.finish()
        report.guidance_changed = await self._bench.read(version) != before

    async def estimate(self, examples: Iterable[Example], config: LearnConfig) -> Usage:
        bench = self._bench
        task, intake = await ingest.plan(bench, examples, config, config.needs_model)
        standing, new = (
            await bench.read(partial(ingest.preview, task, intake, config.label_source))
            if task.key
            else ingest.preview(task, intake, config.label_source, None)
        )
        tokens = sum(estimate_tokens(task.text_to_embed(one.input, one.options)) for one in new)
        texts = len(new) + sum(1 + len(one.options) for one in new if one.options)  # Each part too.
        tokens *= 2 if task.kind == "options" else 1
        usage = cost.embedding_usage(await bench.embedder(task), texts, tokens)
        if not config.needs_model:
            return usage
        critic = await critic_for(bench, task)
        waiting, room = due_for_review(standing, critic.reviewer.model.spec, config.most_critiques)
        due = spread_sample(waiting, room, lambda lesson: None)
        usage = sum((cost.review_usage(critic, lesson) for lesson in due), usage)
        done = (
            await bench.read(lambda c: standing_trials(c, task, critic.answerer.model.spec, bench.templates))
            if task.key
            else ()
        )
        usage += cost.trials_usage(critic.answerer, standing, config.most_trials, len(done))
        if config.distil:
            has_chunks = bool(task.key and await bench.read(lambda connection: chunks.load(connection, task)))
            usage += cost.distilling_usage(RulePrompts(critic.reviewer), due, has_chunks)
        return usage

    async def _review(self, taught: list[Lesson], config: LearnConfig, report: LearningReport) -> None:
        bench = self._bench

        def read(connection: Connection) -> tuple[Task, list[Lesson]]:
            task = tasks.require(connection, bench.task_name)
            return task, list(lessons.where(connection, task, lessons.IS_CORRECTED, lessons.IS_UNREVIEWED))

        task, corrections = await bench.read(read)
        critic = await critic_for(bench, task)
        if (
            config.label_source.source == "file"
        ):  # Corrections that were left without a critique get theirs now.
            taught = list({lesson.key: lesson for lesson in (*corrections, *taught)}.values())
        due, room = due_for_review(taught, critic.reviewer.model.spec, config.most_critiques)
        if len(due) > room:
            if config.max_critiques is None:
                log.info(
                    "Only the %d examples that teach most get a critique; the rest keep their labels. "
                    "--max-critiques N changes that.",
                    DEFAULT_CRITIQUES,
                )
            due = await self._most_worth_reviewing(task, due, room) if room else []
        await self.review(critic, due, report)

    async def review(self, critic: Critic, due: Sequence[Lesson], report: LearningReport) -> None:
        await Reviewing(self._bench, critic, report).review(due)

    async def _most_worth_reviewing(self, task: Task, due: list[Lesson], room: int) -> list[Lesson]:
        """First those that are partly paid for, or that a person has spent words on."""
        begun = await self._bench.read(partial(lessons_begun, task=task))
        first = [one for one in due if one.key in begun or one.source != "file" or one.note]
        taken = {lesson.key for lesson in first}
        first = sorted(first, key=lambda lesson: lesson.key not in begun)[:room]
        others = [lesson for lesson in due if lesson.key not in taken]
        return first + most_instructive(others, await self._fit(), room - len(first))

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
