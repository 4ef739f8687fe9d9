"""Whether an input is like the lessons: as near to one of them as they are to each other."""

import math
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from mentee.memory import lessons
from mentee.memory.records import Lesson
from mentee.memory.search.index import LessonIndex, Scored
from mentee.models.base import Vectors
from mentee.task import Task

# The share of inputs drawn like the lessons that count as unfamiliar all the same.
_FALSE_ALARMS = 0.05
_NOT_CLOSE = 0.3
_FEWEST_LESSONS, _SAMPLED_LESSONS, _NEIGHBOURS = 8, 400, 20
# On the way from the similarity of any two lessons to 1, a neighbour past this is a copy.
_COPY = 0.85


@dataclass(frozen=True)
class Yardstick:
    """How near the lessons lie to each other. With too few to tell, every input passes."""

    by_chance: float = -1.0
    """The similarity of any two."""
    usual: float = -1.0
    """All but the loneliest have a neighbour this similar."""
    close: float = -1.0
    """Most of them have one this similar."""

    @classmethod
    def of(
        cls, connection: Connection, index: LessonIndex, vectors: Vectors, queries: Vectors
    ) -> "Yardstick | None":
        """Search with each sampled lesson's query. Returns None if the stored index is damaged."""
        if len(vectors) < _FEWEST_LESSONS:
            return cls()
        neighbours = index.scored(connection, queries, _NEIGHBOURS)
        if neighbours is None:
            return None
        by_chance = float(queries.mean(axis=0) @ vectors.mean(axis=0))
        copy = by_chance + _COPY * (1 - by_chance)
        nearest = sorted(
            max((score for score, _ in own if score < copy), default=min(own)[0]) for own in neighbours
        )
        ranks = (max(int(share * (len(nearest) + 1)) - 1, 0) for share in (_FALSE_ALARMS, _NOT_CLOSE))
        return cls(by_chance, *(nearest[rank] for rank in ranks))

    def familiarity(self, nearest: float) -> float:
        """1 for a familiar input. That of an unfamiliar one falls to 0 at the distance of any two lessons."""
        if nearest >= self.usual - 1e-5:
            return 1.0
        return (max(nearest - self.by_chance, 0) / max(self.usual - self.by_chance, 1e-3)) ** 2


def sample_of(connection: Connection, task: Task) -> tuple[list[Lesson], Vectors]:
    """Some lessons and their vectors. Those out of scope lie anywhere, and would make all look usual."""
    sample = lessons.by_keys(connection, lessons.sample_by_id(connection, task, _SAMPLED_LESSONS))
    found = lessons.vectors(
        connection, [key for key, one in sample.items() if one.label != task.out_of_scope]
    )
    return [sample[key] for key in found], np.array(list(found.values()), np.float32)


def nearest_of(neighbours: Scored) -> float:
    """The similarity of an input's nearest lesson."""
    return max(neighbours)[0] if neighbours else 1


def basis_of_yardstick(connection: Connection, task: Task) -> object:
    """What a yardstick depends on. It stands until the lessons have grown by about 2%."""
    return task.version.start, task.out_of_scope, round(50 * math.log1p(lessons.count(connection, task)))
