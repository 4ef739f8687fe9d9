"""Adds exported records to a memory. A new task arrives whole; one that exists gains what it lacks."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pydantic
from sqlalchemy import Connection, insert, update

from mentee.errors import InputError
from mentee.example import Example, LabelValue, checked_label, label_key
from mentee.masking import checked_masks, masked
from mentee.memory import (
    advice,
    chunks,
    fits,
    lessons,
    schema,
    studied,
    tasks,
    teaching,
    tombstones,
    versions,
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
)
from mentee.memory.records import Kind, Labelling, Lesson, Source, Task, now
from mentee.memory.versions import StoredRule, Version

log = logging.getLogger(__name__)


@dataclass
class TaskImport:
    header: TaskRecord | None = None
    lessons: dict[str, LessonRecord] = field(default_factory=dict)
    advice_details: dict[str, advice.AdviceDetails] = field(default_factory=dict)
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
    record = RECORD.validate_json(json.dumps(raw))
    content = found[record.task or "default"]
    match record:
        case TaskRecord():
            content.header = record
        case LessonRecord():
            if (example := _example(record)).is_blank:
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


def import_task(connection: Connection, name: str, content: TaskImport) -> Counter[teaching.Outcome]:
    task = _task_for(connection, name, content)
    outcomes: Counter[teaching.Outcome] = Counter()
    own_values = _renamed_elsewhere(task, content)
    keys: dict[str | None, int] = {}
    forgotten = tombstones.among(connection, task, list(content.lessons))
    forgotten -= lessons.by_ids(connection, task, list(forgotten)).keys()
    forgotten = advice.descendants(forgotten, {id: one.drew_on for id, one in content.advice_details.items()})
    for some in tasks.in_batches(list(content.lessons)):
        existing = lessons.by_ids(connection, task, some)
        outcomes["forgotten"] += len(forgotten.intersection(some))
        for id in (id for id in some if id not in forgotten):
            record = content.lessons[id]
            record = record.model_copy(update={"label": own_values.get(record.label, record.label)})
            outcome = _outcome(connection, task, record, existing.get(id))
            if outcome in ("added", "relabelled"):
                task = tasks.add_labels(connection, task, [record.label])
            keys[record.id] = _save_lesson(connection, task, id, record, existing.get(id), outcome)
            outcomes[outcome] += 1
            if outcome == "added" and id in content.advice_details:
                advice.save_details(connection, task, id, content.advice_details[id])
    studied.mark(connection, task, content.studied)
    _import_trials(connection, task, content.trials, keys)
    task = replace(task, revision=tasks.change(connection, task))
    _import_guidance(connection, task, content, keys)
    tombstones.add(connection, task, content.forgotten)
    if content.forgotten:
        _point_out_forgotten(connection, task)
    return +outcomes


def _renamed_elsewhere(task: Task, content: TaskImport) -> dict[LabelValue, LabelValue]:
    """The export's labels that this task still knows by a former name."""
    unknown = (
        label
        for label in (content.header.labels if content.header else ())
        if not task.label_for(label.value)
    )
    return {
        label.value: own.value
        for label in unknown
        for former in label.former_values
        if (own := task.label_for(former))
    }


def _point_out_forgotten(connection: Connection, task: Task) -> None:
    ids = [lesson.id for lesson in lessons.where(connection, task)]
    if still_here := sorted(tombstones.among(connection, task, ids)):
        log.warning(
            "The export has forgotten lessons that are still here; an import never deletes. To forget them: "
            "mentee memory forget --task %s %s",
            task.name,
            " ".join(still_here),
        )


def _task_for(connection: Connection, name: str, content: TaskImport) -> Task:
    kinds: set[Kind] = {
        "advice" if id in content.advice_details else _kind_of(record)
        for id, record in content.lessons.items()
    }
    task = tasks.find(connection, name)
    stated = ([task.kind] if task else []) + ([content.header.task_kind] if content.header else [])
    kinds = kinds - ({"labels"} if "scale" in stated else set()) | set(stated)
    masks = checked_masks((task or content.header or TaskRecord()).settings.mask)
    if any(masked(example, masks) != example for example in map(_example, content.lessons.values()) if masks):
        raise InputError(
            f"Task '{name}' masks personal data that these lessons hold. Use 'mentee learn' instead."
        )
    if len(kinds) > 1:
        raise InputError(
            f"Task '{name}' cannot hold {' and '.join(sorted(kinds))}. Import into another --task."
        )
    header = content.header or TaskRecord()
    if task is None:
        task = tasks.create(connection, name, kinds.pop() if kinds else "labels", header.settings)
        revision = max([header.revision, *(label.id for label in header.labels)])
        ids = {label.id for label in header.labels if 0 < label.id < 2**31}
        if not len(ids) == len({label_key(label.value) for label in header.labels}) == len(header.labels):
            raise InputError(f"The labels of task '{name}' need distinct values and distinct, positive ids.")
        tasks.with_labels(task, (checked_label(label.value) for label in header.labels))  # Checks the limits.
        tasks.change(connection, task, instruction=header.instruction, revision=revision)
        if header.labels:
            tasks.insert_labels(connection, task, header.labels)
        return tasks.require(connection, name)
    described = [
        label
        for label in header.labels
        if label.description and not any(map(task.label_for, (label.value, *label.former_values)))
    ]
    task = tasks.add_labels(connection, task, (label.value for label in described))
    for label in header.labels:
        if (own := task.label_for(label.value)) and label.description and not own.description:
            its_row = (schema.labels.c.task == task.key) & (schema.labels.c.id == own.id)
            connection.execute(update(schema.labels).where(its_row).values(description=label.description))
    tasks.change(connection, task, instruction=task.instruction or header.instruction)
    return tasks.require(connection, name)


