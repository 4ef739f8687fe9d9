"""What the engine can be asked about a sequence of tokens, and how it is set up."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mentee.models.local.backend import Tokens
from mentee.models.local.onnx.architecture import Architecture


@dataclass(frozen=True)
class EngineConfig:
    folder: Path
    shape: Architecture
    probe_layers: tuple[int, ...]
    """The layers whose outputs make a hidden state, counted from 1."""
    capacity: int
    """The number of tokens that the attention cache holds."""
    threads: int


@dataclass(frozen=True)
class NextToken:
    """Asks for the likeliest next token."""

    tokens: Tokens


@dataclass(frozen=True)
class Logits:
    """Asks for the logit of each candidate as the next token."""

    tokens: Tokens
    candidates: Tokens


@dataclass(frozen=True)
class States:
    """Asks for two states: that of the last token, and the mean of those from position `start` on."""

    tokens: Tokens
    start: int


Query = NextToken | Logits | States


@dataclass
class Outcome:
    tokens_read: int = 0
    """The tokens that were computed for this query, and not found in the cache or shared with another."""
    answer: Any = None
    """It is None while some of the query's tokens are still to be read."""
