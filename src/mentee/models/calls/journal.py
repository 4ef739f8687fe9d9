"""Where a run keeps the replies that it has paid for."""

from typing import Protocol

from mentee.sources import Sources


class Journal(Protocol):
    async def find(self, key: str) -> str | None: ...

    async def keep(self, key: str, reply: str, sources: Sources, is_provisional: bool = False) -> None:
        """Save a reply. A provisional one is kept for resuming this run, and never for another."""
