"""What can go wrong with one call, sorted by what to do about it.

A fault that should stop the whole run is a `ModelError`.
"""

from collections.abc import Awaitable
from typing import TypeVar

from mentee.errors import ModelError

Result = TypeVar("Result")


class CallError(Exception):
    """This call failed, and the run goes on."""

    can_retry = True
    """Whether another run may do better."""
    maybe_billed = False


class Transient(CallError):
    """Trying again may work."""

    def __init__(self, message: str, *, wait: float | None = None, maybe_billed: bool = False) -> None:
        super().__init__(message)
        self.wait = wait
        self.maybe_billed = maybe_billed


class Throttled(Transient):
    """The provider wants fewer calls. It did no work."""


class Unreachable(Transient):
    """No connection was made, so nothing was sent."""


class Pending(Transient):
    """The call is in a provider's batch, and a later run will have its reply."""

    MESSAGE = "it is waiting in a batch"

    def __init__(self) -> None:
        super().__init__(self.MESSAGE)


class Adjusted(CallError):
    """The provider refused a parameter, which has been changed: send the call again."""


class Rejected(CallError):
    """The provider will not take this input, however often it is sent."""

    can_retry = False


class TooLong(Rejected):
    """The prompt does not fit the model's window."""


class CapReached(CallError):
    """The call was not made, because it could pass a spending cap."""

    OPENING = "the cap of"


class CapTooSmall(CapReached):
    """The cap does not cover even one call."""

    can_retry = False


async def or_model_error(work: Awaitable[Result]) -> Result:
    """For work whose only calls are embeddings, and that has no row to fail instead."""
    try:
        return await work
    except CallError as fault:
        raise ModelError(f"Embedding failed: {fault}. Run again to go on.") from None
