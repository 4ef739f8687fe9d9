"""Corrections of the agent's answers, stored beside its advice.

The question is the lesson's input and the right answer is its label. So a correction is listed, exported and
forgotten by the same code as any lesson.
"""

import hashlib
from collections.abc import Sequence

from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.example import Example
from mentee.masking import masked, would_mask
from mentee.memory import guide, lessons, teaching
from mentee.memory.agent import advice
from mentee.memory.agent.advice import CORRECTION, EPISODE, AdviceDetails, is_correction
from mentee.memory.agent.questions import MADE_FOR, QUESTION_ID, Questions
from mentee.memory.db.schema import derived
from mentee.memory.derived import items
from mentee.memory.derived.items import Item, Lineage
from mentee.memory.history.changes import Recording
from mentee.memory.records import Lesson
from mentee.task import Task
from mentee.util.text import excerpt, question_key

_QUESTIONS_REMEMBERED = 1000


def all_of(connection: Connection, task: Task) -> list[Lesson]:
    return list(filter(is_correction, lessons.where(connection, task, lessons.IS_CORRECTED)))


def add(
    connection: Connection, task: Task, given: Example, author: str | None, masks: Sequence[str], source: str
) -> Lesson:
    """Store an answer, in place of any earlier one for its question and source. `masks` join the task's."""
    task = guide.save(connection, task, guide.Guide(mask=list(masks)))
    if would_mask(Example(given.input), task.settings.mask):
        raise InputError(
            "The question holds a value that is masked, so its correction would answer for every such value.",
            "Ask it without that value, or put the answer among the documents.",
        )
    return _store(connection, task, Questions(connection, task), given, CORRECTION, source, author)


def add_steps(
    connection: Connection, task: Task, given: Example, author: str | None, masks: Sequence[str], source: str
) -> Lesson:
    """Store a person's steps as the question's episode. Like any episode, they serve every source."""
    task, known = guide.save(connection, task, guide.Guide(mask=list(masks))), Questions(connection, task)
    for made_for in (source, ""):
        if answer := known.find(str(given.input), CORRECTION, made_for):
            raise InputError(
                f"It has the corrected answer '{excerpt(answer.label)}', so no steps would be taken.",
                f"Forget that correction first. Its id is {answer.id}.",
            )
    return _store(connection, task, known, given, EPISODE, "", author)


def _store(
    connection: Connection,
    task: Task,
    known: Questions,
    given: Example,
    origin: str,
    source: str,
    author: str | None,
) -> Lesson:
    """Teach what a person says, as a change that can be undone."""
    hidden = masked(given, task.settings.mask, label_too=True)
    question = known.input_for(str(hidden.input), origin, source)
    known_by = {QUESTION_ID: hidden.id, MADE_FOR: source or None, "origin": origin}
    metadata = {**hidden.metadata, **{name: value for name, value in known_by.items() if value is not None}}
    example = Example(question, hidden.label, note=hidden.note, metadata=metadata)
    by, change = teaching.LabelSource("correction", author), Recording("correction", author)
    teaching.teach_and_log(connection, task, {example.lesson_id: [example]}, by, change)
    advice.save_details(connection, task, example.lesson_id, AdviceDetails(origin))
    return lessons.require(connection, task, example.lesson_id)


def note_sources(connection: Connection, task: Task, asked: Sequence[tuple[str, str]]) -> None:
    """Remember, by a hash of each question, the source that it was last answered from."""
    for question, source in asked[-_QUESTIONS_REMEMBERED:]:
        items.put(connection, Item("asked", _hash_of(question), about=source), Lineage(), task.version)
    items.drop_keys(
        connection, [item.key for item in items.get(connection, task, "asked")[:-_QUESTIONS_REMEMBERED]]
    )


def last_source(connection: Connection, task: Task, question: str) -> str:
    found = items.get(connection, task, "asked", derived.c.name == _hash_of(question))
    return str(found[0].about) if found else ""


def _hash_of(question: str) -> str:
    return hashlib.sha256(question_key(question).encode(errors="replace")).hexdigest()[:12]
