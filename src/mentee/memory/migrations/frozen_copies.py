"""Turns the snapshots of format 2, which shared their lessons with the task, into whole copies of it.

Format 2 kept a snapshot's description, rules and trials as `frozen`, and only those lessons that differed.
"""

import json
import secrets
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import Connection, RowMapping, text

Record = dict[str, Any]

_LESSON = (
    "id",
    "input",
    "options",
    "label",
    "source",
    "note",
    "user_id",
    "metadata",
    "first_answer",
    "critique",
    "critic",
)
_LABELLING = ("label", "source", "at", "author", "note", "user_id", "metadata")
_JSON = {"label", "first_answer", "user_id", "input", "options", "metadata", "critique", "settings", "value"}
_JSON |= {"former_values", "shares", "sources", "rules", "parts", "about"}


def upgrade_export(records: list[Record]) -> None:
    """Put each snapshot's records, in a list under `records`, in the place of its differences."""
    lessons = {record["id"]: record for record in records if record["kind"] == "lesson" and "id" in record}
    unlabelled = [record for record in records if record["kind"] == "unlabelled"]
    inputs = list(dict.fromkeys(json.dumps(row["input"]) for row in unlabelled))
    differences = [record for record in records if record["kind"] == "snapshot_lesson"]
    for snapshot in (record for record in records if record["kind"] == "snapshot"):
        frozen, had = snapshot.pop("frozen"), set(inputs[: snapshot.pop("unlabelled")])
        own = {one["id"]: one["lesson"] for one in differences if one["snapshot"] == snapshot["name"]}
        described = {name: frozen[name] for name in ("instruction", "labels", "settings", "revision")}
        parts = [
            {"kind": "task", "task_kind": frozen["kind"], **described},
            *(lesson | {"kind": "lesson", "id": id} for id, lesson in (lessons | own).items() if lesson),
            *(row for row in unlabelled if json.dumps(row["input"]) in had),
            *_chunks(frozen),
            {"kind": "guidance", "change": "frozen", "at": snapshot["at"], "rules": frozen["rules"]},
            *(trial | {"kind": "trial"} for trial in frozen["trials"]),
        ]
        within = {"kind": "in_snapshot", "task": snapshot.get("task"), "snapshot": snapshot["name"]}
        snapshot |= {"revision": frozen["revision"], "records": [within | {"record": one} for one in parts]}
    for record in differences:
        record.clear()


def upgrade_memory(connection: Connection) -> None:
    is_sqlite = connection.dialect.name == "sqlite"
    number, name = ("INTEGER", "TEXT") if is_sqlite else ("BIGINT", 'TEXT COLLATE "C"')
    key = "INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT" if is_sqlite else "BIGSERIAL PRIMARY KEY"
    of_task = "REFERENCES tasks (key) ON DELETE CASCADE"
    connection.execute(text(f"ALTER TABLE tasks ADD origin {number} {of_task} DEFERRABLE INITIALLY DEFERRED"))
    old = _rows(connection, "SELECT * FROM snapshots WHERE name NOT LIKE '.candidate-%' ORDER BY key")
    copies = [_Copy(connection, snapshot).make() for snapshot in old]
    if not is_sqlite:  # A table cannot be changed while checks on it are pending.
        connection.execute(text("SET CONSTRAINTS ALL IMMEDIATE"))
    for statement in (
        "DROP TABLE snapshot_lessons",
        "DROP TABLE snapshots",
        f"CREATE TABLE snapshots (key {key}, task {number} NOT NULL {of_task},"
        f" copy {number} NOT NULL {of_task}, name {name} NOT NULL, at {name} NOT NULL,"
        f" rank {number} NOT NULL, revision {number} NOT NULL, UNIQUE (task, name))",
    ):
        connection.execute(text(statement))
    for snapshot, copy in zip(old, copies, strict=True):
        kept = {name: snapshot[name] for name in ("task", "name", "at", "rank")}
        _add(connection, "snapshots", kept, copy=copy, revision=json.loads(snapshot["frozen"])["revision"])


