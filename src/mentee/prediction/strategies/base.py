"""What a strategy is: it says what it needs, answers an input, and estimates its calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from mentee.example import Example
from mentee.memory.disputes import Dispute
from mentee.memory.guidance.statements import Statement
from mentee.memory.records import Lesson
from mentee.memory.store import TaskStore
from mentee.messages import Fix, Message, option
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.prediction.classified import ClassifierResult
from mentee.prediction.coverage import Coverage
from mentee.prediction.engine import Engine
from mentee.prediction.prediction import Prediction
from mentee.prediction.probe import StateReader
from mentee.prediction.prompts import Prompter
from mentee.retrieval.retriever import Retrieved, TaskView
from mentee.task import Task

USE_AUTO = option("strategy", "auto", client="the strategy auto")


@dataclass(frozen=True)
class Needs:
    """What must be there before a strategy can answer."""

    model: bool = True
    lessons: bool = False
    critiques: bool = False
    guidance: bool = False
    classifier: bool = False
    trials: bool = False
    probe: bool = False
    student: bool = False

    @property
    def only_a_prompt(self) -> bool:
        return self.model and not self.classifier


@dataclass(frozen=True)
class Prepared:
    """All that the memory contributes to one answer."""

    task: Task
    example: Example
    """The input, with the task's field names and masks."""
    lessons: list[Lesson]
    read_at: float
    vector: Vectors
    familiarity: float
    """Below 1 if the input is unlike every lesson."""
    prompter: Prompter | None = None
    """None if the model is not to be asked."""
    result: ClassifierResult | None = None
    reader: StateReader | None = None
    """None if the input is not to be probed."""
    statements: Sequence[Statement] = ()
    """The written rules and new labels to check the input against."""
    coverage: Coverage | None = None
    pinned_rules: Sequence[str] = ()
    notices: tuple[Message, ...] = ()
    dispute: Dispute | None = None
    explain_from: TaskStore | None = None
    """Where the lessons are, if the answer is to name those that moved it."""

    def unanswered(self, strategy: str) -> Prediction:
        """What every answer to it holds that no model is asked for."""
        asked, lessons, revision = self.example, tuple(self.lessons), self.task.revision
        return Prediction(
            "answered", id=asked.id, input=asked.input, lessons=lessons, strategy=strategy, revision=revision
        )

    @property
    def has_rules(self) -> bool:
        return any(statement.is_rule for statement in self.statements)

    async def checked(self, run: Run, said: Prediction) -> tuple[list[Statement], Prediction]:
        """The statements that the model's answer may follow, and `said` with the cost of finding them."""
        if not (self.prompter and self.coverage):
            return [], said
        return await self.coverage.narrow(run, self.prompter, self.example, self.statements, said)


@dataclass(frozen=True)
class CallEstimate:
    prompter: Prompter
    lessons: int
    """How many each prompt holds."""
    share_asked: float = 1.0
    """The share of inputs that reach the model. Above 1, each takes several calls."""
    is_probe: bool = False


class Strategy(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def needs(self) -> Needs: ...

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        """Do the slow work that is due before many inputs, so that all of them are answered alike."""

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        """Do the work that is cheaper for a batch of inputs together. Raises a `CallError` for them all."""

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        """Answer one of the batch."""

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        """The calls that answering takes, found without making any. None if it takes none."""


def rows_of(retrieved: Retrieved, k: int, notices: Sequence[Message]) -> list[Prepared]:
    rows = zip(retrieved.examples, retrieved.nearest, retrieved.vectors, strict=True)
    task, rules = retrieved.view.task, retrieved.view.pinned_rules
    return [
        Prepared(
            task,
            example,
            nearest[:k],
            retrieved.read_at,
            vector,
            retrieved.familiarity[position],
            pinned_rules=rules,
            notices=(*notices, *retrieved.notices[position]),
        )
        for position, (example, nearest, vector) in enumerate(rows)
    ]


def unfollowed_rules(engine: Engine, view: TaskView, strategy: str) -> list[Message]:
    cause = f"{strategy} cannot follow written rules, since it does not check inputs against them."
    return (
        [engine.notice(cause, Fix("Predicting with {} follows them.", USE_AUTO))] if view.pinned_rules else []
    )
