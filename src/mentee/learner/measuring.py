"""`Learner.evaluate`: on examples that are given, or on lessons that are held out."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

from mentee.errors import InputError
from mentee.example import Example
from mentee.learner.arguments import methods_of
from mentee.learner.evaluation.cross_validation import evaluate_folds
from mentee.learner.evaluation.results import Evaluation
from mentee.learner.evaluation.run import evaluate
from mentee.learner.intake import usable_examples
from mentee.learner.predict import Predictor
from mentee.learner.strategies import DEFAULT_K


class EvalOptions(TypedDict, total=False):
    strategies: Sequence[str] | None
    k: int
    holdout: float | None
    folds: int | None
    seed: int
    suggestibility: bool
    fresh: bool


async def compare_strategies(
    predictor: Predictor,
    examples: Iterable[Example] | None,
    strategies: Sequence[str] | None = None,
    k: int = DEFAULT_K,
    holdout: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    suggestibility: bool = False,
    fresh: bool = False,
) -> Evaluation:
    methods = methods_of(strategies, k)
    if predictor.bench.caller.batches.submits:
        raise InputError("evaluate needs its answers now. Use a learner without batch=True.")
    if examples is None and not suggestibility:
        return await evaluate_folds(predictor.bench, methods, holdout, folds, seed, fresh)
    if examples is None or holdout or folds:
        raise InputError("holdout and folds test on the lessons. They go without examples or suggestibility.")
    return await evaluate(predictor, usable_examples(examples)[0], methods, fresh, suggestibility)
