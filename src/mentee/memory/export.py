"""A task as records. Vectors and the classifier are left out, and made again after an import."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from mentee.kinds import KINDS
from mentee.memory import advice, chunks, fits, lessons, studied, tombstones, unlabelled, versions
from mentee.memory.export_format import (
    AdviceRecord,
    ChunkRecord,
    CorrectionRecord,
    ForgottenRecord,
    GuidanceRecord,
    LessonRecord,
    Record,
    RuleRecord,
    StudiedRecord,
    TaskRecord,
    TrialRecord,
    UnlabelledRecord,
)
from mentee.task import Task


def export_task(connection: Connection, task: Task) -> Iterator[dict[str, Any]]:
    for record in _records(connection, task):
        yield {"kind": record.kind} | record.model_dump(mode="json") | {"task": task.name}


def _records(connection: Connection, task: Task) -> Iterator[Record]:
    yield TaskRecord(
        task_kind=task.kind,
        instruction=task.instruction,
        labels=task.labels,
        settings=task.settings,
        revision=task.revision,
    )
    ids = {}
    remaining = lessons.each(connection, task)
    while page := list(islice(remaining, 500)):
        histories = lessons.histories(connection, [lesson.key for lesson in page])
        for lesson in page:
            ids[lesson.key] = lesson.id
            fields = vars(lesson) | {"history": histories[lesson.key]}
            if advice.is_correction(lesson):
                yield CorrectionRecord.model_validate(
                    fields | {"question": lesson.input, "answer": lesson.label}
                )
            elif KINDS[task.kind].holds_advice:
                yield AdviceRecord.model_validate(fields | {"analysis": lesson.input, "advice": lesson.label})
            else:
                yield LessonRecord.model_validate(fields)
    yield from _unlabelled_records(connection, task)
    yield from (StudiedRecord(digest=digest) for digest in sorted(studied.all_of(connection, task)))
    tree = chunks.load(connection, task)
    numbers: dict[int | None, int] = {key: number for number, key in enumerate(tree, 1)}
    for key, chunk in tree.items():
        parts = [numbers[part] for part in chunk.parts if part in numbers]
        links = {"id": numbers[key], "lessons": [ids[lesson] for lesson in chunk.lessons], "parts": parts}
        yield ChunkRecord.model_validate(vars(chunk) | links)
    for version in versions.history(connection, task):
        rules = [
            RuleRecord(text=rule.text, pinned=rule.pinned, chunk=numbers.get(rule.chunk))
            for rule in version.rules
        ]
        root = numbers.get(version.root)
        yield GuidanceRecord(
            version=version.number, change=version.change, at=version.at, root=root, rules=rules
        )
    for trial in fits.trials_of(connection, task):
        named = {"lesson": ids[trial.lesson], "sources": [ids[key] for key in trial.sources]}
        yield TrialRecord.model_validate(vars(trial) | named)
    for salt, digest in tombstones.all_of(connection, task):
        yield ForgottenRecord(salt=salt, digest=digest)


def _unlabelled_records(connection: Connection, task: Task) -> Iterator[UnlabelledRecord]:
    for row in unlabelled.each(connection, task):
        for metadata in row.metadata:
            yield UnlabelledRecord.model_validate({"input": row.input, "metadata": metadata})
