"""`mentee label`."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.groups import (
    DescriptionFlags,
    Only,
    RunFlags,
    TableFlags,
    TrainingFlags,
    Without,
    command_for,
)
from mentee.cli.opening import open_file, open_learner
from mentee.cli.printing import notice, say
from mentee.errors import InputError
from mentee.util.text import counted, excerpt

if TYPE_CHECKING:
    from mentee.example import LabelValue
    from mentee.labelling.one_by_one import LabellingSession, Turn
    from mentee.learner.learner import Learner

_TYPE, _SKIP, _UNDO, _STOP = "t", "s", "u", "q"
_DIGITS = "1234567890"
_SHOWN = 9
_LONGEST_FIELD = 2000


def label(
    *,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="The rows to label, in any format that learn reads.")
    ],
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after this many labels.")
    ] = None,
    seed: flag.Seed = 0,
    author: flag.Author = None,
    table: Annotated[TableFlags, Without("label", "note")],
    description: DescriptionFlags,
    run: Annotated[RunFlags, Only("memory", "task", "embedder", "trust_remote_code")],
) -> None:
    """Label rows in the terminal, the most useful first. No hosted model is called.

    Each label is saved and learned at once, so you can stop at any time.
    """
    from mentee.labelling.one_by_one import LabellingSession
    from mentee.learning.options import LearnConfig, remembered_columns

    if file == "-":
        raise InputError("The keys that you press come from standard input.", "Give a path for FILE.")
    config = LearnConfig.of(**description.options(TrainingFlags(new_labels=True)), author=author)
    with open_learner(run, expects_calls=False) as learner:
        task = learner.task
        reading = table.reading(description.guide, description.kind)
        examples = open_file(file, reading, task, needs_label=False).read()
        known = remembered_columns(task)
        columns = replace(examples.columns, label=known.label, tag_columns=())
        if len(known.inputs) == len(columns.inputs) == 1:  # The only field may have any name in this file.
            columns = replace(columns, inputs=known.inputs)
        labelling = LabellingSession(learner.engine, config, columns, seed)
        learner.session.run(labelling.start(examples))
        _loop(learner, labelling, limit)
        notice(f"Labelled {counted(labelling.labelled, 'row')}.")
        if labelling.labelled:
            notice(f"To see whether more would help: {command_for(run, 'eval', '--curve')}")


def _loop(learner: Learner, labelling: LabellingSession, limit: int | None) -> None:
    while labelling.labelled != limit:
        turn = learner.session.run(labelling.next())
        if turn is None:
            say(f"\nNo row is left.  {_UNDO} undo   any other key stops")
            if labelling.labelled and _read_key() == _UNDO:
                learner.session.run(labelling.undo(None))
                continue
            return
        _show(turn, labelling.labelled)
        if not _take_answer(learner, labelling, turn):
            return


def _take_answer(learner: Learner, labelling: LabellingSession, turn: Turn) -> bool:
    """Returns whether to go on."""
    while True:
        key = _read_key()
        if key in (None, _STOP):
            return False
        if key == _SKIP:
            labelling.skip(turn)
            return True
        if key == _UNDO:
            say("Undone." if learner.session.run(labelling.undo(turn)) else "There is nothing to undo.")
            return True
        try:
            chosen = _label_for(key, turn)
            if chosen is not None:
                learner.session.run(labelling.answer(turn, chosen))
                say(f"Saved: {excerpt(chosen)}")
                return True
        except InputError as error:
            say(error.render("shell"))
        say(_help(turn))


def _show(turn: Turn, labelled: int) -> None:
    from mentee.example import label_text

    mark = ", drawn at random" if turn.sampling == "random" else ""
    say(f"\n--- Row {excerpt(turn.example.id)}{mark} ({labelled:,} labelled)")
    input = turn.example.input
    for name, text in {"": input}.items() if isinstance(input, str) else input.items():
        cut = " […]" if len(text) > _LONGEST_FIELD else ""
        say(f"{name}{': ' if name else ''}{text.strip()[:_LONGEST_FIELD]}{cut}")
    say()
    probabilities = dict(turn.choices) if len(turn.choices) > 1 else {}
    for key, choice in _keys(turn).items():
        probability = probabilities.get(choice)
        known = turn.task.label_for(choice)
        name = known.name if known else label_text(choice)
        say(f"  {key}  {excerpt(name, 200)}{'' if probability is None else f'  ({probability:.0%})'}")
    say(_help(turn))


def _help(turn: Turn) -> str:
    typing = "type several, with commas" if turn.task.kind == "tags" else "type a label"
    choose = "a number chooses   " if turn.choices else ""
    return f"{choose}{_TYPE} {typing}   {_SKIP} skip   {_UNDO} undo   {_STOP} stop"


def _keys(turn: Turn) -> dict[str, LabelValue]:
    """Labels that are digits are their own keys, or pressing 1 could give a score of 4."""
    from mentee.example import label_key

    choices = [choice for choice, _ in turn.choices]
    if all(len(label_key(choice)) == 1 and label_key(choice) in _DIGITS for choice in choices):
        return {label_key(choice): choice for choice in choices}
    return dict(zip(_DIGITS, choices[:_SHOWN], strict=False))


def _label_for(key: str, turn: Turn) -> LabelValue | None:
    """None if the key chooses nothing. Where keys come as lines, a longer line is a label."""
    from mentee.example import NO_TAGS, checked_label

    keys, kind = _keys(turn), turn.task.kind
    if len(key) <= 1 and key != _TYPE:
        is_new_score = kind == "scale" and key.isdigit() and key not in keys
        return key if is_new_score else keys.get(key)
    typed = _read_line("Label: ") if key == _TYPE else key
    if not typed:
        return None
    if kind != "tags":
        return _as_meant(typed, turn)
    parts = [part.strip() for part in typed.split(",") if part.strip() not in ("", NO_TAGS)]
    return checked_label([keys[part] if part in keys else _as_meant(part, turn) for part in parts])


def _as_meant(typed: str, turn: Turn) -> LabelValue:
    from mentee.kinds import choice_kind_of

    task = turn.task
    meant = choice_kind_of(task).meant_by(task, typed)
    if meant and not task.label_for(typed):
        if not sys.stdin.isatty():
            raise InputError(f"Did you mean '{meant.name}'?", "If it is a new label, list it in a --guide.")
        say(f"Did you mean '{meant.name}'?  y yes   n no, '{excerpt(typed)}' is a new label")
        key = ""
        while key not in ("y", "n"):
            key = _read_key() or "n"
        if key == "y":
            return meant.value
    return typed


def _read_key() -> str | None:
    """One key in a terminal, and one line from a pipe. None at the end of the input, or on Ctrl-C."""
    if not sys.stdin.isatty():
        return _read_line("")
    try:
        return typer.getchar()[:1].lower()
    except (KeyboardInterrupt, EOFError):
        return None


def _read_line(prompt: str) -> str | None:
    if sys.stdin.isatty():
        print(prompt, end="", flush=True)
    line = sys.stdin.buffer.readline()
    return line.decode(errors="replace").strip() if line else None
