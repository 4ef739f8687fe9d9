"""Distils critiques into guidance, through a tree of chunks.

Lessons keep their chunk from one time to the next, so a change redoes that chunk and the merges above it.
"""

import asyncio
import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from mentee.learning.rules import ALL_QUOTE, RulePrompts
from mentee.memory import lessons
from mentee.memory.derived import items
from mentee.memory.derived.learning_journal import drop_distilling_replies
from mentee.memory.guidance import rule_tree, versions
from mentee.memory.guidance.rule_tree import Chunk
from mentee.memory.records import Lesson
from mentee.messages import notify
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.errors import TooLong, UnusableReply
from mentee.models.request import estimate_tokens
from mentee.models.templates import ask_and_read
from mentee.prediction.prompts import Prompter
from mentee.session import TaskContext
from mentee.task import Task
from mentee.util.text import counted

_RESTARTS = 5


@dataclass(frozen=True)
class Material:
    task: Task
    critiqued: dict[int, Lesson]
    tree: dict[int, Chunk]


class _Overtaken(Exception):
    """A lesson was forgotten while it was being distilled."""


def read_material(connection: Connection, task: Task) -> Material:
    critiqued = {lesson.key: lesson for lesson in lessons.critiqued(connection, task)}
    return Material(task, critiqued, rule_tree.load(connection, task))


async def distil(context: TaskContext, run: Run | None = None) -> None:
    """Bring the guidance up to date. If a call fails, finished chunks and the old guidance stay."""
    tightness = 1.0
    for _ in range(_RESTARTS):
        material = await context.store.read(read_material)
        if not material.critiqued:
            return None
        critic = await context.critic(material.task)
        prompts = RulePrompts(Prompter(context.templates, material.task, critic), tightness)
        journalled = Run(context.caller, context.store.learning_journal(material.task))
        try:
            # In a thread: rendering every critique would hold up a server's other work.
            distiller = await asyncio.to_thread(_Distiller, context, run or journalled, material, prompts)
            return await distiller.run()
        except TooLong:
            tightness /= 2
        except _Overtaken:
            continue
    raise UnusableReply("the critiques kept changing, or do not fit the model's window")


def plan_leaves(material: Material, entries: Mapping[int, str], budget: int, basis: str) -> list[Chunk]:
    """The chunks of level 0. Those that must be redone have no rules."""
    standing = [chunk for chunk in material.tree.values() if chunk.is_current and chunk.level == 0]
    standing.sort(key=lambda chunk: chunk.position)
    waiting = {key: estimate_tokens(entry) for key, entry in entries.items()}
    members: dict[int, list[int]] = defaultdict(list)
    used: Counter[int] = Counter()
    for chunk in standing:
        for key in chunk.lessons:
            if key in waiting and used[chunk.position] + waiting[key] <= budget:
                members[chunk.position].append(key)
                used[chunk.position] += waiting.pop(key)
    position = max(members, default=0)
    for key, size in waiting.items():
        if used[position] and used[position] + size > budget:
            position += 1
        members[position].append(key)
        used[position] += size
    done = {(chunk.position, chunk.fingerprint): chunk for chunk in standing if chunk.rules is not None}
    planned = []
    for position, keys in sorted(members.items()):
        content = "\0".join(sorted(entries[key] for key in keys))
        fingerprint = f"{hashlib.sha256(content.encode()).hexdigest()[:32]}:{basis}"
        planned.append(
            done.get((position, fingerprint)) or Chunk(0, position, fingerprint, None, tuple(sorted(keys)))
        )
    return planned


class _Distiller:
    def __init__(self, context: TaskContext, run: Run, material: Material, prompts: RulePrompts) -> None:
        self._context, self._run, self._material, self._prompts = context, run, material, prompts
        self._model = prompts.prompter.model
        self._tree = dict(material.tree)
        self._entries = {key: prompts.entry(lesson) for key, lesson in material.critiqued.items()}

    async def run(self) -> None:
        try:
            await self._distil()
        except UnusableReply:
            await self._drop_replies(keep_tickets=True)  # Or the next run would get the same useless reply.
            raise
        await self._drop_replies()

    async def _drop_replies(self, keep_tickets: bool = False) -> None:
        await self._context.store.whole.write(drop_distilling_replies, self._material.task, keep_tickets)

    async def _distil(self) -> None:
        leaves = plan_leaves(self._material, self._entries, self._prompts.budget, self._prompts.basis)
        nodes = await self._complete({chunk.position: chunk for chunk in leaves}, "Distilling")
        level = 0
        while len(nodes) > 1:
            level += 1
            nodes = await self._complete(self._plan_merges(nodes, level), "Merging rules")
        (root,) = nodes.values()
        change = f"distilled by {self._model.spec}"
        if not await self._context.store.whole.write(versions.publish, self._material.task, root, change):
            raise _Overtaken

    def _plan_merges(self, nodes: Mapping[int, Chunk], level: int) -> dict[int, Chunk]:
        groups: dict[int, list[Chunk]] = defaultdict(list)
        for position, chunk in sorted(nodes.items()):
            groups[position // self._prompts.fan_in].append(chunk)
        done = {chunk.parts: chunk for chunk in self._tree.values() if chunk.rules is not None}
        planned = {}
        for position, group in groups.items():
            parts = tuple(chunk.key for chunk in group)
            if len(group) == 1:
                planned[position] = group[0]
            else:
                planned[position] = done.get(parts) or Chunk(level, position, None, None, parts=parts)
        return planned

    async def _complete(self, nodes: dict[int, Chunk], title: str) -> dict[int, Chunk]:
        due = [position for position, chunk in nodes.items() if chunk.rules is None]
        await self._context.ask_each(self._model, title, due, partial(self._write, nodes))
        return nodes

    async def _write(self, nodes: dict[int, Chunk], position: int) -> None:
        chunk = nodes[position]
        if not await self._context.store.whole.read(items.are_intact, chunk.sources):
            raise _Overtaken
        finished = replace(chunk, rules=await self._rules_for(chunk))
        saved = await self._context.store.whole.write(rule_tree.save, self._material.task, finished)
        if saved is None:
            raise _Overtaken
        nodes[position] = self._tree[saved.key] = saved

    async def _rules_for(self, chunk: Chunk) -> tuple[str, ...]:
        prompts = self._prompts
        below = (key for part in chunk.parts for key in rule_tree.lessons_behind(self._tree, part))
        behind = [*chunk.lessons, *below]
        covered = [self._material.critiqued[key] for key in behind if key in self._material.critiqued]
        if not chunk.parts:
            request = prompts.distil([self._entries[key] for key in chunk.lessons], covered)
        elif rules := [rule for part in chunk.parts for rule in self._tree[part].rules or ()]:
            request = prompts.merge(rules, covered)
        else:
            return ()
        read = await asyncio.to_thread(prompts.reader, covered)
        parsed = await ask_and_read(self._run, self._model, self._context.templates, request, Sources(), read)
        if parsed.problem == ALL_QUOTE:  # That is no failure, or every run would pay for the same reply.
            notify(f"No rule was kept from {counted(len(covered), 'critique')}: {ALL_QUOTE}.")
            return ()
        if parsed.value is None:
            raise UnusableReply(parsed.problem or "")
        return parsed.value
