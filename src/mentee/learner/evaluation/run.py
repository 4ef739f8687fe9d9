"""Runs strategies over labelled rows, or works out what that would cost."""

import logging
import math
from collections.abc import Iterable, Sequence

from mentee.core.retrieval import TaskView
from mentee.example import Example, LabelValue, label_text, tags_of
from mentee.learner import agreement, cost
from mentee.learner.evaluation.results import Evaluation, Outcome
from mentee.learner.evaluation.suggestibility import suggest_all
from mentee.learner.intake import check_fits
from mentee.learner.label_kinds import as_kind, score_of, with_median_last
from mentee.learner.predict import PredictConfig, Predictor
from mentee.learner.prompts import Prompter
from mentee.learner.reviewing import critic_for
from mentee.learner.strategies import NO_LLM
from mentee.learner.stream import PredictionStream
from mentee.masking import masked
from mentee.memory import lessons
from mentee.memory.records import Lesson, Task
from mentee.memory.teaching import group_by_lesson, label_in
from mentee.models.request import estimate_tokens
from mentee.usage import Usage
from mentee.util.text import counted, excerpt

log = logging.getLogger(__name__)


async def evaluate(
    predictor: Predictor,
    examples: Sequence[Example],
    methods: Sequence[PredictConfig],
    fresh: bool,
    suggestibility: bool,
) -> Evaluation:
    task = (await predictor.recall.view()).task
    check_fits(task, examples)
    examples, raters = _one_truth_each(task, as_kind(task, examples))
    ids = [masked(example, task.settings.mask).lesson_id for example in examples]
    learned = await predictor.bench.read(lambda connection: lessons.by_ids(connection, task, ids))
    in_memory = sum(id in learned for id in ids)
    _warn_about_rows(task, examples, in_memory)
    size = await predictor.bench.read(lambda connection: lessons.count(connection, task))
    if (
        size and (free := PredictConfig(NO_LLM, methods[0].k)) not in methods
    ):  # Nothing should lose to it unnoticed.
        methods = [*methods, free]
    rows = {}
    for method in methods:
        stream = PredictionStream(predictor, method, len(examples))
        outcomes: list[Outcome] = []
        try:
            await stream.open(method.strategy.name, keep_journal=True, fresh=fresh)
            async for prediction in stream.through(examples):
                outcomes.append(Outcome.of(prediction, label_in(task, examples[len(outcomes)])))
        finally:
            await stream.close(is_finished=len(outcomes) == len(examples))
        rows[method.strategy.name] = outcomes
    suggestions = (
        await suggest_all(predictor.bench, task, [masked(one, task.settings.mask) for one in examples], fresh)
        if suggestibility
        else []
    )
    scores = {*task.values, *(label_in(task, one) for one in examples)} if task.kind == "scale" else ()
    scale: dict[LabelValue | None, float] = {label: score_of(task, label) for label in scores}
    return Evaluation(rows, task.kind, in_memory, suggestions, examples, scale, raters)


def _one_truth_each(task: Task, examples: list[Example]) -> tuple[list[Example], agreement.Figures | None]:
    """On a scale, rows with one input are its raters, and the truth is their median."""
    if task.kind != "scale":
        return examples, None
    groups = list(group_by_lesson(examples).values())
    pairs = [
        (with_median_last(task, [*group[:at], *group[at + 1 :]])[-1].label, one.label)
        for group in groups
        for at, one in enumerate(group if len(group) > 1 else ())
    ]
    scored = [(score_of(task, rest or 0), score_of(task, own or 0)) for rest, own in pairs]
    medians = [with_median_last(task, group)[-1] for group in groups]
    return medians, agreement.of_scores(scored) if pairs else None


def _warn_about_rows(task: Task, examples: Sequence[Example], in_memory: int) -> None:
    if in_memory:
        log.warning(
            "%s of %s are also in memory, so the figures will flatter. Test on rows that were not learned.",
            f"{in_memory:,}",
            counted(len(examples), "test row"),
        )
    truths = (label_in(task, example) for example in examples if not example.options)
    if unknown := [truth for truth in truths if not all(map(task.label_for, tags_of(truth)))]:
        names = excerpt(", ".join(dict.fromkeys(map(label_text, unknown))), 100)
        log.warning(
            "The task has never seen the label of %s (%s), so they cannot be right.",
            counted(len(unknown), "row"),
            names,
        )


class AnswerEstimate:
    """Adds up what answering would cost. Typical lessons stand in for the nearest, which need embedding."""

    def __init__(self, predictor: Predictor, methods: Sequence[PredictConfig], suggestibility: bool) -> None:
        self._predictor, self._methods, self._suggestibility = predictor, methods, suggestibility

    async def open(self) -> None:
        bench = self._predictor.bench
        view = await self._predictor.recall.view()
        self._task = task = view.task
        self._asking = [
            await self._asking_of(method, view) for method in self._methods if method.strategy.model
        ]
        self._sample: list[Lesson] = await bench.read(lambda c: list(lessons.where(c, task, limit=1000)))
        self._critic = await critic_for(bench, task) if self._suggestibility else None
        self._embedder = (
            await bench.embedder(task) if any(one.lessons_wanted for one in self._methods) else None
        )

    async def _asking_of(self, method: PredictConfig, view: TaskView) -> tuple[Prompter, int, float]:
        """The prompter, the lessons in a prompt, and the share of rows that reach the model."""
        await self._predictor.check(method)
        fit = await self._predictor.fitter.stored(view.task) if method.strategy.classifier else None
        if not fit:
            return await self._predictor.prompter(view, method.strategy), method.lessons_wanted, 1
        prompter = await self._predictor.model_strategy(view, fit, method)
        return prompter, method.k if prompter.strategy.lessons else 0, fit.about.share_asked

    def total(self, examples: Iterable[Example]) -> Usage:
        usage, rows, tokens = Usage(), 0, 0
        for rows, example in enumerate(examples, 1):
            tokens += estimate_tokens(self._task.text_to_embed(example.input, example.options))
            for prompter, wanted, share in self._asking:
                count = min(wanted, len(self._sample))
                typical = [self._sample[(rows * count + at) % len(self._sample)] for at in range(count)]
                if not example.is_blank and math.ceil(rows * share) > math.ceil((rows - 1) * share):
                    usage += cost.answer_usage(prompter, example, typical)
            if self._critic:
                usage += cost.suggesting_usage(self._critic, example)
        return usage + cost.embedding_usage(self._embedder, rows, tokens) if self._embedder else usage
