"""Who does a folder's work: this process alone, or several that each have a learner of their own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

from mentee.learner.learner import Learner
from mentee.parallel.shards import Shard

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_WORTH_SPREADING = 20_000_000


class Executor(Protocol):
    size: int

    def map(
        self, work: Callable[[Learner, Item], Result], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Results come in any order. An item may be begun again, so `work` must bear that."""


class LocalExecutor:
    size = 1

    def __init__(self, learner: Learner) -> None:
        self._learner = learner

    def map(
        self, work: Callable[[Learner, Item], Result], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Result]]:
        return ((item, work(self._learner, item)) for item in items)


def for_reading(shards: Sequence[Shard], executor: Executor, learner: Learner) -> Executor:
    """A small folder is read sooner than workers start."""
    size = sum(shard.path.stat().st_size for shard in shards)
    return executor if size > _BYTES_WORTH_SPREADING else LocalExecutor(learner)
