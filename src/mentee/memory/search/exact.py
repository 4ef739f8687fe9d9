"""Exact nearest-neighbour search over vectors of length 1."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mentee.errors import InputError, StoreError

SPARE = 8
"""Candidates beyond those wanted, among which ties and rough scores are settled."""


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
        """For each vector, the keys of the nearest vectors, nearest first."""
        return [best(scored, k) for scored in self.scored(vectors, k + SPARE)]

    def scored(self, vectors: NDArray[np.float32], count: int) -> list[list[tuple[float, int]]]:
        """For each vector, the likeness and key of the nearest."""
        if self._index is None:
            return [[] for _ in vectors]
        import faiss

        check_size(vectors, self._index.d)
        faiss.omp_set_num_threads(1)  # For this thread only. Idle OpenMP threads would spin on busy cores.
        scores, rows = self._index.search(vectors, min(count, len(self._keys)))
        return [
            [(score, self._keys[row]) for score, row in zip(its_scores, its_rows, strict=True)]
            for its_scores, its_rows in zip(scores.tolist(), rows.tolist(), strict=True)
        ]


def best(scored: Iterable[tuple[float, int]], k: int) -> list[int]:
    """Near ties go to the lower key, so that a prompt does not depend on rounding or on load order."""
    return [key for _, key in sorted((-round(score * 1e5), key) for score, key in scored)[:k]]


def check_size(vectors: NDArray[np.float32], stored: int) -> None:
    if vectors.shape[1] != stored:
        raise InputError(
            f"The embedder gives {vectors.shape[1]} numbers for a text, but those stored have "
            f"{stored}. If it has changed, run: mentee memory reembed --embedder SPEC"
        )


def decode_vectors(blobs: Sequence[bytes]) -> NDArray[np.float32]:
    sizes = {len(blob) for blob in blobs}
    if len(sizes) == 1 and (size := sizes.pop()) and size % 4 == 0:
        vectors = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)
        if np.isfinite(vectors).all():
            return vectors
    raise StoreError(
        "The stored vectors are damaged or of mixed sizes. Rebuild them with: mentee memory reembed"
    )
