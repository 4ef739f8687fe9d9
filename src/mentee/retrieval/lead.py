"""Compares inputs with the lessons by the embedder's multilingual lead alone.

That serves an input in another language than the lessons, whose English encoders would only add noise, and a
prompt that cannot wait for them. Lessons always have whole vectors, so one index and one fit serve both ways.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from sqlalchemy import Connection

from mentee.memory.search.index import LessonIndex
from mentee.models.base import Embedder, Vectors
from mentee.models.embedders.catalogue import FOREIGN_STRAIN
from mentee.retrieval.familiarity import Yardstick, sample_of
from mentee.task import Task

_USUAL_LESSONS = 0.95
_RIDGE_STRENGTH = 1.0


class Lead:
    """The lead's part in a task's vectors, and how the other parts follow it, on a sample of the lessons."""

    def __init__(self, embedder: Embedder, texts: Sequence[str], vectors: Vectors) -> None:
        self.yardstick = Yardstick()
        self._embedder, self._texts = embedder, texts
        own, rest = np.hsplit(vectors, [embedder.lead_dimensions])
        self._length = float(np.linalg.norm(own, axis=1).mean())
        self._own_mean, self._rest_mean = own.mean(axis=0), rest.mean(axis=0)
        centred = _unit(own - self._own_mean)
        gram = centred @ centred.T + _RIDGE_STRENGTH * np.eye(len(own), dtype=np.float32)
        self._to_rest = centred.T @ np.linalg.solve(gram, rest - self._rest_mean)

    @classmethod
    def of(cls, connection: Connection, task: Task, index: LessonIndex, embedder: Embedder) -> "Lead | None":
        """Returns None while the task has no lessons."""
        sample, vectors = sample_of(connection, task)
        if not sample:
            return None
        lead = cls(embedder, [task.text_to_embed(lesson.input, lesson.options) for lesson in sample], vectors)
        lead.yardstick = Yardstick.of(connection, index, vectors, lead.queries(vectors)) or lead.yardstick
        return lead

    @cached_property
    def usual_strain(self) -> float:
        """An input that strains the English encoders more than this is not in the lessons' language."""
        return max(FOREIGN_STRAIN, float(np.quantile(self._embedder.strain(self._texts), _USUAL_LESSONS)))

    def queries(self, vectors: Vectors) -> Vectors:
        """Vectors whose product with a lesson's is the cosine of their leads."""
        own = _unit(vectors[:, : len(self._own_mean)]) / self._length
        return np.pad(own, [(0, 0), (0, len(self._rest_mean))])

    def completed(self, vectors: Vectors) -> Vectors:
        """Vectors for the classifier. A ridge regression on the lead supplies their other parts."""
        own = _unit(vectors[:, : len(self._own_mean)]) * self._length
        return np.hstack([own, self._rest_mean + _unit(own - self._own_mean) @ self._to_rest])


def _unit(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6), np.float32)
