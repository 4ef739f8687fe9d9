"""Takes out of the log what is forgotten or masked. Of a rule it holds only a digest."""

from collections.abc import Callable, Collection, Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, delete, exists, select, update

from mentee.example import Example, Tag, checked_label, tags_of
from mentee.kinds import has_written_labels
from mentee.masking import masked
from mentee.memory import tasks, unlabelled
from mentee.memory.db.schema import change_entries, changes
from mentee.memory.forgetting import tombstones, wiping
from mentee.memory.history import states
from mentee.memory.history.changes import IS_LESSON, cells_of, entries
from mentee.memory.history.replay import was_revived
from mentee.memory.history.states import Part, State
from mentee.memory.records import Labelling
from mentee.task import Task


def labellings(connection: Connection, task: Task) -> Iterator[tuple[str, Labelling]]:
    """Yield every labelling in the log with its lesson's id, the undone ones included."""
    for entry in entries(connection, task, IS_LESSON):
        for state in filter(None, (entry.before, entry.after)):
            yield from ((entry.id, given) for given in states.labellings_of(state))


def rows(connection: Connection, task: Task) -> Iterator[State]:
    """Yield every form that an unlabelled row has in the log."""
    for entry in entries(connection, task, change_entries.c.part == "row"):
        yield from filter(None, (entry.before, entry.after))


def forget_lessons(
    connection: Connection, task: Task, ids: Collection[str], part: Part = "lesson"
) -> dict[str, set[Tag]]:
    """Delete the entries on these lessons. Returns the ids that had any, each with the labels that it had.

    A correction's author and a file's name go with the last lesson of their change.
    """
    found: dict[str, set[Tag]] = {}
    touched = set()
    for batch in tasks.in_batches(list(ids)):
        chosen = _of(task) & (change_entries.c.part == part) & change_entries.c.id.in_(batch)
        for entry in connection.execute(delete(change_entries).where(chosen).returning(change_entries)).all():
            labels = [state["label"] for state in (entry.before, entry.after) if state and "label" in state]
            found.setdefault(entry.id, set()).update(*(tags_of(checked_label(label)) for label in labels))
            touched.add(entry.change)
    has_lesson = exists().where(change_entries.c.change == changes.c.key, IS_LESSON)
    for batch in tasks.in_batches(list(touched) if part == "lesson" else []):
        for row in connection.execute(select(changes).where(changes.c.key.in_(batch), ~has_lesson)).all():
            author = None if row.kind == "correction" else row.author
            values = {"author": author, "about": row.about | {"file": None}}
            connection.execute(update(changes).where(changes.c.key == row.key).values(values))
    return found


def forget_revived(connection: Connection, task: Task, removed: Sequence[str]) -> list[str]:
    """Forget again, and return, those of these lessons that had been forgotten before they were added."""
    found = cells_of(connection, task, [("lesson", id) for id in removed])
    if revived := [id for (_, id), logged in found.items() if was_revived(logged)]:
        tombstones.leave(connection, task, revived)
        forget_lessons(connection, task, revived)
        wiping.note_due(connection, task)
    return revived


def rewrite(connection: Connection, task: Task, part: Part, change: Callable[[State], State | None]) -> None:
    """Change every state of one sort in the log. None deletes all the entries on that thing."""
    gone = set()
    for entry in list(entries(connection, task, change_entries.c.part == part)):
        old = {name: state for name in ("before", "after") if (state := getattr(entry, name))}
        new = {name: change(state) for name, state in old.items()}
        if None in new.values():
            gone.add(entry.id)
        elif new != old:
            connection.execute(update(change_entries).where(change_entries.c.key == entry.key).values(new))
    forget_lessons(connection, task, gone, part)


def mask(connection: Connection, task: Task, masks: Sequence[str]) -> None:
    """Apply new masks. What was undone goes for good if its input holds such data."""
    label_too = has_written_labels(task.kind)

    def hidden(state: State) -> State | None:
        label, (id, metadata) = checked_label(state["label"]), map(state.get, states.ORIGIN)
        given = Example(
            state.get("input", ""), label, state.get("options"), id, state["note"], metadata or {}
        )
        new, details = masked(given, masks, label_too), Example("", metadata=state.get("details") or {})
        if new.lesson_id != given.lesson_id or masked(details, masks) != details:
            return None
        if new != given:
            values = {"label": new.label, "note": new.note, "user_id": new.id, "metadata": new.metadata}
            values |= dict.fromkeys(states.REVIEW)
            state = state | {name: value for name, value in values.items() if name in state}
        return state | {"history": list(map(hidden, state["history"]))} if "history" in state else state

    def unless_masked(row: State) -> State | None:
        return None if unlabelled.holds_masked(row["input"], row["metadata"], masks) else row

    rewrite(connection, task, "lesson", hidden)
    rewrite(connection, task, "row", unless_masked)
    logged = connection.execute(select(changes).where(changes.c.task == task.key)).all()
    if logged:  # The caller finishes the wiping. A new task has nothing to wipe.
        wiping.note_due(connection, task)
    for row in logged:
        if name := row.about.get("file"):
            about = row.about | {"file": masked(Example(name), masks).input}
            connection.execute(update(changes).where(changes.c.key == row.key).values(about=about))


def _of(task: Task) -> ColumnElement[bool]:
    return change_entries.c.change.in_(select(changes.c.key).where(changes.c.task == task.key))
