"""All that can be done with one task, as async methods. `Learner`, the server and the workers hold one."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from mentee.core.embedding import switch_embedder
from mentee.core.session import TaskContext
from mentee.errors import InputError, ModelError
from mentee.example import Example, LabelValue, tags_of
from mentee.files.examples import Examples
from mentee.kinds.record import as_record
from mentee.learner import cost, ingest
from mentee.learner.auto.trials import DEFAULT_TRIALS
from mentee.learner.evaluation.cross_validation import cross_validate, with_curve
from mentee.learner.evaluation.results import Evaluation
from mentee.learner.evaluation.run import evaluate
from mentee.learner.evaluation.scorers import Judge, with_scores
from mentee.learner.gate import SnapshotReport, make_if_no_worse
from mentee.learner.ingest import ValidatedBatch
from mentee.learner.options import EvalConfig, LearnConfig, PredictConfig
from mentee.learner.predict import Predictor
from mentee.learner.report import LearningReport
from mentee.learner.strategies import AUTO, Resources
from mentee.learner.train import Trainer, TrainingPlan, WriteCritiques
from mentee.masking import masked
from mentee.memory import chunks, fits, lessons, tasks
from mentee.memory.memory import TaskMemory
from mentee.memory.records import Lesson
from mentee.memory.teaching import LabelSource
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.record import Record
from mentee.task import Task
from mentee.usage import Usage
from mentee.util.text import name_key

log = logging.getLogger(__name__)

# After a correction, guidance is distilled again once this many critiques are not yet in it.
_CRITIQUES_BEFORE_REFRESH = 10


class Engine:
    def __init__(self, context: TaskContext) -> None:
        self.context = context
        self.memory = TaskMemory(context.database, context.name)
        self.resources = Resources(replace(context, snapshot=None))
        self.live_predictor = Predictor(self.resources)
        self.predictor = (
            self.live_predictor if context.snapshot is None else Predictor(Resources(context.for_answering()))
        )
        """It answers from the context's snapshot, if that names one."""
        self.answering_memory = TaskMemory(self.predictor.context.database, context.name)

    async def learn(self, examples: Iterable[Example], config: LearnConfig) -> LearningReport:
        report = LearningReport()
        taught = await self.ingest(examples, config, report)
        await self.learn_stored(taught, config, report)
        return report

    async def ingest(
        self, examples: Iterable[Example], config: LearnConfig, report: LearningReport
    ) -> list[Lesson]:
        """Store the labels, once the examples, the models and the embedder are known to fit the task."""
        config = config.for_examples(examples)
        batch = await self._validate(examples, config)
        if config.label_source.source == "file":  # A correction is kept even if no embedder will work.
            await self.resources.retriever.embedder(Run(self.context.caller), batch.task)
        return await ingest.store(self.context, batch, config, report)

    async def learn_stored(
        self,
        taught: Sequence[Lesson],
        config: LearnConfig,
        report: LearningReport,
        write_critiques: WriteCritiques | None = None,
    ) -> None:
        """The rest of `learn`, for lessons that `ingest` has stored."""
        trainer = Trainer(self.resources, write_critiques=write_critiques)
        planned = await self._with_models(await self.context.task(), config)
        if config.probe:
            if planned.settings.probe:  # It is remembered only once it is on this machine.
                await self.context.caller.start(await self.context.open_probe(config.probe))
            await self.context.write(partial(_remember_probe, planned))
        await trainer.train(TrainingPlan.of(config, taught, planned), report)
        await self.context.caller.batches.finish()
        await self._warn_of_unsupported_targets()

    async def correct(self, example: Example, author: str | None, critique: bool) -> Lesson:
        """The correction is on disk before any model is needed, and stays whatever happens next."""
        report = LearningReport()
        config = LearnConfig(LabelSource("correction", author), max_critiques=0)
        (lesson,) = await self.ingest([await self.completed(example)], config, report)
        try:
            await self.resources.retriever.embed_missing(Run(self.context.caller))
            if critique:
                await self.critique_corrections(report, only=[lesson])
        except (CallError, ModelError, InputError) as error:
            report.problems[str(error)] += 1
        await self.resources.fitter.refit_if_quick()
        for problem in report.problems:
            log.warning("The correction is saved, but the work after it is not done: %s", problem)
        current = await self.context.read(partial(lessons.by_keys, keys=[lesson.key]))
        return current.get(lesson.key, lesson)

    async def completed(self, correction: Example, answer: LabelValue | None = None) -> Example:
        """A corrected record keeps the fields that it does not name, from its lesson or an answer.

        Without either, the fields that a record must have are predicted.
        """
        task = await self.context.find_task()
        if not (task and task.fields) or correction.label is None:
            return correction
        given = as_record(correction.label)
        named = set(map(name_key, given))
        id = masked(task.match_fields(correction), task.settings.mask).lesson_id
        lesson = (await self.context.read(partial(lessons.by_ids, task=task, ids=[id]))).get(id)
        known = lesson.label if lesson else answer
        wanted = (field.name for field in task.fields if known is not None or not field.is_optional)
        missing = [name for name in wanted if name_key(name) not in named]
        if not missing:
            return correction
        if known is None:
            known = (await self.live_predictor.predict(correction, PredictConfig())).label
        if known is None:
            raise InputError(f"The other fields could not be predicted. Give {', '.join(missing)} too.")
        kept = {name: as_record(known)[name] for name in missing}
        return replace(correction, input=correction.fields or correction.input, label=Record(kept | given))

    async def critique_corrections(self, report: LearningReport, only: Sequence[Lesson] = ()) -> None:
        """Critique these corrections, or else all that were stored without a critique."""
        plan = TrainingPlan(probe=True, to_critique=only, pending_corrections=not only, max_critiques=None)
        await Trainer(self.resources).train(plan, report)
        task = await self.context.task()
        if await self.context.read(partial(chunks.count_undistilled, task=task)) >= _CRITIQUES_BEFORE_REFRESH:
            await Trainer(self.resources).train(TrainingPlan(distil=True), report)
        await self.context.caller.batches.finish()

    async def distil(self, report: LearningReport, force: bool = False) -> None:
        """On a task whose model has been tried, the rules are then tested, and `auto` is fitted to them."""
        task = await self.context.task()
        if force:
            await self.context.write(partial(chunks.mark_outdated, task=task))
        plan = TrainingPlan(distil=True)
        if await self.context.read(partial(fits.trials_of, task=task)):
            plan = replace(plan, probe=True, test_rules=True, max_trials=DEFAULT_TRIALS, fit=True)
        await Trainer(self.resources).train(plan, report)
        await self.context.caller.batches.finish()

    async def evaluate(self, examples: Iterable[Example] | None, config: EvalConfig) -> Evaluation:
        """On these examples, or else on lessons that are held out."""
        judge = await Judge.named(self.context, config.judge) if config.judge else None
        evaluation = await self._evaluate(examples, config)
        return await with_scores(evaluation, config, judge) if judge or config.scorer else evaluation

    async def _evaluate(self, examples: Iterable[Example] | None, config: EvalConfig) -> Evaluation:
        if self.context.caller.batches.submits:
            raise InputError("evaluate needs its answers now. Use a learner without batch=True.")
        if examples is None and not config.suggestibility:
            return await cross_validate(self.predictor.context, config)
        if examples is None or config.holdout or config.folds:
            raise InputError(
                "holdout and folds test on the lessons. They go without examples or suggestibility."
            )
        if isinstance(examples, Examples):
            ingest.check_label_names(await self.context.task(), examples.columns.label_names)
        usable, _ = ingest.usable_examples(examples)
        evaluation = await evaluate(self.predictor, usable, config)
        return await with_curve(self.predictor.context, evaluation, config) if config.curve else evaluation

    async def snapshot(
        self, name: str, check: Iterable[Example] | None, config: PredictConfig
    ) -> SnapshotReport:
        """Make a snapshot. With examples to `check` on, only if it does no worse on them than the latest."""
        if check is None:
            return SnapshotReport(await asyncio.to_thread(self.memory.snapshots.create, name))
        return await make_if_no_worse(self.context, name, ingest.usable_examples(check)[0], config)

    async def search(self, query: str, limit: int, label: LabelValue | None = None) -> list[Lesson]:
        """Lessons that hold the query's words, then those nearest to it in meaning."""
        found = await asyncio.to_thread(self.memory.lessons, words=query, label=label, limit=limit)
        if len(found) < limit:
            run = Run(self.context.caller)
            retrieved = await self.resources.retriever.retrieve(run, [Example(query)], limit)
            for lesson in retrieved.nearest[0]:
                if label is None or retrieved.view.task.spelt(label) in tags_of(lesson.label):
                    found.append(lesson)
        return list({lesson.id: lesson for lesson in found}.values())[:limit]

    async def drop_vectors(self) -> None:
        """Switch the task to this engine's embedder, once that has worked."""
        await switch_embedder(self.context, Run(self.context.caller))

    async def embed_all(self) -> None:
        await self.resources.retriever.embed_missing(Run(self.context.caller))
        await self.resources.retriever.update_index()

    async def estimate_learning(self, examples: Iterable[Example], config: LearnConfig) -> Usage:
        config = config.for_examples(examples)
        batch = await self._validate(examples, config)
        if batch.task.key:
            standing, new = await self.context.read(partial(ingest.preview, batch, config.label_source))
        else:
            standing, new = ingest.preview(batch, config.label_source, None)
        return await cost.learning_usage(self.context, batch.task, standing, new, config)

    async def _warn_of_unsupported_targets(self) -> None:
        task = await self.context.task()
        fit = await self.resources.fitter.stored(task) if task.targets else None
        for threshold in fit.info.thresholds.get(AUTO.name, ()) if fit else ():
            if not threshold.is_supported:
                log.warning(
                    "The lessons cannot show yet that '%s' reaches its %s. Label more rows of it.",
                    threshold.label,
                    threshold.metric,
                )

    async def _validate(self, examples: Iterable[Example], config: LearnConfig) -> ValidatedBatch:
        batch = await ingest.validate(self.context, examples, config)
        return replace(batch, task=await self._with_models(batch.task, config))

    async def _with_models(self, task: Task, config: LearnConfig) -> Task:
        """The task as it will remember this run's models. One that cannot be opened is refused here."""
        if config.probe:
            probe = None if config.probe == "none" else (await self.context.open_probe(config.probe)).spec
            task = replace(task, settings=replace(task.settings, probe=probe))
        if not config.needs_model and self.context.choice.model is None:
            return task
        model, critic = await self.context.model(task), await self.context.critic(task)
        settings = replace(task.settings, model=model.spec, critic=None if critic is model else critic.spec)
        return replace(task, settings=settings)


def _remember_probe(planned: Task, connection: Connection) -> None:
    task = tasks.require(connection, planned.name)
    if task.settings.probe != planned.settings.probe:
        tasks.change(connection, task, settings=replace(task.settings, probe=planned.settings.probe))
