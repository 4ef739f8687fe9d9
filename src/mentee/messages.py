"""Errors and notices as data: a cause, and a fix that each surface words for its own readers."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

Surface = Literal["python", "shell", "client"]
"""Who reads: a Python program's author, someone at the command line, or a server's client."""

_ASK = "Ask whoever runs the server."
_log = logging.getLogger("mentee")
_collectors: ContextVar[tuple["_Collector", ...]] = ContextVar("notices", default=())


@dataclass(frozen=True)
class Term:
    """Something to type, as each surface spells it. `client` is None if a server's clients lack it."""

    python: str
    shell: str
    client: str | None = None


def option(name: str, value: str | None = None, *, client: str | None = None) -> Term:
    """An option that has the same name everywhere, such as `kind="tags"` and `--kind tags`."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return Term(f"{name}=", flag, client)
    return Term(f"{name}={json.dumps(value, ensure_ascii=False)}", f"{flag} {value}", client)


class Fix:
    """A next step: a literal sentence with a `{}` for each part. Users' text goes in the parts.

    `client` replaces the whole sentence for a server's clients, and may be empty. Without it, a step that
    they cannot take refers them to whoever runs the server.
    """

    def __init__(self, sentence: str, *parts: Term | str, client: str | None = None) -> None:
        def worded(surface: Surface) -> str:
            words = [getattr(part, surface) if isinstance(part, Term) else part for part in parts]
            return _ASK if None in words else sentence.format(*words)

        self.wordings: dict[Surface, str] = {
            "python": worded("python"),
            "shell": worded("shell"),
            "client": worded("client") if client is None else client,
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fix) and other.wordings == self.wordings

    def __hash__(self) -> int:
        return hash(self.wordings["python"])

    def __repr__(self) -> str:
        return f"Fix({self.wordings['python']!r})"


@dataclass(frozen=True)
class Message:
    """What happened, and what to do about it. A fix that reads the same everywhere is a plain string."""

    cause: str
    fix: Fix | str = ""

    def render(self, surface: Surface) -> str:
        fix = self.fix if isinstance(self.fix, str) else self.fix.wordings[surface]
        return f"{self.cause} {fix}" if fix else self.cause

    def clause(self, surface: Surface) -> str:
        """The same without its last full stop, to go inside a sentence."""
        return self.render(surface).rstrip(".")

    def after(self, lead: str) -> "Message":
        """The same, led by what it is the reason for."""
        return Message(f"{lead}: {self.cause}", self.fix)

    def __str__(self) -> str:
        return self.render("python")


@dataclass
class _Collector:
    is_private: bool
    notices: list[Message] = field(default_factory=list)
    is_open: bool = True
    """A task that the work began may outlive it, and keeps its context."""


def rendered(messages: Iterable[Message], surface: Surface) -> list[str]:
    return [message.render(surface) for message in messages]


def notify(cause: str, fix: Fix | str = "", *, level: int = logging.WARNING) -> None:
    """Give a notice to the results being collected, and to the `mentee` logger, as the record's `msg`."""
    notice = Message(cause, fix)
    collectors = [collector for collector in _collectors.get() if collector.is_open]
    for collector in collectors:
        if notice not in collector.notices:
            collector.notices.append(notice)
    if not any(collector.is_private for collector in collectors):
        _log.log(level, notice)


@contextmanager
def collecting_notices(*, private: bool = False) -> Iterator[list[Message]]:
    """Collect the notices of the work inside, for the result that they are about.

    `private` ones stay out of the log. A server asks for that, since a notice may quote a client's text.
    """
    collector = _Collector(private)
    token = _collectors.set((*_collectors.get(), collector))
    try:
        yield collector.notices
    finally:
        collector.is_open = False
        _collectors.reset(token)
