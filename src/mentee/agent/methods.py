"""Finds the steps that are worth remembering: those of a success, and those that a person shows."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from mentee.agent.episode import PREDICT_ANSWER, Episode, Step
from mentee.agent.questions import Question, Row
from mentee.agent.scoring import YES_OR_NO, normalised
from mentee.agent.tools import Tool
from mentee.errors import InputError
from mentee.example import field_text
from mentee.memory.agent.episodes import Method
from mentee.messages import Fix, Term
from mentee.record import items_of
from mentee.util.text import UNSPACED, excerpt, name_key

Shown = Sequence[tuple[str, str]]

_VALUE = re.compile(rf"((?:(?<!\w)-)?\d+(?:,\d{{3}}\b)*(?:\.\d+)?)|([{UNSPACED}]|[^\W\d{UNSPACED}]+)")
_ARTICLES = {"a", "an", "the"}


def without_dead_ends(episode: Episode) -> Method | None:
    """Keep the steps whose results went into the answer, or into a later step that is kept."""
    answers = [at for at, step in enumerate(episode.steps[:-1]) if step.action == PREDICT_ANSWER]
    steps = episode.steps[max(answers, default=-1) + 1 :]
    found = [step for step in steps if step.action and step.passages and not step.is_free]
    given, wanted = _words(episode.question.text), _words(episode.answer or "")
    kept: list[Step] = []
    for step in reversed(found):
        if not kept or _result_of([step]) & wanted - given:
            kept.insert(0, step)
            wanted = wanted - _result_of([step]) | _words(step.argument)
    shown = tuple((step.action or "", step.argument) for step in kept)
    return Method(episode.question.text, shown, episode.question.id) if kept else None


def steps_in(row: Row, tools: Mapping[str, Tool]) -> Shown:
    """Those in the columns that are named after a tool, in the columns' order. A cell may list several."""
    by_key = {name_key(name): tool for name, tool in tools.items()}
    cells = ((by_key[key], cell) for column, cell in row.items() if (key := name_key(column)) in by_key)
    return [
        (tool.name, tool.argument_of(one))
        for tool, cell in cells
        for one in items_of(cell)
        if field_text(one).strip()
    ]


def parsed_steps(texts: Sequence[str], tools: Mapping[str, Tool]) -> Shown:
    parts = [str(text).partition(":") for text in ([texts] if isinstance(texts, str) else texts)]
    for name, _, _ in parts:
        if name.strip() not in tools:
            give = Fix("Give the agent {}.", Term("database= or tools=", "--database"))
            fix = f"Write a step as 'TOOL: argument', with one of: {', '.join(tools)}." if tools else give
            raise InputError(f"There is no tool '{excerpt(name.strip())}'.", fix)
    return [(name.strip(), argument.strip()) for name, _, argument in parts]


async def tried(question: Question, shown: Shown, tools: Mapping[str, Tool], truths: Sequence[str]) -> Method:
    """Run a person's steps. Raises an `InputError` if one fails, or if they do not find a true answer."""
    steps = []
    for name, argument in shown:
        passages, remark = await tools[name].run(Step(name, argument))
        if remark:
            raise InputError(f"{remark.rstrip('.')}.", "Correct the step.")
        steps.append(Step(name, argument, passages=passages))
    found = " ".join(passage.text for step in steps for passage in step.passages)
    if truths and not any(holds(found, truth) for truth in truths):
        result = excerpt(steps[-1].passages[0].text)
        raise InputError(
            f"The steps give '{result}', and not '{excerpt(truths[0])}'.", "Correct one of them."
        )
    return Method(question.text, tuple(shown), question.id)


def holds(text: str, truth: str) -> bool:
    """Whether a text has the truth's words and numbers. A yes or no need only not be contradicted."""
    found, wanted = _values(text), _values(truth)
    if len(wanted) == 1 and wanted <= set(YES_OR_NO):
        return wanted <= found or found.isdisjoint(YES_OR_NO)
    return (wanted - _ARTICLES or wanted) <= found


def _values(text: str) -> set[str | Decimal]:
    pairs = _VALUE.findall(text.casefold())
    return {Decimal(number.replace(",", "")) if number else word for number, word in pairs}


def _result_of(steps: Sequence[Step]) -> set[str]:
    return {word for step in steps for passage in step.passages for word in _words(passage.text)}


def _words(text: str) -> set[str]:
    return set(normalised(text).split())
