"""Finds the thinking, JSON and sentences in a reply, however the model wrapped them."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from mentee.models.request import Request
from mentee.util.text import INVISIBLE_BREAK, excerpt, storable, trimmed

_THINKING = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_CLOSING = re.compile(
    rf"[<\[◁]/{_THINKING}[>\]▷]|<\|end_(?:of_)?{_THINKING}\|>|<channel\|>|<\|channel\|>final<\|message\|>"
    r"|\[BEGIN FINAL RESPONSE\]|Here is my response:",
    re.I,
)
_OPENING = re.compile(
    rf"\s*(?:[<◁]{_THINKING}[>▷]|(?-i:\[THINK\])|<\|(?:begin_of|start)_{_THINKING}\|>"
    r"|<\|channel>thought|<\|channel\|>analysis|Here (?:is my thought process|are my reasoning steps):)",
    re.I,
)
_AROUND_THE_ANSWER = re.compile(
    r"<\|(?:start|end|begin_of|end_of)_(?:response|solution)\|>|<\|return\|>|\[END FINAL RESPONSE\]", re.I
)
_LEADING_BLOCK = re.compile(
    r"\s*<(?!answer|label|json|response|output|result)([\w:-]{1,30})>.*?</\1>(?=\s*\S)", re.S | re.I
)
_FENCE = re.compile(r"\A\s*```\w*|```\s*\Z")
_ESCAPES = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_ESCAPE_IN_A_FORMULA = re.compile(r"(?<![\w$])\$(?=[^$\n]*[\t\n][a-z])[^$\n]*+\n?[^$\n]*+(?<=\S)\$(?![\w({])")


class Unusable(Exception):
    """Says why a reply holds no answer."""


def json_objects(text: str, parse_float: Callable[[str], Any] = float) -> Iterator[dict[str, Any]]:
    """Yield the outermost JSON objects in a text, with their keys in lower case."""
    decoder, end = json.JSONDecoder(strict=False, parse_float=parse_float), 0
    for start in islice(re.finditer(r'\{\s*"', text), 200):
        if start.start() >= end:
            try:
                found, end = decoder.raw_decode(text, start.start())
            except (ValueError, ArithmeticError, RecursionError):
                continue
            yield {key.lower(): value for key, value in found.items()}


def sentence(value: Any, max_length: int) -> str:
    return excerpt(storable(value).replace(INVISIBLE_BREAK, ""), max_length) if isinstance(value, str) else ""


def check_backslashes(text: str, sources: str) -> None:
    r"""Raise `Unusable` if JSON has read a backslash as an escape, as in `\frac` or `C:\new`.

    The `sources` are the texts that the model had before it, which show what it is likely to mean.
    """
    if _ESCAPE_IN_A_FORMULA.search(text) or any(
        _is_backslash(found[1], found[2], sources) for found in re.finditer(r"([\b\f\n\r\t])(\w*)", text)
    ):
        raise Unusable("a backslash in it was read as an escape, so each backslash must be doubled")


def _is_backslash(control: str, word: str, sources: str) -> bool:
    if not word or control + word in sources:
        return False
    is_spelt_out = re.search(rf"\\{_ESCAPES[control]}{word}\b", sources)
    is_usual = control in sources or control == "\n" or (control == "\t" and "\\" not in sources)
    return bool(is_spelt_out) or not is_usual


def split_thinking(text: str, request: Request) -> tuple[str, str, bool]:
    """Return the thinking, the answer, and whether the thinking was left unfinished."""
    closings, block = list(_CLOSING.finditer(text)), _LEADING_BLOCK.match(text)
    for end in (0, *(found.end() for found in (*closings[:20], block) if found)):
        if is_json_object(_FENCE.sub("", text[end:])):  # Tags inside its strings are quoted text.
            return text[:end], text[end:].strip(), False
    if any(field.must_close for field in request.fields):
        # Free text may hold any tag or phrase, so only thinking that shows where it begins is set aside.
        # A template may have put <think> at the end of the prompt.
        first = closings[0] if closings else None
        is_open = first and first[0] == "</think>" and "<think>" not in text[: first.start()]
        end = first.end() if first and (is_open or _OPENING.match(text)) else 0
        is_unfinished = bool(_OPENING.match(text, end))
    else:
        last = closings[-1] if closings else block  # Each model has its own name for that block.
        end = last.end() if last else 0
        is_unfinished = bool(_OPENING.match(text, end)) or (not end and "<think>" in text)
    if is_unfinished:
        return text, "", True
    return text[:end], trimmed(_AROUND_THE_ANSWER.sub("", text[end:])), False


def is_json_object(text: str) -> bool:
    try:
        return text.lstrip().startswith("{") and isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
