"""Uploaded files: how their clients say to read them, what they hold, and what learning them would do."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from itertools import islice
from pathlib import PureWindowsPath
from typing import Any

from mentee.data.columns import LIKELY_NAMES, Columns, FirstRowIsData, choose_columns
from mentee.data.examples import ExampleFile, Examples
from mentee.data.formats.conversion import ConvertedTable
from mentee.data.formats.exports import conversion_of
from mentee.data.output import SUFFIXES
from mentee.data.tables.grid import MAX_TITLE_ROWS, Grid
from mentee.data.tables.opening import Layout, open_table
from mentee.data.tables.source import Source
from mentee.data.tables.table import Table
from mentee.errors import InputError
from mentee.example import Example, field_text, tags_of
from mentee.kinds import kind_of
from mentee.learning import ingest
from mentee.learning.ingest import ValidatedBatch
from mentee.learning.options import LearnConfig, columns_of
from mentee.memory import teaching
from mentee.memory.derived.scratch import scratch_folder
from mentee.memory.records import Lesson
from mentee.record import RecordField
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.text import excerpt, name_key

_ROWS_SHOWN = 4
_CELL_WIDTH = 120
_HEADER_CHOICES = 3 * MAX_TITLE_ROWS


@dataclass(frozen=True)
class Upload:
    """A job stores this in its order, under these names."""

    name: str
    sheet: str | None = None
    header_row: int | None = None
    header: bool = True
    input: Sequence[str] = ()
    field: Sequence[str] = ()
    """The task's field that each input column fills."""
    options: Sequence[str] = ()
    label: Sequence[str] = ()
    note: str | None = None
    named_only: bool = False
    """Whether no column gives options or notes just because of what it is called."""

    @classmethod
    def of_order(cls, order: Mapping[str, Any]) -> "Upload":
        return cls(**{part.name: order[part.name] for part in fields(cls) if part.name in order})

    @property
    def layout(self) -> Layout:
        return Layout(sheet=self.sheet, header_row=self.header_row, header=self.header)

    def open(
        self, source: Source, task: Task | None, needs_label: bool | None, kind: str | None = None
    ) -> ExampleFile:
        first_label, *other_labels = self.label or [""]
        asked = Columns(self.input, first_label or None, self.options, self.note, other_raters=other_labels)
        # A client's cells must never open the server's own files.
        known = replace(columns_of(task), names_files=False)
        file = ExampleFile(source, asked.for_kind(kind), known, needs_label=needs_label, layout=self.layout)
        if self.named_only and not self.options:
            file.columns = replace(file.columns, options=())
        if self.named_only and not self.note:
            file.columns = replace(file.columns, note=None)
        if self.field:
            file.fields = self._checked_fields(task)
        return file

    async def read(
        self,
        context: TaskContext,
        content: bytes,
        task: Task | None,
        needs_label: bool | None,
        kind: str | None = None,
    ) -> Examples:
        def read() -> Examples:
            with uploaded(context, self.name, content) as source:
                return self.open(source, task, needs_label, kind).read()

        return await asyncio.to_thread(read)

    def _checked_fields(self, task: Task | None) -> Sequence[str]:
        wanted = task.settings.input_columns if task else ()
        if len(self.field) != len(self.input) or len(set(self.field)) < len(self.field):
            raise InputError("Name one field for each input column, and no field twice.")
        if wanted and set(self.field) != set(wanted):
            raise InputError(
                f"The task's input has the fields {', '.join(wanted)}.", "Choose a column for each."
            )
        return self.field


def suffix_of(name: str) -> str:
    suffix = PureWindowsPath(name).suffix.lower()
    return suffix if suffix in SUFFIXES else ".csv"


@contextmanager
def uploaded(context: TaskContext, name: str, content: bytes) -> Iterator[Source]:
    """The client's name for the file is shown in messages, and is never a path."""
    database = context.store.database
    with scratch_folder(database.id if database.exists else "", context.name) as folder:
        path = folder / f"upload{suffix_of(name)}"
        path.write_bytes(content)
        yield Source(path, text_only=False, name=name)


def sheets_of(source: Source) -> list[str]:
    from mentee.data.tables.workbook import sheet_titles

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
    known, outcomes = await ingest.foresee(context, batch, config.label_source)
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
