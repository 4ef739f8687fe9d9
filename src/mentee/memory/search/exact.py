"""Exact nearest-neighbour search over vectors of length 1."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mentee.errors import InputError, StoreError
from mentee.messages import Fix, Term

EXTRA_CANDIDATES = 8
"""A search takes this many more than are wanted, to break ties and correct approximate scores."""
_STEPS = 1e5  # Similarities tie if they are equal to five decimals.


class VectorIndex:
    def __init__(self) -> None:
        self._keys: list[int] = []
        self._index: Any = None

    def add(self, keys: Sequence[int], vectors: NDArray[np.float32]) -> None:
        import faiss

        if self._index is None:
            self._index = faiss.IndexFlatIP(vectors.shape[1])
        check_size(vectors, self._index.d)
        self._index.add(vectors)
        self._keys += keys

    def __len__(self) -> int:
        return len(self._keys)

    def nearest(self, vectors: NDArray[np.float32], k: int) -> list[list[int]]:
        """Return, for each vector, the keys of the nearest vectors, nearest first."""
        return [best(scored, k) for scored in self.scored(vectors, k)]

    def scored(self, vectors: NDArray[np.float32], k: int) -> list[list[tuple[float, int]]]:
        """Return, for each vector, the similarity and key of its `k` nearest and a few more."""
        if self._index is None:
            return [[] for _ in vectors]
        import faiss

        check_size(vectors, self._index.d)
        faiss.omp_set_num_threads(1)  # For this thread only. Idle OpenMP threads would spin on busy cores.
        count, found = min(k + EXTRA_CANDIDATES, len(self)), []
        for vector, scores, rows in zip(vectors, *self._index.search(vectors, count), strict=True):
            if count < len(self) and scores[k - 1] - scores[-1] < 1 / _STEPS:
                # The tie may go on past the last candidate, where FAISS chose by the order of loading.
                _, scores, rows = self._index.range_search(vector[None], float(scores[-1]) - 1 / _STEPS)
            keys = [self._keys[row] for row in rows.tolist()]
            found.append(heapq.nsmallest(count, zip(scores.tolist(), keys, strict=True), key=_rank))
        return found


def best(scored: Iterable[tuple[float, int]], k: int) -> list[int]:
    return [key for _, key in sorted(scored, key=_rank)[:k]]


def _rank(scored: tuple[float, int]) -> tuple[int, int]:
    """Ties go to the lower key, so that a prompt does not depend on rounding or on the order of loading."""
    score, key = scored
    return -round(score * _STEPS), key


def check_size(vectors: NDArray[np.float32], stored: int) -> None:
    if vectors.shape[1] != stored:
        reembed = Term("call Learner.reembed()", "run: mentee memory reembed --embedder SPEC")
        raise InputError(
            f"The embedder gives {vectors.shape[1]} numbers for a text, but those stored have {stored}.",
            Fix("If it has changed, {}", reembed),
        )


def decode_vectors(blobs: Sequence[bytes]) -> NDArray[np.float32]:
    sizes = {len(blob) for blob in blobs}
    size = sizes.pop() if len(sizes) == 1 else 0
    if size and size % 4 == 0:
        vectors = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)
        if np.isfinite(vectors).all():
            return vectors
    reembed = Term("Learner.reembed()", "mentee memory reembed")
    raise StoreError(
        "The stored vectors are damaged or of mixed sizes.", Fix("Rebuild them with: {}", reembed)
    )
