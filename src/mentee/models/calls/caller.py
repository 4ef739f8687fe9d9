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
from mentee.models.base import Service
from mentee.models.calls.batches import Batches
from mentee.models.calls.budget import Budget
from mentee.models.calls.limiter import Limiter
from mentee.models.errors import (
    Adjusted,
    CallError,
    Rejected,
    Throttled,
    Transient,
    Unavailable,
    Unreachable,
)
from mentee.models.prices import FREE
from mentee.usage import Usage
from mentee.util.arguments import whole_number

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_ATTEMPTS = 8
_ATTEMPTS_TO_CONNECT = 3
_FAILURES_IN_A_ROW = 5
_SAME_REJECTIONS = 30
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 8.0
_PATIENCE_WHILE_THROTTLED = 600.0
# The first call goes ahead alone, so that a wrong key or parameter is met once and not by every call.
_HEAD_START = 0.3


@dataclass(frozen=True)
class Call(Generic[Result]):
    service: Service
    send: Callable[[int], Awaitable[tuple[Result, Usage]]]
    """Makes one attempt, given the limit on output tokens."""
    input_bound: int
    """No tokenizer counts more input tokens than this."""
    output_limit: int = 0
    least_output: int = 0


class Stop:
    """Shared by the calls of one run. Once set, calls in flight finish and no others start."""

    def __init__(self) -> None:
        self.error: ModelError | None = None
        self._event = asyncio.Event()

    def set(self, error: ModelError) -> None:
        self.error = self.error or error
        self._event.set()

    def check(self) -> None:
        if self.error:
            raise ModelError(str(self.error))

    async def sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._event.wait(), seconds)


class _Line:
    """How things stand with one service."""

    def __init__(self, limiter: Limiter) -> None:
        self.limiter = limiter
        self.starting = asyncio.Lock()
        self.is_started = False
        self.first_call_at: float | None = None
        self.has_answered = asyncio.Event()
        self.answered_at = 0.0
        self.failures_in_a_row = 0
        self.rejections: Counter[str] = Counter()
        self._next_notice = 0.0

    def pause(self, fault: Transient, attempt: int) -> float:
        backoff = min(_FIRST_BACKOFF * 2 ** min(attempt - 1, 10), _LONGEST_BACKOFF)
        seconds = backoff * random.uniform(0.5, 1.0)
        if (
            fault.wait is not None
        ):  # Never sooner than asked, and spread out, so that they do not return as one.
            seconds = min(fault.wait, _PATIENCE_WHILE_THROTTLED) + backoff * random.uniform(0, 0.25)
        if (attempt > 2 or seconds > 10) and time.monotonic() > self._next_notice:
            self._next_notice = time.monotonic() + 60
            log.info("A call is being tried again in %.0f s (%s).", max(seconds, 1), fault)
        return seconds


