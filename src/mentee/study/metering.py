"""The study's calls: counted stage by stage, with each text embedded once."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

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
    """Of one repeat. Variants often build the same prompt, which must be paid for once and get one reply."""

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
        if (reply := self._asked.get(key)) is None:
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
        return texts[: next((at for at, text in enumerate(texts) if text not in self._vectors), len(texts))]
