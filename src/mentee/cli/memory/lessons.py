"""`mentee memory show`, `list`, `disputes`, `search` and `forget`."""

from __future__ import annotations

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.groups import Only, RunFlags
from mentee.cli.opening import open_learner, open_task
from mentee.cli.printing import (
    describe_fields,
    line_of,
    notice,
    say,
    say_guidance,
    say_json,
    say_lesson,
    say_lessons,
    say_result,
)
from mentee.errors import InputError
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee.memory.forgetting.forget import Forgotten
    from mentee.memory.memory import TaskMemory

_MAX_LABELS_SHOWN = 30


def show(
    lesson: Annotated[str | None, flag.text_argument("[ID]", "A lesson, by its id or yours.")] = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: Annotated[
        str | None,
        flag.text_option("--task", "NAME", "The task. Default: 'default', or else a list of tasks."),
    ] = None,
    as_json: flag.Json = False,
) -> None:
    """Show a task, or one lesson with its history."""
    from mentee import Memory

    with Memory(memory) as opened:
        names = opened.tasks()
        if task is None and lesson is None and names and "default" not in names:
            counts = {name: opened.task(name).summary().lessons for name in names}
            lines = [f"  {name}: {counted(n, 'lesson')}" for name, n in counts.items()]
            listing = "\n".join(["Tasks (choose one with --task):", *lines])
            return say_result(as_json, {"tasks": names, "lessons_by_task": counts}, listing)
        chosen = opened.task(task or "default")
        return _show_lesson(chosen, lesson, as_json) if lesson else _show_task(chosen, names, as_json)


def _show_task(task: TaskMemory, names: list[str], as_json: bool) -> None:
    summary, guidance = task.summary(), task.guidance.get()
    record = summary.task
    if as_json:
        return say_json(
            summary.to_dict() | {"guidance": [rule.text for rule in guidance.rules], "tasks": names}
        )
    settings = record.settings
    for heading, value in (
        ("Task", f"{record.name} ({record.kind}, revision {record.revision})"),
        ("Instruction", record.instruction and excerpt(record.instruction, 300)),
        ("Model", settings.model),
        ("Critic", settings.critic),
        ("Probe", settings.probe),
        ("Embedder", settings.embedder),
        ("Input", ", ".join(settings.input_columns)),
        (
            "Lessons",
            f"{summary.lessons:,} ({summary.critiques:,} with a critique, {summary.corrections:,} corrected)",
        ),
        ("Disputes", len(task.disputes())),
        ("Abstains", settings.min_confidence and f"below a confidence of {settings.min_confidence:g}"),
        ("Unfamiliar", record.out_of_scope is not None and f"inputs get '{record.out_of_scope}'"),
        ("Unlabelled", summary.unlabelled and counted(summary.unlabelled, "row")),
        ("Other tasks", excerpt(", ".join(name for name in names if name != record.name), 200)),
    ):
        if value:
            say(f"{heading + ':':<13}{value}")
    if record.fields:
        say("\n" + "\n".join(describe_fields(record)))
    if record.labels:
        say("\nLabels:")
    for label in record.labels[:_MAX_LABELS_SHOWN]:
        description = f": {label.description}" if label.description else ""
        say(f"{summary.lessons_by_label[label.value]:>7,}  {label.name}{description}")
    if len(record.labels) > _MAX_LABELS_SHOWN:
        say(f"  ... 'mentee memory labels' lists all {len(record.labels):,}.")
    if summary.auto:
        say("\nHow auto answers:")
        say("\n".join(textwrap.indent(textwrap.fill(line, 100), "  ") for line in summary.auto))
    say(
        f"\nGuidance, version {guidance.version}:"
        if guidance.rules
        else "\nGuidance: none. 'mentee memory distil' draws it from the critiques."
    )
    return say_guidance(guidance)


def _show_lesson(task: TaskMemory, id: str, as_json: bool) -> None:
    lesson, history = task.lesson(id), task.history(id)
    if as_json:
        return say_json(lesson.to_dict() | {"history": [asdict(given) for given in history]})
    say_lesson(lesson)
    say("History:")
    for given in history:
        metadata = (f"{name}={value}" for name, value in given.metadata.items())
        details = ["override" if given.overrides else given.source, given.author, given.note, *metadata]
        say(f"  {given.at[:19]}Z  {given.label}  ({excerpt('; '.join(filter(None, details)), 300)})")
    return None


