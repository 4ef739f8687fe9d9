"""The study's calls: counted stage by stage, with each text embedded once."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from mentee.models.base import Embedder, Model, Vectors
from mentee.models.calls.caller import Caller, Stop
from mentee.models.calls.journal import Journal
from mentee.models.calls.run import Run
from mentee.models.request import Reply, Request
from mentee.sources import Sources
from mentee.usage import Usage


@dataclass(frozen=True)
class Replies:
    """One repeat's replies. Variants often build the same prompt, which is paid for and answered once."""

    journal: Journal
    asked: dict[tuple[str, str], asyncio.Task[Reply] | Reply] = field(default_factory=dict)


class MeteredRun(Run):
    def __init__(self, caller: Caller, replies: Replies, stop: Stop, vectors: dict[str, Vectors]) -> None:
        super().__init__(caller, replies.journal)
        self._asked = replies.asked
        self.stop, self._vectors = stop, vectors
        self.used = Usage()
        """Replies from the journal count too, so a run that was resumed reports what a whole one does."""

    async def ask(self, model: Model, request: Request, sources: Sources) -> Reply:
        key = (model.spec, request.fingerprint[0])
        reply = self._asked.get(key)
        if reply is None:
            reply = self._asked[key] = asyncio.create_task(super().ask(model, request, sources))
        if not isinstance(reply, Reply):
            reply = self._asked[key] = await reply  # The task would keep the whole prompt alive.
        self.used += reply.usage
        return reply

    async def embed_first(self, embedder: Embedder, texts: list[str]) -> Vectors:
        if texts[0] not in self._vectors:
            new = [text for text in texts if text not in self._vectors]
            self._vectors.update(zip(new, await super().embed_first(embedder, new), strict=False))
        return np.stack([self._vectors[text] for text in self._leading_known(texts)])

    def _leading_known(self, texts: Sequence[str]) -> Sequence[str]:
        return list(takewhile(lambda text: text in self._vectors, texts))
