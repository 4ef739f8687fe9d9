"""Samples in which every label is represented, however the rows were sorted."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def spread_sample(
    items: Sequence[Item], size: int, group: Callable[[Item], Hashable], seed: int = 0
) -> list[Item]:
    """One item from each group, then more in proportion, in their first order.

    With one seed, each sample lies inside every larger one.
    """
    chance = random.Random(seed)
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position, item in enumerate(items):
        groups[group(item)].append(position)
    ranked = []
    for members in groups.values():
        chance.shuffle(members)
        ranked += [(rank / len(members), chance.random(), position) for rank, position in enumerate(members)]
    return [items[position] for position in sorted(position for *_, position in sorted(ranked)[:size])]
