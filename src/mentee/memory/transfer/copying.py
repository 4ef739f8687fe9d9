"""Copies a task within a memory or into another, for a snapshot or to test on lessons that are held out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Column, Connection, insert, select

from mentee.memory import lessons, tasks
from mentee.memory.db import schema
from mentee.memory.derived import fits, items, students
from mentee.memory.derived.items import Kind, Lineage
from mentee.memory.guidance import rewrites, rule_tree, versions
from mentee.task import Task

_Row = dict[str, Any]


def copy_task(
    source: Connection, task: Task, target: Connection, without: Collection[str] = (), name: str = ""
) -> Task:
    """Copy all that a task answers from, and return the copy. Within one memory it needs another `name`.

    The copy lacks the lessons whose ids are in `without`, and then all that was drawn from several lessons,
    such as the fit and the distilled rules. The log, earlier guidance and snapshots are never copied.
    """
    row = dict(source.execute(select(schema.tasks).where(schema.tasks.c.key == task.key)).mappings().one())
    row |= {"name": name or task.name, "settings": asdict(task.settings), "origin": None}
    del row["key"]
    target.execute(insert(schema.tasks), row)
    copy = tasks.require(target, row["name"])

    def copy_rows(table: Any) -> dict[int, int]:
        own = select(table.c.key, table.c.id).where(table.c.task == task.key).order_by(table.c.key)
        keys = [key for key, id in source.execute(own) if id not in without]
        _copy(source, table.c.key, keys, target, lambda row: {"task": copy.key})
        new = target.scalars(select(table.c.key).where(table.c.task == copy.key).order_by(table.c.key))
        return dict(zip(keys, new, strict=True))

    copy_rows(schema.labels)
    copy_rows(schema.unlabelled)
    keys = copy_rows(schema.lessons)
    labellings = schema.labellings.c.lesson
    _copy(source, labellings, list(keys), target, lambda row: {"lesson": keys[row["lesson"]]})
    copy = tasks.reread(target, copy)
    guidance = copy_drawn(source, task, target, copy, keys)
    if guidance.number:
        versions.add(target, copy, guidance)
        rule_tree.prune(target, copy)
    if without:
        rewrites.forget(target, copy, without)
    elif fit := fits.load(source, task):
        with suppress(LookupError, TypeError):  # A fit that cannot be read is made again.
            fit.about["verdicts"]["keys"] = [keys[key] for key in fit.about["verdicts"]["keys"]]
            fit.about["probed"] = [keys[key] for key in fit.about.get("probed", ())]
            items.put(target, fit, items.WHOLE_TASK, copy.version.at(fit.revision))
    if not without and (student := students.load(source, task)):
        items.put(target, student, items.WHOLE_TASK, copy.version.at(student.revision))
    return tasks.reread(target, copy)


def copy_drawn(
    source: Connection, task: Task, target: Connection, copy: Task, keys: Mapping[int, int]
) -> versions.Version:
    """Copy what was drawn from lessons that have these keys in the copy, and return the guidance for it.

    If a lesson is missing, that is only the rules that a person wrote.
    """
    is_whole = len(keys) == lessons.count(source, task)
    kinds: list[Kind] = ["chunk", "state", "rest", "trial"] if is_whole else ["state", "rest", "trial"]
    new: dict[int | None, int | None] = {}
    for kind in kinds:
        lineages = items.lineages(source, task, kind)
        for item in items.get(source, task, kind):
            with suppress(KeyError):  # One of its sources is left out.
                old, moved = lineages[item.key], replace(item, lesson=item.lesson and keys[item.lesson])
                sources = Lineage([keys[key] for key in old.lessons], [new[key] or 0 for key in old.parts])
                new[item.key] = items.put(target, moved, sources, copy.version)
    guidance = versions.latest(source, task)
    rules = (rule for rule in guidance.rules if is_whole or rule.chunk is None)
    moved_rules = tuple(replace(rule, chunk=new.get(rule.chunk)) for rule in rules)
    return replace(guidance, rules=moved_rules, root=new.get(guidance.root))


def _copy(
    source: Connection,
    column: Column[int],
    values: Sequence[int],
    target: Connection,
    changes: Callable[[_Row], _Row],
) -> None:
    """Copy the rows that have one of these values in a column. They get new keys, in their order."""
    table = column.table
    query = select(*(each for each in table.c if each.name != "key")).order_by(*table.primary_key)
    for batch in tasks.in_batches(values):
        if rows := list(map(dict, source.execute(query.where(column.in_(batch))).mappings())):
            target.execute(insert(table), [row | changes(row) for row in rows])
