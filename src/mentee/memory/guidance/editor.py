"""Reading and editing a task's guidance. Every change makes a new version."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from mentee.errors import InputError, Stale
from mentee.example import Example
from mentee.masking import would_mask
from mentee.memory import tasks
from mentee.memory.db.base import Database
from mentee.memory.forgetting import forget, tombstones, wiping
from mentee.memory.guidance import versions
from mentee.memory.guidance.statements import mentions_in
from mentee.memory.guidance.versions import MAX_RULE_LENGTH, StoredRule
from mentee.memory.history.changes import Recording
from mentee.memory.records import Guidance
from mentee.messages import notify
from mentee.task import Task
from mentee.util.text import counted, storable


class GuidanceEditor:
    """Reads and edits a task's rules. Get it from `TaskMemory.guidance`.

    Rules are numbered from 1. Those that you add or edit are pinned, so that distilling keeps them.
    Each method that changes the guidance returns it as it then is.
    """

    def __init__(self, database: Database, task: str) -> None:
        self._database, self._task = database, task

    def get(self, version: int | None = None) -> Guidance:
        """Return one version of the guidance.

        Args:
            version: Its number. By default, the current version.
        """
        with self._database.read() as connection:
            task = tasks.require(connection, self._task)
            stored = versions.numbered_or_latest(connection, task, version)
            return versions.with_sources(connection, task, [stored])[0]

    def history(self) -> list[Guidance]:
        """Return every version of the guidance, oldest first."""
        with self._database.read() as connection:
            task = tasks.require(connection, self._task)
            return versions.with_sources(connection, task, versions.history(connection, task))

    def compare(self, old: int, new: int | None = None) -> list[str]:
        """Return the rules of two versions, each after `- ` (removed), `+ ` (added) or two spaces.

        Args:
            old: The number of the earlier version.
            new: The number of the later one. By default, the current version.
        """
        before, after = _as_lines(self.get(old)), _as_lines(self.get(new))
        return [line for line in difflib.ndiff(before, after) if not line.startswith("?")]

    def add(self, text: str) -> Guidance:
        """Add a pinned rule at the end.

        Args:
            text: Its wording, of at most 400 characters.
        """
        rule = StoredRule(checked_rule(text), pinned=True)
        return self._append(
            "added a rule", lambda connection, task: [*versions.latest(connection, task).rules, rule]
        )

    def edit(self, number: int, text: str, *, version: int | None = None) -> Guidance:
        """Reword a rule, and pin it.

        Args:
            number: The rule's number.
            text: Its new wording.
            version: The version in which you saw it. If that is no longer the newest, nothing is changed.
        """
        return self._change_rule(
            number,
            versions.EDITED,
            lambda rule: [replace(rule, text=checked_rule(text), pinned=True)],
            version,
        )

    def pin(self, number: int, pinned: bool = True, *, version: int | None = None) -> Guidance:
        """Pin a rule, so that distilling keeps it, or unpin it.

        Args:
            number: The rule's number.
            pinned: False unpins it.
            version: The version in which you saw it. If that is no longer the newest, nothing is changed.
        """
        return self._change_rule(
            number, "pinned" if pinned else "unpinned", lambda rule: [replace(rule, pinned=pinned)], version
        )

    def remove(self, number: int, *, version: int | None = None) -> Guidance:
        """Remove a rule. Earlier versions keep it, and distilling does not bring its wording back.

        Args:
            number: The rule's number.
            version: The version in which you saw it. If that is no longer the newest, nothing is changed.
        """
        return self._change_rule(number, versions.REMOVED, lambda rule: [], version)

    def roll_back(self, version: int) -> Guidance:
        """Make a new version with the rules of an earlier one.

        A pinned rule whose lesson was forgotten stays, since no earlier version has it any more.

        Args:
            version: The earlier version's number.
        """

        def earlier_rules(connection: Connection, task: Task) -> Sequence[StoredRule]:
            outliving = versions.outliving_rules(connection, versions.latest(connection, task).rules)
            earlier = versions.numbered(connection, task, version).rules
            kept = [rule for rule in outliving if rule not in earlier]
            if kept:
                notify(
                    f"Keeping {counted(len(kept), 'pinned rule')} that no earlier version has, "
                    "since a lesson behind it was forgotten.",
                    "Remove what you do not want.",
                )
            return [*kept, *earlier]

        return self._append(f"rolled back to version {version}", earlier_rules)

    def forget(self, number: int, version: int | None = None) -> Guidance:
        """Wipe a rule's wording from every version and from the file's bytes.

        Args:
            number: The rule's number.
            version: The version in which it has that number. By default, the current one.
        """
        forget.forget_rule(self._database, self._task, number, version)
        return self.get()

    def _change_rule(
        self, number: int, verb: str, change: Callable[[StoredRule], list[StoredRule]], seen: int | None
    ) -> Guidance:
        def new_rules(connection: Connection, task: Task) -> Sequence[StoredRule]:
            last = versions.latest(connection, task)
            if seen not in (None, last.number):  # Rules go by their position, which may have changed.
                raise Stale("The guidance has changed meanwhile.", "Look at it again.")
            return [*last.rules[: number - 1], *change(last.rule(number)), *last.rules[number:]]

        return self._append(f"{verb} rule {number}", new_rules)

    def _append(self, change: str, new_rules: Callable[[Connection, Task], Sequence[StoredRule]]) -> Guidance:
        with self._database.write() as connection:
            task = tasks.require(connection, self._task)
            before = versions.latest(connection, task)
            with Recording("guidance").editing(connection, task.name):
                distinct = {rule.text: rule for rule in new_rules(connection, task)}
                stored = versions.append(connection, task, list(distinct.values()), change)
            tombstones.lift(connection, task, [tombstones.of_rule(rule.text) for rule in stored.rules])
            must_wipe = forget.release_pinned_rules(connection, task, before)
        if must_wipe:
            wiping.finish(self._database)
        for text in {rule.text for rule in stored.rules if rule.pinned} - {
            rule.text for rule in before.rules
        }:
            _remark_on(text, task)
        return self.get(stored.number)


def _remark_on(rule: str, task: Task) -> None:
    if task.labels and not mentions_in(rule, task).named:
        notify(
            "The rule names none of the task's labels, and can only lead to one of those.",
            "If it needs a new label, add that by describing it.",
        )
    if task.labels and would_mask(Example(rule), task.settings.mask):
        notify(
            "The rule holds a value that is masked in every input, so no input can match it.", "Reword it."
        )


def _as_lines(guidance: Guidance) -> list[str]:
    return [f"{rule.text} [pinned]" if rule.pinned else rule.text for rule in guidance.rules]


def checked_rule(text: str) -> str:
    text = " ".join(storable(text).split())
    if not 0 < len(text) <= MAX_RULE_LENGTH:
        raise InputError(
            f"A rule is 1 to {MAX_RULE_LENGTH} characters long, not {len(text)}.", "Split a long one."
        )
    return text
