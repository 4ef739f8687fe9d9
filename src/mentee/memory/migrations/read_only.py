"""Copies an old memory that cannot be written, so that the copy can be upgraded in its place."""

from collections.abc import Collection
from pathlib import Path

from sqlalchemy import Connection, MetaData, insert, select, text

from mentee.memory import migrations
from mentee.memory.db import properties


def copy_as_it_is(source: Connection, target: Connection, without: Collection[str]) -> None:
    """Fill an empty SQLite database with the tables and rows of the source's own format."""
    for statement in Path(__file__).with_name("format_1.sql").read_text("utf-8").split(";"):
        target.exec_driver_sql(statement)
    for step in migrations.STEPS[: properties.format_of(source) - 1]:
        step.upgrade_memory(target)
    tables = MetaData()
    tables.reflect(target)
    for table in tables.sorted_tables:
        if table.name not in without:
            with source.execute(select(table).execution_options(yield_per=100)) as found:
                for rows in found.mappings().partitions():
                    target.execute(insert(table), list(map(dict, rows)))


def state_of(source: Connection) -> object:
    """Return a value that differs once another program has changed what the memory answers from."""
    queries = ["SELECT key, revision, forgot_at FROM tasks ORDER BY key"]
    if properties.format_of(source) >= 2:
        queries.append("SELECT key, name, rank FROM snapshots ORDER BY key")
    return [source.execute(text(query)).all() for query in queries]
