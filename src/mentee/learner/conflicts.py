"""Finds the lessons that a written rule or a new label may contradict."""

from dataclasses import dataclass

from mentee.example import Tag, tags_of
from mentee.kinds import kind_of
from mentee.learner.auto.coverage import Sample
from mentee.learner.engine import Engine
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run

_MAX_LESSONS_READ = 20_000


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
