"""Writes the log: a row for each change to a task, with an entry for each thing that it touched."""

import getpass
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, func, insert, select, update

from mentee.errors import Stale
from mentee.example import LabelValue
from mentee.memory import lessons, tasks, unlabelled
from mentee.memory.db import schema
from mentee.memory.db.schema import change_entries, changes
from mentee.memory.guidance.versions import StoredRule
from mentee.memory.history import replay, states
from mentee.memory.history.replay import Entry
from mentee.memory.history.states import Part, State
from mentee.memory.records import Labelling, Source, now
from mentee.task import Task

Kind = Literal[
    "learn", "correction", "import", "labels", "guidance", "instruction", "improve", "revert", "undo"
]
Cells = dict[tuple[Part, str], list[Entry]]
"""The entries on each thing, oldest first."""

default_author: ContextVar[str | None] = ContextVar("default_author", default=None)
"""Who is taken to make a change that names no author. Without it, that is the login name."""
seen_revision: ContextVar[int | None] = ContextVar("seen_revision", default=None)
"""The revision of the task that the writer last saw, if it says."""

LOOK_AGAIN = "Look at it again, and repeat this if it is still right."
IS_LESSON = change_entries.c.part == "lesson"


class Recording:
    """Logs one change, which may take several transactions. One that alters nothing is not logged."""

    def __init__(
        self, kind: Kind, author: str | None = None, number: int | None = None, **about: Any
    ) -> None:
        """With a `number`, it goes on with that change."""
        self.number, self.about = number, about
        self._kind, self._author = kind, author
        self._waiting: list[Entry] = []

    @contextmanager
    def editing(self, connection: Connection, name: str) -> Iterator[None]:
        """Log what the block does to all of a task but its lessons."""
        with_rows = self._kind in ("learn", "import", "revert")
        earlier = tasks.find(connection, name)
        before = states.setup_of(connection, earlier, with_rows)
        if earlier and is_blank(connection, earlier) and with_rows:
            before["setting"]["kind"]["value"] = None
        yield
        task = tasks.require(connection, name)
        if earlier and (masks := task.settings.mask) != earlier.settings.mask:
            # The rows that new masks have dropped must not live on in the log.
            before["row"] = {
                id: row
                for id, row in before["row"].items()
                if not unlabelled.holds_masked(row["input"], row["metadata"], masks)
            }
        found = list(states.differences(before, states.setup_of(connection, task, with_rows)))
        if not found:
            return
        rules = states.wordings(connection, task)
        ids = _ids_by_name(connection, task, rules)
        for part, old, new in found:
            if part == "rule" and self._kind == "revert" and _is_distilled(old, new, rules):
                continue
            own_name = states.name_of(part, old or new or {})
            id = own_name
            if part in ("label", "rule"):  # Their names change, so they go by when they were first logged.
                id = (old and ids.get((part, own_name))) or f"{task.revision}.{len(self._waiting)}"
            if part == "rule" and old and new and "renames" in self.about:
                new["renames"] = self.about["renames"]
            self._waiting.append(Entry(0, part, id, old, new))
        self.about.pop("renames", None)
        if self._waiting:
            self.write(connection, task)

    @contextmanager
    def teaching(self, connection: Connection, task: Task, ids: Sequence[str]) -> Iterator[dict[str, State]]:
        """Log what the block does to these lessons. It fills the dict with its `claim` on each.

        A lesson without a claim is logged as replaced whole, if it has changed.
        """
        before = states.lesson_states(connection, task, ids)
        claims: dict[str, State] = {}
        yield claims
        task = tasks.reread(connection, task)
        after = states.lesson_states(connection, task, ids)
        is_logged = _logged_among(connection, task, list(before))
        counts: Counter[str] = Counter()
        for id in ids:
            old, new = before.get(id), after.get(id)
            effect = _effect(task, old, new)
            counts[effect] += 1
            if id in claims and new:
                kept = None if effect in ("same", "extended") and id in is_logged else old
                self._waiting.append(Entry(0, "lesson", id, kept, _completed(claims[id], old, new)))
            elif effect != "same":
                self._waiting.append(Entry(0, "lesson", id, old, new))
        if self.number or counts.total() > counts["same"]:
            self.write(connection, task, counts)

    def restate(
        self, connection: Connection, task: Task, settings: Iterable[str], labels: Mapping[str, list[str]]
    ) -> None:
        """Note what a guide says, of these settings and parts of labels, though it may have been so already.

        That alone is no change, but it outlasts the undoing of the change that first said it.
        """
        setup, ids = states.setup_of(connection, task, False), _ids_by_name(connection, task, {})
        for name in settings:
            self._waiting.append(Entry(0, "setting", name, setup["setting"][name], setup["setting"][name]))
        for name, parts in labels.items():
            if id := ids.get(("label", name)):
                state = setup["label"][name]
                self._waiting.append(Entry(0, "label", id, state, state | {"restates": parts}))

    def keep(self, found: Mapping[str, State]) -> None:
        """Keep these states of lessons, for the critiques and inputs that the change takes from them."""
        self._waiting += [Entry(0, "lesson", id, state, {}) for id, state in found.items()]

    def write(self, connection: Connection, task: Task, counts: Mapping[str, int] = {}) -> int:
        """Store the entries so far, and return the change's number."""
        row = find(connection, task, self.number) if self.number else None
        if row is None or row.undone_by:  # If it was undone while under way, the rest is a change of its own.
            row = self._begin(connection, task)
        elif self._kind in ("learn", "correction"):  # Those of an earlier transaction may be forgotten since.
            ids = [entry.id for entry in self._waiting if entry.part == "lesson"]
            present = lessons.by_ids(connection, task, ids)
            self._waiting = [one for one in self._waiting if one.part != "lesson" or one.id in present]
        _refuse_if_stale(connection, task, row.number, self._waiting)
        sums = {name: changes.c[name] + counts.get(name, 0) for name in ("added", "relabelled", "removed")}
        revision = tasks.change(connection, task)
        connection.execute(update(changes).where(changes.c.key == row.key).values(**sums, revision=revision))
        rows = [
            {"change": row.key, "part": one.part, "id": one.id, "before": one.before, "after": one.after}
            for one in self._waiting
        ]
        if rows:
            connection.execute(insert(change_entries), rows)
        self._waiting = []
        return int(row.number)

    def _begin(self, connection: Connection, task: Task) -> Row[Any]:
        last = connection.scalar(select(func.max(changes.c.number)).where(changes.c.task == task.key))
        self.number = (last or 0) + 1
        last_keys = {
            name: connection.scalar(select(func.max(table.c.key))) or 0
            for name, table in (("last_answer", schema.answers), ("last_mark", schema.studied))
        }
        row = insert(changes).values(
            task=task.key,
            number=self.number,
            kind=self._kind,
            at=now(),
            author=self._author or default_author.get() or _login_name(),
            revision=task.revision,
            about=self.about | {"since": task.revision} | last_keys,
        )
        return connection.execute(row.returning(changes)).one()


