"""Puts a task back as a snapshot has it, as one change."""

from dataclasses import replace

from sqlalchemy import Connection

from mentee.memory import lessons, seen_sources, tasks
from mentee.memory.derived import items
from mentee.memory.forgetting import forget, tombstones
from mentee.memory.guidance import rewrites, rule_tree, versions
from mentee.memory.history import changes, erasing, log, putting, states
from mentee.memory.history.changes import Recording
from mentee.memory.history.log import Change
from mentee.memory.serving import audits
from mentee.memory.snapshots import store
from mentee.memory.transfer.copying import copy_drawn
from mentee.task import Task


def revert(connection: Connection, task: Task, name: str, author: str | None) -> Change | None:
    """Returns None if only what is derived differed. The task keeps its masks and its models."""
    snapshot, copy = store.require(connection, task.name, name), store.frozen(connection, task.name, name)
    own, frozen = ([lesson.id for lesson in lessons.each(connection, side)] for side in (task, copy))
    forgotten = tombstones.among(connection, task, frozen).difference(own)
    wanted = dict.fromkeys(own) | states.lesson_states(
        connection, copy, [id for id in frozen if id not in forgotten]
    )
    guidance = versions.latest(connection, task)
    recording = Recording("revert", author, snapshot=snapshot.name)
    outliving = replace(guidance, rules=tuple(versions.outliving_rules(connection, guidance.rules)))
    later = [row for row in changes.all_of(connection, task).values() if row.at > snapshot.at]
    audits.close_checked(connection, task)
    with recording.editing(connection, task.name), recording.teaching(connection, task, list(wanted)):
        putting.put_setup(
            connection, task, states.setup_of(connection, task), states.setup_of(connection, copy)
        )
        putting.put_lessons(connection, task, wanted, snapshot.revision)
        _take_derived(connection, copy, tasks.reread(connection, task), snapshot.name)
    earlier, task = task, tasks.reread(connection, task)
    forget.release_pinned_rules(connection, task, outliving)
    first = later[0].about if later and recording.number else None
    if first:
        seen_sources.unmark(connection, task, first.get("last_mark", 0))
    putting.drop_answers(connection, earlier, first.get("last_answer", 0) if first else None)
    revived = erasing.forget_revived(connection, task, [id for id in own if wanted[id] is None])
    rewrites.forget(connection, task, revived)
    return log.newest(connection, task, 1)[0] if recording.number else None


def _take_derived(connection: Connection, copy: Task, task: Task, name: str) -> None:
    """Give the task the snapshot's states, trials and guidance, and any vectors of its embedder."""
    known = task.settings.rewrites
    lacked = (rewrite for rewrite in copy.settings.rewrites if rewrite not in known)
    settings = replace(task.settings, rewrites=(*known, *lacked), field_sorts=copy.settings.field_sorts)
    tasks.change(connection, task, settings=settings)
    own = {lesson.id: lesson.key for lesson in lessons.each(connection, task)}
    keys = {lesson.key: own[lesson.id] for lesson in lessons.each(connection, copy) if lesson.id in own}
    lacking = set(lessons.unembedded_keys(connection, task))
    found = lessons.vectors(connection, [key for key in keys if keys[key] in lacking])
    if found and copy.settings.embedder == task.settings.embedder:
        lessons.save_vectors(connection, [keys[key] for key in found], found.values())
    items.drop(connection, task, "trial")
    rule_tree.mark_outdated(connection, task)
    guidance = copy_drawn(connection, copy, connection, task, keys)
    if guidance.rules or versions.latest(connection, task).rules:
        versions.append(connection, task, guidance.rules, f"reverted to the snapshot '{name}'", guidance.root)
