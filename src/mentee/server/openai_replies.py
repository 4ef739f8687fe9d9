"""An answer in the shapes of OpenAI's chat API and Responses API, whole or as a stream of events."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mentee.prediction.prediction import Prediction
from mentee.server.schemas import USUAL_FORM

Body = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    id: str
    task: str
    prediction: Prediction
    text: str
    """The reply's content, the arguments of its call, or its refusal."""
    function: str | None = None
    notice: str | None = None

    @property
    def head(self) -> Body:
        origin = {"decided_by": self.prediction.decided_by, "revision": self.prediction.revision}
        origin["unfamiliar"] = self.prediction.unfamiliar
        ours = USUAL_FORM.filled(self.prediction) | origin | ({"notice": self.notice} if self.notice else {})
        return {"id": self.id, "model": self.task, "mentee": ours}

    @property
    def is_refusal(self) -> bool:
        return self.prediction.status == "abstained"

    def usage(self, read: str, written: str) -> Body:
        used = self.prediction.usage
        total = used.input_tokens + used.output_tokens
        return {read: used.input_tokens, written: used.output_tokens, "total_tokens": total}


def chat_completion(answer: Answer) -> Body:
    message: Body = {"role": "assistant", "content": answer.text}
    if answer.is_refusal:
        message |= {"content": None, "refusal": answer.text}
    elif answer.function:
        function = {"name": answer.function, "arguments": answer.text}
        call = {"index": 0, "id": f"call-{answer.id}", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.function else "stop"}
    usage = answer.usage("prompt_tokens", "completion_tokens")
    return answer.head | {
        "created": int(time.time()),
        "object": "chat.completion",
        "choices": [choice],
        "usage": usage,
    }


def chat_events(answer: Answer, with_usage: bool) -> Iterator[str]:
    whole = chat_completion(answer)
    (choice,) = whole["choices"]
    chunks: list[Body] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        for delta, reason in ((choice["message"], None), ({}, choice["finish_reason"]))
    ]
    if with_usage:
        chunks.append({"choices": [], "usage": whole["usage"]})
    head = answer.head | {"created": whole["created"], "object": "chat.completion.chunk"}
    for chunk in chunks:
        yield f"data: {json.dumps(head | chunk)}\n\n"
    yield "data: [DONE]\n\n"


def response(answer: Answer) -> Body:
    item: Body = {"id": f"item-{answer.id}", "status": "completed"}
    if answer.function:
        item |= {"type": "function_call", "call_id": f"call-{answer.id}"}
        item |= {"name": answer.function, "arguments": answer.text}
    else:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        if answer.is_refusal:
            part = {"type": "refusal", "refusal": answer.text}
        item |= {"type": "message", "role": "assistant", "content": [part]}
    used = answer.prediction.usage
    details = {
        "input_tokens_details": {
            "cached_tokens": used.cached_tokens,
            "cache_write_tokens": used.cache_write_tokens,
        },
        "output_tokens_details": {"reasoning_tokens": used.thinking_tokens},
    }
    return answer.head | {
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "output": [item],
        "usage": answer.usage("input_tokens", "output_tokens") | details,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
    }


def response_events(answer: Answer) -> Iterator[str]:
    whole = response(answer)
    (item,) = whole["output"]
    if answer.function:
        begun = item | {"arguments": ""}
        steps = {
            "function_call_arguments.delta": {"delta": answer.text},
            "function_call_arguments.done": {"arguments": answer.text, "name": answer.function},
        }
    else:
        begun, (part,) = item | {"content": []}, item["content"]
        key = "refusal" if answer.is_refusal else "text"
        steps = {
            "content_part.added": {"part": part | {key: ""}},
            f"{part['type']}.delta": {"delta": answer.text},
            f"{part['type']}.done": {key: answer.text},
            "content_part.done": {"part": part},
        }
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0, "logprobs": []}
    events: Body = {
        "created": {"response": whole | {"status": "in_progress", "output": []}},
        "output_item.added": {"output_index": 0, "item": begun | {"status": "in_progress"}},
        **{name: place | step for name, step in steps.items()},
        "output_item.done": {"output_index": 0, "item": item},
        "completed": {"response": whole},
    }
    for number, (name, event) in enumerate(events.items()):
        data = {"type": f"response.{name}", "sequence_number": number} | event
        yield f"event: response.{name}\ndata: {json.dumps(data)}\n\n"
