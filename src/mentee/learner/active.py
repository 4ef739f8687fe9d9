"""Active learning: which lessons to critique, and which labels to check."""

from dataclasses import dataclass
from typing import Any

from mentee.example import LabelValue
from mentee.kinds import choice_kind_of
from mentee.learner.auto.fitter import Wait
from mentee.learner.engine import Engine
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run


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


async def find_suspects(engine: Engine, limit: int) -> list[Suspect]:
    """The least likely labels first. A label that a person has corrected or confirmed is not doubted."""
    task = await engine.store.task()
    choice_kind_of(task, "Finding wrong labels").check_ready(task)
    fit = await engine.fitter.get(Run(engine.context.caller), task, Wait.ALWAYS)
    doubted = [score for score in fit.info.left_out.rows() if score.rival > score.own]
    doubted.sort(key=lambda score: (score.own, score.key))
    found = await engine.store.lessons(score.key for score in doubted)
    suspects = [
        Suspect(found[score.key], score.rival_label, score.rival)
        for score in doubted
        if score.key in found and found[score.key].source == "file"
    ]
    return suspects[:limit]
