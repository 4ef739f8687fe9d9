"""The log of a task's changes, with what it takes to undo each.

All that the log holds of a lesson is in rows that go with that lesson, so forgetting reaches it.
"""

import getpass
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import Any, Literal

from sqlalchemy import Connection, Row, exists, func, insert, select, update

from mentee.errors import InputError, NotFound
from mentee.memory import lessons, tasks
from mentee.memory.db.schema import change_lessons, changes, labellings
from mentee.memory.history import edits
from mentee.memory.records import Labelling, Lesson, now
from mentee.messages import Fix, Term
from mentee.task import Task

Kind = Literal["learn", "correction", "import", "labels", "guidance", "instruction", "improve", "undo"]
Effect = Literal["added", "relabelled", "repeated", "outranked", "merged"]
"""What a change did to a lesson. With `merged`, its first answer named the label that went."""

default_author: ContextVar[str | None] = ContextVar("default_author", default=None)
"""Who is taken to make a change that names no author. Without it, that is the login name."""


@dataclass(frozen=True)
class Change:
    """One `learn`, correction, import, edit or undo.

    Attributes:
        number: Its number within the task, counted from 1.
        kind: `"learn"`, `"correction"`, `"import"`, `"labels"`, `"guidance"`, `"instruction"`,
            `"improve"` or `"undo"`.
        at: When it was made, as an ISO 8601 time in UTC.
        author: Who made it. By default that is the login name, or `"http"` for a server's client.
        added: The number of lessons that it added.
        relabelled: The number of lessons that it gave another label, note or source.
        summary: What it did, in words.
        undone_by: The number of the change that took it back, if any has.
    """

    number: int
    kind: Kind
    at: str
    author: str | None
    added: int
    relabelled: int
    summary: str
    undone_by: int | None = None


class Recording:
    """Logs one change, which may take several transactions. One that alters nothing is not logged."""

    def __init__(self, kind: Kind, author: str | None = None, number: int | None = None) -> None:
        """With a `number`, it goes on with that change."""
        self.number = number
        self._kind, self._author = kind, author
        self._waiting: list[dict[str, Any]] = []

    @contextmanager
    def editing(self, connection: Connection, name: str) -> Iterator[None]:
        """Log what the block does to all of a task but its lessons."""
        before = edits.state_of(connection, name)
        yield
        edit = edits.between(before, edits.state_of(connection, name))
        if edit:
            self.add_edit(connection, tasks.require(connection, name), edit)

    @contextmanager
    def teaching(self, connection: Connection, task: Task, ids: Sequence[str]) -> Iterator[set[str]]:
        """Log what the block does to these lessons. It adds the ids whose given label lost to the set."""
        before = lessons.by_ids(connection, task, ids)
        histories = lessons.histories(connection, [lesson.key for lesson in before.values()])
        last_labelling = connection.scalar(select(func.max(labellings.c.key))) or 0
        outranked: set[str] = set()
        yield outranked
        given = defaultdict(list)
        new = select(labellings.c.lesson, labellings.c.key).where(labellings.c.key > last_labelling)
        for lesson_key, key in connection.execute(new):
            given[lesson_key].append(key)
        counts: Counter[Effect] = Counter()
        for id, lesson in lessons.by_ids(connection, task, ids).items():
            effect = _effect(before.get(id), lesson, id in outranked)
            replaced = None
            if effect == "relabelled":
                replaced = _labelling_of(task, before[id], histories[lesson.key])
            counts[effect] += 1
            self._waiting.append(_entry(lesson.key, effect, replaced, given.get(lesson.key, [])))
        if self.number or given or counts["relabelled"]:
            self._write(connection, task, counts)

    def add_edit(self, connection: Connection, task: Task, edit: edits.Edit) -> None:
        row = self._write(connection, task, Counter())
        connection.execute(update(changes).where(changes.c.key == row.key).values(edits=[*row.edits, edit]))

    def add_first_answers(self, connection: Connection, task: Task, merged: Sequence[Lesson]) -> None:
        for lesson in merged:
            self._waiting.append(_entry(lesson.key, "merged", {"first_answer": lesson.first_answer}, []))
        self._write(connection, task, Counter())

    def _write(self, connection: Connection, task: Task, counts: Counter[Effect]) -> Row[Any]:
        row = find(connection, task, self.number) if self.number else None
        if row is None or row.undone_by:  # If it was undone while under way, the rest is a change of its own.
            row = self._begin(connection, task)
        connection.execute(
            update(changes)
            .where(changes.c.key == row.key)
            .values(added=row.added + counts["added"], relabelled=row.relabelled + counts["relabelled"])
        )
        # Those of an earlier transaction may have been forgotten since.
        present = lessons.keys_among(connection, [entry["lesson"] for entry in self._waiting])
        entries = [entry | {"change": row.key} for entry in self._waiting if entry["lesson"] in present]
        if entries:
            connection.execute(insert(change_lessons), entries)
        self._waiting = []
        return row

    def _begin(self, connection: Connection, task: Task) -> Row[Any]:
        last = connection.scalar(select(func.max(changes.c.number)).where(changes.c.task == task.key))
        self.number = (last or 0) + 1
        row = insert(changes).values(
            task=task.key,
            number=self.number,
            kind=self._kind,
            at=now(),
            author=self._author or default_author.get() or _login_name(),
            revision=task.revision,
            edits=[],
        )
        return connection.execute(row.returning(changes)).one()


