"""A task's lessons, settings, labels, rules and unlabelled rows as plain values, which the log stores."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from sqlalchemy import Connection, select

from mentee.example import checked_label, label_key, label_text
from mentee.memory import lessons, tasks
from mentee.memory.db import schema
from mentee.memory.guidance import versions
from mentee.memory.records import Labelling
from mentee.task import Task

Part = Literal["lesson", "setting", "label", "rule", "row"]
State = dict[str, Any]
Setup = dict[Part, dict[str, State]]
"""All of a task but its lessons. Each thing stands under its `name_of`."""

COLUMNS = ("input_columns", "label_column", "option_columns", "prompted_fields", "embedded_fields")
# Masks are left out, since they only grow. So are the models, which are no part of what is taught.
SETTINGS = (
    *COLUMNS,
    "schema",
    "input_tokens",
    "min_confidence",
    "out_of_scope",
    "names_files",
    "input_formats",
    "label_formats",
)
QUESTION = ("input", "options", "details")
ORIGIN = ("user_id", "metadata")
REVIEW = ("first_answer", "critique", "critic")
PLAIN: State = {
    "description": None,
    "former_values": [],
    "is_declared": False,
    "parent": None,
    "targets": None,
}
"""What a label is that exists only through its lessons."""


def lesson_states(connection: Connection, task: Task, ids: Sequence[str]) -> dict[str, State]:
    """Return those of these lessons that exist, each with its history, and its label as it was given."""
    table, given = schema.lessons, schema.labellings
    columns = [table.c[name] for name in ("id", "label", "source", "note", *QUESTION, *ORIGIN, *REVIEW)]
    found: dict[str, State] = {}
    for batch in tasks.in_batches(ids):
        chosen = (table.c.task == task.key) & table.c.id.in_(batch)
        for row in connection.execute(select(*columns).where(chosen).order_by(table.c.key)).mappings():
            found[row["id"]] = {**row, "history": []}
        history = select(table.c.id, *(part for part in given.c if part.name not in ("key", "lesson")))
        history = history.join_from(given, table).where(chosen).order_by(given.c.at, given.c.key)
        for labelling in map(dict, connection.execute(history).mappings()):
            found[labelling.pop("id")]["history"].append(labelling)
    for state in found.values():
        deciding = lessons.deciding_entry(task, labellings_of(state), state["label"], state["source"])
        state |= {"label": deciding.label, "at": deciding.at} if deciding else {"at": ""}
    return found


def labellings_of(state: State) -> list[Labelling]:
    fields = Labelling.__dataclass_fields__
    return [Labelling(**{name: given[name] for name in fields}) for given in state.get("history", ())]


def setup_of(connection: Connection, task: Task | None, with_rows: bool = True) -> Setup:
    """Return a task's setup. Without a task, that of one which is still to be made."""
    task = task or Task("", "")
    settings = {"kind": task.kind or None, "instruction": task.instruction}
    settings |= {name: getattr(task.settings, name) for name in SETTINGS}
    columns = (column for column in schema.labels.c if column.name not in ("key", "task"))
    own = select(*columns).where(schema.labels.c.task == task.key).order_by(schema.labels.c.position)
    labels = connection.execute(own).mappings()
    parents, targets, kept = task.settings.parents, task.settings.targets, schema.unlabelled.c
    rows = select(kept.id, kept.input, kept.metadata).where(kept.task == task.key).order_by(kept.key)
    found: dict[Part, list[State]] = {
        "setting": [
            {"name": name, "value": list(value) if isinstance(value, tuple) else value}
            for name, value in settings.items()
        ],
        "label": [
            {**row, "parent": parents.get(str(row["id"])), "targets": targets.get(str(row["id"]))}
            for row in labels
        ],
        "rule": [
            {"wording": digest(rule.text), "pinned": rule.pinned, "position": position}
            for position, rule in enumerate(versions.latest(connection, task).rules)
        ],
        "row": list(map(dict, connection.execute(rows).mappings())) if with_rows else [],
    }
    return {part: {name_of(part, state): state for state in states} for part, states in found.items()}


def name_of(part: Part, state: State) -> str:
    """Return what a thing goes by at one moment."""
    if part == "label":
        return label_key(state["value"])
    return str(state[{"setting": "name", "rule": "wording"}.get(part, "id")])


def names_of(label: State) -> list[Any]:
    return [*label["former_values"], label["value"]]


def digest(wording: str) -> str:
    """The log knows a rule by this, so a wording that has left the guidance's versions has left the log."""
    return hashlib.sha256(wording.encode()).hexdigest()[:10]


def wordings(connection: Connection, task: Task) -> dict[str, versions.StoredRule]:
    """Return every rule that some version has, by its digest."""
    query = select(schema.rules).join(schema.versions).where(schema.versions.c.task == task.key)
    rows = connection.execute(query.order_by(schema.rules.c.key))
    return {digest(row.text): versions.StoredRule(row.text, row.pinned, row.chunk) for row in rows}


def differences(before: Setup, after: Setup) -> Iterator[tuple[Part, State | None, State | None]]:
    """Yield each thing that differs, as it was and as it is."""
    for part in before:
        for old, new in _pairs(part, before[part], after[part]):
            if part == "label":
                old, new = old or _unless_merged(new, before), new or _unless_merged(old, after)
            if _without_place(part, old) != _without_place(part, new):
                yield part, old, new


def _pairs(
    part: Part, before: Mapping[str, State], after: Mapping[str, State]
) -> Iterator[tuple[State | None, State | None]]:
    """A renamed label keeps its id, and a reworded rule its position."""
    key = "position" if part == "rule" else "id"
    new = {state[key]: state for name, state in after.items() if name not in before}
    for name, state in before.items():
        yield state, after.get(name) or new.pop(state[key], None)
    yield from ((None, state) for state in new.values())


def _unless_merged(label: State | None, setup: Setup) -> State | None:
    """Return what stands for a label in a setup that lacks it: its plain form, or None if it is merged."""
    assert label
    former = (value for other in setup["label"].values() for value in other["former_values"])
    if name_of("label", label) in map(label_key, former):
        return None
    return label | PLAIN | {"name": label_text(checked_label(label["value"]))}


def _without_place(part: Part, state: State | None) -> str:
    place = "position" if part == "rule" else "id"
    return repr(state and sorted((name, value) for name, value in state.items() if name != place))
