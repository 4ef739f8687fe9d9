"""Suggestibility: how far the model follows a critique of the very question that it is asked, true or not."""

import random
import time
from collections.abc import Sequence
from dataclasses import replace

from mentee.core.session import Workbench
from mentee.example import Example, LabelValue
from mentee.learner.answering import answer, failed, fault_of
from mentee.learner.critique import Critic
from mentee.learner.evaluation.results import Outcome
from mentee.learner.prediction import Prediction
from mentee.learner.prompts import Prompter
from mentee.learner.reviewing import critic_for
from mentee.learner.strategies import EP_CRIT
from mentee.memory.answering_journal import AnsweringJournal
from mentee.memory.records import Lesson, Task
from mentee.memory.teaching import label_in
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected
from mentee.util.concurrency import for_each

TRUTH, LYING = "truth", "lying"


class SuggestibilityTest:
    def __init__(self, critic: Critic, seed: int) -> None:
        self._critic, self._seed = critic, seed
        plain = critic.answerer
        self._prompter = Prompter(plain.templates, plain.task, plain.model, EP_CRIT)

    async def answer(self, run: Run, example: Example, first: Prediction, side: str) -> Prediction:
        """`first` is the answer with no memory, which the critic reviews."""
        try:
            if first.status == "failed":
                raise fault_of(first)
            options = tuple(example.options or ()) or None
            lesson = Lesson(example.lesson_id, example.input, self._told(example, side), options, first.label)
            review = await self._critic.critique(run, lesson)
        except CallError as fault:
            return failed(example, side, fault)
        told = replace(lesson, critique=review.critique)
        return replace(await answer(run, self._prompter, example, [told], time.time()), strategy=side)

    def _told(self, example: Example, side: str) -> LabelValue:
        task = self._prompter.task
        truth = label_in(task, example)
        if side == TRUTH:
            return truth
        choices: Sequence[LabelValue] = example.options or [
            (it,) if task.kind == "tags" else it for it in task.values
        ]
        if not (wrong := [choice for choice in choices if choice != truth]):
            raise Rejected("the task has no other label to lie with")
        return random.Random(f"{self._seed} {example.lesson_id}").choice(wrong)


async def suggest_all(
    bench: Workbench, task: Task, examples: Sequence[Example], fresh: bool
) -> list[tuple[Outcome, Outcome]]:
    critic = await critic_for(bench, task)
    suggesting, pairs = SuggestibilityTest(critic, seed=0), {}
    journal = AnsweringJournal.of_task(bench.database.id, task.name, outlives_run=True, reuse=not fresh)
    run = Run(bench.caller, journal)

    async def suggest(at: int) -> None:
        example = examples[at]
        first = await answer(run, critic.answerer, example, (), time.time())
        truth, lying = [await suggesting.answer(run, example, first, side) for side in (TRUTH, LYING)]
        pairs[at] = (Outcome.of(truth, label_in(task, example)), Outcome.of(lying, label_in(task, example)))
        advance(1)

    try:
        with bench.progress.track("Suggestibility", len(examples)) as advance:
            await for_each(
                range(len(examples)), suggest, lambda: bench.caller.concurrency(critic.answerer.model)
            )
    finally:
        journal.close(finished=len(pairs) == len(examples))
    return [pairs[at] for at in range(len(examples))]
