"""Gathers what the memory has for some inputs, has the strategy answer each, and abstains where asked."""

from collections.abc import Sequence
from dataclasses import replace

from mentee.errors import InputError
from mentee.example import Example, as_text, tags_of
from mentee.kinds import KINDS
from mentee.learner.auto.thresholds import decide
from mentee.learner.generating import as_in_the_input, check_can_generate, strategy_for
from mentee.learner.options import PredictConfig
from mentee.learner.prediction import Prediction, failed, reworded
from mentee.learner.strategies import Prepared, Resources, require_state_reader
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.task import Task
from mentee.util.text import excerpt
from mentee.util.wording import argument, worded

_EVEN_ODDS = 0.5


class Predictor:
    def __init__(self, resources: Resources) -> None:
        self.resources, self.context = resources, resources.context

    async def predict(self, example: Example, config: PredictConfig) -> Prediction:
        task = await self.check(config)
        if KINDS[task.kind].has_options and not example.options:
            raise InputError(f"Each question of task '{task.name}' brings its own options. Give them too.")
        task.match_fields(example)
        run = Run(self.context.caller)
        (prepared,) = await self.prepare(run, [example], config)
        return await self.answer(run, example, config, prepared)

    async def check(self, config: PredictConfig) -> Task:
        """Raise what would be wrong for every input."""
        task, strategy = (await self.resources.retriever.view()).task, config.strategy
        refuse_advice(task)
        if KINDS[task.kind].has_fixed_labels and not task.labels:
            raise InputError(
                f"Task '{task.name}' has no labels yet. Learn some labelled examples, or a "
                f"{argument('guide')} that lists the labels."
            )
        if KINDS[task.kind].is_generated:
            check_can_generate(task, config)
        if strategy.needs.probe:
            await require_state_reader(self.resources, task)
        if strategy.needs.model:
            model = await self.context.model(task)
            if config.min_confidence and not (strategy.needs.classifier or model.gives_probabilities):
                raise InputError(
                    f"{model.spec} gives no confidence with {strategy.name}. "
                    f"Use {argument('strategy', 'auto')}."
                )
        return task

    async def warm_up(self, config: PredictConfig) -> None:
        """Do once what each of several workers would otherwise do for itself."""
        task, run, retriever = await self.check(config), Run(self.context.caller), self.resources.retriever
        if config.lessons_wanted and self.context.database.is_writable:
            await retriever.embedder(run, task)
            await retriever.embed_missing(run)
            await retriever.update_index()
            await strategy_for(task, config.strategy).warm_up(self.resources, run, task)

    async def prepare(
        self, run: Run, examples: Sequence[Example], config: PredictConfig
    ) -> Sequence[Prepared | CallError]:
        """The first half of answering, for a batch of inputs."""
        run.stop.check()
        try:
            retrieved = await self.resources.retriever.retrieve(run, examples, config.lessons_wanted)
            strategy = strategy_for(retrieved.view.task, config.strategy)
            if self.context.snapshot:  # Its answers must not depend on how far some background work has got.
                await strategy.warm_up(self.resources, run, retrieved.view.task)
            return await strategy.prepare(self.resources, run, retrieved, config.k, config.reasons)
        except CallError as error:
            if not error.failure.is_about_input or len(examples) == 1:
                return [error] * len(examples)
        half = len(examples) // 2  # One input must not fail its whole batch.
        first = await self.prepare(run, examples[:half], config)
        return [*first, *await self.prepare(run, examples[half:], config)]

    async def answer(
        self, run: Run, example: Example, config: PredictConfig, prepared: Prepared | CallError
    ) -> Prediction:
        """The second half, for one input."""
        if isinstance(prepared, CallError):
            return failed(example, config.strategy.name, prepared)
        prediction = await strategy_for(prepared.task, config.strategy).answer(run, prepared)
        shown = tuple(rule for rule in prediction.guidance if rule in prepared.pinned_rules)
        prediction = replace(prediction, rules=shown) if shown else prediction
        if KINDS[prepared.task.kind].is_generated:
            prediction = as_in_the_input(prediction, prepared.task, example)
        if has_only_one_label(prepared.task) and not (prepared.result and prepared.result.correction):
            prediction = _at_even_odds(prediction)
        prediction = _meeting_targets(prediction, prepared)
        if prediction.label in prepared.task.parents:
            prediction = replace(prediction, parent=prepared.task.parents[prediction.label])
        prediction = _abstaining_if_unsure(prediction, config, prepared)
        if config.reasons and not (prediction.reason or KINDS[prepared.task.kind].is_generated):
            prediction = replace(prediction, reason=_reason_from(prepared.lessons, prediction))
        return reworded(prediction, prepared.example, example)


