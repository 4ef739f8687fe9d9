"""Describing, renaming and merging a task's labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

from sqlalchemy import Connection, delete

from mentee.errors import InputError
from mentee.example import Example, LabelValue, checked_tag, label_key, label_text, map_tags, tags_of
from mentee.kinds import kind_of, lists_labels
from mentee.memory import lessons, tasks
from mentee.memory.altering import alter
from mentee.memory.db import schema
from mentee.memory.db.base import Database
from mentee.memory.guidance import versions
from mentee.memory.guidance.wording import holds_name, reworded, with_new_name
from mentee.memory.history import states
from mentee.memory.history.changes import Recording
from mentee.messages import notify
from mentee.task import Label, Task
from mentee.util.text import excerpt, storable

_MAX_DESCRIPTION_LENGTH = 2000


class LabelEditor:
    """Describes, renames and merges a task's labels. Get it from `TaskMemory.labels`."""

    def __init__(self, database: Database, task: str) -> None:
        self._database, self._task = database, task

    def describe(self, label: LabelValue, description: str) -> None:
        """Say what a label means.

        Args:
            label: The label. One that is new is added, and can be predicted at once.
            description: What the model is told of it. An empty text removes the description.
        """
        label = checked_tag(label)
        if len(description) > _MAX_DESCRIPTION_LENGTH:
            raise InputError(
                f"A description is at most {_MAX_DESCRIPTION_LENGTH:,} characters long.", "Shorten it."
            )
        with self._editing(Recording("labels")) as (connection, task):
            if not task.label_for(label):  # As if it came with a correction.
                kind, given = kind_of(task), [Example("", label)]
                kind.refuse_doubtful(task, given, is_kind_stated=True)
                kind.normalise(task, given)
            task = tasks.add_labels(connection, task, [label])
            tidied = " ".join(storable(description).split())
            _save(connection, task, replace(_require_current(task, label), description=tidied or None))

    def rename(self, old: LabelValue, new: LabelValue) -> None:
        """Rename a label. Files that use the old name still mean this label.

        Args:
            old: The label as it is.
            new: Its new value and name, which no other label may have.
        """
        new = checked_tag(new)
        tasks.check_label_length(new)
        recording = Recording("labels")
        with self._editing(recording) as (connection, task):
            label = require_label(task, old)
            if label_key(label.value) != label_key(new):  # The same renaming may be run twice.
                _require_current(task, old)
            taken = task.label_for(new)
            if taken and taken.id != label.id:
                raise InputError(
                    f"'{new}' already means the label '{taken.name}'.", "To join the two, merge them."
                )
            former = tuple(
                value for value in (*label.former_values, label.value) if label_key(value) != label_key(new)
            )
            renamed = replace(label, value=new, name=label_text(new), former_values=former)
            _move(connection, task, label, renamed, recording)

    def merge(self, label: LabelValue, into: LabelValue) -> None:
        """Join two labels into one. Files that use either name then mean the joined label.

        Args:
            label: The label that goes.
            into: The label that its lessons take.
        """
        recording = Recording("labels")
        with self._editing(recording) as (connection, task):
            source, target = require_label(task, label), require_label(task, into)
            if source.id == target.id:
                raise InputError(f"'{label}' and '{into}' are one label already.")
            _require_current(task, label)
            answered = lessons.where(connection, task, schema.lessons.c.first_answer.is_not(None))
            named = [
                row.id
                for row in answered
                if row.first_answer is not None and source.value in tags_of(row.first_answer)
            ]
            recording.keep(states.lesson_states(connection, task, named))
            _hand_on_settings(connection, task, source, target)
            connection.execute(
                delete(schema.labels).where(schema.labels.c.task == task.key, schema.labels.c.id == source.id)
            )
            former = (*target.former_values, *source.former_values, source.value)
            description = target.description or source.description
            merged = replace(target, former_values=former, description=description)
            _move(connection, task, source, merged, recording)

    @contextmanager
    def _editing(self, recording: Recording) -> Iterator[tuple[Connection, Task]]:
        with self._database.write() as connection, recording.editing(connection, self._task):
            task = tasks.require(connection, self._task)
            if not lists_labels(task):
                raise InputError(f"Task '{task.name}' has no fixed labels: it is a task of {task.kind}.")
            yield connection, task


def _require_current(task: Task, value: LabelValue) -> Label:
    """An edit under a former name would change the label that another was merged into."""
    label = require_label(task, value)
    if label.was_called(value):
        raise InputError(
            f"'{value}' was renamed to '{label.name}' or merged into it.", "Edit that label by its own name."
        )
    return label


def require_label(task: Task, value: LabelValue) -> Label:
    if label := task.label_for(value):
        return label
    raise InputError(
        f"There is no label '{value}'.",
        f"The labels are: {excerpt(', '.join(known.name for known in task.labels), 300)}",
    )


def _save(connection: Connection, task: Task, label: Label) -> None:
    tasks.update_label(connection, task, label)
    tasks.change(connection, task)


def _hand_on_settings(connection: Connection, task: Task, source: Label, target: Label) -> None:
    """The label that stays takes the parent and the targets of the one that goes, unless it has its own."""
    old, new = str(source.id), str(target.id)
    parents, targets = dict(task.settings.parents), dict(task.settings.targets)
    parent, stated = parents.pop(old, None), targets.pop(old, {})
    is_family = target.value in task.parents.values() or source.value in task.parents.values()
    if parent and not is_family:
        parents.setdefault(new, parent)
    targets[new] = {**stated, **targets.get(new, {})}
    lost = [name for name in stated if stated[name] != targets[new][name]]
    lost += ["parent"] if parent and parents.get(new) != parent and task.label_for(parent) != target else []
    if lost:
        notify(
            f"'{target.name}' keeps its own {' and '.join(lost)}, and not that of '{source.name}'.",
            "A guide can set another.",
        )
    tasks.set_settings(
        connection, task, parents=parents, targets={id: own for id, own in targets.items() if own}
    )


def _move(connection: Connection, task: Task, old: Label, new: Label, recording: Recording) -> None:
    """Lessons take the new value. Their histories keep what was really given."""

    def moved(label: LabelValue) -> LabelValue:
        return map_tags(label, lambda tag: new.value if tag == old.value else tag)

    _save(connection, task, new)
    values = {}
    for lesson in list(lessons.where(connection, task)):
        label = moved(lesson.label)
        first = None if lesson.first_answer is None else moved(lesson.first_answer)
        critique = lesson.critique and replace(
            lesson.critique,
            correct_answer=label,
            global_reason=reworded(lesson.critique.global_reason, old.name, new.name),
        )
        if repr((label, first, critique)) != repr((lesson.label, lesson.first_answer, lesson.critique)):
            stored = critique and asdict(critique)
            values[lesson.key] = {"label": label, "first_answer": first, "critique": stored}
    alter(connection, task, values)
    rules = versions.latest(connection, task).rules
    renamed = tuple(replace(rule, text=with_new_name(rule.text, old.name, new.name)) for rule in rules)
    if renamed != rules:
        versions.append(connection, task, renamed, "renamed a label")
        recording.about["renames"] = [old.name, new.name]
    for number, rule in enumerate(renamed, 1):
        if rule.pinned and holds_name(rule.text, old.name) and not holds_name(new.name, old.name):
            notify(
                f"Rule {number} still says '{old.name}': {rule.text}",
                "If that means the label, edit the rule.",
            )