class _Copy:
    def __init__(self, connection: Connection, snapshot: RowMapping) -> None:
        self._connection, self._snapshot, self._frozen = connection, snapshot, json.loads(snapshot["frozen"])
        (self._live,) = _rows(connection, "SELECT * FROM tasks WHERE key = :key", key=snapshot["task"])
        then, now = self._frozen["settings"], json.loads(self._live["settings"])
        is_alike = all(then.get(name) == now.get(name) for name in ("embedder", "embedded_fields"))
        self._vector = "vector" if is_alike else "NULL"
        self._key = 0

    def make(self) -> int:
        connection, frozen, snapshot = self._connection, self._frozen, self._snapshot
        described = {name: frozen[name] for name in ("kind", "instruction", "settings", "revision")}
        name = f"snapshot {snapshot['name']}/{secrets.token_hex(8)}"
        counters = {"forgot_at": 0, "index_epoch": 0}
        self._key = _add(connection, "tasks", described | counters, name=name, origin=snapshot["task"])
        for position, label in enumerate(frozen["labels"], 1):
            _add(connection, "labels", label, task=self._key, position=position)
        self._run(
            f"INSERT INTO unlabelled (task, id, input, metadata, vector) SELECT :copy, id, input, metadata,"
            f" {self._vector} FROM unlabelled WHERE task = :task AND key <= :last_unlabelled ORDER BY key"
        )
        self._add_lessons()
        found = _rows(connection, "SELECT id, key FROM lessons WHERE task = :copy", copy=self._key)
        keys = {lesson["id"]: lesson["key"] for lesson in found}
        for trial in frozen["trials"]:
            if keys.keys() >= {trial["lesson"], *trial["sources"]}:
                values = {name: value for name, value in trial.items() if name not in ("kind", "task")}
                values |= {"lesson": keys[trial["lesson"]], "sources": [keys[id] for id in trial["sources"]]}
                _add(connection, "trials", values, returning="lesson")
        self._add_guidance(keys)
        return self._key

    def _add_lessons(self) -> None:
        """Lessons keep their order, since it decides between equally near ones. Imported ones come last."""
        connection, last = self._connection, self._snapshot["last_lesson"]
        own = _rows(
            connection, "SELECT * FROM snapshot_lessons WHERE snapshot = :key", key=self._snapshot["key"]
        )
        columns = ", ".join((*_LESSON, "details", "words"))
        share = (
            f"INSERT INTO lessons (task, revision, vector, {columns})"
            f" SELECT :copy, 0, {self._vector}, {columns}"
            " FROM lessons WHERE task = :task AND key > :after AND key <= :to"
            " AND id NOT IN (SELECT id FROM snapshot_lessons WHERE snapshot = :key) ORDER BY key"
        )
        after = 0
        for row in sorted((row for row in own if row["record"]), key=lambda row: row["lesson"] or 2**62):
            place = min(row["lesson"] or last, last)
            self._run(share, after=after, to=place)
            after = place
            self._add_lesson(json.loads(row["record"]) | {"id": row["id"]})
        self._run(share, after=after, to=last)
        pairs = "JOIN lessons old ON old.key = lesson JOIN lessons new ON new.id = old.id"
        pairs += " WHERE old.task = :task AND new.task = :copy"
        self._run(
            f"INSERT INTO states (lesson, basis, state) SELECT new.key, basis, state FROM states {pairs}"
        )
        given = ", ".join(f"given.{name}" for name in _LABELLING)
        self._run(
            f"INSERT INTO labellings (lesson, revived, {', '.join(_LABELLING)})"
            f" SELECT new.key, revived, {given} FROM labellings given {pairs}"
            " AND new.id NOT IN (SELECT id FROM snapshot_lessons WHERE snapshot = :key) ORDER BY given.key"
        )

    def _add_lesson(self, record: Record) -> None:
        connection, given = self._connection, record["input"]
        same = f"SELECT {self._vector} AS vector, words FROM lessons WHERE task = :task AND id = :id"
        lines = [given] if isinstance(given, str) else [f"{name}: {value}" for name, value in given.items()]
        words = unicodedata.normalize("NFKC", "\n".join([*lines, *(record.get("options") or ())])).casefold()
        derived = next(
            iter(_rows(connection, same, task=self._live["key"], id=record["id"])), {"words": words}
        )
        values = {name: record.get(name) for name in _LESSON} | dict(derived)
        key = _add(connection, "lessons", values, task=self._key, revision=0)
        for entry in record.get("history", ()):
            _add(
                connection,
                "labellings",
                {name: entry[name] for name in _LABELLING},
                lesson=key,
                revived=False,
            )

    def _add_guidance(self, keys: Mapping[str, int]) -> None:
        connection, chunks = self._connection, {}
        for chunk in _chunks(self._frozen):
            values = {name: chunk[name] for name in ("level", "position", "is_current", "rules", "parts")}
            chunks[chunk["id"]] = key = _add(connection, "chunks", values, task=self._key, revision=0)
            for id in keys.keys() & chunk["lessons"]:
                _add(connection, "chunk_lessons", {"chunk": key, "lesson": keys[id]}, returning="chunk")
        made = {"number": 1, "change": "frozen", "at": self._snapshot["at"]}
        version = _add(connection, "versions", made, task=self._key)
        for rule in self._frozen["rules"]:
            _add(connection, "rules", rule | {"chunk": chunks.get(rule["chunk"])}, version=version)

    def _run(self, statement: str, **values: object) -> None:
        self._connection.execute(text(statement), dict(self._snapshot) | {"copy": self._key} | values)


def _chunks(frozen: Record) -> Iterator[Record]:
    """Yield a chunk for each that the rules stem from. One whose lessons were forgotten has no rules."""
    for id in sorted({rule["chunk"] for rule in frozen["rules"]} - {None}):
        lessons = frozen["sources"].get(str(id))
        rules = [rule["text"] for rule in frozen["rules"] if rule["chunk"] == id]
        yield {
            "kind": "chunk",
            "id": id,
            "level": -1 if id in frozen.get("contrasts", ()) else 0,
            "position": 0,
            "is_current": False,
            "fingerprint": None,
            "rules": None if lessons is None else rules,
            "lessons": lessons or [],
            "parts": [],
        }


def _add(connection: Connection, table: str, row: Record, returning: str = "key", **more: object) -> int:
    values = {
        name: json.dumps(value, ensure_ascii=False) if name in _JSON and value is not None else value
        for name, value in (row | more).items()
    }
    names, places = ", ".join(values), ", ".join(f":{name}" for name in values)
    statement = f"INSERT INTO {table} ({names}) VALUES ({places}) RETURNING {returning}"
    return int(connection.execute(text(statement), values).scalar_one())


def _rows(connection: Connection, query: str, **values: object) -> list[RowMapping]:
    return list(connection.execute(text(query), values).mappings())
