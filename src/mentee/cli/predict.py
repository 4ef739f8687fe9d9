"""`mentee predict`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.opening import open_file, open_learner, refuse_overwriting, typed_example
from mentee.cli.printing import notice, say, say_estimate, say_json, say_lesson
from mentee.errors import InputError
from mentee.text import counted, excerpt

if TYPE_CHECKING:
    from mentee import Example, Prediction
    from mentee.files.examples import ExampleFile


def predict(
    context: typer.Context,
    file: flag.OptionalFile = None,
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
            metavar="FILE", help="Write your rows with their answers as .csv, .xlsx, .jsonl and so on."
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
    dry_run: flag.DryRun = False,
    delimiter: flag.Delimiter = None,
    no_header: flag.NoHeader = False,
    sheet: flag.Sheet = None,
    prompts: flag.Prompts = None,
    trust_remote_code: flag.TrustRemoteCode = False,
    as_json: flag.Json = False,
) -> None:
    """Label the rows of a file, or one --text.

    If it is stopped, running it again pays only for the rest.
    """
    from mentee.learner.strategies import DEFAULT_STRATEGY, strategy_named

    if bool(file) == bool(text) or (option and file):
        raise InputError("Give either a FILE, or --text with any --option.")
    strategy = strategy_named(strategy or DEFAULT_STRATEGY).name
    refuse_overwriting(output, file, memory)
    unanswered = _Unanswered()
    with open_learner(context) as learner:
        kind = learner.task.summary().task.kind
        rows = _Rows(
            open_file(context, learner, needs_label=False)
            if file
            else typed_example(learner.task, text or [], option),
            limit,
        )
        if kind == "options" and not rows.has_options:
            raise InputError(
                "This task's questions bring their own options. Give --option for each, or name "
                "their columns with --options."
            )
        if dry_run:
            return say_estimate(
                learner.estimate_answering(rows, strategies=[strategy], k=k), as_json, max_cost, max_calls
            )
        with closing(
            learner.predict_many(
                rows,
                strategy=strategy,
                k=k,
                min_confidence=min_confidence,
                target_accuracy=target_accuracy,
                reasons=reasons,
            )
        ) as answers:
            with suppress(_NothingToWrite), _writing(output, rows, reasons) as write:
                for answer in islice(answers, len(rows)):
                    unanswered.count(answer)
                    write(answer)
                    if as_json:
                        say_json(answer.to_dict(explain))
                    elif explain or not output:
                        _say_answer(answer, with_input=bool(file), explain=explain)
                if output and output.exists() and unanswered.rows == len(rows):
                    notice(f"No row was answered, so {output} is left as it was.")
                    raise _NothingToWrite
            next(answers, None)  # Only now, with the output in place, may the journal go.
    return unanswered.report(len(rows))


class _NothingToWrite(Exception):
    pass


class _Rows:
    """The inputs, checked whole when this is made and streamed each time that it is read."""

    def __init__(self, source: ExampleFile | Example, limit: int | None) -> None:
        from mentee import Example

        self.file = None if isinstance(source, Example) else source
        self._source, self._limit = source, limit
        self._count, self.has_options = 0, False
        for example in self:
            self._count += 1
            self.has_options |= bool(example.options)
        if not self._count:
            raise InputError(
                "The file has a header but no rows. If its first row is an example, add --no-header."
            )

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Example]:
        return (example for _, example in self.with_cells())

    def with_cells(self) -> Iterator[tuple[Mapping[str, Any], Example]]:
        from mentee import Example

        if isinstance(self._source, Example):
            return iter([({"input": self._source.input}, self._source)])
        return ((row.cells, example) for row, example in islice(self._source, self._limit))


@contextmanager
def _writing(output: Path | None, rows: _Rows, reasons: bool) -> Iterator[Callable[[Prediction], None]]:
    from mentee.files.output import added_columns, writing_rows
    from mentee.learner.prediction import cell_names

    if output is None:
        yield lambda answer: None
        return
    table = rows.file.table if rows.file else None
    own = table.columns if table else ["input"]
    names = cell_names(reasons)
    added, cells = added_columns(names, own), (cells for cells, _ in rows.with_cells())

    def row_of(answer: Prediction) -> dict[str, Any]:
        return {**next(cells), **dict(zip(added, map(answer.cells.get, names), strict=True))}

    with writing_rows(output, [*own, *added], table) as write:
        yield lambda answer: write(row_of(answer))
    notice(f"Wrote {counted(len(rows), 'row')} to {output}.")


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


class _Unanswered:
    def __init__(self) -> None:
        self._causes: Counter[str] = Counter()
        self._first: dict[str, object] = {}
        self.rows = self._abstained = 0
        self._notices: Counter[str] = Counter()
        self._can_retry = False

    def count(self, answer: Prediction) -> None:
        self._abstained += answer.status == "abstained"
        if answer.notice:
            self._notices[answer.notice.partition(": ")[0]] += 1
        if answer.error:
            self.rows += 1
            self._can_retry |= answer.can_retry
            if answer.error in self._causes or len(self._causes) < 100:
                self._causes[answer.error] += 1
                self._first.setdefault(answer.error, answer.id)

    def report(self, total: int) -> None:
        if self._abstained:
            notice(f"Abstained on {self._abstained:,} of {counted(total, 'row')}, for lack of confidence.")
        for text, times in self._notices.most_common(3):
            notice(f"{text.rstrip('.')} ({counted(times, 'row')}).")
        for cause, times in self._causes.most_common(3):
            notice(
                "No answer for row "
                f"{self._first[cause]}{f' and {times - 1:,} more' if times > 1 else ''}: {cause}."
            )
        if self.rows:
            partly_done(f"no answer for {self.rows:,} of {counted(total, 'row')}", self._can_retry)
