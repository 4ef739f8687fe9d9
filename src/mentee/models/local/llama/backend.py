"""The backend that runs a GGUF file on llama.cpp's server."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any

from mentee.errors import ModelError, missing_extra
from mentee.messages import notify
from mentee.models.local.backend import SLOT, Prompt, Tokens, Written, marker_after_a_reply
from mentee.models.local.choices import choice_probabilities
from mentee.models.local.llama.server import LlamaServer, ServerStopped, check_loadable
from mentee.models.local.llama.weights import HubWeights, WeightsFile

# Added to the allowed tokens' logits: it leaves their ratios alone and everything else near zero.
_BOOST = 80.0
# gpt-oss leaves its reply open for the model to choose a channel, and would begin by thinking.
_HARMONY_OPENING, _FINAL_CHANNEL = "<|start|>assistant", "<|channel|>final<|message|>"


class LlamaBackend:
    concurrency = 1

    def __init__(self, weights: WeightsFile | HubWeights, window: int) -> None:
        self.spec = weights.spec
        self.identity = weights.identity
        self.window = window
        self.end_of_turn: Tokens = ()
        self.is_healthy = True
        self._weights = weights
        self._server: LlamaServer | None = None
        self._known_tokens: dict[tuple[str, bool], Tokens] = {}

    @property
    def is_downloaded(self) -> bool:
        return self._weights.cached() is not None

    async def start(self) -> None:
        if not find_spec("xllamacpp"):
            raise missing_extra(f"{self.spec} runs on llama.cpp, which", "llama")
        if not self.is_downloaded:
            await check_loadable()
        self._path = await self._weights.fetch()
        await self._start_server()
        properties = await self._ask("props")
        self.window = min(self.window, properties["default_generation_settings"]["n_ctx"])
        self.end_of_turn = await self.tokenize(properties["eos_token"], markup=True)
        self._start_of_text = tuple((await self._ask("tokenize", content="", add_special=True))["tokens"][:1])
        marker = marker_after_a_reply(await self._render(["user", "assistant", "user"]))
        closing = await self.tokenize(marker, markup=True)
        # Many models end a turn with a token of their own, and a choice may be followed by a new line too.
        self._other_endings = {(await self.tokenize("\n"))[-1], *(closing if len(closing) == 1 else ())}

    async def close(self) -> None:
        if server := self._server:
            self._server = None
            await server.close()

    async def tokenize(self, text: str, markup: bool = False) -> Tokens:
        if (text, markup) not in self._known_tokens:
            if len(self._known_tokens) > 4096:
                self._known_tokens.clear()
            result = await self._ask("tokenize", content=text, parse_special=markup)
            self._known_tokens[text, markup] = tuple(result["tokens"])
        return self._known_tokens[text, markup]

    async def frames(self, roles: Sequence[str]) -> list[Tokens]:
        frames = [
            await self.tokenize(frame, markup=True) for frame in (await self._render(roles)).split(SLOT)
        ]
        if frames[0][:1] != self._start_of_text:
            frames[0] = self._start_of_text + frames[0]
        return frames

    async def _render(self, roles: Sequence[str]) -> str:
        slots = [{"role": role, "content": SLOT} for role in roles]
        rendered = await self._ask(
            "apply-template", messages=slots, chat_template_kwargs={"enable_thinking": False}
        )
        prompt = str(rendered["prompt"])
        return prompt + _FINAL_CHANNEL if prompt.endswith(_HARMONY_OPENING) else prompt

    def reserve(self, tokens: int) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    async def weigh(self, prompt: Prompt, paths: Mapping[str, Tokens]) -> dict[str, float]:
        return await choice_probabilities(paths, partial(self._next_token, prompt))

    async def write(self, prompt: Prompt, start: Tokens, max_tokens: int, stops: Sequence[str]) -> Written:
        result = await self._complete(prompt, start, n_predict=max_tokens, temperature=0.0, stop=stops)
        return Written(str(result["content"]), is_cut_off=result["stop_type"] == "limit")

    async def _next_token(self, prompt: Prompt, written: Tokens, allowed: Sequence[int]) -> dict[int, float]:
        end = self.end_of_turn[0]
        endings = self._other_endings.difference(allowed) if end in allowed else set()
        boosts = dict.fromkeys([*allowed, *sorted(endings)], _BOOST)
        found = await self._sample(prompt, written, boosts)
        if not found:
            # llama.cpp reports nothing when it draws half a character, so make it draw a whole one.
            decoy = (await self.tokenize("~"))[-1]
            found = await self._sample(prompt, written, {decoy: _BOOST * 1.5} | boosts)
        found[end] = sum(found.get(token, 0.0) for token in (end, *endings))
        weights = {token: found.get(token, 0.0) + 1e-45 for token in allowed}
        total = sum(weights.values())
        return {token: weight / total for token, weight in weights.items()}

    async def _sample(self, prompt: Prompt, written: Tokens, boosts: dict[int, float]) -> dict[int, float]:
        result = await self._complete(
            prompt,
            written,
            n_predict=1,
            samplers=["top_k", "temperature"],
            top_k=len(boosts),
            temperature=1.0,
            logit_bias=list(boosts.items()),
            n_probs=len(boosts),
            post_sampling_probs=True,
        )
        steps = result.get("completion_probabilities") or [{"top_probs": []}]
        return {entry["id"]: entry["prob"] for entry in steps[0]["top_probs"]}

    async def _complete(self, prompt: Prompt, written: Tokens, **settings: Any) -> Any:
        result = await self._ask("completion", prompt=prompt.tokens + written, **settings)
        prompt.note_cached(result.get("timings", {}).get("cache_n", 0))
        return result

    async def _ask(self, route: str, **body: Any) -> Any:
        """Ask the server. If it has died, start it again and ask once more."""
        assert self._server, "start() comes first"
        server = self._server
        try:
            answer = await server.ask(route, body or None)
        except ServerStopped:
            if self._server is not server:  # It was closed on purpose.
                raise
            answer = await self._restart_and_ask(route, body)
        self.is_healthy = True
        return answer

    async def _restart_and_ask(self, route: str, body: dict[str, Any]) -> Any:
        notify("The embedded model stopped, and is being started again.")
        try:
            server = await self._start_server()
            return await server.ask(route, body or None)
        except ModelError:
            self.is_healthy = False
            raise

    async def _start_server(self) -> LlamaServer:
        await self.close()
        self._server = LlamaServer(self._path, self.window)
        await self._server.start()
        return self._server
