"""Distils rules by contrast: each prompt shows examples of two labels that get confused.

The lessons are split into folds, and a prompt draws on one fold, so that the others can test its rules.
"""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from mentee.classifier.fit import Fit
from mentee.example import LabelValue, label_key
from mentee.kinds import kind_of
from mentee.kinds.labels import Labels
from mentee.learning.rules import RulePrompts
from mentee.memory import lessons
from mentee.memory.guidance import rule_tree, versions
from mentee.memory.guidance.rule_tree import CONTRAST, Chunk
from mentee.memory.records import Lesson
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.errors import UnusableReply
from mentee.models.request import estimate_tokens
from mentee.models.templates import CUT_OFF, ask_and_read
from mentee.prediction.prompts import Prompter
from mentee.session import TaskContext
from mentee.task import Task

FOLDS = 2
PAIRS_IN_A_FOLD = 2
EXAMPLES_OF_A_LABEL = 5
SAMPLED_LESSONS = 2000
# Rules are drawn again once the task has this many times the lessons that it had then.
_GROWTH = 2

_Pair = tuple[LabelValue, LabelValue]


@dataclass(frozen=True)
class _Contrast:
    position: int
    pair: _Pair
    examples: Sequence[Lesson]


def can_contrast(task: Task) -> bool:
    return isinstance(kind_of(task), Labels)


async def distil_by_contrast(context: TaskContext, run: Run, fit: Fit) -> None:
    """Bring these rules up to date. Each prompt's rules are saved as they come."""
    task = await context.store.task()
    if not can_contrast(task):
        return
    critic = await context.critic(task)
    prompts = RulePrompts(Prompter(context.templates, task, critic))
    size = await context.store.count()
    due = await context.store.whole.read(_due, prompts, fit, size)
    await context.ask_each(critic, "Contrasting labels", due, partial(_write, context, run, prompts, size))
    await context.store.change(versions.publish_contrasts, f"labels contrasted by {critic.spec}")


async def _write(
    context: TaskContext, run: Run, prompts: RulePrompts, size: int, contrast: _Contrast
) -> None:
    shown = _within_budget(prompts, contrast.examples)
    keys = tuple(sorted(lesson.key for lesson in shown))
    request, read = prompts.contrast(contrast.pair, shown), prompts.reader(shown)
    parsed = await ask_and_read(run, prompts.prompter.model, context.templates, request, Sources(keys), read)
    if parsed.problem == CUT_OFF:
        raise UnusableReply(parsed.problem)
    # A chunk without rules is saved too, or every run would pay for the same useless reply.
    rules = (parsed.value or ())[: len(contrast.pair)]
    chunk = Chunk(CONTRAST, contrast.position, f"{_hash_of(prompts, shown)}:{size}", rules, keys)
    await context.store.whole.write(rule_tree.save, prompts.prompter.task, chunk)


def _due(connection: Connection, prompts: RulePrompts, fit: Fit, size: int) -> list[_Contrast]:
    task = prompts.prompter.task
    standing = set()
    for chunk in rule_tree.load(connection, task).values():
        if chunk.level == CONTRAST and chunk.is_current and chunk.fingerprint:
            content, _, size_then = chunk.fingerprint.partition(":")
            shown = list(lessons.by_keys(connection, chunk.lessons).values())
            if content == _hash_of(prompts, shown) and size < _GROWTH * int(size_then or 0):
                standing.add(chunk.position)
    sample = lessons.by_keys(connection, lessons.sample_keys(connection, task, SAMPLED_LESSONS))
    planned = _planned(sorted(sample.values(), key=lambda lesson: lesson.id), fit)
    return [contrast for contrast in planned if contrast.position not in standing]


def _planned(taught: Sequence[Lesson], fit: Fit) -> Iterator[_Contrast]:
    rivals = {score.key: score.rival_label for score in fit.info.left_out.rows() if score.rival > score.own}
    for fold in range(FOLDS):
        members = [lesson for lesson in taught if zlib.crc32(lesson.id.encode()) % FOLDS == fold]
        mistaken_for = {
            lesson.key: {rivals.get(lesson.key), lesson.first_answer} - {None, lesson.label}
            for lesson in members
        }
        for rank, pair in enumerate(_most_confused(members, mistaken_for)):
            ordered = sorted(members, key=partial(_rank, pair, mistaken_for))
            sides = ([row for row in ordered if row.label == label][:EXAMPLES_OF_A_LABEL] for label in pair)
            yield _Contrast(fold * PAIRS_IN_A_FOLD + rank, pair, _in_turn(*sides))


def _most_confused(
    members: Sequence[Lesson], mistaken_for: Mapping[int, set[LabelValue | None]]
) -> list[_Pair]:
    taught = {lesson.label for lesson in members}
    confusions: Counter[_Pair] = Counter()
    for lesson in members:
        for other in taught & mistaken_for[lesson.key]:
            first, second = sorted((lesson.label, other), key=label_key)
            confusions[first, second] += 1
    return sorted(confusions, key=lambda pair: (-confusions[pair], repr(pair)))[:PAIRS_IN_A_FOLD]


def _rank(
    pair: _Pair, mistaken_for: Mapping[int, set[LabelValue | None]], lesson: Lesson
) -> tuple[bool, ...]:
    """Those that were confused come first, and among them those that come with a reason."""
    return mistaken_for[lesson.key].isdisjoint(pair), not (lesson.note or lesson.critique)


def _in_turn(*sides: Sequence[Lesson]) -> list[Lesson]:
    """So that both labels are still shown if the list is cut short."""
    return [side[i] for i in range(EXAMPLES_OF_A_LABEL) for side in sides if i < len(side)]


def _within_budget(prompts: RulePrompts, examples: Sequence[Lesson]) -> list[Lesson]:
    shown = list(examples)
    while len(shown) > 2 and sum(estimate_tokens(prompts.entry(row)) for row in shown) > prompts.budget:
        shown.pop()
    return shown


def _hash_of(prompts: RulePrompts, shown: Sequence[Lesson]) -> str:
    labelled = sorted((lesson.id, label_key(lesson.label), lesson.note or "") for lesson in shown)
    template = prompts.prompter.templates.identity["contrast"]
    return hashlib.sha256(json.dumps([prompts.basis, template, labelled]).encode()).hexdigest()[:32]
