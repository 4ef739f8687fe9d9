"""The command line. Commands parse, call the library and print.

The library is imported inside each command, never at the top of a file, so that `--help` is instant.
"""

from typing import Annotated

import typer

from mentee.cli import (
    active,
    agent,
    agent_advice,
    agent_score,
    backup,
    compare,
    correct,
    demo,
    evaluate,
    guidance,
    labels,
    learn,
    memory,
    predict,
    serve,
    study,
)
from mentee.cli.exits import run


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
        active.suggest,
        compare.compare,
        serve.serve,
        serve.mcp,
    ):
        app.command()(command)

    care = _group("Look at, edit, forget, copy and check what was learned.")
    app.add_typer(care, name="memory")
    care.command("list")(memory.list_lessons)
    care.command("import")(backup.import_file)
    for subcommand in (
        *(
            memory.show,
            active.suspects,
            memory.search,
            memory.forget,
            guidance.guidance,
            guidance.distil,
            labels.labels,
        ),
        *(backup.export, backup.prompt, backup.backup, backup.check, backup.reembed),
    ):
        care.command()(subcommand)

    questions = _group("Answer questions by searching, with advice that it remembers.")
    app.add_typer(questions, name="agent")
    for action in (agent.ask, agent.run, agent.learn, agent_score.score, agent_advice.advice):
        questions.command()(action)
    questions.command("import")(agent_advice.import_files)

    research = _group("Repeat the study of learning from critiques.")
    app.add_typer(research, name="study")
    for step in (study.data, study.run, study.report):
        research.command()(step)
    return app


def main() -> None:
    run(build())
