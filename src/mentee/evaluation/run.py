"""Runs strategies over labelled rows."""

import logging
from collections.abc import Sequence

from mentee.errors import InputError
from mentee.evaluation.metrics import Outcome
from mentee.evaluation.options import EvalConfig
from mentee.evaluation.results import Evaluation
from mentee.evaluation.suggestibility import measure_suggestibility
from mentee.example import Example, label_text
from mentee.kinds import kind_of
from mentee.kinds.text import GeneratedKind
from mentee.masking import masked
from mentee.memory import lessons
from mentee.memory.teaching import label_in
from mentee.messages import Fix, notify
from mentee.prediction.engine import Engine
from mentee.prediction.generating import has_only_closed_fields
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import applicable
from mentee.prediction.strategies import NO_LLM, PROBE, USE_AUTO
from mentee.prediction.stream import answer_all
from mentee.retrieval.embedding import PARTLY_READ
from mentee.task import Task
from mentee.util.text import counted, excerpt


async def evaluate_rows(
    engine: Engine, examples: Sequence[Example], config: EvalConfig, warns: bool = True
) -> Evaluation:
    context, task = engine.context, await engine.store.task()
    kind = kind_of(task)
    kind.check_examples(task, examples)
    normalised = kind.normalise(task, [task.match_fields(example) for example in examples])
    examples, rater_agreement = kind.pool_raters(task, normalised)
    truths = [label_in(task, example) for example in examples]
    hidden = [masked(example, task.settings.mask) for example in examples]
    ids = [example.lesson_id for example in hidden]
    learned = await engine.store.read(lessons.by_ids, ids)
    in_memory = sum(id in learned for id in ids)
    if warns:
        _warn_about_rows(task, examples, in_memory)
    if len(examples) < len(normalised):
        left = counted(len(examples), "row")
        notify(f"Rows with the same input are taken as its raters, which leaves {left}.", level=logging.INFO)
    if isinstance(kind, GeneratedKind):
        _check_can_measure(task, config)
    wanted = applicable(task, config.strategies) if config.adds_probe else config.strategies
    compared, free = list(wanted), PredictConfig(NO_LLM, config.strategies[0].k)
    size = await engine.store.count() if kind.has_choices(task) else 0
    if size and free not in compared:
        compared.append(free)  # Nothing should lose to it unnoticed.
    if size and config.adds_probe and await engine.state_reader(task):
        compared.insert(-1, PredictConfig(PROBE, free.k))
    rows = {}
    for strategy in compared:
        answers = await answer_all(engine, examples, strategy, strategy.strategy.name, config.fresh)
        rows[strategy.strategy.name] = list(map(Outcome.of, answers, truths))
        if any(PARTLY_READ in answer.notices for answer in answers):
            engine.notice(PARTLY_READ.cause)
    suggestions = (
        await measure_suggestibility(context, task, hidden, config.fresh) if config.suggestibility else []
    )
    numeric_values = kind.numeric_values(task, truths)
    return Evaluation(
        rows, task.kind, in_memory, suggestions, examples, numeric_values, rater_agreement, task=task
    )


def _check_can_measure(task: Task, config: EvalConfig) -> None:
    """Refuse what cannot be measured on written answers."""
    if config.suggestibility:
        raise InputError(
            f"Suggestibility needs a wrong answer to choose, and a task of {task.kind} has none."
        )
    is_free = not any(each.strategy.needs.model for each in config.strategies)
    if config.curve and is_free and not has_only_closed_fields(task):
        raise InputError(
            f"Only the model can answer task '{task.name}' in full, so its curve costs calls.",
            Fix("To go ahead, add {}.", USE_AUTO),
        )


def _warn_about_rows(task: Task, examples: Sequence[Example], in_memory: int) -> None:
    if in_memory:
        notify(
            f"{in_memory:,} of {counted(len(examples), 'test row')} are also in memory, "
            "which raises the scores.",
            "Test on rows that were not learned.",
        )
    truths = (label_in(task, example) for example in examples if not example.options)
    if unknown := [truth for truth in truths if not all(map(task.label_for, kind_of(task).listed(truth)))]:
        names = excerpt(", ".join(dict.fromkeys(map(label_text, unknown))), 100)
        notify(
            f"The task has never seen the label of {counted(len(unknown), 'row')} ({names}), "
            "so they cannot be right."
        )
