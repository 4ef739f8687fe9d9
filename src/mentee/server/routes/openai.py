"""OpenAI's API, with a task's name as the model. An application switches by changing its base URL."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import pydantic
from fastapi import APIRouter, Request, Response

from mentee.errors import InputError, NotFound
from mentee.example import Example, label_text
from mentee.prediction.options import PredictConfig
from mentee.prediction.prediction import Prediction, error_of, notice_of
from mentee.server.dspy_format import Signature
from mentee.server.guard import Json, refusal
from mentee.server.openai_replies import Answer, chat_completion, chat_events, response, response_events
from mentee.server.routes.common import MayPredict, allow
from mentee.server.schemas import Unfilled, form_of
from mentee.server.service import Service, example_from_text
from mentee.server.settings import Scope
from mentee.task import Task
from mentee.util.text import excerpt

router = APIRouter(tags=["OpenAI"])

_ONE_INPUT = partial(
    InputError,
    "A task reads one input, and this request has earlier turns, which its answer would ignore.",
    "Put all that the answer depends on in one user message.",
)
_SYSTEM_ROLES = ("system", "developer")
_MAY_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


class Part(pydantic.BaseModel):
    type: str = "text"
    text: str = ""


class ChatMessage(pydantic.BaseModel):
    role: str = ""
    content: str | list[Part] | None = None


class Asking(pydantic.BaseModel):
    """Other parameters, and system messages, are ignored: the task has its own prompt."""

    model: str
    stream: bool | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    user: str | None = None
    metadata: dict[str, Any] | None = None


class Chat(Asking):
    messages: list[ChatMessage]
    stream_options: dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    function_call: str | dict[str, Any] | None = None


class TextOptions(pydantic.BaseModel):
    format: dict[str, Any] | None = None


class Responding(Asking):
    input: str | list[ChatMessage]
    text: TextOptions | None = None
    previous_response_id: str | None = None
    conversation: str | dict[str, Any] | None = None


@router.get("/models")
async def models(service: MayPredict) -> Json:
    return Json({"object": "list", "data": await _models(service)})


@router.get("/models/{id:path}")
async def model(id: str, service: MayPredict) -> Json:
    for found in await _models(service):
        if found["id"] == id:
            return Json(found)
    raise NotFound(f"There is no task '{excerpt(id)}'.", "/v1/models lists them.")


@router.post("/chat/completions", responses=_MAY_STREAM)
async def chat(body: Chat, service: MayPredict, request: Request) -> Response:
    """The reply is the label. Its `id` is for `/v1/feedback`."""
    if isinstance(body.function_call, dict):
        raise InputError("function_call is not supported.", "Use tools, and name one in tool_choice.")
    answer = await _answer(service, request, body, body.messages, body.response_format)
    if not isinstance(answer, Answer):
        return answer
    if body.stream:
        events = chat_events(answer, bool((body.stream_options or {}).get("include_usage")))
        return Response("".join(events), media_type="text/event-stream")
    return Json(chat_completion(answer))


@router.post("/responses", responses=_MAY_STREAM)
async def respond(body: Responding, service: MayPredict, request: Request) -> Response:
    """The same as `/chat/completions`, in the form of the Responses API."""
    if body.previous_response_id or body.conversation:
        raise _ONE_INPUT()
    messages = [ChatMessage(role="user", content=body.input)] if isinstance(body.input, str) else body.input
    answer = await _answer(service, request, body, messages, body.text.format if body.text else None)
    if not isinstance(answer, Answer):
        return answer
    if body.stream:
        return Response("".join(response_events(answer)), media_type="text/event-stream")
    return Json(response(answer))


async def _models(service: Service) -> list[dict[str, Any]]:
    names = await service.task_names()
    return [{"id": name, "object": "model", "created": 0, "owned_by": "mentee"} for name in names]


async def _answer(
    service: Service,
    request: Request,
    body: Asking,
    messages: Sequence[ChatMessage],
    format: dict[str, Any] | None,
) -> Answer | Json:
    """The schema is checked first, so that no call is paid for in vain."""
    task = await service.engine(body.model).answering.store.task()
    metadata = (body.metadata or {}) | ({"user": body.user} if body.user else {})
    *earlier, last = _turns(messages)
    system = "".join(_text_of(one) for one in messages if one.role in _SYSTEM_ROLES)
    signature = Signature.of(_text_of(last), system)
    _refuse_a_conversation(earlier, task, is_from_dspy=bool(signature))
    example = (
        Example(signature.inputs, metadata=metadata)
        if signature
        else example_from_text(task, _text_of(last), metadata)
    )
    if signature and len(signature.inputs) == 1:  # A single field's name is the client's own.
        example = example_from_text(task, str(example.input), metadata)
    tool, form = _forced_tool(body), None
    if tool:
        form = form_of(tool.get("parameters"), task)
    elif signature and not (format and _inner(format, "json_schema").get("schema")):
        form = form_of(signature.schema, task)
    elif format and format.get("type", "text") != "text":
        form = form_of(_inner(format, "json_schema").get("schema"), task)
    needs_reason = bool(form and form.needs_reason)
    if needs_reason:  # A reason may quote a lesson.
        allow(request, Scope.READ)
    config = PredictConfig.of(strategy=service.settings.strategy, reasons=needs_reason)
    ((id, prediction),) = await service.predict(body.model, [example], config)
    may_read = request.scope["access"] >= Scope.READ  # A notice may quote a lesson.
    notice = notice_of(prediction, "client") if may_read else None
    if earlier:
        notice = f"{notice or ''} The examples before the last message were not read.".strip()
    if prediction.status == "abstained":
        return Answer(id, body.model, prediction, "The task is not sure enough to answer.", notice=notice)
    if prediction.label is None:
        return _no_answer(prediction)
    try:
        write = signature.reply if signature and not tool else json.dumps
        text = write(form.filled(prediction)) if form else label_text(prediction.label)
    except Unfilled as error:
        return refusal(502, str(error), {"x-should-retry": "false"})
    return Answer(id, body.model, prediction, text, str(tool.get("name")) if tool else None, notice)


def _forced_tool(body: Asking) -> dict[str, Any] | None:
    """A tool that the model is free to call is never called."""
    choice = body.tool_choice
    tools = [_inner(tool, "function") for tool in body.tools or () if tool.get("type") == "function"]
    if isinstance(choice, dict):
        tools = [tool for tool in tools if tool.get("name") == _inner(choice, "function").get("name")]
    elif choice != "required":
        return None
    if len(tools) != 1:
        raise InputError(
            "A task can call only one function.", "List it in tools, and name it in tool_choice."
        )
    return tools[0]


def _inner(part: dict[str, Any], key: str) -> dict[str, Any]:
    """The chat API nests what the Responses API keeps flat."""
    return part[key] if isinstance(part.get(key), dict) else part


def _turns(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    turns = [message for message in messages if message.role not in _SYSTEM_ROLES]
    if not any(message.role == "user" and message.content is not None for message in turns):
        raise InputError("There is no message from the user.", "Put the input in one.")
    if turns[-1].role != "user":
        raise _ONE_INPUT()
    return turns


def _refuse_a_conversation(earlier: Sequence[ChatMessage], task: Task, is_from_dspy: bool) -> None:
    """Earlier turns may only be examples, each an input and its label, for which lessons stand in."""
    if [message.role for message in earlier] != ["user", "assistant"] * (len(earlier) // 2):
        raise _ONE_INPUT()
    if not (is_from_dspy or all(task.label_for(_text_of(answer).strip()) for answer in earlier[1::2])):
        raise _ONE_INPUT()


def _text_of(message: ChatMessage) -> str:
    content = message.content or ""
    if isinstance(content, str):
        return content
    for part in content:
        if part.type not in ("text", "input_text", "output_text"):
            raise InputError(
                "A task reads only text.", f"Leave out the part of the type '{excerpt(part.type)}'."
            )
    return "\n".join(part.text for part in content)


def _no_answer(prediction: Prediction) -> Json:
    if prediction.status == "unusable":
        return refusal(502, "The model's reply held no label.", {"x-should-retry": "false"})
    message = f"There is no answer: {(error_of(prediction, 'client') or prediction.status).rstrip('.')}."
    if prediction.failure and prediction.failure.is_cap:
        return refusal(429, message, {"x-should-retry": "false"})
    if prediction.can_retry:
        return refusal(503, message, {"x-should-retry": "true"})
    return refusal(400, message, {"x-should-retry": "false"})
