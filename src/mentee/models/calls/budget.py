"""Caps on calls, money and rate. A call reserves the most that it could cost before it is sent."""

import asyncio
import math
import sys
import time
from collections.abc import Callable

from mentee.errors import InputError
from mentee.messages import Fix, option
from mentee.models.base import Service
from mentee.models.errors import CapReached, CapTooSmall
from mentee.usage import Usage, dollars
from mentee.util.arguments import amount
from mentee.util.text import counted


class Budget:
    def __init__(self, max_cost: float | None = None, max_calls: int | None = None) -> None:
        self.spent = Usage()
        self.on_spend: Callable[[Usage], None] = lambda usage: None
        self.max_cost = None if max_cost is None else amount("max_cost", max_cost)
        self.max_calls = None if max_calls is None else int(min(amount("max_calls", max_calls), sys.maxsize))
        self._calls_used = self._calls_in_flight = 0
        self._money_used = self._money_in_flight = 0.0
        self._next_starts: dict[str, float] = {}
        self._settled = asyncio.Event()

    def require_price(self, service: Service) -> None:
        if self.max_cost is not None and service.price is None:
            raise InputError(
                f"A cost cap needs a price, and none is known for {service.spec}.",
                Fix(
                    "Use {}, or give it a name and a price (dollars for a million tokens) in mentee.toml "
                    "and use that name:\n{}",
                    option("max_calls"),
                    f'  [models.mine]\n  model = "{service.spec}"\n'
                    "  price = { input = 0.15, output = 0.60 }",
                ),
            )

    def covers(self, each: Usage) -> float:
        """Return how many more times `each` can be spent, which is infinite without a cap."""
        times = math.inf
        if self.max_calls is not None and each.calls:
            times = (self.max_calls - self._calls_used) // each.calls
        if self.max_cost is not None and each.cost:
            times = min(times, (self.max_cost - self._money_used) // each.cost)
        return max(times, 0)

    async def reserve(self, worst_case: float, minimum: float) -> float:
        """Reserve one call and `worst_case` dollars. The last of the money will do if it covers `minimum`."""
        while True:
            can_take_the_rest = minimum <= self._money_left and not self._calls_in_flight
            if self._has_call_left and (worst_case <= self._money_left or can_take_the_rest):
                granted = min(worst_case, self._money_left)
                self._calls_in_flight += 1
                self._money_in_flight += granted
                return granted
            if not self._calls_in_flight:
                raise self._cap_error(minimum)
            await self._settled.wait()  # Calls in flight nearly always cost less than they reserved.

    def settle(self, reserved: float, usage: Usage) -> None:
        self.charge(usage)
        self._calls_in_flight -= 1
        self._money_in_flight = self._money_in_flight - reserved if self._calls_in_flight else 0.0
        self._settled.set()
        self._settled.clear()

    def charge(self, usage: Usage) -> None:
        self.collect(usage)
        self._calls_used += usage.calls
        self._money_used += usage.cost or 0

    def promise(self, worst_case: float) -> None:
        """Count a call in a batch. Its cost is known only to a later run, so the caps take the worst case."""
        if not (self._has_call_left and worst_case <= self._money_left):
            raise self._cap_error(worst_case)
        self.hold(worst_case)

    def hold(self, worst_case: float) -> None:
        """A call that an earlier run left waiting counts too, or each look at a batch would have new caps."""
        self._calls_used += 1
        self._money_used += worst_case

    def collect(self, usage: Usage) -> None:
        """Record spending that the caps have counted elsewhere."""
        self.spent += usage
        self.on_spend(usage)

    async def seconds_until_turn(self, service: Service) -> float:
        return self.take_turn(service.spec, service.requests_per_minute) if service.requests_per_minute else 0

    def take_turn(self, spec: str, requests_per_minute: float) -> float:
        """Take the next turn to start a call, and return the seconds until it comes."""
        now = time.monotonic()
        start = max(now, self._next_starts.get(spec, 0))
        self._next_starts[spec] = start + 60 / requests_per_minute
        return start - now

    @property
    def _has_call_left(self) -> bool:
        return self.max_calls is None or self._calls_used + self._calls_in_flight < self.max_calls

    @property
    def _money_left(self) -> float:
        if self.max_cost is None:
            return math.inf
        return max(self.max_cost - self._money_used - self._money_in_flight, 0)

    def _cap_error(self, minimum: float) -> CapReached:
        cap = dollars(self.max_cost) if self._has_call_left else counted(self.max_calls or 0, "call")
        if self._has_call_left and minimum > (self.max_cost or 0):
            return CapTooSmall(
                f"the cap of {cap} is less than the {dollars(minimum)} that one call must reserve"
            )
        return CapReached(f"the cap of {cap} was reached")
