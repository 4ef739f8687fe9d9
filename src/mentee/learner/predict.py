"""Gathers what the memory has for some inputs, and answers each by the chosen strategy."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

from mentee.core.embedding import LessonEmbedder
from mentee.core.indexing import keep_index_up
from mentee.core.retrieval import Retrieved, Retriever, TaskView
from mentee.core.session import Workbench
from mentee.errors import InputError
from mentee.example import Example, LabelValue, as_text, tags_of
from mentee.learner.answering import answer, check_answerable, failed
from mentee.learner.auto.deciding import ClassifierResult, opinions
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.fitter import Fitter
from mentee.learner.intake import refuse_advice
from mentee.learner.prediction import Prediction
from mentee.learner.prompts import Prompter
from mentee.learner.strategies import DEFAULT_K, DEFAULT_STRATEGY, Strategy, strategy_named, with_guidance
from mentee.memory import lessons
from mentee.memory.answering_journal import AnsweringJournal
from mentee.memory.memory import TaskMemory
from mentee.memory.records import Lesson, Task
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected
from mentee.util.text import excerpt

log = logging.getLogger(__name__)


class PredictOptions(TypedDict, total=False):
    strategy: str
    k: int
    min_confidence: float | None
    target_accuracy: float | None
    reasons: bool


@dataclass(frozen=True)
class PredictConfig:
    """A strategy, the number of lessons that it may show, and when it abstains."""

    strategy: Strategy
    k: int = DEFAULT_K
    min_confidence: float | None = None
    target_accuracy: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.k, int) and 0 <= self.k <= 1000):
            raise InputError("k, the number of lessons in a prompt, must be a whole number from 0 to 1,000.")
        for name in ("min_confidence", "target_accuracy"):
            if (share := getattr(self, name)) is not None and not (
                isinstance(share, int | float) and 0 <= share <= 1
            ):
                raise InputError(f"{name} must be a number from 0 to 1, such as 0.9.")
        if self.target_accuracy is not None and not self.strategy.classifier:
            raise InputError(
                "Only auto and no_llm know their accuracy. Use one of them, or a minimum confidence."
            )

    @classmethod
    def of(
        cls,
        strategy: str = DEFAULT_STRATEGY,
        k: int = DEFAULT_K,
        min_confidence: float | None = None,
        target_accuracy: float | None = None,
        reasons: bool = False,
    ) -> "PredictConfig":
        return cls(replace(strategy_named(strategy), with_reason=reasons), k, min_confidence, target_accuracy)

    @property
    def lessons_wanted(self) -> int:
        return max(self.k, self.strategy.classifier) if self.strategy.lessons else 0


class Prepared(NamedTuple):
    """All that the memory contributes to one answer."""

    task: Task
    example: Example
    """Masked."""
    prompter: Prompter | None
    lessons: list[Lesson]
    read_at: float
    vector: Vectors
    opinion: ClassifierResult | None = None


class Predictor:
    def __init__(self, bench: Workbench) -> None:
        self.bench, self.embedding = bench, LessonEmbedder(bench)
        self.recall, self.fitter = Retriever(bench, self.embedding), Fitter(bench, self.embedding)
        self.shared_journal: AnsweringJournal | None = None
        """If set, streams use it, and its owner submits their batches."""
        self._has_warned = False
        self._prompters: dict[tuple[Strategy, bool], Prompter] = {}

    async def finish(self) -> None:
        """What was begun in the background."""
        await self.fitter.finish()
        await self.recall.indexing.finish()

    async def prompter(self, view: TaskView, strategy: Strategy, for_auto: bool = False) -> Prompter:
        """`auto` shows only the rules that the user has written or pinned."""
        model = await self.bench.model(view.task)
        earlier = self._prompters.get((strategy, for_auto))
        if not (earlier and earlier.task is view.task):
            if strategy.guidance and not view.rules:
                log.warning(
                    "The task has no guidance, so %s goes without. 'mentee memory distil' makes it.",
                    strategy.name,
                )
            shown = (with_guidance(strategy), view.pinned_rules) if for_auto else (strategy, view.rules)
            self._prompters[strategy, for_auto] = Prompter(self.bench.templates, view.task, model, *shown)
            if earlier:
                self._prompters[strategy, for_auto].take_over(earlier)
        return self._prompters[strategy, for_auto]

    async def check(self, method: PredictConfig) -> Task:
        """Raises what would be wrong for every input."""
        refuse_advice(task := (await self.recall.view()).task)
        model = await self.bench.model(task) if method.strategy.model else None
        if method.min_confidence and not method.strategy.classifier and model and model.writes_json:
            raise InputError(
                f"{model.spec} gives no confidence with {method.strategy.name}. Use --strategy auto."
            )
        return task

    async def get_ready(self, method: PredictConfig) -> None:
        """Do once what each of several workers would otherwise do for itself."""
        task, run = await self.check(method), Run(self.bench.caller)
        if method.lessons_wanted and self.bench.database.is_writable:
            await self.embedding.embedder(run, task)
            await self.embedding.embed_missing(run)
            await keep_index_up(self.bench)
            if method.strategy.classifier:
                await self.fitter.settled(run, task)

    async def predict(self, example: Example, method: PredictConfig) -> Prediction:
        task = await self.check(method)
        if task.kind == "options" and not example.options:
            raise InputError(f"Each question of task '{task.name}' brings its own options. Give them too.")
        run = Run(self.bench.caller)
        (prepared,) = await self.prepare(run, [example], method)
        return await self.answer(run, example, method, prepared)

    async def prepare(
        self, run: Run, examples: Sequence[Example], method: PredictConfig
    ) -> list[Prepared | CallError]:
        run.stop.check()
        try:
            recalled = await self.recall.recall(run, examples, method.lessons_wanted)
            if method.strategy.classifier:
                return await self._with_opinions(run, method, recalled)
        except CallError as fault:
            if isinstance(fault, Rejected) and len(examples) > 1:  # One text must not fail its whole batch.
                half = len(examples) // 2
                first = await self.prepare(run, examples[:half], method)
                return first + await self.prepare(run, examples[half:], method)
            return [fault] * len(examples)
        task, prompter = recalled.view.task, await self.prompter(recalled.view, method.strategy)
        return [
            Prepared(task, example, prompter, nearest, recalled.read_at, vector)
            for example, nearest, vector in zip(
                recalled.examples, recalled.nearest, recalled.vectors, strict=True
            )
        ]

    async def answer(
        self, run: Run, example: Example, method: PredictConfig, found: Prepared | CallError
    ) -> Prediction:
        name = method.strategy.name
        if isinstance(found, CallError):
            return failed(example, name, found)
        opinion, least = found.opinion, method.min_confidence or 0
        if found.prompter and (opinion is None or opinion.wants_the_model):
            shown = found.lessons if found.prompter.strategy.lessons else ()
            prediction = await answer(run, found.prompter, found.example, shown, found.read_at)
            if opinion:
                prediction = replace(opinion.with_model(prediction), strategy=name)
        else:
            assert opinion
            blank = Prediction("answered", id=example.id, input=example.input, strategy=name)
            prediction = opinion.alone(
                replace(blank, lessons=tuple(found.lessons), revision=found.task.revision)
            )
        if opinion and method.target_accuracy:
            least = max(least, opinion.fit.confidence_for(name, method.target_accuracy))
        if prediction.status == "answered" and (prediction.confidence or 0) < least:
            notice = prediction.notice
            if opinion and method.target_accuracy:
                notice = notice or opinion.fit.shortfall(name, method.target_accuracy)
            prediction = replace(prediction, status="abstained", label=None, reason=None, notice=notice)
        elif method.strategy.with_reason and not prediction.reason:
            prediction = replace(prediction, reason=_reason_from(found.lessons, prediction))
        return prediction._unmasked(found.example, example)

    async def search(self, query: str, limit: int, label: LabelValue | None = None) -> list[Lesson]:
        """Lessons that hold the query's words, then those nearest to it in meaning."""
        memory = TaskMemory(self.bench.database, self.bench.task_name)
        found = await asyncio.to_thread(memory.lessons, words=query, label=label, limit=limit)
        if len(found) < limit:
            recalled = await self.recall.recall(Run(self.bench.caller), [Example(query)], limit)
            task = recalled.view.task
            found += [
                one for one in recalled.nearest[0] if label is None or task.spelt(label) in tags_of(one.label)
            ]
        return list({lesson.id: lesson for lesson in found}.values())[:limit]

    async def model_strategy(self, view: TaskView, fit: Fit, method: PredictConfig) -> Prompter:
        strategy = replace(strategy_named(fit.about.policy.strategy), with_reason=method.strategy.with_reason)
        return await self.prompter(view, strategy, for_auto=True)

    async def _with_opinions(
        self, run: Run, method: PredictConfig, recalled: Retrieved
    ) -> list[Prepared | CallError]:
        task, examples = recalled.view.task, recalled.examples
        for example in examples:
            check_answerable(task, example)
            if example.options and task.kind != "options":
                raise Rejected("the task has a fixed set of labels, so its questions take no options")
        fit = await self.fitter.cached(run, task)
        if not (fit.classifier or method.strategy.model):
            return [Rejected("the task has no lessons to fit a classifier on")] * len(examples)
        if method.strategy.model and fit.about.model not in (None, (await self.bench.model(task)).spec):
            if not self._has_warned:
                log.warning(
                    "auto was fitted for %s, so this model gets the usual weights. 'mentee learn' tries it.",
                    fit.about.model,
                )
            fit, self._has_warned = fit.for_untried_model(), True
        ids = [example.lesson_id for example in examples]
        corrections = await self.bench.read(lambda connection: lessons.corrected(connection, task, ids))
        questions = await self.fitter.questions(run, task, examples, recalled.vectors)
        held = await opinions(fit, task, examples, questions, corrections)
        prompter = await self.model_strategy(recalled.view, fit, method) if method.strategy.model else None
        return [
            Prepared(task, example, prompter, nearest[: method.k], recalled.read_at, vector, opinion)
            for example, nearest, vector, opinion in zip(
                examples, recalled.nearest, recalled.vectors, held, strict=True
            )
        ]


def _reason_from(nearest: Sequence[Lesson], prediction: Prediction) -> str | None:
    """For an answer that the model did not give, or gave no reason for."""
    if prediction.label is None:
        return None
    for lesson in (*prediction.lessons, *nearest):
        if lesson.options or set(tags_of(lesson.label)) & set(tags_of(prediction.label)):
            alike = (
                f"the choice of '{excerpt(lesson.label)}'"
                if lesson.options
                else f"'{excerpt(as_text(lesson.input), 100)}'"
            )
            return f"It is like the lesson with {alike}. {lesson.note or ''}".strip()
    return "The lessons as a whole point to it, though none of the nearest does."
