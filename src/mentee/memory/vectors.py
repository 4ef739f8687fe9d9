"""Exact nearest-neighbour search over vectors of length 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mentee.errors import InputError, StoreError


class VectorIndex:
    def __init__(self) -> None:
        self._keys: list[int] = []
        self._index: Any = None

    def add(self, keys: Sequence[int], vectors: NDArray[np.float32]) -> None:
        import faiss

        if self._index is None:
            self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._check_size(vectors)
        self._index.add(vectors)
        self._keys += keys

    def nearest(self, vectors: NDArray[np.float32], k: int) -> list[list[int]]:
        """For each vector, the keys of the nearest vectors, nearest first."""
        if self._index is None or k == 0:
            return [[] for _ in vectors]
        import faiss

        self._check_size(vectors)
        faiss.omp_set_num_threads(1)  # For this thread only. Idle OpenMP threads would spin on busy cores.
        scores, rows = self._index.search(vectors, min(k + 8, len(self._keys)))
        # Near ties go to the lower key, so that a prompt does not depend on rounding or on load order.
        return [
            [
                key
                for _, key in sorted(zip(its_scores, (self._keys[row] for row in its_rows), strict=True))[:k]
            ]
            for its_scores, its_rows in zip((-scores).round(5).tolist(), rows.tolist(), strict=True)
        ]

    def _check_size(self, vectors: NDArray[np.float32]) -> None:
        if self._index is not None and vectors.shape[1] != self._index.d:
            raise InputError(
                f"The embedder gives {vectors.shape[1]} numbers for a text, but those stored have "
                f"{self._index.d}. If it has changed, run: mentee memory reembed --embedder SPEC"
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
