"""The tables of a memory. Changing them needs a step in `memory/migrations`."""

import json
from typing import Any

from sqlalchemy import (
    BigInteger,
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
    text,
)

from mentee.record import Record


class Json(TypeDecorator[Any]):
    """JSON kept as text, so that values compare exactly and alike on every database."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value, ensure_ascii=False)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


class LabelJson(Json):
    """Tags come back as a tuple and a record as a `Record`, as they went in."""

    cache_ok = True

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        label = super().process_result_value(value, dialect)
        if isinstance(label, dict):
            return Record(label)
        return tuple(label) if isinstance(label, list) else label


# SQLite's integers have 64 bits anyway, and only INTEGER makes a key count up there.
Int64 = BigInteger().with_variant(Integer, "sqlite")
# It is sorted byte by byte on every database, whatever its locale.
SortedText = Text().with_variant(Text(collation="C"), "postgresql")

tables = MetaData()


def _table(name: str, *parts: Any) -> Table:
    # Keys are never used again, so a stale reference to a forgotten row finds nothing.
    return Table(name, tables, Column("key", Int64, primary_key=True), *parts, sqlite_autoincrement=True)


def _parent_key(table: str, **options: Any) -> Column[int]:
    parent = ForeignKey(f"{table}.key", ondelete="CASCADE")
    return Column(table.removesuffix("s"), Int64, parent, nullable=False, **options)


def _partial_index(name: str, condition: str) -> Index:
    """It finds a few lessons without reading the others, whose vectors make up most of a large memory."""
    return Index(name, "task", "key", sqlite_where=text(condition), postgresql_where=text(condition))


facts = Table("facts", tables, Column("name", Text, primary_key=True), Column("value", Text, nullable=False))

tasks = _table(
    "tasks",
    Column("name", SortedText, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("instruction", Text),
    Column("settings", Json, nullable=False),
    Column("revision", Int64, nullable=False, default=0),
    Column("epoch", Int64, nullable=False, default=0),  # The revision at which it last lost something.
    # For a snapshot's frozen copy, the task that it was made of. A backup may bring the two in any order.
    Column(
        "origin", Int64, ForeignKey("tasks.key", ondelete="CASCADE", deferrable=True, initially="DEFERRED")
    ),
)

labels = _table(
    "labels",
    _parent_key("tasks"),
    Column("id", Int64, nullable=False),
    Column("position", Int64, nullable=False),
    Column("value", Json, nullable=False),
    Column("name", Text, nullable=False),
    Column("description", Text),
    Column("former_values", Json, nullable=False),
    Column("is_declared", Boolean, nullable=False),
    UniqueConstraint("task", "id"),
)

lessons = _table(
    "lessons",
    _parent_key("tasks"),
    Column("id", Text, nullable=False),
    Column("revision", Int64, nullable=False),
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
    Index("lessons_in_order", "task", "key"),
    # A label may be longer than PostgreSQL allows in an index.
    Index("lessons_by_label", "task", "label").ddl_if(dialect="sqlite"),
    _partial_index("corrected_lessons", "source != 'file'"),
    _partial_index("critiqued_lessons", "critique IS NOT NULL"),
    _partial_index("unembedded_lessons", "vector IS NULL"),
)

labellings = _table(
    "labellings",
    _parent_key("lessons", index=True),
    Column("label", LabelJson, nullable=False),
    Column("source", Text, nullable=False),
    Column("at", SortedText, nullable=False),
    Column("author", Text),
    Column("revived", Boolean, nullable=False, default=False),  # It brought a forgotten lesson back.
    Column("note", Text),
    Column("user_id", Json),
    Column("metadata", Json, nullable=False),
    Column("overrides", Boolean, nullable=False, server_default=text("false")),
    Index("labellings_by_user_id", "user_id", postgresql_using="hash"),
)

forgotten = Table(
    "forgotten",
    tables,
    Column("owner", Text, primary_key=True),  # A hash of the task's name, since these outlive the task.
    Column("salt", Text, primary_key=True),
    Column("digest", SortedText, primary_key=True),
)

studied = _table(  # Hashes of the agent's questions, or of the shards, that were learned from.
    "studied",
    _parent_key("tasks"),
    Column("digest", SortedText, nullable=False),
    UniqueConstraint("task", "digest"),
)

derived = _table(  # See `Item` in memory/derived/items.py.
    "derived",
    _parent_key("tasks"),
    Column("kind", Text, nullable=False),
    Column("name", Text),
    Column("lesson", Int64, ForeignKey("lessons.key", ondelete="CASCADE"), index=True),
    Column("basis", Text),
    Column("revision", Int64, nullable=False),
    Column("about", Json),
    Column("payload", LargeBinary),
    Index("derived_by_name", "task", "kind", "name", "lesson"),
)

derived_from = _table(  # A lesson, or another item, or with neither the whole task.
    "derived_from",
    Column("derived", Int64, ForeignKey("derived.key", ondelete="CASCADE"), nullable=False, index=True),
    Column("lesson", Int64, ForeignKey("lessons.key", ondelete="CASCADE"), index=True),
    Column("part", Int64, ForeignKey("derived.key", ondelete="CASCADE"), index=True),
)


versions = _table(
    "versions",
    _parent_key("tasks"),
    Column("number", Int64, nullable=False),
    Column("change", Text, nullable=False),
    Column("at", SortedText, nullable=False),
    Column("root", Int64),  # The chunk last distilled, so that edits stand until there is something new.
    UniqueConstraint("task", "number"),
)

rules = _table(
    "rules",
    _parent_key("versions", index=True),
    Column("text", Text, nullable=False),
    Column("pinned", Boolean, nullable=False),
    Column("chunk", Int64, index=True),  # Null for a rule that the user wrote.
)


unlabelled = _table(
    "unlabelled",
    _parent_key("tasks"),
    Column("id", Text, nullable=False),
    Column("input", Json, nullable=False),
    Column("metadata", Json, nullable=False),
    Column("vector", LargeBinary),
    UniqueConstraint("task", "id"),
)

indexes = _table(  # Derived, with its cells and codes: the approximate search of a large task.
    "indexes",
    _parent_key("tasks", index=True),
    Column("built_for", Int64, nullable=False),  # A number of lessons.
    Column("covers", Int64, nullable=False, default=0),  # It holds every lesson up to this key.
    Column("is_ready", Boolean, nullable=False, default=False),
    Column("about", Json, nullable=False),
)

cells = _table(
    "cells",
    Column("search", Int64, ForeignKey("indexes.key", ondelete="CASCADE"), nullable=False, index=True),
    Column("centre", LargeBinary, nullable=False),
)

codes = Table(
    "codes",
    tables,
    _parent_key("cells", primary_key=True),
    _parent_key("lessons", primary_key=True, index=True),
    Column("code", LargeBinary, nullable=False),
    sqlite_with_rowid=False,  # A cell's codes then lie together on disk.
)

answers = _table(  # Served predictions, kept for a while for feedback and review.
    "answers",
    _parent_key("tasks", index=True),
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
    Column("decided_by", Text),
    Column("revision", Int64),
    Column("unfamiliar", Boolean, nullable=False, server_default=text("false")),
    # See memory/serving/audits.py.
    Column("audit", Boolean, nullable=False, server_default=text("false")),
    Column("is_due", Boolean, nullable=False, server_default=text("false")),
    Column("offered", Float),
    Column("hour", Text),
    Column("vector", LargeBinary),  # Only where it was unfamiliar or in doubt, for finding new topics.
)

counts = _table(  # See `Tally` in memory/serving/counts.py.
    "counts",
    _parent_key("tasks"),
    Column("hour", SortedText, nullable=False),
    Column("amounts", Json, nullable=False),
    Column("labels", Json, nullable=False),
    UniqueConstraint("task", "hour"),
)

jobs = _table(
    "jobs",
    _parent_key("tasks", index=True),
    Column("id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("order", Json, nullable=False),
    Column("progress", Json),
    Column("message", Text),
    Column("created", Float, nullable=False),
    Column("leased_until", Float, nullable=False, default=0),
    Column("holder", Text),
    Column("file", LargeBinary),  # The file to label, and then the labelled one.
)

changes = _table(
    "changes",
    _parent_key("tasks"),
    Column("number", Int64, nullable=False),
    Column("kind", Text, nullable=False),
    Column("at", SortedText, nullable=False),
    Column("author", Text),
    Column("revision", Int64, nullable=False),  # The task's, once the change was made.
    Column("added", Int64, nullable=False, default=0),
    Column("relabelled", Int64, nullable=False, default=0),
    Column("removed", Int64, nullable=False, default=0),
    Column("about", Json, nullable=False),
    Column("undone_by", Int64),
    UniqueConstraint("task", "number"),
)

change_entries = _table(
    "change_entries",
    _parent_key("changes", index=True),
    Column("part", Text, nullable=False),  # A lesson, setting, label, rule or unlabelled row.
    Column("id", Text, nullable=False, index=True),
    Column("before", Json),
    Column("after", Json),
)

snapshots = _table(
    "snapshots",
    _parent_key("tasks"),
    Column("copy", Int64, ForeignKey("tasks.key", ondelete="CASCADE"), nullable=False),
    Column("name", SortedText, nullable=False),
    Column("at", SortedText, nullable=False),
    Column("rank", Int64, nullable=False),  # The highest is the latest.
    Column("revision", Int64, nullable=False),  # The task's, when it was made.
    UniqueConstraint("task", "name"),
)
