"""Finds the lessons that a person should check: those that other lessons, or a rule, speak against."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mentee.example import LabelValue, Tag, tags_of
from mentee.kinds import choice_kind_of, kind_of
from mentee.memory import lessons
from mentee.memory.guidance.statements import Statement
from mentee.memory.records import Lesson
from mentee.messages import notify
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.prediction.engine import Engine
from mentee.prediction.fitter import Wait
from mentee.task import Task
from mentee.util.text import stems_of

_MAX_LESSONS_READ = 20_000
_NEAR = 0.15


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
        label: The label that the rule asks for, if it plainly asks for one.
    """

    lesson: Lesson
    rule: str
    label: Tag | None

    def to_dict(self) -> dict[str, Any]:
        """The conflict as `mentee memory conflicts --json` prints it."""
        return {"rule": self.rule, "label": self.label, "lesson": self.lesson.to_dict()}


async def find_conflicts(engine: Engine) -> list[list[Conflict]]:
    """For each rule and new label, the lessons that are near it or share a word, the nearest first."""
    task = await engine.store.task()
    kind_of(task)  # The agent's memory is refused.
    run, statements = (
        Run(engine.context.caller),
        await engine.coverage.statements(await engine.retriever.view()),
    )
    await engine.retriever.embed_missing(run)
    keys = await engine.store.read(lessons.sample_keys, _MAX_LESSONS_READ) if statements else []
    vectors = await engine.store.whole.read(lessons.vectors, keys)
    if not (taught := list((await engine.store.lessons(vectors)).values())):
        return []
    if len(keys) == _MAX_LESSONS_READ:
        notify(f"Only a sample of {_MAX_LESSONS_READ:,} lessons is checked against the rules.")
    written = await run.embed(await engine.retriever.embedder(run, task), [one.text for one in statements])
    matrix = np.array([vectors[lesson.key] for lesson in taught])
    return await asyncio.to_thread(_conflicts, task, statements, written, taught, matrix)


def _conflicts(
    task: Task, statements: Sequence[Statement], written: Vectors, taught: Sequence[Lesson], vectors: Vectors
) -> list[list[Conflict]]:
    from sklearn.metrics.pairwise import cosine_similarity

    centre = vectors.mean(axis=0)  # What all inputs have in common says nothing about a rule.
    words, found = [_words(task.text_to_embed(row.input, row.options)) for row in taught], []
    similarities = cosine_similarity(written - centre, vectors - centre)
    for one, nearness in zip(statements, similarities, strict=True):
        target, own = next(iter(one.affirmed), None) if one.is_plain else None, _words(one.text)
        near = (taught[at] for at in np.argsort(-nearness) if nearness[at] > _NEAR or own & words[at])
        found.append([Conflict(row, one.text, target) for row in near if not _agrees(one, row.label)])
    return found


def _agrees(statement: Statement, label: LabelValue) -> bool:
    tags = set(tags_of(label))
    return statement.is_plain and statement.affirmed <= tags and not statement.denied & tags


def _words(text: str) -> set[str]:
    """All numbers count as one word, since a rule about an amount or a date may cover any."""
    return stems_of(re.sub(r"\d+", " 000 ", text))
