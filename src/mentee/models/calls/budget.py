"""Hard caps on calls and money. A call reserves the most that it could cost before it is sent."""

import asyncio
import math
from collections.abc import Callable

from mentee.errors import InputError
from mentee.models.base import Service
from mentee.models.faults import CapReached, CapTooSmall
from mentee.text import counted
from mentee.usage import Usage, dollars


class Budget:
    def __init__(self, max_cost: float | None = None, max_calls: int | None = None) -> None:
        for name, cap in (("max_cost", max_cost), ("max_calls", max_calls)):
            if cap is not None and not (isinstance(cap, int | float) and cap >= 0):
                raise InputError(f"{name} must be a number, zero or more.")
        self.spent = Usage()
        self.on_spend: Callable[[Usage], None] = lambda usage: None
        self._max_cost, self._max_calls = max_cost, max_calls
        self._calls_in_flight = 0
        self._money_in_flight = 0.0
        self._settled = asyncio.Event()

    def require_price(self, service: Service) -> None:
        if self._max_cost is not None and service.price is None:
            raise InputError(
                f"A cost cap needs a price, and none is known for {service.spec}. Use --max-calls, or give "
                "it a name and a price (dollars for a million tokens) in mentee.toml and use that name:\n"
                f'  [models.mine]\n  model = "{service.spec}"\n  price = {{ input = 0.15, output = 0.60 }}'
            )

    def covers(self, each: Usage) -> float:
        """How many more times `each` can be spent; infinite without a cap."""
        times = math.inf
        if self._max_calls is not None and each.calls:
            times = (self._max_calls - self.spent.calls) // each.calls
        if self._max_cost is not None and each.cost:
            times = min(times, (self._max_cost - (self.spent.cost or 0)) // each.cost)
        return max(times, 0)

    async def reserve(self, most: float, least: float) -> float:
        """Reserve one call and `most` dollars. The last of the money is granted if it is at least `least`."""
        while True:
            has_call = self._max_calls is None or self.spent.calls + self._calls_in_flight < self._max_calls
            left = math.inf
            if self._max_cost is not None:
                left = max(self._max_cost - (self.spent.cost or 0) - self._money_in_flight, 0)
            if has_call and (most <= left or (least <= left and not self._calls_in_flight)):
                self._calls_in_flight += 1
                self._money_in_flight += min(most, left)
                return min(most, left)
            if not self._calls_in_flight:
                cap = dollars(self._max_cost) if has_call else counted(self._max_calls or 0, "call")
                if has_call and least > (self._max_cost or 0):
                    raise CapTooSmall(
                        f"the cap of {cap} is less than the {dollars(least)} that one call must reserve"
                    )
                raise CapReached(f"the cap of {cap} was reached")
            await self._settled.wait()  # Calls in flight nearly always cost less than they reserved.

    def settle(self, reserved: float, usage: Usage) -> None:
        self.spent += usage
        self.on_spend(usage)
        self._calls_in_flight -= 1
        self._money_in_flight = self._money_in_flight - reserved if self._calls_in_flight else 0.0
        self._settled.set()
        self._settled.clear()
