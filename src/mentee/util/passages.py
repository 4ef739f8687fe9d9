"""Splits a long text into sentences, and packs those into passages."""

import re
import textwrap
from collections.abc import Iterator

_BOUNDARY = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\s*\n\s*")


def sentences_of(text: str, max_length: int) -> Iterator[str]:
    """One that is longer than `max_length` is cut between words."""
    for sentence in _BOUNDARY.split(text):
        if len(sentence) > max_length:
            yield from textwrap.wrap(sentence, max_length, break_on_hyphens=False)
        elif sentence.strip():
            yield sentence.strip()


def passages_of(text: str, max_length: int) -> list[str]:
    """A sentence that the text repeats is kept only where it first stands."""
    passages = [""]
    for sentence in dict.fromkeys(sentences_of(text, max_length)):
        if len(passages[-1]) + len(sentence) >= max_length:
            passages.append("")
        passages[-1] += f"{sentence} "
    return [passage.strip() for passage in passages if passage] or [text[:max_length]]
