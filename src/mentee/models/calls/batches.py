"""Calls that go by a provider's batches: one run submits them, and a later one collects the replies.

Until then the journal holds a ticket in place of each reply. Tickets are written before the batch is sent,
and name it, so whatever kills a run, the next one can tell whether it arrived.
"""

from __future__ import annotations

import asyncio
import json
import logging
import secrets
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import filelock

from mentee.errors import InputError, ModelError, missing_extra
from mentee.messages import Fix, Term, notify, option
from mentee.models.base import Model, Service
from mentee.models.calls.budget import Budget
from mentee.models.calls.journal import Journal, Sources
from mentee.models.errors import Adjusted, Pending, Rejected, Transient
from mentee.models.hosted.chat import ChatModel
from mentee.models.request import Reply, Request
from mentee.usage import Usage
from mentee.util.disk import make_writable, task_file
from mentee.util.text import counted

if TYPE_CHECKING:
    from mentee.models.hosted.batch_api import BatchApi, BatchStatus


MAX_LINES = 50_000
MAX_BYTES = 200_000_000
_MAX_CACHED_BATCHES = 8
_MAX_FAILURES = 3


@dataclass(frozen=True)
class Ticket:
    """Where a call waits. Journals hold it under these field names, so none may be renamed.

    Attributes:
        line: The id of the call's line in its batch.
        output_limit: The limit on output tokens that was sent.
        most_cost: The most that the call can cost.
        adjustments: The changes to parameters that the provider had refused before.
        failures: The number of batches in which the call has failed.
        batch: Our name for the batch.
        id: The provider's id for the batch, once it has arrived.
        lines: The number of calls in the batch.
        at: When the batch was submitted.
    """

    line: str
    output_limit: int
    most_cost: float
    adjustments: dict[str, Any]
    failures: int = 0
    batch: str = ""
    id: str | None = None
    lines: int = 0
    at: float = 0.0


@dataclass(frozen=True)
class Lost:
    """The call must be made again."""

    failures: int = 0


@dataclass(frozen=True)
class _QueuedCall:
    ticket: Ticket
    content: bytes
    journal: Journal
    key: str
    sources: Sources


@dataclass
class _Queue:
    lines: list[_QueuedCall] = field(default_factory=list)
    size: int = 0
    waiting: int = 0
    """This many calls are in batches now, as far as this run has seen."""
    max_waiting: float = float("inf")
    """This is known once the provider has turned a batch down for the tokens that it would queue."""


