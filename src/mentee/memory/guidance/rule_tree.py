"""The tree that guidance is distilled through.

A chunk at level 0 holds the rules drawn from some lessons; a chunk above it merges several from below. A
replaced chunk stays for as long as a rule stems from it, because it records that rule's sources.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, func, select, update

from mentee.memory.db import schema
from mentee.memory.db.schema import derived, derived_from
from mentee.memory.derived import items
from mentee.memory.derived.items import Item, Lineage
from mentee.task import Task

CONTRAST = -1
"""The level of the chunks that contrast two labels. They stand beside the tree, and are never merged."""

_IS_IN_THE_TREE = (derived.c.kind == "chunk") & ~derived.c.name.startswith(f"{CONTRAST} ")


@dataclass(frozen=True)
class Chunk:
    level: int
    position: int
    fingerprint: str | None
    """A hash of all that its prompt held, which tells whether it must be redone."""
    rules: tuple[str, ...] | None
    lessons: tuple[int, ...] = ()
    parts: tuple[int, ...] = ()
    is_current: bool = True
    key: int = 0

    @property
    def sources(self) -> Lineage:
        return Lineage(list(self.lessons), list(self.parts))

    @property
    def place(self) -> str:
        """The name that it is stored under for as long as it is current."""
        return f"{self.level} {self.position}"


def load(connection: Connection, task: Task) -> dict[int, Chunk]:
    sources = items.lineages(connection, task, "chunk")
    return {
        item.key: Chunk(
            **item.about,
            fingerprint=item.basis,
            rules=None if item.payload is None else tuple(json.loads(item.payload)),
            lessons=tuple(sorted(sources[item.key].lessons)),
            parts=tuple(sources[item.key].parts),
            is_current=item.name is not None,
            key=item.key,
        )
        for item in items.get(connection, task, "chunk")
    }


def save(connection: Connection, task: Task, chunk: Chunk) -> Chunk | None:
    """Store a chunk. A current one replaces any at its place. Returns None if a source has just gone."""
    about = {"level": chunk.level, "position": chunk.position}
    item = Item("chunk", None, basis=chunk.fingerprint, about=about, payload=_payload(chunk.rules))
    key = items.put(connection, item, chunk.sources, task.version)
    if key and chunk.is_current:
        _retire(connection, task, derived.c.name == chunk.place)
        _amend(connection, key, name=chunk.place)
    return replace(chunk, key=key) if key else None


def count_undistilled(connection: Connection, task: Task) -> int:
    """Count the critiques that no current chunk has seen as they now are."""
    lessons = schema.lessons
    has_seen = _IS_IN_THE_TREE & derived.c.payload.is_not(None) & (derived.c.revision >= lessons.c.revision)
    seen = select(derived_from).join(derived, derived.c.key == derived_from.c.derived)
    is_seen = seen.where(derived_from.c.lesson == lessons.c.key, has_seen).correlate(lessons).exists()
    unseen = select(func.count()).where(lessons.c.task == task.key, lessons.c.critique.is_not(None), ~is_seen)
    return connection.scalar(unseen) or 0


def are_intact(connection: Connection, keys: Sequence[int]) -> bool:
    return items.are_intact(connection, Lineage(parts=list(keys)))


def below(tree: Mapping[int, Chunk], keys: Iterable[int]) -> set[int]:
    """Return these chunks and all that were merged into them."""
    found: set[int] = set()
    waiting = list(keys)
    while waiting:
        key = waiting.pop()
        if key in tree and key not in found:
            found.add(key)
            waiting += tree[key].parts
    return found


def lessons_behind(tree: Mapping[int, Chunk], key: int) -> list[int]:
    return sorted({lesson for part in below(tree, [key]) for lesson in tree[part].lessons})


def make_current(connection: Connection, task: Task, root: int) -> None:
    """Go back to an earlier tree, so that distilling need not pay for its chunks again."""
    _retire(connection, task, _IS_IN_THE_TREE)
    tree = load(connection, task)
    for key in below(tree, [root]):
        _amend(connection, key, name=tree[key].place)


def mark_outdated(connection: Connection, task: Task) -> None:
    """Have every chunk distilled again. The guidance stands until that is done."""
    _retire(connection, task)


def contrast_keys(connection: Connection, task: Task) -> set[int]:
    return {item.key for item in items.get(connection, task, "chunk") if item.about["level"] == CONTRAST}


def erase_wording(connection: Connection, task: Task, text: str) -> None:
    for key, chunk in load(connection, task).items():
        if chunk.rules and text in chunk.rules:
            _amend(connection, key, payload=_payload([rule for rule in chunk.rules if rule != text]))


def prune(connection: Connection, task: Task) -> None:
    """Delete the chunks that are replaced, and that no rule, trial or state stems from."""
    tree = load(connection, task)
    in_rules = select(schema.rules.c.chunk).join(schema.versions).where(schema.versions.c.task == task.key)
    made_from = (items.lineages(connection, task, kind).values() for kind in ("trial", "state"))
    in_use = (key for lineages in made_from for sources in lineages for key in sources.parts)
    current = (key for key, chunk in tree.items() if chunk.is_current)
    needed = below(tree, [*connection.scalars(in_rules.distinct()), *in_use, *current])
    items.drop_keys(connection, tree.keys() - needed)


def _payload(rules: Sequence[str] | None) -> bytes | None:
    return None if rules is None else json.dumps(rules, ensure_ascii=False).encode()


def _retire(connection: Connection, task: Task, *conditions: ColumnElement[bool]) -> None:
    connection.execute(update(derived).where(items.of(task, "chunk"), *conditions).values(name=None))


def _amend(connection: Connection, key: int, **values: object) -> None:
    connection.execute(update(derived).where(derived.c.key == key).values(**values))
