"""What is asked of a model and what comes back, in terms that no provider owns."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypedDict

import regex

from mentee.usage import Usage
from mentee.util.text import UNSPACED

NULL = "null"
"""What the embedded model writes for a part that has no value."""

_AT_LEAST_A_TOKEN = regex.compile(
    rf"\p{{Han}}{{1,2}}|[{UNSPACED}]{{1,5}}|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+|\d{{1,3}}|\p{{P}}+(?=\s)",
    regex.V1,
)


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Field:
    """One part of a reply.

    A hosted model is asked for the fields as a JSON object. The embedded model fills them in one by one,
    each after its `lead` and starting with one of its `openings` in turn, which keeps a small model on
    the subject.
    """

    name: str
    choices: tuple[str, ...] = ()
    lead: str = ""
    openings: tuple[str, ...] = ("",)
    closing: str = ""
    """If set, the value is a phrase that ends at this text, and not a sentence."""
    tokens: int = 48
    """One value may be about this long."""
    items: int | None = None
    """If set, the field is a list of at most this many values."""
    parts: tuple["Field", ...] = ()
    """If there are any, the field is an object of these."""
    type: Literal["string", "number", "boolean"] = "string"
    """The JSON type of its values. The embedded model writes any as text."""
    is_nullable: bool = False
    must_close: bool = False
    """Whether it is of use only if it is whole. It may run past `tokens`, or else the reply was cut off."""
    has_lines: bool = False
    """Whether such a value may have several lines, and so ends only with the reply."""

    @cached_property
    def described(self) -> str:
        """The field as journal keys hold it. One that is added may go in only where it is set."""
        names = ("name", "choices", "lead", "openings", "closing", "tokens", "items")
        described = {name: getattr(self, name) for name in names}
        if self.parts:
            described["parts"] = [[part.described, part.type, part.is_nullable] for part in self.parts]
        return json.dumps(described, ensure_ascii=False)

    @cached_property
    def room(self) -> int:
        if self.parts:
            return sum(part.room for part in self.parts) + 8
        longest = max(map(estimate_tokens, self.choices)) if self.choices else self.tokens
        if self.choices and self.items:  # Each at most once.
            return min(sum(estimate_tokens(choice) + 3 for choice in self.choices), 1000) + 8
        return (estimate_tokens(self.lead + max(self.openings, key=len)) + longest + 6) * (self.items or 1)


class Function(NamedTuple):
    """A tool that a model may call."""

    name: str
    description: str
    schema: str
    """The JSON Schema of its arguments."""


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...]
    fields: tuple[Field, ...]
    functions: tuple[Function, ...] = ()
    """If there are any, the reply is a call of one or plain text, and messages may hold earlier calls."""

    @property
    def reply_tokens(self) -> int:
        """A complete reply needs this many tokens, thinking aside."""
        return sum(part.room for part in self.fields)

    @cached_property
    def fingerprint(self) -> tuple[str, int]:
        """A hash of all that is asked, and its size in bytes."""
        parts = [
            f"{message['role']} {len(message['content'])} {message['content']}" for message in self.messages
        ]
        asked = "".join([*parts, *(part.described for part in self.fields), self._calling]).encode(
            errors="replace"
        )
        return hashlib.sha256(asked).hexdigest(), len(asked)

    @cached_property
    def prompt_tokens(self) -> int:
        size = sum(5 + estimate_tokens(message["content"]) for message in self.messages)
        return size + estimate_tokens(self._calling) if self.functions else size

    @cached_property
    def _calling(self) -> str:
        """The functions, and all that the messages hold besides their texts."""
        calls = [dict(message) | {"content": ""} for message in self.messages if len(message) > 2]
        return json.dumps([self.functions, calls], ensure_ascii=False) if self.functions else ""


@dataclass(frozen=True)
class Reply:
    """What a model answered.

    Attributes:
        text: The reply without its thinking.
        usage: What the call spent.
        cut_off: Whether the reply reached its limit before it was complete.
        refusal: Why the provider's filter or the model declined.
        probabilities: Where the model gives them, those of the choices of the first field that has several.
            For a list of choices, each is the probability that the choice is in the list.
        output_limit: The number of tokens that it was allowed.
        call: If it calls a function, its message with that call, as the provider wants it back.
    """

    text: str
    usage: Usage = field(default_factory=Usage)
    cut_off: bool = False
    refusal: str | None = None
    probabilities: dict[str, float] | None = None
    output_limit: int = 0
    call: dict[str, Any] | None = None

    def to_stored(self) -> dict[str, Any]:
        """The reply as journals hold it."""
        stored = vars(self) | {"usage": self.usage.to_dict()}
        return {name: value for name, value in stored.items() if name != "call" or value}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Reply":
        values = {name: stored[name] for name in cls.__dataclass_fields__ if name in stored}
        values["cut_off"] |= "notice" in stored  # It said that the prompt was cut.
        values["usage"] = Usage(**stored["usage"])
        return cls(**values)


def fewest_tokens(text: str) -> int:
    """Count the pieces that a tokenizer does not join, such as words. It gives at least this many tokens."""
    return len(_AT_LEAST_A_TOKEN.findall(text))


def estimate_tokens(text: str) -> int:
    """Guess cautiously, for any tokenizer: English runs at four bytes a token, other scripts at fewer."""
    if text.isascii():
        return len(text) * 2 // 7 + 1
    extra_bytes = len(text.encode(errors="replace")) - len(text)
    return len(text) * 2 // 7 + extra_bytes * 2 // 3 + 1
