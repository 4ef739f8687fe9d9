"""`mentee suggest` and `mentee memory suspects`: where a person's time is best spent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.groups import Only, RunFlags, TableFlags, Without, command_for
from mentee.cli.opening import open_file, open_learner, refuse_overwriting
from mentee.cli.printing import notice, question_of, say, say_json, say_result
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee import Example
    from mentee.cli.typed_work import Cells
    from mentee.data.tables.table import Row

ListLength = Annotated[int, typer.Option("--limit", min=1, metavar="N", help="How many to list.")]
EmbeddingRun = Annotated[RunFlags, Only("memory", "task", "embedder", "trust_remote_code")]


def suggest(
    *,
    file: flag.File,
    limit: ListLength = 20,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write those rows, with an empty column for the label."),
    ] = None,
    seed: flag.Seed = 0,
    table: Annotated[TableFlags, Without("label", "note")],
    run: EmbeddingRun,
    as_json: flag.Json = False,
) -> None:
    """List the rows of a file that are most worth labelling next. No hosted model is called.

    Before there are lessons, the rows are simply varied. After that, one in ten is drawn at random.
    """
    from mentee.cli.typed_work import check_rows
    from mentee.data.columns import SAMPLING_COLUMN
    from mentee.data.output import writing_rows
    from mentee.example import as_text
    from mentee.learning.options import remembered_columns

    refuse_overwriting(output, file, run.memory)
    with open_learner(run, expects_calls=False) as learner:
        label_column = remembered_columns(learner.task).label or "label"
        opened = open_file(file, table.reading(), learner.task, needs_label=False)
        rows = list(opened)
        check_rows(output, learner, opened.columns.inputs, _typed_since(rows, label_column))
        numbered = (replace(example, id=position) for position, (_, example) in enumerate(rows))
        guesses = learner.suggest(numbered, limit=limit, seed=seed)
        is_new = not learner.task.exists()
    chosen = []
    for guess in guesses:
        position = int(guess.id or 0)
        row, example = rows[position]
        chosen.append({label_column: None} | row.cells | {SAMPLING_COLUMN: guess.sampling})
        guess = replace(guess, id=position + 1 if example.id is None else example.id)
        if as_json:
            say_json(guess.to_dict())
        elif not output:
            shown = "-\t-" if guess.label is None else f"{excerpt(guess.label)}?\t{guess.confidence:.2f}"
            mark = "\t(random)" if guess.sampling == "random" else ""
            say(f"{excerpt(guess.id)}\t{shown}\t{excerpt(as_text(guess.input), 80)}{mark}")
    if output:
        columns = list(dict.fromkeys([*opened.table.columns, label_column, SAMPLING_COLUMN]))
        with writing_rows(output, columns, opened.table) as write:
            for cells in chosen:
                write(cells)
    if not chosen:
        notice("There is nothing to suggest: every row is blank, forgotten or a lesson already.")
    elif output:
        inputs = [part for name in opened.columns.inputs for part in ("--input", name)]
        command = command_for(run, "learn", str(output), *(inputs if is_new and table.inputs else ()))
        notice(f"Wrote {counted(len(chosen), 'row')}. Fill in '{label_column}', then: {command}")


def _typed_since(rows: Sequence[tuple[Row, Example]], label_column: str) -> Callable[[Cells, Example], bool]:
    """Return a test of whether a person has typed in a row since it was suggested from among `rows`."""
    from mentee.cli.typed_work import cell_text
    from mentee.data.columns import SAMPLING_COLUMN

    def is_typed(cells: Cells, example: Example) -> bool:
        before = sources.get(example.lesson_id, {**cells, label_column: None})
        filled = {column for column, cell in cells.items() if cell_text(cell)}
        # A spreadsheet may have saved the other cells in its own way, so only those that were blank count.
        has_more = any(not cell_text(before.get(column)) for column in filled - {SAMPLING_COLUMN})
        is_relabelled = cell_text(cells.get(label_column)) != cell_text(before.get(label_column))
        return has_more or is_relabelled or SAMPLING_COLUMN not in filled

    sources = {example.lesson_id: row.cells for row, example in reversed(rows)}
    return is_typed


def suspects(
    *,
    limit: ListLength = 20,
    run: EmbeddingRun,
    as_json: flag.Json = False,
) -> None:
    """List the lessons whose labels look wrong. No model is called."""
    with open_learner(run, expects_calls=False) as learner:
        found = learner.suspects(limit=limit)
    for suspect in found:
        lesson = suspect.lesson
        likely = f"{excerpt(suspect.likely_label, 40)} ({suspect.confidence:.0%})"
        doubt = f"{excerpt(lesson.label, 40)}, but looks like {likely}"
        say_result(as_json, suspect.to_dict(), f"{lesson.id}  {doubt}:  {excerpt(question_of(lesson), 80)}")
    notice(
        "Change or confirm a label with: mentee correct --lesson ID --to LABEL"
        if found
        else "The lessons agree with each other: no label looks wrong."
    )