class Batches:
    def __init__(self, budget: Budget, submits: bool) -> None:
        """Even without `submits`, what an earlier run submitted is collected and not asked again."""
        self.submits, self.budget = submits, budget
        self._apis: dict[ChatModel, BatchApi] = {}
        self._queues: dict[ChatModel, _Queue] = defaultdict(_Queue)
        self._statuses: dict[str, asyncio.Task[BatchStatus]] = {}
        self._queued: set[tuple[Journal, str]] = set()
        self._counted: set[tuple[str, str]] = set()
        self._warnings: set[str] = set()
        self._locks = ExitStack()

    def reserve_for(self, memory: str, task: str) -> None:
        """Lock a task until `close`. Two commands at once would both find no ticket, and both submit."""
        path = task_file("batches", memory, task)
        make_writable(path.parent)
        try:
            self._locks.enter_context(filelock.FileLock(path, thread_local=False).acquire(blocking=False))
        except filelock.Timeout:
            wait = Term(
                "Try again when the other learner is closed.", "Run again when the other command is done."
            )
            raise InputError("This task's batches are in use.", Fix("{}", wait)) from None

    def add(self, service: Service) -> None:
        if self.submits and isinstance(service, Model):
            if not (isinstance(service, ChatModel) and service.has_batches):
                raise InputError(
                    f"Only openai: models take batches, not {service.spec}.",
                    Fix("Leave out {}.", option("batch")),
                )
            self._api(service)
            service.price = service.price and service.price.halved()

    async def collect(self, model: Model, ticket: Ticket, request: Request) -> Reply | Lost:
        assert isinstance(model, ChatModel)
        status, queue = await self._status(model, ticket), self._queues[model]
        is_first = (ticket.batch, ticket.line) not in self._counted  # Two rows may have asked the same.
        self._counted.add((ticket.batch, ticket.line))
        model.parameters.take_over(ticket.adjustments)
        if not status.is_over:
            if is_first:
                queue.waiting += 1
                self.budget.hold(ticket.most_cost)
            raise Pending()
        if status.was_too_large:
            queue.max_waiting = min(queue.max_waiting, max(ticket.lines // 2, 1))
        response = json.loads(status.answers.get(ticket.line, "{}")).get("response")
        if not response:
            can_be_split = status.was_too_large and ticket.lines != 1
            return self._lost(ticket, None if can_be_split else status.failure)
        try:
            reply = model.read_batched(response, request, ticket.output_limit, ticket.adjustments)
        except Adjusted:
            return self._lost(ticket, None)
        except (Transient, ModelError) as error:  # A key or credit may have been put right since.
            return self._lost(ticket, str(error))
        price = model.price
        if price and not self.submits:  # Otherwise `add` has halved it already.
            price = price.halved()
        usage = replace(reply.usage, calls=1, cost=price.of(reply.usage) if price else None)
        if is_first:
            self.budget.collect(usage)
        return replace(reply, usage=usage, output_limit=ticket.output_limit)

    async def queue(
        self,
        model: Model,
        request: Request,
        max_usage: Usage,
        lost: Lost,
        place: tuple[Journal, str, Sources],
    ) -> Pending:
        """Put a call in the next batch. `max_usage` bounds its tokens, and its reply belongs in `place`."""
        from mentee.models.hosted.batch_api import line_of

        assert isinstance(model, ChatModel)
        lookups = [lookup for lookup in self._statuses.values() if not lookup.done()]
        if lookups:
            await asyncio.wait(lookups)  # What is still waiting has the first claim on the caps.
        if place[:2] not in self._queued:
            cost = model.price.highest_up_to(max_usage.input_tokens).of(max_usage) if model.price else 0
            self.budget.promise(cost)
            self._queued.add(place[:2])
            queue, limit = self._queues[model], max_usage.output_tokens
            ticket = Ticket(secrets.token_hex(8), limit, cost, model.parameters.adjustments, lost.failures)
            content = line_of(ticket.line, model.parameters.body(request, limit))
            while queue.lines and (len(queue.lines) >= MAX_LINES or queue.size + len(content) > MAX_BYTES):
                await self._submit(model)
            queue.lines.append(_QueuedCall(ticket, content, *place))
            queue.size += len(content)
        return Pending()

    async def finish(self, submit: bool = True) -> None:
        """Submit what is queued. Call this when a piece of work ends, while its journal is still open."""
        try:
            if submit:
                for model in list(self._queues):
                    await self._submit(model)
        finally:
            for state in (self._queues, self._statuses, self._queued, self._counted):
                state.clear()

    async def close(self) -> None:
        self._locks.close()
        for api in self._apis.values():
            await api.close()

    async def _submit(self, model: ChatModel) -> None:
        queue = self._queues[model]
        room = max(queue.max_waiting - queue.waiting, 0)
        lines = queue.lines[: int(min(len(queue.lines), room))]
        queue.lines, queue.size = [], 0
        queue.waiting += len(lines)
        if lines:
            name = f"mentee-{secrets.token_hex(8)}"
            batch = {"batch": name, "lines": len(lines), "at": time.time()}
            await _write_tickets(lines, batch)
            id = await self._api(model).submit(b"".join(line.content for line in lines), name)
            await _write_tickets(lines, batch | {"id": id})
            notify(
                f"Submitted {counted(len(lines), 'call')} as the batch {id}. It takes up to a day.",
                Fix("The same {} collects it.", Term("call", "command", "request")),
                level=logging.INFO,
            )

    def _lost(self, ticket: Ticket, failure: str | None) -> Lost:
        """Count a call that got no reply. With no `failure`, it only expired or must go in another form."""
        failures = ticket.failures + 1 if failure else ticket.failures
        if failures >= _MAX_FAILURES and self.submits:
            raise Rejected(
                f"it failed in {failures} batches ({failure})", Fix("Try without {}.", option("batch"))
            )
        if failure and failure not in self._warnings and len(self._warnings) < 5:
            self._warnings.add(failure)
            notify(f"Calls of a batch failed, and are sent again: {failure}")
        return Lost(failures)

    async def _status(self, model: ChatModel, ticket: Ticket) -> BatchStatus:
        lookup = self._statuses.pop(ticket.batch, None) or asyncio.create_task(
            self._api(model).status(ticket.id, ticket.batch, ticket.at)
        )
        self._statuses[ticket.batch] = lookup
        answered = [name for name, cached in self._statuses.items() if _holds_answers(cached)]
        for name in answered[:-_MAX_CACHED_BATCHES]:
            del self._statuses[name]
        return await asyncio.shield(lookup)

    def _api(self, model: ChatModel) -> BatchApi:
        if model not in self._apis:
            if not find_spec("openai"):
                raise missing_extra("The Batch API", "batch")
            from mentee.models.hosted.batch_api import BatchApi

            self._apis[model] = BatchApi(model.endpoint)
        return self._apis[model]


def _holds_answers(lookup: asyncio.Task[BatchStatus]) -> bool:
    return (
        lookup.done() and not lookup.cancelled() and not lookup.exception() and bool(lookup.result().answers)
    )


async def _write_tickets(lines: list[_QueuedCall], batch: dict[str, Any]) -> None:
    """Journal the tickets together, so that a memory needs one transaction for them."""
    tickets = [(line, json.dumps({"ticket": vars(line.ticket) | batch})) for line in lines]
    await asyncio.gather(*(line.journal.keep(line.key, ticket, line.sources) for line, ticket in tickets))
