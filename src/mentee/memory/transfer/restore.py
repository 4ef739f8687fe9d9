"""Puts a backup in a memory's place, and keeps what was there."""

from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

from mentee.errors import InputError, MenteeError, NotFound
from mentee.memory import lessons, tasks, unlabelled
from mentee.memory.db.base import Database
from mentee.memory.forgetting import forget, tombstones, wiping
from mentee.memory.snapshots import store
from mentee.memory.transfer import backup
from mentee.messages import notify

_Tombstones = dict[str, list[tuple[str, str]]]


@dataclass(frozen=True)
class Restored:
    """What `Memory.restore` did.

    Attributes:
        location: The memory that now holds the backup's contents.
        replaced: Where what it held before is kept, or None if there was nothing.
        left_forgotten: The number of the backup's lessons that were forgotten since, and stay so.
    """

    location: str
    replaced: str | None
    left_forgotten: int


def restore(source: Database, target: Database) -> Restored:
    """Copy the backup beside the memory, and put it in that one's place once it is whole."""
    check(source, target)
    forgotten = _tombstones_of(target)
    with closing(target.beside("restoring")) as staged:
        if source.is_same_as(staged):
            raise InputError(f"Restoring needs the name {staged.name} for itself.", "Rename the backup.")
        staged.drop()  # One that a kill has left.
        try:
            backup.copy(source, staged)
            left_forgotten = _forget_again(staged, forgotten)
            staged.close()
            target.refuse_if_in_use()
            replaced = target.replace_with(staged, f"replaced_{datetime.now(UTC):%Y%m%d_%H%M%S_%f}"[:-3])
        finally:
            staged.drop()
    return Restored(target.name, replaced, left_forgotten)


def check(source: Database, target: Database) -> None:
    """Raise unless the backup is sound and nothing else has the memory open."""
    if source.is_same_as(target):
        raise InputError(f"{source.name} is the memory itself.", "Name a backup of it.")
    try:
        problems = list(backup.problems(source))
    except NotFound:
        raise NotFound(f"There is no backup at {source.name}.", "Check its name.") from None
    except MenteeError as error:
        problems = [error.cause.partition(", and was left")[0]]
    if problems:
        raise InputError(
            f"The backup cannot be used, so nothing was changed. {problems[0].rstrip('.')}.", "Try another."
        )
    target.refuse_if_in_use()


def _tombstones_of(database: Database) -> _Tombstones:
    try:
        with closing(database):
            if not database.exists:
                return {}
            with database.read() as connection:
                found = (tasks.require(connection, name) for name in tasks.names(connection))
                return {task.name: tombstones.all_of(connection, task) for task in found}
    except MenteeError:
        notify("The memory cannot be read, so lessons that were forgotten after the backup will be back.")
        return {}


def _forget_again(database: Database, forgotten: _Tombstones) -> int:
    count = 0
    with database.write() as connection:
        for task in filter(None, (tasks.find(connection, name) for name in forgotten if forgotten[name])):
            tombstones.add(connection, task, forgotten[task.name])
            ids: list[str] = []
            for each in store.with_copies(connection, task):
                ids += [lesson.id for lesson in lessons.each(connection, each)]
                ids += [row.id for row in unlabelled.each(connection, each)]
            if questions := tombstones.among(connection, task, ids):
                count += forget.forget_selection(connection, task, forget.Selection(questions)).lessons
    wiping.finish(database)
    return count
