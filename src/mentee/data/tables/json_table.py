"""JSON Lines, and JSON documents that hold a list of rows."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mentee.data.columns import LIKELY_NAMES
from mentee.data.tables.source import Source
from mentee.data.tables.table import Row, check_shape, value_at
from mentee.errors import InputError
from mentee.util.text import name_key

_MAX_DOCUMENT_CHARACTERS = 500_000_000
_COMMENT = ("#", "//")
_BETWEEN_VALUES = re.compile(r"(?:\s+|(?:#|//)[^\n]*)*")
_DECODER = json.JSONDecoder(strict=False)


def looks_like_json(source: Source) -> bool:
    if source.suffix in (".json", ".jsonl", ".ndjson"):
        return True
    start = re.sub(r"^```\w*", "", source.start())
    return bool(re.match(r'\[\s*[{"]|\{\s*"', start[_skip(start, 0) :]))


class JsonTable:
    has_header = False

    def __init__(self, source: Source, unwrap: bool = True) -> None:
        """Open a JSON file as a table.

        With `unwrap`, a document such as {"data": [...]} stands for the rows inside it.
        """
        self.source, self.name, self._unwraps = source, source.name, unwrap
        self._document = None if self._is_line_by_line() else list(self._read_document())
        names: dict[str, Any] = {}
        cells = 0
        for count, row in enumerate(self.rows(), 1):
            names |= row.cells
            cells += len(row.cells)
            check_shape(self.name, len(names), count, cells)
        self.columns = list(names)
        if not self.columns:
            raise InputError(
                f"{source.name} is empty.", 'It needs at least one object, such as {"text": ...}.'
            )

    def rows(self) -> Iterator[Row]:
        for place, value in self._read_lines() if self._document is None else self._document:
            if isinstance(value, str):
                value = {"text": value}
            elif _is_pair(value):
                value = {"text": value[0], **value[1]}
            if not isinstance(value, dict):
                raise InputError(
                    f"{self.source.name}, {place}: a row must be an object.", 'Write it like {"text": ...}.'
                )
            yield Row(place, value)

    def _is_line_by_line(self) -> bool:
        with suppress(InputError):
            values = self._read_lines()
            _, first = next(values, ("", {}))
            with suppress(InputError):
                if (
                    next(values, None) is None and self.source.suffix != ".jsonl"
                ):  # A lone line may be a whole document.
                    return False
            return not isinstance(first, list)
        return False

    def _read_lines(self) -> Iterator[tuple[str, Any]]:
        for number, line in enumerate(self.source.lines(), 1):
            line = line.strip(" \t\r\n\x1a\x1e")
            if line and not line.startswith(_COMMENT):
                value, end = self._decode(line, 0, number)
                if line[end:] not in ("", ","):
                    raise self.source.error(
                        number, "there is more after the JSON value", "Put one on each line."
                    )
                yield f"line {number}", value

    def _read_document(self) -> Iterator[tuple[str, Any]]:
        text = self.source.text(_MAX_DOCUMENT_CHARACTERS).rstrip("\x1a")
        values, position = [], _skip(text, 0)
        while position < len(text):
            value, position = self._decode(text, position, 1)
            values.append(value)
            position = _skip(text, position)
        # Lists of rows may follow one another, but a list of cells on each line is a row.
        if not any(map(_is_pair, values)) and (len(values) == 1 or not any(map(_is_list_of_cells, values))):
            values = [row for value in values for row in (value if isinstance(value, list) else [value])]
        if self._unwraps and len(values) == 1 and isinstance(values[0], dict):
            values = (
                _rasa_examples(values[0]) or _rows_of_columns(values[0]) or _wrapped_rows(values[0]) or values
            )
        return ((f"item {number}", value) for number, value in enumerate(values, 1))

    def _decode(self, text: str, position: int, first_line: int) -> tuple[Any, int]:
        try:
            return _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            problem = f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
            raise self.source.error(first_line + error.lineno - 1, problem, "Correct or remove it.") from None
        except (RecursionError, ValueError):
            raise self.source.error(
                first_line, "a value is nested too deeply or is too large", "Remove it."
            ) from None


def _skip(text: str, position: int) -> int:
    between = _BETWEEN_VALUES.match(text, position)
    return between.end() if between else position


def _is_pair(value: Any) -> bool:
    """Whether it is a text and its annotations, as spaCy's training data has them."""
    return isinstance(value, list) and list(map(type, value)) == [str, dict]


def _is_list_of_cells(value: Any) -> bool:
    return isinstance(value, list) and not all(isinstance(item, dict) for item in value)


def _rows_of_columns(document: dict[str, Any]) -> list[Any] | None:
    """Find the rows of {"text": ["a", "b"]} or {"text": {"0": "a", "1": "b"}}, as pandas writes them."""
    columns = [
        dict(enumerate(column)) if isinstance(column, list) else column for column in document.values()
    ]
    if not columns or not all(
        isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns
    ):
        return None
    if any(isinstance(cell, dict) for cell in columns[0].values()) or any(
        map(_is_pair, columns[-1].values())
    ):
        return None
    return [dict(zip(document, (column[row] for column in columns), strict=True)) for row in columns[0]]


def _rasa_examples(document: dict[str, Any]) -> list[Any] | None:
    examples = value_at(document, "rasa_nlu_data.common_examples")
    return examples if isinstance(examples, list) else None


def _wrapped_rows(document: dict[str, Any]) -> list[Any] | None:
    if any(
        name_key(name) in LIKELY_NAMES - {"id"} and isinstance(value, str) for name, value in document.items()
    ):
        return None  # It is a row itself.
    if isinstance(document.get("data"), dict) and "annotations" in document:
        return None  # It is one task of Label Studio's.
    lists = [
        [row for row in value if row is not None]
        for value in document.values()
        if isinstance(value, list) and any(isinstance(row, dict) or _is_pair(row) for row in value)
    ]
    return lists[0] if len(lists) == 1 else None
