"""What the embedded model needs from the runtime that it runs on."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from mentee.usage import Usage

Tokens = tuple[int, ...]

# Stands for each message while a chat template is rendered, so that no text is read as a control token.
SLOT = "@@slot@@"


@dataclass
class Prompt:
    """The tokens of one request's messages, which its fields are written after."""

    tokens: Tokens
    cached_tokens: int | None = None
    """How many of them did not have to be read. It is None until the model has been asked something."""

    def note_cached(self, count: int) -> None:
        """Keep the first count, since later calls find the prompt where the first one left it."""
        if self.cached_tokens is None:
            self.cached_tokens = min(max(count, 0), len(self.tokens))


@dataclass(frozen=True)
class Written:
    text: str
    is_cut_off: bool


@dataclass(frozen=True)
class Row:
    """A sequence whose hidden states are wanted."""

    tokens: Tokens
    start: int
    """The position at which its own tokens begin, after the instruction."""


@dataclass(frozen=True)
class HiddenStates:
    """One row for each request, with the bands of layers side by side, from the lowest up.

    Each layer's states are normalised, and the layers of a band are averaged.
    """

    last: NDArray[np.float32]
    """The state at the last token."""
    mean: NDArray[np.float32]
    """The mean state from the start of the last message to the last token."""
    usage: Usage
    """Its `input_tokens` are those that were really read, without any that were cached or shared."""


class Backend(Protocol):
    spec: str
    """The spec that a task should remember."""
    identity: str
    window: int
    """The model's own limit may lower it during `start`."""
    concurrency: int
    end_of_turn: Tokens

    @property
    def is_downloaded(self) -> bool: ...

    @property
    def is_healthy(self) -> bool: ...

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    async def tokenize(self, text: str) -> Tokens:
        """Tokenize plain text, in which nothing is a control token."""

    async def frames(self, roles: Sequence[str]) -> list[Tokens]:
        """Return the tokens that the template puts before each message, and those that open the reply."""

    def reserve(self, tokens: int) -> AbstractAsyncContextManager[object]:
        """Wait until a request of this length can run beside the others."""

    async def weigh(self, prompt: Prompt, paths: Mapping[str, Tokens]) -> dict[str, float]:
        """Return each choice's probability, given its tokens up to the end of the turn."""

    async def write(self, prompt: Prompt, start: Tokens, max_tokens: int, stops: Sequence[str]) -> Written:
        """Go on greedily after `start`, up to the end of the turn or to just before one of the stops."""


@runtime_checkable
class StateReader(Protocol):
    """A backend that can also give hidden states."""

    state_identity: str
    state_bands: int
    """How many bands of layers a state is made of. All are equally wide."""

    async def hidden_states(self, rows: Sequence[Row]) -> HiddenStates: ...

    def clear_cache(self) -> None:
        """Drop all that has been read, so that later requests are read in full."""


def marker_after_a_reply(rendered: str) -> str:
    """Return the control token that ends a reply, given a template filled in for user, assistant and user."""
    frames = rendered.split(SLOT)
    found = re.search(r"<[^<>\s]+>", frames[2]) if len(frames) > 3 else None
    return found[0] if found else ""
