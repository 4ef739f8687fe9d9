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
from mentee.prediction.classified import classify
from mentee.prediction.engine import Engine
from mentee.prediction.fitter import Wait
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import answer, prepare
from mentee.prediction.prediction import Prediction
from mentee.prediction.strategies import NO_LLM
from mentee.retrieval.familiarity import Yardstick
from mentee.task import Task

Sampling = Literal["diversity", "uncertainty", "random"]

ONE_RANDOM_IN = 10

_CLASSIFIER_ALONE = PredictConfig(NO_LLM, min_confidence=0)
_MAX_READ = 20_000
_SHORTLIST = 4000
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
        await waiting_rows(context, task, examples), max(_MAX_READ if size else _SHORTLIST, limit), rng
    )
    pool = await embed_pool(engine, run, task, rows if limit else [])
    batch = min(limit, len(pool))
    # They are drawn first, since the rows that uncertainty leaves over are easier than most.
    at_random = rng.sample(range(len(pool)), batch // ONE_RANDOM_IN if size else 0)
    others = sorted(set(range(len(pool))) - set(at_random))
    best = await most_informative(engine, run, task, pool.take(others), batch - len(at_random))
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


async def most_informative(engine: Engine, run: Run, task: Task, pool: Pool, count: int) -> list[int]:
    """Rows near many others that the classifier doubts and that no lesson is near: uncertainty herding."""
    if not (pool and count):
        return []
    taught = await lesson_vectors(engine, run, task)
    uncertainty = np.ones(len(pool), np.float32)
    if taught is not None and len(task.labels) != 1 and isinstance(kind_of(task), ChoiceKind):
        uncertainty = np.maximum(await _uncertainty(engine, run, task, pool), _MIN_UNCERTAINTY)
    ranked = np.argsort(-uncertainty, kind="stable")
    shortlist = ranked[:_SHORTLIST]
    everything = pool.vectors if taught is None else np.vstack([pool.vectors, taught])
    chosen = await asyncio.to_thread(
        representatives,
        centred(pool.vectors[shortlist], everything),
        count,
        uncertainty[shortlist],
        None if taught is None else centred(taught, everything),
    )
    return [*shortlist[chosen].tolist(), *ranked[_SHORTLIST:count].tolist()]


async def guesses_for(engine: Engine, run: Run, examples: Sequence[Example]) -> list[Prediction]:
    """The classifier's answers, from a fit that has every lesson."""
    await engine.fitter.get(run, await engine.store.task(), Wait.ALWAYS)
    guesses = []
    for batch in tasks.in_batches(examples, 256):
        prepared = await prepare(engine, run, batch, _CLASSIFIER_ALONE)
        for example, row in zip(batch, prepared, strict=True):
            guesses.append(await answer(run, example, _CLASSIFIER_ALONE, row))
    return guesses


async def _uncertainty(engine: Engine, run: Run, task: Task, pool: Pool) -> Vectors:
    """How unsure the classifier is of each row."""
    fit = await engine.fitter.get(run, task, Wait.ALWAYS)
    uncertainty = []
    for rows in tasks.in_batches(range(len(pool)), 2048):
        part = pool.take(rows)
        questions = await engine.fitter.questions(run, task, part.examples, part.vectors)
        yardstick, nearest = await engine.retriever.compare(part.vectors) or (Yardstick(), [])
        familiarity = list(map(yardstick.familiarity, nearest))
        for result in await classify(fit, task, part.examples, questions, {}, familiarity):
            guess = result.alone(Prediction("answered"))
            uncertainty.append(
                choice_kind_of(task).uncertainty(guess.confidence or 0, guess.probabilities or {})
            )
    return np.array(uncertainty, np.float32)
