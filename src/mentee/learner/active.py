"""The two lists for the user: labels that look wrong, and rows to label next."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mentee.example import Example
from mentee.learner.auto import attention
from mentee.learner.auto.attention import Suspect
from mentee.learner.predict import PredictConfig, Predictor
from mentee.learner.prediction import Prediction
from mentee.learner.strategies import NO_LLM
from mentee.masking import masked
from mentee.memory import lessons, tasks
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import CallError

_METHOD = PredictConfig(NO_LLM)
_SHORTLIST = 3000


async def find_suspects(predictor: Predictor, limit: int) -> list[Suspect]:
    fit = await predictor.fitter.current(Run(predictor.bench.caller), await predictor.check(_METHOD))
    return await predictor.bench.read(partial(attention.suspects, fit, limit))


async def suggest(predictor: Predictor, examples: Sequence[Example], limit: int) -> list[Prediction]:
    bench, task = predictor.bench, await predictor.check(_METHOD)
    await predictor.fitter.current(run := Run(bench.caller), task)
    numbered = (replace(one, id=at) if one.id is None else one for at, one in enumerate(examples, 1))
    distinct = {
        masked(one, task.settings.mask).lesson_id: one for one in reversed(list(numbered)) if not one.is_blank
    }
    known = await bench.read(lambda connection: lessons.by_ids(connection, task, list(distinct)))
    waiting = [one for id, one in reversed(distinct.items()) if id not in known]
    doubted: list[tuple[Prediction, Vectors]] = []
    with bench.progress.track("Reading", len(waiting)) as advance:
        for some in tasks.in_batches(waiting, 256):
            for example, found in zip(some, await predictor.prepare(run, some, _METHOD), strict=True):
                if isinstance(found, CallError):
                    if found.can_retry:
                        raise found
                else:
                    doubted.append((await predictor.answer(run, example, _METHOD, found), found.vector))
            doubted = heapq.nsmallest(
                max(_SHORTLIST, limit), doubted, key=lambda pair: pair[0].confidence or 0
            )
            advance(len(some))
    if not doubted:
        return []
    confidence = [one.confidence or 0 for one, _ in doubted]
    vectors = np.stack([vector for _, vector in doubted])
    return [doubted[at][0] for at in attention.worth_labelling(confidence, vectors, limit)]
