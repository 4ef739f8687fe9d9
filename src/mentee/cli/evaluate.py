"""`mentee eval`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mentee.cli import options as flag
from mentee.cli.exits import BELOW_THRESHOLD, partly_done
from mentee.cli.opening import labelled_sample, open_file, open_learner, refuse_overwriting
from mentee.cli.printing import notice, say, say_estimate, say_json
from mentee.errors import InputError
from mentee.util.text import counted

if TYPE_CHECKING:
    from mentee import Evaluation, Example, Learner, Usage

_ROW_COLUMNS = (
    "strategy",
    "id",
    "question",
    "truth",
    "label",
    "status",
    "confidence",
    "probabilities",
    "error",
    "input_tokens",
    "output_tokens",
)
_METRICS = {
    "labels": ["macro_f1"],
    "scale": ["macro_f1", "kappa", "spearman"],
    "tags": ["micro_f1", "macro_f1"],
}


def evaluate(
    context: typer.Context,
    file: flag.OptionalFile = None,
    strategies: Annotated[
        list[str] | None,
        typer.Option(
            "--strategy", metavar="S", help="A strategy to compare. Repeatable. Default: all seven."
        ),
    ] = None,
    k: flag.K = 5,
    holdout: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Test on this share of the lessons, such as 0.2.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Test on all the lessons, in N parts.")
    ] = None,
    fail_under: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="P", help="Exit with 4 if auto, or a --strategy, scores less."),
    ] = None,
    metric: Annotated[
        str,
        typer.Option(metavar="NAME", help="For --fail-under: also macro_f1, micro_f1, kappa or spearman."),
    ] = "accuracy",
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's result, for 'mentee compare'.")
    ] = None,
    html: flag.Html = None,
    suggestibility: Annotated[
        bool, typer.Option("--suggestibility", help="Also measure how far a wrong critique is obeyed.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ask again what an earlier eval has asked.")] = False,
    inputs: flag.Inputs = None,
    label: flag.LabelColumns = None,
    options: flag.OptionColumns = None,
    instruction: flag.Instruction = None,
    guide: flag.Guide = None,
    kind: flag.Kind = None,
    mask: flag.Mask = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    model: flag.Model = None,
    critic: flag.Critic = None,
    embedder: flag.Embedder = None,
    limit: flag.Limit = None,
    seed: flag.Seed = 0,
    concurrency: flag.Concurrency = None,
    max_cost: flag.MaxCost = None,
    max_calls: flag.MaxCalls = None,
    dry_run: flag.DryRun = False,
    delimiter: flag.Delimiter = None,
    no_header: flag.NoHeader = False,
    sheet: flag.Sheet = None,
    prompts: flag.Prompts = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    as_json: flag.Json = False,
) -> None:
    """Compare strategies on labelled rows that were not learned.

    With --holdout or --folds no test file is needed: a FILE is learned first, and parts of the lessons are
    then held out.
    """
    from mentee.files.output import replacing, writing_rows

    is_folded = _check_flags(context.params)
    refuse_overwriting(output, file, memory)
    refuse_overwriting(html, file, memory)
    how: dict[str, Any] = dict(  # noqa: C408
        instruction=instruction, guide=guide, kind=kind, mask=mask or (), distil=False, trials=0
    )
    how["max_critiques"] = 0 if _names(strategies) <= {"no_llm", "zero_shot"} else None
    with open_learner(context) as learner:
        if not (is_folded and file):  # A missing memory is reported before a large file is read.
            _check_metric(metric, learner.task.info().kind)
        examples = (
            labelled_sample(open_file(context, learner.task, needs_label=True), limit, seed) if file else []
        )
        if dry_run:
            return say_estimate(
                _estimate(learner, examples, how, context.params), as_json, max_cost, max_calls
            )
        with (  # Both are opened first, so that a bad name is found before any call.
            writing_rows(output, _ROW_COLUMNS, None) if output else nullcontext(lambda row: None) as write,
            replacing(html) if html else nullcontext() as page,
        ):
            if is_folded and file:
                _learn_first(learner, examples, how, metric)
            evaluation = learner.evaluate(
                None if is_folded else examples,
                strategies=strategies,
                k=k,
                holdout=holdout,
                folds=folds,
                seed=seed,
                fresh=fresh,
                suggestibility=suggestibility,
            )
            for row in _rows(evaluation):
                write(row)
            if page:
                page.write(
                    _page(
                        f"Task '{task}' on {'its own lessons' if is_folded else Path(file or '').name}",
                        evaluation,
                    )
                )
        if as_json:
            say_json(evaluation.to_dict() | {"usage": learner.usage.to_dict()})
        else:
            say(evaluation)
    return _judge(evaluation, _names(strategies) if strategies else {"auto"}, metric, fail_under)


def _names(strategies: Sequence[str] | None) -> set[str]:
    from mentee.learner.strategies import STRATEGIES, strategy_named

    return {one.name for one in (map(strategy_named, strategies) if strategies else STRATEGIES)}


def _check_flags(flags: dict[str, Any]) -> bool:
    """Whether the lessons themselves are the test."""
    holdout, folds = flags["holdout"], flags["folds"]
    is_folded = holdout is not None or folds is not None
    if (holdout is not None and (folds or not 0 < holdout < 1)) or not (is_folded or flags["file"]):
        raise InputError("Give a test FILE, or one of --holdout SHARE (such as 0.2) and --folds N.")
    if is_folded and flags["suggestibility"]:
        raise InputError("--suggestibility needs a test FILE. Leave out --holdout and --folds.")
    if not (is_folded and flags["file"]) and any(
        flags[name] for name in ("instruction", "guide", "kind", "mask")
    ):
        raise InputError("This learns nothing, so it cannot change the task. Do that with 'mentee learn'.")
    return is_folded


def _check_metric(metric: str, kind: str) -> None:
    if metric not in (known := ["accuracy", *_METRICS.get(kind, ())]):
        raise InputError(
            f"A task of {kind} has no figure '{metric}'. Choose --metric from: {', '.join(known)}."
        )


def _learn_first(learner: Learner, examples: Sequence[Example], how: dict[str, Any], metric: str) -> None:
    report = learner.learn(examples, **how)
    notice(
        f"Learned into {learner.memory.location}, so that no critique is paid for twice. "
        f"{str(report).splitlines()[0]}"
    )
    if report.can_retry:
        partly_done(f"learning is unfinished ({next(iter(report.problems))})", can_retry=True)
    _check_metric(metric, learner.task.info().kind)


def _estimate(
    learner: Learner, examples: Sequence[Example], how: dict[str, Any], flags: dict[str, Any]
) -> Usage:
    from mentee import Example

    asked = {name: flags[name] for name in ("strategies", "k", "suggestibility")}
    if not (flags["holdout"] or flags["folds"]):
        return learner.estimate_answering([one for one in examples if one.label is not None], **asked)
    if examples and (learning := learner.estimate_learning(examples, **how)).calls:
        notice("That is for learning the file. Learn it, and then run this again for the price of testing.")
        return learning
    notice("Guidance and auto's trials are also made again for each part, which is not counted here.")
    lessons = [Example(one.input, one.label, one.options) for one in learner.task.lessons()]
    return learner.estimate_answering(lessons[: round(len(lessons) * (flags["holdout"] or 1))], **asked)


def _rows(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    for strategy, rows in evaluation.rows.items():
        for row, example in zip(rows, evaluation.examples, strict=True):
            values = {"strategy": strategy, "question": example.lesson_id} | row.usage.to_dict() | vars(row)
            values["probabilities"] = row.probabilities and {
                str(it): p for it, p in row.probabilities.items()
            }
            yield {column: values[column] for column in _ROW_COLUMNS}


def _page(title: str, evaluation: Evaluation) -> str:
    from mentee.learner.evaluation.page import evaluation_report
    from mentee.reports.formats import as_html

    return as_html(evaluation_report(title, evaluation))


def _judge(evaluation: Evaluation, strategies: set[str], metric: str, least: float | None) -> None:
    answers = (*evaluation.rows.values(), *evaluation.suggestions)
    if failed := [row for rows in answers for row in rows if row.status == "failed"]:
        what = f"{counted(len(failed), 'answer')} missing from the figures (the first: {failed[0].error})"
        partly_done(what, any(row.can_retry for row in failed))
    scores = evaluation.to_dict()["strategies"]
    for name in sorted(strategies):
        if least is not None and (figure := scores[name][metric] or 0) < least:
            notice(
                f"Below the threshold: the {metric} of {name} is {figure:.3f}, and --fail-under asks for "
                f"{least:g}."
            )
            raise typer.Exit(BELOW_THRESHOLD)
