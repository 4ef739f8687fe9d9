"""What an upload holds, and what learning it would do. Nothing here is stored."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

from sqlalchemy import Connection

from mentee.core.session import TaskContext
from mentee.errors import InputError
from mentee.example import Example, field_text, tags_of
from mentee.files.columns import LIKELY_NAMES, Columns, FirstRowIsData, choose_columns
from mentee.files.exports import ConvertedTable, conversion_of
from mentee.files.grid import MAX_TITLE_ROWS, Grid
from mentee.files.opening import Layout, open_table
from mentee.files.source import Source
from mentee.files.table import Table
from mentee.kinds import kind_of
from mentee.learner import ingest
from mentee.learner.ingest import ValidatedBatch
from mentee.learner.options import LearnConfig, columns_of
from mentee.memory import lessons, teaching, tombstones
from mentee.memory.records import Lesson
from mentee.record import RecordField
from mentee.task import Task
from mentee.util.text import excerpt, name_key

_ROWS_SHOWN = 4
_CELL_WIDTH = 120
_HEADER_CHOICES = 3 * MAX_TITLE_ROWS


def sheets_of(source: Source) -> list[str]:
    from mentee.files.workbook import sheet_titles

    return sheet_titles(source) if source.kind == "workbook" else []


def describe_file(source: Source, layout: Layout, task: Task | None) -> dict[str, Any]:
    """The file's columns and first rows, where they were found, and the role that each seems to have."""
    remembered = columns_of(task)
    expected = LIKELY_NAMES | set(map(name_key, remembered.used))
    original = open_table(source, expected, layout)
    conversion = conversion_of(original)
    table = ConvertedTable(original, conversion) if conversion else original
    try:
        guess = _guess(table, remembered)
    except FirstRowIsData:
        if layout.header_row is None:
            return describe_file(source, replace(layout, header=False), task)
        guess = Columns()
    first_rows = [row.cells for row in islice(table.rows(), _ROWS_SHOWN)]
    has_options = all(_is_list(cells.get(column)) for cells in first_rows for column in guess.options)
    return _place_of(original) | {
        "columns": table.columns,
        "rows": [_shown([cells.get(column) for column in table.columns]) for cells in first_rows],
        "row_count": sum(1 for _ in table.rows()),
        "input": guess.inputs,
        "label": guess.label,
        "label_columns": guess.labels,
        "options": guess.options if has_options else [],
        "note": guess.note,
    }


async def preview_learning(
    context: TaskContext, examples: Sequence[Example], config: LearnConfig
) -> dict[str, Any]:
    """Count the lessons by what would happen to them, and show some of those that would change."""
    config = config.for_examples(examples)
    batch = await ingest.validate(context, examples, config)
    before = await context.store.find()

    def read(connection: Connection) -> tuple[dict[str, Lesson], set[str]]:
        ids = list(batch.groups)
        return lessons.by_ids(connection, batch.task, ids), tombstones.among(connection, batch.task, ids)

    known, forgotten = await context.store.whole.read(read) if before else ({}, set())
    outcomes = {
        id: teaching.outcome_of(batch.task, group[-1], known.get(id), id in forgotten, config.label_source)
        for id, group in batch.groups.items()
    }
    counts = Counter(outcomes.values())
    relabelled = (known[id] for id, outcome in outcomes.items() if outcome == "relabelled")
    used = {tag for *_, last in batch.groups.values() for tag in tags_of(teaching.label_in(batch.task, last))}
    new_labels = [
        label.name
        for label in batch.task.labels
        if label.value in used and not (before and before.label_for(label.value))
    ]
    return {
        "lessons": {outcome: counts[outcome] for outcome in teaching.OUTCOMES},
        "skipped": batch.skipped,
        "kind": batch.task.kind,
        "new_labels": new_labels,
        "new_fields": list(map(asdict, _new_fields(batch, before))),
        "relabelled": [_relabelling(batch, lesson) for lesson in islice(relabelled, _ROWS_SHOWN)],
    }


def _new_fields(batch: ValidatedBatch, before: Task | None) -> Sequence[RecordField]:
    if not before:
        return batch.task.fields
    labelled = [(row.input, teaching.label_in(batch.task, row)) for *_, row in batch.groups.values()]
    known = {field.name for field in before.fields}
    found = kind_of(before).describe(batch.task, labelled).fields
    return [field for field in found if field.name not in known]


def _relabelling(batch: ValidatedBatch, lesson: Lesson) -> dict[str, Any]:
    label = teaching.label_in(batch.task, batch.groups[lesson.id][-1], lesson)
    return {"input": lesson.input, "earlier_label": lesson.label, "label": label}


def _guess(table: Table, remembered: Columns) -> Columns:
    """Take the fullest guess that can be made. A task's columns may be missing from this file."""
    for known in (remembered, replace(remembered, inputs=())):
        for needs_label in (True, False):
            try:
                return choose_columns(table, Columns(), known, needs_label)
            except FirstRowIsData:
                raise
            except InputError:
                continue
    return Columns()


def _place_of(table: Table) -> dict[str, Any]:
    if not isinstance(table, Grid):
        return {"sheet": None, "header_row": None, "top_rows": []}
    top_rows = table.first_records(_HEADER_CHOICES)
    return {
        "sheet": getattr(table, "title", None),
        "header_row": table.header_line if table.has_header else None,
        "top_rows": [{"number": number, "cells": _shown(cells[:8])} for number, cells in top_rows],
    }


def _shown(cells: Sequence[Any]) -> list[str]:
    return [excerpt(field_text(cell), _CELL_WIDTH) for cell in cells]


def _is_list(cell: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(cell) if isinstance(cell, str) else cell, list)
    return False
