"""Reads the log, and says in words what each change did."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, select

from mentee.example import Example, Input, as_text, checked_label
from mentee.masking import masked
from mentee.memory import lessons
from mentee.memory.db import schema
from mentee.memory.guidance.versions import StoredRule
from mentee.memory.history import changes, states
from mentee.memory.history.changes import IS_LESSON, Kind
from mentee.memory.history.replay import Entry
from mentee.memory.history.states import State
from mentee.memory.snapshots import store
from mentee.task import Task
from mentee.util.text import counted, excerpt

_MAX_NAMED = 3
_QUOTE = 160


@dataclass(frozen=True)
class Change:
    """One `learn`, correction, import, edit, revert or undo.

    Attributes:
        number: Its number within the task, counted from 1.
        kind: `"learn"`, `"correction"`, `"import"`, `"labels"`, `"guidance"`, `"instruction"`,
            `"improve"`, `"revert"` or `"undo"`.
        at: When it was made, as an ISO 8601 time in UTC.
        author: Who made it. By default that is the login name, or `"http"` for a server's client.
        added: The number of lessons that it added.
        relabelled: The number of lessons that it gave another label, note or source.
        summary: What it did, in words.
        undone_by: The number of the change that took it back, if any has.
        undoes: For an undo, the number of the change that it took back.
        file: The name of the file that it learned from.
        input: For a correction of one lesson, that lesson's input.
        snapshots: The snapshots that were made after it, and before the next change.
    """

    number: int
    kind: Kind
    at: str
    author: str | None
    added: int
    relabelled: int
    summary: str
    undone_by: int | None = None
    undoes: int | None = None
    file: str | None = None
    input: Input | None = None
    snapshots: tuple[str, ...] = ()


def newest(connection: Connection, task: Task, limit: int | None = None, up_to: int = 2**31) -> list[Change]:
    """Return the newest changes, newest first."""
    table = schema.changes
    query = select(table).where(table.c.task == task.key, table.c.number <= up_to)
    rows = connection.execute(query.order_by(table.c.number.desc()).limit(limit)).all()[::-1]
    if not rows:
        return []
    is_quoted = ~IS_LESSON | ((table.c.kind == "correction") & (table.c.added + table.c.relabelled <= 1))
    entries = defaultdict(list)
    for entry in changes.entries(connection, task, table.c.number.between(rows[0].number, up_to), is_quoted):
        entries[entry.number].append(entry)
    corrected = {
        number: own[0]
        for number, found in entries.items()
        if len(own := [entry for entry in found if entry.part == "lesson"]) == 1
    }
    inputs = _inputs(connection, task, [entry.id for entry in corrected.values()])
    made, times = defaultdict(list), [row.at for row in rows]
    for snapshot in store.all_of(connection, task):
        made[bisect(times, snapshot.at) - 1].append(snapshot.name)
    rules, listed = states.wordings(connection, task), []
    for position, row in enumerate(rows):
        correction = corrected.get(row.number)
        given = inputs.get(correction.id) if correction else None
        about = _correction(row, correction, given) if correction and given is not None else _counts(row)
        parts = [about, *_undoing(row.about), *_edits(entries[row.number], rules)]
        summary = _masked(task, "; ".join(filter(None, parts))) or "no label changed"
        plain = (row.number, row.kind, row.at, row.author, row.added, row.relabelled, summary, row.undone_by)
        listed.append(
            Change(*plain, row.about.get("undoes"), row.about.get("file"), given, (*made[position],))
        )
    return listed[::-1]


def _inputs(connection: Connection, task: Task, ids: Sequence[str]) -> dict[str, Input]:
    """The input of a lesson that was undone is in the log."""
    found = {id: lesson.input for id, lesson in lessons.by_ids(connection, task, ids).items()}
    gone = changes.cells_of(connection, task, [("lesson", id) for id in ids if id not in found])
    return found | {one.id: one.before["input"] for cell in gone.values() for one in cell if one.before}


def _masked(task: Task, text: str) -> str:
    return str(masked(Example(text), task.settings.mask).input)


def _counts(row: Row[Any]) -> str:
    counts = {"new": row.added, "relabelled": row.relabelled, "removed": row.removed}
    text = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    if snapshot := row.about.get("snapshot"):
        return f"back to the snapshot '{snapshot}'" + (text and f": {text}")
    return f"{text or 'nothing new'} from {row.about['file']}" if row.about.get("file") else text


def _correction(row: Row[Any], entry: Entry, given: Input) -> str:
    assert entry.after
    old, new = (entry.before or {}).get("label"), entry.after["label"]
    if isinstance(old, dict) and old != new:
        changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
        old, new = ({name: record.get(name) for name in changed} for record in (old, new))
    was = "" if old in (None, new) else f", was {_quoted(checked_label(old))}"
    if was and not row.relabelled:
        was = ", but outvoted"
    verb = "is settled as" if entry.after["source"] == "settled" else "is"
    return f"{_quoted(as_text(given))} {verb} {_quoted(checked_label(new))}{was}"


def _undoing(about: Mapping[str, Any]) -> Iterator[str]:
    if "undoes" in about:
        yield f"undid change {about['undoes']}"
    for number, count in about.get("kept", {}).items():
        yield f"kept what change {number} said of {counted(count, 'lesson')}"


def _edits(entries: Sequence[Entry], rules: Mapping[str, StoredRule]) -> Iterator[str]:
    def pairs(part: str) -> list[tuple[Any, Any]]:
        return [(entry.before, entry.after) for entry in entries if entry.part == part]

    settings = {old["name"]: (old["value"], new["value"]) for old, new in pairs("setting") if old != new}
    if "instruction" in settings:
        text = settings["instruction"][1]
        yield f"set the instruction to {_quoted(text)}" if text else "removed the instruction"
    if "kind" in settings and settings["kind"][0]:
        yield f"set the kind to {settings['kind'][1]}"
    if any(settings[name][0] for name in states.COLUMNS if name in settings):
        yield "read other columns"
    for name in sorted(settings.keys() & {"min_confidence", "out_of_scope"}):
        yield f"removed {name}" if settings[name][1] is None else f"set {name} to {settings[name][1]}"
    labels = list(_label_edits(pairs("label")))
    edited = [_rule_edit(old, new, rules) for old, new in pairs("rule")]
    for noun, found in (("label", labels), ("rule", edited)):
        yield from found if len(found) <= _MAX_NAMED else [f"edited {counted(len(found), noun)}"]
    if kept := sum(old is None for old, _ in pairs("row")):
        yield f"kept {counted(kept, 'unlabelled row')}"


def _label_edits(pairs: Sequence[tuple[State | None, State | None]]) -> Iterator[str]:
    merged = [old for old, new in pairs if old and not new]
    for old in merged:
        into = [new["name"] for _, new in pairs if new and old["value"] in new["former_values"]]
        yield f"merged {_quoted(old['name'])}" + "".join(f" into {_quoted(name)}" for name in into)
    for before, after in () if merged else pairs:
        assert after
        name = _quoted(after["name"])
        if before is None or after["is_declared"] > before["is_declared"]:
            yield f"added the label {name}"
        elif before["name"] != after["name"]:
            yield f"renamed {_quoted(before['name'])} to {name}"
        elif before["description"] != after["description"]:
            yield f"described {name} as {_quoted(after['description'] or '')}"
        elif any(before[part] != after[part] for part in ("parent", "targets")):
            yield f"set the parent or targets of {name}"


def _rule_edit(old: State | None, new: State | None, rules: Mapping[str, StoredRule]) -> str:
    before, after = (
        _quoted(rules[state["wording"]].text, 400) if state and state["wording"] in rules else "(erased)"
        for state in (old, new)
    )
    if not (old and new):
        return f"added the rule {after}" if new else f"removed the rule {before}"
    if old["wording"] != new["wording"]:
        return f"reworded the rule {before} to {after}"
    return f"{'pinned' if new['pinned'] else 'unpinned'} the rule {after}"


def _quoted(text: object, width: int = _QUOTE) -> str:
    return f"'{excerpt(text, width)}'"
