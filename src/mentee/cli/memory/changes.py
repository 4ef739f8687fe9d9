"""`mentee memory log` and `undo`."""

from dataclasses import asdict
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.opening import open_task
from mentee.cli.printing import notice, say, say_json
from mentee.util.text import excerpt

_MAX_CONFLICTS_SHOWN = 20


def log(
    limit: Annotated[
        int | None, typer.Option(min=1, max=2**31, metavar="N", help="Only the last N changes.")
    ] = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """List the changes to a task, newest first: who, when and how much."""
    with open_task(memory, task) as opened:
        changes = opened.log(limit=limit)
    authors = [excerpt(change.author or "-", 24) for change in changes]
    width = max(map(len, authors), default=0)
    for change, author in zip(changes, authors, strict=True):
        if as_json:
            say_json(asdict(change))
        else:
            undone = f" (undone by {change.undone_by})" if change.undone_by else ""
            heading = f"{change.number:>4}  {change.at[:19]}Z  {author:<{width}}  {change.kind:<10}"
            say(f"{heading}  {change.summary}{undone}")
    if not changes:
        notice("No change is logged yet.")


def undo(
    change: Annotated[
        int | None,
        typer.Argument(
            metavar="[CHANGE]", min=1, show_default=False, help="Its number in the log. Default: the last."
        ),
    ] = None,
    author: flag.Author = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """Take back a learn, a correction, an import or an edit.

    What it added goes, what it replaced returns, and later changes stay. No model is called.
    """
    with open_task(memory, task) as opened:
        undone = opened.undo(change, author=author)
    if as_json:
        return say_json(asdict(undone))
    say(undone)
    for conflict in undone.conflicts[:_MAX_CONFLICTS_SHOWN]:
        say(f"Conflict: {conflict}")
    if len(undone.conflicts) > _MAX_CONFLICTS_SHOWN:
        say(f"... and {len(undone.conflicts) - _MAX_CONFLICTS_SHOWN:,} more conflicts.")
    return None
