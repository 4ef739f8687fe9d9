"""Moves chunks, trials, states, fits and replies from seven tables into `derived` and `derived_from`.

The task's `forgot_at` becomes its `epoch`, which also does the work of `index_epoch`.
"""

import json
from collections.abc import Iterable

from sqlalchemy import Connection, text

_OLD_TABLES = ("chunk_lessons", "chunks", "reply_lessons", "replies", "trials", "states", "fits")
_OF_TASK = "lesson IN (SELECT key FROM lessons WHERE task = :task)"


def upgrade_memory(connection: Connection) -> None:
    _create_tables(connection)
    _move_chunks(connection)
    for task in connection.scalars(text("SELECT key FROM tasks ORDER BY key")).all():
        _move_trials(connection, task)
        states = f"SELECT :task, 'state', '', lesson, basis, 0, state FROM states WHERE {_OF_TASK}"
        into = "INSERT INTO derived (task, kind, name, lesson, basis, revision, payload)"
        connection.execute(text(f"{into} {states}"), {"task": task})
    standing = "SELECT fits.* FROM fits JOIN tasks ON tasks.key = task AND index_epoch = epoch"
    for fit in connection.execute(text(standing)).all():
        values = {"revision": fit.revision, "about": fit.about, "payload": fit.classifier}
        _link(connection, _add(connection, fit.task, "fit", **values), [None])
    for reply in connection.execute(text("SELECT * FROM replies ORDER BY key")).all():
        shown = connection.scalars(
            text("SELECT lesson FROM reply_lessons WHERE reply = :key"), {"key": reply.key}
        )
        key = _add(connection, reply.task, "reply", name=reply.hash, about=_json(reply.reply))
        _link(connection, key, shown.all() or [None])
    for table in _OLD_TABLES:
        connection.execute(text(f"DROP TABLE {table}"))
    connection.execute(text("ALTER TABLE tasks DROP COLUMN index_epoch"))
    connection.execute(text("ALTER TABLE tasks RENAME COLUMN forgot_at TO epoch"))


def _create_tables(connection: Connection) -> None:
    key, number, data = "BIGSERIAL PRIMARY KEY", "BIGINT", "BYTEA"
    if connection.dialect.name == "sqlite":
        key, number, data = "INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT", "INTEGER", "BLOB"
    task, lesson, item = (
        f"{number} REFERENCES {table} (key) ON DELETE CASCADE" for table in ("tasks", "lessons", "derived")
    )
    for statement in (
        f"CREATE TABLE derived (key {key}, task {task} NOT NULL, kind TEXT NOT NULL, name TEXT,"
        f" lesson {lesson}, basis TEXT, revision {number} NOT NULL, about TEXT, payload {data})",
        f"CREATE TABLE derived_from (key {key}, derived {item} NOT NULL, lesson {lesson}, part {item})",
        "CREATE INDEX derived_by_name ON derived (task, kind, name, lesson)",
        "CREATE INDEX ix_derived_lesson ON derived (lesson)",
        *(
            f"CREATE INDEX ix_derived_from_{name} ON derived_from ({name})"
            for name in ("derived", "lesson", "part")
        ),
    ):
        connection.execute(text(statement))


def _move_chunks(connection: Connection) -> None:
    """They keep their keys, which rules refer to."""
    chunks = connection.execute(text("SELECT * FROM chunks ORDER BY key")).all()
    for chunk in chunks:
        _add(
            connection,
            chunk.task,
            "chunk",
            key=chunk.key,
            name=f"{chunk.level} {chunk.position}" if chunk.is_current else None,
            basis=chunk.fingerprint,
            revision=chunk.revision,
            about=_json({"level": chunk.level, "position": chunk.position}),
            payload=chunk.rules and chunk.rules.encode(),
        )
    keys = {chunk.key for chunk in chunks}
    for chunk in chunks:
        _link(connection, chunk.key, (part for part in json.loads(chunk.parts) if part in keys), "part")
    connection.execute(
        text("INSERT INTO derived_from (derived, lesson) SELECT chunk, lesson FROM chunk_lessons")
    )
    if chunks and connection.dialect.name != "sqlite":
        connection.execute(text("SELECT setval('derived_key_seq', :key)"), {"key": chunks[-1].key})


def _move_trials(connection: Connection, task: int) -> None:
    trials = connection.execute(
        text(f"SELECT * FROM trials WHERE {_OF_TASK} ORDER BY key"), {"task": task}
    ).all()
    own = text("SELECT key FROM lessons WHERE task = :task")
    lessons = set(connection.scalars(own, {"task": task})) if trials else set()
    for trial in trials:
        about = {"model": trial.model, "shares": json.loads(trial.shares), "among": trial.among}
        about["is_weighed"] = bool(trial.is_weighed)
        values = {"name": trial.strategy, "lesson": trial.lesson, "basis": trial.basis, "about": _json(about)}
        sources = dict.fromkeys(key for key in json.loads(trial.sources) if key in lessons)
        _link(connection, _add(connection, task, "trial", **values), sources)


def _add(connection: Connection, task: int, kind: str, **given: object) -> int:
    values = {"task": task, "kind": kind, "name": "", "revision": 0, "payload": b""} | given
    names, places = ", ".join(values), ", ".join(f":{name}" for name in values)
    statement = text(f"INSERT INTO derived ({names}) VALUES ({places}) RETURNING key")
    return int(connection.execute(statement, values).scalar_one())


def _link(connection: Connection, item: int, sources: Iterable[int | None], column: str = "lesson") -> None:
    if rows := [{"item": item, "source": source} for source in sources]:
        connection.execute(
            text(f"INSERT INTO derived_from (derived, {column}) VALUES (:item, :source)"), rows
        )


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
