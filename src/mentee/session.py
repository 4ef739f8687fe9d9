"""A session: an open memory and the models that work on it. And one task's view of that.

All the async work of a learner or an agent runs there. So it can be called from plain code, from several
threads, from a notebook and from any other loop, and still share one set of connections, limits and caps.
"""

import asyncio
import logging
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypedDict, TypeVar

from mentee.errors import InputError, ModelError
from mentee.kinds import KINDS
from mentee.memory.db.base import Database
from mentee.memory.db.locations import database_at
from mentee.memory.memory import Memory
from mentee.memory.store import Store, TaskStore
from mentee.messages import Fix, option
from mentee.models.base import Embedder, Model
from mentee.models.calls.budget import Budget
from mentee.models.calls.caller import Caller
from mentee.models.embedders.catalogue import ENGLISH_EMBEDDER, FAST_EMBEDDER
from mentee.models.errors import CallError, Pending
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.model import LocalModel
from mentee.models.registry import EmbedderSpec, ModelSpec, Resolver, full_embedder, full_model, is_bare_local
from mentee.models.templates import Templates
from mentee.progress import Progress
from mentee.task import ADVICE, DEFAULT_EMBEDDER, Task, TaskSettings
from mentee.usage import Usage
from mentee.util.arguments import check_keywords

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_PROBE = "Probe"


class SessionOptions(TypedDict, total=False):
    """The keywords that `Learner` and `Agent` share, and describe."""

    model: ModelSpec | None
    embedder: EmbedderSpec | None
    concurrency: int | None
    max_cost: float | None
    max_calls: int | None
    prompts: str | os.PathLike[str] | None
    progress: bool
    trust_remote_code: bool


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

    def check(self, specs: Iterable[ModelSpec | None]) -> None:
        """Raise what would be wrong with opening these models, such as a missing key."""
        for spec in filter(None, specs):
            self._resolver.model(full_model(spec))

    async def model(self, spec: ModelSpec, role: str = "Model", is_remembered: bool = False) -> Model:
        if known := self._models.get(_key(spec)):
            return known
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

    def clear_caches(self) -> None:
        """Have the embedded models drop the prompts that they have read."""
        for model in self._models.values():
            if isinstance(model, LocalModel):
                model.clear_cache()

    async def embedder(self, spec: EmbedderSpec, is_remembered: bool = False) -> Embedder:
        if known := self._embedders.get(_key(spec)):
            return known
        spec = full_embedder(spec)
        async with self._opening:
            if _key(spec) not in self._embedders:
                embedder = self._resolver.embedder(spec, remembered=is_remembered)
                for part in filter(None, (embedder, embedder.lead)):
                    await self.caller.add(part)
                self._embedders[_key(spec)] = embedder
                if embedder.is_remote:
                    log.info("Embedder: %s.", embedder.describe())
        return self._embedders[_key(spec)]


@dataclass(frozen=True)
class TaskContext:
    """One task's store, with the models and templates that were chosen for it."""

    store: TaskStore
    models: ModelPool
    choice: ModelChoice
    templates: Templates
    progress: Progress = field(default_factory=lambda: Progress(visible=False))
    copied_at: float | None = None
    """When the store was copied from the memory, if it was. What is forgotten later is still in it."""

    @property
    def name(self) -> str:
        return self.store.name

    @property
    def snapshot(self) -> str | None:
        """The name of the snapshot that the store holds, if it is not the task itself."""
        return self.store.snapshot

    @property
    def caller(self) -> Caller:
        return self.models.caller

    def in_database(self, database: Database) -> "TaskContext":
        """The task of this name in another memory, which it is about to be copied to."""
        return replace(self, store=TaskStore(Store(database), self.name), copied_at=time.time())

    def at_snapshot(self, snapshot: str) -> "TaskContext":
        """The task as it is in one of its snapshots."""
        return replace(self, store=TaskStore(self.store.whole, self.name, snapshot))

    def renamed(self, name: str) -> "TaskContext":
        """Another task of this memory."""
        return replace(self, store=TaskStore(self.store.whole, name))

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
        chosen, own = self.choice.embedder, task.settings.embedder
        # A task that was taught when `local` meant the English pair keeps that.
        if chosen is None or (own == ENGLISH_EMBEDDER and is_bare_local(chosen)):
            return await self.models.embedder(own, is_remembered=True)
        return await self.models.embedder(chosen)

    async def probe_model(self, task: Task) -> LocalModel | None:
        """The model whose hidden states the probe reads, if the task has one. It never starts a download."""
        if task.settings.probe is None:
            model = await self.model(task)
            return model if isinstance(model, LocalModel) and model.has_hidden_states else None
        try:
            model = await self.models.model(task.settings.probe, _PROBE, is_remembered=True)
        except InputError:  # A remembered model that would have to be downloaded is refused.
            return None
        if isinstance(model, LocalModel) and model.has_hidden_states and model.is_downloaded:
            return model
        return None

    async def open_probe(self, spec: str) -> LocalModel:
        """The model that a user has named for the probe."""
        model = await self.models.model(spec, _PROBE)
        if not (isinstance(model, LocalModel) and model.has_hidden_states):
            raise InputError(
                f"{model.spec} gives no hidden states, which a probe needs.",
                Fix("Use {}.", option("probe", "local")),
            )
        return model

    async def new_task(self, kind: str) -> Task:
        """The task as it would begin. It is not stored yet."""
        # The agent embeds whole folders, so it has the fast embedder.
        default = FAST_EMBEDDER if kind == ADVICE else DEFAULT_EMBEDDER
        chosen = self.choice.embedder
        embedder = await self.models.embedder(default if chosen is None else chosen)
        input_tokens = None if kind == ADVICE else KINDS[kind].input_tokens
        return Task(self.name, kind, settings=TaskSettings(embedder=embedder.spec, input_tokens=input_tokens))

    async def ask_each(
        self, model: Model, title: str, items: Sequence[Item], ask: Callable[[Item], Awaitable[None]]
    ) -> None:
        """Do a piece of work with the model for each item, as many at once as it allows.

        If some wait in a provider's batch, `Pending` is raised last, so that all go into the same one.
        """
        pending: list[Pending] = []

        async def ask_one(item: Item) -> None:
            try:
                await ask(item)
            except Pending as error:
                pending.append(error)

        if items:
            await self.caller.start(model)
        await self.progress.each(title, items, ask_one, lambda: self.caller.concurrency(model))
        if pending:
            raise pending[0]

    async def _open(self, role: str, chosen: ModelSpec | None, remembered: str | None) -> Model:
        if chosen is None and remembered:
            return await self.models.model(remembered, role, is_remembered=True)
        return await self.models.model(DEFAULT_MODEL if chosen is None else chosen, role)