def _kind_of(record: LessonRecord) -> Kind:
    return "options" if record.options else "tags" if isinstance(record.label, tuple) else "labels"


def _example(record: LessonRecord) -> Example:
    return Example(record.input, record.label, record.options, note=record.note, metadata=record.metadata)


def _outcome(
    connection: Connection, task: Task, record: LessonRecord, lesson: Lesson | None
) -> teaching.Outcome:
    """A correction outranks a file, and between equals the newer stands, so an old export undoes nothing."""
    if lesson is None:
        return "added"
    label = teaching.label_in(task, _example(record), lesson)
    own = lessons.histories(connection, [lesson.key])[lesson.key]
    theirs, ours = (
        _standing(task, record.history, label, record.source),
        _standing(task, own, lesson.label, lesson.source),
    )
    rank, own_rank = record.source != "file", lesson.source != "file"
    is_newer = not (theirs and ours) or theirs.at > ours.at
    wins = theirs not in own and (rank > own_rank or (rank == own_rank and is_newer))
    if label != lesson.label:
        return "relabelled" if wins else "outranked"
    return "relabelled" if wins and (rank > own_rank or record.note not in (None, lesson.note)) else "known"


def _standing(
    task: Task, history: Sequence[Labelling], label: LabelValue, source: Source
) -> Labelling | None:
    """The entry that gave a lesson the label that it has. Later ones may have been outranked."""
    giving = (one for one in history if one.source == source and label in (one.label, task.spelt(one.label)))
    return max(giving, key=lambda one: one.at, default=None)


def _save_lesson(
    connection: Connection,
    task: Task,
    id: str,
    record: LessonRecord,
    lesson: Lesson | None,
    outcome: teaching.Outcome,
) -> int:
    label = teaching.label_in(task, _example(record), lesson)
    critique = record.critique and asdict(replace(record.critique, correct_answer=label))
    review = {"first_answer": record.first_answer, "critique": critique, "critic": record.critic}
    standing = {"label": label, "source": record.source, "note": record.note}
    values: dict[str, Any] = {}
    if outcome in ("added", "relabelled"):
        values = review | standing
    elif lesson and outcome == "known" and critique and not lesson.critique and record.note == lesson.note:
        values = review
    values["revision"] = _next_revision(connection, task)
    if lesson:
        key, history = lesson.key, lessons.histories(connection, [lesson.key])[lesson.key]
        connection.execute(update(schema.lessons).where(schema.lessons.c.key == key).values(values))
    else:
        values |= record.model_dump(include={"input", "options", "user_id", "metadata"})
        values |= {"task": task.key, "id": id, "words": lessons.words_of(record.input, record.options)}
        key, history = (
            connection.execute(insert(schema.lessons).returning(schema.lessons.c.key), values).scalar_one(),
            [],
        )
    implied = Labelling(label, record.source, now(), None, record.note, record.user_id, record.metadata)
    given = record.history or ([implied] if outcome != "known" else [])
    if new := [vars(one) | {"lesson": key} for one in given if one not in history]:
        connection.execute(insert(schema.labellings), new)
    return key


def _next_revision(connection: Connection, task: Task) -> int:
    state = tasks.state(connection, task.name)
    assert state
    return state[1] + 1


def _import_trials(
    connection: Connection, task: Task, records: Sequence[TrialRecord], keys: dict[str | None, int]
) -> None:
    own = {(trial.lesson, trial.strategy) for trial in fits.trials_of(connection, task)} if records else set()
    fits.add_trials(
        connection,
        [
            fits.Trial(
                keys[one.lesson],
                one.strategy,
                one.model,
                one.basis,
                one.shares,
                one.is_weighed,
                [keys[id] for id in one.sources],
                one.among,
            )
            for one in {(record.lesson, record.strategy): record for record in records}.values()
            if {one.lesson, *one.sources} <= keys.keys() and (keys[one.lesson], one.strategy) not in own
        ],
    )


def _import_guidance(
    connection: Connection, task: Task, content: TaskImport, keys: dict[str | None, int]
) -> None:
    standing = versions.latest(connection, task)
    is_first = not standing.number and not chunks.load(connection, task)
    chunk_keys: dict[int | None, int] = {}
    # Rules whose lessons are missing here, because they were forgotten, must not come in either.
    spoiled: set[int | None] = set()
    for record in sorted(content.chunks, key=lambda record: record.id):
        if any(id not in keys for id in record.lessons) or spoiled.intersection(record.parts):
            spoiled.add(record.id)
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
                if r.chunk not in spoiled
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
