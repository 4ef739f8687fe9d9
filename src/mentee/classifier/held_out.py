"""Decides which lessons are left out together, and which count towards a figure. Every figure goes by it."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mentee.memory.records import Lesson
from mentee.task import Task
from mentee.util.text import MAX_CHARACTERS_READ

INDEPENDENT_SHARE = 0.75
"""Lessons that are left out in turn answer each other, so their errors vary like those of fewer rows."""

_GRAM = 4
_ALIKE, _RELATED, _QUOTED = 0.8, 0.5, 0.9
_HASHES, _HASHES_SORTED_BY = 24, 4
# A text that comes back more often than this is a pattern, which new rows will follow too.
_MAX_COPIES, _MAX_SHARE, _FEW = 50, 0.2, 4


@dataclass(frozen=True)
class HeldOut:
    """The arrays have an entry for each lesson."""

    groups: np.ndarray
    """Near-copies share a number. Each would give away the others' label, so they are left out together."""
    is_picked: np.ndarray
    """Whether it was picked for being hard, which makes it unlike the rows to come."""

    @classmethod
    def of(cls, task: Task, lessons: Sequence[Lesson], picked_keys: Collection[int]) -> "HeldOut":
        groups = near_copies([task.text_to_embed(lesson.input, lesson.options) for lesson in lessons])
        return cls(groups, np.array([lesson.key in picked_keys for lesson in lessons], bool))

    def take(self, chosen: Sequence[int]) -> "HeldOut":
        return HeldOut(self.groups[list(chosen)], self.is_picked[list(chosen)])

    @cached_property
    def distinct(self) -> np.ndarray:
        """The position of one lesson of each group, since its copies are no further evidence."""
        order = np.argsort(self.is_picked, kind="stable")
        return np.sort(order[np.unique(self.groups[order], return_index=True)[1]])

    @cached_property
    def tested(self) -> np.ndarray:
        """Those of them that stand for new rows. An accuracy is measured on these."""
        return np.asarray(self.distinct[~self.is_picked[self.distinct]])

    @cached_property
    def together(self) -> list[list[int]]:
        """The positions in each group."""
        members: dict[int, list[int]] = {}
        for position, group in enumerate(self.groups.tolist()):
            members.setdefault(group, []).append(position)
        return list(members.values())


def near_copies(texts: Sequence[str]) -> np.ndarray:
    """Number the texts, so that those which share nearly all their telling wording get the same number."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    size = len(texts)
    if size < 2:
        return np.arange(size)
    wording, weights = _wording(texts)
    first, second = _likely_pairs(wording, weights)
    batches = (slice(start, start + size) for start in range(0, len(first), size))
    is_alike = np.concatenate([_are_copies(wording[first[rows]], wording[second[rows]]) for rows in batches])
    links = coo_matrix((is_alike[is_alike], (first[is_alike], second[is_alike])), (size, size))
    _, groups = connected_components(links, directed=False)
    is_pattern = np.bincount(groups)[groups] > np.clip(_MAX_SHARE * size, _FEW, _MAX_COPIES)
    return np.where(is_pattern, size + np.arange(size), groups)


def _are_copies(one: Any, other: Any) -> np.ndarray:
    """Row by row: whether they are much alike, or one quotes the other, or they differ by a typing slip."""
    both = one.multiply(other)
    shared, *masses = (rows.sum(axis=1).A1 for rows in (both, one.power(2), other.power(2)))
    cosine = shared / np.sqrt(masses[0] * masses[1])
    is_quoted = shared >= _QUOTED * np.minimum(*masses)
    is_a_slip = np.maximum(one.getnnz(axis=1), other.getnnz(axis=1)) - both.getnnz(axis=1) <= _GRAM
    return np.asarray((cosine >= _ALIKE) | ((cosine >= _RELATED) & (is_quoted | is_a_slip)))


def _wording(texts: Sequence[str]) -> tuple[Any, np.ndarray]:
    """A row for each text, and the weight of each run of characters. The rarer ones weigh more."""
    from scipy.sparse import csr_matrix

    grams = list(map(_grams, texts))
    _, columns, counts = np.unique(np.concatenate(grams), return_inverse=True, return_counts=True)
    weights = np.log((len(texts) + 1) / counts).astype(np.float32)
    return csr_matrix((weights[columns], columns, np.cumsum([0, *map(len, grams)]))), weights


def _grams(text: str) -> np.ndarray:
    """A hash of each distinct run of characters, whatever the case and the spacing."""
    words = unicodedata.normalize("NFKC", text[:MAX_CHARACTERS_READ]).casefold().split()
    spaced = f" {' '.join(words)} ".ljust(_GRAM)
    codes = np.frombuffer(spaced.encode("utf-32-le", "replace"), "<u4").astype(np.uint64)
    return np.unique(np.convolve(codes, np.uint64(1_114_117) ** np.arange(_GRAM, dtype=np.uint64), "valid"))


def _likely_pairs(wording: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Texts that sort side by side by their weighted MinHashes. Comparing all pairs would be quadratic."""
    rng, size = np.random.default_rng(0), wording.shape[0]
    draws = (rng.exponential(size=len(weights)) / weights**2 for _ in range(_HASHES))
    hashes = np.array([np.minimum.reduceat(draw[wording.indices], wording.indptr[:-1]) for draw in draws])
    orders = np.array([np.lexsort(np.roll(hashes, i, axis=0)[:_HASHES_SORTED_BY]) for i in range(_HASHES)])
    before, after = orders[:, :-1], orders[:, 1:]
    return np.divmod(np.unique(np.minimum(before, after) * size + np.maximum(before, after)), size)
