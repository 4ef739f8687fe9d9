"""What the call path needs from a model or an embedder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mentee.models.prices import FREE, Price
from mentee.models.request import Reply, Request
from mentee.usage import Usage

Vectors = NDArray[np.float32]


class Service(ABC):
    spec: str
    """The name that the user gave it."""
    concurrency: int = 1
    is_serial: bool = False
    """It runs on this machine's cores, so more calls at once would only slow each other."""
    requests_per_minute: float | None = None
    price: Price | None = FREE
    identity: str | None = None
    """All that decides its replies, besides the request. With None, its replies are not journalled."""
    window: int
    """Tokens of input and reply together."""

    async def prepare(self) -> None:  # noqa: B027
        """Find out price and window, with no call and no download."""

    async def start(self) -> None:  # noqa: B027
        """Do the slow set-up, such as a download. Called once, before the first call."""

    async def close(self) -> None:  # noqa: B027
        """Let go of connections and processes."""

    def describe(self) -> str:
        return self.spec


class Model(Service):
    writes_json: bool = True
    """Whether the prompt must ask for JSON. The embedded model is steered field by field instead."""
    gives_probabilities: bool = False
    """Whether a reply says how likely each of a field's choices was."""
    follows_openings: bool = False
    """Whether it is made to start each value with one of the field's openings."""
    has_hidden_states: bool = False
    """Whether a probe can read its hidden states."""
    needs_scaffolding: bool = False
    """Whether it is too small to be left to plan the agent's steps by itself."""
    calls_tools: bool = False
    """Whether a request may declare functions."""
    may_think_unannounced: bool = False
    """Whether only its first reply can show if it thinks, and so needs a higher output limit."""
    thinking_tokens: int = 0
    """A guess at the thinking in one reply, for estimates."""

    def output_limit(self, request: Request, generous: bool = False) -> int:
        """How many tokens to allow a reply; `generous` is for a second try after one was cut off."""
        return request.reply_tokens

    @abstractmethod
    async def complete(self, request: Request, output_limit: int) -> Reply:
        """Make one attempt. Raises a `CallError` or a `ModelError`."""


class Embedder(Service):
    batch_size: int = 64
    is_remote: bool = False
    max_tokens: int | None = None
    """How much of a text it reads, once it is started. None if that is not known."""
    is_serial = True
    lead: "Embedder | None" = None
    """A quick multilingual part of it, which also works alone."""
    lead_dimensions: int = 0
    """How many numbers that part gives, at the start of each vector."""

    def can_read(self, text: str) -> bool:
        """Whether its tokenizer, if that is at hand, knows the letters that a text is written in."""
        return True

    def strain(self, texts: Sequence[str]) -> list[float]:
        """For each text, how many tokens its other parts need for one of the lead's."""
        return [1.0] * len(texts)

    def would_cut(self, text: str) -> bool:
        """Whether its own tokenizer, if that is at hand, counts more tokens in a text than it reads."""
        return False

    @abstractmethod
    async def embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        """Make one attempt, with one row for each text. Raises a `CallError` or a `ModelError`."""
