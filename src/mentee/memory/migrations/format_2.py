"""Format 2 added six tables, and stopped storing a call that failed as a trial.

Format 1 stored one with no answer and no lessons in its prompt. An unusable reply to `zero_shot` looks the
same, so such trials go only from tasks whose calls are known to have failed.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

_INT = BigInteger().with_variant(Integer, "sqlite")
_SORTED_TEXT = Text().with_variant(Text(collation="C"), "postgresql")
_IS_EMPTY = "shares = '[]' AND sources = '[]'"


def upgrade_memory(connection: Connection) -> None:
    for table in _new_tables():
        table.create(connection, checkfirst=True)  # A backup of a read-only format 1 has them already.
    affected = (
        "SELECT DISTINCT task FROM lessons JOIN trials ON lesson = lessons.key"
        f" WHERE {_IS_EMPTY} AND strategy != 'zero_shot'"
    )
    of_task = "lesson IN (SELECT key FROM lessons WHERE task = :task)"
    for task in connection.scalars(text(affected)).all():
        connection.execute(text(f"DELETE FROM trials WHERE {_IS_EMPTY} AND {of_task}"), {"task": task})
        connection.execute(text("DELETE FROM fits WHERE task = :task"), {"task": task})


def upgrade_export(header: dict[str, Any], records: list[dict[str, Any]]) -> None:
    trials = (record for record in records if record["kind"] == "trial")
    empty = [trial for trial in trials if not trial["shares"] and not trial["sources"]]
    if any(trial["strategy"] != "zero_shot" for trial in empty):
        for trial in empty:
            trial.clear()


def _new_tables() -> list[Table]:
    tables = MetaData()

    def keyed(name: str, *parts: Any) -> Table:
        return Table(name, tables, Column("key", _INT, primary_key=True), *parts, sqlite_autoincrement=True)

    def parent(name: str, **options: Any) -> Column[int]:
        return required(name, _INT, ForeignKey(f"{name}s.key", ondelete="CASCADE"), **options)

    def required(name: str, *parts: Any, **options: Any) -> Column[Any]:
        return Column(name, *parts, nullable=False, **options)

    keyed("tasks")  # These two exist, and are named here for the foreign keys.
    keyed("lessons")
    return [
        Table(
            "states",
            tables,
            parent("lesson", primary_key=True),
            required("basis", Text),
            required("state", LargeBinary),
        ),
        keyed(
            "unlabelled",
            parent("task"),
            *(required(name, Text) for name in ("id", "input", "metadata")),
            Column("vector", LargeBinary),
            UniqueConstraint("task", "id"),
        ),
        keyed(
            "changes",
            parent("task"),
            required("number", _INT),
            required("kind", Text),
            required("at", _SORTED_TEXT),
            Column("author", Text),
            *(required(name, _INT) for name in ("revision", "added", "relabelled")),
            required("edits", Text),
            Column("undone_by", _INT),
            UniqueConstraint("task", "number"),
        ),
        keyed(
            "change_lessons",
            parent("change", index=True),
            parent("lesson", index=True),
            required("effect", Text),
            Column("before", Text),
            required("labellings", Text),
        ),
        keyed(
            "snapshots",
            parent("task"),
            required("name", _SORTED_TEXT),
            required("at", _SORTED_TEXT),
            required("rank", _INT),
            required("frozen", Text),
            required("last_lesson", _INT),
            required("last_unlabelled", _INT),
            UniqueConstraint("task", "name"),
        ),
        Table(
            "snapshot_lessons",
            tables,
            parent("snapshot", primary_key=True),
            Column("id", _SORTED_TEXT, primary_key=True),
            Column("lesson", _INT),
            Column("record", Text),
        ),
    ]
