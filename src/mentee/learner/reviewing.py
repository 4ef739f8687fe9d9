"""Takes lessons through the critic, many at once, saving each as it is done."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection

from mentee.core.session import Workbench
from mentee.learner import cost
from mentee.learner.critique import Critic, Review
from mentee.learner.prompts import Prompter
from mentee.learner.report import LearningReport
from mentee.learner.strategies import ZERO_SHOT
from mentee.memory import lessons
from mentee.memory.learning_journal import LearningJournal, drop_replies
from mentee.memory.records import Lesson, Task
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, CapReached
from mentee.progress import Advance
from mentee.util.concurrency import for_each


async def critic_for(bench: Workbench, task: Task) -> Critic:
    models = await bench.model(task), await bench.critic(task)
    return Critic(*(Prompter(bench.templates, task, model, ZERO_SHOT) for model in models))


def due_for_review(taught: Sequence[Lesson], critic: str, most: int) -> tuple[list[Lesson], int]:
    """Those that could be reviewed, and how many of them may be: running again adds no more.

    A critic that failed on a lesson gets no second turn; another critic does.
    """
    waiting = [lesson for lesson in taught if not lesson.critique and lesson.critic != critic]
    return waiting, max(most - (len(taught) - len(waiting)), 0)


class Reviewing:
    def __init__(self, bench: Workbench, critic: Critic, report: LearningReport) -> None:
        self._bench, self._critic, self._report = bench, critic, report
        self._task = critic.reviewer.task
        self._run = Run(bench.caller, LearningJournal(bench.database, bench.writer, self._task))
        self._cap: CapReached | None = None

    async def review(self, due: Sequence[Lesson]) -> None:
        if not due:
            return
        caller = self._bench.caller
        models = {self._critic.answerer.model, self._critic.reviewer.model}
        typical = sorted(due, key=lambda lesson: len(str(lesson.input)))[len(due) // 2]
        each = cost.review_usage(self._critic, typical)
        cost.warn_if_capped(caller.budget, each, len(due), "example")
        for model in models:
            await caller.start(model)
        # One at a time lets the embedded model reuse the first answer's prompt; others need work waiting.
        widest = max(1 if model.is_serial else 2 * caller.concurrency(model) for model in models)
        with self._bench.progress.track("Critiquing", len(due)) as advance:
            # Near a cap, only as many start as can finish: half a review is of no use yet.
            await for_each(
                due, partial(self._review_one, advance), lambda: min(widest, caller.budget.covers(each))
            )

    async def _review_one(self, advance: Advance, lesson: Lesson) -> None:
        try:
            if self._cap:
                raise self._cap.with_traceback(None)
            # Another process may have forgotten, relabelled or critiqued it since the run began.
            now = (await self._bench.read(lambda connection: lessons.by_keys(connection, [lesson.key]))).get(
                lesson.key
            )
            if now and now.label == lesson.label and not now.critique:
                await self._save(now, await self._critic.review(self._run, now))
        except CallError as fault:
            self._cap = fault if isinstance(fault, CapReached) else self._cap
            self._report._note(fault, "No critique")
        advance(1)

    async def _save(self, lesson: Lesson, review: Review) -> None:
        critic = None if review.is_cut_off else self._critic.reviewer.model.spec

        def save(connection: Connection) -> bool:
            drop_replies(connection, [lesson.key])
            return lessons.save_review(
                connection, self._task, lesson, review.first_answer, review.critique, critic
            )

        is_saved = await self._bench.writer.write(save)
        if review.is_cut_off:
            self._report._note(CallError(review.problem), "No critique")
        elif is_saved:
            self._report.critiques += review.critique is not None
            self._report.unusable_critiques += review.critique is None
