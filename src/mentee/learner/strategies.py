"""The ways of answering. Each says what it needs, answers an input, and estimates its calls."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from mentee.core.retrieval import Retrieved, Retriever, TaskView
from mentee.core.session import TaskContext
from mentee.errors import InputError
from mentee.example import Example
from mentee.kinds import KINDS
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.fitter import Fitter
from mentee.learner.auto.result import ClassifierResult, classify
from mentee.learner.prediction import Prediction
from mentee.learner.prompts import PUBLISHED, Prompter, PromptStyle, check_answerable
from mentee.memory import lessons
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected
from mentee.task import Task

log = logging.getLogger(__name__)


class Resources:
    """What strategies and training draw on for one task, kept from one input to the next."""

    def __init__(self, context: TaskContext) -> None:
        self.context = context
        self.retriever = Retriever(context)
        self.fitter = Fitter(context, self.retriever)
        self._prompters: dict[tuple[PromptStyle, bool], Prompter] = {}
        self._warnings: set[str] = set()

    async def prompter(self, view: TaskView, style: PromptStyle, pinned_only: bool = False) -> Prompter:
        """With `pinned_only`, the prompt holds only the rules that the user has written or pinned."""
        model = await self.context.model(view.task)
        earlier = self._prompters.get((style, pinned_only))
        if earlier and earlier.task is view.task:
            return earlier
        if style.guidance and not pinned_only and not view.rules:
            log.warning(
                "The task has no guidance, so %s goes without. 'mentee memory distil' makes it.", style.name
            )
        rules = view.pinned_rules if pinned_only else view.rules
        prompter = Prompter(self.context.templates, view.task, model, style, rules, earlier)
        self._prompters[style, pinned_only] = prompter
        return prompter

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

    async def prepare(
        self, resources: Resources, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        _check_inputs(retrieved)
        fit = await resources.fitter.cached(run, retrieved.view.task)
        if fit.classifier is None:
            raise Rejected("the task has no lessons to fit a classifier on")
        return await _classified(resources, run, retrieved, k, fit)

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        assert prepared.result
        example = prepared.example
        unanswered = Prediction(
            "answered",
            id=example.id,
            input=example.input,
            lessons=tuple(prepared.lessons),
            strategy=self.name,
            revision=prepared.task.revision,
        )
        return prepared.result.alone(unanswered)

    async def estimate(self, resources: Resources, view: TaskView, k: int) -> CallEstimate | None:
        return None


class AutoStrategy(ClassifierStrategy):
    """The classifier answers where it is sure. Elsewhere the model is asked too, if that has helped."""

    name = "auto"
    needs = Needs(lessons=True, critiques=True, classifier=True, trials=True)

    async def prepare(
        self, resources: Resources, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        _check_inputs(retrieved)
        view = retrieved.view
        fit = await resources.fitter.cached(run, view.task)
        model = await resources.context.model(view.task)
        if fit.info.model not in (None, model.spec):
            resources.warn_once(
                f"auto was fitted for {fit.info.model}, so this model gets the usual weights. "
                "'mentee learn' tries it."
            )
            fit = fit.for_untried_model()
        rows = await _classified(resources, run, retrieved, k, fit)
        for i, row in enumerate(rows):
            if row.result and row.result.wants_the_model:
                rows[i] = replace(row, prompter=await _prompter_of(resources, view, fit, reasons))
        return rows

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        prompter, result = prepared.prompter, prepared.result
        if prompter is None or result is None:
            return await super().answer(run, prepared)
        shown = prepared.lessons if prompter.style.lessons else ()
        said = await prompter.ask(run, prepared.example, shown, prepared.read_at)
        return replace(result.with_model(said), strategy=self.name)

    async def estimate(self, resources: Resources, view: TaskView, k: int) -> CallEstimate | None:
        task = view.task
        fit = await resources.fitter.stored(task) or Fit(task.key, task.index_epoch, task.revision)
        prompter = await _prompter_of(resources, view, fit, reasons=False)
        return CallEstimate(prompter, k if prompter.style.lessons else 0, fit.info.share_asked)


NO_LLM, AUTO = ClassifierStrategy(), AutoStrategy()
STRATEGIES: tuple[Strategy, ...] = (*map(PromptStrategy, PUBLISHED.values()), NO_LLM, AUTO)
DEFAULT_STRATEGY = AUTO.name


def strategy_named(name: str) -> Strategy:
    for strategy in STRATEGIES:
        if strategy.name.casefold() == str(name).strip().casefold():
            return strategy
    names = ", ".join(strategy.name for strategy in STRATEGIES)
    raise InputError(f"There is no strategy '{name}'. Choose from: {names}.")


def _rows(retrieved: Retrieved, k: int) -> list[Prepared]:
    rows = zip(retrieved.examples, retrieved.nearest, retrieved.vectors, strict=True)
    task = retrieved.view.task
    return [
        Prepared(task, example, nearest[:k], retrieved.read_at, vector) for example, nearest, vector in rows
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


async def _prompter_of(resources: Resources, view: TaskView, fit: Fit, reasons: bool) -> Prompter:
    """Distilled rules are left out: they come from every lesson, so no trial could judge them fairly."""
    style = replace(PUBLISHED[fit.info.policy.strategy], guidance=True, asks_for_reason=reasons)
    return await resources.prompter(view, style, pinned_only=True)
