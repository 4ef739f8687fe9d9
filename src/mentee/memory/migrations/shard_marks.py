"""The conditions that formats 1 and 2 hashed after a shard's content, to mark it as done.

These marks cannot be upgraded beforehand, since neither the shards nor the output folder are in the memory.
"""

from collections.abc import Mapping
from typing import Any

from mentee.memory.migrations.prompt_hashes import format_1_templates


def of_learning(reading: Any) -> str:
    return f"({_reading(reading)},)"


def of_labelling(
    source: tuple[str, str, str | None],
    reading: Any,
    options: Mapping[str, object],
    choice: object,
    overrides: Mapping[str, str],
) -> str:
    memory, task, snapshot = source
    parts = [
        repr(memory),
        repr(task),
        _reading(reading),
        repr(options),
        _record("Chosen", choice, "model", "critic", "embedder", "judge"),
        repr(sorted(format_1_templates(overrides).items())),
    ]
    return f"({', '.join(parts + [repr(snapshot)] * bool(snapshot))})"


def _reading(reading: Any) -> str:
    roles = ("inputs", "label", "options", "note", "id", "other_raters")
    columns = _record("Columns", reading.asked, *roles, *["names_files"] * reading.asked.names_files)
    newer = [name for name in ("header_row", "encoding", "is_plain") if getattr(reading.layout, name)]
    layout = _record("Layout", reading.layout, "delimiter", "header", "sheet", *newer)
    return f"Reading(asked={columns}, layout={layout}, fields={reading.fields!r})"


def _record(title: str, record: object, *names: str) -> str:
    return f"{title}({', '.join(f'{name}={getattr(record, name)!r}' for name in names)})"
