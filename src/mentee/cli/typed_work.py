"""Keeps a command from writing over a file that a person has typed in, unless the task has learned it."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mentee import Example, Learner
from mentee.data.columns import SAMPLING_COLUMN, Columns
from mentee.data.examples import ExampleFile
from mentee.errors import InputError
from mentee.example import field_text, is_tag_set, label_text
from mentee.labelling.pool import has_learned
from mentee.learning.options import remembered_columns
from mentee.memory.guide import read_guide
from mentee.messages import collecting_notices
from mentee.util.decoding import read_text

Cells = Mapping[str, Any]

_SEAL = "\n# This tells mentee whether the file was edited: "


def check_rows(
    output: Path | None, learner: Learner, inputs: Iterable[str], is_typed: Callable[[Cells, Example], bool]
) -> None:
    """Refuse an output with a row that `is_typed` and was not learned."""

    def is_spent(path: Path) -> bool:
        columns = remembered_columns(learner.task)
        columns = replace(columns, inputs=columns.inputs or list(inputs))
        file = ExampleFile(path, Columns(), columns, needs_label=None)
        if not (any(file) or SAMPLING_COLUMN in file.table.columns):
            return False
        typed = [example for row, example in file if is_typed(row.cells, example)]
        return learner.session.run(has_learned(learner.engine.context, typed))

    _check(output, is_spent)


def check_guide(output: Path | None, learner: Learner) -> None:
    """Refuse an output that is neither a guide as it was `sealed`, nor one that the task follows."""

    def is_spent(path: Path) -> bool:
        text = read_text(path)
        if text == sealed(text.rpartition(_SEAL)[0]):
            return True
        return learner.task.exists() and read_guide(path).applied_to(task := learner.task.info()) == task

    _check(output, is_spent)


def sealed(guide: str) -> str:
    return f"{guide}{_SEAL}{hashlib.sha256(guide.encode(errors='replace')).hexdigest()[:8]}\n"


def cell_text(cell: Any) -> str:
    """Return a cell as it reads in any format."""
    return (label_text(cell) if is_tag_set(cell) else field_text(cell)).strip()


def _check(output: Path | None, is_spent: Callable[[Path], bool]) -> None:
    if not (output and output.is_file() and output.stat().st_size):
        return
    with collecting_notices(private=True), suppress(InputError):  # What cannot be read is not ours.
        if is_spent(output):
            return
    raise InputError(
        f"{output} holds work that has not been learned, and writing it would lose that.",
        "Learn it first, delete it, or choose another --output.",
    )
