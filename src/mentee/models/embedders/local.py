"""The embedder behind the `local` specs: one encoder on this machine, or several side by side."""

import asyncio
from collections.abc import Sequence

import numpy as np

from mentee.models.base import Embedder, Vectors
from mentee.models.embedders.catalogue import encoders_of
from mentee.models.embedders.encoder import Encoder
from mentee.progress import Progress
from mentee.usage import Usage


class LocalEmbedder(Embedder):
    batch_size = 128

    def __init__(self, spec: str, progress: Progress) -> None:
        self.spec = spec
        self._encoders = [Encoder(info, progress) for info in encoders_of(spec)]
        self.max_tokens = min(encoder.info.max_tokens for encoder in self._encoders)

    async def start(self) -> None:
        for encoder in self._encoders:
            await encoder.start()

    async def embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        return await asyncio.to_thread(self._embed, texts), Usage()

    def _embed(self, texts: Sequence[str]) -> Vectors:
        if len(self._encoders) == 1:
            return self._encoders[0].embed(texts)
        parts = []
        for encoder in self._encoders:
            vectors = encoder.embed(texts)
            parts.append(vectors * (encoder.info.weight / np.linalg.norm(vectors, axis=1, keepdims=True)))
        return np.hstack(parts)
