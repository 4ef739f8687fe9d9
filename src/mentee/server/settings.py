"""What the person who starts a server decides. Clients can change none of it."""

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from mentee.errors import InputError
from mentee.prediction.strategies import DEFAULT_STRATEGY

MAX_BODY_BYTES = 1_000_000
MAX_FILE_BYTES = 50_000_000
MAX_BATCH_INPUTS = 500
MAX_JOBS = 100

_MIN_TOKEN_LENGTH = 16


class Scope(IntEnum):
    """Each includes those before it."""

    PREDICT = 1
    READ = 2
    WRITE = 3


_VARIABLES = {
    "MENTEE_PREDICT_TOKEN": Scope.PREDICT,
    "MENTEE_READ_TOKEN": Scope.READ,
    "MENTEE_TOKEN": Scope.WRITE,
}


@dataclass(frozen=True)
class Settings:
    strategy: str = DEFAULT_STRATEGY
    docs: Path | None = None
    keep: int = 10_000
    """How many answers each task keeps, for feedback and review."""
    keep_days: float = 7
    audit_share: float = 0.05
    max_queue: int = 1000
    hosts: Sequence[str] | None = ()
    """The host names that it answers to besides loopback's. None allows any."""
    tokens: Mapping[str, Scope] = field(default_factory=dict, repr=False)

    def scope_of(self, token: str | None) -> Scope | None:
        if not self.tokens:
            return Scope.WRITE
        offered = (token or "").encode(errors="replace")
        scopes = [
            scope for known, scope in self.tokens.items() if secrets.compare_digest(known.encode(), offered)
        ]
        return max(scopes, default=None)


def tokens_from_environment() -> dict[str, Scope]:
    """Tokens are not taken from flags, which other users of a machine can see."""
    tokens = {}
    for variable, scope in _VARIABLES.items():
        for token in filter(None, map(str.strip, os.environ.get(variable, "").split(","))):
            if len(token) < _MIN_TOKEN_LENGTH or not token.isascii():
                raise InputError(
                    f"A token in {variable} needs {_MIN_TOKEN_LENGTH} or more ASCII characters.",
                    "Use a longer one.",
                )
            tokens[token] = scope
    return tokens
