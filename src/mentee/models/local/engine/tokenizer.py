"""A model's tokenizer and chat template. Only the template can produce a control token."""

import importlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mentee.errors import ModelError
from mentee.models.local.backend import SLOT, Tokens, marker_after_a_reply

# Some templates state today's date. A fixed one keeps replies and hidden states the same from day to day.
_TODAY = date(2025, 7, 1)
_VARIABLES = {"add_generation_prompt": True, "enable_thinking": False, "tools": None, "documents": None}
# Transformers' own tag, which marks text for training and renders it unchanged.
_GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
# Some templates open the reply with a thought, whatever they are told.
_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")


class ChatTokenizer:
    def __init__(self, folder: Path, name: str, system_suffix: str = "") -> None:
        self._name = name
        self._system_suffix = system_suffix
        self._frames: dict[tuple[str, ...], list[Tokens]] = {}
        try:
            definition = json.loads((folder / "tokenizer.json").read_bytes())
            settings = json.loads((folder / "tokenizer_config.json").read_bytes())
            self._control = {token["content"]: token["id"] for token in definition["added_tokens"]}
            ordinary = _ordinary_tokens(definition)
            self._plain = _without_control_tokens(definition)
            self._named_tokens = {key: _content(settings.get(key)) for key in ("bos_token", "eos_token")}
            self.end_of_turn: int = self._control[self._named_tokens["eos_token"]]
            self._template = _compile(_template_source(folder, settings, name))
        except (OSError, ValueError, KeyError, jinja2.TemplateError) as error:
            raise ModelError(
                f"Cannot read the tokenizer of {name} ({error!r}).",
                "It needs a whole tokenizer.json and tokenizer_config.json.",
            ) from error
        with suppress(ModelError, KeyError):  # A template that cannot be used is reported when it is needed.
            marker = marker_after_a_reply(self._render(["user", "assistant", "user"]))
            self.end_of_turn = self._control[marker]
        self.control_tokens = frozenset(self._control.values()) - ordinary | {self.end_of_turn}
        longest_first = sorted(self._control, key=len, reverse=True)
        self._control_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def encode(self, text: str) -> Tokens:
        valid = text.encode(errors="replace").decode()
        return tuple(self._plain.encode(valid, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        # After another token, since some tokenizers drop the space at the start of a text.
        anchor = self.encode("a")
        return str(self._plain.decode([*anchor, *tokens]))[len(self._plain.decode(list(anchor))) :]

    def frames(self, roles: Sequence[str]) -> list[Tokens]:
        """Return the tokens that the template puts before each message, and those that open the reply."""
        key = tuple(roles)
        if key not in self._frames:
            self._frames[key] = [self._encode_markup(frame) for frame in self._render(roles).split(SLOT)]
        return self._frames[key]

    def _render(self, roles: Sequence[str]) -> str:
        contents = {"system": SLOT + self._system_suffix}
        messages = [{"role": role, "content": contents.get(role, SLOT)} for role in roles]
        try:
            try:
                return self._fill(messages)
            except jinja2.TemplateError:
                if list(roles[:2]) != ["system", "user"]:
                    raise
                # Without a system role, the instruction opens the first message.
                joined = {"role": "user", "content": f"{contents['system']}\n\n{SLOT}"}
                return self._fill([joined, *messages[2:]])
        except (jinja2.TemplateError, TypeError) as error:
            raise ModelError(
                f"The chat template of {self._name} cannot be used ({error}).", "Choose another model."
            ) from error

    def _fill(self, messages: Sequence[dict[str, str]]) -> str:
        rendered = self._template.render(messages=messages, **_VARIABLES, **self._named_tokens)
        if rendered.count(SLOT) != sum(message["content"].count(SLOT) for message in messages):
            _refuse("it does not show each message once")
        return _OPEN_THOUGHT.sub("<think>\n\n</think>\n\n", rendered)

    def _encode_markup(self, markup: str) -> Tokens:
        tokens: Tokens = ()
        for piece in self._control_pattern.split(markup):
            tokens += (self._control[piece],) if piece in self._control else self.encode(piece)
        return tokens


def _ordinary_tokens(definition: dict[str, Any]) -> set[int]:
    """Find the added tokens that are only text, as Gemma's line ends are. They do not end a reply."""
    vocabulary = definition["model"]["vocab"]
    added = definition["added_tokens"]
    return {token["id"] for token in added if not token.get("special") and token["content"] in vocabulary}


def _without_control_tokens(definition: dict[str, Any]) -> Any:
    library: Any = importlib.import_module("tokenizers")  # Its interface differs before and after 1.0.
    unset: dict[str, Any] = {
        "added_tokens": [],
        "post_processor": None,
        "truncation": None,
        "padding": None,
    }
    tokenizer = library.Tokenizer.from_str(json.dumps(definition | unset))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _content(token: str | dict[str, str] | None) -> str:
    if isinstance(token, dict):
        return token["content"]
    return token or ""


def _template_source(folder: Path, settings: dict[str, Any], name: str) -> str:
    path = folder / "chat_template.jinja"
    source = path.read_text(encoding="utf-8") if path.is_file() else settings.get("chat_template")
    if isinstance(source, list):  # The others are for tools and documents.
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    if not isinstance(source, str):
        raise ModelError(
            f"{name} has no chat template.", "Choose the instruction-tuned version of the model."
        )
    return source


def _compile(source: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals.update(strftime_now=_TODAY.strftime, raise_exception=_refuse)
    return environment.from_string(_GENERATION_TAG.sub(_as_plain_block, source))


def _as_plain_block(tag: re.Match[str]) -> str:
    statement = "endif" if tag[2] else "if true"
    return f"{tag[1]}{statement}{tag[3]}"


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
