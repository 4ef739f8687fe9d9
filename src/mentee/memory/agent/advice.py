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
from mentee.masking import masked
from mentee.memory import lessons, tasks, teaching
from mentee.memory.db import schema
from mentee.memory.records import Lesson, Source
from mentee.messages import Fix, Term
from mentee.task import Task

CORRECTION = "correction"
"""The origin of the task's lessons that are no advice, but corrections of the agent's answers."""
EPISODE = "episode"
"""The origin of those that are questions with the steps that answered them."""
WORKED_EXAMPLE = "example"
"""The origin of questions with their true answers. A memory may hold them, but nothing reads them."""

# Advice is no longer offered once it has hurt this many times more than it has helped.
_HARM_TO_RETIRE = 3


@dataclass(frozen=True)
class Reflection:
    """The advisor's account of what a piece of advice did in an episode.

    Attributes:
        causality: Whether the advice caused the outcome.
        consequence: The outcome: `"success"` or `"failure"`.
        rationale: Why the advice did or did not cause it.
        causal_feature: The part of the advice that mattered.
        feature_explanation: How that part worked.
    """

    causality: bool
    consequence: str
    rationale: str = ""
    causal_feature: str = ""
    feature_explanation: str = ""


@dataclass(frozen=True)
class AdviceDetails:
    """Where a piece of advice came from, and how it has done. It is stored under these field names.

    Attributes:
        origin: `"starter"`, `"learned"`, `"hindsight"`, `"person"` or `"imported"`.
        situation: The question and the steps that it was given for.
        reflection: The account of why it helped, if there is one.
        helped: How often advice that drew on it caused a success.
        hurt: How often advice that drew on it caused a failure.
        drew_on: The ids of the advice that the advisor was shown when it wrote this.
    """

    origin: str = "imported"
    situation: str = ""
    reflection: Reflection | None = None
    helped: int = 0
    hurt: int = 0
    drew_on: tuple[str, ...] = ()


@dataclass(frozen=True)
class Advice:
    """A piece of advice in the agent's memory.

    Attributes:
        analysis: The situation in the abstract. Advice is retrieved by similarity to this.
        text: What the advisor said.
        details: Where it came from, and how it has done.
        question_id: The id of the question that it was given for.
    """

    analysis: str
    text: str
    details: AdviceDetails = field(default_factory=AdviceDetails)
    question_id: str | int | None = None

    @property
    def id(self) -> str:
        """A hash of the analysis, by which the advice is edited or forgotten."""
        return Example(self.analysis).lesson_id

    @property
    def is_retired(self) -> bool:
        """Whether it has hurt so much more often than it has helped that it is no longer offered."""
        return self.details.hurt - self.details.helped >= _HARM_TO_RETIRE

    @classmethod
    def of(cls, lesson: Lesson) -> "Advice":
        stored: dict[str, Any] = dict(lesson.details or {})
        reflection = stored.pop("reflection", None)
        drew_on = tuple(stored.pop("drew_on", ()))
        details = AdviceDetails(**stored, reflection=reflection and Reflection(**reflection), drew_on=drew_on)
        return cls(str(lesson.input), str(lesson.label), details, lesson.user_id)


def is_correction(lesson: Lesson) -> bool:
    return origin_of(lesson) == CORRECTION


def origin_of(lesson: Lesson) -> str | None:
    return (lesson.details or {}).get("origin")


def among(stored: Iterable[Lesson]) -> list[Advice]:
    """Return the advice among a task's lessons."""
    return [
        Advice.of(lesson)
        for lesson in stored
        if origin_of(lesson) not in (CORRECTION, EPISODE, WORKED_EXAMPLE)
    ]


def _masked(task: Task, piece: Advice) -> Advice:
    if not task.settings.mask:
        return piece
    details = piece.details
    texts = {"situation": details.situation, "reflection": details.reflection and asdict(details.reflection)}
    example = Example(piece.analysis, piece.text, id=piece.question_id, metadata=texts)
    hidden = masked(example, task.settings.mask, label_too=True)
    reflection = details.reflection and Reflection(**hidden.metadata["reflection"])
    details = replace(details, situation=hidden.metadata["situation"], reflection=reflection)
    return Advice(str(hidden.input), str(hidden.label), details, hidden.id)


