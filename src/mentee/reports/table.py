"""A table of figures, apart from how it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field

Value = str | float | None

MISSING = "–"


@dataclass(frozen=True)
class Column:
    name: str
    format: str | None = None
    """The `format()` spec of its numbers. A column without one holds the row's name, or a part of it."""
    remark: str = ""
    """It follows the name for a reader, but is no part of the key that programs use."""

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.remark})" if self.remark else self.name

    def show(self, value: Value) -> str:
        if value is None:
            return MISSING
        return value if isinstance(value, str) else format(value + 0, self.format or "")


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]
    shades: Sequence[Sequence[float]] = ()
    """From 0 to 1 for each cell, where a page should tint it."""

    @property
    def texts(self) -> list[list[str]]:
        return [list(map(Column.show, self.columns, row)) for row in self.rows]


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    note: str
    tables: Sequence[Table]
    charts: Sequence[str] = field(default=(), repr=False)
    """Each chart is an SVG element."""


@dataclass(frozen=True)
class Report:
    title: str
    preface: Sequence[str]
    sections: Sequence[Section]
