"""Where attention pays: lessons to critique, labels to check, and rows to label next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection

from mentee.example import LabelValue
from mentee.learner.auto.fit import Fit
from mentee.memory import lessons
from mentee.memory.records import Lesson
from mentee.models.base import Vectors


@dataclass(frozen=True)
class Suspect:
    """A lesson whose label the other lessons speak against."""

    lesson: Lesson
    likely_label: LabelValue
    confidence: float
    """In the likely label."""

    def to_dict(self) -> dict[str, Any]:
        return self.lesson.to_dict() | {"likely_label": self.likely_label, "confidence": self.confidence}


def most_instructive(candidates: Sequence[Lesson], fit: Fit, count: int) -> list[Lesson]:
    """Those on the border between two labels, from each label in turn.

    A lesson that the others settle teaches nothing, and one that they all speak against may be mislabelled.
    """
    verdicts = fit.about.verdicts
    margins = {
        key: abs(own - rival)
        for key, own, rival in zip(verdicts.keys, verdicts.own, verdicts.rivals, strict=True)
    }
    taken: Counter[object] = Counter()
    ranked: list[tuple[int, int, int]] = []
    for position, lesson in sorted(enumerate(candidates), key=lambda pair: margins.get(pair[1].key, 1.0)):
        taken[group := None if lesson.options else lesson.label] += 1
        ranked.append((taken[group], len(ranked), position))
    return [candidates[position] for position in sorted(position for *_, position in sorted(ranked)[:count])]


def suspects(fit: Fit, limit: int, connection: Connection) -> list[Suspect]:
    """The least likely labels first. A label that a person has corrected or confirmed is not doubted."""
    verdicts = fit.about.verdicts
    doubted = sorted(
        (own, key, rival, share)
        for key, own, rival, share in zip(
            verdicts.keys, verdicts.own, verdicts.rival, verdicts.rivals, strict=True
        )
        if share > own
    )
    found = lessons.by_keys(connection, [key for _, key, *_ in doubted])
    return [
        Suspect(lesson, rival, share)
        for _, key, rival, share in doubted
        if (lesson := found.get(key)) and lesson.source == "file"
    ][:limit]


def worth_labelling(confidence: Sequence[float], vectors: Vectors, count: int) -> list[int]:
    """Rows that the classifier doubts, that are typical of many others, and that are unlike each other."""
    centre = vectors.mean(axis=0)
    alike = np.clip((vectors @ vectors.T - centre @ centre) / max(1 - float(centre @ centre), 1e-3), 0, 1)
    company = np.sort(alike, axis=1)[:, -6:].mean(axis=1)
    worth = (1 - np.array(confidence)) * company + 1e-9
    chosen: list[int] = []
    for _ in range(min(count, len(worth))):
        chosen.append(best := int(worth.argmax()))
        worth *= 1 - alike[best] ** 2
        worth[chosen] = -1
    return chosen
