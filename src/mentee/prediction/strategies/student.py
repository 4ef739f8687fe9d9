"""The strategy in which the student answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mentee.kinds import choice_kind_of
from mentee.memory import disputes
from mentee.messages import Fix, Message
from mentee.models.calls.run import Run
from mentee.prediction.engine import Engine
from mentee.prediction.prediction import Prediction
from mentee.prediction.strategies.base import (
    CallEstimate,
    Needs,
    Prepared,
    Strategy,
    rows_of,
    unfollowed_rules,
)
from mentee.prediction.strategies.classifying import AUTO, NO_LLM
from mentee.prediction.student import MAKE_ONE, Student
from mentee.retrieval.retriever import Retrieved, TaskView
from mentee.task import Task

_NEIGHBOURS = 3
_NEWER_RULE = Message("A rule or a label that is newer than the student may cover this input.")
_PARTLY_STUDIED = Message("The student read only a part of the input, which is too long.")


@dataclass(frozen=True, kw_only=True)
class Studied(Prepared):
    """An input with the student's answer."""

    said: Prediction
    is_whole: bool
    """Whether the student's encoder could read all of it."""
    is_beyond_it: bool
    """Whether the student cannot read its script, or a person has labelled it or its like otherwise."""


class StudentStrategy(Strategy):
    """The student answers, but never against a person. Where one has had a say, the classifier does."""

    name = "student"
    needs = Needs(model=False, student=True)

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        """There is none: a student does not change."""

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        task = retrieved.view.task
        student = await engine.students.require(task)
        notices = unfollowed_rules(engine, retrieved.view, self.name)
        if student.version.revision < task.revision:
            cause = "The task has changed since its student was made."
            notices.append(engine.notice(cause, Fix("Make it again with {}.", MAKE_ONE)))

        def kept(row: Studied) -> Studied | None:
            if row.is_beyond_it:
                return None
            if not all(map(student.knows, row.statements)):
                unsaid = replace(
                    row.said, status="abstained", label=None, confidence=None, probabilities=None
                )
                return replace(row, said=unsaid, notices=(*notices, _NEWER_RULE))
            return replace(row, notices=(*notices, *[_PARTLY_STUDIED] * (not row.is_whole)))

        rows = list(map(kept, await self.study(engine, run, retrieved, student)))
        if not all(rows):  # A fit from before the newer lessons would overrule them too.
            await NO_LLM.warm_up(engine, run, task)
        return await self.pass_on(NO_LLM, engine, run, retrieved, rows, k)

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        said = prepared.said if isinstance(prepared, Studied) else await AUTO.answer(run, prepared)
        return replace(said, id=prepared.example.id, input=prepared.example.input, strategy=self.name)

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        return None

    async def study(self, engine: Engine, run: Run, retrieved: Retrieved, student: Student) -> list[Studied]:
        """The task's own embedder is slower, so it runs only if there are newer lessons to find."""
        view, task, examples = retrieved.view, retrieved.view.task, retrieved.examples
        for example in examples:
            choice_kind_of(task).check_question(task, example)
            choice_kind_of(task).encoding(task, example.options)
        ids = [example.lesson_id for example in examples]
        corrected, _ = await engine.store.read(disputes.corrections_of, ids)
        newer = await engine.students.newer_lessons(task, student)
        statements = await engine.coverage.statements(view)
        if newer:
            retrieved = await engine.retriever.retrieve(run, examples, _NEIGHBOURS)
        readings = await engine.students.read(task, examples)
        rows = zip(
            rows_of(retrieved, _NEIGHBOURS, ()), student.answers(task, readings), readings, strict=True
        )
        return [
            Studied(
                **vars(replace(row, statements=statements)),
                said=said,
                is_whole=reading.is_whole,
                is_beyond_it=not reading.is_legible
                or row.example.lesson_id in corrected
                or any(lesson.key in newer and lesson.label != said.label for lesson in row.lessons),
            )
            for row, said, reading in rows
        ]

    async def pass_on(
        self,
        other: Strategy,
        engine: Engine,
        run: Run,
        given: Retrieved,
        rows: Sequence[Studied | None],
        k: int,
    ) -> list[Prepared]:
        """Have another strategy prepare the inputs for which there is no row."""
        left = [example for example, row in zip(given.examples, rows, strict=True) if row is None]
        prepared: list[Prepared] = []
        if left:
            retrieved = await engine.retriever.retrieve(run, left, max(k, 1))
            prepared = await other.prepare(engine, run, retrieved, k, reasons=False)
        others = iter(prepared)
        return [row or next(others) for row in rows]


STUDENT = StudentStrategy()
