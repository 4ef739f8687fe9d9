"""`mentee agent advice`, `import` and `correct`."""

from dataclasses import asdict
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.agent.opening import AgentFlags, open_agent
from mentee.cli.groups import Only
from mentee.cli.printing import say, say_json, say_lesson, say_result
from mentee.errors import InputError
from mentee.util.text import excerpt


def advice(
    *,
    edit: Annotated[str | None, typer.Option(metavar="ID", help="Reword this advice as --to says.")] = None,
    to: Annotated[str | None, flag.text_option("--to", "TEXT", "The new wording.")] = None,
    flags: Annotated[AgentFlags, Only("memory", "task")],
    as_json: flag.Json = False,
) -> None:
    """List or edit what the advisor remembers.

    'mentee memory' searches, exports and forgets it, with --task advice.
    """
    if (edit is None) != (to is None):
        raise InputError("--edit and --to go together.")
    with open_agent(flags, expects_calls=False) as agent:
        shown = agent.advice() if edit is None else [agent.edit_advice(edit, to or "")]
    for entry in shown:
        details, retired = entry.details, "; retired" if entry.is_retired else ""
        if as_json:
            own = {"id": entry.id, "analysis": entry.analysis, "advice": entry.text}
            say_json(own | {"retired": entry.is_retired} | asdict(details))
        else:
            say(f"{entry.id}  {details.origin}; helped {details.helped}, hurt {details.hurt}{retired}")
            say(f"  When:   {excerpt(entry.analysis, 400)}\n  Advice: {excerpt(entry.text, 600)}")


def import_files(
    *,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="advisory_memory.json, or the logs of advice and reflections."
        ),
    ],
    flags: Annotated[
        AgentFlags,
        Only("memory", "task", "model", "advisor", "embedder", "concurrency", "max_cost", "max_calls"),
    ],
    as_json: flag.Json = False,
) -> None:
    """Add advice from SARA's files.

    A log holds no analyses, so each piece of advice in one costs a call.
    """
    with open_agent(flags) as agent:
        counts = agent.import_sara(*files)
        say_result(as_json, counts, "\n".join(f"{count:>7,} {outcome}" for outcome, count in counts.items()))


def correct(
    *,
    question: Annotated[str, flag.text_argument("QUESTION", "The question that was answered wrongly.")],
    to: Annotated[str | None, flag.text_option("--to", "ANSWER", "The right answer.")] = None,
    steps: Annotated[
        list[str] | None,
        typer.Option(
            "--step", metavar="'TOOL: ARGUMENT'", help="A step to the answer, to run and keep. Repeatable."
        ),
    ] = None,
    note: Annotated[
        str | None, flag.text_option("--note", "TEXT", "Why. It is shown with the answer.")
    ] = None,
    author: Annotated[
        str | None, flag.text_option("--author", "NAME", "Kept in the correction's history.")
    ] = None,
    metadata: flag.Metadata = None,
    mask: flag.Mask = None,
    flags: Annotated[AgentFlags, Only("docs", "database", "memory", "task", "embedder", "trust_remote_code")],
    as_json: flag.Json = False,
) -> None:
    """Give a question its right answer, or the steps to it.

    It is saved at once, with no call. 'mentee memory' lists, exports and forgets it, with --task advice.
    """
    with open_agent(flags, expects_calls=False) as agent:
        lesson = agent.correct(
            question,
            to,
            steps=steps or (),
            note=note,
            author=author,
            metadata=flag.pairs(metadata),
            mask=mask or (),
        )
    if as_json:
        say_json(lesson.to_dict())
    else:
        say_lesson(lesson)
