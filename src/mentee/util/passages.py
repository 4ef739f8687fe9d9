"""Splits a long text into sentences, and packs those into passages."""

import re
import sys
import textwrap
from collections.abc import Iterator

_BREAK = r"(?<=[。！？])|\s*\n\s*"
_BOUNDARY = re.compile(rf"(?<=[.!?])\s+|{_BREAK}")
_OUTSIDE_NAMES = re.compile(
    rf"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St)\.)(?<!\bMrs\.)\s++(?![a-z0-9])|{_BREAK}"
)


def sentences_of(text: str, max_length: int = sys.maxsize, *, keeps_names: bool = False) -> Iterator[str]:
    """Yield the sentences and lines of a text. One that is longer than `max_length` is cut between words.

    With `keeps_names`, the full stops in "Dr. Wu", "J. K. Rowling" and "No. 5" end no sentence.
    """
    for sentence in (_OUTSIDE_NAMES if keeps_names else _BOUNDARY).split(text):
        if len(sentence) > max_length:
            yield from textwrap.wrap(sentence, max_length, break_on_hyphens=False)
        elif sentence.strip():
            yield sentence.strip()


def passages_of(text: str, max_length: int) -> list[str]:
    """Pack a text's sentences into passages. One that is repeated is kept only where it first stands."""
    passages = [""]
    for sentence in dict.fromkeys(sentences_of(text, max_length)):
        if len(passages[-1]) + len(sentence) >= max_length:
            passages.append("")
        passages[-1] += f"{sentence} "
    return [passage.strip() for passage in passages if passage] or [text[:max_length]]
