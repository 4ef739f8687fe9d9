"""Queries on tasks and their labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, fields, replace
from itertools import chain
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, func, insert, select, update

from mentee.errors import InputError, NotFound
from mentee.example import Input, LabelValue, Tag, label_text, tags_of
from mentee.kinds import kind_of, lists_labels
from mentee.memory.db.schema import labels, lessons, tasks
from mentee.messages import Fix, Term, option
from mentee.task import ADVICE, Label, Rewrite, Task, TaskSettings, TaskVersion, loose_key
from mentee.util.text import excerpt

MAX_LABELS = 5000
"""A task can hold so many, as earlier releases let it. Teaching stops at fewer."""
MAX_LABEL_LENGTH = 200

_LABELS_TO_DESCRIBE = 1000

Item = TypeVar("Item")


def names(connection: Connection, *conditions: ColumnElement[bool]) -> list[str]:
    """Return the names of the tasks, which the frozen copies of snapshots are not among."""
    query = select(tasks.c.name).where(tasks.c.origin.is_(None), *conditions)
    return list(connection.scalars(query.order_by(tasks.c.name)))


def names_of_learners(connection: Connection) -> list[str]:
    return names(connection, tasks.c.kind != ADVICE)


def find(connection: Connection, name: str) -> Task | None:
    return _find(connection, tasks.c.name == name)


def by_key(connection: Connection, key: int) -> Task | None:
    return _find(connection, tasks.c.key == key)


def reread(connection: Connection, task: Task) -> Task:
    """Return the task as it is now, whatever it is called."""
    return by_key(connection, task.key) or require(connection, task.name)


def _find(connection: Connection, condition: ColumnElement[bool]) -> Task | None:
    row = connection.execute(select(tasks).where(condition)).first()
    if row is None:
        return None
    found = connection.execute(select(labels).where(labels.c.task == row.key).order_by(labels.c.position))
    known = {setting.name for setting in fields(TaskSettings)}
    settings: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in row.settings.items()
    }
    task_labels = tuple(
        Label(one.id, one.value, one.name, one.description, tuple(one.former_values), one.is_declared)
        for one in found
    )
    settings["rewrites"] = tuple(Rewrite(**stored) for stored in settings.get("rewrites", ()))
    own = TaskSettings(**{key: value for key, value in settings.items() if key in known})
    task = Task(row.name, row.kind, row.instruction, task_labels, own, row.revision, row.key, row.epoch)
    return task if task.holds_advice else kind_of(task).describe(task, _newest_labels(connection, task))


def _newest_labels(connection: Connection, task: Task) -> Iterator[tuple[Input | None, LabelValue]]:
    """Yield the newest labels, a few with their inputs. What they show is never stored."""
    own = select(lessons.c.key, lessons.c.label).where(lessons.c.task == task.key)
    labelled = connection.execute(own.order_by(lessons.c.key.desc()).limit(_LABELS_TO_DESCRIBE)).all()
    with_inputs = select(lessons.c.key, lessons.c.input).where(
        lessons.c.key.in_([key for key, _ in labelled[: kind_of(task).inputs_to_describe]])
    )
    inputs = dict(connection.execute(with_inputs).all())
    yield from ((inputs.get(key), label) for key, label in reversed(labelled))


def require(connection: Connection, name: str) -> Task:
    if task := find(connection, name):
        return task
    others = excerpt(", ".join(names(connection)), 200)
    teach = Fix(
        "Teach it with {}.",
        Term("Learner.learn()", "'mentee learn FILE'"),
        client="Start it with some examples.",
    )
    raise NotFound(
        f"This memory has no task '{name}'.",
        f"It has: {others}. Name one of those as the task." if others else teach,
    )


def state(connection: Connection, name: str) -> TaskVersion | None:
    """Return a task's version, which is a cheap way to see whether anything has changed."""
    query = select(tasks.c.key, tasks.c.epoch, tasks.c.revision).where(tasks.c.name == name)
    row = connection.execute(query).first()
    return TaskVersion(*row) if row else None


def has_same_epoch(connection: Connection, task: Task) -> bool:
    """Return whether the task is still there, and has lost nothing since it was read."""
    epoch: int | None = connection.scalar(select(tasks.c.epoch).where(tasks.c.key == task.key))
    return epoch == task.epoch


def begin_epoch(connection: Connection, task: Task) -> None:
    """Record that the task has lost something, which no cache can follow and no late write may bring back."""
    change(connection, task, epoch=tasks.c.revision + 1)


def create(connection: Connection, name: str, kind: str, settings: TaskSettings) -> Task:
    connection.execute(insert(tasks).values(name=name, kind=kind, settings=asdict(settings)))
    return require(connection, name)


def change(connection: Connection, task: Task, **values: Any) -> int:
    """Record a change to the task, and return its new revision."""
    if "settings" in values:
        values["settings"] = asdict(values["settings"])
    changed = update(tasks).where(tasks.c.key == task.key).values({"revision": tasks.c.revision + 1} | values)
    return int(connection.execute(changed.returning(tasks.c.revision)).scalar_one())


