"""Gathers what the memory has for some inputs, has the strategy answer each, and abstains where asked."""

from collections.abc import Sequence
from dataclasses import replace

from mentee.classifier.thresholds import decide
from mentee.data.documents.inputs import UNREAD_PAGES
from mentee.errors import InputError
from mentee.example import Example, LabelValue, as_text, tags_of
from mentee.kinds import kind_of
from mentee.kinds.choice import Options
from mentee.kinds.text import GeneratedKind
from mentee.memory.records import Lesson
from mentee.messages import Fix, Message
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.prediction.engine import Engine
from mentee.prediction.fitter import Wait
from mentee.prediction.generating import Generating, as_in_the_input, check_can_abstain
from mentee.prediction.options import PredictConfig
from mentee.prediction.prediction import Prediction, failed, reworded, with_notice
from mentee.prediction.strategies.base import USE_AUTO, Prepared, Strategy
from mentee.prediction.strategies.classifying import PROBE, ClassifierStrategy
from mentee.prediction.strategies.student import STUDENT
from mentee.retrieval.embedding import UNREADABLE
from mentee.task import Task
from mentee.util.text import excerpt

_EVEN_ODDS = 0.5
_UNFAMILIAR = Message("The input is unfamiliar, being unlike every lesson.")


async def predict(engine: Engine, example: Example, config: PredictConfig) -> Prediction:
    """Answer one input."""
    task = await check(engine, config)
    if isinstance(kind_of(task), Options) and not example.options:
        raise InputError(f"Each question of task '{task.name}' brings its own options.", "Give them too.")
    task.match_fields(example)
    run = Run(engine.context.caller)
    (prepared,) = await prepare(engine, run, [example], config)
    return await answer(run, example, config, prepared)


async def check(engine: Engine, config: PredictConfig) -> Task:
    """Return the task, or raise what would be wrong for every input."""
    task, strategy = await engine.store.task(), config.strategy
    config = config.under_guide(task)
    kind_of(task).check_ready(task)
    if strategy is STUDENT:
        await engine.students.require(task)
    if not can_answer(task, strategy):
        lack = "no field with a closed set of values" if task.fields else "free text as its answer"
        cause = f"{strategy.name} only chooses among known answers, and task '{task.name}' has {lack}."
        raise InputError(cause, Fix("Use {}.", USE_AUTO))
    if isinstance(kind_of(task), GeneratedKind):
        check_can_abstain(task, config)
    if strategy.needs.probe:
        await PROBE.reader(engine, task)
    if strategy.needs.model:
        model = await engine.context.model(task)
        if config.min_confidence and not (strategy.needs.classifier or model.gives_probabilities):
            cause = f"{model.spec} gives no confidence with {strategy.name}, so no minimum can be kept."
            raise InputError(cause, Fix("Use {}.", USE_AUTO))
    return task


async def prepare(
    engine: Engine, run: Run, examples: Sequence[Example], config: PredictConfig
) -> Sequence[Prepared | CallError]:
    """The first half of answering, which is cheaper for a batch: search the memory, and classify."""
    run.stop.check()
    if not (wanted := config.lessons_wanted):
        view = await engine.retriever.view()
        wanted = int(config.embeds(view.task, view.has_lessons))
    try:
        retrieved = await engine.retriever.retrieve(
            run, examples, wanted, config.strategy.needs.only_a_prompt
        )
        strategy = strategy_for(retrieved.view.task, config.strategy)
        if engine.context.snapshot:  # Its answers must not depend on how far some background work has got.
            await strategy.warm_up(engine, run, retrieved.view.task)
        if config.explain and strategy.needs.classifier:  # The fit must have the lessons as they are shown.
            await engine.fitter.get(run, retrieved.view.task, Wait.IF_DUE)
        rows = await strategy.prepare(engine, run, retrieved, config.k, config.reasons)
        return [replace(row, explain_from=engine.store) for row in rows] if config.explain else rows
    except CallError as error:
        if not error.failure.is_about_input or len(examples) == 1:
            return [error] * len(examples)
    half = len(examples) // 2  # One input must not fail its whole batch.
    return [
        *await prepare(engine, run, examples[:half], config),
        *await prepare(engine, run, examples[half:], config),
    ]


