"""The agent's advice, stored as the lessons of a task of the kind `advice`.

The analysis of a situation is the lesson's input and the advice is its label. So advice is embedded,
searched, edited, exported and forgotten by the same code as any lesson.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, update

from mentee.errors import InputError
from mentee.example import Example
from mentee.memory import lessons, tasks, teaching
from mentee.memory.db import schema
from mentee.memory.records import Lesson, Source
from mentee.task import Task

# Advice is no longer offered once it has hurt this many times more than it has helped.
_HARM_TO_RETIRE = 3


@dataclass(frozen=True)
class Reflection:
    causality: bool
    """Whether the advice caused the outcome."""
    consequence: str
    rationale: str = ""
    causal_feature: str = ""
    feature_explanation: str = ""


@dataclass(frozen=True)
class AdviceDetails:
    """Where a piece of advice came from, and how it has done. It is stored under these field names."""

    origin: str = "imported"
    """starter, learned, person or imported."""
    situation: str = ""
    reflection: Reflection | None = None
    helped: int = 0
    hurt: int = 0
    drew_on: tuple[str, ...] = ()
    """The advice that the advisor was shown when it wrote this."""


@dataclass(frozen=True)
class Advice:
    analysis: str
    text: str
    details: AdviceDetails = field(default_factory=AdviceDetails)
    question_id: str | int | None = None

    @property
    def id(self) -> str:
        return Example(self.analysis).lesson_id

    @property
    def is_retired(self) -> bool:
        return self.details.hurt - self.details.helped >= _HARM_TO_RETIRE

    @classmethod
    def of(cls, lesson: Lesson) -> "Advice":
        stored: dict[str, Any] = dict(lesson.details or {})
        reflection = stored.pop("reflection", None)
        drew_on = tuple(stored.pop("drew_on", ()))
        details = AdviceDetails(**stored, reflection=reflection and Reflection(**reflection), drew_on=drew_on)
        return cls(str(lesson.input), str(lesson.label), details, lesson.user_id)


def add(connection: Connection, task: Task, new: Iterable[Advice], source: Source = "file") -> int:
    """Keep one record for each distinct analysis, and none that stems from forgotten advice."""
    distinct = {one.id: one for one in reversed(list(new))}
    known = lessons.by_ids(
        connection, task, [*distinct, *(id for one in distinct.values() for id in one.details.drew_on)]
    )
    fresh = {
        id: one
        for id, one in reversed(distinct.items())
        if (id not in known or source != "file") and known.keys() >= set(one.details.drew_on)
    }
    groups = {
        id: [Example(one.analysis, one.text, id=one.question_id, metadata={"origin": one.details.origin})]
        for id, one in fresh.items()
    }
    taught = teaching.teach(connection, task, groups, teaching.LabelSource(source))
    for lesson in taught.lessons:
        save_details(connection, task, lesson.id, fresh[lesson.id].details)
    return len(taught.lessons)


def add_own(connection: Connection, task: Task, new: Advice) -> None:
    """A person's advice. Analyses leave out the topic and so may be equal, but it must replace nothing."""
    while (taken := lessons.by_ids(connection, task, [new.id]).get(new.id)) and taken.label != new.text:
        new = replace(new, analysis=f"{new.analysis} (again)")
    add(connection, task, [new], "correction")


def edit(connection: Connection, task: Task, wanted: str, text: str) -> Advice:
    """New wording starts with a clean record, which also brings retired advice back."""
    if not text.strip():
        raise InputError("The new advice is empty. To remove it, use 'mentee memory forget'.")
    old = Advice.of(lessons.require(connection, task, wanted))
    new = replace(old, text=text.strip(), details=replace(old.details, helped=0, hurt=0))
    teaching.teach(
        connection, task, {new.id: [Example(new.analysis, new.text)]}, teaching.LabelSource("correction")
    )
    save_details(connection, task, new.id, new.details)
    return new


def count_outcomes(
    connection: Connection, task: Task, helped: Mapping[str, int], hurt: Mapping[str, int]
) -> None:
    for id, lesson in lessons.by_ids(connection, task, [*helped, *hurt]).items():
        old = Advice.of(lesson).details
        save_details(
            connection,
            task,
            id,
            replace(old, helped=old.helped + helped.get(id, 0), hurt=old.hurt + hurt.get(id, 0)),
        )


def save_details(connection: Connection, task: Task, id: str, details: AdviceDetails) -> None:
    lesson = lessons.by_ids(connection, task, [id])[id]
    words = lessons.words_of(lesson.input, [str(lesson.label), details.situation])
    changed = update(schema.lessons).where(schema.lessons.c.key == lesson.key)
    connection.execute(
        changed.values(details=asdict(details), words=words, revision=tasks.change(connection, task))
    )


def descendants(ids: set[str], drew_on: Mapping[str, Sequence[str]]) -> set[str]:
    """These ids, and those of all advice that was drawn from them, however indirectly."""
    found = set(ids)
    while more := {id for id, sources in drew_on.items() if id not in found and found.intersection(sources)}:
        found |= more
    return found


def with_descendants(
    connection: Connection, task: Task, chosen: Sequence[Lesson]
) -> tuple[list[Lesson], list[str]]:
    """What must be forgotten with these, and the edited advice that stays but should be checked."""
    everything = {lesson.id: lesson for lesson in lessons.where(connection, task)}
    details = {id: Advice.of(lesson).details for id, lesson in everything.items()}
    unedited = {id: one.drew_on for id, one in details.items() if everything[id].source == "file"}
    gone = descendants({lesson.id for lesson in chosen}, unedited)
    to_check = [id for id, one in details.items() if id not in gone and gone.intersection(one.drew_on)]
    for id in to_check:
        left = tuple(source for source in details[id].drew_on if source not in gone)
        save_details(connection, task, id, replace(details[id], drew_on=left))
    return [everything[id] for id in sorted(gone)], to_check
