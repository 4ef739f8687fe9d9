"""Deals the cards of Review, so that people who work at the same time get different ones."""

import time
from collections.abc import Sequence

from mentee.memory.disputes import person
from mentee.memory.serving.served_answers import KeptAnswer

_SECONDS_HELD = 600
_MAX_REVIEWERS = 200


class Dealer:
    """Remembers, for one task, the inputs that each reviewer has before them. A restart frees them all."""

    def __init__(self) -> None:
        self._hands: dict[str, tuple[float, list[str]]] = {}

    def held_by_others(self, reviewer: str | None) -> set[str]:
        recent = list(self._hands.items())[-_MAX_REVIEWERS:]
        self._hands = {name: hand for name, hand in recent if hand[0] > time.monotonic()}
        others = (hand for name, (_, hand) in self._hands.items() if name != person(reviewer))
        return set().union(*others) if reviewer else set()

    def deal(
        self, reviewer: str | None, waiting: Sequence[KeptAnswer], keeping: Sequence[str]
    ) -> list[KeptAnswer]:
        """Return those that nobody else holds. The reviewer then holds what they keep, and the next card.

        That card shows before the server hears of it. The very last is left to whoever comes first.
        """
        taken = self.held_by_others(reviewer)
        free = [answer for answer in waiting if answer.question not in taken]
        if reviewer:
            hand = [question for question in keeping if question not in taken]
            rest = [answer.question for answer in free if answer.question not in hand]
            hand = [*hand, *rest[:-1][:1]] if hand else [*rest[:1], *rest[1:-1][:1]]
            self._hands.pop(person(reviewer), None)
            self._hands[person(reviewer)] = time.monotonic() + _SECONDS_HELD, hand
        return free
