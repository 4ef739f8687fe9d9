"""Separates a reasoning model's thinking from its answer."""

import json
import re

_CLOSING = re.compile(r"</think(?:ing)?>|<\|channel\|>final<\|message\|>")
_OPENING = re.compile(r"\s*(<think(?:ing)?>|<\|channel\|>analysis)")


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
