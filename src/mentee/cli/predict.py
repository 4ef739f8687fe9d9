"""`mentee predict`."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.folders import executor_of, shards_of
from mentee.cli.opening import open_file, open_runner, reading_of, refuse_overwriting, typed_example
from mentee.cli.printing import notice, say, say_estimate, say_json, say_lesson
from mentee.errors import InputError
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee import Prediction
    from mentee.learner.options import PredictConfig
    from mentee.learner.output import Labelled, Rows
    from mentee.learner.runner import Runner
    from mentee.parallel.shards import Shard


def predict(
    context: typer.Context,
    file: flag.FileOrFolder = None,
    text: flag.Text = None,
    option: flag.Option = None,
    strategy: flag.Strategy = None,
    k: flag.K = 5,
    min_confidence: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="P", help="Abstain below this confidence, such as 0.9."),
    ] = None,
    target_accuracy: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="P", help="Abstain as needed for answers this accurate."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write your rows with their answers: .csv, .xlsx, .jsonl and so on, or a folder.",
        ),
    ] = None,
    reasons: Annotated[bool, typer.Option("--reasons", help="Add a short reason to each answer.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the lessons, the guidance and the exact prompt.")
    ] = False,
    inputs: flag.Inputs = None,
    options: flag.OptionColumns = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    model: flag.Model = None,
    embedder: flag.Embedder = None,
    limit: flag.Limit = None,
    concurrency: flag.Concurrency = None,
    max_cost: flag.MaxCost = None,
    max_calls: flag.MaxCalls = None,
    batch: flag.Batch = False,
    ray: flag.Ray = None,
    workers: flag.Workers = None,
    dry_run: flag.DryRun = False,
    delimiter: flag.Delimiter = None,
    no_header: flag.NoHeader = False,
    sheet: flag.Sheet = None,
    prompts: flag.Prompts = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    as_json: flag.Json = False,
) -> None:
    """Label the rows of a file or a folder of shards, or one --text.

    If it is stopped, running it again pays only for the rest.
    """
    from mentee.learner.options import PredictConfig
    from mentee.learner.output import label_rows
    from mentee.learner.strategies import DEFAULT_STRATEGY

    if bool(file) == bool(text) or (option and file):
        raise InputError("Give either a FILE, or --text with any --option.")
    how = PredictConfig.of(
        strategy=strategy or DEFAULT_STRATEGY,
        k=k,
        min_confidence=min_confidence,
        target_accuracy=target_accuracy,
        reasons=reasons,
    )
    refuse_overwriting(output, file, memory)
    shards = shards_of(context, "limit", "explain", *(() if dry_run else ("as_json",)))

    def show(answer: Prediction) -> None:
        if as_json:
            say_json(answer.to_dict(explain))
        elif explain or not output:
            _say_answer(answer, with_input=bool(file), explain=explain)

    with open_runner(context) as runner:
        rows = _checked_rows(context, runner, shards)
        if dry_run:
            others = (reading_of(context).open(shard.path, runner.columns(), False) for shard in shards[1:])
            everything = chain(rows, (example for other in others for _, example in other))
            estimate = runner.estimate_answering(everything, [how])
            return say_estimate(estimate, as_json, max_cost, max_calls)
        if shards:
            labelled = _label_folder(context, runner, shards, how, output)
        else:
            labelled = label_rows(rows, runner.predict_many(rows, how), output, reasons, show)
    for remark in labelled.remarks():
        notice(remark)
    if labelled.unanswered:
        partly_done(
            f"no answer for {labelled.unanswered:,} of {counted(labelled.rows, 'row')}", labelled.can_retry
        )
    return None


def _checked_rows(context: typer.Context, runner: Runner, shards: list[Shard]) -> Rows:
    """Of a folder, the first shard's."""
    from mentee.kinds import KINDS
    from mentee.learner.output import Rows

    flags, kind = context.params, runner.engine.memory.info().kind
    if flags["file"]:
        rows = Rows(
            open_file(context, runner.engine.memory, False, shards[0].path if shards else None),
            flags["limit"],
        )
    else:
        rows = Rows(typed_example(runner.engine.memory, flags["text"], flags["option"]))
    if not (rows or shards):
        raise InputError(
            "The file has a header but no rows. If its first row is an example, add --no-header."
        )
    if rows and KINDS[kind].has_options and not rows.has_options:
        raise InputError(
            "This task's questions bring their own options. Give --option for each, or name "
            "their columns with --options."
        )
    return rows


def _label_folder(
    context: typer.Context, runner: Runner, shards: list[Shard], how: PredictConfig, output: Path | None
) -> Labelled:
    from mentee.parallel.predict import FolderLabelling

    if not output or output.resolve().is_relative_to(Path(context.params["file"]).expanduser().resolve()):
        raise InputError("A folder's answers go into another folder, outside it. Name that with --output.")
    with executor_of(context, runner) as executor:
        return FolderLabelling(reading_of(context), how, output.absolute()).run(runner, shards, executor)


def _say_answer(answer: Prediction, with_input: bool, explain: bool) -> None:
    from mentee.example import as_text, label_text

    label = f"({answer.status})" if answer.label is None else label_text(answer.label)
    confidence = "" if answer.confidence is None else f"{answer.confidence:.2f}"
    if with_input:
        say(
            "\t".join(
                [excerpt(answer.id), excerpt(label, 200), confidence, excerpt(as_text(answer.input), 80)]
            )
        )
    else:
        say(label)
    if answer.reason:
        say(f"    {answer.reason}")
    if not explain:
        return None
    if confidence:
        say(f"Confidence: {confidence}")
    say(f"\nLessons used, nearest first:{'' if answer.lessons else ' none'}")
    for lesson in answer.lessons:
        say()
        say_lesson(lesson, indent="  ")
    say("\nGuidance used:" + ("".join(f"\n  - {rule}" for rule in answer.guidance) or " none"))
    if not answer.prompt:
        return say("\nThe model was not asked.\n")
    say("\nPrompt:" + "".join(f"\n[{message['role']}]\n{message['content']}" for message in answer.prompt))
    return say(f"\nReply:\n{answer.reply or ''}\n")
