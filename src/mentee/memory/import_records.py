"""Checks the records of an export, and sorts them by task, before anything is written."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pydantic

from mentee.errors import InputError
from mentee.example import Example
from mentee.memory import (
    advice,
    tasks,
)
from mentee.memory.export_format import (
    EXPORT_FORMAT,
    RECORD,
    AdviceRecord,
    ChunkRecord,
    ForgottenRecord,
    GuidanceRecord,
    LessonRecord,
    StudiedRecord,
    TaskRecord,
    TrialRecord,
    UnlabelledRecord,
)

# As JSON escapes it. PostgreSQL cannot store one.
_NUL = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")


@dataclass
class TaskImport:
    header: TaskRecord | None = None
    lessons: dict[str, LessonRecord] = field(default_factory=dict)
    advice_details: dict[str, advice.AdviceDetails] = field(default_factory=dict)
    unlabelled: list[Example] = field(default_factory=list)
    studied: list[str] = field(default_factory=list)
    chunks: list[ChunkRecord] = field(default_factory=list)
    guidance: dict[int, GuidanceRecord] = field(default_factory=dict)
    trials: list[TrialRecord] = field(default_factory=list)
    forgotten: list[tuple[str, str]] = field(default_factory=list)


def read_records(records: Iterable[Mapping[str, Any]], into: str | None) -> dict[str, TaskImport]:
    """Check every record before anything is written."""
    found: dict[str, TaskImport] = defaultdict(TaskImport)
    for number, raw in enumerate(records, 1):
        try:
            _take(found, raw)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            cause = f"{'.'.join(map(str, problem['loc'][1:3])) or 'kind'}: {problem['msg']}"
            raise InputError(
                f"Record {number} is not from 'mentee memory export' ({cause}). "
                "For a file of labelled examples, use 'mentee learn'."
            ) from None
        except InputError as error:
            raise InputError(f"Record {number}: {error}") from None
    if into and len(found) > 1:
        raise InputError(
            f"The export holds {len(found)} tasks, which cannot all become '{into}'. Leave out --task."
        )
    return {tasks.checked_name(into or name): content for name, content in found.items()}


def _take(found: dict[str, TaskImport], raw: Mapping[str, Any]) -> None:  # noqa: C901  One case a kind.
    if isinstance(stated := raw.get("format"), int) and stated > EXPORT_FORMAT:
        raise InputError("It was exported by a newer mentee. Upgrade mentee to read it.")
    record = RECORD.validate_json(_NUL.sub(r"\1\\ufffd", json.dumps(raw)))
    content = found[record.task or "default"]
    match record:
        case TaskRecord():
            content.header = record
        case LessonRecord():
            if (example := example_of(record)).is_blank:
                raise InputError("its input is empty.")
            tidied = {"input": example.input, "options": example.options, "label": example.label}
            content.lessons[example.lesson_id] = record.model_copy(update=tidied)
        case AdviceRecord():
            example = Example(record.analysis, record.advice)
            shared = {
                name: getattr(record, name) for name in ("id", "source", "user_id", "metadata", "history")
            }
            content.lessons[example.lesson_id] = LessonRecord(
                input=record.analysis, label=record.advice, **shared
            )
            content.advice_details[example.lesson_id] = record.details
        case UnlabelledRecord():
            content.unlabelled.append(Example(record.input, metadata=record.metadata))
        case StudiedRecord():
            content.studied.append(record.digest)
        case ChunkRecord():
            content.chunks.append(record)
        case GuidanceRecord():
            content.guidance[record.version] = record
        case TrialRecord():
            content.trials.append(record)
        case ForgottenRecord():
            content.forgotten.append((record.salt, record.digest))


def example_of(record: LessonRecord) -> Example:
    return Example(record.input, record.label, record.options, note=record.note, metadata=record.metadata)
