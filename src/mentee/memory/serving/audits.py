"""Audits: served answers that were drawn at random, and so show the true accuracy once people check them.

Review offers them in the order of their ids, which are random. An audit counts once its turn has come: when
a person has checked it there, or one behind it. So an application that reports only its wrong answers moves
no figure, and an audit that a reviewer passes over is known to be missing.
"""

import time
from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, exists, func, select, update

from mentee.example import LabelValue
from mentee.memory.db.schema import answers, lessons
from mentee.memory.serving import counts
from mentee.memory.serving.counts import Tally
from mentee.task import Task

# Feedback that comes later than this after Review showed an audit is taken for an application's.
_SECONDS_ON_OFFER = 3600
# Once none is waiting, all count. But the first few may all have been wrong, and reported for that.
_FEWEST_WITHOUT_A_TURN = 5

_ITS_LESSON = (lessons.c.task == answers.c.task) & (lessons.c.id == answers.c.question)
IS_LABELLED = exists().where(_ITS_LESSON, lessons.c.source != "file")
"""Whether a person has labelled an answer's input."""


def is_on_offer() -> ColumnElement[bool]:
    return answers.c.offered > time.time() - _SECONDS_ON_OFFER


def is_waiting(task: Task) -> ColumnElement[bool]:
    return _of(task) & (answers.c.expires >= time.time()) & ~IS_LABELLED


def count_waiting(connection: Connection, task: Task) -> int:
    return connection.scalar(select(func.count(answers.c.question.distinct())).where(is_waiting(task))) or 0


def offer(connection: Connection, task: Task, ids: Collection[str]) -> None:
    connection.execute(update(answers).where(_of(task), answers.c.id.in_(ids)).values(offered=time.time()))


def was_offered(connection: Connection, task: Task, id: str) -> bool:
    return bool(connection.scalar(select(exists().where(_of(task), answers.c.id == id, is_on_offer()))))


def note_feedback(connection: Connection, task: Task, audit: str | None) -> None:
    """Record whose turn has come. `audit` is the answer's id, if Review offered it as one."""
    if audit:
        has_had_its_turn = (answers.c.id <= audit) & (is_on_offer() | IS_LABELLED)
        connection.execute(update(answers).where(_of(task), has_had_its_turn).values(is_due=True))
    drawn = connection.scalar(select(func.count()).where(_of(task))) or 0
    if drawn >= _FEWEST_WITHOUT_A_TURN and not count_waiting(connection, task):
        connection.execute(update(answers).where(_of(task), IS_LABELLED).values(is_due=True))


def verdicts(connection: Connection, task: Task, *conditions: ColumnElement[bool]) -> dict[str, Tally]:
    """Judge the kept audits by their inputs' labels as they stand now. They go by the hour of the answer."""
    query = select(answers.c.hour, answers.c.label, lessons.c.label).outerjoin(lessons, _ITS_LESSON)
    tallies: dict[str, Tally] = defaultdict(Tally)
    for hour, said, truth in connection.execute(query.where(_of(task), answers.c.is_due, *conditions)):
        tallies[hour].amounts[_verdict(task, said, truth)] += 1
    return tallies


def close(connection: Connection, task: Task, condition: ColumnElement[bool]) -> None:
    """Move the verdicts on these answers to the counts, before the answers or their lessons go."""
    for hour, tally in verdicts(connection, task, condition).items():
        counts.add(connection, task, hour, tally)
    connection.execute(update(answers).where(_of(task), condition).values(audit=False))


def close_checked(connection: Connection, task: Task) -> None:
    """Keep what people have found, before a revert takes their labels away."""
    close(connection, task, answers.c.is_due & answers.c.reviewed_on.is_not(None))


def _of(task: Task) -> ColumnElement[bool]:
    return (answers.c.task == task.key) & answers.c.audit


def _verdict(task: Task, said: LabelValue | None, truth: LabelValue | None) -> str:
    if truth is None:
        return "skipped"
    is_right = said is not None and task.spelt(said) in (truth, task.parents.get(truth))
    return "right" if is_right else "wrong"
