"""Opens a user's table, whatever its format."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from mentee.errors import InputError
from mentee.files.delimited import DelimitedTable
from mentee.files.frames import FrameTable, ParquetTable, is_frame
from mentee.files.json_table import JsonTable, looks_like_json
from mentee.files.source import Source
from mentee.files.table import Table
from mentee.util.wording import argument


@dataclass(frozen=True)
class Layout:
    """What the user says of a file, where it cannot be found out."""

    delimiter: str | None = None
    header: bool = True
    sheet: str | None = None


def open_table(origin: Any, expected: Collection[str], layout: Layout) -> Table:
    """Open a path, a `Source` or a DataFrame. `expected` holds the keys of likely column names."""
    if is_frame(origin):
        return FrameTable(origin)
    if not isinstance(origin, str | os.PathLike | Source):
        raise InputError(f"Give a file's path or a DataFrame, not {type(origin).__name__}.")
    source = origin if isinstance(origin, Source) else Source(origin, text_only=False)
    if source.kind == "workbook":
        from mentee.files.workbook import Sheet

        return Sheet(source, expected, layout.sheet, layout.header)
    if layout.sheet is not None:
        raise InputError(f"{source.name} is no workbook, so it has no sheets. Leave out {argument('sheet')}.")
    if source.kind == "parquet":
        return ParquetTable(source)
    if looks_like_json(source):
        return JsonTable(source)
    return DelimitedTable(source, expected, layout.delimiter, layout.header)
