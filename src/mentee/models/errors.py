"""What can go wrong with one call. What must stop the whole run is a `ModelError`."""

from enum import StrEnum

from mentee.errors import ModelError
from mentee.messages import Fix, Message


class Failure(StrEnum):
    """Why a call gave no reply. Programs decide by this, and people read the message beside it."""

    REJECTED = "rejected"
    """This input cannot be answered, however often it is sent."""
    UNAVAILABLE = "unavailable"
    """The model did not answer this time."""
    UNUSABLE = "unusable"
    """The model replied, but with nothing that the work could use."""
    PENDING = "pending"
    """The call is waiting in a provider's batch."""
    CAP_REACHED = "cap_reached"
    """The call could have passed a spending cap, so it was not made."""
    CAP_TOO_SMALL = "cap_too_small"
    """The cap does not cover even one call."""

    @property
    def is_about_input(self) -> bool:
        """Whether the input is the cause. Every other failure is about this run, and not this input."""
        return self is Failure.REJECTED

    @property
    def is_cap(self) -> bool:
        """Whether a higher spending cap would let the call through."""
        return self in (Failure.CAP_REACHED, Failure.CAP_TOO_SMALL)

    @property
    def can_retry(self) -> bool:
        """Whether the same command may do better if it is run again."""
        return self not in (Failure.REJECTED, Failure.CAP_TOO_SMALL)


class CallError(Exception):
    """This call failed, and the run goes on. The cause is a clause, such as "the input is empty"."""

    failure = Failure.UNAVAILABLE
    maybe_billed = False
    names_the_input = False
    """Whether the provider has said that the input is the cause, which is otherwise our guess."""

    def __init__(self, cause: str, fix: Fix | str = "") -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    @property
    def message(self) -> Message:
        """The cause and the fix. A full stop is put between them, if there is a fix."""
        return Message(f"{self.cause.rstrip('.')}." if self.fix else self.cause, self.fix)

    def __str__(self) -> str:
        return str(self.message)

    @property
    def can_retry(self) -> bool:
        return self.failure.can_retry

    def stopping(self, work: str, usual_fix: str) -> ModelError:
        """The error for work that cannot go on without this call."""
        return ModelError(f"{work} stopped: {self.cause}.", self.fix or usual_fix)


class Transient(CallError):
    """Trying again at once may work."""

    def __init__(
        self, cause: str, fix: Fix | str = "", *, wait: float | None = None, maybe_billed: bool = False
    ) -> None:
        super().__init__(cause, fix)
        self.wait = wait
        self.maybe_billed = maybe_billed


class Throttled(Transient):
    """The provider wants fewer calls. It did no work."""


class Unreachable(Transient):
    """No connection was made, so nothing was sent."""


class Pending(Transient):
    """The call is in a provider's batch, and a later run will have its reply."""

    failure = Failure.PENDING

    def __init__(self, cause: str = "it is waiting in a batch", fix: Fix | str = "") -> None:
        super().__init__(cause, fix)


class Unavailable(CallError):
    """The user's own model could not be reached. It has made its own retries, so a later run may work."""


class Adjusted(CallError):
    """The provider refused a parameter, which has been changed: send the call again."""


class UnusableReply(CallError):
    """A step of learning got nothing out of the reply. Another run may get a better one."""

    failure = Failure.UNUSABLE


class Rejected(CallError):
    """The provider will not take this input, however often it is sent."""

    failure = Failure.REJECTED


class NoToolCalls(Rejected):
    """The provider takes no functions for this model."""


class TooLong(Rejected):
    """The prompt does not fit the model's window."""

    names_the_input = True


class CapReached(CallError):
    """The call was not made, because it could pass a spending cap."""

    failure = Failure.CAP_REACHED


class CapTooSmall(CapReached):
    """The cap does not cover even one call."""

    failure = Failure.CAP_TOO_SMALL


def error_for(failure: Failure, cause: str, fix: Fix | str = "") -> CallError:
    """The error that a recorded failure came from."""
    errors = (Rejected, Transient, UnusableReply, Pending, CapReached, CapTooSmall)
    return next(error(cause, fix) for error in errors if error.failure is failure)


class OversizedReply(ModelError):
    """It stops the run, as any `ModelError` does, but the provider has done the work and may bill for it."""