class Session:
    """An open memory and its models. All its tasks share one set of limits and caps.

    Attributes:
        closing: What else is to be released with it.
    """

    def __init__(
        self,
        memory: str | os.PathLike[str],
        options: SessionOptions,
        batch: bool = False,
        progress: Progress | None = None,
    ) -> None:
        check_keywords(options, SessionOptions)
        self._options, self._progress = options, progress or Progress(options.get("progress", True))
        self._caller = Caller(
            Budget(options.get("max_cost"), options.get("max_calls")), options.get("concurrency"), batch
        )
        self.models = ModelPool(
            Resolver(self._progress, options.get("trust_remote_code", False)), self._caller
        )
        self.store = Store(database_at(memory))
        self.closing = ExitStack()
        self.memory = self.closing.enter_context(Memory(self.store.database))

    @property
    def usage(self) -> Usage:
        return self._caller.budget.spent

    def task(
        self, name: str, templates: Templates, critic: ModelSpec | None = None, judge: ModelSpec | None = None
    ) -> TaskContext:
        choice = ModelChoice(self._options.get("model"), critic, self._options.get("embedder"), judge)
        return TaskContext(TaskStore(self.store, name), self.models, choice, templates, self._progress)

    async def aclose(self) -> None:
        await _release(self._caller, self.closing)


class BackgroundSession(Session):
    """A session on an event loop of its own, which plain code and any thread or other loop may use."""

    def __init__(self, memory: str | os.PathLike[str], options: SessionOptions, batch: bool = False) -> None:
        super().__init__(memory, options, batch)
        self._background = background = Background()
        caller, closing = self._caller, self.closing
        self.close = weakref.finalize(self, lambda: background.close(_release(caller, closing)))

    @property
    def is_closed(self) -> bool:
        return self._background.is_closed

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        with _stopping_on_failure():
            return self._background.run(work)

    async def arun(self, work: Coroutine[Any, Any, Result]) -> Result:
        with _stopping_on_failure():
            return await self._background.arun(work)


@contextmanager
def _stopping_on_failure() -> Iterator[None]:
    """Make a failed call end the work. Only embedding lets one through, where it has no row to fail."""
    try:
        yield
    except CallError as error:
        raise ModelError(
            f"Embedding failed: {error.cause.rstrip('.')}.", error.fix or "Run again to go on."
        ) from None


async def _release(caller: Caller, closing: ExitStack) -> None:
    with closing:
        await caller.close()


def _key(spec: ModelSpec | EmbedderSpec) -> object:
    return spec if isinstance(spec, str) else id(spec)


class Background:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="mentee", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        if threading.current_thread() is self._thread:
            work.close()
            raise InputError("An async model function must use the async methods, such as apredict.")
        future = self._submit(work)
        try:
            while not future.done():
                with suppress(TimeoutError):  # On Windows, Ctrl-C is noticed only between waits.
                    future.exception(timeout=0.2)
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the work must not go on spending.

    async def arun(self, work: Coroutine[Any, Any, Result]) -> Result:
        return await asyncio.wrap_future(self._submit(work))

    @property
    def is_closed(self) -> bool:
        return self._loop.is_closed()

    def close(self, last_work: Coroutine[Any, Any, None]) -> None:
        if threading.current_thread() is self._thread:  # The garbage collector can call from any thread.
            threading.Thread(target=self.close, args=(last_work,)).start()
            return
        try:
            self.run(_after_cancelling_the_rest(last_work))
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _submit(self, work: Coroutine[Any, Any, Result]) -> Future[Result]:
        if self.is_closed:
            work.close()
            raise InputError("This learner or agent is closed.", "Open a new one.")
        return asyncio.run_coroutine_threadsafe(work, self._loop)


async def _after_cancelling_the_rest(last_work: Coroutine[Any, Any, None]) -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await last_work
