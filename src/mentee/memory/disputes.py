"""Disputes: inputs that people have given different labels.

Each person has one vote on a lesson, their newest label. A file's labels are no votes. Nothing is stored but
the lesson's history, so disputes follow every undo, merge, export and forgetting.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, func, select

from mentee.example import LabelValue, checked_label, label_key
from mentee.memory import lessons, tasks
from mentee.memory.db.schema import labellings
from mentee.memory.db.schema import lessons as lessons_table
from mentee.memory.records import Labelling, Lesson
from mentee.messages import Fix, Term, notify
from mentee.record import Record
from mentee.task import Task
from mentee.util.text import excerpt


@dataclass(frozen=True)
class Dispute:
    """A lesson that people have given different labels, and that nobody has settled since.

    Attributes:
        lesson: The lesson, with the label that stands.
        votes: Each person's newest label, oldest first.
    """

    lesson: Lesson
    votes: tuple[Labelling, ...]

    @property
    def support(self) -> float:
        """The share of the votes that are for the label which stands."""
        standing = label_key(self.lesson.label)
        return sum(label_key(vote.label) == standing for vote in self.votes) / len(self.votes)

    def __str__(self) -> str:
        return "; ".join(f"{vote.author or 'someone unnamed'}: {excerpt(vote.label)}" for vote in self.votes)

    def to_dict(self) -> dict[str, Any]:
        """Return the dispute as `mentee memory disputes --json` prints it."""
        shown = ("label", "author", "note", "at")
        votes = [{name: getattr(vote, name) for name in shown} for vote in self.votes]
        return self.lesson.to_dict() | {"votes": votes, "support": self.support}


def announce(dispute: Dispute) -> None:
    settle = Term("settle=True", "--settle")
    for_clients = "Settle it under Disputes, or with the field 'settle'."
    standing, votes = dispute.lesson.label, [vote.label for vote in dispute.votes]
    cause = f"People disagree on this input ({dispute}), so '{excerpt(standing)}' stands for now."
    if isinstance(standing, Record):
        records = [vote for vote in votes if isinstance(vote, Record)]
        names = sorted({name for vote in records for name in vote | standing if vote[name] != standing[name]})
        cause = f"People disagree on this input's {' and '.join(names)}, so the majority stands for now."
    notify(cause, Fix("To decide it, correct it with {}.", settle, client=for_clients))


def person(author: str | None) -> str:
    """Return what tells people apart. All who give no name count as one."""
    return label_key(author or "")


def votes_in(task: Task, history: Sequence[Labelling]) -> list[Labelling]:
    """Return each person's newest label since the last settlement or override, oldest first."""
    votes: dict[str, Labelling] = {}
    for given in sorted(history, key=lambda given: given.at):
        if given.source == "settled" or given.overrides:
            votes.clear()
        if given.source != "file":
            votes.pop(person(given.author), None)
            votes[person(given.author)] = replace(given, label=task.spelt(checked_label(given.label)))
    return list(votes.values())


def majority(task: Task, history: Sequence[Labelling]) -> Labelling | None:
    """Return the newest vote for the label that stands, or None if nobody disagrees.

    In a tie a settlement stands, or else the newest label. The agent's answers are not voted on.
    """
    votes = votes_in(task, history)
    counts = Counter(label_key(vote.label) for vote in votes)
    if len(counts) < 2 or task.holds_advice:
        return None
    settled = {label_key(vote.label) for vote in votes if vote.source == "settled"}
    return max(reversed(votes), key=lambda vote: (counts[key := label_key(vote.label)], key in settled))


def is_new_vote(task: Task, history: Sequence[Labelling], given: Labelling) -> bool:
    """Whether a label changes the votes or their order, even if it repeats one in the history."""

    def tally(labellings: Sequence[Labelling]) -> list[tuple[str, LabelValue, bool]]:
        votes = votes_in(task, labellings)
        return [(person(vote.author), vote.label, vote.source == "settled") for vote in votes]

    return (given.source != "file" or given.overrides) and tally(history) != tally([*history, given])


def corrections_of(
    connection: Connection, task: Task, ids: Sequence[str]
) -> tuple[dict[str, Lesson], dict[str, Dispute]]:
    """Return the lessons with these ids that people have labelled, and the disputes over them."""
    corrected = lessons.corrected(connection, task, ids)
    return corrected, among(connection, task, list(corrected.values()))


def among(connection: Connection, task: Task, found: Sequence[Lesson]) -> dict[str, Dispute]:
    """Return the disputes over these lessons, by their ids."""
    corrected = [lesson for lesson in found if lesson.source != "file"]
    histories = lessons.histories(connection, [lesson.key for lesson in corrected])
    return {
        lesson.id: Dispute(lesson, tuple(votes_in(task, histories[lesson.key])))
        for lesson in corrected
        if majority(task, histories[lesson.key])
    }


def each(connection: Connection, task: Task) -> Iterator[Dispute]:
    """Yield the task's disputes, by the age of their lessons."""
    query = (
        select(labellings.c.lesson)
        .join(lessons_table)
        .where(lessons_table.c.task == task.key, labellings.c.source != "file")
        .group_by(labellings.c.lesson)
        .having(func.count(func.coalesce(labellings.c.author, "").distinct()) > 1)
    )
    for keys in tasks.in_batches(sorted(connection.scalars(query))):
        yield from among(connection, task, list(lessons.by_keys(connection, keys).values())).values()


def count(connection: Connection, task: Task) -> int:
    """Return how many of the task's lessons are disputed."""
    return sum(1 for _ in each(connection, task))
