"""Runs strategies over labelled rows."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from mentee.classifier.held_out import INDEPENDENT_SHARE
from mentee.errors import InputError
from mentee.evaluation.metrics import Outcome
from mentee.evaluation.options import EvalConfig
from mentee.evaluation.results import Evaluation
from mentee.evaluation.splits import Part, parts_for, without
from mentee.evaluation.suggestibility import measure_suggestibility
from mentee.example import Example, label_text
from mentee.kinds import kind_of
from mentee.kinds.text import GeneratedKind
from mentee.masking import masked
from mentee.memory.guidance.rewrites import Texts
from mentee.memory.teaching import label_in
from mentee.messages import Fix, notify
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import applicable
from mentee.prediction.strategies.base import USE_AUTO
from mentee.prediction.strategies.classifying import NO_LLM, PROBE
from mentee.prediction.stream import answer_all
from mentee.retrieval.embedding import PARTLY_READ
from mentee.task import Task
from mentee.util.text import counted, excerpt

log = logging.getLogger(__name__)


async def evaluate_rows(
    engine: Engine, examples: Sequence[Example], config: EvalConfig, parts: Sequence[Part] = ()
) -> Evaluation:
    """No row is answered by a task that has seen it. Lessons that are held out bring their own `parts`."""
    context, task = engine.context, await engine.store.task()
    kind = kind_of(task)
    kind.check_examples(task, examples)
    normalised = kind.normalise(task, [task.match_fields(example) for example in examples])
    examples, rater_agreement = kind.pool_raters(task, normalised)
    truths = [label_in(task, example) for example in examples]
    hidden = [masked(example, task.settings.mask) for example in examples]
    in_memory, distinct = 0, len(examples)
    if not parts:
        parts, distinct = await engine.store.read(parts_for, hidden)
        in_memory = sum(len(part.rows) for part in parts if part.absent)
        _remark_on_rows(task, examples, in_memory)
    if len(examples) < len(normalised):
        left = counted(len(examples), "row")
        notify(f"Rows with the same input are taken as its raters, which leaves {left}.", level=logging.INFO)
    if isinstance(kind, GeneratedKind):
        _check_can_measure(task, config)
    context.models.clear_caches()  # Learning may have just read these rows.
    rows = await answer_parts(engine, examples, config, parts)
    suggestions = (
        await measure_suggestibility(context, task, hidden, config.fresh) if config.suggestibility else []
    )
    scale = kind.numeric_values(task, truths)
    evaluation = Evaluation(rows, task.kind, in_memory, suggestions, examples, scale, rater_agreement)
    has_folds = sum(bool(part.absent) for part in parts) > 1
    share = distinct / len(examples) * (INDEPENDENT_SHARE if has_folds else 1)
    return replace(evaluation, task=task, parts=parts, independent_share=share)


async def answer_parts(
    engine: Engine,
    examples: Sequence[Example],
    config: EvalConfig,
    parts: Sequence[Part],
    texts: Texts | None = None,
) -> dict[str, list[Outcome]]:
    """Each strategy's outcomes, in the order of the examples."""
    task = await engine.store.task()
    compared = await _compared(engine, task, config)
    outcomes: dict[str, dict[int, Outcome]] = {each.strategy.name: {} for each in compared}
    for number, part in enumerate(parts, 1):
        if part.absent:
            log.info(
                "Holding out %s (part %d of %d).", counted(len(part.absent), "lesson"), number, len(parts)
            )
        asked = [examples[row] for row in part.rows]
        async with without(engine, part.absent, config, texts) as answering:
            for each in compared:
                if each is not compared[0]:  # It would look cheap if another had read its inputs for it.
                    engine.context.models.clear_caches()
                answers = await answer_all(answering, asked, each, each.strategy.name, config.fresh)
                for row, answer in zip(part.rows, answers, strict=True):
                    outcomes[each.strategy.name][row] = Outcome.of(answer, label_in(task, examples[row]))
                if any(PARTLY_READ in answer.notices for answer in answers):
                    engine.notice(PARTLY_READ.cause)
    return {name: [found[row] for row in sorted(found)] for name, found in outcomes.items()}


async def _compared(engine: Engine, task: Task, config: EvalConfig) -> list[PredictConfig]:
    wanted = applicable(task, config.strategies) if config.adds_probe else config.strategies
    compared, free = list(wanted), PredictConfig(NO_LLM, config.strategies[0].k)
    size = await engine.store.count() if kind_of(task).has_choices(task) else 0
    if size and free not in compared:
        compared.append(free)  # Nothing should lose to it unnoticed.
    if size and config.adds_probe and await engine.state_reader(task):
        compared.insert(-1, PredictConfig(PROBE, free.k))
    return list(dict.fromkeys(compared))


def _check_can_measure(task: Task, config: EvalConfig) -> None:
    """Refuse what cannot be measured on written answers."""
    if config.suggestibility:
        raise InputError(
            f"Suggestibility needs a wrong answer to choose, and a task of {task.kind} has none."
        )
    is_free = not any(each.strategy.needs.model for each in config.strategies)
    if config.curve and is_free and not task.has_only_closed_fields:
        raise InputError(
            f"Only the model can answer task '{task.name}' in full, so its curve costs calls.",
            Fix("To go ahead, add {}.", USE_AUTO),
        )


def _remark_on_rows(task: Task, examples: Sequence[Example], in_memory: int) -> None:
    if in_memory:
        notify(
            f"{in_memory:,} of {counted(len(examples), 'test row')} are also in memory, or nearly so. "
            "They are answered without those lessons."
        )
    truths = (label_in(task, example) for example in examples if not example.options)
    if unknown := [truth for truth in truths if not all(map(task.label_for, kind_of(task).listed(truth)))]:
        names = excerpt(", ".join(dict.fromkeys(map(label_text, unknown))), 100)
        notify(
            f"The task has never seen the label of {counted(len(unknown), 'row')} ({names}), "
            "so they cannot be right."
        )
