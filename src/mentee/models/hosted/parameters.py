"""What is sent to one model, and how that changes when the provider refuses a part of it."""

import copy
import logging
import re
from functools import lru_cache
from typing import Any

from mentee.models.hosted.catalogue import Family, Provider
from mentee.models.hosted.refusals import Refusal
from mentee.models.request import Field, Request
from mentee.models.settings import ModelSettings

log = logging.getLogger(__name__)

_LIMIT_NAMES = ("max_completion_tokens", "max_tokens")
# How providers speak of each optional parameter when they refuse it.
_MENTIONS = {
    "response_format": r"response.format|schema|grammar|structured output",
    "temperature": r"temperature",
    "reasoning_effort": r"reasoning.effort|support thinking",
    "reasoning": r"reasoning",
    "prompt_cache_options": r"prompt_cache",
}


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
        wants_object = provider.name == "snowflake" and "claude" in model_id
        self._omitted.add("reasoning_effort" if wants_object else "reasoning")

    def body(self, request: Request, output_limit: int) -> dict[str, Any]:
        optional = {
            "temperature": 0,
            "response_format": _response_format(request.fields),
            "reasoning_effort": self.effort,
            "reasoning": self.effort and {"effort": self.effort},
            "prompt_cache_options": {"mode": "explicit"},
        }
        body: dict[str, Any] = {"model": self._model_id, "messages": request.messages}
        body[self._limit_name] = min(output_limit, self.max_output_tokens)
        body |= {
            name: value for name, value in optional.items() if value is not None and name not in self._omitted
        }
        if "prompt_cache_options" in body:
            # Left alone, these models put the breakpoint after the question, and the prefix is never reused.
            first, *rest = request.messages
            part = {"type": "text", "text": first["content"], "prompt_cache_breakpoint": {"mode": "explicit"}}
            body["messages"] = [{"role": first["role"], "content": [part]}, *rest]
        return body

    @property
    def adjustments(self) -> dict[str, Any]:
        """This holds all that `adjust` can change, for a later process."""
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
        for name, mention in _MENTIONS.items():
            if name in sent and re.search(mention, message):
                if name not in self._omitted:
                    self._omitted.add(name)
                    log.info("%s refused %s, so it is left out from now on.", self._model_id, name)
                return True
        return False

    def _adjust_limit(self, name: str, value: int, message: str) -> bool:
        if re.search(r"too large|at most|less than|exceed|maximum|must have stream|> \d", message):
            self.max_output_tokens = min(self.max_output_tokens, max(value // 2, 128))
            return value > 128
        if name == self._limit_name == self._first_limit_name:
            self._limit_name = next(other for other in _LIMIT_NAMES if other != name)
            log.info("%s refused %s, so %s is sent from now on.", self._model_id, name, self._limit_name)
        return name != self._limit_name


@lru_cache(maxsize=256)
def _response_format(fields: tuple[Field, ...]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {part.name: _field_schema(part) for part in fields},
        "required": [part.name for part in fields],
        "additionalProperties": False,
    }
    return {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}


def _field_schema(part: Field) -> dict[str, Any]:
    value: dict[str, Any] = {"type": "string"}
    text = "".join(part.choices)
    # Past OpenAI's limits on enums, the choice is checked here instead.
    max_length = 15_000 if len(part.choices) > 250 else 100_000
    fits = len(part.choices) <= 1000 and len(text) <= max_length
    if part.choices and fits and not re.search(r'["\n\\]', text):
        value["enum"] = list(part.choices)
    return {"type": "array", "items": value} if part.items else value