def list_lessons(
    label: Annotated[
        str | None, flag.text_option("--label", "LABEL", "Only lessons with this label.")
    ] = None,
    where: flag.Where = None,
    limit: flag.Limit = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """List lessons, oldest first."""
    with open_task(memory, task) as opened:
        lessons = opened.lessons(label=label, where=flag.pairs(where), limit=limit)
    say_lessons(lessons, as_json)
    notice(f"{counted(len(lessons), 'lesson')}.")


def disputes(
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY, task: flag.TaskName = "default", as_json: flag.Json = False
) -> None:
    """List the inputs that people have given different labels."""
    with open_task(memory, task) as opened:
        found = opened.disputes()
    for dispute in found:
        say_result(as_json, dispute.to_dict(), f"{line_of(dispute.lesson)}\n    {dispute}")
    notice(
        "Settle one with: mentee correct --lesson ID --to LABEL --settle" if found else "Nobody disagrees."
    )


def search(
    *,
    query: Annotated[str, flag.text_argument("QUERY", "Words, or a text to find the like of.")],
    exact: Annotated[bool, typer.Option("--exact", help="Only lessons that hold all the words.")] = False,
    limit: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="The most lessons to show.")
    ] = 10,
    run: Annotated[RunFlags, Only("memory", "task", "embedder", "trust_remote_code")],
    as_json: flag.Json = False,
) -> None:
    """Find lessons by their words, then by meaning."""
    with open_learner(run, expects_calls=False) as learner:
        lessons = (
            learner.task.lessons(words=query, limit=limit) if exact else learner.search(query, limit=limit)
        )
    say_lessons(lessons, as_json)
    if not lessons:
        notice("No lesson matches.")


def forget(
    ids: Annotated[list[str] | None, flag.text_argument("[ID]...", "Lessons, by their ids or yours.")] = None,
    where: flag.Where = None,
    everything: Annotated[
        bool, typer.Option("--all", help="The whole task, which --task must name.")
    ] = False,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: Annotated[
        str | None, flag.text_option("--task", "NAME", "The task in that memory. Default: default.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: flag.Json = False,
) -> None:
    """Forget lessons or a task, with all that came from them.

    It reaches the log and every snapshot, and cannot be undone.
    """
    if everything == bool(ids or where) or (everything and not task):
        raise InputError(
            "Say what to forget: lesson ids, --where COLUMN=VALUE, or a whole task with --all --task NAME."
        )
    with open_task(memory, task or "default") as opened:
        if everything:
            forgotten = opened.forget_all(dry_run=dry_run)
        else:
            forgotten = opened.forget(*ids or (), where=flag.pairs(where), dry_run=dry_run)
    if as_json:
        say_json(asdict(forgotten))
    else:
        _say_forgotten(forgotten, everything, dry_run)


def _say_forgotten(forgotten: Forgotten, everything: bool, dry_run: bool) -> None:
    verb = "Would forget" if dry_run else "Forgot"
    say(f"{verb} {counted(forgotten.lessons, 'lesson')} and {counted(forgotten.rules, 'rule')}.")
    if dry_run and forgotten.ids:
        say(f"Lessons: {excerpt(' '.join(forgotten.ids), 1000)}")
    for count, noun, remark in (
        (forgotten.unlabelled, "unlabelled row", ""),
        (forgotten.answers, "answer", " that a server had kept"),
        (forgotten.critiques, "critique", " of other lessons, for naming a label that goes with these"),
    ):
        if count:
            say(f"{verb} {counted(count, noun)}{remark}.")
    if forgotten.snapshots:
        reached = "would reach" if dry_run else "reached"
        say(f"That {reached} these snapshots: {', '.join(forgotten.snapshots)}.")
    if not (forgotten.lessons or forgotten.unlabelled or forgotten.answers or everything):
        notice("Nothing matched. 'mentee memory show ID' gives a lesson's names and values.")
    if dry_run:
        notice("Nothing was changed.")
    if forgotten.rules and not (everything or dry_run):
        say("The next 'mentee learn' or 'mentee memory distil' draws new rules from the lessons that remain.")
    if forgotten.edited_advice_to_check:
        edited = forgotten.edited_advice_to_check
        say(f"This edited advice stems from what was forgotten. Check it: {', '.join(edited)}")
    if forgotten.pinned_rules_to_check:
        say("These pinned rules stem from what was forgotten. Check them with 'mentee memory guidance':")
        say("\n".join(f"  - {rule}" for rule in forgotten.pinned_rules_to_check))
