"""A model behind an OpenAI-compatible `/chat/completions` route."""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mentee.models.base import Model
from mentee.models.errors import Adjusted, NoToolCalls, TooLong, Transient
from mentee.models.hosted.catalogue import Provider, family_of
from mentee.models.hosted.completions import is_derailed, read_completion
from mentee.models.hosted.credentials import Address, Choice
from mentee.models.hosted.endpoint import Endpoint, Refused
from mentee.models.hosted.parameters import SIMPLIFICATIONS, Parameters
from mentee.models.hosted.refusals import Verdict
from mentee.models.prices import look_up
from mentee.models.request import Reply, Request, fewest_tokens
from mentee.usage import Usage

_SMALLEST_WINDOW, _ASSUMED_WINDOW, _MAX_WINDOW = 250, 32_768, 128_000
_MAX_TRIES_TO_SIMPLIFY = 3
_TOOLS = re.compile(r"tool|function.call", re.I)


class ChatModel(Model):
    calls_tools = True

    def __init__(self, provider: Provider, name: str, choice: Choice, address: Address) -> None:
        options = choice.options
        model_id = provider.model_id(name)
        self._provider, self._options = provider, options
        self._listed_name = options.family or model_id
        self._family = family_of(self._listed_name)
        self.parameters = Parameters(provider, self._family, model_id, options)
        timeout = options.timeout or (600 if self.parameters.thinks else 120)
        self.endpoint = Endpoint(provider, address, model_id, timeout)
        self.spec, self.has_batches = choice.spec, provider.name == "openai"
        self.identity = f"{address.url} {model_id} {self.parameters.effort} {options.max_output_tokens}"
        self.concurrency = options.concurrency or provider.concurrency
        self.requests_per_minute = options.requests_per_minute
        self.thinking_tokens = 1000 if self.parameters.thinks else 0
        self.may_think_unannounced = not (self._family.pattern or options.effort)
        self._simplifying = asyncio.Lock()
        self._tries_to_simplify = _MAX_TRIES_TO_SIMPLIFY
        self._most_choices_answered = -1

    def describe(self) -> str:
        return f"{self.spec} at {self.endpoint.host}"

    async def prepare(self) -> None:
        provider, options = self._provider, self._options
        self.price, window = await asyncio.to_thread(look_up, provider, self._listed_name, options)
        self.window = options.window or provider.window or min(window or _ASSUMED_WINDOW, _MAX_WINDOW)

    async def close(self) -> None:
        await self.endpoint.close()

    def output_limit(self, request: Request, generous: bool = False) -> int:
        # A large limit counts against some providers' rate limits, so it is kept for models that think.
        usual = max(256, 3 * request.reply_tokens)
        if generous or self.parameters.thinks:
            usual = max(usual, self.window - request.prompt_tokens)
        return min(usual, self.parameters.max_output_tokens)

    async def complete(self, request: Request, output_limit: int) -> Reply:
        if request.functions and not self.calls_tools:
            raise NoToolCalls(f"{self.spec} takes no tools")
        body = self.parameters.body(request, output_limit)
        try:
            answer = await self.endpoint.post("chat/completions", body)
        except (TooLong, Refused) as error:
            if request.functions and isinstance(error, Refused) and _TOOLS.search(error.refusal.message):
                self.calls_tools = False
                raise NoToolCalls(error.cause) from None
            try:
                return self._recover(error, body, request, output_limit)
            except Refused as unexplained:
                body, answer = await self._simplified(unexplained, body, request, output_limit)
        self._most_choices_answered = max(self._most_choices_answered, _count_choices(request))
        return self._read(answer, body, request, output_limit)

    async def _simplified(
        self, error: Refused, sent: dict[str, Any], request: Request, limit: int
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a plainer body that the provider takes, and its reply. If there is none, nothing changes."""
        async with self._simplifying:
            if sent != self.parameters.body(request, limit):
                raise Adjusted(error.cause)
            has_worked = _count_choices(request) <= self._most_choices_answered
            if has_worked or not (error.refusal.is_unexplained and self._tries_to_simplify):
                raise error
            self._tries_to_simplify -= 1
            for names in SIMPLIFICATIONS:
                body = self.parameters.without(names).body(request, limit)
                if body != sent:
                    with suppress(Refused):
                        answer = await self.endpoint.post("chat/completions", body)
                        for name in names:
                            self.parameters.omit(name, "answers only without")
                        return body, answer
            raise error

    def read_batched(
        self, response: dict[str, Any], request: Request, output_limit: int, adjustments: dict[str, Any]
    ) -> Reply:
        """Read a line of a batch's output as if it had come back from `complete`."""
        body = self.parameters.as_of(adjustments).body(request, output_limit)
        status = response.get("status_code") or 500
        text = self.endpoint.without_key(json.dumps(response.get("body")), status != 200)
        try:
            answer = self.endpoint.read(status, text, {}, json.dumps(body))
        except (TooLong, Refused) as error:
            return self._recover(error, body, request, output_limit)
        return self._read(answer, body, request, output_limit)

    def _recover(self, error: TooLong | Refused, sent: dict[str, Any], request: Request, limit: int) -> Reply:
        if isinstance(error, TooLong):
            is_adjusted = self._learn_window(str(error), self.parameters.limit_in(sent))
        elif error.refusal.verdict is Verdict.CUT_OFF:
            return Reply("", Usage(input_tokens=request.prompt_tokens, output_tokens=limit, cost=None), True)
        else:
            is_adjusted = self.parameters.adjust(sent, error.refusal)
        raise Adjusted(error.cause) if is_adjusted else error

    def _learn_window(self, message: str, sent_limit: int) -> bool:
        """Take the window from a refusal that states it, and return whether a lower output limit may fit."""
        stated = re.search(r"maximum context length is (\d{3,7})", message)
        if not stated:
            return False
        self.window = min(self.window, int(stated[1]))
        self.parameters.max_output_tokens = min(self.parameters.max_output_tokens, self.window // 2)
        return sent_limit > self.parameters.max_output_tokens

    def _read(self, answer: dict[str, Any], sent: dict[str, Any], request: Request, limit: int) -> Reply:
        reply = read_completion(answer, request)
        if "response_format" in sent and is_derailed(answer, reply):
            self.parameters.omit("response_format", "gives no answer with")
            raise Transient("the schema kept the model from answering", wait=0, maybe_billed=True)
        if self._provider.hides_cut_offs and reply.usage.output_tokens >= limit:
            reply = replace(reply, cut_off=True)
        if reply.usage.thinking_tokens or (reply.cut_off and not reply.text):
            self.parameters.thinks = True
        self._check_for_a_cut(request, reply.usage)
        return reply

    def _check_for_a_cut(self, request: Request, usage: Usage) -> None:
        """Raise `TooLong` if the server's count of tokens shows that it dropped part of the prompt."""
        read, is_known_to_cut = usage.input_tokens, self._provider.cuts_prompts
        counts_otherwise = not is_known_to_cut and (read < _SMALLEST_WINDOW or usage.cached_tokens)
        if counts_otherwise or request.prompt_tokens <= 2000 or read >= request.prompt_tokens:
            return
        if read < 0.9 * sum(fewest_tokens(message["content"]) for message in request.messages):
            widen = "Raise OLLAMA_CONTEXT_LENGTH" if is_known_to_cut else "Widen its window"
            error = TooLong(
                f"the server cut the prompt to {read:,} tokens",
                f"{widen}, and state the window in mentee.toml.",
            )
            error.maybe_billed = True
            raise error


def _count_choices(request: Request) -> int:
    return sum(len(part.choices) for field in request.fields for part in field.parts or (field,))
