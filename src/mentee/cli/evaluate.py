"""`mentee eval`."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.opening import labelled_sample, open_file, open_learner, refuse_overwriting
from mentee.cli.printing import say, say_estimate, say_json
from mentee.text import counted

_ROW_COLUMNS = (
    "strategy",
    "id",
    "truth",
    "label",
    "status",
    "confidence",
    "probabilities",
    "error",
    "input_tokens",
    "output_tokens",
)


def evaluate(
    context: typer.Context,
    file: flag.File,
    strategies: Annotated[
        list[str] | None,
        typer.Option(
            "--strategy", metavar="S", help="A strategy to compare. Repeatable. Default: all seven."
        ),
    ] = None,
    k: flag.K = 5,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's result, without its text.")
    ] = None,
    html: flag.Html = None,
    suggestibility: Annotated[
        bool, typer.Option("--suggestibility", help="Also measure how far a wrong critique is obeyed.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ask again what an earlier eval has asked.")] = False,
    inputs: flag.Inputs = None,
    label: flag.LabelColumn = None,
    options: flag.OptionColumns = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    model: flag.Model = None,
    embedder: flag.Embedder = None,
    limit: flag.Limit = None,
    seed: flag.Seed = 0,
    concurrency: flag.Concurrency = None,
    max_cost: flag.MaxCost = None,
    max_calls: flag.MaxCalls = None,
    dry_run: flag.DryRun = False,
    delimiter: flag.Delimiter = None,
    no_header: flag.NoHeader = False,
    prompts: flag.Prompts = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    as_json: flag.Json = False,
) -> None:
    """Compare strategies on labelled rows that were not learned."""
    from mentee.files.output import replacing, writing_rows

    refuse_overwriting(output, file, memory)
    refuse_overwriting(html, file, memory)
    with open_learner(context) as learner:
        learner.task.summary()  # A missing memory is reported before a large file is read.
        examples = labelled_sample(open_file(context, learner, needs_label=True), limit, seed)
        scored = [example for example in examples if example.label is not None and not example.is_blank]
        if dry_run:
            estimate = learner.estimate_answering(
                scored, strategies=strategies, k=k, suggestibility=suggestibility
            )
            return say_estimate(estimate, as_json, max_cost, max_calls)
        with (  # Both are opened first, so that a bad name is found before any call.
            writing_rows(output, _ROW_COLUMNS, None) if output else nullcontext(lambda row: None) as write,
            replacing(html) if html else nullcontext() as page,
        ):
            evaluation = learner.evaluate(
                examples, strategies=strategies, k=k, fresh=fresh, suggestibility=suggestibility
            )
            if page:
                from mentee.learner.evaluation_page import evaluation_report
                from mentee.reports.formats import as_html

                page.write(
                    as_html(evaluation_report(f"Task '{task}' on {Path(file).name}", evaluation, scored))
                )
            for strategy, rows in evaluation.rows.items():
                for row in rows:
                    values = (
                        {"strategy": strategy}
                        | vars(row)
                        | {"input_tokens": row.usage.input_tokens, "output_tokens": row.usage.output_tokens}
                    )
                    write({column: values[column] for column in _ROW_COLUMNS})
        if as_json:
            say_json(evaluation.to_dict() | {"usage": asdict(learner.usage)})
        else:
            say(evaluation)
    if failed := [
        row
        for rows in (*evaluation.rows.values(), *evaluation.suggestions)
        for row in rows
        if row.status == "failed"
    ]:
        what = f"{counted(len(failed), 'answer')} missing from the figures (the first: {failed[0].error})"
        partly_done(what, any(row.can_retry for row in failed))
    return None
