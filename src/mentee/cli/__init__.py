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
from mentee.cli.exits import run
from mentee.cli.groups import Command, with_flag_groups
from mentee.cli.help import GroupedHelp
from mentee.cli.memory import backup, guidance, history, labels, lessons

# The commands that are not called as their functions are.
_NAMES: dict[Command, str] = {
    evaluate.evaluate: "eval",
    lessons.list_lessons: "list",
    backup.import_file: "import",
    advice.import_files: "import",
}


def _group(summary: str, *commands: Command) -> typer.Typer:
    group = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for command in commands:
        group.command(_NAMES.get(command), cls=GroupedHelp)(with_flag_groups(command))
    return group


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
        "Teach a frozen language model your task from labelled examples and corrections.\n\n"
        "New here? Try: mentee demo",
        demo.demo,
        learn.learn,
        evaluate.evaluate,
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
    )
    memory = _group(
        "Look at, edit, undo, freeze, forget and copy what was learned.",
        lessons.list_lessons,
        backup.import_file,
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
    )
    agent = _group(
        "Answer questions from documents or a database, and remember what worked.",
        answer.ask,
        advice.correct,
        answer.run,
        answer.learn,
        score.score,
        advice.advice,
        advice.import_files,
    )
    studies = _group("Repeat the study of learning from critiques.", study.data, study.run, study.report)
    for name, group in {"memory": memory, "agent": agent, "study": studies}.items():
        app.add_typer(group, name=name)
    app.callback()(_options)
    return app


def main() -> None:
    run(build())
