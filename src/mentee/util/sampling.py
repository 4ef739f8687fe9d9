"""Samples in which every label is represented, however the rows were sorted."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def spread_sample(
    items: Sequence[Item], size: int, group: Callable[[Item], Hashable], seed: int = 0
) -> list[Item]:
    """Take one item from each group, then more in proportion, and keep their order.

    With one seed, each sample lies inside every larger one.
    """
    rng = random.Random(seed)
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position, item in enumerate(items):
        groups[group(item)].append(position)
    ranked = []
    for members in groups.values():
        rng.shuffle(members)
        ranked += [(rank / len(members), rng.random(), position) for rank, position in enumerate(members)]
    return [items[position] for position in sorted(position for *_, position in sorted(ranked)[:size])]
