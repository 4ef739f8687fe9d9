"""Puts a backup in a memory's place, and keeps what was there."""

from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection

from mentee.errors import InputError, MenteeError, NotFound
from mentee.memory import lessons, tasks, unlabelled
from mentee.memory.db.base import Database
from mentee.memory.forgetting import forget, masks, tombstones, wiping
from mentee.memory.forgetting.tombstones import OVERRIDE, say_left_out
from mentee.memory.guidance import versions
from mentee.memory.history import erasing
from mentee.memory.serving import jobs, served_answers
from mentee.memory.snapshots import store
from mentee.memory.transfer import backup
from mentee.messages import Fix, notify
from mentee.task import Task
from mentee.util.text import counted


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


def restore(source: Database, target: Database, override: bool = False) -> Restored:
    """Copy the backup beside the memory, and put it in that one's place once it is whole.

    The copy first gets the memory's forgetting and masks, unless `override` takes those back.
    """
    check(source, target)
    with closing(target.beside("restoring")) as staged:
        if source.is_same_as(staged):
            raise InputError(f"Restoring needs the name {staged.name} for itself.", "Rename the backup.")
        staged.drop()  # One that a kill has left.
        try:
            backup.copy(source, staged)
            left_forgotten = 0 if override else _carry_over(target, staged)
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


def _carry_over(replaced: Database, staged: Database) -> int:
    """Give the copy what the memory has forgotten and masked. Returns how many lessons that takes from it."""
    try:
        with closing(replaced):
            if not replaced.exists:
                return 0
            with replaced.read() as connection:
                hashes = tombstones.of_memory(connection)
                masked = {
                    task.name: task.settings.mask
                    for name in tasks.names(connection)
                    for task in tombstones.under_each_name(connection, tasks.require(connection, name))
                }
    except MenteeError:
        notify("The memory cannot be read, so what was forgotten or masked after the backup is so no longer.")
        return 0
    count = 0
    with staged.write() as connection:
        found = [tasks.require(connection, name) for name in tasks.names(connection)]
        known = [set(tombstones.all_of(connection, task)) for task in found]
        tombstones.add_to_memory(connection, hashes)
        for task, before in zip(found, known, strict=True):
            new = set(tombstones.all_of(connection, task)) - before
            if tombstones.task_marks(task, new):
                count += forget.remove_task(connection, task).lessons
                say_left_out(f"task '{task.name}'")
                continue
            count += _forget_again(connection, task) if new else 0
            try:
                masks.add(connection, tasks.require(connection, task.name), masked.get(task.name, ()))
            except masks.HoldsUnmasked as error:
                raise InputError(
                    f"The backup lacks a mask of task '{task.name}', so nothing was changed. {error.cause}",
                    Fix("Forget that in a copy of the backup, or do without the mask with {}.", OVERRIDE),
                ) from None
    wiping.finish(staged)
    return count


def _forget_again(connection: Connection, task: Task) -> int:
    """Forget all that the task holds and has a hash of. Returns how many lessons that is."""
    answers = served_answers.all_of(connection, task)
    ids = [id for answer in answers for id in (answer.id, answer.question)]
    ids += [id for id, _ in erasing.labellings(connection, task)]
    ids += [row["id"] for row in erasing.rows(connection, task)]
    wordings: set[str] = set()
    for each in store.with_copies(connection, task):
        ids += [lesson.id for lesson in lessons.each(connection, each)]
        ids += [row.id for row in unlabelled.each(connection, each)]
        wordings |= {rule.text for version in versions.history(connection, each) for rule in version.rules}
    if forgotten_rules := tombstones.rules_among(connection, task, wordings):
        forget.forget_wordings(connection, task, forgotten_rules)
        say_left_out(f"{counted(len(forgotten_rules), 'rule')} of task '{task.name}'")
    found = tombstones.among(connection, task, [*ids, *jobs.ids_with_files(connection, task)])
    kept_answers = found & {answer.id for answer in answers}
    selection = forget.Selection(found - kept_answers, kept_answers)
    return forget.forget_selection(connection, task, selection).lessons if found else 0
