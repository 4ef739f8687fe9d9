"""Teaching a task: `learn`, `correct` and `distil`. Each stores what it is given, and lists its steps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from mentee.errors import InputError, ModelError
from mentee.example import Example, LabelValue
from mentee.kinds.record import as_record
from mentee.learning import estimates, ingest, steps
from mentee.learning.critique import critique_lessons
from mentee.learning.ingest import ValidatedBatch
from mentee.learning.options import LearnConfig
from mentee.learning.report import LearningReport
from mentee.learning.steps import WriteCritiques, train
from mentee.masking import masked
from mentee.memory import disputes, lessons, tasks
from mentee.memory.derived import fits
from mentee.memory.guidance import rule_tree, versions
from mentee.memory.records import Lesson
from mentee.memory.teaching import LabelSource
from mentee.messages import collecting_notices, notify
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.models.local.model import LocalModel
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import predict
from mentee.record import Record
from mentee.session import TaskContext
from mentee.task import Task
from mentee.usage import Usage
from mentee.util.text import name_key

# After a correction, guidance is distilled again once this many critiques are not yet in it.
_CRITIQUES_BEFORE_REFRESH = 10
_QUICK_TO_FIT = 500


async def learn(engine: Engine, examples: Iterable[Example], config: LearnConfig) -> LearningReport:
    with collecting_notices() as notices:
        report = LearningReport(notices=notices)
        await learn_stored(engine, await store(engine, examples, config, report), config, report)
    return report


async def store(
    engine: Engine, examples: Iterable[Example], config: LearnConfig, report: LearningReport
) -> list[Lesson]:
    """Store the labels, once the examples, the models and the embedder are known to fit the task."""
    config = config.for_examples(examples)
    batch = await _validate(engine.context, examples, config)
    if config.label_source.source == "file":  # A correction is kept even if no embedder will work.
        await engine.retriever.embedder(Run(engine.context.caller), batch.task)
    stored = await ingest.store(engine.context, batch, config, report)
    if config.label_source.source != "file":
        for dispute in (await engine.store.read(disputes.among, stored)).values():
            disputes.announce(dispute)
    return stored


async def learn_stored(
    engine: Engine,
    taught: Sequence[Lesson],
    config: LearnConfig,
    report: LearningReport,
    write_critiques: WriteCritiques = critique_lessons,
) -> None:
    """The rest of `learn`, for lessons that are stored."""
    context = engine.context
    planned = await _with_models(context, await engine.store.task(), config)
    if config.probe:
        if planned.settings.probe:  # It is remembered only once it is on this machine.
            await context.caller.start(await context.open_probe(config.probe))
        await engine.store.change(tasks.set_settings, probe=planned.settings.probe)
    corrections = await engine.store.read(lessons.unreviewed_corrections)
    candidates = list({lesson.key: lesson for lesson in (*corrections, *taught)}.values())
    wanted = [
        (True, steps.embed()),
        (True, steps.drop_unused_states(planned)),
        (config.needs_model or config.probe not in (None, "none"), steps.probe()),
        (True, steps.forecast(taught, config)),
        (config.critique_limit, steps.critique(candidates, config.max_critiques, write_critiques)),
        (config.critique_limit and config.distil, steps.distil()),
        (True, steps.remember_models(planned)),
        (config.critique_limit and config.distil, steps.probe_with_the_rules()),
        (config.trial_limit and config.distil, steps.try_the_rules(even_if_slow=config.trials is not None)),
        (config.trial_limit, steps.try_the_model(config.trial_limit, is_asked_for=config.trials is not None)),
        (True, steps.fit()),
    ]
    await train(engine, [step for is_wanted, step in wanted if is_wanted], report)
    await context.caller.batches.finish()


async def estimate_learning(context: TaskContext, examples: Iterable[Example], config: LearnConfig) -> Usage:
    config = config.for_examples(examples)
    batch = await _validate(context, examples, config)
    standing, new = await ingest.preview(context, batch, config.label_source)
    return await estimates.learning_usage(context, batch.task, standing, new, config)


async def correct(engine: Engine, example: Example, by: LabelSource, critique: bool) -> Lesson:
    """Store a correction, and then critique it. It is on disk before any model is needed."""
    report, config = LearningReport(), LearnConfig(by, max_critiques=0)
    (lesson,) = await store(engine, [await completed(engine, example)], config, report)
    unfinished = "The correction is saved, but the work after it is not done"
    try:
        await engine.retriever.embed_missing(Run(engine.context.caller))
        if critique:
            await critique_corrections(engine, [lesson], report)
    except (CallError, ModelError, InputError) as error:
        notify(f"{unfinished}: {error.message.cause}", error.fix)
    for problem in report.undone:
        notify(f"{unfinished}: {problem.cause}", problem.fix)
    # A slow refit is left to the next prediction, so that nobody waits for it here.
    if not (await engine.store.task()).fields and await engine.store.count() < _QUICK_TO_FIT:
        engine.fitter.catch_up()
    return (await engine.store.lessons([lesson.key])).get(lesson.key, lesson)


async def completed(engine: Engine, correction: Example, answer: LabelValue | None = None) -> Example:
    """A corrected record with the fields that it does not name, from its lesson or an answer.

    Without either, the fields that a record must have are predicted.
    """
    task = await engine.store.find()
    if not (task and task.fields) or correction.label is None:
        return correction
    given = as_record(correction.label)
    named = set(map(name_key, given))
    id = masked(task.match_fields(correction), task.settings.mask).lesson_id
    lesson = (await engine.store.read(lessons.by_ids, [id])).get(id)
    known = lesson.label if lesson else answer
    wanted = (field.name for field in task.fields if known is not None or not field.is_optional)
    missing = [name for name in wanted if name_key(name) not in named]
    if not missing:
        return correction
    if known is None:
        known = (await predict(engine, correction, PredictConfig(min_confidence=0))).label
    if known is None:
        raise InputError("The other fields could not be predicted.", f"Give {', '.join(missing)} too.")
    kept = {name: as_record(known)[name] for name in missing}
    return replace(correction, input=correction.fields or correction.input, label=Record(kept | given))


async def has_critic_at_hand(engine: Engine) -> bool:
    """A correction does not download a model that nobody has chosen. The next `learn` critiques it."""
    context, task = engine.context, await engine.store.task()
    if context.choice.model or task.settings.model:
        return True
    model = await context.model(task)
    return not isinstance(model, LocalModel) or model.is_downloaded


async def critique_corrections(engine: Engine, corrections: Sequence[Lesson], report: LearningReport) -> None:
    if not await has_critic_at_hand(engine):
        return
    await train(engine, [steps.probe(), steps.critique(corrections)], report)
    if await engine.store.read(rule_tree.count_undistilled) >= _CRITIQUES_BEFORE_REFRESH:
        # Testing reads every lesson, which is worth a correction's wait only where rules have helped before.
        have_helped = bool(await engine.store.read(versions.probed_rules))
        await train(engine, [steps.distil(), *[steps.probe_with_the_rules()] * have_helped], report)
    await engine.context.caller.batches.finish()


async def refresh_guidance(engine: Engine, force: bool = False) -> LearningReport:
    """Distil the critiques. If the model has been tried, the rules are tested and `auto` refitted."""
    if force:
        await engine.store.change(rule_tree.mark_outdated)
    wanted = [steps.distil(), steps.probe_with_the_rules()]
    if await engine.store.read(fits.trials_of):
        wanted = [steps.probe(), *wanted, steps.try_the_rules(), steps.try_the_model(), steps.fit()]
    with collecting_notices() as notices:
        report = LearningReport(notices=notices)
        await train(engine, wanted, report)
        await engine.context.caller.batches.finish()
    return report


async def _validate(context: TaskContext, examples: Iterable[Example], config: LearnConfig) -> ValidatedBatch:
    batch = await ingest.validate(context, examples, config)
    return replace(batch, task=await _with_models(context, batch.task, config))


async def _with_models(context: TaskContext, task: Task, config: LearnConfig) -> Task:
    """The task as it will remember this run's models. One that cannot be opened is refused here."""
    if config.probe:
        probe = None if config.probe == "none" else (await context.open_probe(config.probe)).spec
        task = replace(task, settings=replace(task.settings, probe=probe))
    if not config.needs_model and context.choice.model is None:
        return task
    model, critic = await context.model(task), await context.critic(task)
    settings = replace(task.settings, model=model.spec, critic=None if critic is model else critic.spec)
    return replace(task, settings=settings)
