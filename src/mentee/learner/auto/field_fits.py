"""A classifier for each of a record's fields that has a closed set of values.

Each is the classifier of an ordinary task, whose labels are that field's values. They are quick to fit and
share the lessons' vectors and hidden states, so they are not stored.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sqlalchemy import Connection

from mentee.core.session import TaskContext
from mentee.example import NO_TAGS, LabelValue, checked_label, label_text, tags_of
from mentee.kinds import KINDS, LABELS
from mentee.kinds.record import as_record
from mentee.learner.auto import fit, stacking
from mentee.learner.auto.features import Items, Questions
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.probe import MAX_PROBED, StateReader
from mentee.learner.auto.stacking import TrainingSet
from mentee.memory import lessons, states
from mentee.memory.records import Lesson
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.record import RecordField
from mentee.task import Label, Task

_MAX_LESSONS = 2000


@dataclass(frozen=True)
class FieldFit:
    field: RecordField
    task: Task
    """The task of choosing this field's value."""
    fit: Fit

    def label_of(self, value: Any) -> LabelValue:
        return _label_of(self.field, value)

    def value_of(self, label: LabelValue | None) -> Any:
        if self.field.type == "list":
            return list(tags_of(label or ())) or None
        return None if label == NO_TAGS else label


class FieldFitter:
    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._fits: tuple[object, list[FieldFit]] | None = None
        self._states: dict[str, dict[int, Vectors]] = {}
        self._fitting = asyncio.Lock()

    async def current(self, run: Run, task: Task, reader: StateReader | None) -> list[FieldFit]:
        """With a reader, the lessons that have no hidden state yet are read first."""
        closed = [field for field in task.fields if field.choices]
        if not closed:
            return []
        async with self._fitting:
            signature = (task.key, task.revision, reader and reader.basis)
            if self._fits is None or self._fits[0] != signature:
                taught, vectors = await self._context.read(partial(_sample, task))
                hidden = await self._hidden_states(run, reader, taught[:MAX_PROBED]) if reader else {}
                make = partial(_fit_of, task, taught, vectors, hidden, reader.basis if reader else None)
                self._fits = signature, await asyncio.to_thread(list, map(make, closed if taught else ()))
            return self._fits[1]

    async def _hidden_states(
        self, run: Run, reader: StateReader, taught: Sequence[Lesson]
    ) -> dict[int, Vectors]:
        found = await self._context.read(partial(states.load, task=reader.task, basis=reader.basis))
        found |= self._states.get(reader.basis, {})
        missing = [lesson.key for lesson in taught if lesson.key not in found]
        if missing:
            await reader.read_lessons(run, missing, found)
        self._states = {} if self._context.database.is_writable else {reader.basis: found}
        return {i: found[lesson.key] for i, lesson in enumerate(taught) if lesson.key in found}


def _sample(task: Task, connection: Connection) -> tuple[list[Lesson], Vectors]:
    keys = lessons.sample_keys(connection, task, _MAX_LESSONS)
    found, vectors = lessons.by_keys(connection, keys), lessons.vectors(connection, keys)
    keys = [key for key in keys if key in vectors]
    return [found[key] for key in keys], np.array([vectors[key] for key in keys], np.float32)


def _fit_of(
    task: Task,
    taught: Sequence[Lesson],
    vectors: Vectors,
    hidden: Mapping[int, Vectors],
    basis: str | None,
    field: RecordField,
) -> FieldFit:
    is_list = field.type == "list"
    relabelled = [replace(row, label=_label_of(field, as_record(row.label)[field.name])) for row in taught]
    values = dict.fromkeys(
        [
            *field.choices,
            *[NO_TAGS] * (field.is_optional and not is_list),
            *(tag for row in relabelled for tag in tags_of(row.label)),
        ]
    )
    labels = tuple(Label(i, value, label_text(value)) for i, value in enumerate(values, 1))
    own = Task(task.name, "tags" if is_list else LABELS.name, labels=labels, key=task.key)
    data = TrainingSet(
        questions=Questions(Items.of(task, taught, vectors)),
        truths=fit.truths_of(own, relabelled),
        encoding=KINDS[own.kind].encoding(own, None),
        states=hidden if len(hidden) > 1 else None,
    )
    return FieldFit(field, own, fit.make(own, relabelled, stacking.train(data), (), basis))


def _label_of(field: RecordField, value: Any) -> LabelValue:
    """A lesson that is older than the schema may have a value that the field no longer takes."""
    if field.type == "list":
        return checked_label([item for item in value or () if item in field.choices])
    return checked_label(value) if value in field.choices else NO_TAGS
