"""The journal inside the memory: replies paid for while learning, until their results are saved."""

import asyncio
from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection, delete, func, insert, select

from mentee.memory.db.base import Database
from mentee.memory.db.schema import lessons, replies, reply_lessons, tasks
from mentee.memory.db.writer import Writer
from mentee.memory.tasks import in_batches
from mentee.models.calls.journal import Sources
from mentee.task import Task


class LearningJournal:
    def __init__(self, database: Database, writer: Writer, task: Task) -> None:
        self._database, self._writer, self._task = database, writer, task
        self._left_over: asyncio.Task[dict[str, str]] | None = None

    async def find(self, key: str) -> str | None:
        # Only an unfinished run leaves entries, and no more than it had calls under way.
        self._left_over = self._left_over or asyncio.create_task(asyncio.to_thread(self._read))
        return (await asyncio.shield(self._left_over)).get(key)

    def _read(self) -> dict[str, str]:
        with self._database.read() as connection:
            rows = connection.execute(select(replies).where(replies.c.task == self._task.key))
            return {row.hash: row.reply for row in rows}

    async def keep(self, key: str, reply: str, sources: Sources, is_provisional: bool = False) -> None:
        await self._writer.write(partial(self._insert, key, reply, sources.lessons))

    def _insert(self, hash: str, reply: str, lesson_keys: Sequence[int], connection: Connection) -> None:
        lessons_left = connection.scalar(select(func.count()).where(lessons.c.key.in_(lesson_keys)))
        epoch = connection.scalar(select(tasks.c.index_epoch).where(tasks.c.key == self._task.key))
        if lessons_left != len(lesson_keys) or (not lesson_keys and epoch != self._task.index_epoch):
            return  # Something was forgotten while the call was in flight.
        connection.execute(delete(replies).where(replies.c.task == self._task.key, replies.c.hash == hash))
        entry = insert(replies).values(task=self._task.key, hash=hash, reply=reply)
        key = connection.execute(entry.returning(replies.c.key)).scalar_one()
        for lesson in lesson_keys:
            connection.execute(insert(reply_lessons).values(reply=key, lesson=lesson))


def lessons_begun(connection: Connection, task: Task) -> set[int]:
    """Return the keys of the lessons for which calls were made, or wait in a batch."""
    return set(
        connection.scalars(select(reply_lessons.c.lesson).join(replies).where(replies.c.task == task.key))
    )


def lessons_asked(connection: Connection, task: Task) -> set[int]:
    """Like `lessons_begun`, but without the lessons that were only shown in another's prompt."""
    query = select(func.min(reply_lessons.c.lesson)).join(replies).where(replies.c.task == task.key)
    return set(connection.scalars(query.group_by(reply_lessons.c.reply).having(func.count() == 1)))


def drop_all_replies(connection: Connection, task: Task) -> None:
    connection.execute(delete(replies).where(replies.c.task == task.key))


def drop_replies(connection: Connection, lesson_keys: Sequence[int]) -> None:
    for batch in in_batches(lesson_keys):
        drawn_on = select(reply_lessons.c.reply).where(reply_lessons.c.lesson.in_(batch))
        connection.execute(delete(replies).where(replies.c.key.in_(drawn_on)))


def drop_distilling_replies(connection: Connection, task: Task, keep_tickets: bool = False) -> None:
    """Drop the replies that list no lessons. Those are distilling's, since a merge may stem from all."""
    listing_lessons = replies.c.key.in_(select(reply_lessons.c.reply))
    dropped = delete(replies).where(replies.c.task == task.key, ~listing_lessons)
    if keep_tickets:
        dropped = dropped.where(~replies.c.reply.startswith('{"ticket"'))
    connection.execute(dropped)
