"""Each hour's counts of answers, audits, reviews and spending. They outlive the answers themselves."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sqlalchemy import Connection, insert, select, update

from mentee.example import label_key
from mentee.memory.db.schema import counts
from mentee.task import Task


@dataclass
class Tally:
    amounts: Counter[str] = field(default_factory=Counter)
    """Answers `served`, and those `abstained`, `failed` and `unfamiliar`. Audits `right`, `wrong` and
    `skipped`. Answers `reviewed` and `agreed` with. `calls`, those `unpriced`, `tokens` and `cost`."""
    labels: Counter[str] = field(default_factory=Counter)
    """How often each of the task's labels was answered, by its key."""

    @property
    def answered(self) -> int:
        return self.amounts["served"] - self.amounts["abstained"] - self.amounts["failed"]

    def __add__(self, other: "Tally") -> "Tally":
        total = Tally(self.amounts.copy(), self.labels.copy())
        total.amounts.update(other.amounts)
        total.labels.update(other.labels)
        return total


def hour_of(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H}"


def this_hour() -> str:
    return hour_of(datetime.now(UTC))


def add(connection: Connection, task: Task, hour: str, tally: Tally) -> None:
    is_its_row = (counts.c.task == task.key) & (counts.c.hour == hour)
    row = connection.execute(select(counts.c.amounts, counts.c.labels).where(is_its_row)).first()
    total = tally + Tally(*map(Counter, row or ()))
    values = {"amounts": total.amounts, "labels": _still_known(task, task, total.labels)}
    if row:
        connection.execute(update(counts).where(is_its_row).values(values))
    else:
        connection.execute(insert(counts).values(task=task.key, hour=hour, **values))


def by_hour(connection: Connection, task: Task, start: str) -> dict[str, Tally]:
    query = select(counts).where(counts.c.task == task.key, counts.c.hour >= start)
    return {row.hour: Tally(Counter(row.amounts), Counter(row.labels)) for row in connection.execute(query)}


def follow_labels(connection: Connection, earlier: Task, task: Task) -> None:
    """Drop each label that has gone, since it may have been a customer's name."""
    for row in connection.execute(select(counts).where(counts.c.task == task.key)).all():
        if (known := _still_known(earlier, task, row.labels)) != row.labels:
            connection.execute(update(counts).where(counts.c.key == row.key).values(labels=known))


def _still_known(earlier: Task, task: Task, labels: Mapping[str, int]) -> Counter[str]:
    known: Counter[str] = Counter()
    for key, times in labels.items():
        if label := task.successor_of(key, earlier):
            known[key if task.label_for(key) else label_key(label.value)] += times
    return known
