"""A memory and its tasks, for all that needs no model."""

import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, Self

from mentee.errors import InputError, StoreError
from mentee.example import LabelValue
from mentee.memory import disputes, lessons, tasks, unlabelled
from mentee.memory.db.base import Database
from mentee.memory.db.locations import database_at
from mentee.memory.derived import fits
from mentee.memory.disputes import Dispute
from mentee.memory.forgetting import forget, wiping
from mentee.memory.forgetting.forget import Forgotten
from mentee.memory.guidance import versions
from mentee.memory.guidance.editor import GuidanceEditor
from mentee.memory.history import changes, log, undo
from mentee.memory.history.log import Change
from mentee.memory.history.undo import Undone
from mentee.memory.labels import LabelEditor
from mentee.memory.metadata import Where
from mentee.memory.records import Labelling, Lesson, Summary
from mentee.memory.snapshots.editor import SnapshotEditor
from mentee.memory.teaching import Outcome
from mentee.memory.transfer import backup, restore
from mentee.memory.transfer.rescue import Rescue
from mentee.memory.transfer.restore import Restored
from mentee.messages import Fix, Term, notify
from mentee.task import Task
from mentee.util.arguments import whole_number

if TYPE_CHECKING:
    from mentee.memory.history.instructions import Instruction


DEFAULT_MEMORY = "memory.mentee"


