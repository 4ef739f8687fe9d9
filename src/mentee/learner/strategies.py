"""The ways of answering. Each says what it needs, answers an input, and estimates its calls."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from mentee.core.retrieval import Retrieved, Retriever, TaskView
from mentee.core.session import TaskContext
from mentee.errors import InputError
from mentee.example import Example
from mentee.kinds import KINDS
from mentee.learner.auto.coverage import SHARE_ASKED, Coverage, Scope, statements_of
from mentee.learner.auto.field_fits import FieldFitter
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.fitter import Fitter
from mentee.learner.auto.policy import MODEL_DECIDES
from mentee.learner.auto.probe import MAX_LESSONS_FOR_AUTO, StateReader
from mentee.learner.auto.result import ClassifierResult, classify
from mentee.learner.prediction import Prediction, failed
from mentee.learner.prompts import PUBLISHED, ZERO_SHOT, Prompter, PromptStyle, check_answerable
from mentee.memory import lessons
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected
from mentee.models.local import DEFAULT_MODEL
from mentee.task import Task
from mentee.usage import Usage
from mentee.util.wording import argument, worded

log = logging.getLogger(__name__)

_NO_LESSONS = "the task has no lessons to fit a classifier on"


class Resources:
    """What strategies and training draw on for one task, kept from one input to the next."""

    def __init__(self, context: TaskContext) -> None:
        self.context = context
        self.retriever = Retriever(context)
        self.fitter = Fitter(context, self.retriever)
        self.field_fitter = FieldFitter(context)
        self.coverage = Coverage(context, self.retriever)
        self._prompters: dict[tuple[PromptStyle, bool], Prompter] = {}
        self._reader: StateReader | None = None
        self._warnings: set[str] = set()

    async def prompter(self, view: TaskView, style: PromptStyle, for_auto: bool = False) -> Prompter:
        """`auto` always shows the pinned rules, and of the distilled ones only those that have helped."""
        model = await self.context.model(view.task)
        earlier = self._prompters.get((style, for_auto))
        if earlier and earlier.task is view.task:
            return earlier
        if style.guidance and not for_auto and not view.rules:
            log.warning(
                "The task has no guidance, so %s goes without. %s makes it.",
                style.name,
                worded("distil()", "'mentee memory distil'"),
            )
        shown, rules = style, view.rules
        if for_auto:
            shown = replace(style, guidance=True)
            rules = (*view.pinned_rules, *(view.helpful_rules if style.guidance else ()))
        prompter = Prompter(self.context.templates, view.task, model, shown, rules, earlier)
        self._prompters[style, for_auto] = prompter
        return prompter

    async def state_reader(self, task: Task) -> StateReader | None:
        """None if the task has no model that gives hidden states."""
        if self._reader is None or self._reader.task is not task:
            model = await self.context.probe_model(task)
            self._reader = StateReader(self.context, task, model) if model else None
            if task.settings.probe and not model:
                self.warn_once(
                    f"The task's probe, {task.settings.probe}, is not on this machine, so it goes without. "
                    f"To download it, learn with {argument('probe', task.settings.probe)}."
                )
        return self._reader

    async def state_reader_for_auto(self, task: Task) -> StateReader | None:
        reader = await self.state_reader(task) if has_choices(task) else None
        if reader is None:
            return None
        size = await self.context.read(partial(lessons.count, task=task))
        return reader if 1 < size <= MAX_LESSONS_FOR_AUTO else None

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)

    async def finish(self) -> None:
        """Wait for what was begun in the background."""
        await self.fitter.finish()
        await self.retriever.finish()


@dataclass(frozen=True)
class Needs:
    """What must be there before a strategy can answer."""

    model: bool = True
    lessons: bool = False
    critiques: bool = False
    guidance: bool = False
    classifier: bool = False
    trials: bool = False
    probe: bool = False


@dataclass(frozen=True)
class Prepared:
    """All that the memory contributes to one answer."""

    task: Task
    example: Example
    """The input, with the task's field names and masks."""
    lessons: list[Lesson]
    read_at: float
    vector: Vectors
    prompter: Prompter | None = None
    """None if the model is not to be asked."""
    result: ClassifierResult | None = None
    reader: StateReader | None = None
    """None if the input is not to be probed."""
    scopes: Sequence[Scope] = ()
    """Those of the written rules and new labels that may cover the input."""
    pinned_rules: Sequence[str] = ()


