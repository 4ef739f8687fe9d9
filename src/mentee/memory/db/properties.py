"""Named values about a whole memory, such as its format and its id."""

from sqlalchemy import Connection, delete, insert, select

from mentee.memory.db.schema import facts


def get(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(select(facts.c.value).where(facts.c.name == name))
    return value


def put(connection: Connection, name: str, value: str | None) -> None:
    """Set a fact, or remove it if the value is None."""
    connection.execute(delete(facts).where(facts.c.name == name))
    if value is not None:
        connection.execute(insert(facts).values(name=name, value=value))


def format_of(connection: Connection) -> int:
    return int(get(connection, "format") or "")
