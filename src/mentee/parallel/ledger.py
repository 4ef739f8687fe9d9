"""One set of caps and rate limits for workers in many processes."""

import secrets
import threading
import time
from collections import defaultdict
from typing import Any

from mentee.models.base import Service
from mentee.models.calls.budget import Budget
from mentee.models.errors import CapReached
from mentee.usage import Usage

_SECONDS_BETWEEN_REPORTS = 1
_SECONDS_OF_SILENCE = 10


class Ledger:
    """A Ray actor. It also hands out `config`, which may hold a password: Ray logs its tasks' arguments."""

    def __init__(self, config: object, max_cost: float | None, max_calls: int | None, spent: Usage) -> None:
        self._config, self._budget = config, Budget(max_cost, max_calls)
        self._budget.charge(spent)
        self._reserved: dict[str, list[float]] = defaultdict(list)
        self._heard: dict[str, float] = defaultdict(time.monotonic)
        self._reported: dict[str, Usage] = {}
        self._settled = Usage()

    async def config(self) -> object:
        return self._config

    async def reserve(self, worker: str, max_cost: float, min_cost: float) -> float | CapReached:
        try:
            reserved = await self._budget.reserve(max_cost, min_cost)
        except CapReached as error:
            return error
        self._reserved[worker].append(reserved)
        return reserved

    async def settle(self, worker: str, reserved: float, usage: Usage) -> None:
        if reserved in self._reserved[worker]:  # Otherwise it has been written off.
            self._reserved[worker].remove(reserved)
            self._settled += usage
            self._budget.settle(reserved, usage)

    async def take_turn(self, spec: str, requests_per_minute: float) -> float:
        return self._budget.take_turn(spec, requests_per_minute)

    async def report(self, worker: str, spent: Usage) -> None:
        """A worker that falls silent has died, and its calls in flight may have cost all that they could."""
        now = self._heard[worker] = time.monotonic()
        self._reported[worker] = max(spent, self._reported.get(worker, spent), key=lambda usage: usage.calls)
        for other, held in self._reserved.items():
            while held and now - self._heard[other] > _SECONDS_OF_SILENCE:
                lost = Usage(calls=1, cost=held[-1])
                self._settled += lost
                self._budget.settle(held.pop(), lost)

    async def spent(self) -> Usage:
        """What the workers have reported, or under a cap, all that was reserved if that is more."""
        held = [Usage(calls=1, cost=cost) for costs in self._reserved.values() for cost in costs]
        reported, counted = sum(self._reported.values(), Usage()), sum(held, self._settled)
        return max(reported, counted, key=lambda usage: usage.calls)


class SharedBudget(Budget):
    """A worker's budget. The ledger is asked before a call only where there is a cap or a rate limit."""

    def __init__(self, ledger: Any, is_capped: bool) -> None:
        super().__init__()
        self._ledger, self._is_capped, self._worker = ledger, is_capped, secrets.token_hex(8)
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    async def reserve(self, max_cost: float, min_cost: float) -> float:
        if not self._is_capped:
            return max_cost
        granted: float | CapReached = await self._ledger.reserve.remote(self._worker, max_cost, min_cost)
        if isinstance(granted, CapReached):
            raise granted
        return granted

    def settle(self, reserved: float, usage: Usage) -> None:
        self.charge(usage)
        if self._is_capped:
            self._ledger.settle.remote(self._worker, reserved, usage)

    async def seconds_until_turn(self, service: Service) -> float:
        rate = service.requests_per_minute
        return float(await self._ledger.take_turn.remote(service.spec, rate)) if rate else 0

    def report(self) -> Any:
        return self._ledger.report.remote(self._worker, self.spent)

    def _keep_reporting(self) -> None:
        while True:
            self.report()
            time.sleep(_SECONDS_BETWEEN_REPORTS)
