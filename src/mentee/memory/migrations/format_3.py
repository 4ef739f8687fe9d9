"""Format 3 stores full specs in place of `local`, and knows a prompt by the hash of its own template.

Its other changes each have a module of their own.

A change that is still to go into this format belongs in both `upgrade_memory` and `upgrade_export`.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import Connection, RowMapping, text

from mentee.memory.migrations import (
    derived_data,
    frozen_copies,
    lasting_hashes,
    live_counts,
    log_entries,
    openings,
)
from mentee.memory.migrations.local_specs import LOCAL_MODEL, full_settings, with_specs
from mentee.memory.migrations.prompt_hashes import Rehasher

Record = dict[str, Any]


def upgrade_memory(connection: Connection) -> None:
    connection.execute(text("ALTER TABLE labellings ADD COLUMN overrides BOOLEAN DEFAULT false NOT NULL"))
    frozen_copies.upgrade_memory(connection)
    derived_data.upgrade_memory(connection)
    log_entries.upgrade_memory(connection)
    for task in _rows(connection, "SELECT * FROM tasks"):
        _rehash(connection, task, {})
    _write_out_specs(connection)
    lasting_hashes.upgrade_memory(connection)
    live_counts.upgrade_memory(connection)
    openings.upgrade_memory(connection)


def upgrade_export(header: Record, records: list[Record]) -> None:
    _rehash_export(header, records)
    if "settings" in header:
        header["settings"] = full_settings(header["settings"], header.get("task_kind"))
    for record in records:
        if record["kind"] == "snapshot":
            record["frozen"] = _with_frozen(record["frozen"])
        elif isinstance(record.get("lesson"), dict):
            record["lesson"] = with_specs(record["lesson"])
        else:
            record.update(with_specs(record))
    frozen_copies.upgrade_export(records)


def adopt_overrides(name: str, overrides: Mapping[str, str], connection: Connection) -> None:
    """Finish the migration of work done under a user's own templates, which a memory does not hold."""
    for task in _rows(connection, "SELECT * FROM tasks WHERE name = :name", name=name):
        _rehash(connection, task, overrides)


def _with_frozen(frozen: Record) -> Record:
    settings = full_settings(frozen["settings"], frozen["kind"])
    return frozen | {"settings": settings, "trials": list(map(with_specs, frozen["trials"]))}


def _write_out_specs(connection: Connection) -> None:
    """Lessons are searched only if something else names the old model, so that a damaged file still opens."""

    def rewrite(table: str, column: str, change: Callable[[Any, RowMapping], Any]) -> None:
        for row in _rows(connection, f"""SELECT * FROM {table} WHERE lower({column}) LIKE '%"local"%'"""):
            value = json.dumps(change(json.loads(row[column]), row), ensure_ascii=False)
            connection.execute(
                text(f"UPDATE {table} SET {column} = :new WHERE key = :key"),
                {"new": value, "key": row["key"]},
            )

    signs = (
        """SELECT 1 FROM tasks WHERE lower(settings) LIKE '%"local"%'"""
        " UNION SELECT 1 FROM versions WHERE lower(change) LIKE '% by local'"
        """ UNION SELECT 1 FROM derived WHERE kind = 'trial' AND lower(about) LIKE '{"model": "local"%'"""
    )
    if _rows(connection, signs):
        critics = text("UPDATE lessons SET critic = :spec WHERE lower(critic) = 'local'")
        connection.execute(critics, {"spec": LOCAL_MODEL})
        rewrite("derived", "about", lambda about, _: with_specs(about) if isinstance(about, dict) else about)
        rewrite("change_entries", "before", lambda before, _: with_specs(before))
    rewrite("tasks", "settings", lambda settings, task: full_settings(settings, task["kind"]))


def _rehash(connection: Connection, task: RowMapping, overrides: Mapping[str, str]) -> None:
    def rows(query: str, **values: object) -> list[RowMapping]:
        return _rows(connection, query, task=task["key"], **values)

    versions = rows("SELECT key, change FROM versions WHERE task = :task ORDER BY number")
    written = "SELECT text FROM rules WHERE version = :key AND pinned AND chunk IS NULL ORDER BY key"
    standing = "SELECT 1 FROM change_entries JOIN changes ON change = changes.key WHERE undone_by IS NULL"
    rehasher = Rehasher(
        instruction=task["instruction"],
        settings=json.loads(task["settings"]),
        labels=[dict(label) for label in rows("SELECT * FROM labels WHERE task = :task")],
        written_rules=[rule["text"] for last in versions[-1:] for rule in rows(written, key=last["key"])],
        history=[version["change"] for version in versions],
        has_new_instruction=bool(rows(f"{standing} AND task = :task AND id = 'instruction'")),
        overrides=overrides,
    )
    old, new = rehasher.trial_bases()
    rebase = text("UPDATE derived SET basis = :new WHERE task = :task AND kind = 'trial' AND basis = :old")
    connection.execute(rebase, {"task": task["key"], "old": old, "new": new})
    shown = (
        "SELECT id, label, note FROM lessons JOIN derived_from ON lesson = lessons.key WHERE derived = :key"
    )
    for chunk in rows("SELECT * FROM derived WHERE task = :task AND kind = 'chunk' AND basis IS NOT NULL"):
        level = json.loads(chunk["about"])["level"]
        found = rows(shown, key=chunk["key"]) if level < 0 else []
        lessons = [dict(lesson) | {"label": json.loads(lesson["label"])} for lesson in found]
        new = rehasher.fingerprint(level, chunk["basis"], lessons)
        if new != chunk["basis"]:
            update = text("UPDATE derived SET basis = :new WHERE key = :key")
            connection.execute(update, {"key": chunk["key"], "new": new})


def _rehash_export(header: Record, records: list[Record]) -> None:
    def of_kind(kind: str) -> list[Record]:
        return [record for record in records if record["kind"] == kind]

    versions = sorted(of_kind("guidance"), key=lambda version: version.get("version", 1))
    rules = versions[-1]["rules"] if versions else []
    rehasher = Rehasher(
        instruction=header.get("instruction"),
        settings=header.get("settings", {}),
        labels=header.get("labels", []),
        written_rules=[rule["text"] for rule in rules if rule.get("pinned") and rule.get("chunk") is None],
        history=[version.get("change", "") for version in versions],
    )
    old, new = rehasher.trial_bases()
    for trial in of_kind("trial"):
        trial["basis"] = new if trial["basis"] == old else trial["basis"]
    lessons = {lesson.get("id"): lesson for lesson in of_kind("lesson")}
    for chunk in of_kind("chunk"):
        if chunk["fingerprint"]:
            shown = [lessons[id] for id in chunk["lessons"] if id in lessons]
            chunk["fingerprint"] = rehasher.fingerprint(chunk["level"], chunk["fingerprint"], shown)


def _rows(connection: Connection, query: str, **values: object) -> list[RowMapping]:
    return list(connection.execute(text(query), values).mappings())
