"""A memory and its tasks, for all that needs no model."""

import logging
import os
from collections import Counter
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from typing import Any, Self

from mentee.errors import InputError, StoreError
from mentee.example import LabelValue
from mentee.memory import backup, fits, forget, lessons, tasks, versions
from mentee.memory.db.base import Database
from mentee.memory.db.locations import database_at
from mentee.memory.forget import Forgotten
from mentee.memory.guidance import GuidanceEditor
from mentee.memory.labels import LabelEditor
from mentee.memory.records import Labelling, Lesson, Summary
from mentee.memory.teaching import Outcome
from mentee.task import Task

log = logging.getLogger(__name__)

DEFAULT_MEMORY = "memory.mentee"


class Memory:
    """A file, or a PostgreSQL URL, that holds any number of tasks. Threads and processes may share it."""

    def __init__(self, location: str | os.PathLike[str] | Database = DEFAULT_MEMORY) -> None:
        self._database = location if isinstance(location, Database) else database_at(location)
        if self._database.exists and self._database.is_writable:
            try:
                forget.finish_wiping(self._database)
            except StoreError as error:
                log.warning("%s", error)

    @property
    def location(self) -> str:
        """Its path, or its URL without the password."""
        return self._database.name

    def tasks(self) -> list[str]:
        if not self._database.exists:
            return []
        with self._database.read() as connection:
            return tasks.names(connection)

    def task(self, name: str = "default") -> "TaskMemory":
        return TaskMemory(self._database, tasks.checked_name(name))

    def export(self, task: str | None = None) -> Generator[dict[str, Any], None, None]:
        """Every task, or one, as JSON-ready records from one consistent moment."""
        from mentee.memory.export import export_task

        with self._database.read() as connection:
            for name in [task] if task else tasks.names(connection):
                yield from export_task(connection, tasks.require(connection, name))

    def import_records(
        self, records: Iterable[Mapping[str, Any]], task: str | None = None
    ) -> dict[Outcome, int]:
        """Add all of an export, or nothing. `task` renames the one task in it. Returns counts of lessons."""
        from mentee.memory.import_records import read_records
        from mentee.memory.importer import import_task

        contents = read_records(records, task)
        outcomes: Counter[Outcome] = Counter()
        with self._database.write(create=True) as connection:
            for name, content in contents.items():
                outcomes += import_task(connection, name, content)
        return dict(outcomes)

    def backup(self, location: str | os.PathLike[str]) -> str:
        """Copy all of it into a new memory, in a file or in PostgreSQL. Returns that memory's `location`."""
        with closing(database_at(location)) as target:
            backup.copy(self._database, target)
        return target.name

    def check(self) -> list[str]:
        """What is wrong with it; empty if nothing is."""
        return list(backup.problems(self._database))

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class TaskMemory:
    """One task in a memory. Wherever a lesson's id is wanted, the user's own id for it works too."""

    def __init__(self, database: Database, name: str) -> None:
        self.name = name
        self.guidance = GuidanceEditor(database, name)
        self.labels = LabelEditor(database, name)
        self._database = database

    def exists(self) -> bool:
        """Whether the task has been taught anything yet."""
        if not self._database.exists:
            return False
        with self._database.read() as connection:
            return tasks.state(connection, self.name) is not None

    def info(self) -> Task:
        """The task's kind, instruction, labels and settings. `summary` adds counts, which take longer."""
        with self._database.read() as connection:
            return tasks.require(connection, self.name)

    def summary(self) -> Summary:
        with self._database.read() as connection:
            task = tasks.require(connection, self.name)
            guidance = versions.latest(connection, task)
            counts = lessons.count_by_label(connection, task) if task.labels else {}
            return Summary(
                task,
                lessons.count(connection, task),
                lessons.count(connection, task, lessons.HAS_CRITIQUE),
                lessons.count(connection, task, lessons.IS_CORRECTED),
                {label.value: counts.get(label.value, 0) for label in task.labels},
                guidance.number,
                len(guidance.rules),
                fits.account(connection, task),
            )

    def lessons(
        self,
        *,
        label: LabelValue | None = None,
        words: str = "",
        where: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> list[Lesson]:
        """Oldest first: those with this label, that hold all these words, and that have this metadata."""
        with self._database.read() as connection:
            task = tasks.require(connection, self.name)
            conditions = lessons.holds_words(words)
            if label is not None:
                conditions.append(tasks.has_tag(connection, task, task.spelt(label)))
            if not where:
                return list(lessons.where(connection, task, *conditions, limit=limit))
            keys = {lesson.key for lesson in forget.matching(connection, task, where)}
            return [lesson for lesson in lessons.where(connection, task, *conditions) if lesson.key in keys][
                :limit
            ]

    def lesson(self, id: str | int) -> Lesson:
        with self._database.read() as connection:
            return lessons.require(connection, tasks.require(connection, self.name), str(id))

    def history(self, id: str | int) -> list[Labelling]:
        """Every label that the lesson was given, oldest first."""
        with self._database.read() as connection:
            key = lessons.require(connection, tasks.require(connection, self.name), str(id)).key
            return lessons.histories(connection, [key])[key]

    def export_guide(self) -> str:
        """The task as TOML, which `learn` takes as its `guide`."""
        from mentee.memory.guide import as_toml

        with self._database.read() as connection:
            return as_toml(tasks.require(connection, self.name))

    def forget(self, *ids: str | int, where: Mapping[str, Any] | None = None) -> Forgotten:
        """Remove these lessons, and those with this metadata, with all that was derived from them."""
        if not ids and not where:
            raise InputError("Say what to forget: lesson ids, or metadata such as customer=42.")
        return forget.forget_lessons(self._database, self.name, [str(id) for id in ids], where or {})

    def forget_all(self) -> Forgotten:
        """Remove the whole task."""
        return forget.forget_task(self._database, self.name)
