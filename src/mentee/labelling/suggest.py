"""Which rows to label next: those that stand for many doubtful others, and a few at random."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mentee.example import Example
from mentee.kinds import choice_kind_of, kind_of
from mentee.kinds.choice import ChoiceKind
from mentee.labelling.clustering import centred, representatives
from mentee.labelling.pool import Pool, embed_pool, lesson_vectors, sample_of, task_or_new, waiting_rows
from mentee.memory import suggested, tasks
from mentee.messages import Surface
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.prediction.classified import ClassifierResult, classify
from mentee.prediction.engine import Engine
from mentee.prediction.fitter import Wait, can_probe
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import answer, prepare
from mentee.prediction.prediction import Prediction
from mentee.prediction.probe import StateReader
from mentee.prediction.strategies.classifying import NO_LLM
from mentee.retrieval.familiarity import Yardstick
from mentee.task import Task

Sampling = Literal["diversity", "uncertainty", "random"]

ONE_RANDOM_IN = 10

_CLASSIFIER_ALONE = PredictConfig(NO_LLM, min_confidence=0)
_MAX_READ = 20_000
_MAX_HERDED = 4000
_PROBED_FOR_A_ROW, _MAX_PROBED = 3, 300
_MIN_UNCERTAINTY = 1e-3


@dataclass(frozen=True)
class Suggestion(Prediction):
    """A row to label, with the classifier's guess. A task without lessons or labels abstains from guessing.

    Attributes:
        sampling: Why it was chosen: for `"diversity"` in a first batch, and later for `"uncertainty"` or at
            `"random"`. Only the random rows give an unbiased estimate of accuracy.
    """

    sampling: Sampling = "uncertainty"

    def to_dict(self, explain: bool = False, surface: Surface = "python") -> dict[str, Any]:
        """The suggestion as `mentee suggest --json` prints it.

        Args:
            explain: Adds the nearest lessons.
            surface: Whom the error and the notice are worded for.
        """
        return super().to_dict(explain, surface) | {"sampling": self.sampling}


async def suggest(engine: Engine, examples: Sequence[Example], limit: int, seed: int) -> list[Suggestion]:
    context, run = engine.context, Run(engine.context.caller)
    task = await task_or_new(context, examples)
    size = await engine.store.count() if task.key else 0
    rng = random.Random(f"{seed} {size}")
    rows = sample_of(
        await waiting_rows(context, task, examples), max(_MAX_READ if size else _MAX_HERDED, limit), rng
    )
    pool = await embed_pool(engine, run, task, rows if limit else [])
    batch = min(limit, len(pool))
    # They are drawn first, since the rows that uncertainty leaves over are easier than most.
    at_random = rng.sample(range(len(pool)), batch // ONE_RANDOM_IN if size else 0)
    others = sorted(set(range(len(pool))) - set(at_random))
    reader = await _probe_in_use(engine, run, task) if size else None
    best = await most_informative(engine, run, task, pool.take(others), batch - len(at_random), reader)
    can_guess = size > 0 and isinstance(kind_of(task), ChoiceKind)
    sampling: Sampling = "uncertainty" if can_guess else "diversity"
    chosen: list[tuple[int, Sampling]] = [(others[i], sampling) for i in best]
    for position, row in enumerate(at_random, 1):  # Spread out, for whoever labels only the first few.
        chosen.insert(position * ONE_RANDOM_IN - 1, (row, "random"))
    samplings = {pool.examples[row].lesson_id: why for row, why in chosen}
    await asyncio.to_thread(suggested.note, context.store.database, context.name, samplings)
    given = [pool.given[row] for row, _ in chosen]
    blanks = [Prediction("abstained", id=row.id, input=row.input, strategy=NO_LLM.name) for row in given]
    guesses = await guesses_for(engine, run, given) if can_guess else blanks
    return [Suggestion(**vars(guess), sampling=why) for guess, (_, why) in zip(guesses, chosen, strict=True)]


async def most_informative(
    engine: Engine, run: Run, task: Task, pool: Pool, count: int, reader: StateReader | None = None
) -> list[int]:
    """Rows near many others that the classifier doubts and that no lesson is near: uncertainty herding.

    With a `reader`, that gives a shortlist, and the probe's doubts choose from it.
    """
    if not (pool and count):
        return []
    taught = await lesson_vectors(engine, run, task)
    everything = pool.vectors if taught is None else np.vstack([pool.vectors, taught])

    async def herded(rows: np.ndarray, size: int, reader: StateReader | None) -> np.ndarray:
        uncertainty = np.ones(len(rows), np.float32)
        if taught is not None and len(task.labels) != 1 and isinstance(kind_of(task), ChoiceKind):
            doubts = await _uncertainty(engine, run, task, pool.take(rows.tolist()), reader)
            uncertainty = np.maximum(doubts, _MIN_UNCERTAINTY)
        ranked = np.argsort(-uncertainty, kind="stable")
        doubted = ranked[:_MAX_HERDED]
        chosen = await asyncio.to_thread(
            representatives,
            centred(pool.vectors[rows[doubted]], everything),
            size,
            uncertainty[doubted],
            None if taught is None else centred(taught, everything),
        )
        return np.take(rows, [*doubted[chosen], *ranked[_MAX_HERDED:size]])

    rows, shortlisted = np.arange(len(pool)), min(_PROBED_FOR_A_ROW * count, _MAX_PROBED, len(pool))
    if reader is None or shortlisted <= count:
        return list(map(int, await herded(rows, count, None)))
    return list(map(int, await herded(await herded(rows, shortlisted, None), count, reader)))


async def _probe_in_use(engine: Engine, run: Run, task: Task) -> StateReader | None:
    """The reader, if the task has a probe that `auto` uses. Nothing is downloaded to choose rows."""
    fit = await engine.fitter.get(run, task, Wait.ALWAYS)
    reader = await engine.state_reader_for_auto(task) if fit.info.share_probed else None
    return reader if reader and reader.model.is_downloaded else None


async def guesses_for(engine: Engine, run: Run, examples: Sequence[Example]) -> list[Prediction]:
    """The classifier's answers, from a fit that has every lesson."""
    await engine.fitter.get(run, await engine.store.task(), Wait.ALWAYS)
    guesses = []
    for batch in tasks.in_batches(examples, 256):
        prepared = await prepare(engine, run, batch, _CLASSIFIER_ALONE)
        for example, row in zip(batch, prepared, strict=True):
            guesses.append(await answer(run, example, _CLASSIFIER_ALONE, row))
    return guesses


async def _uncertainty(
    engine: Engine, run: Run, task: Task, pool: Pool, reader: StateReader | None
) -> Vectors:
    """How unsure the classifier is of each row, or with a `reader` the probe."""
    fit = await engine.fitter.get(run, task, Wait.ALWAYS, reader)
    results: list[ClassifierResult] = []
    for rows in tasks.in_batches(range(len(pool)), 2048):
        part = pool.take(rows)
        questions = await engine.fitter.questions(run, task, fit, part.examples, part.vectors)
        yardstick, nearest = await engine.retriever.compare(part.vectors) or (Yardstick(), [])
        familiarity = list(map(yardstick.familiarity, nearest))
        results += await classify(fit, task, part.examples, questions, {}, familiarity)

    async def probe(row: int) -> None:
        assert reader
        state, _ = await reader.read(run, pool.examples[row])
        results[row] = results[row].with_state(state)

    if reader and can_probe(fit, reader):
        await engine.context.ask_each(reader.model, "Reading the shortlist", range(len(pool)), probe)
    guesses = (result.alone(Prediction("answered")) for result in results)
    doubts = [
        choice_kind_of(task).uncertainty(one.confidence or 0, one.probabilities or {}) for one in guesses
    ]
    return np.array(doubts, np.float32)
