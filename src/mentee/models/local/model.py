"""The embedded model: fills in a request's fields one by one, under constraints."""

import asyncio
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, cycle, islice

from mentee.errors import ModelError
from mentee.example import NO_TAGS, label_text
from mentee.models.base import Model
from mentee.models.errors import TooLong
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.backend import Backend, HiddenStates, Prompt, Row, StateReader, Tokens
from mentee.models.request import NULL, Field, Message, Reply, Request
from mentee.usage import Usage
from mentee.util.text import trimmed

# Far more than a token covers. It spares the tokenizer the rest of a huge text.
_MAX_CHARACTERS_IN_A_TOKEN = 32
_SPARE_TOKENS = 64
_ABBREVIATION = re.compile(
    r"""(
        \b(St|Mt|Mr|Mrs|Ms|Dr|Prof|vs)
        | \b[A-Za-z]\.[A-Za-z]          # U.S, e.g
        | \b[A-Z]\w*\.?[ ][A-Z]         # An initial within a name, but not "option B".
    )$""",
    re.VERBOSE,
)


class LocalModel(Model):
    writes_json = False
    gives_probabilities = follows_openings = needs_scaffolding = True
    is_serial = True

    def __init__(self, spec: str, backend: Backend) -> None:
        self.spec = spec
        self.window = backend.window
        self.concurrency = backend.concurrency
        self.identity = f"local:{backend.identity}"
        self.has_hidden_states = isinstance(backend, StateReader)
        self._backend = backend

    @property
    def is_downloaded(self) -> bool:
        """Whether it can start without the network."""
        return self._backend.is_downloaded

    @property
    def is_healthy(self) -> bool:
        """Whether the engine works. It is False from a failed restart until a call succeeds."""
        return self._backend.is_healthy

    @property
    def state_identity(self) -> str:
        """All that decides the hidden states, besides the request."""
        return self._state_reader().state_identity

    @property
    def state_bands(self) -> int:
        """How many bands of layers lie side by side in a hidden state. It is known before `start`."""
        return self._state_reader().state_bands

    def describe(self) -> str:
        return f"{self.spec} (on this machine)"

    async def start(self) -> None:
        await self._backend.start()
        self.window = self._backend.window

    async def close(self) -> None:
        await self._backend.close()

    def clear_cache(self) -> None:
        """Drop the prompts that it has read, where a probe could reuse them."""
        if self.has_hidden_states:
            self._state_reader().clear_cache()

    async def complete(self, request: Request, output_limit: int) -> Reply:
        parts = await self._prompt_parts(request.messages)
        prompt = Prompt(tuple(chain.from_iterable(parts)))
        length = len(prompt.tokens)
        if length + output_limit > self.window:
            raise TooLong(f"the prompt has {length:,} tokens, and the model's window is {self.window:,}")
        if any(part.must_close for field in request.fields for part in field.parts or (field,)):
            # What must be whole may hold all of the input, whose tokens are the last but the frame.
            output_limit = min(output_limit + len(parts[-2]) + _SPARE_TOKENS, self.window - length)
        async with self._backend.reserve(length + output_limit):
            return await self._fill(prompt, request.fields, output_limit)

    async def hidden_states(self, requests: Sequence[Request]) -> HiddenStates:
        """Read each request up to the opening of its answer. A last message that does not fit is cut."""
        reader = self._state_reader()
        rows = []
        for request in requests:
            rows.append(await self._row(request))
            await asyncio.sleep(0)  # Tokenizing thousands of rows must not hold up the event loop.
        return await reader.hidden_states(rows)

    async def weigh(self, request: Request, choices: Sequence[str]) -> dict[str, float]:
        """The probability of each choice as the answer. A last message that does not fit is cut."""
        backend, lead = self._backend, request.fields[0].lead
        longest = max([len(await backend.tokenize(lead + choice)) for choice in choices])
        room = longest + len(backend.end_of_turn)
        prompt = Prompt((await self._row(replace(request, fields=()), room)).tokens)
        async with backend.reserve(len(prompt.tokens) + room):
            return await self._weigh(prompt, lead, choices)

    def _state_reader(self) -> StateReader:
        if not isinstance(self._backend, StateReader):
            raise ModelError(
                f"{self.spec} runs on llama.cpp, which gives no hidden states.",
                f"Choose another, such as {DEFAULT_MODEL} or hf:OWNER/REPO.",
            )
        return self._backend

    async def _row(self, request: Request, spare: int = 0) -> Row:
        *earlier, last = request.messages
        content = last["content"][: self.window * _MAX_CHARACTERS_IN_A_TOKEN]
        messages = [*earlier, Message(role=last["role"], content=content)]
        *opening, text, closing = await self._prompt_parts(messages)
        head = tuple(chain.from_iterable(opening))
        # A final space belongs to the first token of the answer.
        lead = request.fields[0].lead.rstrip(" ") if request.fields else ""
        tail = closing + await self._backend.tokenize(lead)
        room = self.window - len(head) - len(tail) - spare
        if room <= 0:
            raise TooLong(
                f"the instruction has {len(head):,} tokens, and the model's window is {self.window:,}"
            )
        return Row(head + text[:room] + tail, start=len(head))

    async def _prompt_parts(self, messages: Sequence[Message]) -> list[Tokens]:
        """Return the template's frames with the texts between them, so that no text is read as markup."""
        frames = await self._backend.frames([message["role"] for message in messages])
        parts = []
        for frame, message in zip(frames, [*messages, None], strict=False):
            parts.append(frame)
            if message:
                parts.append(await self._backend.tokenize(message["content"]))
        return parts

    async def _fill(self, prompt: Prompt, fields: Sequence[Field], limit: int) -> Reply:
        written = ""
        values: dict[str, object] = {}
        probabilities, is_cut_off = None, False
        for part in fields:
            before = written + part.lead
            if part.parts:
                filled = await self._fill_object(prompt, before, part.parts, limit)
                values[part.name], written, is_cut_off = filled
            elif part.must_close:
                stops = [] if part.has_lines else ["\n"]
                text, is_cut_off = await self._write_whole(prompt, before, stops, limit)
                values[part.name], written = text, before + text
            elif part.choices and part.items:
                picked, probabilities = await self._pick_several(prompt, before, part.choices)
                values[part.name], written = picked, before + label_text(tuple(picked))
            elif part.choices:
                weighed = await self._weigh(prompt, before, part.choices)
                choice = max(weighed, key=weighed.__getitem__)
                values[part.name], written = choice, before + choice
                probabilities = probabilities or (weighed if len(weighed) > 1 else None)
            else:
                sentences: list[str] = []
                for opening in islice(cycle(part.openings), part.items or 1):
                    sentence = await self._write(prompt, written + part.lead, opening, part)
                    if sentence in sentences:
                        break
                    sentences.append(sentence)
                    written += part.lead + sentence + part.closing
                values[part.name] = sentences if part.items else sentences[0]
            if is_cut_off:
                break
        usage = Usage(
            input_tokens=len(prompt.tokens),
            output_tokens=len(await self._backend.tokenize(written)),
            cached_tokens=prompt.cached_tokens or 0,
        )
        return Reply(json.dumps(values, ensure_ascii=False), usage, is_cut_off, probabilities=probabilities)

    async def _fill_object(
        self, prompt: Prompt, written: str, parts: Sequence[Field], limit: int
    ) -> tuple[dict[str, object], str, bool]:
        """Write a line for each part. Returns their values, all that is written, and whether it was cut."""
        values: dict[str, object] = {}
        for part in parts:
            written += part.lead
            if part.choices and part.items:
                picked, _ = await self._pick_several(prompt, written, part.choices)
                values[part.name] = picked
                written += label_text(tuple(picked))
                continue
            if part.choices:
                weighed = await self._weigh(prompt, written, (*part.choices, *[NULL] * part.is_nullable))
                line = max(weighed, key=weighed.__getitem__)
            else:
                line, is_cut_off = await self._write_whole(prompt, written, ["\n"], limit)
                if is_cut_off:
                    return values, written + line, True
            values[part.name] = line
            written += line
        return values, written, False

    async def _weigh(self, prompt: Prompt, before: str, choices: Sequence[str]) -> dict[str, float]:
        backend = self._backend
        paths = {choice: await backend.tokenize(before + choice) + backend.end_of_turn for choice in choices}
        return await backend.weigh(prompt, paths)

    async def _pick_several(
        self, prompt: Prompt, before: str, choices: Sequence[str]
    ) -> tuple[list[str], dict[str, float]]:
        """Pick choices one after another, until the model would rather stop than name any."""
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

    async def _write_whole(
        self, prompt: Prompt, before: str, stops: list[str], limit: int
    ) -> tuple[str, bool]:
        """Write a value in all the room that the reply has left. Returns it, and whether that ran out."""
        start = await self._backend.tokenize(before.rstrip(" "))
        if len(start) >= limit:
            return "", True
        written = await self._backend.write(prompt, start, limit - len(start), stops)
        return trimmed(written.text.removeprefix(" ")), written.is_cut_off

    async def _write(self, prompt: Prompt, before: str, opening: str, part: Field) -> str:
        stops = [part.closing] if "\n" in part.closing else [part.closing or ". ", "\n"]
        is_line = part.closing == "\n"  # Such as the agent's answer, which must not stop in mid-word.
        text, room = opening, part.tokens + _SPARE_TOKENS * is_line
        while True:
            start = await self._backend.tokenize((before + text).rstrip(" "))
            written = await self._backend.write(prompt, start, room, stops)
            text += written.text
            if part.closing or written.is_cut_off or not _ABBREVIATION.search(text):
                break
            text += "."
            room -= len(await self._backend.tokenize(written.text + "."))
            if room <= 0:
                break
        sentence = text.strip() + "…" * (is_line and written.is_cut_off)
        return sentence if part.closing else _finished(sentence, written.is_cut_off)


def _finished(sentence: str, is_cut_off: bool) -> str:
    if is_cut_off:  # End at the last whole clause.
        sentence = re.sub(r"(?<=.{40})[,;]\s(?!.*[,;]\s).*", "", sentence)
    return sentence if not sentence or re.search(r"[.!?。][\"']?$", sentence) else sentence + "."
