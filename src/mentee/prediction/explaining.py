"""Gives an answer the lessons that moved the classifier most, for it and against it."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mentee.classifier.influence import influences
from mentee.example import LabelValue, tags_of
from mentee.kinds.record import as_record
from mentee.memory import lessons
from mentee.memory.records import Lesson
from mentee.memory.store import TaskStore
from mentee.prediction.classified import ClassifierResult
from mentee.prediction.prediction import Influence, Prediction

_ON_EACH_SIDE, _CANDIDATES = 3, 200
_FAINTEST = 0.005

Picks = Sequence[tuple[ClassifierResult, LabelValue | None]]


async def explained(prediction: Prediction, picks: Picks, store: TaskStore | None) -> Prediction:
    """`picks` has the classifier's result and the label that was chosen, or one such pair for each field."""
    if store is None or prediction.decided_by == "correction":
        return prediction
    weights = await asyncio.to_thread(_weights, picks)
    strongest = heapq.nlargest(_CANDIDATES, weights, key=lambda id: abs(weights[id]))
    found = await store.read(lessons.by_ids, [id for id in strongest if abs(weights[id]) >= _FAINTEST])
    listed = [Influence(found[id], weights[id]) for id in strongest if id in found]
    pro = [one for one in listed if one.weight > 0 and any(_agreement(one.lesson, prediction))]
    con = [one for one in listed if one.weight < 0 and not all(_agreement(one.lesson, prediction))]
    return replace(prediction, influences=(*pro[:_ON_EACH_SIDE], *con[:_ON_EACH_SIDE]))


def _agreement(lesson: Lesson, answer: Prediction) -> list[bool]:
    """For each tag or chosen field, whether the lesson has it as the answer does.

    A ridge lets alike lessons offset each other, so a term's sign may be at odds with its lesson's label.
    That explains nothing.
    """
    if lesson.options:  # It has options of its own, so it may be on either side.
        return [True, False]
    if answer.fields:
        return [as_record(lesson.label)[name] == field.value for name, field in answer.fields.items()]
    own, given = set(tags_of(lesson.label)), set(tags_of(() if answer.label is None else answer.label))
    return [tag in own & given for tag in own | given] or [True]


def _weights(picks: Picks) -> dict[str, float]:
    weights: dict[str, float] = defaultdict(float)
    for result, label in picks:
        classifier, encoding = result.fit.classifier, result.encoding
        # Another process may have changed the labels since the fit.
        if classifier and label is not None and result.fit.info.labels == list(encoding.task.values):
            for id, weight in influences(
                classifier, result.question, result.scores, encoding.encode(label)
            ).items():
                weights[id] += weight
    return weights
