"""Finds the thinking, JSON and sentences in a reply, however the model wrapped them."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mentee.util.text import INVISIBLE_BREAK, excerpt, storable

_DECODER = json.JSONDecoder(strict=False)
_THINKING = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_CLOSING = re.compile(
    rf"[<\[◁]/{_THINKING}[>\]▷]|<\|end_(?:of_)?{_THINKING}\|>|<channel\|>|<\|channel\|>final<\|message\|>"
    r"|\[BEGIN FINAL RESPONSE\]|Here is my response:",
    re.I,
)
_OPENING = re.compile(
    rf"\s*(?:[<◁]{_THINKING}[>▷]|(?-i:\[THINK\])|<\|(?:begin_of|start)_{_THINKING}\|>"
    r"|<\|channel>thought|<\|channel\|>analysis)",
    re.I,
)
_AROUND_THE_ANSWER = re.compile(
    r"<\|(?:start|end|begin_of|end_of)_(?:response|solution)\|>|<\|return\|>|\[END FINAL RESPONSE\]", re.I
)
_LEADING_BLOCK = re.compile(
    r"\s*<(?!answer|label|json|response|output|result)([\w:-]{1,30})>.*?</\1>(?=\s*\S)", re.S | re.I
)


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
    if is_json_object(text):  # Tags inside its strings are quoted text.
        return "", text.strip(), False
    *thoughts, answer = _CLOSING.split(text)
    if block := not thoughts and _LEADING_BLOCK.match(answer):  # Each model has its own name for it.
        thoughts, answer = [block[0]], answer[block.end() :]
    if _OPENING.match(answer) or (not thoughts and "<think>" in answer):
        return text, "", True
    return "".join(thoughts), _AROUND_THE_ANSWER.sub("", answer).strip(), False


def is_json_object(text: str) -> bool:
    try:
        return text.lstrip().startswith("{") and isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
