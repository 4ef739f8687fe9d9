"""The instruction and descriptions that `improve` wrote. They stem from lessons, and go with any of those."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from sqlalchemy import Connection

from mentee.memory import tasks
from mentee.memory.derived import states
from mentee.memory.history import erasing
from mentee.memory.history.states import State
from mentee.memory.transfer.export_format import TaskRecord
from mentee.task import Rewrite, Task

Texts = Mapping[int | None, str | None]
"""Descriptions by their label's id, and the instruction under None."""


def texts_of(task: Task) -> dict[int | None, str | None]:
    return {None: task.instruction} | {label.id: label.description for label in task.labels}


def with_texts(task: Task, texts: Texts) -> Task:
    labels = tuple(
        replace(label, description=texts.get(label.id, label.description)) for label in task.labels
    )
    return replace(task, instruction=texts.get(None, task.instruction), labels=labels)


def rewritten(task: Task, texts: Texts, lesson_ids: Collection[str]) -> Task:
    """The task with these texts, and with a record of the lessons that they were written from."""
    current = texts_of(task)
    # Every prompt of the search held the texts of earlier searches, so their lessons count too.
    standing = [rewrite for rewrite in task.settings.rewrites if rewrite.text in current.values()]
    sources = tuple(sorted({*lesson_ids, *(id for rewrite in standing for id in rewrite.lessons)}))
    originals = {rewrite.text: rewrite.original for rewrite in standing}
    new = [
        Rewrite(text, originals.get(current[part] or "", current[part]), sources)
        for part, text in texts.items()
        if text and text != current[part]
    ]
    settings = replace(task.settings, rewrites=(*task.settings.rewrites, *new))
    return replace(with_texts(task, texts), settings=settings)


def without_lessons(task: Task, ids: Collection[str] | None = None) -> Task:
    """The task with a person's own texts in place of those that stem from these lessons, or from any."""
    gone = _stemming_from(task, ids)
    originals = {rewrite.text: rewrite.original for rewrite in gone}
    texts = {part: originals[text] for part, text in texts_of(task).items() if text in originals}
    kept = tuple(rewrite for rewrite in task.settings.rewrites if rewrite not in gone)
    return replace(with_texts(task, texts), settings=replace(task.settings, rewrites=kept))


def header_without(record: TaskRecord, ids: Collection[str] | None = None) -> TaskRecord:
    """As `without_lessons`, for an exported task."""
    task = without_lessons(Task("", "", record.instruction, record.labels, record.settings), ids)
    return record.model_copy(
        update={name: getattr(task, name) for name in ("instruction", "labels", "settings")}
    )


def save(connection: Connection, task: Task) -> None:
    for label in task.labels:
        tasks.update_label(connection, task, label)
    tasks.change(connection, task, instruction=task.instruction, settings=task.settings)


def forget(connection: Connection, task: Task, ids: Collection[str]) -> None:
    """Take what stems from these lessons out of the task and out of its log."""
    task = tasks.require(connection, task.name)
    if gone := _stemming_from(task, ids):
        save(connection, without_lessons(task, ids))
        states.wipe(connection, task)
        _erase_in_log(connection, task, {rewrite.text: rewrite.original for rewrite in gone})


def _stemming_from(task: Task, ids: Collection[str] | None) -> list[Rewrite]:
    return [
        rewrite
        for rewrite in task.settings.rewrites
        if ids is None or not set(rewrite.lessons).isdisjoint(ids)
    ]


def _erase_in_log(connection: Connection, task: Task, originals: Mapping[str, str | None]) -> None:
    def as_written(name: str, state: State) -> State:
        return (
            state | {name: originals.get(state[name], state[name])} if isinstance(state[name], str) else state
        )

    erasing.rewrite(connection, task, "setting", partial(as_written, "value"))
    erasing.rewrite(connection, task, "label", partial(as_written, "description"))
