"""What all the jobs of a learner or an agent share: a memory, models, and the path that calls take."""

import asyncio
import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from mentee.core.prompts import Templates
from mentee.memory import tasks
from mentee.memory.db.base import Database
from mentee.memory.db.writer import Writer
from mentee.memory.records import Task
from mentee.models.base import Embedder, Model
from mentee.models.calls.caller import Caller
from mentee.models.registry import EmbedderSpec, ModelSpec, Resolver

log = logging.getLogger(__name__)

Result = TypeVar("Result")


@dataclass
class ModelChoice:
    """What the user named for this run. The task's own choices fill the gaps."""

    model: ModelSpec | None = None
    critic: ModelSpec | None = None
    embedder: EmbedderSpec | None = None
    judge: ModelSpec | None = None


class Workbench:
    def __init__(
        self,
        database: Database,
        task_name: str,
        chosen: ModelChoice,
        resolver: Resolver,
        caller: Caller,
        templates: Templates,
    ) -> None:
        self.database, self.task_name, self.chosen = database, task_name, chosen
        self.caller, self.templates, self.progress = caller, templates, resolver.progress
        self.writer = Writer(database)
        self._resolver = resolver
        self._models: dict[object, Model] = {}
        self._embedders: dict[object, Embedder] = {}
        self._resolving = asyncio.Lock()

    def for_task(self, name: str, chosen: ModelChoice) -> "Workbench":
        """Another task's bench, with the same connections, limits and caps."""
        other = copy.copy(self)
        other.task_name, other.chosen = name, chosen
        return other

    def in_memory(self, database: Database) -> "Workbench":
        other = copy.copy(self)
        other.database, other.writer = database, Writer(database)
        return other

    def do_without_keys(self) -> None:
        """For a dry run: a price can be seen before there is an account."""
        self._resolver = replace(self._resolver, needs_keys=False)

    async def exists(self) -> bool:
        return await asyncio.to_thread(lambda: self.database.exists)

    async def find_task(self) -> Task | None:
        return await self.read(partial(tasks.find, name=self.task_name)) if await self.exists() else None

    async def read(self, query: Callable[[Connection], Result]) -> Result:
        return await asyncio.to_thread(self.database.ask, query)

    async def model(self, task: Task) -> Model:
        return await self._model("Model", self.chosen.model, task.settings.model)

    async def critic(self, task: Task, role: str = "Critic") -> Model:
        model = await self.model(task)
        # Naming another model, perhaps to keep data on this machine, also lets go of the remembered critic.
        remembered = task.settings.critic if model.spec == task.settings.model else None
        if self.chosen.critic is None and remembered is None:
            return model
        return await self._model(role, self.chosen.critic, remembered)

    async def judge(self, task: Task) -> Model:
        if self.chosen.judge is None:
            return await self.critic(task, "Advisor")
        return await self._model("Judge", self.chosen.judge, None)

    async def _model(self, role: str, chosen: ModelSpec | None, remembered: str | None) -> Model:
        spec = (remembered or "local") if chosen is None else chosen
        async with self._resolving:
            if _key(spec) not in self._models:
                model = self._resolver.model(spec, remembered=chosen is None)
                await self.caller.add(model)
                self._models[_key(spec)] = model
                origin = ", as the task remembers" if chosen is None and remembered else ""
                log.info("%s: %s%s.", role, model.describe(), origin)
        return self._models[_key(spec)]

    async def embedder(self, task: Task, chosen: EmbedderSpec | None = None) -> Embedder:
        chosen = self.chosen.embedder if chosen is None else chosen
        spec = task.settings.embedder if chosen is None else chosen
        async with self._resolving:
            if _key(spec) not in self._embedders:
                embedder = self._resolver.embedder(spec, remembered=chosen is None)
                await self.caller.add(embedder)
                self._embedders[_key(spec)] = embedder
                if embedder.is_remote:
                    log.info("Embedder: %s.", embedder.describe())
        return self._embedders[_key(spec)]

    async def close(self) -> None:
        await self.caller.close()
        self.database.close()


def _key(spec: ModelSpec | EmbedderSpec) -> object:
    return spec if isinstance(spec, str) else id(spec)
