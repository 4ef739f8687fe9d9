"""Runs strategies over labelled rows."""

import logging
from collections.abc import Sequence
from functools import partial

from mentee.errors import InputError
from mentee.example import Example, LabelValue, label_text, tags_of
from mentee.kinds import KINDS
from mentee.learner.evaluation.metrics import Outcome
from mentee.learner.evaluation.results import Evaluation
from mentee.learner.evaluation.suggestibility import measure_suggestibility
from mentee.learner.generating import applicable, has_only_closed_fields
from mentee.learner.ingest import check_fits
from mentee.learner.options import EvalConfig, PredictConfig
from mentee.learner.predict import Predictor
from mentee.learner.strategies import NO_LLM, PROBE, has_choices
from mentee.learner.stream import PredictionStream
from mentee.masking import masked
from mentee.memory import lessons
from mentee.memory.teaching import label_in
from mentee.task import Task
from mentee.util.text import counted, excerpt
from mentee.util.wording import argument

log = logging.getLogger(__name__)


async def evaluate(
    predictor: Predictor, examples: Sequence[Example], config: EvalConfig, warns: bool = True
) -> Evaluation:
    context, task = predictor.context, (await predictor.resources.retriever.view()).task
    check_fits(task, examples)
    kind = KINDS[task.kind]
    normalised = kind.normalise(task, [task.match_fields(example) for example in examples])
    examples, rater_agreement = kind.pool_raters(task, normalised)
    truths = [label_in(task, example) for example in examples]
    hidden = [masked(example, task.settings.mask) for example in examples]
    ids = [example.lesson_id for example in hidden]
    learned = await context.read(partial(lessons.by_ids, task=task, ids=ids))
    in_memory = sum(id in learned for id in ids)
    if warns:
        _warn_about_rows(task, examples, in_memory)
    if len(examples) < len(normalised):
        log.info(
            "Rows with the same input are taken as its raters, which leaves %s.",
            counted(len(examples), "row"),
        )

    if config.suggestibility and kind.is_generated:
        raise InputError(
            f"Suggestibility needs a wrong answer to choose, and a task of {task.kind} has none."
        )
    needs_model = kind.is_generated and not has_only_closed_fields(task)
    if config.curve and needs_model and not any(each.strategy.needs.model for each in config.strategies):
        raise InputError(
            f"Only the model can answer task '{task.name}' in full, so its curve costs calls. "
            f"To go ahead, add {argument('strategy', 'auto')}."
        )
    wanted = applicable(task, config.strategies) if config.adds_probe else config.strategies
    compared, free = list(wanted), PredictConfig(NO_LLM, config.strategies[0].k)
    size = await context.read(partial(lessons.count, task=task)) if has_choices(task) else 0
    if size and free not in compared:
        compared.append(free)  # Nothing should lose to it unnoticed.
    if size and config.adds_probe and await predictor.resources.state_reader(task):
        compared.insert(-1, PredictConfig(PROBE, free.k))
    rows = {}
    for strategy in compared:
        rows[strategy.strategy.name] = await _outcomes(predictor, strategy, examples, truths, config.fresh)
    suggestions = (
        await measure_suggestibility(context, task, hidden, config.fresh) if config.suggestibility else []
    )
    numeric_values = kind.numeric_values(task, truths)
    return Evaluation(
        rows, task.kind, in_memory, suggestions, examples, numeric_values, rater_agreement, task=task
    )


async def _outcomes(
    predictor: Predictor,
    config: PredictConfig,
    examples: Sequence[Example],
    truths: Sequence[LabelValue],
    fresh: bool,
) -> list[Outcome]:
    stream = PredictionStream(predictor, config, len(examples))
    outcomes: list[Outcome] = []
    try:
        await stream.open(config.strategy.name, keep_journal=True, fresh=fresh)
        async for prediction in stream.through(examples):
            outcomes.append(Outcome.of(prediction, truths[len(outcomes)]))
    finally:
        await stream.close(is_finished=len(outcomes) == len(examples))
    return outcomes


def _warn_about_rows(task: Task, examples: Sequence[Example], in_memory: int) -> None:
    if in_memory:
        log.warning(
            "%s of %s are also in memory, which raises the scores. Test on rows that were not learned.",
            f"{in_memory:,}",
            counted(len(examples), "test row"),
        )
    truths = (label_in(task, example) for example in examples if not example.options)
    unknown = [truth for truth in truths if not all(map(task.label_for, tags_of(truth)))]
    if unknown and not KINDS[task.kind].is_generated:
        log.warning(
            "The task has never seen the label of %s (%s), so they cannot be right.",
            counted(len(unknown), "row"),
            excerpt(", ".join(dict.fromkeys(map(label_text, unknown))), 100),
        )
