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
from mentee.models.base import Model, Service
from mentee.models.calls.budget import Budget
from mentee.models.calls.journal import Journal
from mentee.models.errors import Adjusted, Pending, Rejected, Transient
from mentee.models.hosted.chat import ChatModel
from mentee.models.request import Reply, Request
from mentee.sources import Sources
from mentee.usage import Usage
from mentee.util.cache import make_writable, task_file
from mentee.util.text import counted

if TYPE_CHECKING:
    from mentee.models.hosted.batch_api import BatchApi, BatchStatus

log = logging.getLogger(__name__)

MOST_LINES = 50_000
MOST_BYTES = 200_000_000
_BATCHES_HELD = 8
_MOST_FAILURES = 3


@dataclass(frozen=True)
class Ticket:
    """Where a call waits. Journals hold it under these field names, so none may be renamed."""

    line: str
    output_limit: int
    most_cost: float
    adjustments: dict[str, Any]
    """To the parameters that the provider had refused before."""
    failures: int = 0
    batch: str = ""
    """Our name for it."""
    id: str | None = None
    """The provider's."""
    lines: int = 0
    at: float = 0.0


@dataclass(frozen=True)
class Lost:
    """The call must be made again."""

    failures: int = 0


@dataclass(frozen=True)
class _Line:
    ticket: Ticket
    content: bytes
    journal: Journal
    key: str
    sources: Sources


@dataclass
class _Queue:
    lines: list[_Line] = field(default_factory=list)
    size: int = 0
    waiting: int = 0
    """Calls that are in batches now, as far as this run has seen."""
    most_waiting: float = float("inf")
    """Known once the provider has turned a batch down for the tokens that it would queue."""


