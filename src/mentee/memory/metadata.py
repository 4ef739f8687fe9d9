"""Finds what was given some metadata, however a spreadsheet or a program has spelt the value."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select

from mentee.errors import InputError
from mentee.example import field_text
from mentee.memory.db import schema
from mentee.task import Task
from mentee.util.text import excerpt, name_key

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0*")
_WITHOUT_CASE = re.compile(r"\S+@\S+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Where:
    """Conditions on metadata, all of which must hold. It notes the names that it comes across."""

    def __init__(self, conditions: Mapping[str, Any]) -> None:
        self._wanted = {(name_key(name), value_key(value)) for name, value in conditions.items()}
        self._names = {name for name, _ in self._wanted}
        self._seen: set[str] = set()

    def matches(self, metadata: Mapping[str, Any], user_id: str | int | None = None) -> bool:
        """The user's own id counts as the metadata `id`."""
        pairs = [(name_key(name), value) for name, value in (("id", user_id), *metadata.items())]
        self._seen.update(name for name, _ in pairs)
        return self._wanted <= {(name, value_key(value)) for name, value in pairs if name in self._names}

    def lesson_keys(self, connection: Connection, task: Task) -> set[int]:
        """Return the lessons that were ever given this metadata. Two customers may send the same text."""
        table = schema.labellings
        given = select(table.c.lesson, table.c.metadata, table.c.user_id).join(schema.lessons)
        rows = connection.execute(given.where(schema.lessons.c.task == task.key))
        return {key for key, metadata, user_id in rows if self.matches(metadata, user_id)}

    def refuse_unknown_names(self) -> None:
        """A misspelt name must not pass for an erasure."""
        unknown = self._names - self._seen
        if self._seen and unknown:
            raise InputError(
                f"No lesson has '{min(unknown)}' in its metadata.",
                f"They have: {excerpt(', '.join(sorted(self._seen)), 200)}.",
            )


def id_keys(metadata: Mapping[str, Any], user_id: str | int | None = None) -> list[str]:
    ids = [user_id, *(value for name, value in metadata.items() if name_key(name) == "id")]
    return [value_key(id) for id in ids if id is not None]


def value_key(value: Any) -> str:
    """42 and 42.0 are one value, but 042 is another. Case counts, except in e-mail addresses and UUIDs."""
    text = unicodedata.normalize("NFC", field_text(value).strip())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return text.casefold() if len(text) < 400 and _WITHOUT_CASE.fullmatch(text) else text
