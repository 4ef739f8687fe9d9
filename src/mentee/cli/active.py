"""`mentee suggest` and `mentee memory suspects`: where a person's time is best spent."""

from pathlib import Path
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.opening import open_file, open_learner, refuse_overwriting
from mentee.cli.printing import notice, question_of, say, say_json
from mentee.util.text import counted, excerpt

Most = Annotated[int, typer.Option("--limit", min=1, metavar="N", help="How many to list.")]


def suggest(
    context: typer.Context,
    file: flag.File,
    limit: Most = 20,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write those rows, with an empty column for the label."),
    ] = None,
    inputs: flag.Inputs = None,
    options: flag.OptionColumns = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    embedder: flag.Embedder = None,
    delimiter: flag.Delimiter = None,
    no_header: flag.NoHeader = False,
    sheet: flag.Sheet = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    as_json: flag.Json = False,
) -> None:
    """List the rows of a file that are most worth labelling next. No model is called."""
    from dataclasses import replace

    from mentee.example import as_text
    from mentee.files.output import writing_rows

    refuse_overwriting(output, file, memory)
    with open_learner(context) as learner:
        label_column = learner.task.info().settings.label_column or "label"
        rows = list(opened := open_file(context, learner.task, needs_label=False))
        guesses = learner.suggest((replace(one, id=at) for at, (_, one) in enumerate(rows)), limit=limit)
    chosen = [(guess, at, *rows[at]) for guess in guesses for at in [int(guess.id or 0)]]
    for guess, at, _, example in chosen if as_json or not output else ():
        guess = replace(guess, id=at + 1 if example.id is None else example.id)
        if as_json:
            say_json(guess.to_dict())
        else:
            text = excerpt(as_text(guess.input), 80)
            say(f"{excerpt(guess.id)}\t{excerpt(guess.label)}?\t{guess.confidence:.2f}\t{text}")
    if output:
        with writing_rows(
            output, list(dict.fromkeys([*opened.table.columns, label_column])), opened.table
        ) as write:
            for *_, row, _ in chosen:
                write({label_column: None} | row.cells)
        notice(f"Wrote {counted(len(chosen), 'row')}. Fill in '{label_column}', then: mentee learn {output}")
    elif not chosen:
        notice("There is nothing to suggest: every row is a lesson already, or the task has no lessons.")


def suspects(
    context: typer.Context,
    limit: Most = 20,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    embedder: flag.Embedder = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    as_json: flag.Json = False,
) -> None:
    """List the lessons whose labels look wrong. No model is called."""
    with open_learner(context) as learner:
        found = learner.suspects(limit=limit)
    for suspect in found:
        lesson = suspect.lesson
        if as_json:
            say_json(suspect.to_dict())
        else:
            likely = f"{excerpt(suspect.likely_label, 40)} ({suspect.confidence:.0%})"
            doubt = f"{excerpt(lesson.label, 40)}, but looks like {likely}"
            say(f"{lesson.id}  {doubt}:  {excerpt(question_of(lesson), 80)}")
    notice(
        "Change or confirm a label with: mentee correct --lesson ID --to LABEL"
        if found
        else "The lessons agree with each other: no label looks wrong."
    )
