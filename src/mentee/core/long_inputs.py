"""Embeds all of a long input: each passage by itself, and then their mean."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from mentee.messages import Message, notify
from mentee.models.base import Embedder, Vectors
from mentee.models.calls.run import Run
from mentee.models.request import estimate_tokens
from mentee.util.passages import passages_of
from mentee.util.text import MAX_CHARACTERS_READ

PARTLY_READ = Message(f"An input is so long that only its first {MAX_CHARACTERS_READ:,} characters are read.")


def is_partly_read(embedder: Embedder, text: str) -> bool:
    return len(text) > MAX_CHARACTERS_READ and _is_long(embedder, text)


async def embed_inputs(run: Run, embedder: Embedder, texts: Sequence[str]) -> Vectors:
    """Return one vector of length 1 for each text."""
    await run.caller.start(embedder)
    if not any(_is_long(embedder, text) for text in texts):
        return await run.embed(embedder, texts)
    split = [_passages(embedder, text) for text in texts]
    vectors = await run.embed(embedder, [passage for passages in split for passage in passages])
    ends = np.cumsum([len(passages) for passages in split])
    return np.stack(list(map(_pooled, split, np.split(vectors, ends[:-1]))))


async def embed_first_inputs(run: Run, embedder: Embedder, texts: Sequence[str]) -> Vectors:
    """Return vectors for as many of the texts as one call takes, or for the first if it is long."""
    await run.caller.start(embedder)
    short = list(takewhile(lambda text: not _is_long(embedder, text), texts))
    if not short and is_partly_read(embedder, texts[0]):
        notify(PARTLY_READ.cause)
    return await (run.embed_first(embedder, short) if short else embed_inputs(run, embedder, texts[:1]))


def _is_long(embedder: Embedder, text: str) -> bool:
    return embedder.max_tokens is not None and estimate_tokens(text) > embedder.max_tokens


def _passages(embedder: Embedder, text: str) -> list[str]:
    if embedder.max_tokens is None or not _is_long(embedder, text):
        return [text]
    text = text[:MAX_CHARACTERS_READ]
    return passages_of(text, len(text) * embedder.max_tokens // estimate_tokens(text))


def _pooled(passages: Sequence[str], vectors: Vectors) -> Vectors:
    """A text's opening mostly says what it is, so that counts for as much as a quarter of the rest."""
    weights = np.array(list(map(len, passages)), np.float32) + 1
    weights[0] = max(weights[0], weights[1:].sum() / 4)
    mean = weights @ vectors
    return np.asarray(mean / max(float(np.linalg.norm(mean)), 1e-12), np.float32)
