"""A snapshot laid out as a memory of its own, so that all that answers from a task can answer from it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select

from mentee.memory import lessons, tasks
from mentee.memory.db import schema
from mentee.memory.db.base import Database
from mentee.memory.db.temporary import TemporaryDatabase
from mentee.memory.derived import fits
from mentee.memory.guidance import versions
from mentee.memory.guidance.rule_tree import CONTRAST
from mentee.memory.guidance.versions import StoredRule, Version
from mentee.memory.records import Lesson
from mentee.memory.snapshots import store
from mentee.memory.transfer.export_format import FrozenTask
from mentee.task import Task


class SnapshotDatabase(TemporaryDatabase):
    """A snapshot's copy, made again once the name stands for another, or something was forgotten."""

    def __init__(self, original: Database, task: str, snapshot: str) -> None:
        super().__init__(f"the snapshot '{snapshot}'")
        self._original, self._task, self._snapshot = original, task, snapshot
        self._state: tuple[int, int, list[str]] | None = None
        # The task gets a new key each time, so that all that was cached for the old one is dropped.
        self._task_keys = itertools.count(1)

    @property
    def id(self) -> str:
        """That of the original, whose journals it shares."""
        return self._original.id

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._turn:
            self._original.ask(self._follow)
            with super().read() as connection:
                yield connection

    def _follow(self, source: Connection) -> None:
        state = store.state(source, self._task, self._snapshot)
        if state != self._state:
            snapshot = store.require(source, self._task, self._snapshot)
            with self.write() as target:
                target.execute(delete(schema.tasks))
                copy = _Copy(source, target, tasks.require(source, self._task), snapshot)
                copy.make(next(self._task_keys), forgot_at=state[1])
            self._state = state


class _Copy:
    def __init__(self, source: Connection, target: Connection, live: Task, snapshot: Row[Any]) -> None:
        self._source, self._target, self._live, self._snapshot = source, target, live, snapshot
        self._frozen = FrozenTask.model_validate(snapshot.frozen)
        then, now = self._frozen.settings, live.settings
        has_same_fields = list(then.embedded_fields) == list(now.embedded_fields)
        self._keeps_vectors = has_same_fields and then.embedder == now.embedder
        self._keys: dict[str, int] = {}

    def make(self, key: int, forgot_at: int) -> None:
        task = self._add_task(key, forgot_at)
        own = store.own_lessons(self._source, self._snapshot)
        self._share_lessons(task, set(own))
        # Those that came with an import have no key, and get theirs last.
        for lesson in sorted(filter(None, own.values()), key=lambda lesson: not lesson.key):
            self._add_lesson(task, lesson)
        self._copy_states()
        self._copy_unlabelled(task)
        self._copy_fit(task)
        trials = (record.as_trial(self._keys) for record in self._frozen.trials)
        fits.add_trials(self._target, list(filter(None, trials)))
        self._add_guidance(task)

    def _add_guidance(self, task: Task) -> None:
        for key in self._frozen.contrasts:  # Only so that their rules are known for what they are.
            values = {"level": CONTRAST, "position": 0, "is_current": False, "revision": 0, "parts": []}
            self._target.execute(insert(schema.chunks).values(key=key, task=task.key, **values))
        rules = tuple(StoredRule(rule.text, rule.pinned, rule.chunk) for rule in self._frozen.rules)
        versions.add(self._target, task, Version(1, rules, "frozen", self._snapshot.at))

    def _add_task(self, key: int, forgot_at: int) -> Task:
        frozen, name = self._frozen, self._live.name
        # A mask that was added since holds here too.
        masks = dict.fromkeys([*frozen.settings.mask, *self._live.settings.mask])
        row = insert(schema.tasks).values(
            key=key,
            name=name,
            kind=frozen.kind,
            instruction=frozen.instruction,
            settings=asdict(replace(frozen.settings, mask=tuple(masks))),
            revision=max(frozen.revision, forgot_at),
        )
        self._target.execute(row)
        if frozen.labels:
            tasks.insert_labels(self._target, tasks.require(self._target, name), frozen.labels)
        return tasks.require(self._target, name)

    def _share_lessons(self, task: Task, replaced: set[str]) -> None:
        table = schema.lessons
        changed = {"task": task.key, "revision": 0} | ({} if self._keeps_vectors else {"vector": None})
        shared = select(table).where(
            table.c.task == self._live.key, table.c.key <= self._snapshot.last_lesson
        )
        with self._source.execute(shared.execution_options(yield_per=1000)) as found:
            for page in found.mappings().partitions():
                rows = [row for row in page if row["id"] not in replaced]
                self._keys |= {row["id"]: row["key"] for row in rows}
                if rows:
                    self._target.execute(insert(table), [dict(row) | changed for row in rows])

    def _add_lesson(self, task: Task, lesson: Lesson) -> None:
        table = schema.lessons
        same_input = select(table.c.vector).where(table.c.task == self._live.key, table.c.id == lesson.id)
        row = insert(table).values(
            **lesson.to_dict(),
            key=lesson.key or None,
            task=task.key,
            revision=0,
            words=lessons.words_of(lesson.input, lesson.options),
            vector=self._source.scalar(same_input) if self._keeps_vectors else None,
        )
        self._keys[lesson.id] = self._target.execute(row.returning(table.c.key)).scalar_one()

    def _copy_states(self) -> None:
        """Copy the hidden states. Each names its prompt, so one of a later prompt is simply not used."""
        query = select(schema.lessons.c.id, schema.states.c.basis, schema.states.c.state).join(schema.states)
        found = self._source.execute(query.where(schema.lessons.c.task == self._live.key))
        rows = [
            {"lesson": self._keys[id], "basis": basis, "state": state}
            for id, basis, state in found
            if id in self._keys
        ]
        if rows:
            self._target.execute(insert(schema.states), rows)

    def _copy_unlabelled(self, task: Task) -> None:
        table = schema.unlabelled
        changed = {"task": task.key} | ({} if self._keeps_vectors else {"vector": None})
        query = select(table).where(
            table.c.task == self._live.key, table.c.key <= self._snapshot.last_unlabelled
        )
        rows = [dict(row) | changed for row in self._source.execute(query).mappings()]
        if rows:
            self._target.execute(insert(table), rows)

    def _copy_fit(self, task: Task) -> None:
        """Copy the fit. Once the task has moved on, it only lends the vectors of names and options."""
        stored = fits.load(self._source, self._live)
        if stored and self._keeps_vectors:
            revision, about, classifier = stored
            is_same = revision == self._live.revision == self._frozen.revision
            fits.save(self._target, task, about if is_same else [], classifier)
