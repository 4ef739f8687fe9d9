"""How many calls one service gets at once: fewer while it throttles, more again as it answers."""

import asyncio
import time
from collections import deque

# The limit settles where about one call in ten is throttled.
_GAIN_PER_SUCCESS = 0.1
_LOSS_PER_THROTTLE = 1.0
# Throttles arrive in bursts, and one burst must not bring the limit down to one.
_MAX_LOSS_PER_SECOND = 0.25
# This share of the even spacing between starts is kept. It is below 1, so spacing never holds calls back.
_SPREAD = 0.9


class Limiter:
    def __init__(self, max_concurrency: int) -> None:
        self.max_concurrency = max_concurrency
        self._limit = float(max_concurrency)
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._floor, self._floor_until = 1.0, 0.0
        self._next_start = self._latency = 0.0

    async def __aenter__(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *exception: object) -> None:
        self._in_flight -= 1
        self._admit()

    def seconds_until_turn(self) -> float:
        """Take the next turn. While throttled, starts are spread out: providers also punish short bursts."""
        spread = (
            self._latency / max(self._limit, self._in_flight) if self._limit < self.max_concurrency else 0.0
        )
        now = time.monotonic()
        start = max(now, self._next_start)
        self._next_start = start + spread * _SPREAD
        return start - now

    def succeeded(self, seconds: float) -> None:
        self._latency += (seconds - self._latency) * 0.1
        self._limit = min(self._limit + _GAIN_PER_SUCCESS, self.max_concurrency)

    def throttled(self) -> None:
        now = time.monotonic()
        if now > self._floor_until:
            self._floor = max(self._limit * (1 - _MAX_LOSS_PER_SECOND), 1.0)
            self._floor_until = now + 1
        self._limit = max(self._limit - _LOSS_PER_THROTTLE, self._floor)

    def _admit(self) -> None:
        while self._waiting and self._in_flight < int(self._limit):
            turn = self._waiting.popleft()
            if not turn.done():
                self._in_flight += 1
                turn.set_result(None)