def claim(label: LabelValue, source: Source, note: str | None, given: Sequence[Labelling]) -> State:
    """Return what a change says of a lesson. An empty note takes the lesson's note away."""
    at = max((entry.at for entry in given if entry.source == source), default=None) or now()
    history = [vars(entry) | {"revived": False} for entry in given]
    return {"label": label, "source": source, "note": note, "at": at, "history": history}


def _completed(said: State, old: State | None, new: State) -> State:
    """Return a claim with the labellings that were stored for it, and the others marked as repeats."""
    stored = [given for given in new["history"] if not old or given not in old["history"]]
    identities = list(map(replay.identity, stored))
    repeats = [one | {"repeats": True} for one in said["history"] if replay.identity(one) not in identities]
    history = [*repeats, *stored]
    if not old and any(new[name] != history[-1][name] for name in states.ORIGIN):
        said = said | {name: new[name] for name in states.ORIGIN}
    return said | {"history": history} | ({} if old else {"label": new["label"], "at": new["at"]})


def _effect(task: Task, old: State | None, new: State | None) -> str:
    if not (old and new):
        return "added" if new else "removed" if old else "same"
    labelled = [(task.spelt(one["label"]), one["source"], one["note"]) for one in (old, new)]
    if labelled[0] != labelled[1]:
        return "relabelled"
    return "same" if old == new else "extended"


def find(connection: Connection, task: Task, number: int) -> Row[Any] | None:
    if not 0 < number < 2**31:
        return None
    query = select(changes).where(changes.c.task == task.key, changes.c.number == number)
    return connection.execute(query).first()


def all_of(connection: Connection, task: Task) -> dict[int, Row[Any]]:
    """Return the changes by their numbers, oldest first."""
    query = select(changes).where(changes.c.task == task.key).order_by(changes.c.number)
    return {row.number: row for row in connection.execute(query)}


