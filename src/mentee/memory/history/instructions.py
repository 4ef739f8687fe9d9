"""A task's instruction: setting it alone, and its history, which the log of changes holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, select

from mentee.errors import InputError
from mentee.memory import guide
from mentee.memory.db.schema import changes
from mentee.memory.history.changes import Recording
from mentee.task import Task


@dataclass(frozen=True)
class Instruction:
    """One wording that a task's instruction has had.

    Attributes:
        text: The wording, or None where the task had no instruction.
        change: The number of the change that set it, or None if it is older than the log.
        at: When it was set, as an ISO 8601 time in UTC.
        author: Who set it.
    """

    text: str | None
    change: int | None = None
    at: str | None = None
    author: str | None = None


def set_text(connection: Connection, task: Task, text: str, author: str | None) -> None:
    if task.holds_advice:
        raise InputError(
            f"Task '{task.name}' holds the agent's advice, which has no instruction.", "Add a rule."
        )
    if not isinstance(text, str):
        raise InputError("An instruction is a text.", "Give an empty one to remove it.")
    with Recording("instruction", author).editing(connection, task.name):
        guide.save(connection, task, guide.Guide().model_copy(update={"instruction": text}))


def history(connection: Connection, task: Task) -> list[Instruction]:
    """Oldest first. What was undone is left out, so the last is the current one."""
    edits = [(row, pair) for row, pair in _edits(connection, task) if not row.undone_by]
    first = edits[0][1][0] if edits else task.instruction
    later = [Instruction(after, row.number, row.at, row.author) for row, (_, after) in edits]
    return [Instruction(first), *later] if first else later


def _edits(connection: Connection, task: Task) -> Iterator[tuple[Row[Any], list[str | None]]]:
    query = select(changes).where(changes.c.task == task.key, changes.c.edits != [])
    for row in connection.execute(query.order_by(changes.c.number)).all():
        for edit in row.edits:
            if "instruction" in edit.get("description", {}):
                yield row, edit["description"]["instruction"]
