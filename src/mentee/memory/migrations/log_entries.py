"""Turns format 2's two logs, one of lessons and one of other edits, into one list of entries."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, text

Record = dict[str, Any]
_Entry = tuple[int, str, str, Record | None, Record | None]
"""The change's key, then the part, id, before and after."""

_JSON = {
    *("label", "first_answer", "user_id", "input", "options", "metadata", "critique", "details"),
    *("before", "labellings", "edits", "settings", "value", "former_values"),
}
_FLAGS = ("revived", "overrides", "pinned", "is_declared")
_LESSON = (
    "id, label, source, note, input, options, details, user_id, metadata, first_answer, critique, critic"
)
_PLAIN: Record = {"description": None, "former_values": [], "is_declared": False}


def upgrade_memory(connection: Connection) -> None:
    is_sqlite = connection.dialect.name == "sqlite"
    number = "INTEGER" if is_sqlite else "BIGINT"
    key = "INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT" if is_sqlite else "BIGSERIAL PRIMARY KEY"
    for statement in (
        f"""CREATE TABLE change_entries ("key" {key}, change {number} NOT NULL REFERENCES changes ("key")
        ON DELETE CASCADE, part TEXT NOT NULL, id TEXT NOT NULL, "before" TEXT, "after" TEXT)""",
        "CREATE INDEX ix_change_entries_change ON change_entries (change)",
        "CREATE INDEX ix_change_entries_id ON change_entries (id)",
        f"ALTER TABLE changes ADD COLUMN removed {number} NOT NULL DEFAULT 0",
    ):
        connection.execute(text(statement))
    for task in _rows(connection, "SELECT * FROM tasks WHERE key IN (SELECT task FROM changes)"):
        _Log(connection, task).upgrade()
    connection.execute(text("ALTER TABLE changes RENAME COLUMN edits TO about"))
    connection.execute(text("DROP TABLE change_lessons"))


class _Log:
    def __init__(self, connection: Connection, task: Record) -> None:
        self._connection, self._task = connection, task
        self._changes = self._rows("SELECT * FROM changes WHERE task = :task ORDER BY number")
        self._labels = {row["id"]: row for row in self._rows("SELECT * FROM labels WHERE task = :task")}
        self._rule_ids: dict[str, str] = {}

    def upgrade(self) -> None:
        found = sorted([*self._founding(), *self._edits(), *self._lessons()], key=lambda entry: entry[0])
        insert = (
            'INSERT INTO change_entries (change, part, id, "before", "after") VALUES (:c, :p, :i, :b, :a)'
        )
        if found:
            rows = [dict(zip("cpiba", (*one[:3], *map(_dumped, one[3:])), strict=True)) for one in found]
            self._connection.execute(text(insert), rows)
        for change in self._changes:
            about = {"since": change["revision"]}
            for edit in change["edits"]:  # An undo kept nothing of what it removed.
                about |= {"undoes": edit["undoes"], "is_final": True} if "undoes" in edit else {}
            update = text("UPDATE changes SET edits = :about WHERE key = :key")
            self._connection.execute(update, {"about": _dumped(about), "key": change["key"]})

    def _rows(self, query: str, **values: object) -> list[Record]:
        return _rows(self._connection, query, task=self._task["key"], **values)

    def _founding(self) -> Iterator[_Entry]:
        """The first change that stands gave the task its kind, unless a lesson is older than the log."""
        added = "SELECT lesson FROM change_lessons WHERE effect = 'added'"
        is_older = self._rows(f"SELECT key FROM lessons WHERE task = :task AND key NOT IN ({added}) LIMIT 1")
        for first in [one for one in self._changes if not one["undone_by"] and one["kind"] != "undo"][:1]:
            if first["added"] and not is_older:
                yield _setting(first, "kind", None, self._task["kind"])

    def _edits(self) -> Iterator[_Entry]:
        for change in self._changes:
            for edit in change["edits"]:
                description = edit.get("description", {})
                for name in description.keys() - {"parents", "targets"}:
                    yield _setting(change, name, *description[name])
                for old, new in self._label_pairs(edit.get("labels", []), description):
                    yield change["key"], "label", str(old["id"]), old, new
                if "guidance" in edit:
                    yield from self._rule_entries(change, *map(self._rules, edit["guidance"]))
                after, last = edit.get("unlabelled", (0, 0))
                rows = (
                    "SELECT id, input, metadata FROM unlabelled WHERE task = :task AND key > :a AND key <= :b"
                )
                for row in self._rows(rows, a=after, b=last) if last else ():
                    yield change["key"], "row", row["id"], None, row

    def _label_pairs(self, pairs: list[Any], description: Record) -> Iterator[tuple[Record, Record | None]]:
        """A label's parent and targets were settings of the task, by its id."""
        settings = self._task["settings"]
        parents, targets = (
            description.get(name, [settings.get(name, {})] * 2) for name in ("parents", "targets")
        )
        by_id = {(old or new)["id"]: (old or new | _PLAIN, new) for old, new in pairs}
        for id, row in self._labels.items():
            if any(side[0].get(str(id)) != side[1].get(str(id)) for side in (parents, targets)):
                plain = {name: value for name, value in row.items() if name not in ("key", "task")}
                by_id.setdefault(id, (plain, plain))
        for id, (old, new) in by_id.items():
            before, after = (
                {"parent": parents[i].get(str(id)), "targets": targets[i].get(str(id))} for i in (0, 1)
            )
            yield old | before, new and new | after

    def _rules(self, version: int) -> dict[str, Record]:
        query = "SELECT text, pinned FROM rules JOIN versions ON version = versions.key"
        rows = self._rows(
            f"{query} WHERE task = :task AND number = :number ORDER BY rules.key", number=version
        )
        digests = [hashlib.sha256(row["text"].encode()).hexdigest()[:10] for row in rows]
        return {
            digest: {"wording": digest, "pinned": row["pinned"], "position": position}
            for position, (digest, row) in enumerate(zip(digests, rows, strict=True))
        }

    def _rule_entries(self, change: Record, before: Record, after: Record) -> Iterator[_Entry]:
        new = {rule["position"]: rule for digest, rule in after.items() if digest not in before}
        pairs = [
            (rule, after.get(digest) or new.pop(rule["position"], None)) for digest, rule in before.items()
        ]
        for old, now in [*pairs, *((None, rule) for rule in new.values())]:
            if not (old and now) or (old["wording"], old["pinned"]) != (now["wording"], now["pinned"]):
                id = (
                    self._rule_ids.get(old["wording"] if old else "")
                    or f"old {change['number']} {(old or now)['wording']}"
                )
                self._rule_ids |= {rule["wording"]: id for rule in (old, now) if rule}
                yield change["key"], "rule", id, old, now

    def _lessons(self) -> Iterator[_Entry]:
        of_task = "IN (SELECT key FROM lessons WHERE task = :task) ORDER BY key"
        logged, given = defaultdict(list), defaultdict[int, dict[int, Record]](dict)
        for entry in self._rows(f"SELECT * FROM change_lessons WHERE lesson {of_task}"):
            logged[entry["lesson"]].append(entry)
        for row in self._rows(f"SELECT * FROM labellings WHERE lesson {of_task}") if logged else ():
            lesson, key = row.pop("lesson"), row.pop("key")
            given[lesson][key] = row
        former = [value for label in self._labels.values() for value in label["former_values"]]
        query = f"SELECT key, {_LESSON} FROM lessons WHERE task = :task ORDER BY key"
        for lesson in self._rows(query) if logged else ():
            key = lesson.pop("key")
            for one in given[key].values():  # The log has a label as it was given, before any merge.
                tags = one["label"] if isinstance(one["label"], list) else [one["label"]]
                is_its_own = one["label"] == lesson["label"] or any(tag in former for tag in tags)
                lesson |= {"given": one["label"]} if is_its_own and one["source"] == lesson["source"] else {}
            lesson["label"] = lesson.pop("given", lesson["label"])
            yield from reversed(list(_lesson_entries(lesson, given[key], logged[key])))