class Memory:
    """A file, or a PostgreSQL URL, that holds any number of tasks. Threads and processes may share it.

    Nothing here calls a model. Close it when you are done, or use it in a `with` block.

    Args:
        location: The file's path, or the URL. The memory is created by the first import or `learn`.
    """

    def __init__(self, location: str | os.PathLike[str] | Database = DEFAULT_MEMORY) -> None:
        self._database = location if isinstance(location, Database) else database_at(location)
        if self._database.exists and self._database.is_writable:
            try:
                wiping.finish(self._database, waits=False)
            except StoreError as error:
                notify(error.cause, error.fix)

    @property
    def location(self) -> str:
        """The memory's path, or its URL without the password."""
        return self._database.name

    def tasks(self) -> list[str]:
        """Return the names of all tasks, sorted."""
        if not self._database.exists:
            return []
        with self._database.read() as connection:
            return tasks.names(connection)

    def task(self, name: str = "default") -> "TaskMemory":
        """Return one task's lessons, labels and guidance.

        Args:
            name: The task's name. The task need not exist yet.
        """
        return TaskMemory(self._database, tasks.checked_name(name))

    def export(self, task: str | None = None) -> Generator[dict[str, Any], None, None]:
        """Yield JSON-ready records, all from one consistent moment.

        From a damaged file it yields all that can be read, then raises a `StoreError` that names the rest.

        Args:
            task: The name of the task to export. By default, every task is exported.
        """
        from mentee.memory.transfer.export import export_tasks

        rescue = Rescue()
        with self._database.read() as connection:
            yield from export_tasks(connection, [task] if task else tasks.names(connection), rescue)
            connection.rollback()  # SQLite would not commit a transaction that has met damage.
        rescue.raise_if_incomplete(self.location)

    def import_records(
        self, records: Iterable[Mapping[str, Any]], task: str | None = None, *, override: bool = False
    ) -> dict[Outcome, int]:
        """Add all of an export, or nothing, and return the number of lessons with each outcome.

        Args:
            records: What `export` yielded.
            task: A new name for the export's only task.
            override: Also brings back the lessons, rules and tasks that were forgotten here.
        """
        from mentee.memory.transfer.export_reader import read_records
        from mentee.memory.transfer.importer import import_and_log

        contents = read_records(records, task)
        outcomes: Counter[Outcome] = Counter()
        with self._database.write(create=True) as connection:
            for name, content in contents.items():
                outcomes += import_and_log(connection, name, content, override)
        wiping.finish(self._database)
        return dict(outcomes)

    def backup(self, location: str | os.PathLike[str]) -> str:
        """Copy everything into a new memory, and return that memory's `location`.

        Args:
            location: A file's path or a PostgreSQL URL. It must not hold a memory already.
        """
        with closing(database_at(location)) as target:
            backup.copy(self._database, target)
        return target.name

    @staticmethod
    def restore(
        backup: str | os.PathLike[str],
        location: str | os.PathLike[str] = DEFAULT_MEMORY,
        *,
        override: bool = False,
    ) -> Restored:
        """Put a backup in a memory's place. What was there is kept beside it, under another name.

        It refuses a backup that is damaged, and a memory that any program has open, this one included.

        Args:
            backup: The file or PostgreSQL URL that `backup` wrote. It stays where it is.
            location: The memory to replace. It may be damaged or missing.
            override: Also takes back the forgetting and the masks that came after the backup.
        """
        with closing(database_at(backup)) as source, closing(database_at(location)) as target:
            return restore.restore(source, target, override)

    def check(self) -> list[str]:
        """Check the memory's integrity, and return a sentence for each problem found."""
        return list(backup.problems(self._database))

    def close(self) -> None:
        """Release the connections to the database."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class TaskMemory:
    """One task in a memory. Get it from `Memory.task` or `Learner.task`.

    Attributes:
        name: The task's name.
        guidance: Reads and edits the task's rules.
        labels: Describes, renames and merges the task's labels.
        snapshots: Makes, lists, compares and deletes the task's snapshots.
    """

    def __init__(self, database: Database, name: str) -> None:
        self.name = name
        self.guidance = GuidanceEditor(database, name)
        self.labels = LabelEditor(database, name)
        self.snapshots = SnapshotEditor(database, name)
        self._database = database

    def exists(self) -> bool:
        """Return whether the task has been taught anything yet."""
        if not self._database.exists:
            return False
        with self._database.read() as connection:
            return tasks.state(connection, self.name) is not None

    def info(self) -> Task:
        """Return the task's kind, instruction, labels and settings. It is quicker than `summary`."""
        with self._database.read() as connection:
            return tasks.require(connection, self.name)

    def summary(self) -> Summary:
        """Return the task with counts of its lessons, critiques, corrections and rules."""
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
                unlabelled.count(connection, task),
            )

    def lessons(
        self,
        *,
        label: LabelValue | None = None,
        words: str = "",
        where: Mapping[str, Any] | None = None,
        limit: int | None = None,
    ) -> list[Lesson]:
        """Return the lessons that meet all the conditions given, oldest first.

        Args:
            label: A label or tag that they have.
            words: Words that their input holds, in any letter case. Parts of words match too.
            where: Metadata that they were given, such as `{"customer": 42}`.
            limit: The most lessons to return.
        """
        with self._database.read() as connection:
            task = tasks.require(connection, self.name)
            conditions = lessons.matching(connection, task, words, label)
            if not where:
                return list(lessons.where(connection, task, *conditions, limit=limit))
            wanted = Where(where)
            keys = wanted.lesson_keys(connection, task)
            wanted.refuse_unknown_names()
            candidates = lessons.where(connection, task, *conditions)
            return [lesson for lesson in candidates if lesson.key in keys][:limit]

    def lesson(self, id: str | int) -> Lesson:
        """Return one lesson.

        Args:
            id: The lesson's id, or the id that you gave its example.
        """
        with self._database.read() as connection:
            return lessons.require(connection, tasks.require(connection, self.name), str(id))

    def history(self, id: str | int) -> list[Labelling]:
        """Return every label that a lesson was given, oldest first.

        Args:
            id: The lesson's id, or the id that you gave its example.
        """
        with self._database.read() as connection:
            key = lessons.require(connection, tasks.require(connection, self.name), str(id)).key
            return lessons.histories(connection, [key])[key]

    def disputes(self) -> list[Dispute]:
        """Return the lessons that people have given different labels, until `correct` settles them."""
        with self._database.read() as connection:
            return list(disputes.each(connection, tasks.require(connection, self.name)))

    def set_instruction(self, text: str, *, author: str | None = None) -> None:
        """Say what the task is. The next prediction reads it, and `undo` takes it back.

        Args:
            text: The instruction. An empty text removes it.
            author: Who sets it, for the log.
        """
        from mentee.memory.history import instructions

        with self._database.write() as connection:
            instructions.set_text(connection, tasks.require(connection, self.name), text, author)

    def instructions(self) -> list["Instruction"]:
        """Return every wording that the instruction has had, oldest first. The last is the current one."""
        from mentee.memory.history import instructions

        with self._database.read() as connection:
            return instructions.history(connection, tasks.require(connection, self.name))

    def export_guide(self) -> str:
        """Return the task as TOML, which `learn` takes as its `guide`."""
        from mentee.memory.guide import as_toml

        with self._database.read() as connection:
            return as_toml(tasks.require(connection, self.name))

    def log(self, *, limit: int | None = None) -> list[Change]:
        """Return the changes that were made to the task, newest first.

        Args:
            limit: The most changes to return.
        """
        limit = None if limit is None else whole_number("limit", limit)
        with self._database.read() as connection:
            return log.newest(connection, tasks.require(connection, self.name), limit)

    @contextmanager
    def as_of(self, revision: int | None) -> Iterator[None]:
        """Within the block, refuse a write to anything that another change has altered since a revision.

        Args:
            revision: The `revision` of `info` when you last looked. None refuses nothing.
        """
        token = changes.seen_revision.set(None if revision is None else whole_number("revision", revision))
        try:
            yield
        finally:
            changes.seen_revision.reset(token)

    def undo(self, change: int | None = None, *, author: str | None = None) -> Undone:
        """Take back a change, so that the task is as if it had never been made. No model is called.

        Later changes stay, and an error names any that are in the way. What was forgotten does not return.

        Args:
            change: Its number in `log`, or that of an undo. By default, the last change that stands.
            author: Who takes it back, for the log.
        """
        number = None if change is None else whole_number("change", change)
        with self._database.write() as connection:
            undone = undo.undo_change(connection, tasks.require(connection, self.name), number, author)
        wiping.finish(self._database)  # A revived lesson that goes is forgotten again.
        return undone

    def forget(
        self, *ids: str | int, where: Mapping[str, Any] | None = None, dry_run: bool = False
    ) -> Forgotten:
        """Remove lessons, with all that was derived from them. Learning their file again leaves them out.

        Args:
            ids: The lessons' ids, or the ids that you gave their examples.
            where: Also removes whatever was given this metadata, such as `{"customer": 42}`.
            dry_run: Only says what would go.
        """
        if not ids and not where:
            example = Term('where={"customer": 42}', "customer=42")
            raise InputError(
                "Nothing was named.",
                Fix(
                    "Say what to forget: lesson ids, or metadata such as {}.",
                    example,
                    client="Say what to forget: lesson ids, or metadata.",
                ),
            )
        return forget.forget_lessons(self._database, self.name, [str(id) for id in ids], where or {}, dry_run)

    def forget_all(self, *, dry_run: bool = False) -> Forgotten:
        """Remove the whole task, with its log, its snapshots and all that was derived from it.

        Learning starts it afresh, but no earlier export or backup brings it back.

        Args:
            dry_run: Only says what would go.
        """
        return forget.forget_task(self._database, self.name, dry_run)
