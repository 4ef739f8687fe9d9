"""Finds the lessons that a person should check: those that other lessons, or a rule, speak against."""

from dataclasses import dataclass
from typing import Any

from mentee.example import LabelValue, Tag, tags_of
from mentee.kinds import choice_kind_of, kind_of
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run
from mentee.prediction.coverage import Sample
from mentee.prediction.engine import Engine
from mentee.prediction.fitter import Wait

_MAX_LESSONS_READ = 20_000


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
        """The suspect as `mentee memory suspects --json` prints it."""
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


@dataclass(frozen=True)
class Conflict:
    """A lesson that a person's own words may cover, though it has another label.

    Attributes:
        lesson: The lesson to review.
        rule: The written rule, or the new label with its description.
        label: The label that the rule asks for, if it names just one.
    """

    lesson: Lesson
    rule: str
    label: Tag | None

    def to_dict(self) -> dict[str, Any]:
        """The conflict as `mentee memory conflicts --json` prints it."""
        return {"rule": self.rule, "label": self.label, "lesson": self.lesson.to_dict()}


async def find_conflicts(engine: Engine, limit: int) -> list[Conflict]:
    """Up to `limit` for each rule and new label, the nearest first."""
    kind_of(await engine.store.task())  # The agent's memory is refused.
    run, view = Run(engine.context.caller), await engine.retriever.view()
    await engine.retriever.embed_missing(run)
    scopes = await engine.coverage.scopes(run, view)
    sample = await engine.store.read(Sample.of, _MAX_LESSONS_READ)
    conflicts = []
    for scope in scopes:
        target = scope.statement.mentions.target
        covered = [
            (scope.similarity(vector), lesson)
            for lesson, text, vector in zip(sample.lessons, sample.texts, sample.vectors, strict=True)
            if target not in tags_of(lesson.label) and scope.covers(text, vector)
        ]
        covered.sort(key=lambda pair: -pair[0])
        conflicts += [Conflict(lesson, scope.statement.text, target) for _, lesson in covered[:limit]]
    return conflicts
