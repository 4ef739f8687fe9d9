"""Embeds the rest of a long text: all that follows the opening, which is as far as the embedder reads."""

import numpy as np

from mentee.memory.derived import rests
from mentee.memory.records import Lesson
from mentee.models.base import Embedder, Vectors
from mentee.models.calls.run import Run
from mentee.models.request import estimate_tokens
from mentee.retrieval.embedding import is_long
from mentee.retrieval.retriever import Retriever
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.passages import passages_of
from mentee.util.text import MAX_CHARACTERS_READ

# Long lessons can show what the rest adds if they are at least this share. Past so many, it takes hours.
_LONG_SHARE, _MIN_LESSONS, _MAX_LESSONS = 0.1, 15, 2000
_SHORT_FOR_ANY_EMBEDDER = 100


async def embed_rest(run: Run, embedder: Embedder, text: str, opening: Vectors) -> Vectors:
    """The mean of the passages after the first. A text that has only one gets its opening's vector."""
    _, *passages = _passages(embedder, text)
    if not passages:
        return opening
    mean = np.array(list(map(len, passages)), np.float32) @ await run.embed(embedder, passages)
    return np.asarray(mean / max(float(np.linalg.norm(mean)), 1e-12), np.float32)


async def lesson_rests(
    context: TaskContext, retriever: Retriever, run: Run, task: Task, taught: list[Lesson], openings: Vectors
) -> Vectors | None:
    """Each lesson's rest, or None if too few are long. Those still missing are embedded, and stored."""
    if not _MIN_LESSONS <= len(taught) <= _MAX_LESSONS or taught[0].options:
        return None
    texts = [task.text_to_embed(lesson.input, None) for lesson in taught]
    if max(map(estimate_tokens, texts)) < _SHORT_FOR_ANY_EMBEDDER:
        return None
    await context.caller.start(embedder := await retriever.embedder(run, task))
    long = [row for row, text in enumerate(texts) if is_long(embedder, text)]
    if len(long) <= _LONG_SHARE * len(taught):
        return None
    found = await context.store.read(rests.load)

    async def embed(row: int) -> None:
        key = taught[row].key
        found[key] = await embed_rest(run, embedder, texts[row], openings[row])
        await context.store.save(rests.save, task, key, found[key])

    due = [row for row in long if taught[row].key not in found]
    await context.progress.each(
        "Embedding long lessons", due, embed, lambda: run.caller.concurrency(embedder)
    )
    return np.stack(
        [found.get(lesson.key, opening) for lesson, opening in zip(taught, openings, strict=True)]
    )


def _passages(embedder: Embedder, text: str) -> list[str]:
    """Cut a text by its estimated size, and then again each passage that still has too many tokens."""
    if embedder.max_tokens is None or not is_long(embedder, text):
        return [text]
    text = text[:MAX_CHARACTERS_READ]
    passages = passages_of(text, len(text) * embedder.max_tokens // estimate_tokens(text))
    return [part for passage in passages for part in _fitting(embedder, passage)]


def _fitting(embedder: Embedder, passage: str) -> list[str]:
    if len(passage) < 3 or not embedder.would_cut(passage):
        return [passage]
    shorter = passages_of(passage, len(passage) * 2 // 3)
    return [part for one in shorter for part in _fitting(embedder, one)]
