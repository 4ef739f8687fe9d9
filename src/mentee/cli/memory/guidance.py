"""`mentee memory guidance`, `distil`, `instruction` and `conflicts`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.groups import RunFlags, Without
from mentee.cli.opening import open_learner, open_task
from mentee.cli.printing import line_of, notice, say, say_guidance, say_json, say_lessons, say_result
from mentee.errors import InputError, MenteeError
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee.labelling.suspects import Conflict
    from mentee.memory.memory import TaskMemory
    from mentee.memory.records import Guidance, Rule

_NOT_USED = ("model", "critic", "batch", "dry_run", "prompts", "concurrency")
_SHOWN_AFTER_AN_EDIT = 10

_Rule = int | None


def conflicts(
    *,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most lessons for each rule.")
    ] = None,
    run: Annotated[RunFlags, Without(*_NOT_USED)],
    as_json: flag.Json = False,
) -> None:
    """List the lessons that a written rule or a new label may contradict."""
    with open_learner(run, expects_calls=False) as learner:
        found = learner.conflicts(limit=limit if as_json else None)
    if as_json:
        for conflict in found:
            say_json(conflict.to_dict())
    else:
        say(_listing(found, limit) or "No lesson seems to contradict a written rule or a new label.")


def say_conflicts(memory: str, task: str, wanted: str, as_json: bool) -> None:
    """Those of the rule with this wording, or of this new label. The edit stands whatever happens here."""
    try:
        with open_learner(RunFlags(memory, task), expects_calls=False) as learner:
            if learner.task.info().holds_advice:
                return
            found = [conflict for conflict in learner.conflicts() if conflict.rule.endswith(wanted)]
    except MenteeError as error:
        problem = error.message.render("shell")
        notice(f"The change is saved, but the lessons were not checked against it. {problem}")
        return
    if found:
        (notice if as_json else say)("\n" + _listing(found, _SHOWN_AFTER_AN_EDIT))


def _listing(found: Sequence[Conflict], limit: int | None) -> str:
    lines = []
    for rule, group in groupby(found, key=lambda conflict: conflict.rule):
        lessons = [conflict.lesson for conflict in group]
        lines.append(
            f"'{excerpt(rule, 100)}' may contradict {counted(len(lessons), 'lesson')}, nearest first:"
        )
        lines += [f"  {line_of(lesson)}" for lesson in lessons[:limit]]
        if limit and len(lessons) > limit:
            lines.append(f"  ... and {len(lessons) - limit:,} more, which 'mentee memory conflicts' lists.")
    return "\n".join([*lines, "To relabel one: mentee correct --lesson ID --to LABEL"]) if lines else ""


def guidance(
    add: Annotated[str | None, flag.text_option("--add", "TEXT", "Add a rule, pinned.")] = None,
    edit: Annotated[_Rule, typer.Option(metavar="N", help="Reword rule N as --to says, and pin it.")] = None,
    to: Annotated[str | None, flag.text_option("--to", "TEXT", "The new wording, for --edit.")] = None,
    pin: Annotated[_Rule, typer.Option(metavar="N", help="Keep rule N through distilling.")] = None,
    unpin: Annotated[
        _Rule, typer.Option(metavar="N", help="Unpin rule N. Distilling may replace it, unless you wrote it.")
    ] = None,
    remove: Annotated[_Rule, typer.Option(metavar="N", help="Remove rule N.")] = None,
    forget: Annotated[_Rule, typer.Option(metavar="N", help="Wipe rule N from every version.")] = None,
    sources: Annotated[
        _Rule, typer.Option(metavar="N", help="List the lessons that rule N came from.")
    ] = None,
    evidence: Annotated[
        _Rule, typer.Option(metavar="N", help="List the lessons that rule N fixed and broke.")
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="List the versions.")] = False,
    version: Annotated[
        int | None,
        typer.Option(metavar="V", help="Look at version V. An edit is refused unless V is the newest."),
    ] = None,
    compare: Annotated[
        int | None, typer.Option(metavar="V", help="Show what has changed since version V.")
    ] = None,
    roll_back: Annotated[
        int | None, typer.Option(metavar="V", help="Go back to the rules of version V.")
    ] = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """Show or edit the rules distilled from the critiques.

    Every change makes a new version.
    """
    with open_task(memory, task) as opened:
        editor = opened.guidance
        changes: list[tuple[object, Callable[[], Guidance]]] = [
            (add, lambda: editor.add(add or "")),
            (edit, lambda: editor.edit(edit or 0, to or "", version=version)),
            (pin, lambda: editor.pin(pin or 0, version=version)),
            (unpin, lambda: editor.pin(unpin or 0, pinned=False, version=version)),
            (remove, lambda: editor.remove(remove or 0, version=version)),
            (forget, lambda: editor.forget(forget or 0, version)),
            (roll_back, lambda: editor.roll_back(roll_back or 0)),
        ]
        asked = [change for value, change in changes if value is not None]
        views = [value for value in (sources, evidence, compare, history or None) if value is not None]
        edits_old_version = version is not None and (add, roll_back) != (None, None)
        if len(asked) + len(views) > 1 or edits_old_version or (edit is None) != (to is None):
            raise InputError(
                "Ask for one thing at a time.",
                "--edit goes with --to; --version with neither --add nor --roll-back.",
            )
        if history:
            _say_history(editor.history(), as_json)
        elif compare is not None:
            lines = editor.compare(compare, version)
            say_result(as_json, lines, "\n".join(lines))
        elif sources is not None:
            _say_sources(opened, editor.get(version), sources, as_json)
        elif evidence is not None:
            _say_evidence(opened, _rule(editor.get(version), evidence), as_json)
        else:
            earlier = editor.get()
            shown = asked[0]() if asked else editor.get(version)
            _say_version(shown, as_json)
            for rule in shown.rules if asked else ():
                if rule.pinned and (rule.text, True) not in ((old.text, old.pinned) for old in earlier.rules):
                    say_conflicts(memory, task, rule.text, as_json)


def _say_version(shown: Guidance, as_json: bool) -> None:
    if as_json:
        say_json(asdict(shown))
    elif shown.rules:
        say(f"Version {shown.version}, {shown.change}, {shown.at[:19]}Z")
        say_guidance(shown)
    else:
        say(
            "There are no rules. 'mentee memory distil' draws them from the critiques; --add writes your own."
        )


def _say_history(versions: list[Guidance], as_json: bool) -> None:
    for version in versions:
        rules = counted(len(version.rules), "rule")
        line = f"{version.version:>4}  {version.at[:19]}Z  {rules:>8}  {version.change}"
        say_result(as_json, asdict(version), line)


def _rule(shown: Guidance, number: int) -> Rule:
    if not 1 <= number <= len(shown.rules):
        raise InputError(f"There is no rule {number}; the guidance has {len(shown.rules)}.")
    return shown.rules[number - 1]


def _say_evidence(task: TaskMemory, rule: Rule, as_json: bool) -> None:
    found = rule.evidence
    if as_json:
        say_json(found and asdict(found))
    elif found is None:
        say(
            "This rule has not been tested. Only distilled rules are, on lessons that they did not come from."
        )
    else:
        say(f"{rule.text}\nIt {found} lessons that it did not come from.")
        for heading, ids in (("Fixed:", found.fixed), ("Broke:", found.broke)):
            if ids:
                say(heading)
                say_lessons(map(task.lesson, ids), as_json=False)


def _say_sources(task: TaskMemory, shown: Guidance, number: int, as_json: bool) -> None:
    ids = set(_rule(shown, number).sources)
    say_lessons((lesson for lesson in task.lessons() if lesson.id in ids), as_json)
    notice(f"Rule {number} came from {counted(len(ids), 'lesson')}.")


def distil(
    *,
    force: Annotated[
        bool, typer.Option("--force", help="Distil everything again, even if nothing changed.")
    ] = False,
    run: Annotated[RunFlags, Without("embedder", "batch", "dry_run", "trust_remote_code")],
    as_json: flag.Json = False,
) -> None:
    """Bring the guidance up to date with the critiques, and test its rules."""
    with open_learner(run) as learner:
        report = learner.distil(force=force)
        if not learner.task.summary().critiques:
            notice("The task has no critiques to distil. 'mentee learn FILE' writes them.")
        _say_version(learner.task.guidance.get(), as_json)
    if report.problems:
        problem = next(iter(report.undone)).clause("shell")
        partly_done(f"the guidance stands as it was. {problem}", report.can_retry)


def instruction(
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="The new instruction. An empty one removes it.")
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="List every wording, oldest first.")] = False,
    author: flag.Author = None,
    revision: flag.Revision = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """Show or set the task's instruction."""
    with open_task(memory, task) as opened, opened.as_of(revision):
        if text is not None:
            opened.set_instruction(flag.as_typed(text), author=author)
            notice("The instruction is set. 'mentee memory distil' brings the guidance up to date with it.")
        if history:
            for entry in opened.instructions():
                made = f"{entry.change:>4}  {entry.at[:19]}Z" if entry.at else " " * 26
                say_result(as_json, asdict(entry), f"{made}  {entry.text or '(none)'}")
        else:
            current = opened.info().instruction
            say_result(as_json, {"instruction": current}, current or "The task has no instruction.")
