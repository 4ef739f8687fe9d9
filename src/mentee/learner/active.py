"""Active learning: which lessons to critique, and which labels to check."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mentee.example import LabelValue
from mentee.learner.auto.fit import Fit
from mentee.learner.generating import refuse_generated
from mentee.learner.options import PredictConfig
from mentee.learner.predict import Predictor
from mentee.learner.strategies import NO_LLM
from mentee.memory import lessons
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run

_CLASSIFIER_ALONE = PredictConfig(NO_LLM)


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
    refuse_generated(await predictor.context.task(), "Finding wrong labels")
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