@dataclass(frozen=True)
class CallEstimate:
    prompter: Prompter
    lessons: int
    """How many each prompt holds."""
    share_asked: float = 1.0
    """The share of inputs that reach the model."""


class Strategy(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def needs(self) -> Needs: ...

    async def warm_up(self, resources: Resources, run: Run, task: Task) -> None:
        """Do the slow work that is due before many inputs, so that all of them are answered alike."""

    async def prepare(
        self, resources: Resources, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        """Do the work that is cheaper for a batch of inputs together. Raises a `CallError` for them all."""

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        """Answer one of the batch."""

    async def estimate(self, resources: Resources, view: TaskView, k: int) -> CallEstimate | None:
        """The calls that answering takes, found without making any. None if it takes none."""


@dataclass(frozen=True)
class PromptStrategy(Strategy):
    """The model answers every input. The five published strategies differ only in its prompt."""

    style: PromptStyle

    @property
    def name(self) -> str:
        return self.style.name

    @property
    def needs(self) -> Needs:
        style = self.style
        uses_critiques = bool(style.reasons) or style.guidance
        return Needs(lessons=style.lessons, critiques=uses_critiques, guidance=style.guidance)

    async def warm_up(self, resources: Resources, run: Run, task: Task) -> None:
        """There is none: a prompt is built from the memory as it is at that moment."""

    async def prepare(
        self, resources: Resources, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        prompter = await resources.prompter(retrieved.view, replace(self.style, asks_for_reason=reasons))
        return [replace(row, prompter=prompter) for row in _rows(retrieved, k)]

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        assert prepared.prompter
        return await prepared.prompter.ask(run, prepared.example, prepared.lessons, prepared.read_at)

    async def estimate(self, resources: Resources, view: TaskView, k: int) -> CallEstimate | None:
        return CallEstimate(await resources.prompter(view, self.style), k if self.style.lessons else 0)


class ClassifierStrategy(Strategy):
    """The classifier answers alone."""

    name = "no_llm"
    needs = Needs(model=False, lessons=True, classifier=True)

    async def warm_up(self, resources: Resources, run: Run, task: Task) -> None:
        await resources.fitter.fresh(run, task)

    async def prepare(
        self, resources: Resources, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        _check_inputs(retrieved)
        fit = await resources.fitter.cached(run, retrieved.view.task)
        if fit.classifier is None:
            raise Rejected(_NO_LESSONS)
        self._warn_of_rules(resources, retrieved.view)
        return await _classified(resources, run, retrieved, k, fit)

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        """The classifier, then the probe if there is a reader, then the model if there is a prompter."""
        example, result, prompter, usage = prepared.example, prepared.result, prepared.prompter, Usage()
        assert result
        if prepared.reader:
            try:
                state, usage = await prepared.reader.read(run, example)
            except CallError as error:
                return failed(example, self.name, error)
            result = await asyncio.to_thread(result.with_state, state)
        if prompter and (prepared.scopes or result.wants_the_model):
            shown = prepared.lessons if prompter.style.lessons else ()
            said = _joined(result, await prompter.ask(run, example, shown, prepared.read_at), prepared.scopes)
            return replace(said, strategy=self.name, usage=usage + said.usage)
        unanswered = Prediction(
            "answered",
            id=example.id,
            input=example.input,
            lessons=tuple(prepared.lessons),
            strategy=self.name,
            revision=prepared.task.revision,
            usage=usage,
        )
        return result.alone(unanswered)

    async def estimate(self, resources: Resources, view: TaskView, k: int) -> CallEstimate | None:
        return None

    def _warn_of_rules(self, resources: Resources, view: TaskView) -> None:
        if view.pinned_rules:
            resources.warn_once(
                f"{self.name} cannot follow written rules, since it goes by the lessons alone. "
                f"{argument('strategy', 'auto')} follows them."
            )


class ProbeStrategy(ClassifierStrategy):
    """The classifier also reads the embedded model's hidden state for every input. No text is written."""

    name = "probe"
    needs = Needs(model=False, lessons=True, classifier=True, probe=True)

    async def warm_up(self, resources: Resources, run: Run, task: Task) -> None:
        await resources.fitter.with_probe(run, await require_state_reader(resources, task))

    async def prepare(
        self, resources: Resources, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        _check_inputs(retrieved)
        reader = await require_state_reader(resources, retrieved.view.task)
        fit = await resources.fitter.cached(run, reader.task)
        if not _can_probe(fit, reader):
            fit = await resources.fitter.with_probe(run, reader)
        if fit.classifier is None:
            raise Rejected(_NO_LESSONS)
        self._warn_of_rules(resources, retrieved.view)
        rows = await _classified(resources, run, retrieved, k, fit)
        if not _can_probe(fit, reader):  # Another process has changed the labels in the meantime.
            return rows
        return [row if row.result and row.result.correction else replace(row, reader=reader) for row in rows]

    async def estimate(self, resources: Resources, view: TaskView, k: int) -> CallEstimate | None:
        reader = await require_state_reader(resources, view.task)
        return CallEstimate(Prompter(resources.context.templates, view.task, reader.model), lessons=0)


class AutoStrategy(ClassifierStrategy):
    """The classifier answers where it is sure. Elsewhere the probe and the model join in, if they help."""

    name = "auto"
    needs = Needs(lessons=True, critiques=True, classifier=True, trials=True)

    async def warm_up(self, resources: Resources, run: Run, task: Task) -> None:
        reader = await resources.state_reader_for_auto(task)
        if reader:
            await resources.fitter.with_probe(run, reader)
        else:
            await resources.fitter.fresh(run, task)

    async def prepare(
        self, resources: Resources, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        _check_inputs(retrieved)
        view = retrieved.view
        reader = await resources.state_reader_for_auto(view.task)
        fit = await resources.fitter.cached(run, view.task)
        if reader and not _can_probe(fit, reader):  # Reading every lesson again must not hold up an answer.
            resources.fitter.probe_soon(reader)
        probes = reader is not None and _can_probe(fit, reader) and fit.info.share_probed > 0
        model = await resources.context.model(view.task)
        if fit.info.model not in (None, model.spec):
            resources.warn_once(
                f"auto was fitted for {fit.info.model}, so this model gets the usual weights. "
                + worded("learn() tries it.", "'mentee learn' tries it.")
            )
            fit = fit.for_untried_model()
        elif fit.info.probed and reader is None:  # Its policy counted on a probe that is not to be had.
            fit = fit.for_untried_model()
        rows = await _classified(resources, run, retrieved, k, fit)
        scopes = await resources.coverage.scopes(run, view) if fit.classifier else []
        for i, row in enumerate(rows):
            assert row.result
            covering = _covering(scopes, row)
            row_reader = reader if probes and row.result.wants_the_probe else None
            if covering or row_reader or row.result.wants_the_model:
                # A small model would copy the very lessons that the rule overrules.
                is_overruled = any(not scope.is_taught for scope in covering)
                style = ZERO_SHOT if is_overruled else PUBLISHED[fit.info.policy.strategy]
                prompter = await resources.prompter(
                    view, replace(style, asks_for_reason=reasons), for_auto=True
                )
                rows[i] = replace(row, reader=row_reader, prompter=prompter, scopes=covering)
        return rows

    async def estimate(self, resources: Resources, view: TaskView, k: int) -> CallEstimate | None:
        task = view.task
        fit = await resources.fitter.stored(task) or Fit(task.key, task.index_epoch, task.revision)
        if fit.info.probed and not await resources.state_reader_for_auto(task):
            fit = fit.for_untried_model().changed(share_asked=1.0)
        prompter = await resources.prompter(view, PUBLISHED[fit.info.policy.strategy], for_auto=True)
        share_asked = fit.info.share_asked
        if await resources.context.read(partial(statements_of, view)):
            share_asked += SHARE_ASKED * (1 - share_asked)
        return CallEstimate(prompter, k if prompter.style.lessons else 0, share_asked)


NO_LLM, PROBE, AUTO = ClassifierStrategy(), ProbeStrategy(), AutoStrategy()
STRATEGIES: tuple[Strategy, ...] = (*map(PromptStrategy, PUBLISHED.values()), NO_LLM, PROBE, AUTO)
DEFAULT_STRATEGY = AUTO.name


def has_choices(task: Task) -> bool:
    """Whether any part of an answer is chosen among known ones, as a classifier needs."""
    return not KINDS[task.kind].is_generated or any(field.choices for field in task.fields)


def strategy_named(name: str) -> Strategy:
    for strategy in STRATEGIES:
        if strategy.name.casefold() == str(name).strip().casefold():
            return strategy
    names = ", ".join(strategy.name for strategy in STRATEGIES)
    raise InputError(f"There is no strategy '{name}'. Choose from: {names}.")


async def require_state_reader(resources: Resources, task: Task) -> StateReader:
    reader = await resources.state_reader(task)
    if reader is None:
        raise InputError(
            f"The probe reads the hidden state of an embedded model such as {DEFAULT_MODEL}, and task "
            f"'{task.name}' has none. To add one beside its model, learn with {argument('probe', 'local')}."
        )
    return reader


def _can_probe(fit: Fit, reader: StateReader) -> bool:
    """A probe that lacks only the newest lessons will do. One made under another prompt will not."""
    return fit.info.probe_basis == reader.basis and fit.info.labels == list(reader.task.values)


def _rows(retrieved: Retrieved, k: int) -> list[Prepared]:
    rows = zip(retrieved.examples, retrieved.nearest, retrieved.vectors, strict=True)
    task, rules = retrieved.view.task, retrieved.view.pinned_rules
    return [
        Prepared(task, example, nearest[:k], retrieved.read_at, vector, pinned_rules=rules)
        for example, nearest, vector in rows
    ]


def _check_inputs(retrieved: Retrieved) -> None:
    task = retrieved.view.task
    for example in retrieved.examples:
        check_answerable(task, example)
        if example.options and not KINDS[task.kind].has_options:
            raise Rejected("the task has a fixed set of labels, so its questions take no options")


async def _classified(
    resources: Resources, run: Run, retrieved: Retrieved, k: int, fit: Fit
) -> list[Prepared]:
    task, examples = retrieved.view.task, retrieved.examples
    ids: Sequence[str] = [example.lesson_id for example in examples]
    corrections = await resources.context.read(lambda connection: lessons.corrected(connection, task, ids))
    questions = await resources.fitter.questions(run, task, examples, retrieved.vectors)
    results = await classify(fit, task, examples, questions, corrections)
    return [replace(row, result=result) for row, result in zip(_rows(retrieved, k), results, strict=True)]


def _covering(scopes: Sequence[Scope], row: Prepared) -> list[Scope]:
    """A correction of this very input outranks any rule."""
    if not scopes or (row.result and row.result.correction):
        return []
    text = row.task.text_to_embed(row.example.input, row.example.options)
    return [scope for scope in scopes if scope.covers(text, row.vector)]


def _joined(result: ClassifierResult, said: Prediction, scopes: Sequence[Scope]) -> Prediction:
    """Where the model and the classifier differ on the label of a rule that may apply, the model decides."""
    if not scopes or said.label is None:
        return result.with_model(said)
    alone = result.alone(replace(said, reason=None))
    assert alone.label is not None
    if any(scope.decides_between(said.label, alone.label) for scope in scopes):
        return replace(result, fit=result.fit.changed(policy=MODEL_DECIDES)).with_model(said)
    is_overruled = any(not scope.is_taught for scope in scopes)
    return alone if is_overruled and alone.label != said.label else result.with_model(said)
