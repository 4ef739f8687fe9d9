"""What each distilled rule did for the model on lessons that it did not come from.

The answers are stored as trials, so they are exported, frozen and forgotten as other trials are.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from mentee.example import tags_of
from mentee.memory import lessons
from mentee.memory.db import schema
from mentee.memory.derived import fits, items
from mentee.memory.records import Lesson, Trial
from mentee.task import Task

_PREFIX = "rule "
GROWTH = 3
"""Trials are made again once the task has this many times the lessons that it had then."""
WITHOUT_A_RULE = f"{_PREFIX}none"
"""The strategy of the trials that a rule's own are compared with."""


@dataclass
class Record:
    """The lessons that one rule was tested on."""

    tested: list[Lesson] = field(default_factory=list)
    fixed: list[Lesson] = field(default_factory=list)
    broke: list[Lesson] = field(default_factory=list)

    def helps(self, apart_from: Lesson | None = None) -> bool:
        fixed, broke = ([row for row in rows if row != apart_from] for rows in (self.fixed, self.broke))
        return len(fixed) > len(broke)


def strategy_of(rule: str) -> str:
    return _PREFIX + hashlib.sha256(rule.encode()).hexdigest()[:16]


def is_about_a_rule(trial: Trial) -> bool:
    return trial.strategy.startswith(_PREFIX)


def of_rules(connection: Connection, task: Task, rules: Collection[str]) -> dict[str, Record]:
    """A rule that was not tested has an empty record."""
    records: dict[str, Record] = defaultdict(Record)
    trials = list(filter(is_about_a_rule, fits.trials_of(connection, task))) if rules else []
    taught = lessons.by_keys(connection, sorted({trial.lesson for trial in trials}))
    baselines = {trial.lesson: trial for trial in trials if trial.strategy == WITHOUT_A_RULE}
    for trial in sorted(trials, key=lambda trial: trial.lesson):
        baseline, lesson = baselines.get(trial.lesson), taught[trial.lesson]
        if baseline is None or (baseline.model, baseline.basis) != (trial.model, trial.basis):
            continue
        record = records[trial.strategy]
        record.tested.append(lesson)
        was_right, is_right = (
            fits.answer_of(task, answered) == set(tags_of(lesson.label)) for answered in (baseline, trial)
        )
        if is_right != was_right:
            (record.fixed if is_right else record.broke).append(lesson)
    return {rule: records[strategy_of(rule)] for rule in rules}


def drop_for_other_rules(connection: Connection, task: Task, rules: Sequence[str]) -> None:
    strategy, kept = schema.derived.c.name, [WITHOUT_A_RULE, *map(strategy_of, rules)]
    items.drop(connection, task, "trial", strategy.startswith(_PREFIX), strategy.not_in(kept))


def newest_round(trials: Sequence[Trial]) -> list[Trial]:
    """The trials that were made under the same conditions as the last."""
    trials = [trial for trial in trials if not is_about_a_rule(trial)]
    if not trials:
        return []
    last = trials[-1]
    alike = [trial for trial in trials if (trial.model, trial.basis) == (last.model, last.basis)]
    return [trial for trial in alike if trial.among * GROWTH > last.among]
