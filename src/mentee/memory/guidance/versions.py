"""Queries on the versions of a task's guidance."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from sqlalchemy import Connection, delete, exists, insert, select

from mentee.errors import InputError
from mentee.memory import tasks
from mentee.memory.db import schema
from mentee.memory.db.schema import lessons, rules, versions
from mentee.memory.derived import fits, states
from mentee.memory.forgetting import tombstones
from mentee.memory.guidance import evidence, rule_tree
from mentee.memory.records import Evidence, Guidance, Rule, now
from mentee.task import Task

MAX_RULES = 24
MAX_RULE_LENGTH = 400
# A version's stored `change` begins with one of these when the user rejected a rule's wording.
EDITED, REMOVED = "edited", "removed"
UNDID = "undid"


@dataclass(frozen=True)
class StoredRule:
    text: str
    pinned: bool = False
    chunk: int | None = None

    @property
    def digest(self) -> str:
        return evidence.strategy_of(self.text)


@dataclass(frozen=True)
class Version:
    number: int = 0
    rules: tuple[StoredRule, ...] = ()
    change: str = ""
    at: str = ""
    root: int | None = None

    def rule(self, number: int) -> StoredRule:
        if not 1 <= number <= len(self.rules):
            raise InputError(f"There is no rule {number}; the guidance has {len(self.rules)}.")
        return self.rules[number - 1]


def latest(connection: Connection, task: Task) -> Version:
    return next(iter(_load(connection, task, limit=1)), Version())


def written_rules(connection: Connection, task: Task) -> list[str]:
    """The rules that a person wrote. Unlike distilled ones, they give away no lesson's label."""
    return [rule.text for rule in latest(connection, task).rules if rule.pinned and rule.chunk is None]


def summary_rules(connection: Connection, task: Task) -> list[StoredRule]:
    """The rules that were distilled from the critiques of lessons which all still stand."""
    rules, contrasts = latest(connection, task).rules, rule_tree.contrast_keys(connection, task)
    outliving = outliving_rules(connection, rules)
    return [rule for rule in rules if rule.chunk and rule.chunk not in contrasts and rule not in outliving]


def probed_rules(connection: Connection, task: Task) -> list[StoredRule]:
    """Those of them that the probe reads, since they helped it on lessons that they did not come from."""
    helpful = states.last_test(connection, task).helpful
    return [rule for rule in summary_rules(connection, task) if rule.digest in helpful] if helpful else []


def history(connection: Connection, task: Task) -> list[Version]:
    return _load(connection, task)[::-1]


def numbered(connection: Connection, task: Task, number: int) -> Version:
    newest = latest(connection, task).number
    found = _load(connection, task, number=number) if 0 < number <= newest else []
    if not found:
        raise InputError(f"The guidance has no version {number}.", f"The newest is {newest}.")
    return found[0]


def numbered_or_latest(connection: Connection, task: Task, number: int | None) -> Version:
    return latest(connection, task) if number is None else numbered(connection, task, number)


def append(
    connection: Connection, task: Task, new_rules: Sequence[StoredRule], change: str, root: int | None = None
) -> Version:
    if len(new_rules) > MAX_RULES:
        raise InputError(f"Guidance holds at most {MAX_RULES} rules.", "Remove one first.")
    last = latest(connection, task)
    version = Version(last.number + 1, tuple(new_rules), change, now(), root or last.root)
    add(connection, task, version)
    tasks.change(connection, task)
    return version


def add(connection: Connection, task: Task, version: Version) -> None:
    values = {name: value for name, value in vars(version).items() if name != "rules"}
    key = connection.execute(
        insert(versions).values(task=task.key, **values).returning(versions.c.key)
    ).scalar_one()
    if version.rules:
        connection.execute(insert(rules), [vars(rule) | {"version": key} for rule in version.rules])


