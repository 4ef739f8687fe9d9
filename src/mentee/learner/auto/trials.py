"""Trials: the model answers some lessons without seeing them, which shows `auto` what it is good for."""

import hashlib
import json
import zlib
from collections.abc import Callable, Sequence
from functools import partial

from sqlalchemy import Connection

from mentee.core.prompts import Templates
from mentee.core.retrieval import Retriever
from mentee.core.session import Workbench
from mentee.example import Example
from mentee.learner.answering import answer, fault_of
from mentee.learner.auto.fit import Fit
from mentee.learner.auto.policy import MOST_DOUBT
from mentee.learner.prompts import Prompter
from mentee.learner.strategies import DEFAULT_K, TRIED_BY_AUTO, Strategy, with_guidance
from mentee.memory import fits, lessons, versions
from mentee.memory.fits import Trial
from mentee.memory.records import Lesson, Task
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.util.concurrency import for_each

DEFAULT_TRIALS = 60

# Trials are made again once the task has this many times the lessons that it had then.
_GROWTH = 3


def own_rules(connection: Connection, task: Task) -> list[str]:
    """A rule that was distilled may come from the very lesson. One that the user wrote cannot."""
    return [
        rule.text for rule in versions.latest(connection, task).rules if rule.pinned and rule.chunk is None
    ]


def basis_of(connection: Connection, task: Task, templates: Templates) -> str:
    described = sorted((label.name, label.description) for label in task.labels if label.description)
    shown = [
        task.instruction,
        described,
        task.settings.prompted_fields,
        own_rules(connection, task),
        templates.texts,
    ]
    return hashlib.sha256(json.dumps(shown).encode()).hexdigest()[:16]


def standing_trials(
    connection: Connection, task: Task, model: str, templates: Templates
) -> set[tuple[int, str]]:
    size, basis = lessons.count(connection, task), basis_of(connection, task, templates)
    found = [one for one in fits.trials_of(connection, task) if (one.model, one.basis) == (model, basis)]
    return {(one.lesson, one.strategy) for one in found if one.among * _GROWTH > size}


def newest_round(trials: Sequence[Trial]) -> list[Trial]:
    """Those that were made under the same conditions as the last."""
    alike = [one for one in trials if (one.model, one.basis) == (trials[-1].model, trials[-1].basis)]
    return [one for one in alike if one.among * _GROWTH > trials[-1].among]


def _to_try(fit: Fit, begun: set[int]) -> list[int]:
    """A fair sample of the doubtful. The very least sure flatter the classifier: leaving a lesson out lowers
    its own label's score, so they are mostly lessons that it only just gets right.
    """
    verdicts = fit.about.verdicts
    confidence = dict(zip(verdicts.keys, map(max, verdicts.own, verdicts.rivals), strict=True))
    return sorted(
        confidence,
        key=lambda key: (key not in begun, max(confidence[key], MOST_DOUBT), zlib.crc32(str(key).encode())),
    )


class TrialRunner:
    def __init__(
        self, bench: Workbench, recall: Retriever, run: Run, on_fault: Callable[[CallError], None]
    ) -> None:
        self._bench, self._recall, self._run, self._on_fault = bench, recall, run, on_fault

    async def complete(self, fit: Fit, most: int) -> list[int]:
        """Up to `most` lessons in all. Returns the keys of those that were due."""
        bench, view = self._bench, await self._recall.view()
        task, model = view.task, await bench.model(view.task)
        done = await bench.read(
            lambda connection: standing_trials(connection, task, model.spec, bench.templates)
        )
        chosen = _to_try(fit, {key for key, _ in done})[:most]
        due = [(one, key) for one in TRIED_BY_AUTO for key in chosen if (key, one.name) not in done]
        if not due or len(fit.about.verdicts.keys) < 2:
            return []
        keys = sorted({key for _, key in due})
        found, self._among, rules, self._basis = await bench.read(
            lambda c: (
                lessons.by_keys(c, keys),
                lessons.count(c, task),
                own_rules(c, task),
                basis_of(c, task, bench.templates),
            )
        )
        if not found:  # Another process has just forgotten them.
            return []
        self._prompters = {
            one: Prompter(bench.templates, task, model, with_guidance(one), rules) for one in TRIED_BY_AUTO
        }
        questions = [Example(lesson.input, options=lesson.options) for lesson in found.values()]
        recalled = await self._recall.recall(self._run, questions, DEFAULT_K + 1)
        nearest, self._read_at = dict(zip(found, recalled.nearest, strict=True)), recalled.read_at
        await bench.caller.start(model)
        with bench.progress.track("Trying the model", len(due)) as advance:

            async def try_one(job: tuple[Strategy, int]) -> None:
                if lesson := found.get(job[1]):
                    await self._try(
                        job[0], lesson, [one for one in nearest[lesson.key] if one.key != lesson.key]
                    )
                advance(1)

            await for_each(due, try_one, lambda: bench.caller.concurrency(model))
        return keys

    async def _try(self, strategy: Strategy, lesson: Lesson, others: Sequence[Lesson]) -> None:
        prompter, shown = self._prompters[strategy], others[:DEFAULT_K] if strategy.lessons else ()
        said = await answer(
            self._run, prompter, Example(lesson.input, options=lesson.options), shown, self._read_at, [lesson]
        )
        if said.can_retry:
            return self._on_fault(fault_of(said))
        shares = [(label, round(share, 4)) for label, share in said._shares.items() if share >= 0.001]
        trial = Trial(
            lesson.key,
            strategy.name,
            prompter.model.spec,
            self._basis,
            shares,
            bool(said.probabilities),
            [one.key for one in said.lessons],
            self._among,
        )
        return await self._bench.writer.write(partial(fits.save_trial, task=prompter.task, trial=trial))
