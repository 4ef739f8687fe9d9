"""Uploaded files, and what their clients say of how to read them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import PureWindowsPath
from typing import Any

from mentee.core.session import TaskContext
from mentee.errors import InputError
from mentee.files.columns import Columns
from mentee.files.examples import ExampleFile
from mentee.files.opening import Layout
from mentee.files.output import SUFFIXES
from mentee.files.source import Source
from mentee.learner.options import columns_of
from mentee.memory.scratch import scratch_folder
from mentee.task import Task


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
        self, source: Source, task: Task | None, needs_label: bool, kind: str | None = None
    ) -> ExampleFile:
        first_label, *other_labels = self.label or [""]
        asked = Columns(self.input, first_label or None, self.options, self.note, other_raters=other_labels)
        file = ExampleFile(
            source, asked.for_kind(kind), columns_of(task), needs_label=needs_label, layout=self.layout
        )
        if self.named_only and not self.options:
            file.columns = replace(file.columns, options=())
        if self.named_only and not self.note:
            file.columns = replace(file.columns, note=None)
        if self.field:
            file.fields = self._checked_fields(task)
        return file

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
    with scratch_folder(
        context.store.database.id if context.store.database.exists else "", context.name
    ) as folder:
        path = folder / f"upload{suffix_of(name)}"
        path.write_bytes(content)
        yield Source(path, text_only=False, name=name)
