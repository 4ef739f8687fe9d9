"""OpenAI's chat API, with a task's name as the model. An application switches by changing its base URL."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pydantic
from fastapi import APIRouter, Response

from mentee.errors import InputError
from mentee.example import Example, label_text
from mentee.kinds import KINDS
from mentee.learner.options import PredictConfig
from mentee.learner.prediction import Prediction
from mentee.memory import tasks
from mentee.server.guard import Json, refusal
from mentee.server.routes.common import MayPredict

router = APIRouter(tags=["OpenAI"])


class Part(pydantic.BaseModel):
    text: str = ""


class ChatMessage(pydantic.BaseModel):
    role: str
    content: str | list[Part] | None = None


class Chat(pydantic.BaseModel):
    """Other parameters, and all messages but the user's last, are ignored: the task has its own prompt."""

    model: str
    messages: list[ChatMessage]
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    user: str | None = None
    metadata: dict[str, Any] | None = None


@router.get("/models")
async def models(service: MayPredict) -> Json:
    names = await service.session.read(tasks.names_of_learners) if await service.session.exists() else []
    listed = [{"id": name, "object": "model", "created": 0, "owned_by": "mentee"} for name in names]
    return Json({"object": "list", "data": listed})


@router.post("/chat/completions", responses={200: {"content": {"text/event-stream": {}}}})
async def chat(body: Chat, service: MayPredict) -> Response:
    """The reply is the label. Its `id` is for `/v1/feedback`."""
    known = (await service.engine(body.model).predictor.resources.retriever.view()).task
    example = _example(body, KINDS[known.kind].has_options or len(known.settings.input_columns) > 1)
    ((id, prediction),) = await service.predict(
        body.model, [example], PredictConfig.of(service.settings.strategy)
    )
    if prediction.label is None:
        return _no_answer(prediction)
    wants_json = (body.response_format or {}).get("type", "text") != "text"
    stated = {"label": prediction.label, "confidence": prediction.confidence}
    message = {
        "role": "assistant",
        "content": json.dumps(stated) if wants_json else label_text(prediction.label),
    }
    head = {"id": id, "created": int(time.time()), "model": body.model, "mentee": stated}
    if body.stream:
        usage = _usage(prediction) if (body.stream_options or {}).get("include_usage") else None
        return Response("".join(_events(head, message, usage)), media_type="text/event-stream")
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return Json(head | {"object": "chat.completion", "choices": [choice], "usage": _usage(prediction)})


def _no_answer(prediction: Prediction) -> Json:
    if prediction.status == "unusable":
        return refusal(502, "The model's reply held no label.", {"x-should-retry": "false"})
    message = f"There is no answer: {prediction.error}."
    if prediction.failure and prediction.failure.is_cap:
        return refusal(429, message, {"x-should-retry": "false"})
    if prediction.can_retry:
        return refusal(503, message, {"x-should-retry": "true"})
    return refusal(400, message, {"x-should-retry": "false"})


def _example(body: Chat, has_structure: bool) -> Example:
    content = next((message.content for message in reversed(body.messages) if message.role == "user"), None)
    if content is None:
        raise InputError("There is no message from the user. Put the input in one.")
    text = content if isinstance(content, str) else "\n".join(part.text for part in content)
    metadata = (body.metadata or {}) | ({"user": body.user} if body.user else {})
    with suppress(ValueError, RecursionError):
        fields = json.loads(text) if has_structure else None
        if isinstance(fields, dict):
            options = fields.pop("options", None)
            return Example(fields.get("input", fields), options=options, metadata=metadata)
    return Example(text, metadata=metadata)


def _usage(prediction: Prediction) -> dict[str, int]:
    read, written = prediction.usage.input_tokens, prediction.usage.output_tokens
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _events(head: dict[str, Any], message: dict[str, str], usage: dict[str, int] | None) -> Iterator[str]:
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        for delta, reason in ((message, None), ({}, "stop"))
    ]
    if usage:
        chunks.append({"choices": [], "usage": usage})
    for chunk in chunks:
        yield f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | chunk)}\n\n"
    yield "data: [DONE]\n\n"
