"""The command line. Commands parse, call the library and print.

The library is imported inside each command, never at the top of a file, so that `--help` is instant.
"""

from typing import Annotated

import typer

from mentee.cli import (
    correct,
    demo,
    discover,
    evaluate,
    improve,
    label,
    learn,
    predict,
    report,
    serve,
    student,
    study,
    suggest,
)
from mentee.cli.agent import advice, answer, score
from mentee.cli.agent import advice as agent_correct
from mentee.cli.exits import run
from mentee.cli.memory import backup, guidance, history, labels, lessons


def _group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"mentee {version('mentee')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


def build() -> typer.Typer:
    app = _group(
        "Teach a frozen language model your task from labelled examples and corrections.\n\nNew "
        "here? Try: mentee demo"
    )
    app.callback()(_options)
    app.command()(demo.demo)
    app.command()(learn.learn)
    app.command("eval")(evaluate.evaluate)
    for command in (
        predict.predict,
        correct.correct,
        discover.discover,
        suggest.suggest,
        label.label,
        improve.improve,
        student.student,
        evaluate.compare,
        serve.serve,
        report.report,
        serve.mcp,
    ):
        app.command()(command)

    app.add_typer(_memory_commands(), name="memory")
    app.add_typer(_agent_commands(), name="agent")
    app.add_typer(_study_commands(), name="study")
    return app


def _memory_commands() -> typer.Typer:
    group = _group("Look at, edit, undo, freeze, forget and copy what was learned.")
    group.command("list")(lessons.list_lessons)
    group.command("import")(backup.import_file)
    for command in (
        lessons.show,
        suggest.suspects,
        lessons.disputes,
        lessons.search,
        lessons.forget,
        guidance.guidance,
        guidance.distil,
        guidance.conflicts,
        guidance.instruction,
        labels.labels,
        history.log,
        history.undo,
        history.snapshot,
        backup.export,
        backup.prompt,
        backup.backup,
        backup.restore,
        backup.check,
        backup.reembed,
    ):
        group.command()(command)
    return group


def _agent_commands() -> typer.Typer:
    group = _group("Answer questions by searching, with advice that it remembers.")
    for command in (answer.ask, agent_correct.correct, answer.run, answer.learn, score.score, advice.advice):
        group.command()(command)
    group.command("import")(advice.import_files)
    return group


def _study_commands() -> typer.Typer:
    group = _group("Repeat the study of learning from critiques.")
    for command in (study.data, study.run, study.report):
        group.command()(command)
    return group


def main() -> None:
    run(build())
