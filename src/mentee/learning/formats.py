"""Decides how a task's input columns write their numbers and dates. After that, no file changes it."""

from collections.abc import Sequence

from sqlalchemy import Connection

from mentee.classifier.columns import MOSTLY, Row, cells_of, filled_cells
from mentee.classifier.forests import MIN_LESSONS
from mentee.data.values import DATE, NUMBER, POINT, SOLE_INPUT, TEXT, Format, best_formats, the_format
from mentee.example import Input
from mentee.memory import lessons
from mentee.task import Task

_LESSONS_READ = 1000


def input_formats(
    connection: Connection | None, task: Task, inputs: Sequence[Input], is_file: bool
) -> dict[str, str]:
    """Return the formats with these inputs taught too. A column gets one once trees could read it.

    A file is refused if its cells contradict a format or leave one in doubt. A correction never is.
    """
    formats, rows = dict(task.settings.input_formats), list(map(cells_of, inputs))
    earlier = None
    for name in _read_by_trees(task, rows):
        known, given = Format.parse(formats[name]) if name in formats else None, filled_cells(rows, name)
        cells = given
        if not known and any(best_formats([cell]) != [TEXT] for cell in given[:_LESSONS_READ]):
            if earlier is None:
                found = lessons.where(connection, task, limit=_LESSONS_READ) if connection else ()
                earlier = [cells_of(lesson.input) for lesson in found]
            cells = [*filled_cells(earlier, name), *given]
        if not known and len(cells) < MIN_LESSONS:
            continue
        best = best_formats(cells, MOSTLY, known)
        if len(best) > 1 and best[0] == POINT and not known and all(map(_is_as_programs_write, cells)):
            best = [POINT]
        if is_file:
            the_format(best, given if len(best) == 1 else cells, name, "input_formats")
        if len(best) == 1 and best != [TEXT] and (is_file or known not in (NUMBER, DATE)):
            formats[name] = str(best[0])
    return formats


def _read_by_trees(task: Task, rows: Sequence[Row]) -> list[str]:
    names, embedded = dict.fromkeys(name for row in rows for name in row), task.settings.embedded_fields
    return [name for name in names if not embedded or name in (*embedded, SOLE_INPUT)]


def _is_as_programs_write(cell: str) -> bool:
    """A float reaches an input as such a text. It never ends in a zero, as many a 1.250 does."""
    return str(POINT.read(cell)) == cell
