"""Reading and editing a task's guidance. Every change makes a new version."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from mentee.errors import InputError
from mentee.memory import forget, tasks, versions
from mentee.memory.db.base import Database
from mentee.memory.records import Guidance
from mentee.memory.versions import LONGEST_RULE, StoredRule
from mentee.task import Task
from mentee.util.text import storable


class GuidanceEditor:
    """Rules are numbered from 1. Those that you add or edit are pinned, so that distilling keeps them."""

    def __init__(self, database: Database, task: str) -> None:
        self._database, self._task = database, task

    def get(self, version: int | None = None) -> Guidance:
        """The current guidance, or an earlier version."""
        with self._database.read() as connection:
            task = tasks.require(connection, self._task)
            stored = (
                versions.latest(connection, task)
                if version is None
                else versions.numbered(connection, task, version)
            )
            return versions.with_sources(connection, task, [stored])[0]

    def history(self) -> list[Guidance]:
        with self._database.read() as connection:
            task = tasks.require(connection, self._task)
            return versions.with_sources(connection, task, versions.history(connection, task))

    def compare(self, old: int, new: int | None = None) -> list[str]:
        """The rules of both versions, each after `- ` (removed), `+ ` (added) or two spaces."""
        before, after = (
            [rule.text + " [pinned]" * rule.pinned for rule in self.get(version).rules]
            for version in (old, new)
        )
        return [line for line in difflib.ndiff(before, after) if not line.startswith("?")]

    def add(self, text: str) -> Guidance:
        rule = StoredRule(checked_rule(text), pinned=True)
        return self._append(
            "added a rule", lambda connection, task: [*versions.latest(connection, task).rules, rule]
        )

    def edit(self, number: int, text: str) -> Guidance:
        return self._change_one(
            number, "edited", lambda rule: [replace(rule, text=checked_rule(text), pinned=True)]
        )

    def pin(self, number: int, pinned: bool = True) -> Guidance:
        return self._change_one(
            number, "pinned" if pinned else "unpinned", lambda rule: [replace(rule, pinned=pinned)]
        )

    def remove(self, number: int) -> Guidance:
        return self._change_one(number, "removed", lambda rule: [])

    def roll_back(self, version: int) -> Guidance:
        def its_rules(connection: Connection, task: Task) -> Sequence[StoredRule]:
            return versions.numbered(connection, task, version).rules

        return self._append(f"rolled back to version {version}", its_rules)

    def forget(self, number: int, version: int | None = None) -> Guidance:
        """Wipe a rule's wording from every version and from the file's bytes."""
        forget.forget_rule(self._database, self._task, number, version)
        return self.get()

    def _change_one(
        self, number: int, verb: str, change: Callable[[StoredRule], list[StoredRule]]
    ) -> Guidance:
        def new_rules(connection: Connection, task: Task) -> Sequence[StoredRule]:
            last = versions.latest(connection, task)
            return [*last.rules[: number - 1], *change(last.rule(number)), *last.rules[number:]]

        return self._append(f"{verb} rule {number}", new_rules)

    def _append(self, what: str, new_rules: Callable[[Connection, Task], Sequence[StoredRule]]) -> Guidance:
        with self._database.write() as connection:
            task = tasks.require(connection, self._task)
            before = versions.latest(connection, task)
            stored = versions.append(connection, task, new_rules(connection, task), what)
            forget.release_pinned_rules(connection, task, before)
        forget.finish_wiping(self._database)
        return self.get(stored.number)


def checked_rule(text: str) -> str:
    text = " ".join(storable(text).split())
    if not 0 < len(text) <= LONGEST_RULE:
        raise InputError(f"A rule is 1 to {LONGEST_RULE} characters long, not {len(text)}. Split a long one.")
    return text
