"""What an engine can be asked about a sequence of tokens."""

from dataclasses import dataclass
from typing import Any

from mentee.models.local.backend import Tokens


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
