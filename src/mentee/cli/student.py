"""`mentee student`."""

from pathlib import Path
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.groups import RunFlags, TableFlags, Without
from mentee.cli.opening import open_file, open_learner, refuse_overwriting
from mentee.cli.printing import notice, say_result


def student(
    *,
    rows: Annotated[
        str | None,
        typer.Argument(
            metavar="[ROWS]", help="Inputs, with or without labels. Without it, the stored student."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Export the student as one .onnx file.")
    ] = None,
    within: flag.Within = None,
    table: Annotated[TableFlags, Without("note", "options")],
    run: Annotated[RunFlags, Without("critic", "batch", "dry_run")],
    snapshot: flag.Snapshot = None,
    as_json: flag.Json = False,
) -> None:
    """Teach a small, fast classifier with the answers of auto.

    Labels in ROWS are only used to score it.
    """
    refuse_overwriting(output, rows, run.memory)
    with open_learner(run, expects_calls=False, snapshot=snapshot) as learner:
        task = learner.engine.answering.memory
        file = open_file(rows, table.reading(), task, needs_label=None) if rows else None
        examples = None if file is None else (example for _, example in file)
        report = learner.student(examples, output=output, within=within)
        say_result(as_json, report.to_dict("shell"), report)
        if output:
            notice(f"Wrote {output}.")
