"""Exact nearest-neighbour search over vectors of length 1."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mentee.errors import InputError, StoreError
from mentee.messages import Fix, Term

EXTRA_CANDIDATES = 8
"""A search takes this many more than are wanted, to break ties and correct approximate scores."""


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
        return [best(scored, k) for scored in self.scored(vectors, k + EXTRA_CANDIDATES)]

    def scored(self, vectors: NDArray[np.float32], count: int) -> list[list[tuple[float, int]]]:
        """Return, for each vector, the similarity and key of each of the nearest."""
        if self._index is None:
            return [[] for _ in vectors]
        import faiss

        check_size(vectors, self._index.d)
        faiss.omp_set_num_threads(1)  # For this thread only. Idle OpenMP threads would spin on busy cores.
        scores, rows = self._index.search(vectors, min(count, len(self._keys)))
        return [
            [(score, self._keys[row]) for score, row in zip(query_scores, query_rows, strict=True)]
            for query_scores, query_rows in zip(scores.tolist(), rows.tolist(), strict=True)
        ]


def best(scored: Iterable[tuple[float, int]], k: int) -> list[int]:
    """Near ties go to the lower key, so that a prompt does not depend on rounding or on load order."""
    return [key for _, key in sorted((-round(score * 1e5), key) for score, key in scored)[:k]]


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
