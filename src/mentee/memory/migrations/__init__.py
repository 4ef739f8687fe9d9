"""Brings memories and exports of earlier formats up to date. Nothing else knows what those looked like.

Each `format_N` module turns the format before it into format N. It spells out its own tables and hashes and
never takes them from the running code, so it stays right when that changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from sqlalchemy import Connection

from mentee.memory.db import properties
from mentee.memory.migrations import format_2, format_3

Record = dict[str, Any]


class Step(Protocol):
    def upgrade_memory(self, connection: Connection) -> None: ...

    def upgrade_export(self, header: Record, records: list[Record]) -> None:
        """Change one task's records in place. Empty one to drop it; its `records` are added after it."""


# Append only. The first step turns format 1 into 2, and so on.
STEPS: list[Step] = [format_2, format_3]


def current_format() -> int:
    return 1 + len(STEPS)


def upgrade_memory(connection: Connection) -> None:
    """Run the steps that are due, in the caller's transaction."""
    for step in STEPS[properties.format_of(connection) - 1 :]:
        step.upgrade_memory(connection)
    properties.put(connection, "format", str(current_format()))


def upgrade_export(given: Iterable[Mapping[str, Any]]) -> Iterable[tuple[int, Record]]:
    """Return an export's records in today's format, each with its number among those given."""
    records = list(map(dict, given))
    numbered = [(number, record, bool(record)) for number, record in enumerate(records, 1)]
    by_task: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_task[str(record.get("task") or "default")].append(record)
    for own in by_task.values():
        header = next((record for record in own if record.get("kind") == "task"), {})
        # A record that is malformed stops this, and is then reported by the importer's checks.
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            for step in STEPS[header["format"] - 1 :]:
                step.upgrade_export(header, [record for record in own if record])
    return [
        (number, each)
        for number, record, had_content in numbered
        if record or not had_content
        for each in (record, *(record.pop("records", ()) if record.get("kind") == "snapshot" else ()))
    ]
