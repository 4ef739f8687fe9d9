"""`mentee memory export`, `import`, `prompt`, `backup`, `restore`, `check` and `reembed`."""

import sys
from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import FAILED, PARTLY_DONE
from mentee.cli.groups import Only, RunFlags
from mentee.cli.opening import open_learner, refuse_overwriting
from mentee.cli.printing import notice, say, say_json, say_result
from mentee.errors import InputError
from mentee.util.text import counted, json_line


def export(
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
    ] = None,
    guide: Annotated[bool, typer.Option("--guide", help="Only the task's description, as TOML.")] = False,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.AnyTask = None,
) -> None:
    """Write out everything as JSON Lines, or a task as a guide."""
    from mentee import Memory
    from mentee.data.output import replacing
    from mentee.memory.transfer.rescue import PartlyRescued

    refuse_overwriting(output, memory)
    damage = None
    with (
        Memory(memory) as opened,
        closing(opened.export(task)) as records,
        replacing(output) if output else nullcontext(sys.stdout) as stream,
    ):
        lines = (json_line(record) + "\n" for record in records)
        try:
            stream.writelines([opened.task(task or "default").export_guide()] if guide else lines)
        except PartlyRescued as error:  # What was rescued is kept.
            damage = error
    if damage:
        notice(f"Partly done: {damage}")
        raise typer.Exit(PARTLY_DONE)


def import_file(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="From 'mentee memory export'; - reads standard input.")
    ],
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: Annotated[
        str | None, flag.text_option("--task", "NAME", "Give the export's one task this name.")
    ] = None,
    override: Annotated[
        bool, typer.Option("--override", help="Also bring back what was forgotten here.")
    ] = False,
    as_json: flag.Json = False,
) -> None:
    """Add an export to a memory: all of it, or nothing."""
    from mentee import Memory
    from mentee.data.tables.json_table import JsonTable
    from mentee.data.tables.source import Source
    from mentee.memory.teaching import describe_outcomes

    table = JsonTable(Source(file), unwrap=False)
    with Memory(memory) as opened:
        outcomes = opened.import_records((row.cells for row in table.rows()), task, override=override)
    say_result(as_json, {"lessons": outcomes}, f"Lessons: {describe_outcomes(outcomes)}.")


def prompt(
    *,
    k: Annotated[
        int,
        typer.Option("--k", min=0, max=1000, metavar="N", help="Lessons to include, spread over the labels."),
    ] = 5,
    run: Annotated[RunFlags, Only("memory", "task", "prompts")],
    as_json: Annotated[bool, typer.Option("--json", help="Print chat messages.")] = False,
) -> None:
    """Print what was learned as a prompt, to use elsewhere.

    Put your own text in place of {input}.
    """
    with open_learner(run, expects_calls=False) as learner:
        messages = learner.export_prompt(k=k)
    say_result(as_json, {"messages": messages}, "\n\n".join(message["content"] for message in messages))


def backup(
    target: Annotated[
        str, typer.Argument(metavar="PATH|URL", help="Where the copy goes. It is a memory itself.")
    ],
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    as_json: flag.Json = False,
) -> None:
    """Copy the whole memory to a file or to PostgreSQL. It may be in use meanwhile."""
    from mentee import Memory

    with Memory(memory) as opened:
        copy = opened.backup(target)
    say_result(as_json, {"memory": copy}, f"Copied {opened.location} to {copy}.")


def restore(
    backup: Annotated[
        str, typer.Argument(metavar="BACKUP", help="A file or URL from 'mentee memory backup'.")
    ],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    override: Annotated[
        bool, typer.Option("--override", help="Also take back later forgetting and masks.")
    ] = False,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    as_json: flag.Json = False,
) -> None:
    """Put a backup in the memory's place, and keep what was there beside it.

    It refuses a damaged backup, and a memory that is in use.
    """
    from mentee import Memory

    if not yes:
        _confirm_restoring(backup, memory)
    restored = Memory.restore(backup, memory, override=override)
    if as_json:
        return say_json(asdict(restored))
    say(f"Restored {restored.location} from the backup.")
    if restored.left_forgotten:
        say(
            f"Left out {counted(restored.left_forgotten, 'lesson')} that had been forgotten since the backup."
        )
    if restored.replaced:
        say(f"What it held is now {restored.replaced}. Forgetting does not reach that, so delete it soon.")
    return None


def _confirm_restoring(backup: str, memory: str) -> None:
    from mentee.memory.db.locations import database_at
    from mentee.memory.transfer.restore import check

    with closing(database_at(backup)) as source, closing(database_at(memory)) as target:
        check(source, target)
    question = f"This replaces all of {target.name} with {source.name}."
    if not sys.stdin.isatty():
        raise InputError(f"{question} To go ahead, add --yes.")
    if not typer.confirm(f"{question} Go ahead?", err=True):
        raise InputError("Nothing was changed.")


def check(memory: flag.MemoryPath = flag.DEFAULT_MEMORY, as_json: flag.Json = False) -> None:
    """Check the memory and everything in it."""
    from mentee import Memory

    with Memory(memory) as opened:
        problems = opened.check()
    say_result(as_json, {"problems": problems}, "\n".join(problems[:50]) or f"{opened.location} is sound.")
    if problems:
        notice(
            f"{opened.location} is damaged: {counted(len(problems), 'problem')}. Restore a backup with "
            "'mentee memory restore BACKUP', or rescue what can still be read with 'mentee memory export'."
        )
        raise typer.Exit(FAILED)


def reembed(
    *,
    run: Annotated[
        RunFlags,
        Only("embedder", "memory", "task", "concurrency", "max_cost", "max_calls", "trust_remote_code"),
    ],
    as_json: flag.Json = False,
) -> None:
    """Embed a task's lessons again, with another --embedder."""
    with open_learner(run) as learner:
        learner.reembed()
        summary = learner.task.summary()
    used = summary.task.settings.embedder
    text = f"Embedded {counted(summary.lessons, 'lesson')} with {used}."
    say_result(as_json, {"lessons": summary.lessons, "embedder": used}, text)
