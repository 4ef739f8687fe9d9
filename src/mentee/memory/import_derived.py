"""Imports what was drawn from lessons, trials and guidance, as far as those lessons came in too."""

from sqlalchemy import Connection

from mentee.memory import (
    chunks,
    fits,
    versions,
)
from mentee.memory.import_records import TaskImport
from mentee.memory.records import now
from mentee.memory.versions import StoredRule, Version
from mentee.task import Task


def import_trials(
    connection: Connection, task: Task, content: TaskImport, keys: dict[str | None, int]
) -> None:
    if not content.trials:
        return
    own = {(trial.lesson, trial.strategy) for trial in fits.trials_of(connection, task)}
    incoming = {}
    for record in content.trials:
        if {record.lesson, *record.sources} <= keys.keys() and (
            keys[record.lesson],
            record.strategy,
        ) not in own:
            incoming[record.lesson, record.strategy] = fits.Trial(
                lesson=keys[record.lesson],
                strategy=record.strategy,
                model=record.model,
                basis=record.basis,
                shares=record.shares,
                is_weighed=record.is_weighed,
                sources=[keys[id] for id in record.sources],
                among=record.among,
            )
    new = list(incoming.values())
    is_format_1 = content.header is None or content.header.format == 1
    fits.add_trials(connection, fits.without_failed_calls(new) if is_format_1 else new)


def import_guidance(
    connection: Connection, task: Task, content: TaskImport, keys: dict[str | None, int]
) -> None:
    standing = versions.latest(connection, task)
    is_first = not standing.number and not chunks.load(connection, task)
    chunk_keys: dict[int | None, int] = {}
    # Rules whose lessons are missing here, because they were forgotten, must not come in either.
    invalid: set[int | None] = set()
    for record in sorted(content.chunks, key=lambda record: record.id):
        if any(id not in keys for id in record.lessons) or invalid.intersection(record.parts):
            invalid.add(record.id)
            record = record.model_copy(update={"rules": None, "fingerprint": None})
        members = tuple({keys[id] for id in record.lessons if id in keys})
        parts = tuple(chunk_keys[part] for part in record.parts if part in chunk_keys)
        chunk = chunks.Chunk(
            record.level,
            record.position,
            record.fingerprint,
            record.rules,
            members,
            parts,
            record.is_current and is_first,
        )
        chunk_keys[record.id] = chunks.add(connection, task, chunk).key
    incoming = [
        Version(
            number,
            tuple(
                StoredRule(r.text, r.pinned, chunk_keys.get(r.chunk))
                for r in version.rules
                if r.chunk not in invalid
            ),
            version.change,
            version.at or now(),
            chunk_keys.get(version.root),
        )
        for number, version in sorted(content.guidance.items())
    ]
    if not standing.number:
        for version in incoming:
            versions.add(connection, task, version)
    elif incoming:
        known = {rule.text for version in versions.history(connection, task) for rule in version.rules}
        if pinned := [rule for rule in incoming[-1].rules if rule.pinned and rule.text not in known]:
            versions.append(connection, task, [*standing.rules, *pinned], "imported pinned rules")
    if not is_first:
        chunks.prune(connection, task)