class Caller:
    def __init__(self, budget: Budget, concurrency: int | None = None, batch: bool = False) -> None:
        if concurrency is not None:
            concurrency = whole_number("concurrency", concurrency, 1, 4096)
        self.budget, self.batches = budget, Batches(budget, batch)
        self._concurrency = concurrency
        self._lines: dict[Service, _Line] = {}

    async def add(self, service: Service) -> None:
        await service.prepare()
        self.budget.require_price(service)
        self.batches.add(service)
        self._lines[service] = _Line(Limiter(self.concurrency(service)))

    def concurrency(self, service: Service) -> int:
        return service.concurrency if service.is_serial else self._concurrency or service.concurrency

    def shared_concurrency(self) -> int | None:
        """What several processes must divide among them. None if all work is done on their own cores."""
        return min((self.concurrency(one) for one in self._lines if not one.is_serial), default=None)

    async def start(self, service: Service) -> None:
        line = self._lines[service]
        if not line.is_started:
            async with line.starting:
                if not line.is_started:
                    await service.start()
                    line.is_started = True

    async def close(self) -> None:
        await self.batches.close()
        for service in self._lines:
            await service.close()

    def slot(self, service: Service) -> Limiter:
        """Held around `send` and the saving of its result, so that a kill loses one reply a slot at most."""
        return self._lines[service].limiter

    async def send(self, call: Call[Result], stop: Stop) -> tuple[Result, Usage]:
        """Try until there is a result. Raises a `CallError` for this call, or a `ModelError` for the run."""
        line = self._lines[call.service]
        try:
            stop.check()
            await self.start(call.service)
            await _let_the_first_call_lead(line)
            return await self._persist(call, line, stop)
        except ModelError as error:
            stop.set(error)
            raise

    async def _persist(self, call: Call[Result], line: _Line, stop: Stop) -> tuple[Result, Usage]:
        began = throttled_at = time.monotonic()
        failures = throttles = 0
        while True:
            try:
                outcome = await self._attempt(call, line, stop)
            except Adjusted:
                continue
            except Throttled as fault:
                line.limiter.throttled()
                # While others are answered, the gate sets the pace; a long sleep would only idle a place.
                throttles = 1 if line.answered_at > throttled_at else throttles + 1
                throttled_at = time.monotonic()
                _check_patience(call.service, fault, max(began, line.answered_at))
                await stop.sleep(line.pause(fault, throttles))
            except Transient as fault:
                failures += 1
                _check_attempts(call.service, line, fault, failures)
                await stop.sleep(line.pause(fault, failures))
            except (Rejected, Unavailable) as fault:
                _check_rejections(call.service, line, fault)
                raise
            else:
                line.limiter.succeeded(outcome[1].seconds)
                line.has_answered.set()
                line.answered_at, line.failures_in_a_row = time.monotonic(), 0
                return outcome

    async def _attempt(self, call: Call[Result], line: _Line, stop: Stop) -> tuple[Result, Usage]:
        price = call.service.price
        rates = price or FREE
        for_input = rates.of(Usage(input_tokens=call.input_bound, cache_write_tokens=call.input_bound))
        each_token = rates.output / 1e6
        most = for_input + each_token * call.output_limit
        reserved = await self.budget.reserve(most, for_input + each_token * call.least_output)
        limit = call.output_limit if reserved >= most else int((reserved - for_input) / each_token)
        charge = Usage()
        try:
            if wait := max(
                await self.budget.seconds_until_turn(call.service), line.limiter.seconds_until_turn()
            ):
                await stop.sleep(wait)
            began = time.monotonic()
            stop.check()
            # Unless we learn otherwise, the provider did all the work that it was allowed to.
            charge = Usage(calls=1, cost=reserved if price else None)
            result, usage = await call.send(limit)
            cost = usage.cost if usage.cost else price.of(usage) if price else None
            charge = replace(usage, calls=1, cost=cost, seconds=time.monotonic() - began)
            return result, charge
        except (CallError, ModelError) as error:
            if not (isinstance(error, CallError) and error.maybe_billed):
                did_no_work = isinstance(error, Throttled | Unreachable | Adjusted | ModelError)
                charge = Usage() if did_no_work else Usage(calls=1)
            raise
        finally:
            self.budget.settle(reserved, charge)


async def _let_the_first_call_lead(line: _Line) -> None:
    if line.first_call_at is None:
        line.first_call_at = time.monotonic()
    elif not line.has_answered.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(
                line.has_answered.wait(), line.first_call_at + _HEAD_START - time.monotonic()
            )


def _check_patience(service: Service, fault: Throttled, waiting_since: float) -> None:
    if time.monotonic() + (fault.wait or 0) - waiting_since > _PATIENCE_WHILE_THROTTLED:
        raise ModelError(
            f"{service.describe()} is taking no calls for over ten minutes ({fault}). Run again later."
        )


def _check_rejections(service: Service, line: _Line, fault: CallError) -> None:
    """One complaint about every input, and no answer to any, is not about the inputs."""
    if line.answered_at or fault.names_the_input:
        return
    line.rejections[str(fault)] += 1
    if line.rejections[str(fault)] >= _SAME_REJECTIONS:
        raise ModelError(f"{service.describe()} refuses every call ({fault}). Put that right and run again.")


def _check_attempts(service: Service, line: _Line, fault: Transient, failures: int) -> None:
    if isinstance(fault, Unreachable) and failures >= _ATTEMPTS_TO_CONNECT and not line.answered_at:
        raise ModelError(f"{service.spec}: {fault}. Check the URL and that the server is up, then run again.")
    if failures >= _ATTEMPTS:
        line.failures_in_a_row += 1
        if line.failures_in_a_row >= max(2 * line.limiter.most, _FAILURES_IN_A_ROW):
            raise ModelError(f"{service.describe()} keeps failing ({fault}). Run again when it is back.")
        raise Transient(f"{fault}, after {failures} attempts")
