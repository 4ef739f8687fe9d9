"""Weighs choices, writes and reads hidden states, by asking an engine in a child process."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import numpy as np

from mentee.models.errors import TooLong
from mentee.models.local.backend import HiddenStates, Prompt, Row, Tokens, Written
from mentee.models.local.choices import Forks, Shares, choice_probabilities_at_once
from mentee.models.local.engine.client import EngineClient
from mentee.models.local.engine.drafts import draft
from mentee.models.local.engine.queries import Logits, NextToken, Outcome, States
from mentee.models.local.engine.tokenizer import ChatTokenizer
from mentee.usage import Usage

# Rows are sent in batches of about this many tokens, so that other requests get their turn in between.
_TOKENS_IN_A_BATCH = 1024


class EngineBackend:
    """A subclass's `start` fetches the model, opens `_client`, and ends with `_begin`."""

    # Writing waits on memory and not on arithmetic, so several requests at once cost little more than one.
    concurrency = 8

    def __init__(self, window: int) -> None:
        self.window = window
        self.end_of_turn: Tokens = ()
        self._client: EngineClient | None = None

    @property
    def is_healthy(self) -> bool:
        return self._client is None or self._client.is_healthy

    async def _begin(self, tokenizer: ChatTokenizer, capacity: int, checks_drafts: bool = True) -> None:
        """Get ready to answer, from an engine whose cache holds `capacity` tokens."""
        assert self._client
        self._tokenizer, self._budget, self._checks_drafts = tokenizer, _TokenBudget(capacity), checks_drafts
        self.end_of_turn = (tokenizer.end_of_turn,)
        # The first pass loads the weights, which must not count towards the time that a call takes.
        (outcome,) = await self._client.ask([States(self.end_of_turn, start=0)])
        self._state_size = outcome.answer.shape[1]

    async def close(self) -> None:
        if self._client:
            await self._client.close()
            self._client = None

    def clear_cache(self) -> None:
        if self._client:
            self._client.clear_cache()

    async def tokenize(self, text: str) -> Tokens:
        return self._tokenizer.encode(text)

    async def frames(self, roles: Sequence[str]) -> list[Tokens]:
        return self._tokenizer.frames(roles)

    def reserve(self, tokens: int) -> AbstractAsyncContextManager[object]:
        return self._budget.reserve(tokens)

    async def weigh(self, prompt: Prompt, paths: Mapping[str, Tokens]) -> dict[str, float]:
        async def weigh_forks(forks: Forks) -> Shares:
            queries = [
                Logits(prompt.tokens + written, self._with_line_end(allowed))
                for written, allowed in forks.items()
            ]
            outcomes = await self._ask_after(prompt, queries)
            return {
                written: self._shares(allowed, query, outcome)
                for (written, allowed), query, outcome in zip(forks.items(), queries, outcomes, strict=True)
            }

        return await choice_probabilities_at_once(paths, weigh_forks)

    async def write(self, prompt: Prompt, start: Tokens, max_tokens: int, stops: Sequence[str]) -> Written:
        room = min(max_tokens, self.window - len(prompt.tokens) - len(start))
        written: Tokens = ()
        text = ""
        while len(written) < room:
            for token in await self._next_tokens(prompt, start + written, room - len(written)):
                if token in self._tokenizer.control_tokens:
                    return Written(text, is_cut_off=False)
                written += (token,)
                text = self._tokenizer.decode(written)
                ends = [text.index(stop) for stop in stops if stop in text]
                if ends:
                    return Written(text[: min(ends)], is_cut_off=False)
        # The limit may fall inside a character.
        return Written(text.rstrip("\N{REPLACEMENT CHARACTER}"), is_cut_off=True)

    async def hidden_states(self, rows: Sequence[Row]) -> HiddenStates:
        assert self._client, "start() comes first"
        outcomes: list[Outcome] = []
        for batch in _batches(rows):
            outcomes += await self._client.ask([States(row.tokens, row.start) for row in batch])
        states = np.array([outcome.answer for outcome in outcomes], np.float32)
        states = states.reshape(len(rows), 2, self._state_size)
        usage = Usage(input_tokens=sum(outcome.tokens_read for outcome in outcomes))
        return HiddenStates(last=states[:, 0].copy(), mean=states[:, 1].copy(), usage=usage)

    async def _next_tokens(self, prompt: Prompt, written: Tokens, max_tokens: int) -> list[int]:
        """Return the likeliest next token, and further ones for as long as a draft guessed them rightly."""
        tokens = prompt.tokens + written
        guesses = draft(tokens)[: max_tokens - 1] if self._checks_drafts else ()
        queries = [NextToken(tokens + guesses[:i]) for i in range(len(guesses) + 1)]
        first, *later = await self._ask_after(prompt, queries)
        accepted = [first.answer]
        for guess, outcome in zip(guesses, later, strict=True):
            if guess != accepted[-1]:
                break
            accepted.append(outcome.answer)
        return accepted

    async def _ask_after(self, prompt: Prompt, queries: Sequence[Logits | NextToken]) -> list[Outcome]:
        assert self._client, "start() comes first"
        if max(len(query.tokens) for query in queries) > self.window:
            raise TooLong(f"the prompt and its answer do not fit the model's window of {self.window:,}")
        outcomes = await self._client.ask(queries)
        prompt.note_cached(len(queries[0].tokens) - outcomes[0].tokens_read)
        return outcomes

    def _with_line_end(self, allowed: Tokens) -> Tokens:
        """Allow a new line wherever the end of the turn is allowed."""
        newline = self._tokenizer.encode("\n")[-1]
        if self._tokenizer.end_of_turn in allowed and newline not in allowed:
            return (*allowed, newline)
        return allowed

    def _shares(self, allowed: Tokens, query: Logits, outcome: Outcome) -> dict[int, float]:
        logits = outcome.answer.astype(np.float64)
        weights = np.exp(logits - logits.max())
        shares = dict.fromkeys(allowed, 0.0)
        for token, share in zip(query.candidates, weights / weights.sum(), strict=True):
            shares[token if token in shares else self._tokenizer.end_of_turn] += float(share)
        return shares


class _TokenBudget:
    """Admits requests, in order, while all of them fit the cache. More would evict each other's prompts."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._queue = asyncio.Lock()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, tokens: int) -> AsyncIterator[None]:
        async with self._queue:
            while self._free < tokens:
                self._released.clear()
                await self._released.wait()
            self._free -= tokens
        try:
            yield
        finally:
            self._free += tokens
            self._released.set()


def _batches(rows: Sequence[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    tokens = 0
    for row in rows:
        batch.append(row)
        tokens += len(row.tokens) - row.start
        if tokens >= _TOKENS_IN_A_BATCH:
            yield batch
            batch, tokens = [], 0
    if batch:
        yield batch
