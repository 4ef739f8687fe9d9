"""What is sent to one model, and how that changes when the provider refuses a part of it."""

import copy
import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from mentee.messages import notify
from mentee.models.hosted.catalogue import Family, Provider
from mentee.models.hosted.refusals import NO_SYSTEM_ROLE, Refusal
from mentee.models.request import Field, Function, Message, Request
from mentee.models.settings import ModelSettings

_LIMIT_NAMES = ("max_completion_tokens", "max_tokens")
# How providers speak of each optional parameter when they refuse it.
_MENTIONS = {
    "response_format": r"response.format|schema|grammar|structured output",
    "temperature": r"temperature",
    "reasoning_effort": r"reasoning.effort|support thinking",
    "reasoning": r"reasoning",
    "prompt_cache_options": r"prompt_cache",
}
# These can be left out too, though they are no parameters of their own.
_SYSTEM_ROLE, _CACHE_MARKER, _ENUMS = "system role", "cache_control", "enums"
SIMPLIFICATIONS = ((_ENUMS,), ("response_format", "temperature"))
"""What to leave out, in turn, when a provider refuses a call and does not say why."""


class Parameters:
    def __init__(self, provider: Provider, family: Family, model_id: str, options: ModelSettings) -> None:
        self.effort = options.effort or family.effort
        self.thinks = self.effort != "none" if self.effort else family.thinks
        self.max_output_tokens = options.max_output_tokens or provider.max_output_tokens
        self._model_id = model_id
        self._limit_name = self._first_limit_name = provider.limit_parameter
        self._omitted = {*provider.omit, *family.omit}
        if self.thinks and provider.schema_stops_thinking:
            self._omitted.add("response_format")
        if self.thinks and family.effort == "none":
            self._omitted.add("temperature")
        if not (family.cache_breakpoint and provider.name in ("openai", "azure")):
            self._omitted.add("prompt_cache_options")
        self._marks_cache = provider.takes_cache_markers and "claude" in model_id
        wants_object = provider.name == "snowflake" and "claude" in model_id
        self._temperature = 1 if wants_object and self.effort and self.thinks else 0
        if options.effort and provider.ignores_effort:
            notify(f"{provider.name} ignores the setting effort.", "OpenRouter and Snowflake honour it.")
        self._omitted.add("reasoning_effort" if wants_object else "reasoning")

    def body(self, request: Request, output_limit: int) -> dict[str, Any]:
        optional: dict[str, Any] = {
            "temperature": self._temperature,
            "response_format": _response_format(request.fields, with_enums=_ENUMS not in self._omitted),
            "reasoning_effort": self.effort,
            "reasoning": self.effort and {"effort": self.effort},
            "prompt_cache_options": {"mode": "explicit"},
        }
        if request.functions:
            optional |= {"response_format": None, "tools": list(map(_declared, request.functions))}
        body: dict[str, Any] = {"model": self._model_id, "messages": self._messages(request)}
        body[self._limit_name] = min(output_limit, self.max_output_tokens)
        body |= {
            name: value for name, value in optional.items() if value is not None and name not in self._omitted
        }
        return body

    def _messages(self, request: Request) -> Sequence[Mapping[str, Any]]:
        first, *rest = request.messages
        has_system = first["role"] == "system"
        if has_system and rest and _SYSTEM_ROLE in self._omitted:
            joined = Message(role="user", content=f"{first['content']}\n\n{rest[0]['content']}")
            return [joined, *rest[1:]]
        # Left alone, these models cache nothing, or only up to the end of the question.
        if "prompt_cache_options" not in self._omitted:
            marker: dict[str, Any] = {"prompt_cache_breakpoint": {"mode": "explicit"}}
        elif has_system and self._marks_cache and _CACHE_MARKER not in self._omitted:
            marker = {"cache_control": {"type": "ephemeral"}}
        else:
            return request.messages
        marked = {"type": "text", "text": first["content"]} | marker
        return [{"role": first["role"], "content": [marked]}, *rest]

    def without(self, names: Iterable[str]) -> "Parameters":
        return self.as_of(self.adjustments | {"omit": [*self._omitted, *names]})

    def omit(self, name: str, why: str = "refused") -> None:
        if name not in self._omitted:
            self._omitted.add(name)
            notify(f"{self._model_id} {why} {name}, so it is left out from now on.", level=logging.INFO)

    @property
    def adjustments(self) -> dict[str, Any]:
        """All that `adjust` has changed, for a later process."""
        return {
            "omit": sorted(self._omitted),
            "limit_name": self._limit_name,
            "limit": self.max_output_tokens,
        }

    def as_of(self, adjustments: dict[str, Any]) -> "Parameters":
        earlier = copy.copy(self)
        earlier.reset_to(adjustments)
        return earlier

    def reset_to(self, adjustments: dict[str, Any]) -> None:
        self._omitted, self._limit_name = set(adjustments["omit"]), adjustments["limit_name"]
        self.max_output_tokens = adjustments["limit"]

    def take_over(self, adjustments: dict[str, Any]) -> None:
        self._omitted.update(adjustments["omit"])
        self.max_output_tokens = min(self.max_output_tokens, adjustments["limit"])
        if adjustments["limit_name"] != self._first_limit_name:
            self._limit_name = adjustments["limit_name"]

    def limit_in(self, body: dict[str, Any]) -> int:
        return int(next(body[name] for name in _LIMIT_NAMES if name in body))

    def adjust(self, sent: dict[str, Any], refusal: Refusal) -> bool:
        """Change what the provider objected to. Returns False if the error is not about a parameter."""
        message = f"{refusal.parameter} {refusal.message}".lower()
        sent_limit = next(name for name in _LIMIT_NAMES if name in sent)
        if any(name in message for name in _LIMIT_NAMES):
            return self._adjust_limit(sent_limit, sent[sent_limit], message)
        first = sent["messages"][0]
        if first["role"] == "system" and NO_SYSTEM_ROLE.search(message):
            self._omitted.add(_SYSTEM_ROLE)
            return True
        if _CACHE_MARKER in message and not isinstance(first["content"], str):
            is_marked = _CACHE_MARKER in first["content"][0]
            self.omit(_CACHE_MARKER)
            return is_marked
        for name, mention in _MENTIONS.items():
            if name in sent and re.search(mention, message):
                self.omit(name)
                return True
        return False

    def _adjust_limit(self, name: str, value: int, message: str) -> bool:
        if re.search(r"too large|at most|less than|exceed|maximum|must have stream|> \d", message):
            self.max_output_tokens = min(self.max_output_tokens, max(value // 2, 128))
            return value > 128
        if name == self._limit_name == self._first_limit_name:
            self._limit_name = next(other for other in _LIMIT_NAMES if other != name)
            notify(
                f"{self._model_id} refused {name}, so {self._limit_name} is sent from now on.",
                level=logging.INFO,
            )
        return name != self._limit_name


def _declared(function: Function) -> dict[str, Any]:
    name, description, schema = function
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": json.loads(schema)},
    }


@lru_cache(maxsize=256)
def _response_format(fields: tuple[Field, ...], with_enums: bool) -> dict[str, Any]:
    schema = _object_schema(fields, with_enums)
    return {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}


def _object_schema(fields: tuple[Field, ...], with_enums: bool) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {part.name: _field_schema(part, with_enums) for part in fields},
        "required": [part.name for part in fields],
        "additionalProperties": False,
    }


def _field_schema(part: Field, with_enums: bool) -> dict[str, Any]:
    if part.parts:
        return _object_schema(part.parts, with_enums)
    value: dict[str, Any] = {"type": part.type}
    text = "".join(part.choices)
    # Past OpenAI's limits on enums, the choice is checked here instead.
    max_length = 15_000 if len(part.choices) > 250 else 100_000
    fits = len(part.choices) <= 1000 and len(text) <= max_length
    if with_enums and part.choices and part.type == "string" and fits and not re.search(r'["\n\\]', text):
        value["enum"] = list(part.choices)
    if part.items:
        return {"type": "array", "items": value}
    return {"anyOf": [value, {"type": "null"}]} if part.is_nullable else value
