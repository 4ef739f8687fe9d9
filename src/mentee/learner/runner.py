"""An engine on a thread of its own, for code that is not async or that runs on another event loop."""

import os
import weakref
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterable, Sequence, Sized
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

from mentee.core.session import ModelChoice, ModelPool, Session, TaskContext
from mentee.example import Example
from mentee.files.columns import Columns
from mentee.learner.cost import AnswerEstimate
from mentee.learner.engine import Engine
from mentee.learner.options import LearnConfig, PredictConfig, columns_of
from mentee.learner.prediction import Prediction
from mentee.learner.prompts import load_templates
from mentee.learner.stream import PredictionStream
from mentee.memory.answering_journal import AnsweringJournal
from mentee.memory.db.locations import database_at
from mentee.memory.memory import DEFAULT_MEMORY, Memory
from mentee.models.calls.budget import Budget
from mentee.models.calls.caller import Caller
from mentee.models.errors import or_model_error
from mentee.models.registry import EmbedderSpec, Resolver
from mentee.progress import Progress
from mentee.usage import Usage
from mentee.util.background import Background

Result = TypeVar("Result")


@dataclass(frozen=True)
class RunnerConfig:
    """The arguments of `Learner`."""

    memory: str | os.PathLike[str] = DEFAULT_MEMORY
    task: str = "default"
    choice: ModelChoice = ModelChoice()  # noqa: RUF009
    concurrency: int | None = None
    max_cost: float | None = None
    max_calls: int | None = None
    batch: bool = False
    prompts: str | os.PathLike[str] | None = None
    progress: bool = True
    trust_remote_code: bool = False
    snapshot: str | None = None


class Runner:
    def __init__(self, config: RunnerConfig, budget: Budget | None = None) -> None:
        """A `budget` that is shared with other processes takes the place of the config's caps."""
        self.config = config
        caller = Caller(budget or Budget(config.max_cost, config.max_calls), config.concurrency, config.batch)
        templates, progress = load_templates(config.prompts), Progress(config.progress)
        database = database_at(config.memory)
        with ExitStack() as on_refusal:
            self.memory = on_refusal.enter_context(Memory(database))
            name = self.memory.task(config.task).name
            session = Session(database, ModelPool(Resolver(progress, config.trust_remote_code), caller))
            self.engine = Engine(
                TaskContext(session, name, config.choice, templates, progress, config.snapshot)
            )
            if config.batch:
                caller.batches.reserve_for(self.memory.location, name)
            on_refusal.pop_all()
        self._background = background = Background()
        self._close = weakref.finalize(self, lambda: background.close(session.close()))

    @property
    def usage(self) -> Usage:
        return self.engine.context.caller.budget.spent

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        return self._background.run(work)

    async def arun(self, work: Coroutine[Any, Any, Result]) -> Result:
        return await self._background.arun(work)

    def columns(self) -> Columns:
        """The columns that the task remembers from its last file."""
        return columns_of(self.run(self.engine.context.find_task()))

    def predict_many(
        self,
        examples: Iterable[Example],
        config: PredictConfig,
        total: int | None = None,
        shared_journal: AnsweringJournal | None = None,
    ) -> Generator[Prediction, None, None]:
        """The examples are read on the caller's thread, where their source may have to stay."""
        total = len(examples) if isinstance(examples, Sized) else total
        stream = PredictionStream(self.engine.predictor, config, total, shared_journal)
        remaining, is_finished = iter(examples), False
        try:
            self.run(stream.open("Predicting"))
            while (batch := list(islice(remaining, stream.room))) or stream.is_busy:
                yield from self.run(stream.advance(batch))
            is_finished = True
        finally:
            if not self._background.is_closed:
                self.run(stream.close(is_finished))

    async def apredict_many(
        self, examples: Iterable[Example], config: PredictConfig, total: int | None
    ) -> AsyncGenerator[Prediction, None]:
        stream = PredictionStream(self.engine.predictor, config, total)
        remaining, is_finished = iter(examples), False
        try:
            await self.arun(stream.open("Predicting"))
            while (batch := list(islice(remaining, stream.room))) or stream.is_busy:
                for prediction in await self.arun(stream.advance(batch)):
                    yield prediction
            is_finished = True
        finally:
            if not self._background.is_closed:
                await self.arun(stream.close(is_finished))

    def estimate_learning(self, examples: Iterable[Example], config: LearnConfig) -> Usage:
        return self.run(Engine(self.engine.context.for_estimates()).estimate_learning(examples, config))

    def estimate_answering(
        self, examples: Iterable[Example], configs: Sequence[PredictConfig], suggestibility: bool = False
    ) -> Usage:
        predictor = Engine(self.engine.context.for_estimates()).predictor
        return self.run(AnswerEstimate.of(predictor, configs, suggestibility)).total(examples)

    def reembed(self, embedder: EmbedderSpec | None) -> None:
        """Once the embedder has worked, the engine uses it, even if the rest is interrupted."""
        context, engine = self.engine.context, self.engine
        if embedder is not None:
            self.run(engine.resources.finish())
            engine = Engine(replace(context, choice=replace(context.choice, embedder=embedder)))
        self.run(or_model_error(engine.drop_vectors()))
        self.engine = engine
        self.run(or_model_error(engine.embed_all()))

    def close(self) -> None:
        try:
            if self._close.alive:
                self.run(self.engine.resources.finish())
        finally:
            self._close()
