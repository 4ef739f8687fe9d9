"""Turns labelled examples into lessons, and decides which label and note win."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from sqlalchemy import Connection, insert, update

from mentee.errors import Stale
from mentee.example import Example, LabelValue, label_key, option_named, tags_of
from mentee.kinds.raters import by_input
from mentee.masking import masked
from mentee.memory import disputes, lessons, tasks
from mentee.memory.altering import alter
from mentee.memory.db import schema
from mentee.memory.forgetting import tombstones
from mentee.memory.history.changes import Recording, claim, seen_revision
from mentee.memory.history.states import State
from mentee.memory.records import Labelling, Lesson, Source, now
from mentee.task import Task
from mentee.util.text import excerpt, storable

Outcome = Literal["added", "relabelled", "known", "outranked", "forgotten"]
OUTCOMES: dict[Outcome, str] = {
    "added": "new",
    "relabelled": "relabelled",
    "known": "already known",
    "outranked": "kept a newer or corrected label",
    "forgotten": "left forgotten",
}


@dataclass(frozen=True)
class LabelSource:
    """Who gives the labels, and with what authority."""

    source: Source = "file"
    author: str | None = None
    override: bool = False
    """This lets a file undo corrections and forgetting."""
    new_labels: bool = False
    """Whether labels that the task lacks are meant as new, however like one of its own they look."""

    @classmethod
    def correcting(cls, author: str | None, settle: bool = False, new_label: bool = False) -> "LabelSource":
        return cls("settled" if settle else "correction", author and storable(author), new_labels=new_label)

    @property
    def is_decisive(self) -> bool:
        return self.override or self.source != "file"


@dataclass
class Taught:
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    lessons: list[Lesson] = field(default_factory=list)
    """The lessons are as they are now stored. Forgotten ones are left out."""
    claims: dict[str, State] = field(default_factory=dict)
    """What was said of each lesson, for the log."""


def describe_outcomes(counts: Mapping[Outcome, int]) -> str:
    return (
        ", ".join(f"{counts[key]:,} {words}" for key, words in OUTCOMES.items() if counts.get(key)) or "none"
    )


def group_by_lesson(examples: Sequence[Example]) -> dict[str, list[Example]]:
    groups = by_input(examples)
    for group in groups.values():  # A repeat without a note must not cost the lesson its note.
        last = group[-1]
        notes = [example.note for example in group if example.note and example.label == last.label]
        if notes and not last.note:
            group[-1] = replace(last, note=notes[-1])
    return groups


def label_in(task: Task, example: Example, lesson: Lesson | None = None) -> LabelValue:
    """Return the example's label as the task spells it."""
    assert example.label is not None
    if lesson and lesson.options:
        return option_named(example.label, lesson.options)
    return task.spelt(example.label)


def outcome_of(
    task: Task, example: Example, lesson: Lesson | None, is_forgotten: bool, label_source: LabelSource
) -> Outcome:
    if lesson is None:
        return "forgotten" if is_forgotten and not label_source.is_decisive else "added"
    is_same = label_in(task, example, lesson) == lesson.label
    if lesson.source != "file" and not label_source.is_decisive:
        return "known" if is_same else "outranked"
    return "known" if is_same and example.note in (None, lesson.note) else "relabelled"


def teach(
    connection: Connection, task: Task, groups: dict[str, list[Example]], label_source: LabelSource
) -> Taught:
    """A group's last example speaks for it, unless other people outvote it. All enter the history."""
    ids = list(groups)
    before = lessons.by_ids(connection, task, ids)
    forgotten = tombstones.among(connection, task, ids)
    outcomes = {
        id: outcome_of(task, groups[id][-1], before.get(id), id in forgotten, label_source) for id in ids
    }
    for id, winner in _outvoted(connection, task, groups, before, label_source).items():
        outcomes[id] = "outranked"
        if before[id].source == "file" or label_key(winner.label) != label_key(before[id].label):
            task = tasks.add_labels(connection, task, [winner.label])
            restored = replace(groups[id][-1], label=winner.label, note=winner.note)
            _write(connection, task, {id: restored}, before, winner.source)
    changed = {id: groups[id][-1] for id in ids if outcomes[id] in ("added", "relabelled")}
    task = tasks.add_labels(connection, task, (label_in(task, example) for example in changed.values()))
    if changed:
        _write(connection, task, changed, before, label_source.source)
        tombstones.lift(connection, task, [id for id in changed if id in forgotten])
    if label_source.source != "file":
        confirmed = [before[id].key for id in ids if outcomes[id] == "known"]
        alter(connection, task, {key: {"source": label_source.source} for key in confirmed})
    after = lessons.by_ids(connection, task, ids)
    given = _labellings(task, groups, after, label_source)
    has_new_history = _extend_histories(connection, task, given, after, set(changed))
    if has_new_history and not changed:
        tasks.change(connection, task)
    revived = [after[id].key for id in changed if id in forgotten and id not in before]
    if revived:
        connection.execute(
            update(schema.labellings).where(schema.labellings.c.lesson.in_(revived)).values(revived=True)
        )
    override = {"override": True} if label_source.override else {}
    claims = {
        id: claim(own[-1].label, own[-1].source, own[-1].note, own) | override for id, own in given.items()
    }
    return Taught(Counter(outcomes.values()), [after[id] for id in ids if id in after], claims)


def teach_and_log(
    connection: Connection,
    task: Task,
    groups: dict[str, list[Example]],
    label_source: LabelSource,
    recording: Recording,
) -> Taught:
    if label_source.source != "file":
        _refuse_if_outdated(connection, task, groups, label_source)
    with recording.teaching(connection, task, list(groups)) as claims:
        taught = teach(connection, task, groups, label_source)
        claims |= taught.claims
    return taught


