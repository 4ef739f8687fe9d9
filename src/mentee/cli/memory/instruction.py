"""`mentee memory instruction`."""

from dataclasses import asdict
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.opening import open_task
from mentee.cli.printing import notice, say, say_json


def instruction(
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="The new instruction. An empty one removes it.")
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="List every wording, oldest first.")] = False,
    author: flag.Author = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """Show or set the task's instruction."""
    with open_task(memory, task) as opened:
        if text is not None:
            opened.set_instruction(flag.as_typed(text), author=author)
            notice("The instruction is set. 'mentee memory distil' brings the guidance up to date with it.")
        if history:
            for entry in opened.instructions():
                if as_json:
                    say_json(asdict(entry))
                else:
                    made = f"{entry.change:>4}  {entry.at[:19]}Z" if entry.at else " " * 26
                    say(f"{made}  {entry.text or '(none)'}")
        elif as_json:
            say_json({"instruction": opened.info().instruction})
        else:
            say(opened.info().instruction or "The task has no instruction.")
