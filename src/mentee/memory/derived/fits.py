"""What `auto` stands on: trials, which were paid for, and the fit, which can always be made again."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from mentee.example import LabelValue
from mentee.kinds import choice_kind_of, lists_labels
from mentee.memory import tasks
from mentee.memory.db import schema
from mentee.memory.db.schema import fits, lessons, trials
from mentee.memory.records import Trial
from mentee.task import Task


def trials_of(connection: Connection, task: Task) -> list[Trial]:
    columns = (trials.c[name] for name in Trial.__dataclass_fields__)
    found = connection.execute(
        select(*columns).join(lessons).where(lessons.c.task == task.key).order_by(trials.c.key)
    )
    return [Trial(*row) for row in found]


def save_trial(connection: Connection, task: Task, trial: Trial) -> None:
    """Unless a lesson behind it was forgotten while the model was at work."""
    needed = {trial.lesson, *trial.sources}
    if set(connection.scalars(select(lessons.c.key).where(lessons.c.key.in_(needed)))) == needed:
        connection.execute(
            delete(trials).where(trials.c.lesson == trial.lesson, trials.c.strategy == trial.strategy)
        )
        add_trials(connection, [trial])
        tasks.change(connection, task)


def answer_of(task: Task, trial: Trial) -> set[LabelValue]:
    """The label that the model gave, or its tags, as the task spells them now."""
    return choice_kind_of(task).likeliest({task.spelt(label): p for label, p in trial.shares})


def drop_trials(connection: Connection, task: Task, strategy: str) -> None:
    of_task = trials.c.lesson.in_(select(lessons.c.key).where(lessons.c.task == task.key))
    connection.execute(delete(trials).where(of_task, trials.c.strategy == strategy))
    tasks.change(connection, task)


def add_trials(connection: Connection, new: Sequence[Trial]) -> None:
    if new:
        connection.execute(insert(trials), [vars(trial) for trial in new])


def forget(connection: Connection, task: Task, keys: Collection[int]) -> None:
    """Drop the fit, and the trials that drew on these lessons or name a label that has gone with them."""
    connection.execute(delete(fits).where(fits.c.task == task.key))
    now = tasks.reread(connection, task)
    for trial in trials_of(connection, task):
        names_lost_label = lists_labels(now) and not all(now.label_for(label) for label, _ in trial.shares)
        if names_lost_label or any(key in keys for key in trial.sources):
            connection.execute(
                delete(trials).where(trials.c.lesson == trial.lesson, trials.c.strategy == trial.strategy)
            )


def load(connection: Connection, task: Task) -> tuple[int, Any, bytes] | None:
    """The task's revision when it was fitted, the fit's plain values, and its classifier."""
    row = connection.execute(
        select(fits).where(fits.c.task == task.key, fits.c.epoch == task.index_epoch)
    ).first()
    return (row.revision, row.about, row.classifier) if row else None


def about(connection: Connection, task: Task) -> dict[str, Any]:
    """The plain values of the stored fit, without its classifier. It is empty if there is none."""
    stored = connection.scalar(select(fits.c.about).where(fits.c.task == task.key))
    return stored if isinstance(stored, dict) else {}


def account(connection: Connection, task: Task) -> list[str]:
    """In plain words, what was chosen and why."""
    return list(map(str, about(connection, task).get("account", ())))


def save(connection: Connection, task: Task, about: Any, classifier: bytes) -> None:
    """Unless a lesson was forgotten since `task` was read, or a newer fit is there."""
    is_intact = (schema.tasks.c.key == task.key) & (schema.tasks.c.index_epoch == task.index_epoch)
    is_newer = (fits.c.task == task.key) & (fits.c.revision > task.revision)
    if connection.scalar(select(schema.tasks.c.key).where(is_intact)) and not connection.scalar(
        select(fits.c.key).where(is_newer)
    ):
        connection.execute(delete(fits).where(fits.c.task == task.key))
        values = {
            "revision": task.revision,
            "epoch": task.index_epoch,
            "about": about,
            "classifier": classifier,
        }
        connection.execute(insert(fits).values(task=task.key, **values))


def copy(source: Connection, task: Task, target: Connection, new: Task, keys: Mapping[int, int]) -> None:
    """Give a task's fit to its copy, whose lessons have other `keys`."""
    if stored := load(source, task):
        revision, about, classifier = stored
        with suppress(LookupError, TypeError):  # A fit that cannot be read is made again.
            about["verdicts"]["keys"] = [keys[key] for key in about["verdicts"]["keys"]]
            about["probed"] = [keys[key] for key in about.get("probed", ())]
            save(target, replace(new, revision=revision), about, classifier)
