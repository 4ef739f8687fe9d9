"""How many calls one service gets at once: fewer while it throttles, more again as it answers."""

import asyncio
import time
from collections import deque

# The limit settles where about one call in ten is throttled.
_GAIN_FOR_A_SUCCESS = 0.1
_LOSS_FOR_A_THROTTLE = 1.0
# Throttles arrive in bursts, and one burst must not close the gate.
_MOST_LOST_IN_A_SECOND = 0.25
# Of the even spacing between starts. Below 1, so that spacing alone never holds calls back.
_SPREAD = 0.9


class Limiter:
    def __init__(self, most: int) -> None:
        self.most = most
        self._limit = float(most)
        self._inside = 0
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
        self._inside -= 1
        self._admit()

    def seconds_until_turn(self) -> float:
        """Takes the next turn. While throttled, starts are spread out: providers also punish short bursts."""
        spread = self._latency / max(self._limit, self._inside) if self._limit < self.most else 0.0
        now = time.monotonic()
        start = max(now, self._next_start)
        self._next_start = start + spread * _SPREAD
        return start - now

    def succeeded(self, seconds: float) -> None:
        self._latency += (seconds - self._latency) * 0.1
        self._limit = min(self._limit + _GAIN_FOR_A_SUCCESS, self.most)

    def throttled(self) -> None:
        if (now := time.monotonic()) > self._floor_until:
            self._floor, self._floor_until = max(self._limit * (1 - _MOST_LOST_IN_A_SECOND), 1.0), now + 1
        self._limit = max(self._limit - _LOSS_FOR_A_THROTTLE, self._floor)

    def _admit(self) -> None:
        while self._waiting and self._inside < int(self._limit):
            if not (turn := self._waiting.popleft()).done():
                self._inside += 1
                turn.set_result(None)
