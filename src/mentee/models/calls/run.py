"""The calls of one piece of work. A reply that is in its journal is not paid for again."""

import base64
import hashlib
import io
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import numpy as np

from mentee.errors import InputError, ModelError
from mentee.models.base import Embedder, Model, Vectors
from mentee.models.calls.batches import Lost, Ticket
from mentee.models.calls.caller import Call, Caller, Stop
from mentee.models.calls.journal import Journal, Sources
from mentee.models.errors import CapReached, Rejected, TooLong
from mentee.models.request import Reply, Request, estimate_tokens
from mentee.usage import Usage

# Chat templates add tokens of their own around each message, and some add a system prompt.
_TEMPLATE_TOKENS = 16
_PREAMBLE_TOKENS = 128
_MAX_TOKENS_PER_EMBEDDING_CALL = 200_000


class Run:
    def __init__(self, caller: Caller, journal: Journal | None = None) -> None:
        self.caller = caller
        self.stop = Stop()
        self._journal = journal

    async def ask(self, model: Model, request: Request, sources: Sources) -> Reply:
        """Raises a `CallError` if this call fails, and a `ModelError` if the run cannot go on."""
        reply = await self._ask_once(model, request, sources, generous=False)
        if reply.cut_off and _could_have_more_room(model, request, reply):
            second = await self._ask_once(model, request, sources, generous=True)
            reply = replace(second, usage=reply.usage + second.usage)
        return reply

    async def _ask_once(self, model: Model, request: Request, sources: Sources, generous: bool) -> Reply:
        digest, size = request.fingerprint
        key = _key(model.identity, f"{digest} {generous}".encode())
        found = await self._find(key)
        stored = json.loads(found) if found else {}
        if "text" in stored:
            return Reply.from_stored(stored)
        batches = self.caller.batches
        collected = await batches.collect(model, Ticket(**stored["ticket"]), request) if stored else Lost()
        if isinstance(collected, Reply):
            return await self._keep_reply(key, model, request, collected, sources)

        async def send(limit: int) -> tuple[Reply, Usage]:
            reply = await model.complete(request, limit)
            return replace(reply, output_limit=limit), reply.usage

        # A token is at least one byte.
        bound = size + _TEMPLATE_TOKENS * len(request.messages) + _PREAMBLE_TOKENS
        if batches.submits:
            if not (self._journal and key):
                raise InputError("With batch=True, answers come only through predict_many.")
            max_usage = Usage(1, bound, model.output_limit(request, generous), cache_write_tokens=bound)
            raise await batches.queue(model, request, max_usage, collected, (self._journal, key, sources))
        async with self.caller.slot(model):
            if model.may_think_unannounced:
                await self.caller.await_first_reply(model)
            limit = model.output_limit(request, generous)
            min_output = min(limit, request.reply_tokens + model.thinking_tokens)
            reply, usage = await self.caller.send(Call(model, send, bound, limit, min_output), self.stop)
            if reply.cut_off and reply.output_limit < limit:
                raise CapReached("the cost cap left too little for a whole reply")
            return await self._keep_reply(key, model, request, replace(reply, usage=usage), sources)

    async def _keep_reply(
        self, key: str | None, model: Model, request: Request, reply: Reply, sources: Sources
    ) -> Reply:
        is_provisional = reply.cut_off and not _could_have_more_room(model, request, reply)
        await self._keep(key, json.dumps(reply.to_stored()), sources, is_provisional)
        return reply

    async def once(self, question: str, ask: Callable[[], Awaitable[str]], sources: Sources) -> str:
        """Ask a person, unless the journal has their reply, which is worth as much as a paid one."""
        key = _key("person", question.encode(errors="replace"))
        reply = await self._find(key)
        if reply is None:
            reply = await ask()
            await self._keep(key, reply, sources)
        return reply

    async def embed(self, embedder: Embedder, texts: Sequence[str]) -> Vectors:
        """Return one vector of length 1 for each text."""
        distinct = list(dict.fromkeys(texts))
        parts: list[Vectors] = []
        done = 0
        while done < len(distinct):
            parts.append(await self.embed_first(embedder, distinct[done : done + embedder.batch_size]))
            done += len(parts[-1])
        row_of = {text: row for row, text in enumerate(distinct)}
        return np.concatenate(parts)[[row_of[text] for text in texts]]

    async def embed_first(self, embedder: Embedder, texts: list[str]) -> Vectors:
        """Return vectors for as many of the texts as one call takes. `Rejected` is about the very first."""
        vectors = await self._embed_first(embedder, texts[: embedder.batch_size])
        return np.asarray(
            vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12), np.float32
        )

    async def _embed_first(self, embedder: Embedder, texts: list[str]) -> Vectors:
        if not embedder.is_remote:
            await self.caller.start(embedder)
            async with self.caller.slot(embedder):
                return _checked(embedder, texts, (await embedder.embed(texts))[0])
        texts = [_clipped(text, embedder.window) for text in texts]
        while len(texts) > 1 and sum(map(estimate_tokens, texts)) > _MAX_TOKENS_PER_EMBEDDING_CALL:
            texts = texts[: len(texts) // 2]
        while True:
            try:
                return await self._embed_remotely(embedder, texts)
            except Rejected as error:
                if len(texts) > 1:
                    texts = texts[: (len(texts) + 1) // 2]
                    if not isinstance(error, TooLong):
                        embedder.batch_size = min(embedder.batch_size, max(len(texts), 16))
                elif (middle := len(texts[0]) // 2) > 128:  # Its limit is lower than we knew.
                    halves = [texts[0][:middle], texts[0][middle:]]
                    return np.asarray(sum([await self.embed_first(embedder, [half]) for half in halves]))
                else:
                    raise

    async def _embed_remotely(self, embedder: Embedder, texts: list[str]) -> Vectors:
        asked = json.dumps(texts, ensure_ascii=False).encode(errors="replace")
        key = _key(embedder.identity, asked)
        if stored := await self._find(key):
            return np.asarray(np.load(io.BytesIO(base64.b64decode(stored)), allow_pickle=False), np.float32)
        sources = Sources()
        async with self.caller.slot(embedder):
            vectors, _ = await self.caller.send(
                Call(embedder, lambda _: embedder.embed(texts), len(asked)), self.stop
            )
            saved = io.BytesIO()
            np.save(saved, _checked(embedder, texts, vectors))
            await self._keep(key, base64.b64encode(saved.getvalue()).decode(), sources)
        return vectors

    async def _find(self, key: str | None) -> str | None:
        return await self._journal.find(key) if self._journal and key else None

    async def _keep(
        self, key: str | None, reply: str, sources: Sources, is_provisional: bool = False
    ) -> None:
        if self._journal and key:
            await self._journal.keep(key, reply, sources, is_provisional)


def _could_have_more_room(model: Model, request: Request, reply: Reply) -> bool:
    return model.output_limit(request, generous=True) > 1.5 * max(reply.output_limit, 1)


def _key(identity: str | None, asked: bytes) -> str | None:
    return identity and hashlib.sha256(identity.encode(errors="replace") + asked).hexdigest()[:32]


def _clipped(text: str, window: int) -> str:
    tokens = estimate_tokens(text)
    return text if tokens <= window else text[: len(text) * window // tokens]


def _checked(embedder: Embedder, texts: Sequence[str], vectors: Vectors) -> Vectors:
    if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
        raise ModelError(
            f"The embedder {embedder.spec} must give one vector of finite numbers for each text; "
            f"for {len(texts)} texts it gave the shape {vectors.shape}."
        )
    return vectors
