"""Wipes the bytes of what was forgotten.

The transaction that deletes the rows also notes that a wiping is due. If the process dies before it is done,
the next one to open the memory finishes it.
"""

import secrets

from sqlalchemy import Connection, select

from mentee.errors import StoreError
from mentee.memory import suggested
from mentee.memory.db import properties, schema
from mentee.memory.db.base import Database
from mentee.memory.derived.answering_journal import forget_replies
from mentee.memory.derived.scratch import forget_copies
from mentee.messages import Fix, Term
from mentee.task import Task

_TO_WIPE = "to wipe "


def note_due(connection: Connection, task: Task) -> None:
    properties.put(connection, _TO_WIPE + secrets.token_hex(8), task.name)


def finish(database: Database, waits: bool = True) -> None:
    """Do the wipings that are due. Unless it `waits`, it gives up if another program is reading."""
    with database.read() as connection:
        notes = connection.execute(select(schema.facts).where(schema.facts.c.name.startswith(_TO_WIPE))).all()
    if not notes:
        return
    try:
        named = [note for note in notes if note.value]
        for note in named:
            forget_replies(database.id, note.value)
            forget_copies(database.id, note.value)
            suggested.forget(database, note.value)
        with database.write() as connection:  # The notes name their tasks, and must not outlast the wiping.
            for note in named:
                properties.put(connection, note.name, "")
        database.scrub(waits)
    except StoreError as error:
        reopening = Term("Opening this memory again", "The next command that opens this memory")
        remedy = error.fix if isinstance(error.fix, str) else Term(**error.fix.wordings)
        raise StoreError(
            f"What was forgotten is out of use, but its bytes are not wiped yet. {error.cause}",
            Fix("{} {} finishes the wiping.", remedy, reopening),
        ) from error
    with database.write() as connection:
        for note in notes:
            properties.put(connection, note.name, None)