def publish(connection: Connection, task: Task, root: rule_tree.Chunk, change: str) -> bool:
    """Make a chunk's rules the guidance, after the pinned ones. Returns False if it was invalidated."""
    if not rule_tree.are_intact(connection, [root.key]):
        return False
    last = latest(connection, task)
    if last.root != root.key:
        contrasts = rule_tree.contrast_keys(connection, task)
        by_contrast = [rule for rule in last.rules if rule.chunk in contrasts]
        rules = _after_the_pinned(connection, task, last, [*_rules_of(root), *by_contrast])
        append(connection, task, rules, change, root.key)
        rule_tree.prune(connection, task)
    return True


def publish_contrasts(connection: Connection, task: Task, change: str) -> None:
    """Put the rules of the current contrasts in the place of the earlier ones'."""
    last, tree = latest(connection, task), rule_tree.load(connection, task)
    contrasts = {key: chunk for key, chunk in tree.items() if chunk.level == rule_tree.CONTRAST}
    others = [rule for rule in last.rules if rule.chunk not in contrasts]
    current = sorted((chunk for chunk in contrasts.values() if chunk.is_current), key=attrgetter("position"))
    used = {rule.chunk for version in history(connection, task) for rule in version.rules}
    by_contrast = [
        rule
        for chunk in current
        for rule in _rules_of(chunk)
        if rule in last.rules or chunk.key not in used  # What the user took out stays out.
    ]
    rules = _after_the_pinned(connection, task, last, [*others, *by_contrast])
    if set(rules) != set(last.rules):
        append(connection, task, rules, change)
        rule_tree.prune(connection, task)


def _rules_of(chunk: rule_tree.Chunk) -> list[StoredRule]:
    return [StoredRule(text, chunk=chunk.key) for text in chunk.rules or ()]


def _after_the_pinned(
    connection: Connection, task: Task, last: Version, candidates: Sequence[StoredRule]
) -> list[StoredRule]:
    written = _edited_wordings(connection, task)
    kept = [rule for rule in last.rules if rule.pinned or rule.chunk is None or rule.text in written]
    excluded = {rule.text for rule in kept} | _rejected_wordings(connection, task)
    excluded |= tombstones.rules_among(connection, task, (rule.text for rule in candidates))
    for rule in candidates:
        if rule.text not in excluded:
            kept.append(rule)
            excluded.add(rule.text)
    return kept[:MAX_RULES]


def publish_last_intact(connection: Connection, task: Task, change: str) -> None:
    """Go back to the rules that were last distilled from lessons which all still stand."""
    tree = rule_tree.load(connection, task)
    for version in _load(connection, task):
        root = tree.get(version.root or 0)
        if root and root.rules is not None:
            rule_tree.make_current(connection, task, root.key)
            publish(connection, task, root, change)
            return


def outliving_rules(connection: Connection, among: Sequence[StoredRule]) -> list[StoredRule]:
    """Return those whose lessons are gone. They stay only while they are pinned in the newest version."""
    return [rule for rule in among if rule.chunk and not rule_tree.are_intact(connection, [rule.chunk])]


def known_wordings(connection: Connection, task: Task) -> set[str]:
    """Return the wordings of all the versions, less those that an undo took away."""
    known: set[str] = set()
    for before, after in pairwise([Version(), *history(connection, task)]):
        if after.change.startswith(UNDID):
            known.difference_update(rule.text for rule in before.rules)
        known.update(rule.text for rule in after.rules)
    return known


def _rejected_wordings(connection: Connection, task: Task) -> set[str]:
    """Return the wordings that the user removed or replaced, and has not brought back."""
    rejected: set[str] = set()
    for before, after in pairwise(history(connection, task)):
        if after.change.startswith((REMOVED, EDITED)):
            rejected.update(rule.text for rule in before.rules)
        rejected.difference_update(rule.text for rule in after.rules)
    return rejected


