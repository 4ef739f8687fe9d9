"""Adds exported records to a memory. A new task arrives whole; one that exists gains what it lacks.

First come the lessons, then the trials and guidance that were drawn from them, as far as those lessons came
in too.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, insert, select

from mentee.errors import InputError
from mentee.example import LabelValue, checked_label, label_key
from mentee.kinds import KINDS, infer_kind
from mentee.masking import masked
from mentee.memory import disputes, lessons, seen_sources, tasks, teaching, unlabelled
from mentee.memory.agent import advice
from mentee.memory.altering import alter
from mentee.memory.db import schema
from mentee.memory.derived import fits
from mentee.memory.derived.items import Lineage
from mentee.memory.forgetting import forget, masks, tombstones
from mentee.memory.guidance import rewrites, rule_tree, versions
from mentee.memory.guidance.versions import StoredRule, Version
from mentee.memory.history.changes import Recording, claim, is_blank
from mentee.memory.records import Labelling, Lesson, now
from mentee.memory.snapshots import store
from mentee.memory.transfer import sifting
from mentee.memory.transfer.export_format import LessonRecord, TaskRecord
from mentee.memory.transfer.export_reader import TaskImport, check_label_ids, example_of
from mentee.messages import Fix, Term, notify, option
from mentee.models.embedders.catalogue import FAST_EMBEDDER
from mentee.task import ADVICE, Task, TaskSettings


def import_and_log(
    connection: Connection, name: str, content: TaskImport, override: bool = False
) -> Counter[teaching.Outcome]:
    """Import one task, less what it has forgotten here unless `override` takes that back."""
    task = _taught(connection, name) or Task(name, (content.header or TaskRecord()).task_kind)
    if found := tasks.find(connection, name):
        task = replace(found, kind=task.kind)
    if override:
        sifting.take_back_forgetting(connection, task, content)
    if sifting.predates_forgetting(connection, task, content):
        tombstones.say_left_out(f"task '{name}'")
        return Counter({"forgotten": len(content.lessons)})
    forgotten = sifting.forgotten_lessons(connection, task, content)
    left_out = Counter[teaching.Outcome]({"forgotten": len(forgotten & content.lessons.keys())})
    content = sifting.sifted(connection, task, content, forgotten)
    sifting.refuse_unmasked(task, content, forgotten)
    recording = Recording("import")
    with recording.editing(connection, name):
        task = _task_for(connection, name, content)
        local_values = _renamed_elsewhere(task, content)
        with recording.teaching(connection, task, list(content.lessons)) as claims:
            outcomes = _import_into(connection, task, content)
            for id, record in content.lessons.items():
                label = _respelt(record, local_values).label
                claims[id] = claim(label, record.source, record.note, _history(record, label))
    return Counter(outcomes.values()) + left_out


def import_task(connection: Connection, name: str, content: TaskImport) -> None:
    """Import into a working copy, which needs no log."""
    _import_into(connection, _task_for(connection, name, content), content)


def _import_into(connection: Connection, task: Task, content: TaskImport) -> dict[str, teaching.Outcome]:
    local_values = _renamed_elsewhere(task, content)
    keys: dict[str | None, int] = {}
    outcomes: dict[str, teaching.Outcome] = {}
    for batch in tasks.in_batches(list(content.lessons)):
        existing = lessons.by_ids(connection, task, batch)
        histories = lessons.histories(connection, [lesson.key for lesson in existing.values()])
        records = {id: _respelt(content.lessons[id], local_values) for id in batch}
        known = {id: (lesson, histories[lesson.key]) for id, lesson in existing.items()}
        records |= {id: _unless_outvoted(task, records[id], *known[id]) for id in known}
        outcomes |= {
            id: _outcome(task, records[id], *known[id]) if id in known else "added" for id in records
        }
        given = [records[id].label for id in records if outcomes[id] in ("added", "relabelled")]
        task = tasks.add_labels(connection, task, given)
        for id, (lesson, history) in known.items():
            _merge_lesson(connection, task, records[id], lesson, history, outcomes[id])
        new = _add_lessons(connection, task, {id: records[id] for id in records if id not in existing})
        keys |= {records[id].id: new.get(id) or existing[id].key for id in records}
        for id in new.keys() & content.advice_details.keys():
            advice.save_details(connection, task, id, content.advice_details[id])
    seen_sources.mark(connection, task, content.studied)
    _import_trials(connection, task, content, keys)
    task = replace(task, revision=tasks.change(connection, task))
    _import_guidance(connection, task, content, keys)
    tombstones.add(connection, task, content.forgotten)
    tombstones.leave(connection, task, tombstones.masked_since(connection, task, content.unlabelled))
    unlabelled.add(connection, task, [masked(row, task.settings.mask) for row in content.unlabelled])
    if content.snapshots:
        _import_snapshots(connection, task, content)
    if content.forgotten:
        _keep_what_is_here(connection, task)
    return outcomes


def _import_snapshots(connection: Connection, task: Task, content: TaskImport) -> None:
    """Add the snapshots that the task lacks, less what it has forgotten. It keeps any latest of its own."""
    existing = {row.name: row.at for row in store.rows_of(connection, task)}
    new, ids = [], set()
    for name, record in content.snapshots.items():
        if name not in existing:
            hidden, frozen = store.hidden_name(name), content.copies[name]
            rows = [masked(row, task.settings.mask) for row in frozen.unlabelled]
            import_task(connection, hidden, replace(frozen, unlabelled=rows, snapshots={}))
            store.add(connection, task, tasks.require(connection, hidden), name, record.at, record.revision)
            new.append(record)
            ids |= {*frozen.lessons, *(row.lesson_id for row in rows)}
        elif existing[name] != record.at:
            notify(f"Task '{task.name}' has another snapshot called '{name}', and keeps it.")
    for record in sorted([] if existing else new, key=lambda record: record.rank):
        store.make_latest(connection, task, record.name)
    forgotten = tombstones.among(connection, task, list(ids))
    if forgotten := forgotten - lessons.by_ids(connection, task, list(forgotten)).keys():
        forget.forget_selection(connection, tasks.reread(connection, task), forget.Selection(forgotten))


def _renamed_elsewhere(task: Task, content: TaskImport) -> dict[LabelValue, LabelValue]:
    """Map each exported label that this task still knows by a former name to its value here."""
    local_values: dict[LabelValue, LabelValue] = {}
    exported = content.header.labels if content.header else ()
    for label in exported:
        if task.label_for(label.value):
            continue
        for former in label.former_values:
            if local := task.label_for(former):
                local_values[label.value] = local.value
    return local_values


def _respelt(record: LessonRecord, local_values: Mapping[LabelValue, LabelValue]) -> LessonRecord:
    return record.model_copy(update={"label": local_values.get(record.label, record.label)})


def _keep_what_is_here(connection: Connection, task: Task) -> None:
    """What the task has is not forgotten here, or a later restore or redo would lose it."""
    pinned = (rule.text for rule in versions.latest(connection, task).rules if rule.pinned)
    tombstones.lift(connection, task, list(map(tombstones.of_rule, pinned)))
    if still_here := tombstones.lift_for_lessons(connection, task):
        forgetting = Term(
            f"memory.task({task.name!r}).forget({', '.join(map(repr, still_here))})",
            f"mentee memory forget --task {task.name} {' '.join(still_here)}",
        )
        notify(
            "The export has forgotten lessons that are still here; an import never deletes.",
            Fix("To forget them: {}", forgetting),
        )


def _taught(connection: Connection, name: str) -> Task | None:
    """Return the task, unless there is none or all that it was taught is undone."""
    task = tasks.find(connection, name)
    return None if task and is_blank(connection, task) else task


def _task_for(connection: Connection, name: str, content: TaskImport) -> Task:
    kinds: set[str] = {
        ADVICE if id in content.advice_details else infer_kind([example_of(record)]).name
        for id, record in content.lessons.items()
    }
    task = _taught(connection, name)
    stated = ([task.kind] if task else []) + ([content.header.task_kind] if content.header else [])
    suited = {other for kind in stated if kind != ADVICE for other in KINDS[kind].converts_to}
    if "text" in stated:
        suited.add("labels")  # A text looks like a label.
    kinds = (kinds - suited) | set(stated)
    if len(kinds) > 1:
        raise InputError(
            f"Task '{name}' cannot hold {' and '.join(sorted(kinds))}.",
            Fix("Import into another {}.", option("task", client="task")),
        )
    header = content.header or TaskRecord()
    if task is None:
        kind = kinds.pop() if kinds else "labels"
        if content.header is None and kind == ADVICE:
            header = TaskRecord(settings=TaskSettings(embedder=FAST_EMBEDDER))
        _create_task(connection, name, kind, header)
    else:
        # What `improve` wrote there could not be forgotten from here.
        _merge_header(connection, task, rewrites.header_without(header))
    return tasks.require(connection, name)


def _create_task(connection: Connection, name: str, kind: str, header: TaskRecord) -> None:
    if task := tasks.find(connection, name):  # It is blank, but has its log, its masks and perhaps some rows.
        task = masks.add(connection, replace(task, kind=kind), header.settings.mask)
        own = task.settings
        settings = replace(
            header.settings, mask=own.mask, rewrites=(*own.rewrites, *header.settings.rewrites)
        )
        lessons.clear_vectors(connection, task)
        tasks.change(connection, task, kind=kind, settings=settings)
    task = tasks.find(connection, name) or tasks.create(connection, name, kind, header.settings)
    revision = max([task.revision, header.revision, *(label.id for label in header.labels)])
    check_label_ids(f"task '{name}'", header.labels)
    tasks.with_labels(task, (checked_label(label.value) for label in header.labels))  # Checks the limits.
    tasks.change(connection, task, instruction=header.instruction or task.instruction, revision=revision)
    if header.labels:
        tasks.insert_labels(connection, task, header.labels)


def _merge_header(connection: Connection, task: Task, header: TaskRecord) -> None:
    """Give an existing task the masks, the instruction and the descriptions that it lacks."""
    task = masks.add(connection, task, header.settings.mask)
    described = [
        label
        for label in header.labels
        if label.description and not any(map(task.label_for, (label.value, *label.former_values)))
    ]
    task = tasks.add_labels(connection, task, (label.value for label in described))
    for label in header.labels:
        local = task.label_for(label.value)
        if local and label.description and not (local.description or local.was_called(label.value)):
            tasks.update_label(connection, task, replace(local, description=label.description))
    tasks.change(connection, task, instruction=task.instruction or header.instruction)


def _majority(task: Task, record: LessonRecord, history: Sequence[Labelling]) -> Labelling | None:
    """Return the vote that wins once the record's votes join a lesson's, if it brings any that disagree."""
    new = [given for given in record.given if given not in history]
    return disputes.majority(task, [*history, *new]) if new and record.source != "file" else None


def _unless_outvoted(
    task: Task, record: LessonRecord, lesson: Lesson, history: Sequence[Labelling]
) -> LessonRecord:
    """The votes of both sides together may favour a label that neither side has."""
    winner = _majority(task, record, history)
    if not winner or label_key(winner.label) in map(label_key, (task.spelt(record.label), lesson.label)):
        return record
    decided = {"label": winner.label, "source": winner.source, "note": winner.note, "history": record.given}
    return record.model_copy(update=decided | {"critique": None, "critic": None})


def _outcome(
    task: Task, record: LessonRecord, lesson: Lesson, history: Sequence[Labelling]
) -> teaching.Outcome:
    """A correction outranks a file, then the majority wins, then the newer. An old export undoes nothing."""
    label = teaching.label_in(task, example_of(record), lesson)
    imported = lessons.deciding_entry(task, record.history, label, record.source)
    local = lessons.deciding_entry(task, history, lesson.label, lesson.source)
    is_correction = record.source != "file"
    was_corrected = lesson.source != "file"
    if label != lesson.label and (winner := _majority(task, record, history)):
        wins = label_key(winner.label) == label_key(label)
    elif imported in history:
        wins = False
    elif is_correction != was_corrected:
        wins = is_correction
    else:
        wins = imported is None or local is None or imported.at > local.at
    if label != lesson.label:
        return "relabelled" if wins else "outranked"
    confirms_label = is_correction and not was_corrected
    has_new_note = record.note not in (None, lesson.note)
    return "relabelled" if wins and (confirms_label or has_new_note) else "known"


def _add_lessons(connection: Connection, task: Task, records: dict[str, LessonRecord]) -> dict[str, int]:
    """Insert new lessons, and return the key for each id."""
    if not records:
        return {}
    table, revision = schema.lessons, tasks.change(connection, task)
    labels = {id: task.spelt(record.label) for id, record in records.items()}
    rows = [
        {"task": task.key, "id": id, "revision": revision, "label": labels[id]}
        | {"words": lessons.words_of(entry.input, entry.options)}
        | entry.model_dump(include={"input", "options", "user_id", "metadata", "source", "note"})
        | _review_columns(entry, labels[id])
        for id, entry in records.items()
    ]
    connection.execute(insert(table), rows)
    added = select(table.c.id, table.c.key).where(table.c.task == task.key, table.c.id.in_(records))
    keys = {row.id: row.key for row in connection.execute(added)}
    given = ((keys[id], one) for id, entry in records.items() for one in _history(entry, labels[id]))
    connection.execute(insert(schema.labellings), [vars(one) | {"lesson": key} for key, one in given])
    return keys


def _merge_lesson(
    connection: Connection,
    task: Task,
    record: LessonRecord,
    lesson: Lesson,
    history: Sequence[Labelling],
    outcome: teaching.Outcome,
) -> None:
    label = teaching.label_in(task, example_of(record), lesson)
    review = _review_columns(record, label)
    if outcome == "relabelled":
        labelling = {"label": label, "source": record.source, "note": record.note}
        alter(connection, task, {lesson.key: review | labelling})
    elif outcome == "known" and record.critique and not lesson.critique and record.note == lesson.note:
        alter(connection, task, {lesson.key: review})
    given = record.history if outcome == "known" else _history(record, label)
    new = [vars(entry) | {"lesson": lesson.key} for entry in given if entry not in history]
    if new:
        connection.execute(insert(schema.labellings), new)


def _review_columns(record: LessonRecord, label: LabelValue) -> dict[str, Any]:
    critique = record.critique and vars(record.critique) | {"correct_answer": label}
    return {"first_answer": record.first_answer, "critique": critique, "critic": record.critic}


def _history(record: LessonRecord, label: LabelValue) -> list[Labelling]:
    return record.history or record.model_copy(update={"label": label}).given


def _import_trials(
    connection: Connection, task: Task, content: TaskImport, keys: dict[str | None, int]
) -> None:
    if not content.trials:
        return
    existing = {(trial.lesson, trial.strategy) for trial in fits.trials_of(connection, task)}
    for record in content.trials:
        has_lessons = {record.lesson, *record.sources} <= keys.keys()
        if has_lessons and (keys[record.lesson], record.strategy) not in existing:
            sources = Lineage([keys[id] for id in record.sources])
            fits.save_trial(connection, task, record.as_trial(keys[record.lesson]), sources)


def _import_guidance(
    connection: Connection, task: Task, content: TaskImport, keys: dict[str | None, int]
) -> None:
    current = versions.latest(connection, task)
    is_first = not current.number and not rule_tree.load(connection, task)
    chunk_keys, invalid = _import_chunks(connection, task, content, keys, is_first)
    incoming = []
    for number, record in sorted(content.guidance.items()):
        # Rules whose lessons are missing here, because they were forgotten, must not come in either.
        valid = [rule for rule in record.rules if rule.chunk not in invalid]
        rules = tuple(StoredRule(rule.text, rule.pinned, chunk_keys.get(rule.chunk)) for rule in valid)
        root = chunk_keys.get(record.root)
        incoming.append(Version(number, rules, record.change, record.at or now(), root))
    if not current.number:
        for version in incoming:
            versions.add(connection, task, version)
    elif incoming:
        known = versions.known_wordings(connection, task)
        pinned = [rule for rule in incoming[-1].rules if rule.pinned and rule.text not in known]
        if pinned:
            versions.append(connection, task, [*current.rules, *pinned], "imported pinned rules")
    if not is_first:
        rule_tree.prune(connection, task)


def _import_chunks(
    connection: Connection, task: Task, content: TaskImport, keys: dict[str | None, int], is_first: bool
) -> tuple[dict[int | None, int], set[int | None]]:
    """Return the new key for each exported chunk's id, and the ids of those that lack a lesson here."""
    chunk_keys: dict[int | None, int] = {}
    invalid: set[int | None] = set()
    for record in sorted(content.chunks, key=lambda record: record.id):
        if any(id not in keys for id in record.lessons) or invalid.intersection(record.parts):
            invalid.add(record.id)
            record = record.model_copy(update={"rules": None, "fingerprint": None})
        chunk = rule_tree.Chunk(
            level=record.level,
            position=record.position,
            fingerprint=record.fingerprint,
            rules=record.rules,
            lessons=tuple({keys[id] for id in record.lessons if id in keys}),
            parts=tuple(chunk_keys[part] for part in record.parts if part in chunk_keys),
            is_current=record.is_current and is_first,
        )
        if saved := rule_tree.save(connection, task, chunk):
            chunk_keys[record.id] = saved.key
    return chunk_keys, invalid