def _outvoted(
    connection: Connection,
    task: Task,
    groups: dict[str, list[Example]],
    known: dict[str, Lesson],
    label_source: LabelSource,
) -> dict[str, Labelling]:
    """Return, for each lesson on which this person's label would lose, the vote that wins."""
    if label_source.source == "file":
        return {}
    histories, winners = lessons.histories(connection, [lesson.key for lesson in known.values()]), {}
    for id, given in _labellings(task, groups, known, label_source).items():
        winner = disputes.majority(task, [*histories[known[id].key], *given])
        if winner and label_key(winner.label) != label_key(task.spelt(given[-1].label)):
            winners[id] = winner
    return winners


def _write(
    connection: Connection, task: Task, changed: dict[str, Example], before: dict[str, Lesson], source: Source
) -> None:
    revision = tasks.change(connection, task)
    new, relabelled = [], {}
    for id, example in changed.items():
        label = label_in(task, example, before.get(id))
        labelling = {"label": label, "note": example.note, "source": source}
        if id in before:
            relabelled[before[id].key] = labelling | {"critique": None, "critic": None}
            continue
        question = {"input": example.input, "options": example.options}
        words = lessons.words_of(example.input, example.options)
        origin = {"user_id": example.id, "metadata": example.metadata}
        new.append(
            {"task": task.key, "id": id, "words": words, "revision": revision} | question | labelling | origin
        )
    if new:
        connection.execute(insert(schema.lessons), new)
    alter(connection, task, relabelled)
    tasks.drop_unused_labels(connection, task, (before[id].label for id in changed if id in before))


def _refuse_if_outdated(
    connection: Connection, task: Task, groups: dict[str, list[Example]], label_source: LabelSource
) -> None:
    """A screen may still show a lesson that was forgotten, or an answer that a person has corrected.

    Accepting that answer is a vote only if it comes under a name that has not labelled the input.
    """
    known = lessons.by_ids(connection, task, list(groups))
    if seen_revision.get() is not None and tombstones.among(connection, task, list(groups)) - known.keys():
        raise Stale("This lesson has been forgotten, and stays so.")
    for id, lesson in known.items() if label_source.source == "accepted" else ():
        votes = disputes.votes_in(task, lessons.histories(connection, [lesson.key])[lesson.key])
        if disputes.person(label_source.author) not in ("", *(disputes.person(one.author) for one in votes)):
            continue
        if lesson.source != "file" and lesson.label != label_in(task, groups[id][-1], lesson):
            raise Stale(
                f"A person has labelled this input '{excerpt(lesson.label)}' meanwhile.",
                "To replace that, send a correction.",
            )


def _labellings(
    task: Task, groups: dict[str, list[Example]], stored: dict[str, Lesson], by: LabelSource
) -> dict[str, list[Labelling]]:
    origin = by.source, now(), by.author
    return {
        id: [
            Labelling(_as_given(task, row, lesson), *origin, row.note, row.id, row.metadata, by.override)
            for row in groups[id]
        ]
        for id, lesson in stored.items()
    }


def _extend_histories(
    connection: Connection,
    task: Task,
    labellings: dict[str, list[Labelling]],
    stored: dict[str, Lesson],
    changed: set[str],
) -> bool:
    histories = lessons.histories(connection, [lesson.key for lesson in stored.values()])
    rows = []
    for id, lesson in stored.items():
        seen = {_identity(task, given) for given in histories[lesson.key]}
        for given in labellings[id]:
            identity = _identity(task, given)
            restores_earlier_label = id in changed and histories[lesson.key] and given is labellings[id][-1]
            is_new_vote = disputes.is_new_vote(task, histories[lesson.key], given)
            if identity not in seen or restores_earlier_label or is_new_vote:
                seen.add(identity)
                rows.append(vars(given) | {"lesson": lesson.key})
    if rows:
        connection.execute(insert(schema.labellings), rows)
    return bool(rows)


def _as_given(task: Task, example: Example, lesson: Lesson) -> LabelValue:
    """A former name stays in the history, so that undoing a merge separates this lesson too."""
    assert example.label is not None
    is_former = any(
        (label := task.label_for(tag)) and label.was_called(tag) for tag in tags_of(example.label)
    )
    return example.label if is_former else label_in(task, example, lesson)


def _identity(task: Task, given: Labelling) -> str:
    label = task.spelt(given.label)
    return repr(
        (label, given.source, given.author, given.note, given.user_id, sorted(given.metadata.items()))
    )


def set_note(connection: Connection, task: Task, wanted: str, note: str | None) -> Lesson:
    """It is logged as a correction, but adds no vote. The critique goes too, since it drew on the note."""
    lesson = lessons.require(connection, task, wanted)
    noted = Example(lesson.input, lesson.label, lesson.options, note=note)
    noted = replace(noted, note=masked(noted, task.settings.mask).note)
    if lesson.note == noted.note:
        return lesson
    votes = disputes.votes_in(task, lessons.histories(connection, [lesson.key])[lesson.key])
    authors = (vote.author for vote in reversed(votes) if label_key(vote.label) == label_key(lesson.label))
    as_before = LabelSource("correction", next(authors, None))
    with Recording("correction").teaching(connection, task, [lesson.id]) as claims:
        alter(connection, task, {lesson.key: {"note": None, "critique": None, "critic": None}})
        taught = teach(connection, task, {lesson.id: [noted]}, as_before)
        claims[lesson.id] = taught.claims[lesson.id] | {"note": noted.note or ""}
    return lessons.require(connection, task, lesson.id)
