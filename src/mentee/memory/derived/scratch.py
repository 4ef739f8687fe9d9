"""Short-lived copies of a task or a file. They lie where forgetting finds them, should a kill leave one."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mentee.memory.db.base import Database
from mentee.memory.db.sqlite import SqliteDatabase
from mentee.util.disk import make_writable, task_file


@contextmanager
def scratch_folder(memory_id: str, task: str) -> Iterator[Path]:
    parent = make_writable(task_file("copies", memory_id, task))
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def scratch_memory(original: Database, task: str) -> Iterator[Database]:
    """Yield an empty memory that has the original's id, and so shares its journals."""
    with (
        scratch_folder(original.id, task) as folder,
        closing(SqliteDatabase(folder / "copy.mentee", original.id)) as database,
    ):
        with database.write(create=True):
            pass
        yield database


def forget_copies(memory_id: str, task: str) -> None:
    shutil.rmtree(task_file("copies", memory_id, task), ignore_errors=True)
