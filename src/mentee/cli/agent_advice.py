"""`mentee agent advice` and `import`."""

from dataclasses import asdict
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.agent import Advisor, open_agent
from mentee.cli.printing import say, say_json
from mentee.errors import InputError
from mentee.util.text import excerpt


def advice(
    context: typer.Context,
    edit: Annotated[str | None, typer.Option(metavar="ID", help="Reword this advice as --to says.")] = None,
    to: Annotated[str | None, flag.text_option("--to", "TEXT", "The new wording.")] = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "advice",
    as_json: flag.Json = False,
) -> None:
    """List or edit what the advisor remembers.

    'mentee memory' searches, exports and forgets it, with --task advice.
    """
    if (edit is None) != (to is None):
        raise InputError("--edit and --to go together.")
    with open_agent(context) as agent:
        shown = agent.advice() if edit is None else [agent.edit_advice(edit, to or "")]
    for one in shown:
        if as_json:
            say_json(
                {"id": one.id, "analysis": one.analysis, "advice": one.text, "retired": one.is_retired}
                | asdict(one.details)
            )
        else:
            details = one.details
            say(
                f"{one.id}  {details.origin}; helped {details.helped}, hurt "
                f"{details.hurt}{'; retired' * one.is_retired}"
            )
            say(f"  When:   {excerpt(one.analysis, 400)}\n  Advice: {excerpt(one.text, 600)}")


def import_files(
    context: typer.Context,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="advisory_memory.json, or the logs of advice and reflections."
        ),
    ],
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "advice",
    model: flag.Model = None,
    advisor: Advisor = None,
    embedder: flag.Embedder = None,
    concurrency: flag.Concurrency = None,
    max_cost: flag.MaxCost = None,
    max_calls: flag.MaxCalls = None,
    as_json: flag.Json = False,
) -> None:
    """Add advice from SARA's files.

    A log holds no analyses, so each piece of advice in one costs a call.
    """
    with open_agent(context) as agent:
        counts = agent.import_sara(*files)
        say_json(counts) if as_json else say(
            "\n".join(f"{count:>7,} {what}" for what, count in counts.items())
        )
