"""Making, listing, comparing and deleting a task's snapshots."""

from dataclasses import dataclass

from sqlalchemy import Connection

from mentee.example import LabelValue
from mentee.memory import lessons, tasks
from mentee.memory.db.base import Database
from mentee.memory.forgetting import wiping
from mentee.memory.guidance import versions
from mentee.memory.history.log import Change
from mentee.memory.history.revert import revert
from mentee.memory.records import Lesson
from mentee.memory.search import ann
from mentee.memory.search.index import kind_of_index
from mentee.memory.snapshots import store
from mentee.memory.snapshots.store import Snapshot
from mentee.task import Task


@dataclass(frozen=True)
class Difference:
    """How a task differs from an earlier snapshot of it.

    Attributes:
        added: The lessons that only the newer one has.
        removed: The lessons that only the older one has.
        relabelled: Each lesson whose label differs, as the older one has it and as the newer one does.
        rules_added: The rules that only the newer one has.
        rules_removed: The rules that only the older one has.
        labels_changed: The labels that only one of them has, or that they describe differently.
        instruction: The older instruction and the newer one, if they differ.
    """

    added: tuple[Lesson, ...]
    removed: tuple[Lesson, ...]
    relabelled: tuple[tuple[Lesson, Lesson], ...]
    rules_added: tuple[str, ...]
    rules_removed: tuple[str, ...]
    labels_changed: tuple[LabelValue, ...]
    instruction: tuple[str | None, str | None] | None

    def to_dict(self) -> dict[str, object]:
        """Return the difference as JSON-ready values."""
        return vars(self) | {
            "added": [lesson.to_dict() for lesson in self.added],
            "removed": [lesson.to_dict() for lesson in self.removed],
            "relabelled": [new.to_dict() | {"earlier_label": old.label} for old, new in self.relabelled],
        }


class SnapshotEditor:
    """Freezes a task under a name, so that answers stay the same while teaching goes on.

    Get it from `TaskMemory.snapshots`. Wherever a snapshot is named, `"latest"` works too.
    """

    def __init__(self, database: Database, task: str) -> None:
        self._database, self._task = database, task

    def create(self, name: str) -> Snapshot:
        """Freeze the task as it is now, and make that the latest snapshot.

        Args:
            name: A name that no other snapshot of this task has.
        """
        with self._database.write() as connection:
            snapshot = store.create(connection, tasks.require(connection, self._task), name)
        index_snapshot(self._database, self._task, name)
        return snapshot

    def get(self, name: str = store.LATEST) -> Snapshot:
        """Return one snapshot.

        Args:
            name: Its name.
        """
        with self._database.read() as connection:
            return store.named(connection, tasks.require(connection, self._task), name)

    def list(self) -> list[Snapshot]:
        """Return all the snapshots, oldest first."""
        with self._database.read() as connection:
            return store.all_of(connection, tasks.require(connection, self._task))

    def make_latest(self, name: str) -> Snapshot:
        """Make `latest` stand for this snapshot. A server that answers from `latest` moves over at once.

        Args:
            name: Its name.
        """
        with self._database.write() as connection:
            return store.make_latest(connection, tasks.require(connection, self._task), name)

    def revert(self, name: str, *, author: str | None = None) -> Change | None:
        """Put the task back as a snapshot has it, and return that change, which `undo` takes back.

        Returns None if there was nothing to log. What was forgotten since does not return, and masks stay.

        Args:
            name: Its name.
            author: Who reverts, for the log.
        """
        with self._database.write() as connection:
            change = revert(connection, tasks.require(connection, self._task), name, author)
        wiping.finish(self._database)  # A revived lesson that goes is forgotten again.
        return change

    def delete(self, name: str) -> None:
        """Delete a snapshot. If it was the latest, the one that was the latest before it is so again.

        Args:
            name: Its name.
        """
        with self._database.write() as connection:
            store.remove(connection, tasks.require(connection, self._task), name)

    def compare(self, old: str, new: str | None = None) -> Difference:
        """Return what has changed since a snapshot.

        Args:
            old: The earlier snapshot's name.
            new: The later one's name. By default, the task as it is now.
        """
        with self._database.read() as connection:
            task = tasks.require(connection, self._task)
            earlier = store.frozen(connection, task.name, old)
            later = task if new is None else store.frozen(connection, task.name, new)
            return _difference(connection, earlier, later)


def index_snapshot(database: Database, task: str, name: str) -> None:
    """Give a large snapshot its search index now, so that no answer waits for it or changes with it."""
    copy = database.ask(lambda connection: store.frozen(connection, task, name))
    for _ in ann.keep_up(database, kind_of_index(database), copy.name):
        pass


def _difference(connection: Connection, old: Task, new: Task) -> Difference:
    before, after = ({lesson.id: lesson for lesson in lessons.each(connection, side)} for side in (old, new))
    old_rules, new_rules = (
        [rule.text for rule in versions.latest(connection, side).rules] for side in (old, new)
    )
    pairs = [(before[id], lesson) for id, lesson in after.items() if id in before]
    old_labels, new_labels = (
        {label.value: (label.name, label.description) for label in side.labels} for side in (old, new)
    )
    return Difference(
        added=tuple(lesson for id, lesson in after.items() if id not in before),
        removed=tuple(lesson for id, lesson in before.items() if id not in after),
        relabelled=tuple((was, now) for was, now in pairs if was.label != now.label),
        rules_added=tuple(rule for rule in new_rules if rule not in old_rules),
        rules_removed=tuple(rule for rule in old_rules if rule not in new_rules),
        labels_changed=tuple(
            value for value in old_labels | new_labels if old_labels.get(value) != new_labels.get(value)
        ),
        instruction=None if old.instruction == new.instruction else (old.instruction, new.instruction),
    )
