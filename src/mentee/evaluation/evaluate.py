"""`evaluate`: compares strategies on test rows, or on lessons that are held out."""

from collections.abc import Iterable
from dataclasses import replace

from mentee.data.examples import Examples
from mentee.errors import InputError
from mentee.evaluation.cross_validation import cross_validate, with_curve
from mentee.evaluation.options import EvalConfig
from mentee.evaluation.results import Evaluation
from mentee.evaluation.run import evaluate_rows
from mentee.evaluation.scorers import Judge, with_scores
from mentee.example import Example
from mentee.learning.ingest import check_label_names, usable_examples
from mentee.messages import collecting_notices
from mentee.prediction.engine import Engine


async def evaluate(engine: Engine, examples: Iterable[Example] | None, config: EvalConfig) -> Evaluation:
    live, engine = engine.context, engine.answering
    if live.caller.batches.submits:
        raise InputError("evaluate needs its answers now.", "Use a learner without batch=True.")
    with collecting_notices() as notices:
        config = await config.for_task(engine)
        judge = await Judge.named(live, config.judge) if config.judge else None
        if examples is None and not config.suggestibility:
            evaluation = await cross_validate(engine, config)
        elif examples is None or config.holdout or config.folds:
            raise InputError(
                "holdout and folds test on the lessons.", "They go without examples or suggestibility."
            )
        else:
            if isinstance(examples, Examples):
                check_label_names(await engine.store.task(), examples.columns.label_names)
            evaluation = await evaluate_rows(engine, usable_examples(examples)[0], config)
            if config.curve:
                evaluation = await with_curve(engine, evaluation, config)
        if judge or config.scorer:
            evaluation = await with_scores(evaluation, config, judge)
    return replace(evaluation, notices=notices)
