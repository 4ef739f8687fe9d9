"""What all work shares: a memory, the models, and the path that calls take. And one task's view of that."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

from sqlalchemy import Connection

from mentee.core.prompts import Templates
from mentee.errors import InputError
from mentee.kinds import KINDS
from mentee.memory import tasks
from mentee.memory.db.base import Database
from mentee.memory.db.writer import Writer
from mentee.memory.snapshots.database import SnapshotDatabase
from mentee.messages import Fix, option
from mentee.models.base import Embedder, Model
from mentee.models.calls.caller import Caller
from mentee.models.embedders.catalogue import DEFAULT_EMBEDDER, FAST_EMBEDDER
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.model import LocalModel
from mentee.models.registry import EmbedderSpec, ModelSpec, Resolver, full_embedder, full_model
from mentee.progress import Progress
from mentee.task import Task, TaskSettings

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_PROBE = "Probe"


@dataclass(frozen=True)
class ModelChoice:
    """The models that the user named for this run. What the task remembers fills the gaps."""

    model: ModelSpec | None = None
    critic: ModelSpec | None = None
    embedder: EmbedderSpec | None = None
    judge: ModelSpec | None = None


class ModelPool:
    """Opens each model and embedder once, under one caller's limits and caps."""

    def __init__(self, resolver: Resolver, caller: Caller) -> None:
        self.caller = caller
        self._resolver = resolver
        self._models: dict[object, Model] = {}
        self._embedders: dict[object, Embedder] = {}
        self._opening = asyncio.Lock()

    @cached_property
    def without_keys(self) -> "ModelPool":
        """A pool for estimates, so that a price can be seen before there is an account."""
        return ModelPool(replace(self._resolver, needs_keys=False), self.caller)

    async def model(self, spec: ModelSpec, role: str = "Model", is_remembered: bool = False) -> Model:
        spec = full_model(spec)
        async with self._opening:
            if _key(spec) not in self._models:
                model = self._resolver.model(spec, remembered=is_remembered)
                await self.caller.add(model, is_asked=role != _PROBE)
                self._models[_key(spec)] = model
                origin = ", as the task remembers" if is_remembered else ""
                log.info("%s: %s%s.", role, model.describe(), origin)
        return self._models[_key(spec)]

    @property
    def is_healthy(self) -> bool:
        """False while an embedded model has died and could not be started again."""
        return all(model.is_healthy for model in self._models.values() if isinstance(model, LocalModel))

    async def embedder(self, spec: EmbedderSpec, is_remembered: bool = False) -> Embedder:
        spec = full_embedder(spec)
        async with self._opening:
            if _key(spec) not in self._embedders:
                embedder = self._resolver.embedder(spec, remembered=is_remembered)
                await self.caller.add(embedder)
                self._embedders[_key(spec)] = embedder
                if embedder.is_remote:
                    log.info("Embedder: %s.", embedder.describe())
        return self._embedders[_key(spec)]


@dataclass(frozen=True)
class Session:
    """An open memory and the models that work on it. All of its tasks share them."""

    database: Database
    models: ModelPool

    @cached_property
    def writer(self) -> Writer:
        return Writer(self.database)

    async def exists(self) -> bool:
        return await asyncio.to_thread(lambda: self.database.exists)

    async def read(self, query: Callable[[Connection], Result]) -> Result:
        return await asyncio.to_thread(self.database.ask, query)

    async def close(self) -> None:
        await self.models.caller.close()
        self.database.close()