def _lesson_entries(lesson: Record, given: dict[int, Record], logged: list[Record]) -> Iterator[_Entry]:
    """Walk back from the lesson as it is, newest entry first."""
    after = _with_history(lesson, given)
    for entry in reversed(logged):
        effect, own = entry["effect"], [given.pop(key) for key in entry["labellings"] if key in given]
        before = _with_history(after | (entry["before"] or {}), given)
        claim = {name: after[name] for name in ("label", "source", "note", "at")} | {"history": own}
        if effect == "added":
            claim |= {name: lesson[name] for name in ("user_id", "metadata")}
        elif effect == "relabelled":
            claim |= {"note": after["note"] or "", "override": True}
        elif own:
            claim |= {name: own[-1][name] for name in ("label", "source", "note", "at")}
        else:
            repeated = [one | {"repeats": True} for one in after["history"] if one["source"] == "file"][-1:]
            claim |= {"source": "file", "note": None, "history": repeated}
        has_no_claim = effect == "merged" or (effect == "outranked" and not own)
        is_needed = effect in ("relabelled", "merged") or (entry is logged[0] and effect != "added")
        yield (
            entry["change"],
            "lesson",
            lesson["id"],
            before if is_needed else None,
            {} if has_no_claim else claim,
        )
        after = before


def _with_history(lesson: Record, given: dict[int, Record]) -> Record:
    history = sorted(given.values(), key=lambda one: one["at"])
    at = max((one["at"] for one in history if one["source"] == lesson["source"]), default="")
    return lesson | {"history": history, "at": at}


def _setting(change: Record, name: str, old: Any, new: Any) -> _Entry:
    return change["key"], "setting", name, {"name": name, "value": old}, {"name": name, "value": new}


def _dumped(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def _rows(connection: Connection, query: str, **values: object) -> list[Record]:
    def read(name: str, value: Any) -> Any:
        return json.loads(value) if name in _JSON and value else bool(value) if name in _FLAGS else value

    found = connection.execute(text(query), values).mappings()
    return [{name: read(name, value) for name, value in row.items()} for row in found]