async def answer(
    run: Run, example: Example, config: PredictConfig, prepared: Prepared | CallError
) -> Prediction:
    """The second half, for one input: ask the model if need be, and abstain where the caller wants."""
    if isinstance(prepared, CallError):
        return failed(example, config.strategy.name, prepared)
    task, config = prepared.task, config.under_guide(prepared.task)
    is_off_topic = prepared.familiarity < 1 and UNREADABLE not in prepared.notices
    if is_off_topic and task.out_of_scope is not None:
        prediction = await _out_of_scope(run, example, config, prepared)
    else:
        prediction = await _by_strategy(run, example, config, prepared)
    if unread := example.metadata.get(UNREAD_PAGES):
        prediction = with_notice(prediction, f"Answered without {unread}.")
    if prepared.familiarity < 1:
        prediction = replace(prediction, unfamiliar=True, notices=(_UNFAMILIAR, *prediction.notices))
    is_doubtful = prediction.status == "abstained" or (prediction.confidence or 1) < _EVEN_ODDS
    if prepared.vector.size and (prediction.unfamiliar or is_doubtful):
        prediction = replace(prediction, vector=prepared.vector.copy())
    return reworded(prediction, prepared.example, example)


async def _out_of_scope(run: Run, example: Example, config: PredictConfig, prepared: Prepared) -> Prediction:
    """The guide's label for an unfamiliar input that no rule decides. It has no confidence."""
    label, unanswered = prepared.task.out_of_scope, prepared.unanswered(config.strategy.name)
    assert label is not None
    if written := [one for one in prepared.statements if not one.is_bare_name]:
        said = await _by_strategy(run, example, config, replace(prepared, statements=written))
        if said.by_rule or not said.probabilities:  # Without those, it could not be checked.
            return said
        unanswered = replace(unanswered, usage=said.usage)
    return replace(
        unanswered,
        label=label,
        reason="It is unlike every lesson." if config.reasons else None,
        notices=prepared.notices,
        parent=prepared.task.parents.get(label),
        decided_by="classifier",
    )


async def _by_strategy(run: Run, example: Example, config: PredictConfig, prepared: Prepared) -> Prediction:
    task, result = prepared.task, prepared.result
    may_rise = task.parents or any(not one.is_bare_name for one in prepared.statements)
    if result and not may_rise and result.highest_confidence < (config.min_confidence or 0):
        prepared = replace(prepared, prompter=None, reader=None)  # No reply could make it sure enough.
    prediction = await strategy_for(task, config.strategy).answer(run, prepared)
    prediction = replace(
        prediction,
        rules=tuple(rule for rule in prediction.guidance if rule in prepared.pinned_rules),
        notices=(*prepared.notices, *prediction.notices),
    )
    if isinstance(kind_of(task), GeneratedKind):
        return _abstaining_if_unsure(as_in_the_input(prediction, task, example), config, prepared)
    return _chosen(prediction, config, prepared)


def strategy_for(task: Task, strategy: Strategy) -> Strategy:
    """The form that a strategy takes on this kind of task."""
    if isinstance(strategy, ClassifierStrategy) and isinstance(kind_of(task), GeneratedKind):
        return Generating(strategy)
    return strategy


def can_answer(task: Task, strategy: Strategy) -> bool:
    return strategy.needs.model or kind_of(task).has_choices(task)


def applicable(task: Task, configs: Sequence[PredictConfig]) -> list[PredictConfig]:
    """Those that can answer the task. If none can they all stay, so that checking them says why."""
    return [config for config in configs if can_answer(task, config.strategy)] or list(configs)


