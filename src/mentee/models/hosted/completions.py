"""Reads the body of a chat completion, in all the shapes that providers send."""

import json
from typing import Any

from mentee.models.errors import Transient
from mentee.models.replies import is_json_object, split_thinking
from mentee.models.request import Reply, Request, estimate_tokens
from mentee.usage import Usage
from mentee.util.text import storable

_OUT_OF_ROOM = ("length", "max_tokens", "model_length", "model_context_window_exceeded")


def read_completion(body: dict[str, Any], request: Request) -> Reply:
    choices = body.get("choices")
    if not (isinstance(choices, list) and choices and isinstance(choices[0], dict)):
        raise Transient("the reply holds no choices", maybe_billed=True)
    message = _object(choices[0].get("message"))
    finish = str(choices[0].get("finish_reason") or "")
    thinking, text, is_unfinished = split_thinking(_text_of(message.get("content")), request)
    reasoning = _text_of(message.get("reasoning_content") or message.get("reasoning"))
    if finish == "stop" and not text and is_json_object(reasoning):
        text = reasoning  # Under a schema, some servers take the whole reply for thinking.
    else:
        thinking += reasoning
    usage = read_usage(body, request.prompt_tokens, text, thinking)
    if message.get("refusal") or finish.startswith(("content_filter", "refusal")):
        return Reply("", usage, refusal=storable(str(message.get("refusal") or finish)[:300]))
    call = _first_call(message) if request.functions else None
    cut_off = finish.casefold() in _OUT_OF_ROOM or is_unfinished or bool(thinking and not (text or call))
    return Reply(storable(text), usage, cut_off, call=call)


def _first_call(message: dict[str, Any]) -> dict[str, Any] | None:
    """The message with only its first call, and with whatever thinking or signature came with that."""
    calls = message.get("tool_calls")
    first = _object(calls[0]) if isinstance(calls, list) and calls else {}
    name, arguments = (_object(first.get("function")).get(key) for key in ("name", "arguments"))
    if not isinstance(name, str):
        return None
    function = {
        "name": name,
        "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments or {}),
    }
    call = first | {"id": first.get("id") or "call00001", "type": "function", "function": function}
    kept = {key: value for key, value in message.items() if value and key.startswith(("reasoning", "extra"))}
    return kept | {"role": "assistant", "content": _text_of(message.get("content")), "tool_calls": [call]}


def is_derailed(body: dict[str, Any], reply: Reply) -> bool:
    """Whether a reply failed as a schema can make it fail: in endless white space, or with thinking only."""
    choice = body["choices"][0]
    content = _text_of(_object(choice.get("message")).get("content"))
    is_endless = len(content) > 100 and content[-100:].isspace()
    return reply.cut_off and (is_endless or (choice.get("finish_reason") == "stop" and not content.strip()))


def read_usage(body: dict[str, Any], estimated_input: int, text: str = "", thinking: str = "") -> Usage:
    """Read a reply's usage. Missing counts are estimated, and the cost is set only if the body gives it."""
    counts = _object(body.get("usage"))
    prompt = _count(counts, "prompt_tokens") or estimated_input
    visible = _count(counts, "completion_tokens")
    # Gemini leaves thinking out of completion_tokens, but not out of the total.
    output = max(visible, _count(counts, "total_tokens") - prompt)
    if not output and (text or thinking):
        output = estimate_tokens(text + thinking)
    thought = _count(_object(counts.get("completion_tokens_details")), "reasoning_tokens")
    if not thought and visible:
        thought = output - visible
    if not thought and thinking:
        thought = output * len(thinking) // len(thinking + text)
    details = _object(counts.get("prompt_tokens_details"))
    return Usage(
        input_tokens=prompt,
        output_tokens=output,
        thinking_tokens=min(thought, output),
        cached_tokens=_count(details, "cached_tokens"),
        cache_write_tokens=_count(details, "cache_write_tokens"),
        cost=_cost(counts),
    )


def _cost(counts: dict[str, Any]) -> float | None:
    """Return the stated cost. With the user's own upstream key, OpenRouter's `cost` is only its fee."""
    cost, upstream = (
        float(value) if isinstance(value, int | float) and 0 <= value < 1e6 else None
        for value in (counts.get("cost"), _object(counts.get("cost_details")).get("upstream_inference_cost"))
    )
    if upstream and counts.get("is_byok", upstream > (cost or 0)):
        return upstream + (cost or 0)
    return None if counts.get("is_byok") else cost


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(
            _text_of(part.get("text")) for part in map(_object, content) if part.get("type") == "text"
        )
    return content if isinstance(content, str) else ""


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _count(counts: dict[str, Any], name: str) -> int:
    value = counts.get(name)
    return int(value) if isinstance(value, int | float) and 0 < value < 1e9 else 0
