"""Opens a user's table, whatever its format."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from mentee.data.formats.corpora import corpus_in, folder_of_labels
from mentee.data.tables.archives import is_folder_of_annotators
from mentee.data.tables.delimited import DelimitedTable
from mentee.data.tables.frames import FrameTable, ParquetTable, is_frame
from mentee.data.tables.grid import HEADER_ROW, Grid
from mentee.data.tables.json_table import JsonTable, looks_like_json
from mentee.data.tables.source import Source
from mentee.data.tables.table import Table
from mentee.errors import InputError
from mentee.messages import Fix, option

if TYPE_CHECKING:
    from mentee.data.tables.workbook import Sheet


@dataclass(frozen=True)
class Layout:
    """What the user says of a file, where it cannot be found out."""

    delimiter: str | None = None
    header: bool = True
    sheet: str | None = None
    header_row: int | None = None
    encoding: str | None = None
    is_plain: bool = False
    """Whether to take the rows as they are, though they look like some tool's export or a footer."""

    def __post_init__(self) -> None:
        if self.header_row is not None and not self.header:
            raise InputError("A file with no header has no header row.", Fix("Leave out {}.", HEADER_ROW))

    def source(self, path: str | os.PathLike[str]) -> Source:
        return Source(path, text_only=False, encoding=self.encoding)


def is_sheet(table: Table | None) -> "TypeGuard[Sheet]":
    """Tell a sheet without importing openpyxl, which is slow."""
    return isinstance(table, Grid) and table.place == "row"


def open_table(origin: Any, expected: Collection[str], layout: Layout) -> Table:
    """Open a path, a `Source` or a DataFrame. `expected` holds the keys of likely column names."""
    if is_frame(origin):
        return FrameTable(origin)
    if not isinstance(origin, str | os.PathLike | Source):
        raise InputError(
            f"Cannot read rows from {type(origin).__name__}.", "Give a file's path or a DataFrame."
        )
    if not isinstance(origin, Source) and Path(origin).expanduser().is_dir():
        if not is_folder_of_annotators(Path(origin).expanduser()):
            return folder_of_labels(Path(origin).expanduser(), layout.encoding)
        origin = Source(origin, encoding=layout.encoding, joins_folder=True)
    source = origin if isinstance(origin, Source) else layout.source(origin)
    if source.kind == "workbook":
        from mentee.data.tables.workbook import Sheet

        return Sheet(source, expected, layout.sheet, layout.header, layout.header_row)
    if layout.sheet is not None:
        raise InputError(
            f"{source.name} is no workbook, so it has no sheets.",
            Fix("Leave out {}.", option("sheet"), client="Choose none."),
        )
    if source.kind == "parquet" or looks_like_json(source):
        if layout.header_row:
            raise InputError(f"{source.name} names its own columns.", Fix("Leave out {}.", HEADER_ROW))
        return ParquetTable(source) if source.kind else JsonTable(source)
    is_told = layout.is_plain or layout.delimiter or layout.header_row or not layout.header
    corpus = None if is_told else corpus_in(source)
    return corpus or DelimitedTable(source, expected, layout.delimiter, layout.header, layout.header_row)
