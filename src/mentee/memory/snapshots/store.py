"""Queries on snapshots.

A snapshot's row holds the task's description, rules and trials. Its lessons are the task's own up to a key,
except where `snapshot_lessons` has an earlier form of one, or says that it is absent.
"""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, delete, exists, func, insert, select, update

from mentee.errors import InputError, NotFound
from mentee.example import checked_label
from mentee.memory import lessons, tasks, unlabelled
from mentee.memory.db import schema
from mentee.memory.db.schema import snapshot_lessons, snapshots
from mentee.memory.derived import fits
from mentee.memory.guidance import rule_tree, versions
from mentee.memory.records import Critique, Lesson, now
from mentee.memory.transfer.export_format import FrozenTask, LessonRecord, RuleRecord, TrialRecord
from mentee.messages import Fix, Term
from mentee.task import Task
from mentee.util.text import excerpt

LATEST = "latest"

_CANDIDATE = ".candidate-"
_CANDIDATE_LIFETIME = timedelta(days=7)
_IS_NAMED = ~snapshots.c.name.startswith(_CANDIDATE)


@dataclass(frozen=True)
class Snapshot:
    """A task frozen under a name.

    Attributes:
        name: Its name within the task.
        at: When it was made, as an ISO 8601 time in UTC.
        revision: The task's revision at that time.
        lessons: The number of its lessons.
        rules: The number of its rules.
        is_latest: Whether `latest` stands for it.
    """

    name: str
    at: str
    revision: int
    lessons: int
    rules: int
    is_latest: bool


def all_of(connection: Connection, task: Task) -> list[Snapshot]:
    """Return them oldest first."""
    rows = rows_of(connection, task)
    latest = max(rows, key=lambda row: row.rank, default=None)
    return [_snapshot(connection, task, row, row is latest) for row in rows]


def named(connection: Connection, task: Task, name: str) -> Snapshot:
    row = require(connection, task.name, name)
    return _snapshot(connection, task, row, row.key == require(connection, task.name, LATEST).key)


def rows_of(connection: Connection, task: Task, with_candidates: bool = False) -> list[Row[Any]]:
    query = select(snapshots).where(snapshots.c.task == task.key).order_by(snapshots.c.key)
    return list(connection.execute(query if with_candidates else query.where(_IS_NAMED)))


def require(connection: Connection, task_name: str, name: str) -> Row[Any]:
    return connection.execute(
        select(snapshots).where(snapshots.c.key == state(connection, task_name, name)[0])
    ).one()


def state(connection: Connection, task_name: str, name: str) -> tuple[int, int, list[str]]:
    """Return a snapshot's key, when its task last forgot, and its task's masks: all that can change it."""
    query = select(snapshots.c.key, schema.tasks.c.forgot_at, schema.tasks.c.settings).join(schema.tasks)
    query = query.where(
        schema.tasks.c.name == task_name, _IS_NAMED if name == LATEST else snapshots.c.name == name
    )
    if name.isprintable():
        row = connection.execute(query.order_by(snapshots.c.rank.desc()).limit(1)).first()
        if row:
            return row.key, row.forgot_at, row.settings.get("mask", [])
    others = [row.name for row in rows_of(connection, tasks.require(connection, task_name))]
    if others:
        names = excerpt(", ".join(others), 200)
        raise NotFound(f"Task '{task_name}' has no snapshot '{excerpt(name)}'.", f"It has: {names}.")
    create = Term("task.snapshots.create(name)", "'mentee memory snapshot NAME'")
    raise NotFound(
        f"Task '{task_name}' has no snapshot yet.", Fix("Make one with {}.", create, client="Make one first.")
    )


def check_new_name(connection: Connection, task: Task, name: str) -> None:
    check_name(name)
    if name in (row.name for row in rows_of(connection, task)):
        raise InputError(
            f"Task '{task.name}' has a snapshot '{name}' already.", "Choose another name, or delete it."
        )


def check_name(name: str) -> None:
    if (
        not (isinstance(name, str) and re.fullmatch(r"\w[\w .:+@-]{0,99}(?<! )", name))
        or name.casefold() == LATEST
    ):
        raise InputError(
            f"A snapshot cannot be called {excerpt(repr(name))}.",
            "Use up to 100 letters, digits, dots and dashes, such as v2. "
            f"The name '{LATEST}' stands for the newest.",
        )


def add_candidate(connection: Connection, task: Task) -> str:
    """Freeze the task under a hidden name, which is returned. `publish` makes it a snapshot."""
    if task.holds_advice:
        raise InputError(
            f"Task '{task.name}' holds the agent's advice, which has no snapshots.", "Make a backup."
        )
    long_ago = (datetime.now(UTC) - _CANDIDATE_LIFETIME).isoformat()
    connection.execute(delete(snapshots).where(~_IS_NAMED, snapshots.c.at < long_ago))  # Left by a kill.
    name = _CANDIDATE + secrets.token_hex(8)
    last_lesson = connection.scalar(
        select(func.max(schema.lessons.c.key)).where(schema.lessons.c.task == task.key)
    )
    add(
        connection,
        task,
        name,
        now(),
        _frozen(connection, task),
        last_lesson or 0,
        unlabelled.last_key(connection, task),
    )
    return name


