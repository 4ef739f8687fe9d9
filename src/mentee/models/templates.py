"""Putting a prompt to a model: its templates, keeping users' text apart from them, and one repair."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import jinja2
import jinja2.meta
import jinja2.sandbox

from mentee.errors import InputError
from mentee.models.base import Model
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected
from mentee.models.replies import Unusable
from mentee.models.request import Message, Reply, Request, estimate_tokens
from mentee.usage import Usage
from mentee.util.text import INVISIBLE_BREAK

Value = TypeVar("Value")

CUT_OFF = "the reply was cut off at the limit on output tokens"

_OPTIONS: dict[str, Any] = {"undefined": jinja2.StrictUndefined, "trim_blocks": True}
_CONTROL_TOKEN = re.compile(
    r"<(?=[|｜]|/?(?:s|bos|eos|think|thinking|start_of_turn|end_of_turn|tool_call|<SYS>|</SYS>)>)|\[(?=/?(?:INST|SYSTEM_PROMPT)\])"
)
_HEADINGS = [
    *("Input", "Label", "Options", "Review", "Correct answer", r"Guidance from[^:\n]*"),
    *("Question", "Thought", "Action", "Observation", "Advice"),
]


class Templates:
    """The built-in templates of a folder, with any that the user has replaced."""

    def __init__(
        self,
        built_in: Path,
        required: Mapping[str, set[str]],
        overrides: str | os.PathLike[str] | None,
        also_given: Mapping[str, set[str]] = {},
    ) -> None:
        """An override uses the `required` variables, and may use its original's and those `also_given`."""
        paths = [*sorted(built_in.glob("*.jinja")), Path(__file__).with_name("repair.jinja")]
        texts = {path.stem: path.read_text("utf-8") for path in paths}
        replaced = _find_overrides(Path(overrides), texts) if overrides else {}
        self.overrides = {name: _read_override(path) for name, path in replaced.items()}
        """The text of each template that the user has replaced."""
        self.identity = {
            name: hashlib.sha256(text.encode()).hexdigest()[:16]
            for name, text in (texts | self.overrides).items()
        }
        """The hash of each template in use. Stored work names these, so rewording one has it done again."""
        sandbox = jinja2.sandbox.SandboxedEnvironment(**_OPTIONS)
        self._templates = {name: _compiled(text) for name, text in texts.items()}
        for name, text in self.overrides.items():
            offered = _variables(sandbox, texts[name]) | also_given.get(name, set())
            self._templates[name] = _checked_override(
                sandbox, replaced[name], text, required.get(name, set()), offered
            )

    def render(self, name: str, **values: Any) -> str:
        try:
            return self._templates[name].render(values).strip()
        except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
            raise InputError(f"The prompt template {name}.jinja failed: {error}.", "Correct it.") from None


@cache
def _compiled(built_in: str) -> jinja2.Template:
    template = jinja2.Environment(**_OPTIONS).from_string(built_in)
    template.globals = {}  # Ours use none, and copying them takes longer than rendering.
    return template


def as_data(text: str, lead: str = "Label: ") -> str:
    """Defuse the chat control tokens and the headings in a user's text, which would start a new block.

    The `lead` opens an answer in this prompt, so it is a heading too.
    """
    without_controls = _CONTROL_TOKEN.sub(lambda found: found[0] + INVISIBLE_BREAK, text)
    return _headings(lead).sub("> ", without_controls)


def as_given(text: str) -> str:
    """Mend the control tokens that `as_data` defused, in a text that a model has copied."""
    return re.sub(rf"(?<=[<\[]){INVISIBLE_BREAK}", "", text)


@cache
def _headings(lead: str) -> re.Pattern[str]:
    names = "|".join([*_HEADINGS, re.escape(lead.rstrip(": "))])
    return re.compile(rf"(?<=[\r\n])(?=[ \t]*(?:{names}):)")


def as_line(text: str) -> str:
    return as_data(" ".join(text.split()))


def clipped(text: str, tokens: int | None) -> str:
    """The start and the end of a text that is too long, since either may hold the point."""
    if tokens is None:
        return text
    size = estimate_tokens(text)
    if size <= tokens:
        return text
    keep = max(len(text) * tokens // size - 8, 8)
    return f"{text[: keep * 3 // 4]} [...] {text[-(keep // 4) :]}"


@dataclass(frozen=True)
class ParsedReply(Generic[Value]):
    value: Value | None
    reply: Reply
    usage: Usage
    problem: str | None = None
    """Why there is no value."""


async def ask_and_read(
    run: Run,
    model: Model,
    templates: Templates,
    request: Request,
    sources: Sources,
    read: Callable[[str], Value],
) -> ParsedReply[Value]:
    """Ask the model and read its reply, asking once more if that is of no use. A failed call is raised."""
    first = _parse(await run.ask(model, request, sources), read, Usage())
    if first.problem is None or first.reply.cut_off:
        return first
    said: Message = {"role": "assistant", "content": as_data(clipped(first.reply.text, 200)) or "(nothing)"}
    repair: Message = {"role": "user", "content": templates.render("repair", problem=as_line(first.problem))}
    again = Request((*request.messages, said, repair), request.fields)
    return _parse(await run.ask(model, again, sources), read, first.usage)


def _parse(reply: Reply, read: Callable[[str], Value], spent: Usage) -> ParsedReply[Value]:
    usage = spent + reply.usage
    if reply.refusal:
        raise Rejected(f"the provider declined this input ({reply.refusal})")
    if reply.cut_off:
        return ParsedReply(None, reply, usage, CUT_OFF)
    try:
        return ParsedReply(read(reply.text), reply, usage)
    except Unusable as unusable:
        return ParsedReply(None, reply, usage, str(unusable))


def _find_overrides(folder: Path, known: Collection[str]) -> dict[str, Path]:
    found = {path.stem: path for path in folder.glob("*.jinja")}
    if not found or not found.keys() <= set(known):
        names = ", ".join(f"{name}.jinja" for name in known)
        raise InputError(
            f"The prompts folder {folder} holds no templates, or unknown ones.",
            f"It must hold some of these, and no other templates: {names}.",
        )
    return found


def _read_override(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8.", "Save it as UTF-8.") from None


def _variables(environment: jinja2.Environment, text: str) -> set[str]:
    return jinja2.meta.find_undeclared_variables(environment.parse(text))


def _checked_override(
    environment: jinja2.Environment, path: Path, text: str, required: set[str], offered: set[str]
) -> jinja2.Template:
    try:
        used = _variables(environment, text)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.message}", "Correct the template.") from None
    if missing := required - used:
        raise InputError(f"{path} must use the variable {', '.join(sorted(missing))}.")
    if unknown := used - offered:
        raise InputError(
            f"{path} uses {', '.join(sorted(unknown))}, but is given only {', '.join(sorted(offered))}."
        )
    return environment.from_string(text)
