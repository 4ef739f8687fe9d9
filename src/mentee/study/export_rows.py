"""Reads an exported train.csv or test.csv, whether mentee or another program wrote it."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mentee.data.tables.opening import Layout, open_table
from mentee.errors import InputError
from mentee.example import LabelValue, field_text, label_key
from mentee.kinds.parsing import Choices
from mentee.memory.records import Critique
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.study.results import CUT_OFF, FAILED, RIGHT, UNUSABLE, WRONG
from mentee.usage import Usage
from mentee.util.text import excerpt

OPTION_SEPARATOR = " | "

_QUESTION_NAMES = ("question", "input", "text", "prompt")
_LABEL_NAMES = ("label", "answer", "target", "ground_truth", "correct_answer")
_OPTION_NAMES = ("options", "choices")
# The first is the authors' name, and the second is ours.
_ANSWER_PREFIXES = ("responses", "prediction")
_MAX_LITERAL_CHARACTERS = 100_000
_MAX_REASON_CHARACTERS = 2000


@dataclass(frozen=True)
class ExportRow:
    cells: Mapping[str, str]
    question: str
    label: str
    options: Sequence[str]
    choices: Choices

    def response(self, suffix: str) -> str:
        return self.cells.get(f"responses{suffix}") or self.cells.get(f"prediction{suffix}", "")

    def answer(self, suffix: str, choices: Choices | None = None) -> LabelValue | None:
        """Return the one allowed answer that a response gives, if it does."""
        choices, response = choices or self.choices, self.response(suffix)
        if response in choices.values:
            return choices.values[response]
        try:
            return choices.read(_as_json(response))
        except Unusable:
            return None

    def outcome(self, suffix: str) -> str:
        """An empty cell is a missing answer, unless the row says that a reply was of no use."""
        answer = self.answer(suffix)
        if answer is not None:
            return RIGHT if label_key(answer) == label_key(self.label) else WRONG
        if re.search(r"finish_reason\W+length", self.cells.get(f"usage{suffix}", "")):
            return CUT_OFF
        has_replied = self.response(suffix).strip() or self.cells.get(f"status{suffix}") == "unusable"
        return UNUSABLE if has_replied else FAILED

    def usage(self, suffix: str) -> Usage | None:
        """It may be written as JSON, as a Python dict, or as the repr of a client library's object."""
        text = self.cells.get(f"usage{suffix}", "")
        read = _number(text, "prompt_tokens|input_tokens")
        written = _number(text, "completion_tokens|output_tokens")
        if read is None or written is None:
            return None
        thinking = _number(text, "reasoning_tokens") or 0
        return Usage(1, int(read), int(written), int(thinking), cost=_number(text, "cost"))

    @cached_property
    def _written_critique(self) -> tuple[Mapping[str, Any], str]:
        """The critique's fields, and the suffix of the column that holds them, if a response does."""
        for name, text in self.cells.items():
            for found in json_objects(_as_json(text)) if "local_reason" in text else ():
                if "local_reason" in found:
                    return found, name.removeprefix("responses")
        return self.cells, "_critique"

    @property
    def critique_suffix(self) -> str:
        return self._written_critique[1]

    def critique(self, label: LabelValue) -> Critique | None:
        """Return the row's critique, with `label` for its label. One that argues for another is none."""
        written, _ = self._written_critique
        local, general = (
            sentence(written.get(name), _MAX_REASON_CHARACTERS) for name in ("local_reason", "global_reason")
        )
        try:
            restated = self.choices.read_value(field_text(written.get("correct_answer", self.label)))
        except Unusable:
            return None
        is_usable = local and general and label_key(restated) == label_key(self.label)
        return Critique(label, local, general) if is_usable else None


@dataclass(frozen=True)
class ExportTable:
    rows: Sequence[ExportRow]
    suffixes: Sequence[str]
    """The ends of the names of its columns of responses."""


def read_table(path: Path) -> ExportTable:
    table = open_table(path, (*_QUESTION_NAMES, *_LABEL_NAMES), Layout())
    question, label, options = (
        next((name for name in names if name in table.columns), "")
        for names in (_QUESTION_NAMES, _LABEL_NAMES, _OPTION_NAMES)
    )
    if not label:
        raise InputError(
            f"{path} has no column of true answers.",
            f"Name it 'label'. Its columns are: {excerpt(', '.join(table.columns), 200)}.",
        )
    texts = []
    for row in table.rows():
        texts.append({name: field_text(cell) for name, cell in row.cells.items()})
        if not texts[-1].get(label, "").strip():
            raise InputError(f"{path}, {row.place}: '{label}' is empty.", "Fill it in, or delete the row.")
    if not texts:
        raise InputError(f"{path} has a header but no rows.", "Restore it, or delete its folder.")
    # Our own predictions are always allowed answers, and may be ones that no row has as its label.
    label_columns = [label, *(name for name in table.columns if name.startswith("prediction"))]
    labels = _choices([cells.get(name, "") for name in label_columns for cells in texts])
    rows = []
    for cells in texts:
        row_options = _options(cells.get(options, ""))
        choices = _choices(row_options) if cells[label] in row_options else labels
        rows.append(ExportRow(cells, cells.get(question, ""), cells[label], row_options, choices))
    suffixes = (
        name.removeprefix(prefix)
        for prefix in _ANSWER_PREFIXES
        for name in table.columns
        if name.startswith(prefix)
    )
    return ExportTable(rows, list(dict.fromkeys(suffixes)))


def _options(text: str) -> list[str]:
    listed = _literal(text)
    if isinstance(listed, list):
        return list(map(field_text, listed))
    return text.split(OPTION_SEPARATOR) if text else []


def _choices(texts: Sequence[str]) -> Choices:
    distinct = {label_key(text): text for text in texts if text.strip()}
    return Choices({text: text for text in distinct.values()})


def _literal(text: str) -> object:
    """Read JSON, or a list or dict as pandas saves one. Nothing is evaluated."""
    if text.lstrip().startswith(("{", "[")) and len(text) <= _MAX_LITERAL_CHARACTERS:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text.strip())
    return None


def _as_json(text: str) -> str:
    value = _literal(text)
    return field_text(value) if isinstance(value, dict) else text


def _number(text: str, names: str) -> float | None:
    found = re.search(rf"""\b(?:{names})["']?\s*[:=]\s*(\d{{1,12}}(?:\.\d+)?(?:e-\d+)?)""", text)
    return float(found[1]) if found else None
