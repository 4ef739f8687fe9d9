"""`mentee memory conflicts`, which also follows the adding of a rule or a label."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.expansion import Without, with_flag_groups
from mentee.cli.groups import RunFlags
from mentee.cli.opening import open_learner
from mentee.cli.printing import notice, question_of, say, say_json
from mentee.errors import MenteeError
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee.learner.conflicts import Conflict

_NOT_USED = ("model", "critic", "batch", "dry_run", "prompts", "concurrency")


@with_flag_groups
def conflicts(
    *,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most lessons for each rule.")] = 10,
    run: Annotated[RunFlags, Without(*_NOT_USED)],
    as_json: flag.Json = False,
) -> None:
    """List the lessons that a written rule or a new label may contradict."""
    with open_learner(run, expects_calls=False) as learner:
        found = learner.conflicts(limit=limit)
    if as_json:
        for conflict in found:
            say_json({"rule": conflict.rule, "label": conflict.label, "lesson": conflict.lesson.to_dict()})
    else:
        say(_listing(found) or "No lesson seems to contradict a written rule or a new label.")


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
        (notice if as_json else say)("\n" + _listing(found))


def _listing(found: Sequence[Conflict]) -> str:
    lines = []
    for rule, group in groupby(found, key=lambda conflict: conflict.rule):
        lessons = [conflict.lesson for conflict in group]
        lines.append(
            f"'{excerpt(rule, 100)}' may contradict {counted(len(lessons), 'lesson')}, nearest first:"
        )
        lines += [
            f"  {row.id}  {excerpt(row.label, 40)}  {excerpt(question_of(row), 100)}" for row in lessons
        ]
    return "\n".join([*lines, "To relabel one: mentee correct --lesson ID --to LABEL"]) if lines else ""
