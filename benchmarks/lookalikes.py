"""Any number of vectors that cluster like real embeddings, because they are made from some.

Each is a random blend of a real text's vector and three of its twenty nearest, with noise that has the real
vectors' own covariance. The texts are those of Banking77, TREC and TweetEval's emotion task.
"""

import asyncio
from pathlib import Path

import faiss
import numpy as np
from classifier import banking, emotion, trec

from mentee.models.embedders.local import LocalEmbedder
from mentee.progress import Progress

NOISE = 0.35


def real_vectors(data: Path, kept: Path) -> np.ndarray:
    async def embed(texts: list[str]) -> np.ndarray:
        await (embedder := LocalEmbedder("local:minilm", Progress())).start()
        return np.concatenate(
            [(await embedder.embed(texts[at : at + 128]))[0] for at in range(0, len(texts), 128)]
        )

    if not kept.exists():
        examples = [*banking(data, "train"), *banking(data, "test"), *emotion(data, "train")]
        examples += trec(data, "train_5500.label")
        np.save(kept, unit(asyncio.run(embed(sorted({one.input for one in examples})))))
    return np.random.default_rng(0).permutation(np.load(kept))


def lookalikes(real: np.ndarray, count: int, seed: int) -> np.ndarray:
    chance, made = np.random.default_rng(seed), np.empty((count, real.shape[1]), np.float32)
    nearest = faiss.knn(real, real, 21, faiss.METRIC_INNER_PRODUCT)[1]
    spreads, axes = np.linalg.eigh(np.cov(real.T))
    shape = (axes * np.sqrt(spreads.clip(0))).T.astype(np.float32)
    for start in range(0, count, 20_000):
        size = min(20_000, count - start)
        picks = np.column_stack([np.zeros(size, int), chance.integers(1, 21, (size, 3))])
        parents = nearest[chance.integers(len(real), size=size)[:, None], picks]
        blend = np.einsum("np,npd->nd", chance.dirichlet([1] * 4, size).astype(np.float32), real[parents])
        noise = chance.standard_normal(blend.shape, np.float32) @ shape
        made[start : start + size] = unit(unit(blend) + NOISE * noise)
    return made


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
