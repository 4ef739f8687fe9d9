"""Measures a task on its own lessons, and with fewer and fewer of them."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real

from mentee.errors import InputError
from mentee.evaluation.curve import curve_points, smaller_sizes
from mentee.evaluation.options import EvalConfig
from mentee.evaluation.results import Evaluation
from mentee.evaluation.run import answer_parts, evaluate_rows
from mentee.evaluation.splits import DEFAULT_FOLDS, Part, Taught, in_folds, stratum
from mentee.memory.records import Lesson
from mentee.messages import notify
from mentee.prediction.engine import Engine
from mentee.util.arguments import whole_number
from mentee.util.sampling import spread_sample
from mentee.util.text import counted


async def cross_validate(engine: Engine, config: EvalConfig) -> Evaluation:
    taught = await engine.store.read(Taught.read)
    tested, size = taught.tested, len(taught.lessons)
    if len(tested) < size:
        unfit = (
            f"{size - len(tested):,} of the {size:,} lessons are near-copies or were picked for being hard"
        )
        if len(tested) < 2:
            raise InputError(
                f"There is no estimate of accuracy yet: {unfit}.",
                "Label some rows that are drawn at random, or test on a file of such rows.",
            )
        notify(f"Testing on {counted(len(tested), 'lesson')}, since {unfit}.")
    if config.curve and config.holdout is None and config.folds is None:
        config = replace(config, folds=max(min(DEFAULT_FOLDS, size), 2))
    examples, parts = taught.split(_folds(tested, size, config))
    evaluation = await evaluate_rows(engine, examples, config, parts)
    return await with_curve(engine, evaluation, config) if config.curve else evaluation


async def with_curve(engine: Engine, evaluation: Evaluation, config: EvalConfig) -> Evaluation:
    """Answer the same test rows from copies of the task that have fewer and fewer of its lessons."""
    taught = await engine.store.read(Taught.read)

    def with_only(size: int, part: Part) -> Part:
        rest = [lesson for lesson in taught.lessons if lesson.id not in part.absent]
        kept = spread_sample(rest, size, stratum, int(config.seed))
        return replace(part, absent={row.id for row in taught.lessons} - {row.id for row in kept})

    most = len(taught.lessons) - len(max(evaluation.parts, key=lambda part: len(part.rows)).absent)
    rows = {most: evaluation.rows}
    for size in smaller_sizes(most, len(taught.task.labels)):
        parts = [with_only(size, part) for part in evaluation.parts]
        rows[size] = await answer_parts(engine, evaluation.examples, config, parts)
    return replace(evaluation, curve=curve_points(rows))


def _folds(tested: Sequence[Lesson], size: int, config: EvalConfig) -> list[list[Lesson]]:
    """The lessons to hold out in turn, of a task that has `size` in all."""
    holdout, folds = config.holdout, config.folds
    seed = int(config.seed) if isinstance(config.seed, Integral) else config.seed
    if (holdout is None) == (folds is None):
        raise InputError("Give test examples, or else one of holdout and folds.")
    if folds is not None:
        folds = whole_number("folds", folds)
        if not 2 <= folds <= size:
            raise InputError(f"folds must be from 2 to the number of lessons, which is {size:,}.")
        return in_folds(tested, min(folds, len(tested)), seed)
    held_out = round(float(holdout) * len(tested)) if isinstance(holdout, Real) else 0
    if not 0 < held_out < len(tested):
        raise InputError(
            f"holdout must be a share, such as 0.2, that leaves some of the {len(tested):,} lessons on each "
            "side."
        )
    kept = {lesson.key for lesson in spread_sample(tested, len(tested) - held_out, stratum, seed)}
    return [[lesson for lesson in tested if lesson.key not in kept]]