class Batches:
    def __init__(self, budget: Budget, submits: bool) -> None:
        """Even without `submits`, what an earlier run submitted is collected and not asked again."""
        self.submits, self.budget = submits, budget
        self._apis: dict[ChatModel, BatchApi] = {}
        self._queues: dict[ChatModel, _Queue] = defaultdict(_Queue)
        self._standings: dict[str, asyncio.Task[BatchStatus]] = {}
        self._queued: set[tuple[Journal, str]] = set()
        self._counted: set[tuple[str, str]] = set()
        self._warnings: set[str] = set()
        self._held = ExitStack()

    def reserve_for(self, memory: str, task: str) -> None:
        """Until `close`. Two commands at once would both find no ticket, and both submit."""
        path = task_file("batches", memory, task)
        make_writable(path.parent)
        try:
            self._held.enter_context(filelock.FileLock(path, thread_local=False).acquire(blocking=False))
        except filelock.Timeout:
            raise InputError(
                "Another command is at this task's batches. Run again when it is done."
            ) from None

    def add(self, service: Service) -> None:
        if self.submits and isinstance(service, Model):
            if not (isinstance(service, ChatModel) and service.has_batches):
                raise InputError(f"Only openai: models take batches, not {service.spec}. Leave out --batch.")
            self._api(service)
            service.price = service.price and service.price.halved()

    async def collect(self, model: Model, ticket: Ticket, request: Request) -> Reply | Lost:
        assert isinstance(model, ChatModel)
        standing, queue = await self._standing(model, ticket), self._queues[model]
        is_first = (ticket.batch, ticket.line) not in self._counted  # Two rows may have asked the same.
        self._counted.add((ticket.batch, ticket.line))
        model.parameters.take_over(ticket.adjustments)
        if not standing.is_over:
            if is_first:
                queue.waiting += 1
                self.budget.hold(ticket.most_cost)
            raise Pending()
        if standing.was_too_large:
            queue.most_waiting = min(queue.most_waiting, max(ticket.lines // 2, 1))
        if not (response := json.loads(standing.answers.get(ticket.line, "{}")).get("response")):
            return self._lost(
                ticket, standing.failure if ticket.lines == 1 or not standing.was_too_large else None
            )
        try:
            reply = model.read_batched(response, request, ticket.output_limit, ticket.adjustments)
        except Adjusted:
            return self._lost(ticket, None)
        except (Transient, ModelError) as error:  # A key or credit may have been put right since.
            return self._lost(ticket, str(error))
        price = model.price if self.submits else model.price and model.price.halved()
        usage = replace(reply.usage, calls=1, cost=price.of(reply.usage) if price else None)
        if is_first:
            self.budget.collect(usage)
        return replace(reply, usage=usage, output_limit=ticket.output_limit)

    async def queue(
        self, model: Model, request: Request, most: Usage, lost: Lost, place: tuple[Journal, str, Sources]
    ) -> Pending:
        """`most` bounds the call's tokens, and `place` is where its reply belongs."""
        from mentee.models.hosted.batch_api import line_of

        assert isinstance(model, ChatModel)
        if asking := [one for one in self._standings.values() if not one.done()]:
            await asyncio.wait(asking)  # What is still waiting has the first claim on the caps.
        if place[:2] not in self._queued:
            self.budget.promise(cost := model.price.of(most) if model.price else 0)
            self._queued.add(place[:2])
            queue, limit = self._queues[model], most.output_tokens
            ticket = Ticket(secrets.token_hex(8), limit, cost, model.parameters.adjustments, lost.failures)
            content = line_of(ticket.line, model.parameters.body(request, limit))
            while queue.lines and (len(queue.lines) >= MOST_LINES or queue.size + len(content) > MOST_BYTES):
                await self._submit(model)
            queue.lines.append(_Line(ticket, content, *place))
            queue.size += len(content)
        return Pending()

    async def finish(self, submit: bool = True) -> None:
        """At the end of a piece of work, while its journal is open. The next asks the provider afresh."""
        try:
            for model in list(self._queues) if submit else ():
                await self._submit(model)
        finally:
            for held in (self._queues, self._standings, self._queued, self._counted):
                held.clear()

    async def close(self) -> None:
        self._held.close()
        for api in self._apis.values():
            await api.close()

    async def _submit(self, model: ChatModel) -> None:
        queue = self._queues[model]
        lines = queue.lines[: int(max(min(len(queue.lines), queue.most_waiting - queue.waiting), 0))]
        queue.lines, queue.size, queue.waiting = [], 0, queue.waiting + len(lines)
        if lines:
            name = f"mentee-{secrets.token_hex(8)}"
            batch = {"batch": name, "lines": len(lines), "at": time.time()}
            await _hand_out(lines, batch)
            id = await self._api(model).submit(b"".join(line.content for line in lines), name)
            await _hand_out(lines, batch | {"id": id})
            log.info(
                "Submitted %s as the batch %s. It takes up to a day; the same command collects it.",
                counted(len(lines), "call"),
                id,
            )

    def _lost(self, ticket: Ticket, failure: str | None) -> Lost:
        """With no `failure`, it only expired or must go in another form."""
        failures = ticket.failures + bool(failure)
        if failures >= _MOST_FAILURES and self.submits:
            raise Rejected(f"it failed in {failures} batches ({failure}); try without --batch")
        if failure and failure not in self._warnings and len(self._warnings) < 5:
            self._warnings.add(failure)
            log.warning("Calls of a batch failed, and are sent again: %s", failure)
        return Lost(failures)

    async def _standing(self, model: ChatModel, ticket: Ticket) -> BatchStatus:
        asking = self._standings.pop(ticket.batch, None) or asyncio.create_task(
            self._api(model).standing(ticket.id, ticket.batch, ticket.at)
        )
        self._standings[ticket.batch] = asking
        answered = [name for name, one in self._standings.items() if _holds_answers(one)]
        for name in answered[:-_BATCHES_HELD]:
            del self._standings[name]
        return await asyncio.shield(asking)

    def _api(self, model: ChatModel) -> BatchApi:
        if model not in self._apis:
            if not find_spec("openai"):
                raise missing_extra("The Batch API", "batch")
            from mentee.models.hosted.batch_api import BatchApi

            self._apis[model] = BatchApi(model.endpoint)
        return self._apis[model]


def _holds_answers(asking: asyncio.Task[BatchStatus]) -> bool:
    return (
        asking.done() and not asking.cancelled() and not asking.exception() and bool(asking.result().answers)
    )


async def _hand_out(lines: list[_Line], batch: dict[str, Any]) -> None:
    """Together, so that a memory writes them in one transaction."""
    await asyncio.gather(
        *(
            one.journal.keep(one.key, json.dumps({"ticket": vars(one.ticket) | batch}), one.sources)
            for one in lines
        )
    )
