"""Where a run keeps the replies that it has paid for, and what each was drawn from."""

import time
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Sources:
    lessons: tuple[int, ...] = ()
    read_at: float = field(default_factory=time.time)


class Journal(Protocol):
    async def find(self, key: str) -> str | None: ...

    async def keep(self, key: str, reply: str, sources: Sources, is_provisional: bool = False) -> None:
        """Save a reply. A provisional one is kept for resuming this run, and never for another."""
