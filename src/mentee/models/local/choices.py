"""Probabilities over whole choices, from a model that predicts one token at a time.

The choices form a tree of tokens. The model is asked only where the tree forks, and a choice's probability
is the product along its path: exactly how often constrained sampling would write it.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence

Tokens = tuple[int, ...]
NextToken = Callable[[Tokens, Sequence[int]], Awaitable[Mapping[int, float]]]

# A branch this unlikely is shared out evenly, which saves a pass of the model for each of its forks.
_NEGLIGIBLE = 0.001


async def choice_probabilities(paths: Mapping[str, Tokens], next_token: NextToken) -> dict[str, float]:
    """`paths` gives each choice's tokens, closed by an end token so that none is the start of another."""
    found: dict[str, float] = {}
    branches = [(list(paths), 0, 1.0)]
    while branches:
        choices, depth, mass = branches.pop()
        if mass < _NEGLIGIBLE or len({paths[choice] for choice in choices}) == 1:
            found |= dict.fromkeys(choices, mass / len(choices))
            continue
        forks: dict[int, list[str]] = defaultdict(list)
        for choice in choices:
            forks[paths[choice][depth]].append(choice)
        shares: Mapping[int, float] = dict.fromkeys(forks, 1.0)
        if len(forks) > 1:
            shares = await next_token(paths[choices[0]][:depth], list(forks))
        branches += [(group, depth + 1, mass * shares[token]) for token, group in forks.items()]
    return {choice: found[choice] for choice in paths}
