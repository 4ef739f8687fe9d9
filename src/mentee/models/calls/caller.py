"""The one path that every call takes: concurrency, retries, caps and accounting."""

import asyncio
import logging
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from mentee.errors import ModelError
from mentee.messages import notify
from mentee.models.base import Service
from mentee.models.calls.batches import Batches
from mentee.models.calls.budget import Budget
from mentee.models.calls.limiter import Limiter
from mentee.models.errors import (
    Adjusted,
    CallError,
    OversizedReply,
    Rejected,
    Throttled,
    Transient,
    Unavailable,
    Unreachable,
)
from mentee.models.prices import FREE
from mentee.usage import Usage
from mentee.util.arguments import whole_number
from mentee.util.concurrency import HeadStart

Result = TypeVar("Result")

_MAX_ATTEMPTS = 8
_MAX_ATTEMPTS_TO_CONNECT = 3
_MAX_FAILURES_IN_A_ROW = 5
_MAX_SAME_REJECTIONS = 30
_FIRST_BACKOFF = 0.25
_MAX_BACKOFF = 8.0
_MAX_THROTTLED_SECONDS = 600.0
# The first call goes ahead alone, so that a wrong key or parameter is met once and not by every call.
_HEAD_START = 0.3
_MAX_WAIT_FOR_FIRST_REPLY = 10.0


@dataclass(frozen=True)
class Call(Generic[Result]):
    service: Service
    send: Callable[[int], Awaitable[tuple[Result, Usage]]]
    """This makes one attempt, given the limit on output tokens."""
    input_bound: int
    """No tokenizer counts more input tokens than this."""
    output_limit: int = 0
    min_output: int = 0


class Stop:
    """The calls of one run share this. Once it is set, calls in flight finish and no others start."""

    def __init__(self) -> None:
        self.error: ModelError | None = None
        self._event = asyncio.Event()

    def set(self, error: ModelError) -> None:
        self.error = self.error or error
        self._event.set()

    def check(self) -> None:
        if self.error:
            raise ModelError(self.error.cause, self.error.fix)

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), seconds)


class _ServiceState:
    """The concurrency limit and the recent successes and failures of one service."""

    def __init__(self, limiter: Limiter) -> None:
        self.limiter = limiter
        self.starting = asyncio.Lock()
        self.is_started = False
        self.first_answer = HeadStart()
        self.first_reply = HeadStart()
        self.answered_at = 0.0
        self.failures_in_a_row = 0
        self.rejections: Counter[str] = Counter()
        self._next_notice = 0.0

    def pause(self, error: Transient, attempt: int) -> float:
        backoff = min(_FIRST_BACKOFF * 2 ** min(attempt - 1, 10), _MAX_BACKOFF)
        seconds = backoff * random.uniform(0.5, 1.0)
        if error.wait is not None:  # Never sooner than asked, and with jitter, so that calls do not bunch.
            seconds = min(error.wait, _MAX_THROTTLED_SECONDS) + backoff * random.uniform(0, 0.25)
        if (attempt > 2 or seconds > 10) and time.monotonic() > self._next_notice:
            self._next_notice = time.monotonic() + 60
            notify(
                f"A call is being tried again in {max(seconds, 1):.0f} s ({error.cause}).", level=logging.INFO
            )
        return seconds