def add(connection: Connection, task: Task, new: Iterable[Advice], source: Source = "file") -> int:
    """Keep one record for each distinct analysis, and none that stems from forgotten advice."""
    distinct: dict[str, Advice] = {}
    hidden = [_masked(task, piece) for piece in new]
    for piece in reversed(hidden):  # Backwards, so that the first of each analysis is the one left.
        distinct[piece.id] = piece
    drawn_on = [id for piece in distinct.values() for id in piece.details.drew_on]
    known = lessons.by_ids(connection, task, [*distinct, *drawn_on])
    fresh = {}
    for id, piece in reversed(distinct.items()):
        may_write = id not in known or source != "file"
        if may_write and known.keys() >= set(piece.details.drew_on):
            fresh[id] = piece
    groups = {
        id: [Example(one.analysis, one.text, id=one.question_id, metadata={"origin": one.details.origin})]
        for id, one in fresh.items()
    }
    taught = teaching.teach(connection, task, groups, teaching.LabelSource(source))
    for lesson in taught.lessons:
        save_details(connection, task, lesson.id, fresh[lesson.id].details)
    return len(taught.lessons)


def add_from_person(connection: Connection, task: Task, new: Advice) -> None:
    """Add a person's advice. Analyses leave out the topic and so may be equal, but it replaces nothing."""
    new = _masked(task, new)
    while True:
        existing = lessons.by_ids(connection, task, [new.id]).get(new.id)
        if existing is None or existing.label == new.text:
            break
        new = replace(new, analysis=f"{new.analysis} (again)")
    add(connection, task, [new], "correction")


def edit(connection: Connection, task: Task, id: str, text: str) -> Advice:
    """New wording starts with a clean record, which also brings retired advice back."""
    if not text.strip():
        forget = Term("agent.task.forget(id)", "'mentee memory forget'")
        raise InputError(
            "The new advice is empty.",
            Fix("To remove it, use {}.", forget, client="To remove it, forget it."),
        )
    lesson = lessons.require(connection, task, id)
    if not among([lesson]):
        correct = Term("agent.correct()", "'mentee agent correct'")
        raise InputError(
            f"{lesson.id} is a question with its answer or its steps, not advice.",
            Fix("Change it with {}.", correct, client="Correct it instead."),
        )
    old = Advice.of(lesson)
    new = _masked(task, replace(old, text=text.strip(), details=replace(old.details, helped=0, hurt=0)))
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
        new = replace(old, helped=old.helped + helped.get(id, 0), hurt=old.hurt + hurt.get(id, 0))
        save_details(connection, task, id, new)


def save_details(connection: Connection, task: Task, id: str, details: AdviceDetails) -> None:
    lesson = lessons.by_ids(connection, task, [id])[id]
    also_searched = [] if details.origin == CORRECTION else [str(lesson.label), details.situation]
    words = lessons.words_of(lesson.input, also_searched)
    changed = update(schema.lessons).where(schema.lessons.c.key == lesson.key)
    connection.execute(
        changed.values(details=asdict(details), words=words, revision=tasks.change(connection, task))
    )


def descendants(ids: set[str], drew_on: Mapping[str, Sequence[str]]) -> set[str]:
    """Return these ids, and those of all advice that was drawn from them, however indirectly."""
    found = set(ids)
    while True:
        more = {id for id, sources in drew_on.items() if id not in found and found.intersection(sources)}
        if not more:
            return found
        found |= more


def with_descendants(
    connection: Connection, task: Task, chosen: Sequence[Lesson]
) -> tuple[list[Lesson], list[str]]:
    """Return what must be forgotten with these, and the ids of edited advice that should be checked."""
    everything = {lesson.id: lesson for lesson in lessons.where(connection, task)}
    details = {id: Advice.of(lesson).details for id, lesson in everything.items()}
    unedited = {id: detail.drew_on for id, detail in details.items() if everything[id].source == "file"}
    removed = descendants({lesson.id for lesson in chosen}, unedited)
    to_check = [
        id for id, detail in details.items() if id not in removed and removed.intersection(detail.drew_on)
    ]
    for id in to_check:
        remaining = tuple(source for source in details[id].drew_on if source not in removed)
        save_details(connection, task, id, replace(details[id], drew_on=remaining))
    return [everything[id] for id in sorted(removed)], to_check
