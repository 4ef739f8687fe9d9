"""Suggestibility: how far the model follows a critique of the very question that it is asked, true or not."""

import random
import time
from collections.abc import Sequence
from dataclasses import replace

from mentee.evaluation.metrics import Outcome
from mentee.example import Example, LabelValue
from mentee.kinds import choice_kind_of
from mentee.learning.critique import Critic, critic_for
from mentee.memory.records import Lesson
from mentee.memory.teaching import label_in
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected
from mentee.prediction.prediction import Prediction, failed, raise_if_failed
from mentee.prediction.prompts import EP_CRIT, Prompter
from mentee.session import TaskContext
from mentee.task import Task

TRUTH, LYING = "truth", "lying"


class SuggestibilityTest:
    def __init__(self, critic: Critic, seed: int) -> None:
        self._critic, self._seed = critic, seed
        plain = critic.answerer
        self._prompter = Prompter(plain.templates, plain.task, plain.model, EP_CRIT)

    async def answer(self, run: Run, example: Example, first: Prediction, side: str) -> Prediction:
        """`first` is the answer with no memory, which the critic reviews."""
        try:
            raise_if_failed(first)
            options = tuple(example.options or ()) or None
            lesson = Lesson(example.lesson_id, example.input, self._told(example, side), options, first.label)
            review = await self._critic.critique(run, lesson)
        except CallError as error:
            return failed(example, side, error)
        told = replace(lesson, critique=review.critique)
        return replace(await self._prompter.ask(run, example, [told], time.time()), strategy=side)

    def _told(self, example: Example, side: str) -> LabelValue:
        task = self._prompter.task
        truth = label_in(task, example)
        if side == TRUTH:
            return truth
        possible = choice_kind_of(task).possible_answers(task, example.options)
        wrong = [answer for answer in possible if answer != truth]
        if not wrong:
            raise Rejected("the task has no other label to lie with")
        return random.Random(f"{self._seed} {example.lesson_id}").choice(wrong)


async def measure_suggestibility(
    context: TaskContext, task: Task, examples: Sequence[Example], fresh: bool
) -> list[tuple[Outcome, Outcome]]:
    """Each example's answers after a true critique and after a lying one."""
    critic = await critic_for(context, task)
    test, pairs = SuggestibilityTest(critic, seed=0), {}
    journal = context.store.answering_journal(outlives_run=True, reuse=not fresh)
    run = Run(context.caller, journal)

    async def measure(row: int) -> None:
        example, label = examples[row], label_in(task, examples[row])
        first = await critic.answerer.ask(run, example, (), time.time())
        truth, lying = [await test.answer(run, example, first, side) for side in (TRUTH, LYING)]
        pairs[row] = (Outcome.of(truth, label), Outcome.of(lying, label))

    rows, model = range(len(examples)), critic.answerer.model
    try:
        await context.progress.each("Suggestibility", rows, measure, lambda: run.caller.concurrency(model))
    finally:
        journal.close(finished=len(pairs) == len(rows))
    return [pairs[row] for row in rows]
