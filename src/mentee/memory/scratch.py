"""Short-lived copies of a task. They lie where forgetting finds them, should a kill leave one behind."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mentee.cache import make_writable, task_file
from mentee.memory.database import Database


@contextmanager
def scratch_memory(original: Database, task: str) -> Iterator[Database]:
    """It has the original's id, and so its journals."""
    folder = make_writable(task_file("copies", original.id, task))
    with (
        tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as own,
        closing(Database(Path(own, "copy.mentee"), id=original.id)) as database,
    ):
        with database.write(create=True):
            pass
        yield database


def forget_copies(memory_id: str, task: str) -> None:
    shutil.rmtree(task_file("copies", memory_id, task), ignore_errors=True)
