"""Reads the fields of an input that hold numbers, dates or a few categories, as features for trees."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, ClassVar

import numpy as np

from mentee.classifier.features import Items
from mentee.data.values import LONGEST_VALUE, SOLE_INPUT, Format, best_formats, is_missing, misfit
from mentee.errors import InputError
from mentee.example import Input
from mentee.models.base import Vectors

MOSTLY = 0.9
"""A column holds numbers or dates if this share of its filled cells are."""

_MAX_CATEGORIES = 30

Row = Mapping[str, str]


class ColumnReader:
    name: ClassVar[str] = "columns"
    description: ClassVar[str] = "its numbers, dates and categories"
    prior_weight: ClassVar[float] = 1.0
    max_features: ClassVar[float | str] = 1.0

    @classmethod
    def rows_of(cls, items: Items) -> Sequence[Any] | None:
        rows = list(map(cells_of, items.inputs))
        names = list(_formats(rows, items.formats))
        return [{name: row.get(name, "") for name in names} for row in rows] if names else None

    def __init__(self, rows: Sequence[Row], targets: Vectors, formats: Mapping[str, str]) -> None:
        self._formats = _formats(rows, formats)
        self._known = {name: {row[name].casefold() for row in rows} for name in self._formats}

    def table(self, items: Items) -> Any:
        return self.table_of(list(map(cells_of, items.inputs)))

    def misfit(self, input: Input) -> InputError | None:
        """Return the error for a cell that does not fit its column. One that a lesson has is only missing."""
        for name, cell in cells_of(input).items():
            format = self._formats.get(name)
            if format and format.type != "text" and format.read(cell) is None:
                is_known = cell.casefold() in self._known[name] and not format.is_contradicted_by(cell)
                if not (is_known or is_missing(cell)):
                    return misfit(cell, format, name, "input_formats")
        return None

    def table_of(self, rows: Sequence[Row]) -> Any:
        columns = [self._features(name, [row.get(name, "") for row in rows]) for name in self._formats]
        return np.column_stack(columns or [np.zeros(len(rows))]).astype(np.float32)

    def _features(self, name: str, cells: Sequence[str]) -> np.ndarray:
        format = self._formats[name]
        if format.type == "text":
            categories = sorted(self._known[name])
            return np.array([[cell.casefold() == category for category in categories] for cell in cells])
        values = list(map(format.read, cells))
        if format.type == "number":
            return np.asarray(np.clip(np.array(values, float), -1e30, 1e30))
        return np.array(
            [
                (day.toordinal(), day.weekday(), day.month) if isinstance(day, date) else [np.nan] * 3
                for day in values
            ]
        )


def cells_of(input: Input) -> dict[str, str]:
    fields = {SOLE_INPUT: input} if isinstance(input, str) else input
    return {name: cell[: 2 * LONGEST_VALUE].strip() for name, cell in fields.items()}


def filled_cells(rows: Sequence[Row], name: str) -> list[str]:
    return [cell for row in rows if not is_missing(cell := row.get(name, ""))]


def _formats(rows: Sequence[Row], stored: Mapping[str, str]) -> dict[str, Format]:
    """Return the columns that trees can use. Where the task stores no format, the lessons show it."""
    formats = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = filled_cells(rows, name)
        format = Format.parse(stored[name]) if name in stored else best_formats(cells, MOSTLY)[0]
        if cells and (format.type != "text" or (name != SOLE_INPUT and _are_categories(cells))):
            formats[name] = format
    return formats


def _are_categories(cells: Sequence[str]) -> bool:
    are_short = sum(len(cell) <= LONGEST_VALUE for cell in cells) >= MOSTLY * len(cells)
    return are_short and len(set(map(str.casefold, cells))) <= min(_MAX_CATEGORIES, len(cells) / 3)
