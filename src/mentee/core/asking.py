"""Asks a model and reads its reply, with one more try if the reply cannot be used."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from mentee.core.prompts import Templates, as_data, as_line, clipped
from mentee.models.base import Model
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected
from mentee.models.replies import Unusable
from mentee.models.request import Message, Reply, Request
from mentee.sources import Sources
from mentee.usage import Usage

Value = TypeVar("Value")

CUT_OFF = "the reply was cut off at the limit on output tokens"


@dataclass(frozen=True)
class Reading(Generic[Value]):
    value: Value | None
    reply: Reply
    usage: Usage
    problem: str | None = None


async def ask_and_read(
    run: Run,
    model: Model,
    templates: Templates,
    request: Request,
    sources: Sources,
    read: Callable[[str], Value],
) -> Reading[Value]:
    """Raises a `CallError` if there is no reply to read."""
    first = _read(await run.ask(model, request, sources), read, Usage())
    if first.problem is None or first.reply.cut_off:
        return first
    said: Message = {"role": "assistant", "content": as_data(clipped(first.reply.text, 200)) or "(nothing)"}
    complaint: Message = {
        "role": "user",
        "content": templates.render("repair", problem=as_line(first.problem)),
    }
    again = Request((*request.messages, said, complaint), request.fields)
    return _read(await run.ask(model, again, sources), read, first.usage)


def _read(reply: Reply, read: Callable[[str], Value], spent: Usage) -> Reading[Value]:
    usage = spent + reply.usage
    if reply.refusal:
        raise Rejected(f"the provider declined this input ({reply.refusal})")
    if reply.cut_off:
        return Reading(None, reply, usage, CUT_OFF)
    try:
        return Reading(read(reply.text), reply, usage)
    except Unusable as unusable:
        return Reading(None, reply, usage, str(unusable))