class Caller:
    def __init__(self, budget: Budget, concurrency: int | None = None, batch: bool = False) -> None:
        if concurrency is not None:
            concurrency = whole_number("concurrency", concurrency, 1, 4096)
        self.budget, self.batches = budget, Batches(budget, batch)
        self._concurrency = concurrency
        self._states: dict[Service, _ServiceState] = {}

    async def add(self, service: Service, is_asked: bool = True) -> None:
        """Prepare a service for calls. A model that is only probed need not take batches."""
        await service.prepare()
        self.budget.require_price(service)
        if is_asked:
            self.batches.add(service)
        self._states[service] = _ServiceState(Limiter(self.concurrency(service)))

    def concurrency(self, service: Service) -> int:
        if service.is_serial:
            return service.concurrency
        return self._concurrency or service.concurrency

    def shared_concurrency(self) -> int | None:
        """Return what several processes must divide, or None if all work is done on their own cores."""
        return min(
            (self.concurrency(service) for service in self._states if not service.is_serial), default=None
        )

    async def start(self, service: Service) -> None:
        state = self._states[service]
        if not state.is_started:
            async with state.starting:
                if not state.is_started:
                    await service.start()
                    state.is_started = True

    async def close(self) -> None:
        await self.batches.close()
        for service in self._states:
            await service.close()

    def slot(self, service: Service) -> Limiter:
        """Hold this around `send` and the saving of its result, so that a kill loses one reply a slot."""
        return self._states[service].limiter

    async def await_first_reply(self, service: Service) -> None:
        """Let all calls but the first wait until that has ended, though not for long."""
        await self._states[service].first_reply.wait(_MAX_WAIT_FOR_FIRST_REPLY)

    async def send(self, call: Call[Result], stop: Stop) -> tuple[Result, Usage]:
        """Try until there is a result. Raises a `CallError` for this call, or a `ModelError` for the run."""
        state = self._states[call.service]
        try:
            stop.check()
            await self.start(call.service)
            await state.first_answer.wait(_HEAD_START)
            return await self._send_with_retries(call, state, stop)
        except ModelError as error:
            stop.set(error)
            raise
        finally:
            state.first_reply.release()

    async def _send_with_retries(
        self, call: Call[Result], state: _ServiceState, stop: Stop
    ) -> tuple[Result, Usage]:
        began = throttled_at = time.monotonic()
        failures = throttles = 0
        while True:
            try:
                outcome = await self._attempt(call, state, stop)
            except Adjusted:
                continue
            except Throttled as error:
                state.limiter.throttled()
                # While others are answered, the limiter sets the pace; a long sleep would only idle a place.
                throttles = 1 if state.answered_at > throttled_at else throttles + 1
                throttled_at = time.monotonic()
                _check_throttled_time(call.service, error, max(began, state.answered_at))
                await stop.sleep(state.pause(error, throttles))
            except Transient as error:
                failures += 1
                _check_attempts(call.service, state, error, failures)
                await stop.sleep(state.pause(error, failures))
            except (Rejected, Unavailable) as error:
                _check_rejections(call.service, state, error)
                raise
            else:
                state.limiter.succeeded(outcome[1].seconds)
                state.first_answer.release()
                state.answered_at, state.failures_in_a_row = time.monotonic(), 0
                return outcome

    async def _attempt(self, call: Call[Result], state: _ServiceState, stop: Stop) -> tuple[Result, Usage]:
        price = call.service.price
        rates = (price or FREE).highest_up_to(call.input_bound)
        input_cost = rates.of(Usage(input_tokens=call.input_bound, cache_write_tokens=call.input_bound))
        token_cost = rates.output / 1e6
        worst_case = input_cost + token_cost * call.output_limit
        reserved = await self.budget.reserve(worst_case, input_cost + token_cost * call.min_output)
        limit = call.output_limit if reserved >= worst_case else int((reserved - input_cost) / token_cost)
        charge = Usage()
        try:
            wait = max(await self.budget.seconds_until_turn(call.service), state.limiter.seconds_until_turn())
            if wait:
                await stop.sleep(wait)
            began = time.monotonic()
            stop.check()
            # Unless we learn otherwise, the provider did all the work that it was allowed to.
            charge = Usage(calls=1, cost=reserved if price else None)
            result, usage = await call.send(limit)
            cost = usage.cost or (price.of(usage) if price else None)
            charge = replace(usage, calls=1, cost=cost, seconds=time.monotonic() - began)
            return result, charge
        except (CallError, ModelError) as error:
            maybe_billed = (
                error.maybe_billed if isinstance(error, CallError) else isinstance(error, OversizedReply)
            )
            if not maybe_billed:
                did_no_work = isinstance(error, Throttled | Unreachable | Adjusted | ModelError)
                charge = Usage() if did_no_work else Usage(calls=1)
            raise
        finally:
            self.budget.settle(reserved, charge)


def _check_throttled_time(service: Service, error: Throttled, waiting_since: float) -> None:
    if time.monotonic() + (error.wait or 0) - waiting_since > _MAX_THROTTLED_SECONDS:
        raise ModelError(
            f"{service.describe()} is taking no calls for over ten minutes ({error.cause}).",
            "Run again later.",
        )


def _check_rejections(service: Service, state: _ServiceState, error: CallError) -> None:
    """Stop the run if many inputs get one complaint and none gets an answer."""
    if state.answered_at or error.names_the_input:
        return
    state.rejections[str(error)] += 1
    if state.rejections[str(error)] >= _MAX_SAME_REJECTIONS:
        raise ModelError(
            f"{service.describe()} refuses every call ({error.cause}).", "Put that right and run again."
        )


def _check_attempts(service: Service, state: _ServiceState, error: Transient, failures: int) -> None:
    if isinstance(error, Unreachable) and failures >= _MAX_ATTEMPTS_TO_CONNECT and not state.answered_at:
        raise ModelError(
            f"{service.spec}: {error.cause}.", "Check the URL and that the server is up, then run again."
        )
    if failures >= _MAX_ATTEMPTS:
        state.failures_in_a_row += 1
        if state.failures_in_a_row >= max(2 * state.limiter.max_concurrency, _MAX_FAILURES_IN_A_ROW):
            raise ModelError(
                f"{service.describe()} keeps failing ({error.cause}).", "Run again when it is back."
            )
        raise Transient(f"{error.cause}, after {failures} attempts", error.fix)
