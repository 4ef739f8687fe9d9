"""Turns what callers pass to a `Learner` into what its async parts take."""

from collections.abc import Sequence
from typing import Any

from mentee.example import Example, Input, LabelValue
from mentee.files.columns import Columns
from mentee.files.examples import ExampleFile, Examples
from mentee.learner.predict import PredictConfig
from mentee.learner.strategies import STRATEGIES, strategy_named
from mentee.memory.records import Lesson


def example_of(input: Input | Example, options: Sequence[str] | None = None) -> Example:
    if isinstance(input, Example):
        return input if options is None else Example(input.input, options=options, id=input.id)
    return Example(input, options=options)


def correction_of(input: Input | Example | Lesson, label: LabelValue, note: str | None) -> Example:
    given = Example(input.input, options=input.options) if isinstance(input, Lesson) else example_of(input)
    return Example(given.input, label, given.options, given.id, note or given.note, given.metadata)


def examples_in_frame(frame: Any, remembered: Columns, needs_label: bool) -> Examples:
    return ExampleFile(frame, Columns(), remembered, needs_label=needs_label).read(may_be_empty=True)


def methods_of(strategies: Sequence[str] | None, k: int) -> list[PredictConfig]:
    names = [strategies] if isinstance(strategies, str) else strategies or [one.name for one in STRATEGIES]
    return list(dict.fromkeys(PredictConfig(strategy_named(name), k) for name in names))
