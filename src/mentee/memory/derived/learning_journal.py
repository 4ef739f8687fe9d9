"""The journal inside the memory: replies paid for while learning, until their results are saved."""

import asyncio
from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection, delete, select

from mentee.memory import tasks
from mentee.memory.db.base import Database
from mentee.memory.db.schema import derived, derived_from
from mentee.memory.db.writer import Writer
from mentee.memory.derived import items
from mentee.memory.derived.items import FROM_WHOLE_TASK, Item, Lineage
from mentee.models.calls.journal import Sources
from mentee.task import Task


class LearningJournal:
    """A reply is the `about` of an item that is named by the request's hash. So is its place in a batch."""

    def __init__(self, database: Database, writer: Writer, task: Task) -> None:
        self._database, self._writer, self._task = database, writer, task
        self._left_over: asyncio.Task[dict[str | None, str]] | None = None

    async def find(self, key: str) -> str | None:
        # Only an unfinished run leaves entries, and no more than it had calls under way.
        self._left_over = self._left_over or asyncio.create_task(asyncio.to_thread(self._read))
        return (await asyncio.shield(self._left_over)).get(key)

    def _read(self) -> dict[str | None, str]:
        with self._database.read() as connection:
            return {item.name: item.about for item in items.get(connection, self._task, "reply")}

    async def keep(self, key: str, reply: str, sources: Sources, is_provisional: bool = False) -> None:
        item = Item("reply", key, about=reply)
        lineage = Lineage(list(sources.lessons), is_whole_task=not sources.lessons)
        await self._writer.write(partial(items.put, item=item, sources=lineage, seen=self._task.version))


def lessons_begun(connection: Connection, task: Task) -> set[int]:
    """Return the keys of the lessons for which calls were made, or wait in a batch."""
    return {key for sources in items.lineages(connection, task, "reply").values() for key in sources.lessons}


def lessons_asked(connection: Connection, task: Task) -> set[int]:
    """Like `lessons_begun`, but without the lessons that were only shown in another's prompt."""
    found = items.lineages(connection, task, "reply").values()
    return {sources.lessons[0] for sources in found if len(sources.lessons) == 1}


def drop_replies(connection: Connection, lesson_keys: Sequence[int]) -> None:
    for batch in tasks.in_batches(lesson_keys):
        drawn_on = select(derived_from.c.derived).where(derived_from.c.lesson.in_(batch))
        connection.execute(delete(derived).where(derived.c.key.in_(drawn_on), derived.c.kind == "reply"))


def drop_distilling_replies(connection: Connection, task: Task, keep_tickets: bool = False) -> None:
    """Drop the replies that list no lessons. Those are distilling's, since a merge may stem from all."""
    found = items.get(connection, task, "reply", FROM_WHOLE_TASK)
    items.drop_keys(
        connection, (item.key for item in found if not (keep_tickets and item.about.startswith('{"ticket"')))
    )
