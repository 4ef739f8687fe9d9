"""Gives lessons and inputs their vectors, all from one embedder. A long text gets that of its opening."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from mentee.errors import InputError, ModelError
from mentee.memory import lessons, tasks
from mentee.memory.records import Lesson
from mentee.messages import Fix, Message, Term, notify
from mentee.models.base import Embedder, Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected
from mentee.models.request import estimate_tokens
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.concurrency import for_each
from mentee.util.text import MAX_CHARACTERS_READ

_SAME_VECTOR = 0.98
BATCH_SIZE = 256

PARTLY_READ = Message(f"An input is so long that only its first {MAX_CHARACTERS_READ:,} characters are read.")
UNREADABLE = Message(
    "The task's embedder does not know the letters of an input, so the lessons say little about it.",
    Fix(
        "The default knows many languages: {}",
        Term('reembed("local")', "mentee memory reembed --embedder local"),
        client="",
    ),
)


async def check_embedder(context: TaskContext, run: Run, task: Task, embedder: Embedder) -> None:
    """Raise an `InputError` unless this embedder made the task's vectors."""
    sample = await context.store.read(lessons.first_embedded) if task.key else None
    if sample and not await _made(run, embedder, task, *sample):
        changed = " as it was then" if embedder.spec == task.settings.embedder else ""
        raise InputError(
            f"Task '{task.name}' was embedded with {task.settings.embedder}{changed}, and {embedder.spec} "
            "gives other vectors.",
            Fix(
                "Use the first, or switch with: {}",
                Term("reembed()", f"mentee memory reembed --embedder {embedder.spec}"),
            ),
        )


async def embed_lessons(
    context: TaskContext, run: Run, task: Task, embedder: Embedder, due: Sequence[Lesson]
) -> Vectors:
    """Embed lessons, storing each call's vectors as they arrive."""
    parts = []
    while due:
        vectors = await _first_vectors(run, embedder, task, due)
        await context.store.save(_save, task, embedder, due[: len(vectors)], vectors)
        parts.append(vectors)
        due = due[len(vectors) :]
    return np.concatenate(parts)


async def embed_keys(
    context: TaskContext, run: Run, task: Task, embedder: Embedder, keys: Sequence[int]
) -> None:
    """Embed any number of stored lessons, showing progress."""
    await context.caller.start(embedder)
    with context.progress.track("Embedding", len(keys)) as advance:

        async def embed_batch(batch: Sequence[int]) -> None:
            found = await context.store.lessons(batch)
            if found:
                await embed_lessons(context, run, task, embedder, list(found.values()))
            advance(len(batch))

        batches = tasks.in_batches(keys, BATCH_SIZE)
        await for_each(batches, embed_batch, lambda: context.caller.concurrency(embedder))


async def switch_embedder(context: TaskContext, run: Run) -> None:
    """Drop the task's vectors in favour of the context's embedder. Whatever next needs them makes them."""
    task = await context.store.task()
    chosen = context.choice.embedder
    embedder = await (context.embedder(task) if chosen is None else context.models.embedder(chosen))
    await run.embed(embedder, ["The old vectors go only once the new embedder works."])

    def reset(connection: Connection, current: Task) -> None:
        lessons.clear_vectors(connection, current)
        settings = replace(current.settings, embedder=embedder.spec)
        tasks.change(connection, current, settings=settings)

    missing = await context.store.read(lessons.unembedded_keys)
    is_partly_paid_for = missing and embedder.spec == task.settings.embedder and embedder.is_remote
    if not is_partly_paid_for:
        await context.store.change(reset)


async def _made(run: Run, embedder: Embedder, task: Task, lesson: Lesson, stored: Vectors) -> bool:
    if embedder.spec != task.settings.embedder:
        return False
    if ":" in embedder.spec and not embedder.spec.startswith("function:"):
        return True
    # A function, or a name from mentee.toml, may have come to mean something else.
    (fresh,) = await _first_vectors(run, embedder, task, [lesson])
    return fresh.shape == stored.shape and (not stored.any() or float(fresh @ stored) > _SAME_VECTOR)


def _save(
    connection: Connection, task: Task, embedder: Embedder, embedded: Sequence[Lesson], vectors: Vectors
) -> None:
    current = tasks.by_key(connection, task.key)
    if current is None or current.settings.embedder not in (task.settings.embedder, embedder.spec):
        return
    sample = lessons.first_embedded(connection, current)
    if sample and len(sample[1]) != vectors.shape[1]:
        raise ModelError(
            f"{embedder.spec} now gives {vectors.shape[1]} numbers for a text, and the lessons have "
            f"{len(sample[1])}.",
            Fix(
                "Check its endpoint, or embed them all again with: {}",
                Term("reembed()", "mentee memory reembed"),
            ),
        )
    if current.settings.embedder != embedder.spec:  # The task had no vectors yet.
        tasks.change(connection, current, settings=replace(current.settings, embedder=embedder.spec))
    lessons.save_vectors(connection, [lesson.key for lesson in embedded], vectors)


async def _first_vectors(run: Run, embedder: Embedder, task: Task, due: Sequence[Lesson]) -> Vectors:
    """Embed as many lessons as one call takes. One that is refused gets a stand-in, and blocks nothing."""
    texts = [task.text_to_embed(lesson.input, lesson.options) for lesson in due]
    try:
        vectors = await run.embed_first(embedder, texts)
    except Rejected as error:
        vectors = await run.embed(embedder, ["(no text)"])
        notify(
            f"The embedder refuses lesson {due[0].id} ({error.cause}), so it will not be found by meaning.",
            error.fix,
        )
    if any(_is_partly_read(embedder, text) for text in texts[: len(vectors)]):
        notify(PARTLY_READ.cause)
    return vectors


def notices_on(embedder: Embedder, text: str) -> tuple[Message, ...]:
    """What is left out of an input, whichever way it is answered."""
    found = {PARTLY_READ: _is_partly_read(embedder, text), UNREADABLE: not embedder.can_read(text)}
    return tuple(notice for notice, holds in found.items() if holds)


def _is_partly_read(embedder: Embedder, text: str) -> bool:
    return len(text) > MAX_CHARACTERS_READ and is_long(embedder, text)


def is_long(embedder: Embedder, text: str) -> bool:
    """Whether a text goes on past its opening."""
    limit = embedder.max_tokens
    if limit is None or len(text.encode(errors="replace")) < limit // 2:  # No need to count.
        return False
    return estimate_tokens(text) > limit or embedder.would_cut(text)
