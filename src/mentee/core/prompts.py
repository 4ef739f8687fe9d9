"""Loads the prompt templates, and keeps users' text from being read as part of a prompt's structure."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
import jinja2.sandbox

from mentee.errors import InputError
from mentee.models.request import estimate_tokens
from mentee.util.decoding import read_text

INVISIBLE_BREAK = "\u200b"
_CONTROL_TOKEN = re.compile(
    r"<(?=[|｜]|/?(?:s|bos|eos|think|thinking|start_of_turn|end_of_turn|tool_call|<SYS>|</SYS>)>)|\[(?=/?(?:INST|SYSTEM_PROMPT)\])"
)
_OUR_HEADING = re.compile(
    r"(?<=[\r\n])(?=[ \t]*(?:Input|Options|Review|Label|Answer|Correct answer"
    r"|Question|Thought|Action|Observation|Advice|Guidance from[^:\n]*):)"
)


class Templates:
    def __init__(
        self, built_in: Path, required: Mapping[str, set[str]], overrides: str | os.PathLike[str] | None
    ) -> None:
        """An override may leave out any variable but those `required` of it."""
        sources = {
            path.stem: path
            for path in (*sorted(built_in.glob("*.jinja")), Path(__file__).with_name("repair.jinja"))
        }
        own = _find_overrides(Path(overrides), sources) if overrides else {}
        self.texts = {name: read_text(path) for name, path in (sources | own).items()}
        options: dict[str, Any] = {"undefined": jinja2.StrictUndefined, "trim_blocks": True}
        plain, sandbox = jinja2.Environment(**options), jinja2.sandbox.SandboxedEnvironment(**options)
        self._templates = {name: plain.from_string(read_text(path)) for name, path in sources.items()}
        for template in self._templates.values():
            template.globals = {}  # Ours use none, and copying them takes longer than rendering.
        for name, path in own.items():
            self._templates[name] = _checked_override(
                sandbox, path, required.get(name, set()), _variables(plain, sources[name])
            )

    def render(self, name: str, **values: Any) -> str:
        try:
            return self._templates[name].render(values).strip()
        except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
            raise InputError(f"The prompt template {name}.jinja failed: {error}. Correct it.") from None


def as_data(text: str) -> str:
    """Servers parse chat control tokens even inside a message, and our own headings start a new block."""
    return _OUR_HEADING.sub("> ", _CONTROL_TOKEN.sub(lambda found: found[0] + INVISIBLE_BREAK, text))


def as_line(text: str) -> str:
    return as_data(" ".join(text.split()))


def clipped(text: str, tokens: int | None) -> str:
    """The start and the end of a text that is too long, since either may hold the point."""
    if tokens is None or (size := estimate_tokens(text)) <= tokens:
        return text
    keep = max(len(text) * tokens // size - 8, 8)
    return f"{text[: keep * 3 // 4]} [...] {text[-(keep // 4) :]}"


def _find_overrides(folder: Path, known: Collection[str]) -> dict[str, Path]:
    found = {path.stem: path for path in folder.glob("*.jinja")}
    if not found or not found.keys() <= set(known):
        names = ", ".join(f"{name}.jinja" for name in known)
        raise InputError(
            f"The prompts folder {folder} must hold some of these, and no other templates: {names}."
        )
    return found


def _variables(environment: jinja2.Environment, path: Path) -> set[str]:
    return jinja2.meta.find_undeclared_variables(environment.parse(read_text(path)))


def _checked_override(
    environment: jinja2.Environment, path: Path, required: set[str], offered: set[str]
) -> jinja2.Template:
    try:
        used = _variables(environment, path)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.message} Correct the template.") from None
    if missing := required - used:
        raise InputError(f"{path} must use the variable {', '.join(sorted(missing))}.")
    if unknown := used - offered:
        raise InputError(
            f"{path} uses {', '.join(sorted(unknown))}, but is given only {', '.join(sorted(offered))}."
        )
    return environment.from_string(read_text(path))
