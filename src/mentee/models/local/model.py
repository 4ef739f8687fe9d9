"""The embedded model: fills in a request's fields one by one, under constraints."""

import json
import re
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

from mentee.example import NO_TAGS, label_text
from mentee.models.base import Model
from mentee.models.errors import TooLong
from mentee.models.local.choices import Tokens, choice_probabilities
from mentee.models.local.server import LlamaServer
from mentee.models.local.weights import HubWeights, WeightsFile
from mentee.models.request import Field, Message, Reply, Request
from mentee.usage import Usage

# The attention cache of the default model takes 0.8 GB at this size.
DEFAULT_WINDOW = 4096

_SLOT = "@@slot@@"
# Added to the allowed tokens' logits: it leaves their ratios alone and everything else near zero.
_BOOST = 80.0


class LocalModel(Model):
    writes_json = False
    gives_probabilities = follows_openings = needs_scaffolding = True
    is_serial = True

    def __init__(self, spec: str, weights: WeightsFile | HubWeights, window: int | None = None) -> None:
        self.spec = spec
        self.window = window or DEFAULT_WINDOW
        self.identity = f"local:{weights.identity}"
        self._weights = weights
        self._server: LlamaServer | None = None
        self._known_tokens: dict[tuple[str, bool], Tokens] = {}

    def describe(self) -> str:
        return f"{self.spec} (on this machine)"

    async def start(self) -> None:
        await self.close()
        self._server = LlamaServer(await self._weights.fetch(), self.window)
        await self._server.start()
        properties = await self._ask("props")
        self.window = min(self.window, properties["default_generation_settings"]["n_ctx"])
        self._end_of_turn = await self._tokenize(properties["eos_token"], markup=True)
        self._start_of_text = tuple((await self._ask("tokenize", content="", add_special=True))["tokens"][:1])

    async def close(self) -> None:
        if server := self._server:
            self._server = None
            await server.close()

    async def complete(self, request: Request, output_limit: int) -> Reply:
        prompt = await self._prompt_tokens(request.messages)
        if len(prompt) + output_limit > self.window:
            raise TooLong(f"the prompt has {len(prompt):,} tokens, and the model's window is {self.window:,}")
        written = ""
        values: dict[str, str | list[str]] = {}
        probabilities = None
        for part in request.fields:
            if part.choices and part.items:
                values[part.name], probabilities = await self._pick_several(
                    prompt, written + part.lead, part.choices
                )
                written += part.lead + label_text(tuple(values[part.name]))
                continue
            if part.choices:
                weighed = await self._weigh(prompt, written + part.lead, part.choices)
                values[part.name] = choice = max(weighed, key=weighed.__getitem__)
                probabilities = probabilities or (weighed if len(weighed) > 1 else None)
                written += part.lead + choice
                continue
            sentences: list[str] = []
            for opening in islice(cycle(part.openings), part.items or 1):
                sentence = await self._write(prompt, written + part.lead, opening, part)
                if sentence in sentences:
                    break
                sentences.append(sentence)
                written += part.lead + sentence + part.closing
            values[part.name] = sentences if part.items else sentences[0]
        usage = Usage(input_tokens=len(prompt), output_tokens=len(await self._tokenize(written)))
        return Reply(json.dumps(values, ensure_ascii=False), usage, probabilities=probabilities)

    async def _prompt_tokens(self, messages: Sequence[Message]) -> Tokens:
        """Apply the chat template around the texts, so that no text can be read as a control token."""
        slots = [{"role": message["role"], "content": _SLOT} for message in messages]
        rendered = await self._ask(
            "apply-template", messages=slots, chat_template_kwargs={"enable_thinking": False}
        )
        texts = [message["content"] for message in messages]
        tokens: Tokens = ()
        for frame, text in zip(rendered["prompt"].split(_SLOT), [*texts, ""], strict=False):
            tokens += await self._tokenize(frame, markup=True) + await self._tokenize(text)
        return tokens if tokens[:1] == self._start_of_text else self._start_of_text + tokens

    async def _weigh(self, prompt: Tokens, before: str, choices: Sequence[str]) -> dict[str, float]:
        paths = {choice: await self._tokenize(before + choice) + self._end_of_turn for choice in choices}
        return await choice_probabilities(paths, partial(self._next_token, prompt))

    async def _pick_several(
        self, prompt: Tokens, before: str, choices: Sequence[str]
    ) -> tuple[list[str], dict[str, float]]:
        """One after another, until the model would rather stop than name any."""
        picked: list[str] = []
        missed = dict.fromkeys(choices, 1.0)
        while waiting := [choice for choice in choices if choice not in picked]:
            stop, joint = ("", " | ") if picked else (NO_TAGS, "")
            weighed = await self._weigh(
                prompt, before + " | ".join(picked), [stop, *(joint + one for one in waiting)]
            )
            for choice in waiting:
                missed[choice] *= 1 - weighed[joint + choice]
            if weighed[stop] >= 0.5:
                break
            picked.append(max(waiting, key=lambda choice: weighed[joint + choice]))
        return picked, {choice: 1 - share for choice, share in missed.items()}

    async def _next_token(self, prompt: Tokens, written: Tokens, allowed: Sequence[int]) -> dict[int, float]:
        # A choice that ends here may be followed by a new line as well as by the end of the turn.
        end, newline = self._end_of_turn[0], (await self._tokenize("\n"))[-1]
        boosts = dict.fromkeys([*allowed, newline] if end in allowed else allowed, _BOOST)
        found = await self._sample(prompt + written, boosts)
        if not found:
            # llama.cpp reports nothing when it draws half a character, so make it draw a whole one.
            decoy = (await self._tokenize("~"))[-1]
            found = await self._sample(prompt + written, {decoy: _BOOST * 1.5} | boosts)
        if newline not in allowed:
            found[end] = found.get(end, 0.0) + found.get(newline, 0.0)
        weights = {token: found.get(token, 0.0) + 1e-45 for token in allowed}
        total = sum(weights.values())
        return {token: weight / total for token, weight in weights.items()}

    async def _sample(self, prompt: Tokens, boosts: dict[int, float]) -> dict[int, float]:
        result = await self._ask(
            "completion",
            prompt=prompt,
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

    async def _write(self, prompt: Tokens, before: str, opening: str, part: Field) -> str:
        start = (before + opening).rstrip(" ")
        result = await self._ask(
            "completion",
            prompt=prompt + await self._tokenize(start),
            n_predict=part.tokens,
            temperature=0.0,
            stop=[part.closing or ". ", "\n"],
        )
        sentence = (opening + str(result["content"])).strip()
        if part.closing:
            return sentence
        if result["stop_type"] == "limit":  # End at the last whole clause.
            sentence = re.sub(r"(?<=.{40})[,;][^,;]*$", "", sentence)
        return sentence if not sentence or re.search(r"[.!?。][\"']?$", sentence) else sentence + "."

    async def _tokenize(self, text: str, markup: bool = False) -> Tokens:
        if (text, markup) not in self._known_tokens:
            if len(self._known_tokens) > 4096:
                self._known_tokens.clear()
            result = await self._ask("tokenize", content=text, parse_special=markup)
            self._known_tokens[text, markup] = tuple(result["tokens"])
        return self._known_tokens[text, markup]

    async def _ask(self, route: str, **body: Any) -> Any:
        assert self._server, "start() comes first"
        return await self._server.ask(route, body or None)
