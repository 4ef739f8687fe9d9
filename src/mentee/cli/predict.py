"""`mentee predict`."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.groups import RayFlags, RunFlags, TableFlags, Without
from mentee.cli.opening import (
    executor_of,
    not_for_folders,
    open_file,
    open_learner,
    refuse_overwriting,
    shards_of,
    typed_example,
)
from mentee.cli.printing import notice, question_of, say, say_estimate, say_json, say_lesson
from mentee.errors import InputError
from mentee.messages import Message, collecting_notices
from mentee.util.durations import seconds_of
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee import Example, Learner, Prediction
    from mentee.prediction.options import PredictConfig
    from mentee.prediction.output import Labelled, Rows


@dataclass(frozen=True)
class AnswerFlags:
    """How answers are made, and when to abstain."""

    strategy: flag.Strategy = None
    k: flag.K = 5
    min_confidence: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="P", help="Abstain below this confidence, such as 0.9."),
    ] = None
    target_accuracy: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="P", help="Abstain as needed for answers this accurate."),
    ] = None


@dataclass(frozen=True)
class OutputFlags:
    """Where the answers go, and what comes with them."""

    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write your rows with their answers: .csv, .xlsx, .jsonl and so on, or a folder.",
        ),
    ] = None
    reasons: Annotated[bool, typer.Option("--reasons", help="Add a short reason to each answer.")] = False
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Show what decided, the lessons for and against, and the prompt."),
    ] = False


def predict(
    *,
    file: flag.FileOrFolder = None,
    text: flag.Text = None,
    option: flag.Option = None,
    answering: AnswerFlags,
    shown: OutputFlags,
    table: Annotated[TableFlags, Without("label", "note")],
    within: flag.Within = None,
    run: Annotated[RunFlags, Without("critic")],
    snapshot: flag.Snapshot = None,
    limit: flag.Limit = None,
    cluster: RayFlags,
    as_json: flag.Json = False,
) -> None:
    """Label the rows of a file or a folder of shards, or one --text.

    If it is stopped, running it again pays only for the rest.
    """
    began = time.monotonic()
    from mentee.learning.options import remembered_columns
    from mentee.prediction.options import PredictConfig
    from mentee.prediction.output import Rows, label_rows

    if bool(file) == bool(text) or (option and file):
        raise InputError("Give either a FILE, or --text with any --option.")
    how: Any = vars(answering) | {"reasons": shown.reasons, "explain": shown.explain}
    config, seconds = PredictConfig.of(**how), None if within is None else seconds_of(within)
    refuse_overwriting(shown.output, file, run.memory)
    shards = shards_of(file, cluster, run.batch, table.files)
    for_one_file = {
        "--limit": limit,
        "--explain": shown.explain,
        "--json": as_json and not run.dry_run,
        "--within": within,
    }
    for name, value in for_one_file.items():
        if shards and value:
            raise not_for_folders(name)
    reading = table.reading()

    def show(answer: Prediction) -> None:
        if as_json:
            say_json(answer.to_dict(shown.explain, "shell"))
        elif shown.explain or not shown.output:
            _say_answer(answer, with_input=bool(file), explain=shown.explain)

    with collecting_notices() as said, open_learner(run, snapshot=snapshot) as learner:
        task = learner.engine.answering.memory
        info = task.info()
        if file:
            first_path = shards[0].path if shards else file
            rows = Rows(open_file(first_path, reading, task, needs_label=False), limit)
        else:
            rows = Rows(typed_example(task, text or [], option))
        _check_rows(rows, info.kind, may_be_empty=bool(shards))
        if run.dry_run:
            others = (
                reading.open(shard.path, remembered_columns(learner.task), needs_label=False)
                for shard in shards[1:]
            )
            everything = chain(rows, (example for other in others for _, example in other))
            config = replace(config, is_default=config.is_default and not shards)
            _say_ways(learner, everything, config, run, as_json)
            return
        if file and shards:
            from mentee.parallel.predict import FolderLabelling

            labelling = FolderLabelling(reading, config, _output_folder(shown.output, file))
            with executor_of(cluster, learner, run) as executor:
                labelled = labelling.run(learner, shards, executor)
        else:
            left = seconds and max(seconds - (time.monotonic() - began), 0.001)
            answers = learner.predict_many(rows, within=left, **how)
            labelled = label_rows(rows, answers, shown.output, shown.reasons, show, fields=info.fields)
    _report(labelled, said)


def _say_ways(
    learner: Learner, rows: Iterable[Example], config: PredictConfig, run: RunFlags, as_json: bool
) -> None:
    from mentee.student.teaching import Sample
    from mentee.student.ways import ways_of_answering

    engine = learner.engine.answering.for_estimates()
    ways = learner.session.run(ways_of_answering(engine, config, Sample.of(rows)))
    more = {"ways": [way.to_dict() for way in ways]}
    say_estimate(ways[0].usage, as_json, run.max_cost, run.max_calls, more)
    if not as_json:
        say("\n".join(map(str, ways)))


def _report(labelled: Labelled, said: list[Message]) -> None:
    for remark in labelled.remarks(said):
        notice(remark)
    if labelled.unanswered:
        partly_done(
            f"no answer for {labelled.unanswered:,} of {counted(labelled.rows, 'row')}", labelled.can_retry
        )


def _check_rows(rows: Rows, kind: str, may_be_empty: bool) -> None:
    if not (rows or may_be_empty):
        raise InputError(
            "The file has a header but no rows.", "If its first row is an example, add --no-header."
        )
    if rows and kind == "options" and not rows.has_options:
        raise InputError(
            "This task's questions bring their own options.",
            "Give --option for each, or name their columns with --options.",
        )


def _output_folder(output: Path | None, input_folder: str) -> Path:
    if not output or output.resolve().is_relative_to(Path(input_folder).expanduser().resolve()):
        raise InputError("A folder's answers go into another folder, outside it.", "Name that with --output.")
    return output.absolute()


def _say_answer(answer: Prediction, with_input: bool, explain: bool) -> None:
    from mentee.example import as_text, label_text

    label = f"({answer.status})" if answer.label is None else label_text(answer.label)
    confidence = "" if answer.confidence is None else f"{answer.confidence:.2f}"
    if with_input:
        cells = [excerpt(answer.id), excerpt(label, 200), confidence, excerpt(as_text(answer.input), 80)]
        say("\t".join(cells))
    else:
        say(label)
    if answer.reason:
        say(f"    {answer.reason}")
    if not (with_input or explain):
        for rule in answer.rules:
            notice(f"The model was shown your rule: {rule}")
    if explain:
        _say_explanation(answer, confidence)


def _say_explanation(answer: Prediction, confidence: str) -> None:
    if confidence:
        say(f"Confidence: {confidence}")
    if answer.decided_by:
        say(f"Decided by: {answer.decided_by}, at revision {answer.revision}")
    for side, sign in (("for", 1), ("against", -1)) if answer.influences else ():
        pulling = [one for one in answer.influences if sign * one.weight > 0]
        say(f"\nLessons that moved the score most, {side}:{'' if pulling else ' none'}")
        for one in pulling:
            label, text = excerpt(one.lesson.label, 40), excerpt(question_of(one.lesson), 100)
            say(f"  {one.weight:+.2f}  {one.lesson.id}  {label}  {text}")
    if answer.lessons and (len(answer.prompt) > 2 or answer.decided_by == "correction"):
        say("\nLessons used, nearest first:")
        for lesson in answer.lessons:
            say()
            say_lesson(lesson, indent="  ")
    say("\nGuidance used:" + ("".join(f"\n  - {rule}" for rule in answer.guidance) or " none"))
    if not answer.prompt:
        say("\nThe model was not asked.\n")
        return
    say("\nPrompt:" + "".join(f"\n[{message['role']}]\n{message['content']}" for message in answer.prompt))
    say(f"\nReply:\n{answer.reply or ''}\n")
