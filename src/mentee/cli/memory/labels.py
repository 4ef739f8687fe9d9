"""`mentee memory labels`."""

from dataclasses import asdict
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.opening import open_task
from mentee.cli.printing import say, say_json
from mentee.errors import InputError

_Pair = tuple[str, str] | None


def labels(
    describe: Annotated[
        _Pair, typer.Option(metavar="LABEL TEXT", help="Say what a label means. A new one is added.")
    ] = None,
    rename: Annotated[
        _Pair, typer.Option(metavar="OLD NEW", help="Rename a label. Old files still mean it.")
    ] = None,
    merge: Annotated[
        _Pair, typer.Option(metavar="LABEL INTO", help="Give one label's lessons to another.")
    ] = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """List, describe, rename or merge labels."""
    with open_task(memory, task) as opened:
        editor = opened.labels
        asked = [
            (change, pair)
            for change, pair in ((editor.describe, describe), (editor.rename, rename), (editor.merge, merge))
            if pair
        ]
        if len(asked) > 1:
            raise InputError("Give one of --describe, --rename and --merge at a time.")
        for change, pair in asked:
            change(*map(flag.as_typed, pair))
        summary = opened.summary()
    for label in summary.task.labels:
        lessons = summary.lessons_by_label[label.value]
        if as_json:
            say_json(asdict(label) | {"lessons": lessons})
        else:
            formerly = (
                f" (formerly {', '.join(map(str, label.former_values))})" if label.former_values else ""
            )
            description = f": {label.description}" if label.description else ""
            say(f"{lessons:>7,}  {label.name}{formerly}{description}")