@dataclass(frozen=True)
class TaskContext:
    """One task in a session, with the models and templates that were chosen for it."""

    session: Session
    name: str
    choice: ModelChoice
    templates: Templates
    progress: Progress = field(default_factory=lambda: Progress(visible=False))
    snapshot: str | None = None
    """The snapshot to answer from. Teaching always goes to the task itself."""

    @property
    def database(self) -> Database:
        return self.session.database

    @property
    def caller(self) -> Caller:
        return self.session.models.caller

    def in_database(self, database: Database) -> "TaskContext":
        return replace(self, session=Session(database, self.session.models), snapshot=None)

    def for_answering(self) -> "TaskContext":
        """With a snapshot, the same task as it is in there."""
        if self.snapshot is None:
            return self
        return replace(
            self.in_database(SnapshotDatabase(self.database, self.name, self.snapshot)),
            snapshot=self.snapshot,
        )

    def for_estimates(self) -> "TaskContext":
        """The same, with models that need no key and must not be called."""
        return replace(self, session=Session(self.database, self.session.models.without_keys))

    async def read(self, query: Callable[[Connection], Result]) -> Result:
        return await self.session.read(query)

    async def write(self, change: Callable[[Connection], Result]) -> Result:
        return await self.session.writer.write(change)

    async def task(self) -> Task:
        """The task as it is now. Raises `NotFound` if there is none."""
        return await self.read(partial(tasks.require, name=self.name))

    async def find_task(self) -> Task | None:
        if not await self.session.exists():
            return None
        return await self.read(partial(tasks.find, name=self.name))

    async def model(self, task: Task) -> Model:
        return await self._open("Model", self.choice.model, task.settings.model)

    async def critic(self, task: Task, role: str = "Critic") -> Model:
        model = await self.model(task)
        # Naming another model, perhaps to keep data on this machine, also lets go of the remembered critic.
        remembered = task.settings.critic if model.spec == task.settings.model else None
        if self.choice.critic is None and remembered is None:
            return model
        return await self._open(role, self.choice.critic, remembered)

    async def judge(self, task: Task) -> Model:
        if self.choice.judge is None:
            return await self.critic(task, "Advisor")
        return await self._open("Judge", self.choice.judge, None)

    async def embedder(self, task: Task) -> Embedder:
        if self.choice.embedder is None:
            return await self.session.models.embedder(task.settings.embedder, is_remembered=True)
        return await self.session.models.embedder(self.choice.embedder)

    async def probe_model(self, task: Task) -> LocalModel | None:
        """The model whose hidden states the probe reads, if the task has one. It never starts a download."""
        if task.settings.probe is None:
            model = await self.model(task)
            return model if isinstance(model, LocalModel) and model.has_hidden_states else None
        try:
            model = await self.session.models.model(task.settings.probe, _PROBE, is_remembered=True)
        except InputError:  # A remembered model that would have to be downloaded is refused.
            return None
        is_ready = isinstance(model, LocalModel) and model.has_hidden_states and model.is_downloaded
        return model if isinstance(model, LocalModel) and is_ready else None

    async def open_probe(self, spec: str) -> LocalModel:
        """The model that a user has named for the probe."""
        model = await self.session.models.model(spec, _PROBE)
        if not (isinstance(model, LocalModel) and model.has_hidden_states):
            raise InputError(
                f"{model.spec} gives no hidden states, which a probe needs.",
                Fix("Use {}.", option("probe", "local")),
            )
        return model

    async def new_task(self, kind: str) -> Task:
        """The task as it would begin. It is not stored yet."""
        # The agent embeds whole folders, so it has the fast embedder.
        default = FAST_EMBEDDER if KINDS[kind].holds_advice else DEFAULT_EMBEDDER
        embedder = await self.session.models.embedder(
            default if self.choice.embedder is None else self.choice.embedder
        )
        return Task(
            self.name,
            kind,
            settings=TaskSettings(embedder=embedder.spec, input_tokens=KINDS[kind].input_tokens),
        )

    async def _open(self, role: str, chosen: ModelSpec | None, remembered: str | None) -> Model:
        if chosen is None and remembered:
            return await self.session.models.model(remembered, role, is_remembered=True)
        return await self.session.models.model(DEFAULT_MODEL if chosen is None else chosen, role)


def _key(spec: ModelSpec | EmbedderSpec) -> object:
    return spec if isinstance(spec, str) else id(spec)
