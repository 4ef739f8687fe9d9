"""Results go to standard output, and notices to standard error. Users' text is never obeyed as markup."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mentee.util.text import excerpt, json_line, printable

if TYPE_CHECKING:
    from mentee.memory.records import Guidance, Lesson
    from mentee.task import Task
    from mentee.usage import Usage

_MAX_SHOWN = 20


def say(text: object = "") -> None:
    sys.stdout.write(printable(str(text)) + "\n")
    sys.stdout.flush()


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def say_json(value: Any) -> None:
    sys.stdout.write(json_line(value) + "\n")
    sys.stdout.flush()


def say_result(as_json: bool, value: Any, text: object) -> None:
    """Print a result in the form that was asked for: its value as JSON, or else its text."""
    if as_json:
        say_json(value)
    else:
        say(text)


def say_some(lines: Sequence[str]) -> None:
    """Print the first lines of a list, indented."""
    for line in lines[:_MAX_SHOWN]:
        say(f"  {line}")
    if len(lines) > _MAX_SHOWN:
        say(f"  ... --json lists all {len(lines):,}.")


def say_estimate(
    estimate: Usage,
    as_json: bool,
    max_cost: float | None,
    max_calls: int | None,
    more: dict[str, Any] | None = None,
) -> None:
    limits = ((max_cost, estimate.cost), (max_calls, estimate.calls))
    covered = min((cap / needed for cap, needed in limits if cap is not None and needed), default=1)
    if covered < 1:
        notice(f"The cap covers about {covered:.0%} of this.")
    amounts = {name: value for name, value in estimate.to_dict().items() if name != "seconds"}
    text = f"Estimate: about {estimate}. Nothing was called or changed."
    say_result(as_json, {"estimate": amounts} | (more or {}), text)


def say_lessons(lessons: Iterable[Lesson], as_json: bool) -> None:
    for lesson in lessons:
        say_result(as_json, lesson.to_dict(), line_of(lesson))


def say_lesson(lesson: Lesson, indent: str = "") -> None:
    from mentee.example import label_text

    critique = lesson.critique
    for heading, value in (
        ("Lesson", lesson.id + (f" (your id: {lesson.user_id})" if lesson.user_id is not None else "")),
        ("Input", question_of(lesson)),
        ("First answer", lesson.first_answer),
        ("Label", f"{label_text(lesson.label)}{' (corrected)' if lesson.source != 'file' else ''}"),
        ("Note", lesson.note),
        ("Why", critique and critique.local_reason),
        ("In general", critique and critique.global_reason),
    ):
        if value is not None:
            say(f"{indent}{heading + ':':<14}{excerpt(value, 1000)}")


def say_guidance(guidance: Guidance) -> None:
    for number, rule in enumerate(guidance.rules, 1):
        remark = ""
        if rule.pinned:
            remark = " [pinned]"
        elif rule.evidence:
            remark = f" [{rule.evidence}: {'it helps' if rule.evidence.helps else 'it does not help'}]"
        say(f"{number:>3}. {rule.text}{remark} ({'in use' if rule.in_use else 'not in use'})")


def describe_fields(task: Task) -> list[str]:
    lines = [f"  {field.name}: {excerpt(field, 200)}" for field in task.fields]
    return ["Fields:", *lines] if lines else []


def line_of(lesson: Lesson, width: int = 100) -> str:
    return f"{lesson.id}  {excerpt(lesson.label, 40)}  {excerpt(question_of(lesson), width)}"


def question_of(lesson: Lesson) -> str:
    from mentee.example import as_text

    return as_text(lesson.input) + (f" [{' | '.join(lesson.options)}]" if lesson.options else "")
