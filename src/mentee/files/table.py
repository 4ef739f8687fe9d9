"""Rows under named columns, from any format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """Where the row is, such as "line 7", for messages."""
    cells: dict[str, Any]
    number: int | None = field(default=None, compare=False)
    """Its line in a CSV file, or its row in a sheet."""


class Table(Protocol):
    name: str
    columns: list[str]
    has_header: bool
    """Whether the names come from a first row, which might really be an example."""

    def rows(self) -> Iterator[Row]:
        """Yield the rows from the start, each time that it is called."""
