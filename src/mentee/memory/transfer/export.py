"""Tasks as records. Vectors and the classifier are left out, and made again after an import."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection

from mentee.memory import lessons, seen_sources, tasks, unlabelled
from mentee.memory.agent import advice
from mentee.memory.derived import fits, items
from mentee.memory.forgetting import tombstones
from mentee.memory.guidance import rewrites, rule_tree, versions
from mentee.memory.snapshots import store
from mentee.memory.transfer import export_format as form
from mentee.memory.transfer.rescue import Rescue
from mentee.task import Task

_UNREADABLE = "unreadable"
"""Stands for a lesson in a chunk. No lesson has this id, so an import leaves that chunk's rules out."""


def export_tasks(connection: Connection, names: Sequence[str], rescue: Rescue) -> Iterator[dict[str, Any]]:
    """Yield these tasks' records. Each ends only after the next has begun, so any cut loses an end."""
    ends: list[dict[str, Any]] = []
    for name in names:
        with rescue.of(f"task '{name}'"):
            records = export_task(connection, tasks.require(connection, name), rescue)
            yield next(records) | {"has_end": True}
            yield from ends
            ends = [_as_dict(form.EndRecord(), name)]
            yield from records
    yield from ends


def export_task(connection: Connection, task: Task, rescue: Rescue | None = None) -> Iterator[dict[str, Any]]:
    """Yield one task's records. Without a `rescue`, damage is an error."""
    rescue = rescue or Rescue(is_on=False)
    header = form.TaskRecord(
        task_kind=task.kind,
        instruction=task.instruction,
        labels=task.labels,
        settings=task.settings,
        revision=task.revision,
    )
    # What was written from undone lessons could not be forgotten where the export goes.
    if sources := {id for rewrite in task.settings.rewrites for id in rewrite.lessons}:
        header = rewrites.header_without(
            header, sources - lessons.by_ids(connection, task, list(sources)).keys()
        )
    yield _as_dict(header, task.name)
    ids: dict[int, str] = {}
    parts: dict[str, Iterator[form.Record]] = {
        "lessons": _lessons(connection, task, ids, rescue),
        "unlabelled rows": _unlabelled_rows(connection, task),
        "marks of what was studied": _studied(connection, task),
        "guidance": _guidance(connection, task, ids),
        "trials": _trials(connection, task, ids),
        "hashes of what was forgotten": _forgotten(connection, task),
    }
    for what, records in parts.items():
        with rescue.of(f"the {what} of task '{task.name}'"):
            yield from (_as_dict(record, task.name) for record in records)
    with rescue.of(f"the snapshots of task '{task.name}'"):
        for row in store.rows_of(connection, task):
            # Each is read whole first, since a snapshot with a part missing would be another.
            parts_of_it = list(export_task(connection, store.frozen(connection, task.name, row.name)))
            yield _as_dict(
                form.SnapshotRecord(name=row.name, at=row.at, rank=row.rank, revision=row.revision), task.name
            )
            for part in parts_of_it:
                del part["task"]
                yield _as_dict(form.InSnapshotRecord(snapshot=row.name, record=part), task.name)


def _as_dict(record: form.Record, task: str) -> dict[str, Any]:
    return {"kind": record.kind} | record.model_dump(mode="json") | {"task": task}


def _lessons(
    connection: Connection, task: Task, ids: dict[int, str], rescue: Rescue
) -> Iterator[form.Record]:
    for lesson, history in rescue.lessons(connection, task):
        ids[lesson.key] = lesson.id
        fields = vars(lesson) | {"history": history}
        if advice.is_correction(lesson):
            yield form.CorrectionRecord.model_validate(
                fields | {"question": lesson.input, "answer": lesson.label}
            )
        elif advice.origin_of(lesson) == advice.EPISODE:
            yield form.EpisodeRecord(lesson=form.LessonRecord.model_validate(fields))
        elif advice.origin_of(lesson) == advice.WORKED_EXAMPLE:
            evidence = advice.Advice.of(lesson).details.situation
            yield form.WorkedExampleRecord(lesson=form.LessonRecord.model_validate(fields), evidence=evidence)
        elif task.holds_advice:
            yield form.AdviceRecord.model_validate(
                fields | {"analysis": lesson.input, "advice": lesson.label}
            )
        else:
            yield form.LessonRecord.model_validate(fields)


def _unlabelled_rows(connection: Connection, task: Task) -> Iterator[form.Record]:
    for row in unlabelled.each(connection, task):
        for metadata in row.metadata:
            yield form.UnlabelledRecord.model_validate({"input": row.input, "metadata": metadata})


def _studied(connection: Connection, task: Task) -> Iterator[form.Record]:
    yield from (form.StudiedRecord(digest=digest) for digest in sorted(seen_sources.all_of(connection, task)))


def _guidance(connection: Connection, task: Task, ids: dict[int, str]) -> Iterator[form.Record]:
    tree = rule_tree.load(connection, task)
    numbers: dict[int | None, int] = {key: number for number, key in enumerate(tree, 1)}
    for key, chunk in tree.items():
        links = {
            "id": numbers[key],
            "lessons": [ids.get(lesson, _UNREADABLE) for lesson in chunk.lessons],
            "parts": [numbers[part] for part in chunk.parts if part in numbers],
        }
        yield form.ChunkRecord.model_validate(vars(chunk) | links)
    for version in versions.history(connection, task):
        rules = [
            form.RuleRecord(text=rule.text, pinned=rule.pinned, chunk=numbers.get(rule.chunk))
            for rule in version.rules
        ]
        root = numbers.get(version.root)
        yield form.GuidanceRecord(
            version=version.number, change=version.change, at=version.at, root=root, rules=rules
        )


def _trials(connection: Connection, task: Task, ids: dict[int, str]) -> Iterator[form.Record]:
    tree, lineages = rule_tree.load(connection, task), items.lineages(connection, task, "trial")
    for trial in fits.trials_of(connection, task):
        behind = {key for part in lineages[trial.key].parts for key in rule_tree.lessons_behind(tree, part)}
        sources = dict.fromkeys([*lineages[trial.key].lessons, *sorted(behind)])
        if {trial.lesson, *sources} <= ids.keys():
            yield form.TrialRecord.of(trial, sources, ids)


def _forgotten(connection: Connection, task: Task) -> Iterator[form.Record]:
    yield from (
        form.ForgottenRecord(salt=salt, digest=digest) for salt, digest in tombstones.all_of(connection, task)
    )
