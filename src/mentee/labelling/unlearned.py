"""Tells whether a task has learned what a person typed, so that the file it is in may be written over."""

from collections.abc import Sequence

from mentee.errors import InputError
from mentee.example import Example
from mentee.labelling.pool import waiting_rows
from mentee.learning.ingest import group_examples
from mentee.memory import lessons
from mentee.memory.teaching import LabelSource, outcome_of
from mentee.session import TaskContext


async def has_learned(context: TaskContext, examples: Sequence[Example]) -> bool:
    """Whether learning these would add no lesson and change none."""
    if not examples:
        return True
    task = await context.store.find()
    if task is None or any(example.label is None or example.is_blank for example in examples):
        return False
    try:
        _, groups = group_examples(task, list(examples))
        known = await context.store.read(lessons.by_ids, list(groups))
        outcomes = {outcome_of(task, groups[id][-1], known[id], False, LabelSource()) for id in known}
    except InputError:
        return False
    return "relabelled" not in outcomes and not await waiting_rows(context, task, examples)
