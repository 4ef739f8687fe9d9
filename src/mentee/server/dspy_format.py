"""Reads and writes the messages of DSPy's adapters, which put each field in a tag or under a marker."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal
from xml.sax.saxutils import escape

_TAGGED = re.compile(r"^<(\w+)>\n(.*?)\n</\1>$", re.M | re.S)
_TAGS_WANTED = "\n\nOutput format (replace placeholders):\n"
_TAG = re.compile(r"^<(\w+)>.*?</\1>", re.M | re.S)
_MARKER = re.compile(r"^\[\[ ## (\w+) ## \]\]\n", re.M)
_REQUEST = re.compile(r"\n\nRespond with (the corresponding output fields|a JSON object)[^\n]*\Z")
_OUTPUT = re.compile(r"`(?:\[\[ ## )?(?!completed )(\w+)(?: ## \]\])?`")
# ChainOfThought asks for its reasoning under this name.
_PLAN = re.compile(r"`plan` \(\w+\): A short plan")


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, str]
    outputs: dict[str, str]
    """DSPy's name for each, by its name in the schema."""
    adapter: Literal["xml", "chat", "json"]

    @classmethod
    def of(cls, message: str, system: str) -> "Signature | None":
        """Returns None unless DSPy wrote this message."""
        given, _, wanted = message.rpartition(_TAGS_WANTED)
        adapter: Literal["xml", "chat", "json"]
        if _TAGGED.match(given):
            inputs, names, adapter = dict(_TAGGED.findall(given)), _TAG.findall(wanted), "xml"
        elif _MARKER.match(message) and (request := _REQUEST.search(message)):
            _, *parts = _MARKER.split(message[: request.start()])
            inputs = {name: value.strip() for name, value in zip(parts[::2], parts[1::2], strict=True)}
            names, adapter = _OUTPUT.findall(request[0]), "json" if "JSON" in request[1] else "chat"
        else:
            return None
        renamed = {"plan": "reasoning"} if _PLAN.search(system) else {}
        return cls(inputs, {renamed.get(name, name): name for name in names}, adapter)

    @property
    def schema(self) -> dict[str, Any]:
        return {"properties": {name: {} for name in self.outputs}, "required": list(self.outputs)}

    def reply(self, values: Mapping[str, Any]) -> str:
        values = {self.outputs.get(name, name): value for name, value in values.items()}
        if self.adapter == "json":
            return json.dumps(values)
        if self.adapter == "xml":
            return "\n\n".join(_tagged(name, value) for name, value in values.items())
        fields = (f"[[ ## {name} ## ]]\n{_text(value)}\n\n" for name, value in values.items())
        return "".join(fields) + "[[ ## completed ## ]]"


def _tagged(name: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"<{name}>{''.join(f'<item>{escape(_text(item))}</item>' for item in value)}</{name}>"
    return f"<{name}/>" if value is None else f"<{name}>\n{_text(value)}\n</{name}>"


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
