"""Format 3 counts by the hour and not the day, draws audits, and keeps what decided each served answer."""

import json

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    insert,
    text,
)


def upgrade_memory(connection: Connection) -> None:
    number, tables = BigInteger().with_variant(Integer, "sqlite"), MetaData()
    Table("tasks", tables, Column("key", number, primary_key=True))
    counts = Table(
        "counts",
        tables,
        Column("key", number, primary_key=True),
        Column("task", number, ForeignKey("tasks.key", ondelete="CASCADE"), nullable=False),
        Column("hour", Text().with_variant(Text(collation="C"), "postgresql"), nullable=False),
        Column("amounts", Text, nullable=False),
        Column("labels", Text, nullable=False),
        UniqueConstraint("task", "hour"),
        sqlite_autoincrement=True,
    )
    counts.create(connection)
    for day in connection.execute(text("SELECT * FROM days")).mappings().all():
        amounts = {name: int(day[name]) for name in ("reviewed", "agreed", "calls", "tokens")}
        # A price that was unknown was counted as 0.
        amounts |= {"cost": day["cost"], "unpriced": 0 if day["cost"] else amounts["calls"]}
        row = {
            "task": day["task"],
            "hour": f"{day['day']}T00",
            "amounts": json.dumps(amounts),
            "labels": "{}",
        }
        connection.execute(insert(counts), row)
    connection.execute(text("DROP TABLE days"))
    connection.execute(text("UPDATE answers SET reviewed_on = reviewed_on || 'T00'"))
    is_sqlite = connection.dialect.name == "sqlite"
    whole, blob = ("INTEGER", "BLOB") if is_sqlite else ("BIGINT", "BYTEA")
    origin = ("decided_by TEXT", f"revision {whole}")
    flags = (f"{name} BOOLEAN DEFAULT false NOT NULL" for name in ("unfamiliar", "audit", "is_due"))
    for column in (*origin, *flags, "offered FLOAT", "hour TEXT", f"vector {blob}"):
        connection.execute(text(f"ALTER TABLE answers ADD COLUMN {column}"))