def standing(connection: Connection, task: Task) -> set[int]:
    """Return the numbers of the changes that are in force. An undo is none: it only ends or renews one."""
    stands = (changes.c.task == task.key) & (changes.c.kind != "undo") & changes.c.undone_by.is_(None)
    return set(connection.scalars(select(changes.c.number).where(stands)))


def entries(connection: Connection, task: Task, *conditions: ColumnElement[bool]) -> Iterator[Entry]:
    columns = (change_entries.c[name] for name in ("part", "id", "before", "after", "key"))
    query = select(changes.c.number, *columns).join_from(change_entries, changes)
    query = query.where(changes.c.task == task.key, *conditions).order_by(change_entries.c.key)
    return (Entry(*row) for row in connection.execute(query))


def cells(connection: Connection, task: Task, *conditions: ColumnElement[bool]) -> Cells:
    found = defaultdict(list)
    for entry in entries(connection, task, *conditions):
        found[entry.part, entry.id].append(entry)
    return dict(found)


def cells_of(connection: Connection, task: Task, things: Sequence[tuple[Part, str]]) -> Cells:
    """Return the entries on those of these things that have any, in the order given."""
    found: Cells = {}
    for batch in tasks.in_batches(things):
        found |= cells(connection, task, change_entries.c.id.in_([id for _, id in batch]))
    return {thing: found[thing] for thing in things if thing in found}


def has_final_undo(connection: Connection, task: Task) -> bool:
    return any(row.about.get("is_final") for row in all_of(connection, task).values())


def founders(connection: Connection, task: Task) -> list[int]:
    """Return the changes that gave the task a kind when it had none."""
    found = entries(connection, task, change_entries.c.part == "setting", change_entries.c.id == "kind")
    return [entry.number for entry in found if entry.before and entry.before["value"] is None]


def is_blank(connection: Connection, task: Task) -> bool:
    """Whether nothing that stands gave the task its kind, so that it can become any kind."""
    if task.labels or task.settings.schema or next(lessons.where(connection, task, limit=1), None):
        return False
    found = founders(connection, task)
    return found[-1] not in standing(connection, task) if found else task.kind == "labels"


def _logged_among(connection: Connection, task: Task, ids: Sequence[str]) -> set[str]:
    query = select(change_entries.c.id).join(changes).where(changes.c.task == task.key, IS_LESSON)
    return tasks.select_among(connection, query, change_entries.c.id, ids)


def _is_distilled(old: State | None, new: State | None, rules: Mapping[str, StoredRule]) -> bool:
    """Such a rule comes and goes with its lessons."""
    sides = [(state, rules.get(state["wording"])) for state in (old, new) if state]
    return not any(state["pinned"] or (rule and rule.chunk is None) for state, rule in sides)


def _ids_by_name(
    connection: Connection, task: Task, rules: dict[str, StoredRule]
) -> dict[tuple[Part, str], str]:
    """Return the id that the log has for each label and rule, by what that is called now."""
    in_force = standing(connection, task)
    return {
        (part, states.name_of(part, state)): id
        for (part, id), found in cells(connection, task, change_entries.c.part.in_(["label", "rule"])).items()
        if (state := replay.replayed(found, in_force, rules))
    }


def root_of(row: Row[Any], rows: Mapping[int, Row[Any]]) -> Row[Any]:
    """Return the change that an undo ends or renews, or any other change itself."""
    return root_of(rows[row.about["undoes"]], rows) if row.kind == "undo" else row


def _refuse_if_stale(connection: Connection, task: Task, number: int, new: Sequence[Entry]) -> None:
    """Raise if a change that the writer has not seen touched one of the same things."""
    seen = seen_revision.get()
    if seen is None:
        return
    rows = all_of(connection, task)
    unseen = {
        root_of(row, rows).number: row
        for row in rows.values()
        if row.revision > seen and row.number != number and not row.undone_by
        if row.kind != "undo" or root_of(row, rows).revision <= seen
    }
    touched = [(entry.part, entry.id) for entry in new if entry.after not in ({}, entry.before)]
    for entry in chain.from_iterable(cells_of(connection, task, touched).values()):
        if (row := unseen.get(entry.number)) and entry.after != {}:
            by = f", by {row.author}," if row.author not in (None, "http") else ""
            what = f"the {entry.id}" if entry.part == "setting" else f"this {entry.part}"
            raise Stale(f"Change {row.number}{by} altered {what} meanwhile.", LOOK_AGAIN)


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None