def has_only_one_label(task: Task) -> bool:
    return len(task.labels) == 1 and not KINDS[task.kind].has_several_labels


def refuse_advice(task: Task) -> None:
    if KINDS[task.kind].holds_advice:
        agent = worded("Agent", "'mentee agent'")
        raise InputError(
            f"Task '{task.name}' holds the agent's advice. Use {agent}, or another {argument('task')}."
        )


def _at_even_odds(prediction: Prediction) -> Prediction:
    """With one label, nothing shows whether an input has it or belongs to one that was never taught."""
    notice = "The task has only one label, so the answer says nothing. Teach it another."
    return replace(
        prediction,
        confidence=prediction.confidence and _EVEN_ODDS,
        probabilities=prediction.probabilities and dict.fromkeys(prediction.probabilities, _EVEN_ODDS),
        notice=f"{prediction.notice or ''} {notice}".strip(),
    )


def _meeting_targets(prediction: Prediction, prepared: Prepared) -> Prediction:
    """Only the classifier's probabilities are calibrated, so a bare answer of the model stays as it is."""
    task, result, probabilities = prepared.task, prepared.result, prediction.probabilities
    if not (task.targets and result and result.fit.classifier and probabilities):
        return prediction
    if result.correction or prediction.label is None:
        return prediction
    thresholds = result.fit.info.thresholds.get(prediction.strategy, ())
    label = decide(task, thresholds, probabilities, prediction.label)
    if label == prediction.label:
        return prediction
    confidence = KINDS[task.kind].confidence(label, probabilities)
    return replace(prediction, label=label, confidence=confidence, reason=None)


def _as_parent(prediction: Prediction, task: Task) -> Prediction | None:
    """The answer one level up, which is as likely as all the parent's labels together."""
    if prediction.label is None or not (task.parents and prediction.probabilities):
        return None
    parent = task.parents.get(prediction.label, prediction.label)
    siblings = [label for label in prediction.probabilities if task.parents.get(label, label) == parent]
    if len(siblings) < 2:
        return None
    return replace(
        prediction,
        label=parent,
        parent=parent,
        confidence=min(sum(prediction.probabilities[label] for label in siblings), 1.0),
        reason=None,
        notice="Answered with a parent, being unsure between its labels.",
    )


def _abstaining_if_unsure(prediction: Prediction, config: PredictConfig, prepared: Prepared) -> Prediction:
    name, target = config.strategy.name, config.target_accuracy
    fit = prepared.result.fit if prepared.result else None
    threshold = config.min_confidence or 0
    if fit and target:
        threshold = max(threshold, fit.confidence_for(name, target))
    if prediction.status != "answered" or (prediction.confidence or 0) >= threshold:
        return prediction
    broader = _as_parent(prediction, prepared.task)
    # A parent's confidence was not among those that the target's threshold was fitted on.
    if broader and (broader.confidence or 0) >= max(threshold, target or 0):
        return broader
    notice = prediction.notice
    if fit and target and not notice:
        notice = fit.shortfall(name, target)
    return replace(
        prediction, status="abstained", label=None, parent=None, fields=None, reason=None, notice=notice
    )


def _reason_from(nearest: Sequence[Lesson], prediction: Prediction) -> str | None:
    """For an answer that the model did not give, or gave no reason for."""
    if prediction.label is None:
        return None
    for lesson in (*prediction.lessons, *nearest):
        if lesson.options:
            shared = f"the choice of '{excerpt(lesson.label)}'"
        elif set(tags_of(lesson.label)) & set(tags_of(prediction.label)):
            shared = f"'{excerpt(as_text(lesson.input), 100)}'"
        else:
            continue
        return f"It is like the lesson with {shared}. {lesson.note or ''}".strip()
    return "The lessons as a whole point to it, though none of the nearest does."
