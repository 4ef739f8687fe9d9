"""What `auto` stands on: trials, which were paid for, and the fit, which can always be made again."""

from typing import Any

from sqlalchemy import Connection, select

from mentee.example import LabelValue
from mentee.kinds import choice_kind_of, lists_labels
from mentee.memory import tasks
from mentee.memory.db.schema import derived
from mentee.memory.derived import items
from mentee.memory.derived.items import WHOLE_TASK, Item, Lineage
from mentee.memory.records import Trial
from mentee.task import Task


def trials_of(connection: Connection, task: Task) -> list[Trial]:
    return [
        Trial(item.lesson or 0, item.name or "", basis=item.basis or "", key=item.key, **item.about)
        for item in items.get(connection, task, "trial")
    ]


def save_trial(connection: Connection, task: Task, trial: Trial, sources: Lineage) -> None:
    about = {name: getattr(trial, name) for name in ("model", "shares", "is_weighed", "among")}
    item = Item("trial", trial.strategy, trial.lesson, trial.basis, about)
    if items.put(connection, item, sources, task.version):
        tasks.change(connection, task)


def answer_of(task: Task, trial: Trial) -> set[LabelValue]:
    """The label that the model gave, or its tags, as the task spells them now."""
    return choice_kind_of(task).likeliest({task.spelt(label): p for label, p in trial.shares})


def drop_trials(connection: Connection, task: Task, strategy: str) -> None:
    items.drop(connection, task, "trial", derived.c.name == strategy)
    tasks.change(connection, task)


def drop_trials_of_lost_labels(connection: Connection, task: Task) -> None:
    task = tasks.reread(connection, task)
    trials = trials_of(connection, task) if lists_labels(task) else ()
    lost = (trial for trial in trials if not all(task.label_for(label) for label, _ in trial.shares))
    items.drop_keys(connection, (trial.key for trial in lost))


def load(connection: Connection, task: Task) -> Item | None:
    """The stored fit, with its plain values as `about` and its classifier as `payload`."""
    return next(iter(items.get(connection, task, "fit")), None)


def about(connection: Connection, task: Task) -> dict[str, Any]:
    """The plain values of the stored fit, without its classifier. It is empty if there is none."""
    stored = connection.scalar(select(derived.c.about).where(items.of(task, "fit")))
    return stored if isinstance(stored, dict) else {}


def account(connection: Connection, task: Task) -> list[str]:
    """In plain words, what was chosen and why."""
    return list(map(str, about(connection, task).get("account", ())))


def reads_distilled_rules(connection: Connection, task: Task) -> bool:
    """Whether `auto` asks the model at all, and then with the distilled rules that have helped."""
    policy = about(connection, task).get("policy")
    return policy is None or bool(policy["strategy"] == "SEM_CRIT" and policy["ask_below"])


def save(connection: Connection, task: Task, about: Any, classifier: bytes) -> None:
    """Store the fit of this revision of the task, unless a newer one is there."""
    newer = select(derived.c.key).where(items.of(task, "fit"), derived.c.revision > task.revision)
    if not connection.scalar(newer):
        items.put(connection, Item("fit", about=about, payload=classifier), WHOLE_TASK, task.version)