def _edited_wordings(connection: Connection, task: Task) -> set[str]:
    """Return the wordings that the user gave to distilled rules."""
    edits = (
        pair for pair in pairwise(history(connection, task)) if pair[1].change.startswith(f"{EDITED} rule")
    )
    return {
        rule.text
        for before, after in edits
        for rule in after.rules
        if rule.text not in {old.text for old in before.rules}
    }


def erase_wording(connection: Connection, task: Task, text: str) -> None:
    task_versions = select(versions.c.key).where(versions.c.task == task.key)
    has_it = rules.c.version.in_(task_versions) & (rules.c.text == text)
    is_written = connection.scalar(select(exists().where(has_it, rules.c.chunk.is_(None))))
    if is_written or states.commonest_basis(connection, task, is_guided=True):
        states.wipe(connection, task)
    connection.execute(delete(rules).where(has_it))
    rule_tree.erase_wording(connection, task, text)
    tasks.change(connection, task)


def remove_rules_from(connection: Connection, task: Task, invalid: set[int]) -> tuple[int, list[str]]:
    """Remove from every version the rules that stem from these chunks, except those now pinned.

    Returns how many the current version lost, and the pinned rules that the user should check.
    """
    last = latest(connection, task)
    affected = [rule for rule in last.rules if rule.chunk in invalid]
    to_check = [rule.text for rule in affected if rule.pinned]
    older = select(versions.c.key).where(versions.c.task == task.key, versions.c.number != last.number)
    for batch in tasks.in_batches(list(invalid)):
        connection.execute(
            delete(rules).where(rules.c.chunk.in_(batch), ~rules.c.pinned | rules.c.version.in_(older))
        )
    return len(affected) - len(to_check), to_check


def with_sources(connection: Connection, task: Task, stored: Sequence[Version]) -> list[Guidance]:
    tree = rule_tree.load(connection, task)
    in_chunks = lessons.c.key.in_(select(schema.derived_from.c.lesson))
    found = connection.execute(
        select(lessons.c.key, lessons.c.id).where(lessons.c.task == task.key, in_chunks)
    )
    ids = {row.key: row.id for row in found}
    used = {rule.chunk for version in stored for rule in version.rules if rule.chunk}
    sources = {key: tuple(ids[lesson] for lesson in rule_tree.lessons_behind(tree, key)) for key in used}
    records = evidence.of_rules(connection, task, {rule.text for version in stored for rule in version.rules})
    current, reads_distilled = latest(connection, task).rules, fits.reads_distilled_rules(connection, task)
    probed = probed_rules(connection, task)

    def described(rule: StoredRule) -> Rule:
        record, chunk = records[rule.text], tree.get(rule.chunk or 0)
        groups = (record.tested, record.fixed, record.broke)
        found = Evidence(*(tuple(lesson.id for lesson in group) for group in groups))
        by_contrast = chunk is not None and chunk.level == rule_tree.CONTRAST
        behind = sources.get(rule.chunk or 0, ())
        is_asked_with = reads_distilled and found.helps and not task.holds_advice
        in_use = rule in current and (rule.pinned or rule in probed or is_asked_with)
        return Rule(rule.text, rule.pinned, behind, found if record.tested else None, by_contrast, in_use)

    return [
        Guidance(version.number, tuple(map(described, version.rules)), version.change, version.at)
        for version in stored
    ]


def _load(
    connection: Connection, task: Task, number: int | None = None, limit: int | None = None
) -> list[Version]:
    query = (
        select(versions).where(versions.c.task == task.key).order_by(versions.c.number.desc()).limit(limit)
    )
    if number:
        query = query.where(versions.c.number == number)
    found = []
    for row in connection.execute(query).all():
        rule_rows = connection.execute(select(rules).where(rules.c.version == row.key).order_by(rules.c.key))
        stored = tuple(StoredRule(rule.text, rule.pinned, rule.chunk) for rule in rule_rows)
        found.append(Version(row.number, stored, row.change, row.at, row.root))
    return found