def set_settings(connection: Connection, task: Task, /, **values: Any) -> None:
    """Change some of the task's settings, unless they have these values already."""
    settings = replace(task.settings, **values)
    if settings != task.settings:
        change(connection, task, settings=settings)


def keep_sorts(connection: Connection, task: Task) -> None:
    """Store the sorts that its fields were read with. That changes no answer, so it is no new revision."""
    if task.fields:
        connection.execute(
            update(tasks).where(tasks.c.key == task.key).values(settings=asdict(task.settings))
        )


def check_label_count(count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"A task can have at most {limit:,} labels.", _wrong_column_hint())


def with_labels(task: Task, values: Iterable[LabelValue], first_id: int = 1) -> Task:
    """Return the task as it would be with these labels too. The first spelling of a label is kept."""
    new: dict[str, Tag] = {}
    if not lists_labels(task):
        return task
    for value in chain.from_iterable(map(tags_of, values)):
        if not task.label_for(value):
            new.setdefault(loose_key(value), value)
    check_label_count(len(task.labels) + len(new), MAX_LABELS)
    for value in new.values():
        check_label_length(value)
    added = [Label(first_id + i, value, label_text(value)) for i, value in enumerate(new.values())]
    return kind_of(task).describe(replace(task, labels=(*task.labels, *added)), ())


def check_label_length(value: LabelValue) -> None:
    if len(label_text(value)) > MAX_LABEL_LENGTH:
        raise InputError(
            f"The label '{excerpt(value)}' is over {MAX_LABEL_LENGTH} characters long.", _wrong_column_hint()
        )


def _wrong_column_hint() -> Fix:
    question = "Do the labels come from the right column?"
    return Fix(
        "{} For answers in free text, start a task with {}.",
        Term(question, "Is --label the right column?", question),
        option("kind", "text", client="text as the kind of answer"),
    )


def add_labels(connection: Connection, task: Task, values: Iterable[LabelValue]) -> Task:
    # The revision is kept at or above every id, so that a dropped label's id is never given out again.
    highest = connection.scalar(select(func.max(labels.c.id)).where(labels.c.task == task.key)) or 0
    grown = with_labels(task, values, first_id=max(highest, task.revision) + 1)
    added = [label for label in grown.labels if not task.label_for(label.value)]
    if not added:
        return task
    insert_labels(connection, task, added)
    return replace(grown, revision=change(connection, task, revision=max(label.id for label in added)))


def insert_labels(connection: Connection, task: Task, added: Sequence[Label]) -> None:
    last = connection.scalar(select(func.max(labels.c.position)).where(labels.c.task == task.key)) or 0
    rows = [asdict(label) | {"task": task.key, "position": last + i} for i, label in enumerate(added, 1)]
    connection.execute(insert(labels), rows)


def update_label(connection: Connection, task: Task, label: Label, **more: int) -> None:
    row = (labels.c.task == task.key) & (labels.c.id == label.id)
    connection.execute(update(labels).where(row).values(**asdict(label), **more))


def drop_unused_labels(connection: Connection, task: Task, candidates: Iterable[LabelValue]) -> None:
    """A label that nobody declared, described or renamed exists only through its lessons."""
    for label in {task.label_for(tag) for value in candidates for tag in tags_of(value)}:
        if label and not (label.description or label.former_values or label.is_declared):
            in_use = exists().where(lessons.c.task == task.key, has_tag(connection, task, label.value))
            connection.execute(
                delete(labels).where(labels.c.task == task.key, labels.c.id == label.id, ~in_use)
            )


def has_tag(connection: Connection, task: Task, tag: LabelValue) -> ColumnElement[bool]:
    """Return the condition that a lesson has this label, or has it among its tags."""
    if task.kind != "tags":
        return lessons.c.label == tag
    used = connection.scalars(select(lessons.c.label).where(lessons.c.task == task.key).distinct())
    return lessons.c.label.in_([tags for tags in used if tag in tags])


def in_batches(items: Sequence[Item], size: int = 500) -> Iterator[Sequence[Item]]:
    """Databases limit the number of values in one statement."""
    return (items[start : start + size] for start in range(0, len(items), size))


def select_among(
    connection: Connection, query: Select[Any], column: ColumnElement[Any], values: Iterable[Any]
) -> set[Any]:
    """Return what a query of one column finds in the rows that have one of these values in another."""
    queries = (query.where(column.in_(batch)) for batch in in_batches(list(values)))
    return {found for each in queries for found in connection.scalars(each)}


def checked_name(name: str) -> str:
    if not (isinstance(name, str) and name.strip() and len(name) <= 200 and name.isprintable()):
        raise InputError(f"A task's name is 1 to 200 printable characters, not {excerpt(repr(name))}.")
    if "/" in name or name in (".", ".."):
        raise InputError(
            f"A task's name is part of its URL, so {name!r} will not do.", "Leave out the slash or dots."
        )
    return name
