"""Takes out of an export what its task has forgotten here, before anything is written."""

from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.example import Tag, checked_label, tags_of
from mentee.kinds import has_written_labels, lists_labels
from mentee.masking import checked_masks
from mentee.memory import lessons
from mentee.memory.agent import advice
from mentee.memory.forgetting import masks, tombstones
from mentee.memory.forgetting.lost_labels import Traces
from mentee.memory.guidance import rewrites
from mentee.memory.records import Labelling, Lesson
from mentee.memory.transfer.export_format import EXPORT_FORMAT, LessonRecord
from mentee.memory.transfer.export_reader import LEARN, TaskImport
from mentee.messages import Fix
from mentee.task import Task
from mentee.util.text import counted


def predates_forgetting(connection: Connection, task: Task, content: TaskImport) -> bool:
    """Whether a whole task of this name was forgotten after the export. A list of lessons is just a file."""
    marks = tombstones.task_marks(task, tombstones.all_of(connection, task))
    return bool(content.header and marks.difference(content.forgotten))


def take_back_forgetting(connection: Connection, task: Task, content: TaskImport) -> None:
    """Remove the hashes of all that the export holds."""
    ids = [*_ids(content), *map(tombstones.of_rule, _wordings(content)), tombstones.of_task(task)]
    tombstones.lift(connection, task, ids)


def forgotten_lessons(connection: Connection, task: Task, content: TaskImport) -> set[str]:
    """Return the ids in the export that the task has forgotten, or that stem from such advice."""
    forgotten = tombstones.among(connection, task, _ids(content))
    forgotten -= lessons.by_ids(connection, task, list(forgotten)).keys()
    drew_on = {id: details.drew_on for id, details in content.advice_details.items()}
    return advice.descendants(forgotten, drew_on)


def sifted(connection: Connection, task: Task, content: TaskImport, forgotten: set[str]) -> TaskImport:
    """Return the export without these lessons, the forgotten rules, and the traces of labels that went.

    The copies of its snapshots keep their lessons, which are forgotten there once they are in.
    """
    kept = {id: record for id, record in content.lessons.items() if id not in forgotten}
    if left_out := len(content.lessons) - len(kept):
        tombstones.say_left_out(f"{counted(left_out, 'lesson')} of task '{task.name}'")
        content = _with_only(connection, task, content, kept)
    if forgotten and (header := content.header):
        content = replace(content, header=rewrites.header_without(header, forgotten))
    if rules := tombstones.rules_among(connection, task, _wordings(content)):
        tombstones.say_left_out(f"{counted(len(rules), 'rule')} of task '{task.name}'")
        content = _without_rules(content, rules)
    # Another memory's mark of a forgotten task would turn this task's own backups away.
    foreign = tombstones.task_marks(task, content.forgotten) if task.key else set()
    return replace(content, forgotten=[each for each in content.forgotten if each not in foreign])


def refuse_unmasked(task: Task, content: TaskImport, forgotten: set[str]) -> None:
    """Raise if a lesson that is to come in holds what the task or the export itself masks."""
    own = content.header.settings.mask if content.header else ()
    # An earlier release's masks missed some things, and its exports must still import.
    trusted = own if content.header and content.header.format < EXPORT_FORMAT else ()
    wanted = [mask for mask in checked_masks([*task.settings.mask, *own]) if mask not in trusted]
    label_too = has_written_labels(task.kind) or bool(content.advice_details)
    for part in _parts(content) if wanted else ():
        for id, record in part.lessons.items():
            lesson = Lesson(id, record.input, record.label, record.options)
            given = Labelling(
                record.label, record.source, "", None, record.note, record.user_id, record.metadata
            )
            if id not in forgotten and masks.holds_masked(
                lesson, [given, *record.history], wanted, label_too
            ):
                raise InputError(
                    f"Task '{task.name}' masks personal data that these lessons hold.",
                    Fix("Use {} instead.", LEARN),
                )


def _parts(content: TaskImport) -> list[TaskImport]:
    return [content, *content.copies.values()]


def _ids(content: TaskImport) -> list[str]:
    parts = _parts(content)
    return list({id for part in parts for id in (*part.lessons, *(row.lesson_id for row in part.unlabelled))})


def _wordings(content: TaskImport) -> set[str]:
    return {
        rule.text for part in _parts(content) for version in part.guidance.values() for rule in version.rules
    }


def _without_rules(content: TaskImport, wordings: set[str]) -> TaskImport:
    guidance = {
        number: version.model_copy(
            update={"rules": [rule for rule in version.rules if rule.text not in wordings]}
        )
        for number, version in content.guidance.items()
    }
    chunks = [
        chunk.model_copy(
            update={"rules": chunk.rules and tuple(text for text in chunk.rules if text not in wordings)}
        )
        for chunk in content.chunks
    ]
    copies = {name: _without_rules(copy, wordings) for name, copy in content.copies.items()}
    return replace(content, guidance=guidance, chunks=chunks, copies=copies)


def _with_only(
    connection: Connection, task: Task, content: TaskImport, kept: dict[str, LessonRecord]
) -> TaskImport:
    """Return the export with only these lessons, less all that names a label which only the others had."""

    def tags(records: Mapping[str, LessonRecord]) -> set[Tag]:
        return {tag for record in records.values() for tag in tags_of(checked_label(record.label))}

    lost = [
        tag for tag in tags(content.lessons) - tags(kept) if lists_labels(task) and not task.label_for(tag)
    ]
    if not lost:
        return replace(content, lessons=kept)
    traces = Traces(connection, task, lost)
    erased = {id: traces.to_erase(record.model_dump()) for id, record in kept.items()}
    # A chunk that lacks one of its lessons comes in without its rules.
    chunks = [
        chunk.model_copy(update={"lessons": tuple("" if erased.get(id) else id for id in chunk.lessons)})
        for chunk in content.chunks
    ]
    trials = [
        trial for trial in content.trials if not any(traces.names_one(label) for label, _ in trial.shares)
    ]
    kept = {id: record.model_copy(update=erased[id]) for id, record in kept.items()}
    return replace(content, lessons=kept, chunks=chunks, trials=trials)
