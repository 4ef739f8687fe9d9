"""`mentee memory log`, `undo` and `snapshot`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import BELOW_THRESHOLD
from mentee.cli.groups import RunFlags, TableFlags, Without
from mentee.cli.opening import open_file, open_learner, open_task
from mentee.cli.printing import line_of, notice, question_of, say, say_json, say_result, say_some
from mentee.errors import InputError
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee.evaluation.snapshot_check import SnapshotReport
    from mentee.memory.history.log import Change
    from mentee.memory.snapshots.editor import Difference, SnapshotEditor
    from mentee.memory.snapshots.store import Snapshot

_MAX_CONFLICTS_SHOWN = 20


def log(
    limit: Annotated[
        int | None, typer.Option(min=1, max=2**31, metavar="N", help="Only the last N changes.")
    ] = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """List the changes to a task, newest first: who, when and what, and where each snapshot was made."""
    with open_task(memory, task) as opened:
        changes = opened.log(limit=limit)
    authors = [excerpt(change.author or "-", 24) for change in changes]
    width = max(map(len, authors), default=0)
    for change, author in zip(changes, authors, strict=True):
        if as_json:
            say_json(asdict(change))
        else:
            for name in change.snapshots[::-1]:
                say(f"      -- snapshot '{name}' --")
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
    revision: flag.Revision = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """Take back a learn, a correction, an import, an edit, a revert or an undo.

    The task is then as if that change had never been made. Later changes stay, and no model is called.
    """
    with open_task(memory, task) as opened, opened.as_of(revision):
        undone = opened.undo(change, author=author)
    if as_json:
        return say_json(asdict(undone))
    say(undone)
    for conflict in undone.conflicts[:_MAX_CONFLICTS_SHOWN]:
        say(conflict)
    if len(undone.conflicts) > _MAX_CONFLICTS_SHOWN:
        say(f"... and {len(undone.conflicts) - _MAX_CONFLICTS_SHOWN:,} more.")
    return None


def snapshot(
    *,
    name: Annotated[
        str | None, flag.text_argument("[NAME]", "The new snapshot. Without it, they are listed.")
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Make it only if it is no worse than the latest on these test rows."
        ),
    ] = None,
    strategy: flag.Strategy = None,
    k: flag.K = 5,
    compare: Annotated[
        str | None, flag.text_option("--compare", "OLD", "Show what has changed from OLD to NAME, or to now.")
    ] = None,
    make_latest: Annotated[bool, typer.Option("--make-latest", help="Make NAME the latest again.")] = False,
    revert: Annotated[bool, typer.Option("--revert", help="Put the task back as it was in NAME.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete NAME.")] = False,
    table: Annotated[TableFlags, Without("note")],
    run: Annotated[RunFlags, Without("critic", "batch", "dry_run")],
    as_json: flag.Json = False,
) -> None:
    """Freeze a task under a name, or list, compare, revert to or delete its snapshots.

    predict, eval, serve and mcp answer from one with --snapshot. If --check fails, the exit code is 4.
    """
    if "" in (check, compare):  # As an unset variable gives it.
        raise InputError("--check needs a file, and --compare a snapshot's name. Neither can be empty.")
    if sum(map(bool, (check, compare, make_latest, revert, delete))) > 1 or (
        name is None and (check or make_latest or revert or delete)
    ):
        raise InputError(
            "Give a NAME, and at most one of --check, --compare, --make-latest, --revert and --delete."
        )
    if strategy and not check:
        raise InputError("--strategy is for --check. A snapshot itself can answer with any strategy.")
    if name is not None and not (compare or make_latest or revert or delete):
        with open_learner(run, expects_calls=bool(check)) as learner:
            examples = (
                open_file(check, table.reading(), learner.task, needs_label=True).read() if check else None
            )
            report = learner.snapshot(name, check=examples, strategy=strategy or "auto", k=k)
        return _say_report(name, report, as_json)
    with open_task(run.memory, run.task) as task:
        if compare:
            return _say_difference(task.snapshots.compare(compare, name), as_json)
        if name and revert:
            return _say_revert(task.snapshots.revert(name), as_json)
        if name and make_latest:
            task.snapshots.make_latest(name)
        if name and delete:
            task.snapshots.delete(name)
        return _say_list(task.snapshots, as_json)


def _say_report(name: str, report: SnapshotReport, as_json: bool) -> None:
    from mentee.example import as_text

    if as_json:
        say_json(report.to_dict())
    elif report.check:
        say(report.check)
        say_some(
            [
                f"broken row {excerpt(row.id)}: {excerpt(row.before)}, now {excerpt(row.after)}: "
                + excerpt(as_text(row.input))
                for row in report.check.broken
            ]
        )
    if report.snapshot is None:
        notice(f"The snapshot '{name}' was not made, because the task is worse than its latest snapshot.")
        raise typer.Exit(BELOW_THRESHOLD)
    if not as_json:
        say(f"Made the snapshot '{name}' ({_size_of(report.snapshot)}). It is the latest.")


def _say_revert(change: Change | None, as_json: bool) -> None:
    if as_json:
        say_json({"change": change and asdict(change)})
    elif change:
        say(f"Change {change.number}: {change.summary}.")
        notice(f"'mentee memory undo {change.number}' takes this back.")
    else:
        say("The task's lessons, labels, instruction and written rules are as the snapshot has them.")


def _size_of(snapshot: Snapshot) -> str:
    return f"{counted(snapshot.lessons, 'lesson')}, {counted(snapshot.rules, 'rule')}"


def _say_list(editor: SnapshotEditor, as_json: bool) -> None:
    snapshots = editor.list()
    width = max((len(found.name) for found in snapshots), default=0)
    for found in snapshots:
        line = f"{found.name:<{width}}  {found.at[:19]}Z  {_size_of(found)}"
        say_result(as_json, asdict(found), f"{line}  (latest)" if found.is_latest else line)
    if not snapshots:
        notice("The task has no snapshots. 'mentee memory snapshot NAME' makes one.")


def _say_difference(difference: Difference, as_json: bool) -> None:
    if as_json:
        return say_json(difference.to_dict())
    added, removed, relabelled = difference.added, difference.removed, difference.relabelled
    say(f"Lessons: {len(added):,} added, {len(removed):,} removed, {len(relabelled):,} relabelled.")
    for sign, lessons in (("+", added), ("-", removed)):
        say_some([f"{sign} {line_of(lesson, 60)}" for lesson in lessons])
    say_some(
        [
            f"~ {new.id}  {excerpt(old.label, 40)}, now {excerpt(new.label, 40)}  {excerpt(question_of(new))}"
            for old, new in relabelled
        ]
    )
    if difference.instruction:
        old, new = (excerpt(text or "(none)", 300) for text in difference.instruction)
        say(f"Instruction:\n  - {old}\n  + {new}")
    if difference.labels_changed:
        say(f"Labels that differ: {excerpt(', '.join(map(str, difference.labels_changed)), 300)}")
    rules = [f"  - {rule}" for rule in difference.rules_removed]
    rules += [f"  + {rule}" for rule in difference.rules_added]
    if rules:
        say("\n".join(["Rules:", *rules]))
    return None
