"""Compares inputs with the lessons by the embedder's multilingual lead alone.

That serves an input in another language than the lessons, whose English encoders would only add noise, and a
prompt that cannot wait for them. Lessons always have whole vectors, so one index and one fit serve both ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sqlalchemy import Connection

from mentee.memory.search.index import LessonIndex
from mentee.models.base import Embedder, Vectors
from mentee.models.embedders.catalogue import FOREIGN_STRAIN
from mentee.retrieval.familiarity import Yardstick, sample_of
from mentee.task import Task

_USUAL_LESSONS = 0.95


@dataclass(frozen=True)
class Lead:
    """The lead's part in a task's vectors, measured on a sample of its lessons."""

    embedder: Embedder
    texts: Sequence[str]
    length: float
    """That of the lead's part in a lesson's vector."""
    rest: Vectors
    """The lessons' mean in the other parts."""
    yardstick: Yardstick = Yardstick()  # noqa: RUF009

    @classmethod
    def of(cls, connection: Connection, task: Task, index: LessonIndex, embedder: Embedder) -> "Lead | None":
        """Returns None while the task has no lessons."""
        sample, vectors = sample_of(connection, task)
        if not sample:
            return None
        texts = [task.text_to_embed(lesson.input, lesson.options) for lesson in sample]
        own, rest = np.hsplit(vectors, [embedder.lead_dimensions])
        lead = cls(embedder, texts, float(np.linalg.norm(own, axis=1).mean()), rest.mean(axis=0))
        yardstick = Yardstick.of(connection, index, vectors, lead.queries(vectors))
        return replace(lead, yardstick=yardstick or Yardstick())

    @cached_property
    def usual_strain(self) -> float:
        """An input that strains the English encoders more than this is not in the lessons' language."""
        return max(FOREIGN_STRAIN, float(np.quantile(self.embedder.strain(self.texts), _USUAL_LESSONS)))

    def queries(self, vectors: Vectors) -> Vectors:
        """Vectors whose product with a lesson's is the cosine of their leads."""
        return self._beside(vectors, 1 / self.length, np.zeros_like(self.rest))

    def completed(self, vectors: Vectors) -> Vectors:
        """Vectors for the classifier. It takes away the lessons' mean, which leaves it only the lead."""
        return self._beside(vectors, self.length, self.rest)

    def _beside(self, vectors: Vectors, length: float, rest: Vectors) -> Vectors:
        own = vectors[:, : self.embedder.lead_dimensions]
        scaled = own * (length / np.maximum(np.linalg.norm(own, axis=1, keepdims=True), 1e-12))
        return np.hstack([scaled, np.tile(rest, (len(own), 1))], dtype=np.float32)
