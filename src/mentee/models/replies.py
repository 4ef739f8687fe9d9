"""Finds the thinking, JSON and sentences in a reply, however the model wrapped them."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mentee.util.text import INVISIBLE_BREAK, excerpt, storable

_DECODER = json.JSONDecoder(strict=False)
_CLOSING = re.compile(r"</think(?:ing)?>|<\|channel\|>final<\|message\|>")
_OPENING = re.compile(r"\s*(<think(?:ing)?>|<\|channel\|>analysis)")


class Unusable(Exception):
    """Says why a reply holds no answer."""


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Yield the outermost JSON objects in a text, with their keys in lower case."""
    end = 0
    for start in islice(re.finditer(r'\{\s*"', text), 200):
        if start.start() >= end:
            try:
                found, end = _DECODER.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                continue
            yield {key.lower(): value for key, value in found.items()}


def sentence(value: Any, max_length: int) -> str:
    return excerpt(storable(value).replace(INVISIBLE_BREAK, ""), max_length) if isinstance(value, str) else ""


def split_thinking(text: str) -> tuple[str, str, bool]:
    """Return the thinking, the answer, and whether the thinking was left unfinished."""
    if _is_json(text):  # Tags inside its strings are quoted text.
        return "", text.strip(), False
    *thoughts, answer = _CLOSING.split(text)
    if _OPENING.match(answer) or (not thoughts and "<think>" in answer):
        return text, "", True
    return "".join(thoughts), answer.strip(), False


def _is_json(text: str) -> bool:
    try:
        return "think" in text and isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
