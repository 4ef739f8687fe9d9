"""Active learning: which lessons to critique, which labels to check, and which rows to label next."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mentee.example import Example, LabelValue
from mentee.learner.auto.fit import Fit
from mentee.learner.options import PredictConfig
from mentee.learner.predict import Predictor
from mentee.learner.prediction import Prediction
from mentee.learner.strategies import NO_LLM
from mentee.masking import masked
from mentee.memory import lessons, tasks
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.task import Task

_CLASSIFIER_ALONE = PredictConfig(NO_LLM)
_SHORTLIST = 3000
_NEIGHBOURS = 6


@dataclass(frozen=True)
class Suspect:
    """A lesson whose label the other lessons speak against.

    Attributes:
        lesson: The lesson, with the label that it has.
        likely_label: The label that the others point to.
        confidence: The probability of that label.
    """

    lesson: Lesson
    likely_label: LabelValue
    confidence: float

    def to_dict(self) -> dict[str, Any]:
        """The suspect as `mentee suspects --json` prints it."""
        return self.lesson.to_dict() | {"likely_label": self.likely_label, "confidence": self.confidence}


def most_instructive(candidates: Sequence[Lesson], fit: Fit, count: int) -> list[Lesson]:
    """The lessons on the border between two labels, from each label in turn.

    A lesson that the others settle teaches nothing, and one that they all speak against may be mislabelled.
    """
    margins = {score.key: abs(score.own - score.rival) for score in fit.info.left_out.rows()}
    by_margin = sorted(range(len(candidates)), key=lambda i: margins.get(candidates[i].key, 1.0))
    taken: Counter[object] = Counter()
    turns = {}
    for i in by_margin:
        group = None if candidates[i].options else candidates[i].label
        taken[group] += 1
        turns[i] = taken[group]
    chosen = sorted(by_margin, key=turns.__getitem__)[:count]
    return [candidates[i] for i in sorted(chosen)]


async def find_suspects(predictor: Predictor, limit: int) -> list[Suspect]:
    """The least likely labels first. A label that a person has corrected or confirmed is not doubted."""
    task = await predictor.check(_CLASSIFIER_ALONE)
    fit = await predictor.resources.fitter.current(Run(predictor.context.caller), task)
    doubted = [score for score in fit.info.left_out.rows() if score.rival > score.own]
    doubted.sort(key=lambda score: (score.own, score.key))
    found = await predictor.context.read(partial(lessons.by_keys, keys=[score.key for score in doubted]))
    suspects = [
        Suspect(found[score.key], score.rival_label, score.rival)
        for score in doubted
        if score.key in found and found[score.key].source == "file"
    ]
    return suspects[:limit]


async def suggest(predictor: Predictor, examples: Sequence[Example], limit: int) -> list[Prediction]:
    context, task = predictor.context, await predictor.check(_CLASSIFIER_ALONE)
    run = Run(context.caller)
    await predictor.resources.fitter.current(run, task)
    distinct = _distinct(task, examples)
    known = await context.read(partial(lessons.by_ids, task=task, ids=list(distinct)))
    waiting = [example for id, example in distinct.items() if id not in known]
    doubted: list[tuple[Prediction, Vectors]] = []
    with context.progress.track("Reading", len(waiting)) as advance:
        for batch in tasks.in_batches(waiting, 256):
            for example, row in zip(
                batch, await predictor.prepare(run, batch, _CLASSIFIER_ALONE), strict=True
            ):
                if not isinstance(row, CallError):
                    doubted.append((await predictor.answer(run, example, _CLASSIFIER_ALONE, row), row.vector))
                elif row.can_retry:
                    raise row
            doubted = heapq.nsmallest(
                max(_SHORTLIST, limit), doubted, key=lambda pair: pair[0].confidence or 0
            )
            advance(len(batch))
    if not doubted:
        return []
    confidence = [guess.confidence or 0 for guess, _ in doubted]
    vectors = np.stack([vector for _, vector in doubted])
    return [doubted[i][0] for i in _worth_labelling(confidence, vectors, limit)]


def _distinct(task: Task, examples: Sequence[Example]) -> dict[str, Example]:
    """The first example of each input, by the id that its lesson would have."""
    distinct: dict[str, Example] = {}
    for number, given in enumerate(examples, 1):
        example = task.match_fields(given)
        if not example.is_blank:
            numbered = replace(example, id=number) if example.id is None else example
            distinct.setdefault(masked(example, task.settings.mask).lesson_id, numbered)
    return distinct


def _worth_labelling(confidence: Sequence[float], vectors: Vectors, count: int) -> list[int]:
    """Rows that the classifier doubts, that are typical of many others, and that are unlike each other."""
    centre = vectors.mean(axis=0)
    by_chance = float(centre @ centre)
    similarity = np.clip((vectors @ vectors.T - by_chance) / max(1 - by_chance, 1e-3), 0, 1)
    density = np.sort(similarity, axis=1)[:, -_NEIGHBOURS:].mean(axis=1)
    worth = (1 - np.array(confidence)) * density + 1e-9
    chosen: list[int] = []
    for _ in range(min(count, len(worth))):
        best = int(worth.argmax())
        chosen.append(best)
        worth *= 1 - similarity[best] ** 2
        worth[chosen] = -1
    return chosen
