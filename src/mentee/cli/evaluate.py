"""`mentee eval` and `compare`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mentee.cli import options as flag
from mentee.cli.exits import BELOW_THRESHOLD, partly_done
from mentee.cli.groups import DescriptionFlags, RunFlags, SampleFlags, TableFlags, TrainingFlags, Without
from mentee.cli.opening import labelled_sample, open_file, open_learner, refuse_overwriting
from mentee.cli.printing import notice, say, say_estimate, say_json, say_result, say_some
from mentee.errors import InputError
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee import Evaluation, Example, Usage
    from mentee.evaluation.gates import Gate
    from mentee.evaluation.options import EvalConfig
    from mentee.learner.learner import Learner
    from mentee.learning.options import LearnOptions
    from mentee.task import Task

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

_Results = Annotated[str, typer.Argument(metavar="FILE", help="Written by eval --output.")]


class _Names(tuple[str, ...]):
    """The default of a repeatable flag, which reads as it would be typed."""

    def __str__(self) -> str:
        return ", ".join(self)


@dataclass(frozen=True)
class EvalFlags:
    """Which strategies are tested, and on what."""

    strategies: Annotated[
        list[str] | None,
        typer.Option(
            "--strategy",
            metavar="S",
            help="A strategy to compare, or all. Repeatable. Default: all, but with an embedded model "
            "zero_shot, no_llm and auto.",
        ),
    ] = None
    k: flag.K = 5
    holdout: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Test on this share of the lessons, such as 0.2.")
    ] = None
    folds: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Test on the lessons, in N parts.")
    ] = None
    curve: Annotated[
        bool,
        typer.Option(
            "--curve", help="Also show accuracy against the number of lessons. Default strategy: no_llm."
        ),
    ] = False
    scorer: Annotated[
        str | None, flag.text_option("--scorer", "FILE.py:FUNCTION", "Scores each (input, truth, answer).")
    ] = None
    judge: Annotated[str | None, flag.text_option("--judge", "TASK", "Another task scores each answer.")] = (
        None
    )

    def with_curve_defaults(self, has_file: bool) -> EvalFlags:
        from mentee.evaluation.splits import DEFAULT_FOLDS

        if not self.curve:
            return self
        folds = self.folds if has_file or self.is_on_lessons else DEFAULT_FOLDS
        return replace(self, strategies=self.strategies or ["no_llm"], folds=folds)

    @property
    def is_on_lessons(self) -> bool:
        """Whether held-out lessons are the test, in place of a file."""
        return self.holdout is not None or self.folds is not None

    def strategy_names(self) -> set[str]:
        """Those that were named. In place of all of them, or of none, stands `auto`."""
        from mentee.prediction.options import ALL, is_all
        from mentee.prediction.strategies import strategy_named
        from mentee.prediction.strategies.classifying import AUTO

        return {(AUTO if is_all(name) else strategy_named(name)).name for name in self.strategies or [ALL]}

    def options(self, seed: int, suggestibility: bool, fresh: bool) -> Any:
        """The keywords of `Learner.evaluate`."""
        from mentee.evaluation.scorers import scorer_named

        scorer = scorer_named(self.scorer) if self.scorer else None
        return vars(self) | {"scorer": scorer, "seed": seed, "suggestibility": suggestibility, "fresh": fresh}


@dataclass(frozen=True)
class ThresholdFlags:
    """The scores below which the command fails."""

    fail_under: Annotated[
        list[float] | None,
        typer.Option(
            min=0,
            max=1,
            callback=flag.not_nan,
            metavar="P",
            help="Exit with 4 if auto, or a --strategy, scores less. Repeat it with each --metric.",
        ),
    ] = None
    metric: Annotated[
        list[str],
        typer.Option(
            metavar="NAME",
            parser=flag.as_typed,
            help="For --fail-under: also macro_f1, micro_f1, kappa, spearman, tpr, tnr, or one label's "
            "recall:LABEL, precision:LABEL or f1:LABEL, and the same of a field. Repeatable.",
        ),
    ] = _Names(["accuracy"])  # type: ignore[assignment]  # noqa: RUF009

    def gates(self) -> list[Gate]:
        """Metrics and bounds are paired in order, and a single bound holds for every metric."""
        from mentee.evaluation.gates import Gate

        bounds: Sequence[float | None] = self.fail_under or [None]
        if len(bounds) == 1 or list(self.metric) == ["accuracy"]:
            return [Gate(metric, bounds[-1]) for metric in self.metric]
        if len(bounds) != len(self.metric):
            raise InputError("Give one --fail-under for each --metric, or a single one for all of them.")
        return list(map(Gate, self.metric, bounds))


def evaluate(
    *,
    file: flag.OptionalFile = None,
    test: EvalFlags,
    threshold: ThresholdFlags,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's result, for 'mentee compare'.")
    ] = None,
    html: flag.Html = None,
    suggestibility: Annotated[
        bool, typer.Option("--suggestibility", help="Also measure how far a wrong critique is obeyed.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Ask again what an earlier eval has asked.")] = False,
    table: Annotated[TableFlags, Without("note")],
    description: DescriptionFlags,
    run: Annotated[RunFlags, Without("batch")],
    snapshot: flag.Snapshot = None,
    sample: SampleFlags,
    as_json: flag.Json = False,
) -> None:
    """Compare strategies on labelled rows that were not learned.

    With --holdout or --folds no test file is needed: a FILE is learned first, and parts of the lessons are
    then held out.
    """
    from mentee.data.output import replacing, writing_rows
    from mentee.evaluation.options import EvalConfig
    from mentee.evaluation.page import evaluation_report
    from mentee.reports.formats import as_html

    test, gates = test.with_curve_defaults(bool(file)), threshold.gates()
    _check_flags(file, test, description, suggestibility)
    refuse_overwriting(output, file, run.memory)
    refuse_overwriting(html, file, run.memory)
    options = test.options(sample.seed, suggestibility, fresh)
    config, learning = EvalConfig.of(**options), _learn_options(test, description)
    learns_first = test.is_on_lessons and bool(file)
    if learns_first and snapshot:
        raise InputError(
            "A snapshot learns nothing.", "With --snapshot, leave out the FILE, or --holdout and --folds."
        )
    with open_learner(run, snapshot=snapshot) as learner:
        task = learner.engine.answering.memory
        if not learns_first:  # A missing memory is reported before a large file is read.
            _check_gates(gates, task.info())
        examples: Sequence[Example] = []
        if file:
            reading = table.reading(description.guide, description.stated_kind)
            examples = labelled_sample(open_file(file, reading, task, needs_label=True), sample)
        if run.dry_run:
            if test.curve:
                notice("With --curve, each row is answered up to four more times, which is not counted here.")
            say_estimate(_estimate(learner, examples, learning, config), as_json, run.max_cost, run.max_calls)
            return
        with (  # Both are opened first, so that a bad name is found before any call.
            writing_rows(output, _ROW_COLUMNS, None) if output else nullcontext(lambda row: None) as write,
            replacing(html) if html else nullcontext() as page,
        ):
            if learns_first:
                _learn_first(learner, examples, learning)
                _check_gates(gates, task.info())
            evaluation = learner.evaluate(None if test.is_on_lessons else examples, **options)
            for row in _rows(evaluation):
                write(row)
            if page:
                tested_on = "its own lessons" if test.is_on_lessons else Path(file or "").name
                page.write(as_html(evaluation_report(f"Task '{run.task}' on {tested_on}", evaluation)))
        say_result(as_json, evaluation.to_dict("shell") | {"usage": learner.usage.to_dict()}, evaluation)
    _judge(evaluation, test.strategy_names(), gates)


def _check_flags(
    file: str | None, test: EvalFlags, description: DescriptionFlags, suggestibility: bool
) -> None:
    is_bad_holdout = test.holdout is not None and (test.folds or not 0 < test.holdout < 1)
    if is_bad_holdout or not (test.is_on_lessons or file):
        raise InputError("Give a test FILE, or one of --holdout SHARE (such as 0.2) and --folds N.")
    if test.is_on_lessons and suggestibility:
        raise InputError("--suggestibility needs a test FILE.", "Leave out --holdout and --folds.")
    if description.is_given and not (test.is_on_lessons and file):
        raise InputError("This learns nothing, so it cannot change the task.", "Do that with 'mentee learn'.")


def _check_gates(gates: Sequence[Gate], task: Task) -> None:
    for gate in gates:
        gate.check_fits(task)


def _learn_options(test: EvalFlags, description: DescriptionFlags) -> Any:
    """How the FILE is learned: without guidance and trials, because each fold makes its own."""
    needs_critiques = not test.strategy_names() <= {"no_llm", "probe", "zero_shot"}
    training = TrainingFlags(max_critiques=None if needs_critiques else 0, trials=0, no_distil=True)
    return description.options(training)


def _learn_first(learner: Learner, examples: Sequence[Example], options: LearnOptions) -> None:
    report = learner.learn(examples, **options)
    notice(
        f"Learned into {learner.memory.location}, so that no critique is paid for twice. "
        f"{str(report).splitlines()[0]}"
    )
    if report.can_retry:
        partly_done(f"learning is unfinished ({next(iter(report.undone)).clause('shell')})", can_retry=True)


def _estimate(
    learner: Learner, examples: Sequence[Example], learning: LearnOptions, config: EvalConfig
) -> Usage:
    from mentee import Example

    def answering(tested: Sequence[Example]) -> Usage:
        compared = learner.session.run(config.for_task(learner.engine.answering.for_estimates())).strategies
        names, k = [each.strategy.name for each in compared], compared[0].k
        return learner.estimate_answering(tested, strategies=names, k=k, suggestibility=config.suggestibility)

    if not (config.holdout or config.folds):
        return answering([example for example in examples if example.label is not None])
    if examples:
        estimate = learner.estimate_learning(examples, **learning)
        if estimate.calls:
            notice(
                "That is for learning the file. Learn it, and then run this again for the price of testing."
            )
            return estimate
    notice("Guidance and auto's trials are also made again for each part, which is not counted here.")
    lessons = learner.engine.answering.memory.lessons()
    held_out = lessons[: round(len(lessons) * (config.holdout or 1))]
    return answering([Example(lesson.input, lesson.label, lesson.options) for lesson in held_out])


def _rows(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    for strategy, rows in evaluation.rows.items():
        for row, example in zip(rows, evaluation.examples, strict=True):
            values = {"strategy": strategy, "question": example.lesson_id} | row.usage.to_dict() | vars(row)
            values["error"] = row.problem and row.problem.render("shell")
            values["probabilities"] = row.probabilities and {
                str(label): probability for label, probability in row.probabilities.items()
            }
            yield {column: values[column] for column in _ROW_COLUMNS}


def _judge(evaluation: Evaluation, strategies: set[str], gates: Sequence[Gate]) -> None:
    answers = (*evaluation.rows.values(), *evaluation.suggestions)
    failed = [row for rows in answers for row in rows if row.status == "failed"]
    if failed:
        first = failed[0].problem and failed[0].problem.clause("shell")
        what = f"{counted(len(failed), 'answer')} missing from the figures (the first: {first})"
        partly_done(what, any(row.can_retry for row in failed))
    assert evaluation.task
    failures = [
        gate.failure(evaluation.task, name, evaluation.strategies[name])
        for name in sorted(strategies)
        for gate in gates
    ]
    for failure in filter(None, failures):
        notice(failure)
    if any(failures):
        raise typer.Exit(BELOW_THRESHOLD)


def compare(before: _Results, after: _Results, as_json: flag.Json = False) -> None:
    """Compare two results of eval, row by row."""
    from mentee.evaluation.compare import compare_files

    comparisons = compare_files(before, after)
    if as_json:
        return say_json({"comparisons": list(map(asdict, comparisons))})
    for comparison in comparisons:
        low, high = (f"{bound * 100:+.0f}" for bound in comparison.interval)
        say(
            f"{comparison.strategy}: {comparison.before:.1%} to {comparison.after:.1%} "
            f"on {counted(comparison.n, 'row')}, "
            f"{comparison.gain * 100:+.1f} [{low}, {high}]. "
            f"{len(comparison.fixed):,} fixed, {len(comparison.broken):,} broken."
        )
        for what, rows in (("broken", comparison.broken), ("fixed", comparison.fixed)):
            changes = (
                f"row {excerpt(row.id)}: {excerpt(row.before)}, now {excerpt(row.after)}" for row in rows
            )
            say_some([f"{what:<7}{change}" for change in changes])
    return None
