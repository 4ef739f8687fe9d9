"""Backups and the integrity check."""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, func, select

from mentee.errors import InputError, StoreError
from mentee.example import Example, tags_of
from mentee.memory import chunks, lessons, schema, tasks, versions
from mentee.memory.database import Database, use_write_ahead_log
from mentee.memory.records import Task


def back_up(database: Database, target: Path) -> None:
    """Copy one consistent moment of the memory, while others go on reading and writing."""
    if target.exists() or Path(f"{target}-wal").exists():
        raise InputError(f"{target} exists already, and a backup never overwrites. Choose another name.")
    part = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    with database.raw() as connection:
        try:
            connection.execute("VACUUM INTO ?", (str(part.absolute()),))
            with closing(sqlite3.connect(part)) as copy:
                use_write_ahead_log(copy)
            with part.open("rb+") as written:
                os.fsync(written.fileno())
            part.chmod(database.path.stat().st_mode & 0o777 | 0o200)
            part.replace(target)
        except (sqlite3.OperationalError, OSError) as error:
            raise StoreError(
                f"Cannot write {target}: {error}. Check that its folder exists and has room."
            ) from error
        finally:
            part.unlink(missing_ok=True)


def problems(database: Database) -> Iterator[str]:
    with database.raw() as raw:
        damage = [line for (line,) in raw.execute("PRAGMA integrity_check(20)") if line != "ok"]
        orphans = {table for table, *_ in raw.execute("PRAGMA foreign_key_check")} if not damage else ()
    yield from (f"SQLite reports: {line}" for line in damage)
    yield from (f"Rows of the table {table} refer to rows that are missing." for table in orphans)
    if not damage:
        with database.read() as connection:
            for name in tasks.names(connection):
                found = _task_problems(connection, tasks.require(connection, name))
                yield from (f"Task '{name}': {problem}" for problem in found)


def _task_problems(connection: Connection, task: Task) -> Iterator[str]:
    for lesson in lessons.where(connection, task):
        if Example(lesson.input, options=lesson.options).lesson_id != lesson.id:
            yield f"the text of lesson {lesson.id} has been altered."
        is_known = (
            lesson.label in lesson.options
            if lesson.options
            else all(map(task.label_for, tags_of(lesson.label)))
        )
        if not is_known and task.kind != "advice":
            yield f"lesson {lesson.id} has a label that the task does not know."
        if lesson.critique and lesson.critique.correct_answer != lesson.label:
            yield f"the critique of lesson {lesson.id} argues for another label."
    sizes = select(func.length(schema.lessons.c.vector)).where(
        schema.lessons.c.task == task.key, ~lessons.LACKS_VECTOR
    )
    if len(connection.execute(sizes.distinct()).all()) > 1:
        yield "its vectors are of mixed sizes; run 'mentee memory reembed'."
    tree = chunks.load(connection, task)
    if any(rule.chunk and rule.chunk not in tree for rule in versions.latest(connection, task).rules):
        yield "a rule has lost the record of its sources."
