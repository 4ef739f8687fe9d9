"""Scores written answers with the user's function, or with another task as their judge."""

import asyncio
import importlib
import math
import runpy
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

from mentee.data.values import SCORE, numbers_of
from mentee.errors import InputError
from mentee.evaluation.metrics import Outcome
from mentee.evaluation.options import EvalConfig, Scorer
from mentee.evaluation.results import Evaluation
from mentee.example import Example, LabelValue, as_text, label_key, label_text
from mentee.messages import Fix, Message, option
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import check
from mentee.prediction.prediction import Prediction
from mentee.prediction.stream import answer_all
from mentee.session import ModelChoice, TaskContext
from mentee.task import Task
from mentee.util.text import excerpt, name_key

_VERDICTS = dict.fromkeys(("pass", "yes", "true"), 1.0) | dict.fromkeys(("fail", "no", "false"), 0.0)
_FIELDS = ("input", "reference", "answer")

_Answered = tuple[Example, Outcome]


def scorer_named(name: str) -> Scorer:
    """From `FILE.py:FUNCTION` or `MODULE:FUNCTION`."""
    home, _, function = name.rpartition(":")
    if not (home and function):
        raise InputError("Name a scorer as FILE.py:FUNCTION, or as MODULE:FUNCTION.")
    try:
        is_file = home.endswith(".py")
        names = (
            runpy.run_path(str(Path(home).expanduser())) if is_file else vars(importlib.import_module(home))
        )
    except Exception as error:  # noqa: BLE001  The user's module may raise anything.
        raise InputError(
            f"Cannot load the scorer {name} ({type(error).__name__}: {error}).", "Correct it."
        ) from None
    found: Scorer | None = names.get(function)
    if not callable(found):
        raise InputError(f"{home} has no function '{function}'.", "Check the scorer's name.")
    return found


class Judge:
    def __init__(self, engine: Engine, task: Task) -> None:
        self._engine = engine
        self._values = _values_of(task)
        taught = [name for name in task.settings.input_columns if name_key(name) in _FIELDS]
        self._fields = taught if "answer" in map(name_key, taught) else _FIELDS
        task.match_fields(Example(dict.fromkeys(self._fields, "?")))

    @classmethod
    async def named(cls, context: TaskContext, name: str) -> "Judge":
        """Another task of this memory as a judge. It answers with its own models, under the same caps."""
        engine = Engine(replace(context.renamed(name), choice=ModelChoice()))
        return cls(engine, await check(engine, PredictConfig()))

    async def scored(self, answered: Sequence[_Answered], fresh: bool) -> list[Outcome]:
        questions = [self._question(*pair) for pair in answered]
        verdicts = await answer_all(self._engine, questions, PredictConfig(), "Judging", fresh)
        return [
            self._with_verdict(row, verdict) for (_, row), verdict in zip(answered, verdicts, strict=True)
        ]

    def _question(self, example: Example, row: Outcome) -> Example:
        assert row.label is not None
        texts = dict(
            zip(_FIELDS, (as_text(example.input), label_text(row.truth), label_text(row.label)), strict=True)
        )
        return Example({name: texts[name_key(name)] for name in self._fields})

    def _with_verdict(self, row: Outcome, verdict: Prediction) -> Outcome:
        if verdict.label is None:
            problem = (verdict.problem or Message("it abstained")).after("the judge gave no verdict")
            return replace(row, status="failed", problem=problem, can_retry=verdict.can_retry)
        return replace(row, score=self._values[verdict.label])


async def with_scores(evaluation: Evaluation, config: EvalConfig, judge: Judge | None) -> Evaluation:
    """The evaluation with a score for each row. One without an answer scores 0."""
    rows = {}
    for name, outcomes in evaluation.rows.items():
        answered = [
            pair for pair in zip(evaluation.examples, outcomes, strict=True) if pair[1].label is not None
        ]
        if judge:
            scored = iter(await judge.scored(answered, config.fresh))
        else:
            assert config.scorer
            scored = iter(await asyncio.to_thread(_by_function, config.scorer, answered))
        rows[name] = [replace(row, score=0.0) if row.label is None else next(scored) for row in outcomes]
    return replace(evaluation, rows=rows)


def _by_function(scorer: Callable[..., Any], answered: Sequence[_Answered]) -> list[Outcome]:
    scored = []
    for example, row in answered:
        try:
            score = scorer(example.input, row.truth, row.label)
            score = score.item() if hasattr(score, "item") else score
        except Exception as error:
            raise InputError(
                f"The scorer raised {type(error).__name__} on row {row.id}: {error}.", "Correct it."
            ) from error
        if not (isinstance(score, Real) and math.isfinite(score)):
            raise InputError(
                f"The scorer returned {excerpt(repr(score))}.", "It must return a number or a boolean."
            )
        scored.append(replace(row, score=float(score)))
    return scored


def _values_of(task: Task) -> dict[LabelValue, float]:
    if task.labels and all(label_key(label.name) in _VERDICTS for label in task.labels):
        return {label.value: _VERDICTS[label_key(label.name)] for label in task.labels}
    numbers = numbers_of(task.values, task.settings.label_formats.get(SCORE))
    if not numbers:
        raise InputError(
            f"Task '{task.name}' cannot be a judge: its labels must be numbers, or pass and fail, "
            f"yes and no, or true and false.",
            Fix("Rename them, or use another {}.", option("judge")),
        )
    return numbers
