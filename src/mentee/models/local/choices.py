"""Probabilities over whole choices, from a model that predicts one token at a time.

The choices form a tree of tokens. The model is asked only where the tree forks, and a choice's probability
is the product along its path: exactly how often constrained sampling would write it. Each path is closed by
an end token, so that none is the start of another.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import pairwise

from mentee.models.local.backend import Tokens

# Both are keyed by the tokens that lead to a fork.
Forks = dict[Tokens, Tokens]
Shares = dict[Tokens, dict[int, float]]

WeighFork = Callable[[Tokens, Sequence[int]], Awaitable[Mapping[int, float]]]
WeighForks = Callable[[Forks], Awaitable[Shares]]

# A branch this unlikely is shared out evenly, which saves the model from reading it.
_NEGLIGIBLE = 0.001
# A larger tree is cheaper in two passes, as the first shows which branches are negligible.
_MAX_TREE_TOKENS = 24


async def choice_probabilities(paths: Mapping[str, Tokens], next_token: WeighFork) -> dict[str, float]:
    """Weigh the choices by asking about one fork at a time."""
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


async def choice_probabilities_at_once(paths: Mapping[str, Tokens], weigh: WeighForks) -> dict[str, float]:
    """Weigh the choices by asking about all forks together, or for a large tree, the first and the rest."""
    forks = _forks(paths.values())
    shares: Shares = {}
    if _tokens_after_first_fork(forks) > _MAX_TREE_TOKENS:
        first = min(forks, key=len)
        shares = await weigh({first: forks.pop(first)})
        likely = {token for token, share in shares[first].items() if share >= _NEGLIGIBLE}
        forks = {written: allowed for written, allowed in forks.items() if written[len(first)] in likely}
    if forks:
        shares |= await weigh(forks)

    async def look_up(written: Tokens, allowed: Sequence[int]) -> Mapping[int, float]:
        return shares[written]

    return await choice_probabilities(paths, look_up)


def _forks(paths: Iterable[Tokens]) -> Forks:
    """Find each place where paths part, and the tokens that may follow it."""
    following: dict[Tokens, set[int]] = defaultdict(set)
    # Once sorted, paths that part at a fork are neighbours.
    for left, right in pairwise(sorted(set(paths))):
        depth = next(i for i, pair in enumerate(zip(left, right, strict=False)) if pair[0] != pair[1])
        following[left[:depth]] |= {left[depth], right[depth]}
    return {written: tuple(sorted(tokens)) for written, tokens in following.items()}


def _tokens_after_first_fork(forks: Forks) -> int:
    first = min(map(len, forks), default=0)
    return len({written[: i + 1] for written in forks for i in range(first, len(written))})