def _chosen(prediction: Prediction, config: PredictConfig, prepared: Prepared) -> Prediction:
    """A chosen answer, under the guide's targets and parents and the caller's wishes."""
    task = prepared.task
    if kind_of(task).has_one_answer(task) and not (prepared.result and prepared.result.correction):
        prediction = _at_even_odds(prediction)
    prediction = _meeting_targets(prediction, prepared)
    if prediction.label in task.parents:
        prediction = replace(prediction, parent=task.parents[prediction.label])
    prediction = _abstaining_if_unsure(prediction, config, prepared)
    if config.reasons and not prediction.reason and prediction.label is not None:
        return replace(
            prediction, reason=_reason_from([*prediction.lessons, *prepared.lessons], prediction.label)
        )
    return prediction


def _at_even_odds(prediction: Prediction) -> Prediction:
    """With one label, nothing shows whether an input has it or belongs to one that was never taught."""
    doubted = replace(
        prediction,
        confidence=prediction.confidence and _EVEN_ODDS,
        probabilities=prediction.probabilities and dict.fromkeys(prediction.probabilities, _EVEN_ODDS),
    )
    return with_notice(doubted, "The task has only one label, so the answer says nothing. Teach it another.")


def _meeting_targets(prediction: Prediction, prepared: Prepared) -> Prediction:
    """The answer that the guide's targets ask for. Only the classifier's probabilities are fit for that."""
    task, result, probabilities = prepared.task, prepared.result, prediction.probabilities
    if not (task.targets and result and result.fit.classifier and probabilities):
        return prediction
    if result.correction or prediction.by_rule or prediction.label is None:
        return prediction
    thresholds = result.fit.info.thresholds.get(prediction.strategy, ())
    label = decide(task, thresholds, probabilities, prediction.label)
    if label == prediction.label:
        return prediction
    confidence = kind_of(task).confidence(label, probabilities)
    return replace(prediction, label=label, confidence=confidence, reason=None)


def _as_parent(prediction: Prediction, task: Task) -> Prediction | None:
    """The answer one level up, which is as likely as all the parent's labels together."""
    if prediction.label is None or not (task.parents and prediction.probabilities):
        return None
    parent = task.parents.get(prediction.label, prediction.label)
    siblings = [label for label in prediction.probabilities if task.parents.get(label, label) == parent]
    if len(siblings) < 2:
        return None
    confidence = min(sum(prediction.probabilities[label] for label in siblings), 1.0)
    broader = replace(prediction, label=parent, parent=parent, confidence=confidence, reason=None)
    return with_notice(broader, "Answered with a parent, being unsure between its labels.")


def _abstaining_if_unsure(prediction: Prediction, config: PredictConfig, prepared: Prepared) -> Prediction:
    name, target = config.strategy.name, config.target_accuracy
    fit = prepared.result.fit if prepared.result else None
    threshold = config.min_confidence or 0
    if fit and target and not (prepared.result and prepared.result.correction):
        threshold = max(threshold, fit.confidence_for(name, target))
    if prediction.status != "answered" or (prediction.confidence or 0) >= threshold:
        return prediction
    broader = _as_parent(prediction, prepared.task)
    # A parent's confidence was not among those that the target's threshold was fitted on.
    if broader and (broader.confidence or 0) >= max(threshold, target or 0):
        return broader
    abstained = replace(prediction, status="abstained", label=None, parent=None, fields=None, reason=None)
    return with_notice(abstained, fit.shortfall(name, target) if fit and target else None)


def _reason_from(nearest: Sequence[Lesson], label: LabelValue) -> str:
    for lesson in nearest:
        if lesson.options:
            shared = f"the choice of '{excerpt(lesson.label)}'"
        elif set(tags_of(lesson.label)) & set(tags_of(label)):
            shared = f"'{excerpt(as_text(lesson.input), 100)}'"
        else:
            continue
        return f"It is like the lesson with {shared}. {lesson.note or ''}".strip()
    return "The lessons as a whole point to it, though none of the nearest does."
