"""`mentee correct`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.groups import RunFlags, Without
from mentee.cli.opening import open_learner, typed_example
from mentee.cli.printing import say_json, say_lesson
from mentee.errors import InputError

if TYPE_CHECKING:
    from mentee.example import LabelValue
    from mentee.memory.memory import TaskMemory


def correct(
    *,
    to: Annotated[
        str,
        flag.text_option(
            "--to", "LABEL", "The right label, which may be new. For a record, FIELD=VALUE or JSON."
        ),
    ],
    text: flag.Text = None,
    option: flag.Option = None,
    lesson: Annotated[
        str | None, flag.text_option("--lesson", "ID", "A stored lesson, by its id or yours.")
    ] = None,
    note: Annotated[str | None, flag.text_option("--note", "TEXT", "Why. It goes into the critique.")] = None,
    author: Annotated[
        str | None, flag.text_option("--author", "NAME", "Who says so. Each person has one vote.")
    ] = None,
    settle: Annotated[bool, typer.Option("--settle", help="End a dispute with this label.")] = False,
    new_label: Annotated[
        bool, typer.Option("--new-label", help="The label is new, not a misspelling of another.")
    ] = False,
    metadata: flag.Metadata = None,
    no_critique: Annotated[
        bool, typer.Option("--no-critique", help="Call no model now; the next learn writes the critique.")
    ] = False,
    revision: flag.Revision = None,
    run: Annotated[RunFlags, Without("concurrency", "batch", "dry_run")],
    as_json: flag.Json = False,
) -> None:
    """Give one input its right label.

    The correction is saved at once, and no file overrides it.
    """
    from mentee import Example
    from mentee.learning.learn import has_critic_at_hand

    if bool(text) == bool(lesson):
        raise InputError("Give either --text or --lesson.")
    with open_learner(run) as learner, learner.task.as_of(revision):
        if lesson:
            stored = learner.task.lesson(lesson)
            example = Example(stored.input, options=stored.options)
        else:
            example = typed_example(learner.task, text or [], option)
        example = replace(example, metadata=flag.pairs(metadata))
        corrected = learner.correct(
            example,
            _label(to, learner.task),
            note=note,
            author=author,
            settle=settle,
            new_label=new_label,
            critique=not no_critique,
        )
        if as_json:
            say_json(corrected.to_dict())
        else:
            say_lesson(corrected)
        is_due = not (no_critique or corrected.critic) and learner.session.run(
            has_critic_at_hand(learner.engine)
        )
    if is_due:
        partly_done("the correction is saved and in use, but has no critique yet", can_retry=True)


def _label(text: str, task: TaskMemory) -> LabelValue:
    from mentee.record import Record

    name, equals, value = text.partition("=")
    is_one_field = equals and not text.lstrip().startswith("{") and task.exists() and task.info().fields
    return Record({name.strip(): value.strip() or None}) if is_one_field else text
