"""Notes how suggested rows were chosen, so that their lessons know it even if they come back as bare rows.

The notes lie in the cache, since the first batch is suggested before there is a memory. They hold no text.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mentee.errors import StoreError
from mentee.memory.db.base import Database
from mentee.util.disk import make_writable, task_file, whole_file

_MAX_NOTED = 20_000


def note(database: Database, task: str, samplings: Mapping[str, str]) -> None:
    """Add how each row was chosen, by the id that its lesson would have."""
    path = _path(database, task)
    newest = list((noted(database, task) | dict(samplings)).items())[-_MAX_NOTED:]
    with suppress(OSError, StoreError):
        make_writable(path.parent)
        with whole_file(path) as part:
            part.write_text(json.dumps(dict(newest)), encoding="utf-8")


def noted(database: Database, task: str) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_path(database, task).read_bytes()))
    return {}


def forget(database: Database, task: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        _path(database, task).unlink()


def _path(database: Database, task: str) -> Path:
    return task_file("suggested", database.name, task)
