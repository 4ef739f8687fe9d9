"""Format 3 keeps with a served answer what decided it, and at which revision. Earlier answers do not say."""

from sqlalchemy import Connection, text


def upgrade_memory(connection: Connection) -> None:
    number = "INTEGER" if connection.dialect.name == "sqlite" else "BIGINT"
    for column in ("decided_by TEXT", f"revision {number}"):
        connection.execute(text(f"ALTER TABLE answers ADD COLUMN {column}"))
