"""Checks the records of an export and groups them by task. Nothing here touches a memory."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pydantic

from mentee.errors import InputError
from mentee.example import Example, label_key
from mentee.memory import migrations, tasks
from mentee.memory.agent import advice
from mentee.memory.snapshots import store
from mentee.memory.transfer import export_format as form
from mentee.messages import Fix, Term, option
from mentee.task import Label

LEARN = Term("Learner.learn()", "'mentee learn'")

# Matches a NUL character as JSON escapes it. PostgreSQL cannot store one.
_NUL = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")


@dataclass
class TaskImport:
    header: form.TaskRecord | None = None
    lessons: dict[str, form.LessonRecord] = field(default_factory=dict)
    advice_details: dict[str, advice.AdviceDetails] = field(default_factory=dict)
    unlabelled: list[Example] = field(default_factory=list)
    studied: list[str] = field(default_factory=list)
    chunks: list[form.ChunkRecord] = field(default_factory=list)
    guidance: dict[int, form.GuidanceRecord] = field(default_factory=dict)
    trials: list[form.TrialRecord] = field(default_factory=list)
    forgotten: list[tuple[str, str]] = field(default_factory=list)
    snapshots: dict[str, form.SnapshotRecord] = field(default_factory=dict)
    copies: dict[str, "TaskImport"] = field(default_factory=lambda: defaultdict(TaskImport))
    """The contents of each snapshot, by its name."""
    has_ended: bool = False


def read_records(records: Iterable[Mapping[str, Any]], into: str | None) -> dict[str, TaskImport]:
    """Check every record, and group them by task, before anything is written."""
    found: dict[str, TaskImport] = defaultdict(TaskImport)
    for number, raw in migrations.upgrade_export(records):
        try:
            _read_record(found, raw)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            cause = f"{'.'.join(map(str, problem['loc'][1:3])) or 'kind'}: {problem['msg']}"
            raise InputError(
                f"Record {number} is not from an export of a memory ({cause}).",
                Fix("For a file of labelled examples, use {}.", LEARN),
            ) from None
        except InputError as error:
            raise InputError(f"Record {number}: {error.cause}", error.fix) from None
    for name, content in found.items():
        if content.header and content.header.has_end and not content.has_ended:
            raise InputError(
                f"The export of task '{name}' is cut short, so nothing was imported.",
                "Export it again. "
                'To import this part all the same, delete "has_end" from the task\'s first record.',
            )
    if into and len(found) > 1:
        raise InputError(
            f"The export holds {len(found)} tasks, which cannot all become '{into}'.",
            Fix("Leave out {}.", option("task", client="the task")),
        )
    return {tasks.checked_name(into or name): content for name, content in found.items()}


def _read_record(found: dict[str, TaskImport], raw: Mapping[str, Any]) -> None:  # noqa: C901
    stated_format = raw.get("format")
    if isinstance(stated_format, int) and stated_format > form.EXPORT_FORMAT:
        raise InputError("It was exported by a newer mentee.", "Upgrade mentee to read it.")
    record = form.RECORD.validate_json(_NUL.sub(r"\1\\ufffd", json.dumps(raw)))
    content = found[record.task or "default"]
    match record:
        case form.TaskRecord():
            content.header = record
        case form.LessonRecord():
            content.lessons[example_of(record).lesson_id] = _tidied(record)
        case form.EndRecord():
            content.has_ended = True
        case form.SnapshotRecord():
            store.check_name(record.name)
            content.snapshots[record.name] = record
        case form.InSnapshotRecord():
            _read_record(content.copies, record.record | {"task": record.snapshot})
        case form.AdviceRecord():
            example = Example(record.analysis, record.advice)
            shared = {
                name: getattr(record, name) for name in ("id", "source", "user_id", "metadata", "history")
            }
            content.lessons[example.lesson_id] = form.LessonRecord(
                input=record.analysis, label=record.advice, **shared
            )
            content.advice_details[example.lesson_id] = record.details
        case form.CorrectionRecord():
            example = Example(record.question, record.answer)
            if example.is_blank:
                raise InputError("its question is empty.")
            content.lessons[example.lesson_id] = form.LessonRecord(
                id=record.id,
                input=record.question,
                label=record.answer,
                source="correction",
                note=record.note,
                metadata=record.metadata | {"origin": advice.CORRECTION},
                history=record.history,
            )
            content.advice_details[example.lesson_id] = advice.AdviceDetails(advice.CORRECTION)
        case form.EpisodeRecord():
            id = example_of(record.lesson).lesson_id
            content.lessons[id], content.advice_details[id] = (
                _tidied(record.lesson),
                advice.AdviceDetails(advice.EPISODE),
            )
        case form.WorkedExampleRecord():
            id = example_of(record.lesson).lesson_id
            content.lessons[id] = _tidied(record.lesson)
            content.advice_details[id] = advice.AdviceDetails(advice.WORKED_EXAMPLE, record.evidence)
        case form.UnlabelledRecord():
            content.unlabelled.append(Example(record.input, metadata=record.metadata))
        case form.StudiedRecord():
            content.studied.append(record.digest)
        case form.ChunkRecord():
            content.chunks.append(record)
        case form.GuidanceRecord():
            content.guidance[record.version] = record
        case form.TrialRecord():
            content.trials.append(record)
        case form.ForgottenRecord():
            content.forgotten.append((record.salt, record.digest))


def _tidied(record: form.LessonRecord) -> form.LessonRecord:
    example = example_of(record)
    if example.is_blank:
        raise InputError("its input is empty.")
    return record.model_copy(
        update={"input": example.input, "options": example.options, "label": example.label}
    )


def check_label_ids(owner: str, labels: Sequence[Label]) -> None:
    ids = {label.id for label in labels if 0 < label.id < 2**31}
    values = {label_key(label.value) for label in labels}
    if not len(ids) == len(values) == len(labels):
        raise InputError(f"The labels of {owner} need distinct values and distinct, positive ids.")


def example_of(record: form.LessonRecord) -> Example:
    return Example(record.input, record.label, record.options, note=record.note, metadata=record.metadata)
