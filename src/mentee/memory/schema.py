"""The tables of a memory. Changing them needs a step in `migrations.py`."""

import json
from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Dialect,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)


class Json(TypeDecorator[Any]):
    """JSON kept as text, so that values compare exactly and alike on every database."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value, ensure_ascii=False)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


class LabelJson(Json):
    """Tags come back as a tuple, as they went in."""

    cache_ok = True

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        label = super().process_result_value(value, dialect)
        return tuple(label) if isinstance(label, list) else label


tables = MetaData()


def _table(name: str, *parts: Any) -> Table:
    # Keys are never used again, so a stale reference to a forgotten row finds nothing.
    return Table(name, tables, Column("key", Integer, primary_key=True), *parts, sqlite_autoincrement=True)


def _owner(table: str, **options: Any) -> Column[int]:
    parent = ForeignKey(f"{table}.key", ondelete="CASCADE")
    return Column(table.removesuffix("s"), Integer, parent, nullable=False, **options)


facts = Table("facts", tables, Column("name", Text, primary_key=True), Column("value", Text, nullable=False))

tasks = _table(
    "tasks",
    Column("name", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("instruction", Text),
    Column("settings", Json, nullable=False),
    Column("revision", Integer, nullable=False, default=0),
    Column("forgot_at", Integer, nullable=False, default=0),  # A revision.
    Column("index_epoch", Integer, nullable=False, default=0),
)

labels = _table(
    "labels",
    _owner("tasks"),
    Column("id", Integer, nullable=False),
    Column("position", Integer, nullable=False),
    Column("value", Json, nullable=False),
    Column("name", Text, nullable=False),
    Column("description", Text),
    Column("former_values", Json, nullable=False),
    Column("is_declared", Boolean, nullable=False),
    UniqueConstraint("task", "id"),
)

lessons = _table(
    "lessons",
    _owner("tasks"),
    Column("id", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("label", LabelJson, nullable=False),
    Column("source", Text, nullable=False),
    Column("critic", Text),
    Column("first_answer", LabelJson),
    Column("user_id", Json),
    Column("input", Json, nullable=False),
    Column("options", Json),
    Column("note", Text),
    Column("metadata", Json, nullable=False),
    Column("critique", Json),
    Column("details", Json),
    Column("words", Text, nullable=False),  # Input and options, case-folded for searching.
    Column("vector", LargeBinary),  # Little-endian float32; null until it is embedded.
    UniqueConstraint("task", "id"),
    Index("lessons_by_revision", "task", "revision"),
    Index("lessons_by_label", "task", "label"),
)

labellings = _table(
    "labellings",
    _owner("lessons", index=True),
    Column("label", LabelJson, nullable=False),
    Column("source", Text, nullable=False),
    Column("at", Text, nullable=False),
    Column("author", Text),
    Column("revived", Boolean, nullable=False, default=False),  # It brought a forgotten lesson back.
    Column("note", Text),
    Column("user_id", Json),
    Column("metadata", Json, nullable=False),
)

forgotten = _table(
    "forgotten",
    _owner("tasks"),
    Column("salt", Text, nullable=False),
    Column("digest", Text, nullable=False),
    UniqueConstraint("task", "salt", "digest"),
)

studied = _table(  # Hashes of the questions that the agent has learned from.
    "studied",
    _owner("tasks"),
    Column("digest", Text, nullable=False),
    UniqueConstraint("task", "digest"),
)

chunks = _table(
    "chunks",
    _owner("tasks", index=True),
    Column("level", Integer, nullable=False),
    Column("position", Integer, nullable=False),
    Column("is_current", Boolean, nullable=False),
    Column("revision", Integer, nullable=False),  # The task's, when its lessons were read.
    Column("fingerprint", Text),
    Column("rules", Json),  # Null once a lesson behind it is forgotten.
    Column("parts", Json, nullable=False),
)

chunk_lessons = Table(
    "chunk_lessons",
    tables,
    _owner("chunks", primary_key=True),
    _owner("lessons", primary_key=True, index=True),
)

versions = _table(
    "versions",
    _owner("tasks"),
    Column("number", Integer, nullable=False),
    Column("change", Text, nullable=False),
    Column("at", Text, nullable=False),
    Column("root", Integer),  # The chunk last distilled, so that edits stand until there is something new.
    UniqueConstraint("task", "number"),
)

rules = _table(
    "rules",
    _owner("versions", index=True),
    Column("text", Text, nullable=False),
    Column("pinned", Boolean, nullable=False),
    Column("chunk", Integer, index=True),  # Null for a rule that the user wrote.
)

replies = _table(
    "replies",
    _owner("tasks"),
    Column("hash", Text, nullable=False),
    Column("reply", Text),  # Null while it is pending in a provider's batch.
    Column("batch", Text),
    UniqueConstraint("task", "hash"),
)

reply_lessons = Table(
    "reply_lessons",
    tables,
    Column("reply", Integer, ForeignKey("replies.key", ondelete="CASCADE"), primary_key=True),
    _owner("lessons", primary_key=True, index=True),
)

trials = _table(
    "trials",
    _owner("lessons"),
    Column("strategy", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("basis", Text, nullable=False),
    Column("shares", Json, nullable=False),
    Column("is_weighed", Boolean, nullable=False),
    Column("sources", Json, nullable=False),
    Column("among", Integer, nullable=False),
    UniqueConstraint("lesson", "strategy"),
)

fits = _table(  # Derived: a row that cannot be read is made again.
    "fits",
    _owner("tasks", unique=True),
    Column("revision", Integer, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("about", Json, nullable=False),
    Column("classifier", LargeBinary, nullable=False),
)

answers = _table(  # Served predictions, kept for a while for feedback and review.
    "answers",
    _owner("tasks", index=True),
    Column("id", Text, nullable=False, unique=True),
    Column("question", Text, nullable=False, index=True),  # The id that its lesson has, or would have.
    Column("input", Json, nullable=False),
    Column("options", Json),
    Column("metadata", Json, nullable=False),
    Column("label", LabelJson),
    Column("confidence", Float),
    Column("likely", Json, nullable=False),
    Column("expires", Float, nullable=False),
    Column("reviewed_on", Text),
    Column("agreed", Boolean),
)

days = _table(
    "days",
    _owner("tasks"),
    Column("day", Text, nullable=False),
    *(
        Column(name, Float, nullable=False, default=0)
        for name in ("reviewed", "agreed", "calls", "tokens", "cost")
    ),
    UniqueConstraint("task", "day"),
)

jobs = _table(
    "jobs",
    _owner("tasks", index=True),
    Column("id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("order", Json, nullable=False),
    Column("progress", Json),
    Column("message", Text),
    Column("created", Float, nullable=False),
    Column("leased_until", Float, nullable=False, default=0),
    Column("file", LargeBinary),  # The file to label, and then the labelled one.
)
