"""Questions that the agent has learned from, stored beside its advice.

Each is a lesson: the question, its true answer, the agent's first answer and, if that was wrong, a critique.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from mentee.example import Example
from mentee.masking import masked
from mentee.memory import lessons, teaching
from mentee.memory.agent import advice
from mentee.memory.agent.advice import WORKED_EXAMPLE, AdviceDetails, origin_of
from mentee.memory.altering import save_review
from mentee.memory.db import schema
from mentee.memory.guidance import rule_tree, versions
from mentee.memory.records import Critique
from mentee.task import Task

_MIN_CRITIQUES_FOR_A_RULE = 3
_MAX_RULES = 2


@dataclass(frozen=True)
class WorkedExample:
    question: str
    answer: str
    first_answer: str | None
    critique: Critique | None
    evidence: str
    question_id: str | int | None


def add(connection: Connection, task: Task, new: Sequence[WorkedExample]) -> int:
    """Returns how many were added. A question that is stored or forgotten already is left as it is."""
    hidden = {}
    for worked in new:
        texts = {"first_answer": worked.first_answer, "evidence": worked.evidence}
        example = Example(worked.question, worked.answer, id=worked.question_id, metadata=texts)
        example = masked(example, task.settings.mask, label_too=True)
        hidden[example.lesson_id] = example, worked.critique
    known = lessons.by_ids(connection, task, list(hidden))
    groups = {
        id: [Example(example.input, example.label, metadata=_metadata(example))]
        for id, (example, _) in hidden.items()
        if id not in known
    }
    taught = teaching.teach(connection, task, groups, teaching.LabelSource())
    for lesson in taught.lessons:
        example, critique = hidden[lesson.id]
        critique = critique and Critique(lesson.label, critique.local_reason, critique.global_reason)
        save_review(connection, task, lesson, example.metadata["first_answer"], critique, None)
        advice.save_details(
            connection, task, lesson.id, AdviceDetails(WORKED_EXAMPLE, example.metadata["evidence"])
        )
    return len(taught.lessons)


def by_question_id(connection: Connection, task: Task) -> Iterator[tuple[object, str]]:
    """Yield the id that the user gave each question, with the id of its lesson."""
    for lesson in lessons.where(connection, task):
        if origin_of(lesson) == WORKED_EXAMPLE and "question_id" in lesson.metadata:
            yield lesson.metadata["question_id"], lesson.id


def _metadata(example: Example) -> dict[str, object]:
    """The question's id is not the lesson's own, since that already names the advice drawn from it."""
    return {"origin": WORKED_EXAMPLE} | ({} if example.id is None else {"question_id": example.id})


def exist(connection: Connection, task: Task) -> bool:
    """Only worked examples have a first answer."""
    return any(lessons.where(connection, task, schema.lessons.c.first_answer.is_not(None), limit=1))


def distil(connection: Connection, task: Task) -> tuple[str, ...]:
    """Make the rules of the commonest critiques the guidance, and return them."""
    sources = defaultdict(list)
    for lesson in lessons.where(connection, task, lessons.HAS_CRITIQUE):
        if lesson.critique and origin_of(lesson) == WORKED_EXAMPLE:
            sources[lesson.critique.global_reason].append(lesson.key)
    common = [rule for rule in sources if len(sources[rule]) >= _MIN_CRITIQUES_FOR_A_RULE]
    rules = tuple(sorted(common, key=lambda rule: -len(sources[rule]))[:_MAX_RULES])
    keys = tuple(key for rule in rules for key in sources[rule])
    chunk = rule_tree.save(connection, task, rule_tree.Chunk(0, 0, None, rules, keys)) if rules else None
    if chunk:
        versions.publish(connection, task, chunk, "distilled")
    return rules
