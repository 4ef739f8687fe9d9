"""Reads the fields of an input that hold numbers, dates or a few categories, as features for trees."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from mentee.classifier.features import Items
from mentee.data.values import dates_in, is_missing, numbers_in
from mentee.example import Input
from mentee.messages import Message
from mentee.models.base import Vectors
from mentee.util.text import excerpt

_MAX_CATEGORIES, _LONGEST_CATEGORY = 30, 60
# A column holds numbers or dates if this share of its filled cells are.
_MOSTLY = 0.9

ColumnType = Literal["number", "date", "category"]


class ColumnReader:
    name: ClassVar[str] = "columns"
    description: ClassVar[str] = "its numbers, dates and categories"
    prior_weight: ClassVar[float] = 1.0
    max_features: ClassVar[float | str] = 1.0

    @classmethod
    def rows_of(cls, items: Items) -> Sequence[Any] | None:
        rows = list(map(_cells, items.inputs))
        types = column_types(rows)
        return [{name: row.get(name, "") for name in types} for row in rows] if types else None

    def __init__(self, rows: Sequence[Mapping[str, str]], targets: Vectors) -> None:
        self._types = column_types(rows)
        self._known = {name: sorted({row.get(name, "") for row in rows}) for name in self._types}

    def table(self, items: Items) -> Any:
        return self.table_of(list(map(_cells, items.inputs)))

    def notices(self, items: Items) -> list[list[Message]]:
        """For each input, a notice about each cell that is neither blank nor of its column's type."""
        rows = list(map(_cells, items.inputs))
        found: list[list[Message]] = [[] for _ in rows]
        for name, type in self._types.items():
            if type == "category":
                continue
            cells = {i: cell for i, row in enumerate(rows) if not is_missing(cell := row.get(name, ""))}
            readable = (numbers_in if type == "number" else dates_in)(list(cells.values()))
            cause = f"A cell in {name or 'the input'} is not a {type}, so it counts as missing"
            for i, cell in cells.items():
                if cell not in readable:
                    found[i].append(Message(f"{cause}: '{excerpt(cell)}'."))
        return found

    def table_of(self, rows: Sequence[Mapping[str, str]]) -> Any:
        return np.column_stack(
            [self._features(name, [row.get(name, "") for row in rows]) for name in self._types]
        ).astype(np.float32)

    def _features(self, name: str, cells: Sequence[str]) -> np.ndarray:
        """The lessons' cells are read with these, since they show how the column is written."""
        known = self._known[name]
        sample = known[:: len(known) // 200 + 1]
        if self._types[name] == "number":
            numbers = numbers_in([*cells, *sample])
            return np.clip([numbers.get(cell, np.nan) for cell in cells], -1e30, 1e30)
        if self._types[name] == "date":
            dates = dates_in([*cells, *sample])
            days = (dates.get(cell) for cell in cells)
            return np.array(
                [(day.toordinal(), day.weekday(), day.month) if day else [np.nan] * 3 for day in days]
            )
        categories = sorted(set(map(str.casefold, known)))
        return np.array([[cell.casefold() == category for category in categories] for cell in cells])


def column_types(rows: Sequence[Mapping[str, str]]) -> dict[str, ColumnType]:
    """The fields that hold numbers, dates or a few categories."""
    types: dict[str, ColumnType] = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = Counter(cell for row in rows if not is_missing(cell := row.get(name, "")))
        short = [cell for cell in cells if len(cell) <= _LONGEST_CATEGORY]
        if not cells or sum(map(cells.__getitem__, short)) < _MOSTLY * cells.total():
            continue
        with_digits = [cell for cell in short if any(map(str.isdigit, cell))]
        if sum(map(cells.__getitem__, dates_in(with_digits))) >= _MOSTLY * cells.total():
            types[name] = "date"
        elif sum(map(cells.__getitem__, numbers_in(with_digits))) >= _MOSTLY * cells.total():
            types[name] = "number"
        elif name and len(set(map(str.casefold, cells))) <= min(_MAX_CATEGORIES, cells.total() / 3):
            types[name] = "category"
    return types


def _cells(input: Input) -> dict[str, str]:
    fields = {"": input} if isinstance(input, str) else input
    return {name: cell[: 2 * _LONGEST_CATEGORY].strip() for name, cell in fields.items()}
