"""Reads and writes the messages of DSPy's adapters, which put each field under a marker."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_MARKER = re.compile(r"^\[\[ ## (\w+) ## \]\]\n", re.M)
_REQUEST = re.compile(r"\n\nRespond with (the corresponding output fields|a JSON object)[^\n]*\Z")
_OUTPUT = re.compile(r"`(?:\[\[ ## )?(\w+)(?: ## \]\])?`")


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, str]
    outputs: list[str]
    wants_json: bool

    @classmethod
    def of(cls, message: str) -> "Signature | None":
        """Returns None unless DSPy wrote this message."""
        request = _REQUEST.search(message)
        if not (request and _MARKER.match(message)):
            return None
        _, *parts = _MARKER.split(message[: request.start()])
        inputs = {name: value.strip() for name, value in zip(parts[::2], parts[1::2], strict=True)}
        outputs = [name for name in _OUTPUT.findall(request[0]) if name != "completed"]
        return cls(inputs, outputs, "JSON" in request[1])

    @property
    def schema(self) -> dict[str, Any]:
        return {"properties": {name: {} for name in self.outputs}, "required": self.outputs}

    def reply(self, values: Mapping[str, Any]) -> str:
        if self.wants_json:
            return json.dumps(values)
        texts = {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()
        }
        return (
            "".join(f"[[ ## {name} ## ]]\n{text}\n\n" for name, text in texts.items())
            + "[[ ## completed ## ]]"
        )
