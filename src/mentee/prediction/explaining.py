"""Gives an answer the lessons that moved the classifier most, for it and against it."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mentee.classifier.influence import influences
from mentee.example import LabelValue
from mentee.memory import lessons
from mentee.memory.store import TaskStore
from mentee.prediction.classified import ClassifierResult
from mentee.prediction.prediction import Influence, Prediction

_ON_EACH_SIDE = 3
_FAINTEST = 0.005

Picks = Sequence[tuple[ClassifierResult, LabelValue | None]]


async def explained(prediction: Prediction, picks: Picks, store: TaskStore | None) -> Prediction:
    """`picks` has the classifier's result and the label that was chosen, or one such pair for each field."""
    if store is None or prediction.decided_by == "correction":
        return prediction
    weights = await asyncio.to_thread(_weights, picks)
    strongest = [
        id
        for sign in (1, -1)
        for id in heapq.nlargest(_ON_EACH_SIDE, weights, key=lambda id: sign * weights[id])
        if sign * weights[id] >= _FAINTEST
    ]
    found = await store.read(lessons.by_ids, strongest)
    return replace(
        prediction, influences=tuple(Influence(found[id], weights[id]) for id in strongest if id in found)
    )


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
