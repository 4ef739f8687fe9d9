"""Erases what refers to a label or a field that has gone with its last lesson. It may be someone's name."""

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast

from sqlalchemy import Connection, delete

from mentee.example import Tag, as_text, checked_label, label_key, label_text, tags_of
from mentee.memory import lessons, tasks
from mentee.memory.altering import alter
from mentee.memory.db import schema
from mentee.memory.derived import items
from mentee.memory.history import erasing
from mentee.memory.history.states import State
from mentee.record import Record
from mentee.task import Task
from mentee.util.text import name_key

_AS_A_LABEL = r"(?:answer(?:ed)?|label(?:led)?|category|class|tag(?:ged)?|not|than|instead of)"
_COMMON_LABELS = {
    *("general", "unknown", "unclear", "misc", "default", "normal", "positive", "negative", "neutral"),
    *("question", "request", "issue", "problem", "information", "relevant"),
    *("true", "false", "yes", "high", "low"),
}


@dataclass(frozen=True)
class Erased:
    critiques: int = 0
    chunks: set[int] = field(default_factory=set)
    """Those that were distilled from the lessons that lost something."""


class Traces:
    """Any use of a label's name refers to it, unless the name is an everyday word, such as `other`."""

    def __init__(self, connection: Connection, task: Task, lost: Collection[Tag]) -> None:
        self._keys = set(map(label_key, lost))
        patterns = []
        for name in map(label_text, lost):
            word = rf"(?<!\w){re.escape(name)}(?!\w)"
            if _is_everyday_word(connection, task, name, word):
                word = (
                    rf"\b{_AS_A_LABEL}(?: is| as|:)? {word}(?! (?!when|if|because|since|for|but|as)\w)"
                    rf"|[\"'`‘“]{word}[.,]?[\"'`’”]|{word} (?:label|category|class|tag)\b"
                )
            patterns.append(word)
        self._mention = re.compile("|".join(patterns), re.IGNORECASE)

    def names_one(self, label: Any) -> bool:
        return label is not None and any(
            label_key(tag) in self._keys for tag in tags_of(checked_label(label))
        )

    def to_erase(self, review: Mapping[str, Any]) -> dict[str, None]:
        """Return the parts of a lesson, in its stored form, that must be emptied."""
        erased: dict[str, None] = {}
        if self.names_one(review.get("label")):  # An earlier form of a lesson that stays.
            return erased
        if self.names_one(review["first_answer"]):
            erased["first_answer"] = None
        critique = review.get("critique")
        if critique and self._mention.search(f"{critique['local_reason']}\n{critique['global_reason']}"):
            erased |= {"critique": None, "critic": None}
        return erased


def erase_in_lessons(connection: Connection, task: Task, lost: Collection[Tag]) -> Erased:
    if not lost:
        return Erased()
    traces, table = Traces(connection, task, lost), schema.lessons
    is_reviewed = lessons.HAS_CRITIQUE | table.c.first_answer.is_not(None)
    reviewed = lessons.where(connection, task, is_reviewed)
    erased = {lesson.key: parts for lesson in reviewed if (parts := traces.to_erase(asdict(lesson)))}
    alter(connection, task, erased)
    items.drop(connection, task, "reply")
    items.drop(connection, task, "state")
    critiques = sum("critique" in parts for parts in erased.values())
    return Erased(critiques, items.invalidate(connection, task, set(erased)))


def erase_in_log(connection: Connection, task: Task, traces: Traces) -> None:
    def without_lost(label: State) -> State | None:
        former = [value for value in label["former_values"] if not traces.names_one(value)]
        return None if traces.names_one(label["value"]) else label | {"former_values": former}

    erasing.rewrite(connection, task, "label", without_lost)
    erasing.rewrite(
        connection, task, "lesson", lambda one: one | traces.to_erase(one) if "input" in one else one
    )


def erase_fields(connection: Connection, task: Task, records: Collection[Any]) -> None:
    """Erase the formats, sorts and test results of the fields that only these forgotten records had."""
    if task.kind != "record" or task.settings.schema:
        return
    lost = {name_key(name) for record in records if isinstance(record, Mapping) for name in record}
    for lesson in lessons.each(connection, task):
        if not (lost := lost - set(map(name_key, cast(Record, lesson.label)))):
            return

    def others(by_field: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_field.items() if name_key(name) not in lost}

    def in_log(setting: State) -> State:
        return (
            setting | {"value": others(setting["value"])} if setting["name"] == "label_formats" else setting
        )

    known = task.settings
    settings = replace(
        known, label_formats=others(known.label_formats), field_sorts=others(known.field_sorts)
    )
    tasks.change(connection, task, settings=settings)
    erasing.rewrite(connection, task, "setting", in_log)
    connection.execute(
        delete(schema.jobs).where(schema.jobs.c.task == task.key, schema.jobs.c.kind == "test")
    )


def _is_everyday_word(connection: Connection, task: Task, name: str, pattern: str) -> bool:
    """A word that the remaining inputs hold stays in the memory anyway, so it gives nothing away."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    if name.casefold() in ENGLISH_STOP_WORDS | _COMMON_LABELS:
        return True
    candidates = lessons.where(connection, task, *lessons.matching(connection, task, name), limit=100)
    texts = [task.instruction or "", *(as_text(lesson.input) for lesson in candidates)]
    return name.isalnum() and any(re.search(pattern, text, re.IGNORECASE) for text in texts)