def add(
    connection: Connection,
    task: Task,
    name: str,
    at: str,
    frozen: FrozenTask,
    last_lesson: int,
    last_unlabelled: int,
) -> int:
    """Store a snapshot and return its key. It ranks below all the others, so it is not yet the latest."""
    lowest = connection.scalar(select(func.min(snapshots.c.rank)).where(snapshots.c.task == task.key)) or 0
    row = insert(snapshots).values(
        task=task.key,
        name=name,
        at=at,
        rank=lowest - 1,
        frozen=frozen.model_dump(mode="json"),
        last_lesson=last_lesson,
        last_unlabelled=last_unlabelled,
    )
    return int(connection.execute(row.returning(snapshots.c.key)).scalar_one())


def publish(connection: Connection, task: Task, candidate: str, name: str) -> Snapshot:
    check_new_name(connection, task, name)
    key, *_ = state(connection, task.name, candidate)
    connection.execute(update(snapshots).where(snapshots.c.key == key).values(name=name))
    return make_latest(connection, task, name)


def make_latest(connection: Connection, task: Task, name: str) -> Snapshot:
    key, *_ = state(connection, task.name, name)
    highest = connection.scalar(select(func.max(snapshots.c.rank)).where(snapshots.c.task == task.key)) or 0
    connection.execute(update(snapshots).where(snapshots.c.key == key).values(rank=highest + 1))
    return named(connection, task, name)


def remove(connection: Connection, task: Task, name: str) -> None:
    connection.execute(delete(snapshots).where(snapshots.c.task == task.key, snapshots.c.name == name))


def own_lessons(connection: Connection, snapshot: Row[Any]) -> dict[str, Lesson | None]:
    """Return the lessons in which it differs from its task, by id. None stands for one that it lacks."""
    query = select(snapshot_lessons).where(snapshot_lessons.c.snapshot == snapshot.key)
    return {
        row.id: row.record and as_lesson(LessonRecord.model_validate(row.record), row.lesson or 0)
        for row in connection.execute(query.order_by(snapshot_lessons.c.id))
    }


def each_lesson(connection: Connection, task: Task, snapshot: Row[Any]) -> Iterator[Lesson]:
    own = own_lessons(connection, snapshot)
    for lesson in lessons.each(connection, task):
        if lesson.key <= snapshot.last_lesson and lesson.id not in own:
            yield lesson
    yield from filter(None, own.values())


def as_lesson(record: LessonRecord, key: int = 0) -> Lesson:
    label = checked_label(record.label)
    return Lesson(
        id=record.id or "",
        input=record.input,
        label=label,
        options=record.options,
        first_answer=record.first_answer,
        critique=record.critique
        and Critique(label, record.critique.local_reason, record.critique.global_reason),
        critic=record.critic,
        source=record.source,
        note=record.note,
        user_id=record.user_id,
        metadata=record.metadata,
        key=key,
    )


def _frozen(connection: Connection, task: Task) -> FrozenTask:
    """Lessons are named by their ids, which stay the same if the task's own lesson goes."""
    rules, trials = versions.latest(connection, task).rules, fits.trials_of(connection, task)
    tree = rule_tree.load(connection, task)
    sources = {rule.chunk: rule_tree.lessons_behind(tree, rule.chunk) for rule in rules if rule.chunk}
    keys = {key for trial in trials for key in (trial.lesson, *trial.sources)}.union(*sources.values())
    ids = {key: lesson.id for key, lesson in lessons.by_keys(connection, list(keys)).items()}
    return FrozenTask(
        kind=task.kind,
        instruction=task.instruction,
        labels=task.labels,
        settings=task.settings,
        revision=task.revision,
        rules=[RuleRecord(**vars(rule)) for rule in rules],
        sources={chunk: [ids[key] for key in behind] for chunk, behind in sources.items()},
        trials=[TrialRecord.of(trial, ids) for trial in trials],
        contrasts=rule_tree.contrast_keys(connection, task) & sources.keys(),
    )


def _snapshot(connection: Connection, task: Task, row: Row[Any], is_latest: bool) -> Snapshot:
    is_own = snapshot_lessons.c.snapshot == row.key
    is_replaced = exists().where(is_own, snapshot_lessons.c.id == schema.lessons.c.id)
    shared = lessons.count(connection, task, schema.lessons.c.key <= row.last_lesson, ~is_replaced)
    own = connection.scalar(select(func.count()).where(is_own, snapshot_lessons.c.record.is_not(None))) or 0
    return Snapshot(
        row.name, row.at, row.frozen["revision"], shared + own, len(row.frozen["rules"]), is_latest
    )