def log(connection: Connection, task: Task, limit: int | None = None) -> list[Change]:
    """Return the newest changes, newest first."""
    query = select(changes).where(changes.c.task == task.key).order_by(changes.c.number.desc())
    return list(map(as_change, connection.execute(query.limit(limit))))


def find(connection: Connection, task: Task, number: int) -> Row[Any] | None:
    if not 0 < number < 2**31:
        return None
    query = select(changes).where(changes.c.task == task.key, changes.c.number == number)
    return connection.execute(query).first()


def to_undo(connection: Connection, task: Task, number: int | None) -> Row[Any]:
    """Return that change, or else the last one that stands. Raises unless it can be undone."""
    listing = Fix(
        "{} lists its changes.", Term("task.log()", "'mentee memory log'"), client="Its history lists them."
    )
    if number is None:
        stands = (changes.c.task == task.key) & (changes.c.kind != "undo") & changes.c.undone_by.is_(None)
        number = connection.scalar(select(func.max(changes.c.number)).where(stands))
        if number is None:
            raise InputError(f"Task '{task.name}' has no change to undo.", listing)
    row = find(connection, task, number)
    if row is None:
        raise NotFound(f"Task '{task.name}' has no change {number}.", listing)
    if row.kind == "undo":
        raise InputError(f"Change {number} is an undo, which cannot be taken back.", "Teach the same again.")
    if row.undone_by:
        raise InputError(f"Change {number} is undone already, by change {row.undone_by}.")
    return row


def has_undone(connection: Connection, task: Task) -> bool:
    return bool(
        connection.scalar(select(exists().where(changes.c.task == task.key, changes.c.kind == "undo")))
    )


def forget_authors(connection: Connection, task: Task) -> None:
    """Who made a correction is a part of its lesson's history, and goes with that lesson."""
    has_lesson = exists().where(change_lessons.c.change == changes.c.key)
    is_orphan = (changes.c.task == task.key) & (changes.c.kind == "correction") & ~has_lesson
    connection.execute(update(changes).where(is_orphan, changes.c.author.is_not(None)).values(author=None))


def as_change(row: Row[Any]) -> Change:
    counts = {"new": row.added, "relabelled": row.relabelled}
    parts = [", ".join(f"{count:,} {word}" for word, count in counts.items() if count)]
    parts += [words for edit in row.edits for words in edits.in_words(edit)]
    summary = "; ".join(filter(None, parts)) or "no label changed"
    return Change(row.number, row.kind, row.at, row.author, row.added, row.relabelled, summary, row.undone_by)


def _effect(before: Lesson | None, after: Lesson, is_outranked: bool) -> Effect:
    if before is None:
        return "added"
    if (before.label, before.source, before.note) != (after.label, after.source, after.note):
        return "relabelled"
    return "outranked" if is_outranked else "repeated"


def _labelling_of(task: Task, lesson: Lesson, history: Sequence[Labelling]) -> dict[str, Any]:
    """The label is kept as it was given, so that it stays right if a merge is undone."""
    return {
        "label": lessons.given_label(task, lesson, history),
        "source": lesson.source,
        "note": lesson.note,
        "first_answer": lesson.first_answer,
        "critique": lesson.critique and asdict(lesson.critique),
        "critic": lesson.critic,
    }


def _entry(lesson: int, effect: Effect, before: Mapping[str, Any] | None, given: list[int]) -> dict[str, Any]:
    return {"lesson": lesson, "effect": effect, "before": before, "labellings": given}


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def lessons_corrected(connection: Connection, task: Task, numbers: Sequence[int]) -> dict[int, Lesson]:
    """Return the lessons by the number of their change. One that was undone or forgotten has none."""
    query = select(changes.c.number, change_lessons.c.lesson).join(change_lessons)
    query = query.where(changes.c.task == task.key, changes.c.kind == "correction")
    keys = {
        number: key
        for batch in tasks.in_batches(numbers)
        for number, key in connection.execute(query.where(changes.c.number.in_(batch)))
    }
    found = lessons.by_keys(connection, list(keys.values()))
    return {number: found[key] for number, key in keys.items()}
