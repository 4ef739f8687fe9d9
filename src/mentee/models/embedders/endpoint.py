"""Embeddings from an OpenAI-compatible `/embeddings` route."""

import asyncio
from collections.abc import Sequence

import numpy as np

from mentee.models.base import Embedder, Vectors
from mentee.models.errors import Transient
from mentee.models.hosted.catalogue import Provider
from mentee.models.hosted.completions import read_usage
from mentee.models.hosted.credentials import Address, Choice
from mentee.models.hosted.endpoint import Endpoint
from mentee.models.prices import look_up
from mentee.models.request import estimate_tokens
from mentee.usage import Usage


class EndpointEmbedder(Embedder):
    is_remote = True
    is_serial = False
    batch_size = 256

    def __init__(self, provider: Provider, name: str, choice: Choice, address: Address) -> None:
        self.spec = choice.spec
        self.concurrency = choice.options.concurrency or 4
        self.requests_per_minute = choice.options.requests_per_minute
        self._provider, self._options = provider, choice.options
        self._model_id = provider.model_id(name)
        self._endpoint = Endpoint(provider, address, self._model_id, choice.options.timeout or 120)
        self.identity = f"{address.url} {self._model_id}"

    def describe(self) -> str:
        return f"{self.spec} at {self._endpoint.host}"

    async def prepare(self) -> None:
        self.price, window = await asyncio.to_thread(look_up, self._provider, self._model_id, self._options)
        self.window = self.max_tokens = self._options.window or window or 8192

    async def close(self) -> None:
        await self._endpoint.close()

    async def embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        inputs = [text or " " for text in texts]  # Empty strings are refused.
        body = await self._endpoint.post(
            "embeddings", {"model": self._model_id, "input": inputs, "encoding_format": "float"}
        )
        try:
            rows = sorted(body["data"], key=lambda row: row.get("index", 0))
            vectors = np.array([row["embedding"] for row in rows], np.float32)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Transient("the reply holds no embeddings", maybe_billed=True) from None
        return vectors, read_usage(body, sum(map(estimate_tokens, inputs)))
