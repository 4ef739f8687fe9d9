"""Gives a task more masks. Learning, importing and restoring all do so here, and nothing takes one away."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.example import Example
from mentee.kinds import has_written_labels
from mentee.masking import checked_masks, would_mask
from mentee.memory import tasks, unlabelled
from mentee.memory.derived import items, students
from mentee.memory.history import erasing
from mentee.memory.records import Labelling, Lesson
from mentee.memory.serving import served_answers
from mentee.memory.snapshots import store
from mentee.memory.transfer.rescue import Rescue
from mentee.messages import Fix, Term
from mentee.task import Task


class HoldsUnmasked(InputError):
    """A mask cannot be added, because something that is stored holds what it would hide."""


def add(connection: Connection, task: Task, masks: Sequence[str]) -> Task:
    """Add those masks that the task lacks, and return the task as it then is.

    Masking cannot reach back into the critiques and guidance that were drawn from a lesson, so one that holds
    such a value is in the way. An unlabelled row or a kept answer that holds one is simply dropped, and so
    is the student, which has read rows that are not kept.
    """
    masks = checked_masks([*task.settings.mask, *masks])
    if set(masks) == set(task.settings.mask):
        return task
    check_columns(task, masks)
    label_too = has_written_labels(task.kind)
    for each in store.with_copies(connection, task):
        for lesson, history in Rescue(is_on=False).lessons(connection, each):
            if holds_masked(lesson, history, masks, label_too):
                raise _in_the_way(task, lesson.id)
        rows = unlabelled.each(connection, each)
        holding = [row.id for row in rows if unlabelled.holds_masked(row.input, row.metadata, masks)]
        if unlabelled.remove(connection, each, holding):
            items.invalidate(connection, each, ())
        students.drop(connection, each)
    answers = served_answers.all_of(connection, task)
    served = {one.id: Example(one.input, one.label, one.options, metadata=one.metadata) for one in answers}
    served_answers.remove(connection, task, [id for id in served if would_mask(served[id], masks, label_too)])
    erasing.mask(connection, task, masks)
    tasks.set_settings(connection, task, mask=masks)
    return tasks.require(connection, task.name)


def holds_masked(lesson: Lesson, history: Iterable[Labelling], masks: Sequence[str], label_too: bool) -> bool:
    """Whether the masks would hide anything in a lesson, or in what it was given earlier."""
    # Advice also holds the situation that it was given for, and a reflection on it.
    texts = {name: value for name, value in (lesson.details or {}).items() if name != "drew_on"}
    forms = [Example(lesson.input, options=lesson.options, metadata=texts)]
    entries: list[Lesson | Labelling] = [lesson, *history]
    for given in entries:
        forms.append(Example("", given.label, id=given.user_id, note=given.note, metadata=given.metadata))
    return any(would_mask(form, masks, label_too) for form in forms)


def check_columns(task: Task, masks: Sequence[str]) -> None:
    """Refuse a column whose name would be masked: the task must keep that name, to find the column again."""
    settings = task.settings
    for name in (*settings.input_columns, *settings.option_columns, settings.label_column or ""):
        if would_mask(Example("", metadata={name: None}), masks):
            raise HoldsUnmasked(f"The name of the column '{name}' holds what is to be masked.", "Rename it.")


def _in_the_way(task: Task, id: str) -> HoldsUnmasked:
    forget_all = Term("task.forget_all()", f"mentee memory forget --all --task {task.name}")
    return HoldsUnmasked(
        f"Lesson {id} already holds what this would mask, now or in its history.",
        Fix(
            "Forget such lessons first, or start afresh with: {}",
            forget_all,
            client="Forget such lessons first.",
        ),
    )
