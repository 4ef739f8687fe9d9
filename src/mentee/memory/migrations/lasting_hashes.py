"""Format 3 keeps the hashes of what was forgotten under a hash of the task's name, to outlive it."""

import hashlib

from sqlalchemy import Column, Connection, MetaData, Table, Text, insert, text


def upgrade_memory(connection: Connection) -> None:
    query = text("SELECT name, salt, digest FROM forgotten JOIN tasks ON tasks.key = task")
    rows = [
        {"owner": hashlib.sha256(f"task {name}".encode()).hexdigest()[:16], "salt": salt, "digest": digest}
        for name, salt, digest in connection.execute(query)
    ]
    connection.execute(text("DROP TABLE forgotten"))
    table = Table(
        "forgotten",
        MetaData(),
        Column("owner", Text, primary_key=True),
        Column("salt", Text, primary_key=True),
        Column("digest", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
    )
    table.create(connection)
    if rows:
        connection.execute(insert(table), rows)
