"""Whole copies, and the integrity check."""

from collections.abc import Iterator

from sqlalchemy import Connection, func, insert, select

from mentee.example import Example, tags_of
from mentee.kinds import lists_labels
from mentee.memory import lessons, tasks
from mentee.memory.db import schema
from mentee.memory.db.base import Database
from mentee.memory.guidance import rule_tree, versions
from mentee.memory.search import ann
from mentee.memory.search.index import kind_of_index
from mentee.memory.search.ivf import IvfIndex
from mentee.memory.serving import jobs
from mentee.memory.snapshots import store
from mentee.task import Task

_INDEX_TABLES = (schema.indexes, schema.cells, schema.codes)


def copy(source: Database, target: Database) -> None:
    """Copy one consistent moment of the memory, while others go on reading and writing.

    The jobs that hold a file of a masked task are left out, since the file is not masked.
    """
    source = source.in_current_format()
    keeps_index = kind_of_index(source) is kind_of_index(target) is IvfIndex
    copied = [table for table in schema.tables.sorted_tables if keeps_index or table not in _INDEX_TABLES]
    with source.read() as reading, target.filling() as writing:
        indexed = set(reading.scalars(select(schema.tasks.c.name).join(schema.indexes)))
        for table in copied:
            page_size = 10 if table in (schema.jobs, schema.derived) else 1000  # Their rows may be megabytes.
            query = (
                select(table).where(jobs.may_be_copied(reading)) if table is schema.jobs else select(table)
            )
            with reading.execute(query.execution_options(yield_per=page_size)) as found:
                for rows in found.mappings().partitions():
                    writing.execute(insert(table), list(map(dict, rows)))
        last = source.last_keys(reading)
        target.set_last_keys(
            writing, {table.name: last[table.name] for table in copied if table.name in last}
        )
    if keeps_index:
        return
    for name in indexed:
        for _ in ann.keep_up(target, kind_of_index(target), name):
            pass


def problems(database: Database) -> Iterator[str]:
    damage = database.damage()
    if damage:
        yield from damage
        return
    with database.read() as connection:
        for name in tasks.names(connection):
            task = tasks.require(connection, name)
            yield from (f"Task '{name}': {problem}" for problem in _task_problems(connection, task))
            for snapshot, copy in store.copies(connection, task).items():
                for problem in _task_problems(connection, copy):
                    yield f"Snapshot '{snapshot}' of task '{name}': {problem}"


def _task_problems(connection: Connection, task: Task) -> Iterator[str]:
    for lesson in lessons.each(connection, task):
        if Example(lesson.input, options=lesson.options).lesson_id != lesson.id:
            yield f"the text of lesson {lesson.id} has been altered."
        if lesson.options:
            is_known = lesson.label in lesson.options
        else:
            is_known = not lists_labels(task) or all(map(task.label_for, tags_of(lesson.label)))
        if not is_known:
            yield f"lesson {lesson.id} has a label that the task does not know."
        if lesson.critique and lesson.critique.correct_answer != lesson.label:
            yield f"the critique of lesson {lesson.id} argues for another label."
    sizes = select(func.length(schema.lessons.c.vector)).where(
        schema.lessons.c.task == task.key, ~lessons.LACKS_VECTOR
    )
    if len(connection.execute(sizes.distinct()).all()) > 1:
        yield "its vectors are of mixed sizes; reembed makes them again."
    tree = rule_tree.load(connection, task)
    if any(rule.chunk and rule.chunk not in tree for rule in versions.latest(connection, task).rules):
        yield "a rule has lost the record of its sources."
