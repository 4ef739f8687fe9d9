"""Corrections of the agent's answers, stored beside its advice.

The question is the lesson's input and the right answer is its label. So a correction is listed, exported and
forgotten by the same code as any lesson.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.example import Example
from mentee.masking import masked, would_mask
from mentee.memory import guide, lessons, teaching
from mentee.memory.agent import advice
from mentee.memory.agent.advice import CORRECTION, AdviceDetails, is_correction
from mentee.memory.db.schema import derived
from mentee.memory.derived import items
from mentee.memory.derived.items import WHOLE_TASK, Item
from mentee.memory.history.changes import Recording
from mentee.memory.records import Lesson
from mentee.task import Task
from mentee.util.text import question_key

MADE_FOR = "made_for"
"""In a correction's metadata, the only source that it holds for, such as `folder handbook`."""

_QUESTIONS_REMEMBERED = 1000


def all_of(connection: Connection, task: Task) -> list[Lesson]:
    return list(filter(is_correction, lessons.where(connection, task, lessons.IS_CORRECTED)))


def question_of(correction: Lesson) -> str:
    return str(correction.input).removesuffix(f" ({correction.metadata.get(MADE_FOR)})")


def add(
    connection: Connection, task: Task, given: Example, author: str | None, masks: Sequence[str], source: str
) -> Lesson:
    """Store a correction, in place of any earlier one of its question and source. `masks` join the task's."""
    task = guide.save(connection, task, guide.Guide(mask=list(masks)))
    if would_mask(Example(given.input), task.settings.mask):
        raise InputError(
            "The question holds a value that is masked, so its correction would answer for every such value.",
            "Ask it without that value, or put the answer among the documents.",
        )
    hidden, question = masked(given, task.settings.mask, label_too=True), str(given.input)
    key, tie = question_key(question), {MADE_FOR: source} if source else {}
    others = [lesson for lesson in all_of(connection, task) if question_key(question_of(lesson)) == key]
    earlier = [str(lesson.input) for lesson in others if lesson.metadata.get(MADE_FOR, "") == source]
    taken = {lesson.id for lesson in others}
    if not earlier and Example(question).lesson_id in taken:  # A lesson is known by its input.
        question = f"{question} ({source or None})"
    example = Example(earlier[-1] if earlier else question, hidden.label, note=hidden.note)
    return store(connection, task, replace(example, metadata={**hidden.metadata, **tie}), CORRECTION, author)


def store(connection: Connection, task: Task, given: Example, origin: str, author: str | None) -> Lesson:
    """Teach what a person says, as a change that can be undone."""
    example, by = (
        replace(given, metadata={**given.metadata, "origin": origin}),
        teaching.LabelSource("correction", author),
    )
    teaching.teach_and_log(
        connection, task, {example.lesson_id: [example]}, by, Recording("correction", author)
    )
    advice.save_details(connection, task, example.lesson_id, AdviceDetails(origin))
    return lessons.require(connection, task, example.lesson_id)


def note_source(connection: Connection, task: Task, question: str, source: str) -> None:
    """Remember, by a hash, what a question was last answered from. Any forgetting clears these."""
    items.put(connection, Item("asked", _hash_of(question), about=source), WHOLE_TASK, task.version)
    items.drop_keys(
        connection, [item.key for item in items.get(connection, task, "asked")[:-_QUESTIONS_REMEMBERED]]
    )


def last_source(connection: Connection, task: Task, question: str) -> str:
    found = items.get(connection, task, "asked", derived.c.name == _hash_of(question))
    return str(found[0].about) if found else ""


def _hash_of(question: str) -> str:
    return hashlib.sha256(question_key(question).encode(errors="replace")).hexdigest()[:12]
