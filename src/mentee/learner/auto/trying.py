"""Trials: the model answers some lessons without seeing them, which shows `auto` what it is good for."""

from collections.abc import Callable, Sequence
from functools import partial

from sqlalchemy import Connection

from mentee.concurrency import for_each
from mentee.engine.recall import Recall
from mentee.engine.workbench import Workbench
from mentee.example import Example
from mentee.learner.answering import answer
from mentee.learner.auto.fit import Fit
from mentee.learner.prediction import Prediction
from mentee.learner.prompting import Prompter
from mentee.learner.strategies import DEFAULT_K, TRIED_BY_AUTO, Strategy, with_guidance
from mentee.memory import fits, lessons, versions
from mentee.memory.fits import Trial
from mentee.memory.records import Lesson, Task
from mentee.models.calls.run import Run
from mentee.models.faults import Fault, Transient

DEFAULT_TRIALS = 60

# Trials are made again once the task has this many times the lessons that it had then.
_GROWTH = 3


def standing_trials(connection: Connection, task: Task, model: str) -> set[tuple[int, str]]:
    size = lessons.count(connection, task)
    found = fits.trials_of(connection, task)
    return {(one.lesson, one.strategy) for one in found if one.model == model and one.among * _GROWTH > size}


class Trying:
    def __init__(self, bench: Workbench, recall: Recall, run: Run, on_fault: Callable[[Fault], None]) -> None:
        self._bench, self._recall, self._run, self._on_fault = bench, recall, run, on_fault

    async def complete(self, fit: Fit, most: int) -> None:
        """Up to `most` lessons in all: those that the classifier doubts most, where the model matters."""
        bench, view = self._bench, await self._recall.view()
        task, model = view.task, await bench.model(view.task)
        done = await bench.read(lambda connection: standing_trials(connection, task, model.spec))
        verdicts = fit.about.verdicts
        confidence = dict(zip(verdicts.keys, map(max, verdicts.own, verdicts.rivals), strict=True))
        begun = {key for key, _ in done}
        chosen = sorted(confidence, key=lambda key: (key not in begun, confidence[key], key))[:most]
        due = [(one, key) for one in TRIED_BY_AUTO for key in chosen if (key, one.name) not in done]
        if not due or len(confidence) < 2:
            return
        keys = sorted({key for _, key in due})
        found, self._among, guidance = await bench.read(
            lambda c: (lessons.by_keys(c, keys), lessons.count(c, task), versions.latest(c, task))
        )
        # A rule that was distilled may come from the very lesson. One that the user wrote cannot.
        rules = [rule.text for rule in guidance.rules if rule.pinned and rule.chunk is None]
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

    async def _try(self, strategy: Strategy, lesson: Lesson, others: Sequence[Lesson]) -> None:
        prompter, shown = self._prompters[strategy], others[:DEFAULT_K] if strategy.lessons else ()
        said = await answer(
            self._run, prompter, Example(lesson.input, options=lesson.options), shown, self._read_at
        )
        if said.can_retry:
            return self._on_fault(Transient(said.error or ""))
        trial = _trial(lesson, strategy, prompter.model.spec, said, self._among)
        return await self._bench.writer.write(partial(fits.save_trial, task=prompter.task, trial=trial))


def _trial(lesson: Lesson, strategy: Strategy, model: str, said: Prediction, among: int) -> Trial:
    shares = said.probabilities or ({} if said.label is None else {said.label: 1.0})
    kept = [(label, round(share, 4)) for label, share in shares.items() if share >= 0.001]
    sources = [one.key for one in said.lessons]
    return Trial(lesson.key, strategy.name, model, kept, bool(said.probabilities), sources, among)
