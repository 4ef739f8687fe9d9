"""A task's instruction: setting it alone, and its history, which the log of changes holds."""

from dataclasses import dataclass

from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.memory import guide
from mentee.memory.db import schema
from mentee.memory.history import changes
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
    """Return the wordings, oldest first. What was undone is left out, so the last is the current one."""
    rows = changes.all_of(connection, task)
    setting = schema.change_entries.c
    found = list(changes.entries(connection, task, setting.part == "setting", setting.id == "instruction"))
    standing = [
        (rows[one.number], one.after["value"])
        for one in found
        if one.after and not rows[one.number].undone_by
    ]
    first = found[0].before["value"] if standing and found[0].before else task.instruction
    wordings = [Instruction(first)]
    for row, text in standing:
        wordings += [Instruction(text, row.number, row.at, row.author)] if text != wordings[-1].text else []
    if wordings[-1].text != task.instruction:  # It stays from a first upload that was undone.
        wordings.append(Instruction(task.instruction))
    return wordings if first else wordings[1:]
