"""Finds where a text that was copied from an input stands in it."""

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mentee.example import Input

_MIN_SIMILARITY = 0.8
_MAX_WORDS_TO_COMPARE = 2000


class Span(NamedTuple):
    text: str
    start: int
    end: int
    source: str | None
    """The input's field that it is in, if the input has any."""

    def overlaps(self, other: "Span") -> bool:
        return self.source == other.source and self.start < other.end and other.start < self.end


def find_span(text: str, input: Input) -> Span | None:
    """As a whole word if it can, and in any case and spacing if it must."""
    loosely = r"\s+".join(map(re.escape, text.split()))
    patterns = (rf"(?<!\w){re.escape(text)}(?!\w)", rf"(?i)(?<!\w){loosely}(?!\w)", f"(?i){loosely}")
    for pattern in patterns if loosely else ():
        for source, whole in _texts_of(input):
            found = re.search(pattern, whole)
            if found and not _splits_a_word(found):
                return Span(found[0], found.start(), found.end(), source)
    return None


def nearest_span(text: str, input: Input) -> Span | None:
    """A model may correct a spelling as it copies. Any greater difference is an invention."""
    exact = find_span(text, input) or find_span(text.strip(" .,;:\"'"), input)
    if exact or any(map(str.isdigit, text)):  # A number that is nearly the same is another number.
        return exact
    size = len(text.split())
    candidates: dict[str, Span] = {}
    for source, whole in _texts_of(input):
        words = list(re.finditer(r"\w(?:\S*\w)?", whole))[:_MAX_WORDS_TO_COMPARE]
        for first, last in zip(words, words[max(size - 1, 0) :], strict=False):
            span = Span(whole[first.start() : last.end()], first.start(), last.end(), source)
            candidates.setdefault(span.text.casefold(), span)
    close = difflib.get_close_matches(text.casefold(), candidates, 1, _MIN_SIMILARITY)
    return candidates[close[0]] if close else None


def is_claimed(span: Span, claimed: Sequence[Span], input: Input) -> bool:
    """Whether every place that holds its text is taken. "4 out of 4" holds "4" twice."""
    places = (
        Span(span.text, *found.span(), source)
        for source, whole in _texts_of(input)
        for found in re.finditer(re.escape(span.text), whole)
        if not _splits_a_word(found)
    )
    return all(any(map(place.overlaps, claimed)) for place in places)


def _splits_a_word(found: re.Match[str]) -> bool:
    """Scripts that are written without spaces have no edges of words to keep to."""
    edges = (found.string[max(at - 1, 0) : at + 1] for at in found.span())
    return any(re.fullmatch(r"[^\W\d]{2}|\d{2}", edge) and max(edge) < "\u0e00" for edge in edges)


def _texts_of(input: Input) -> Iterator[tuple[str | None, str]]:
    yield from [(None, input)] if isinstance(input, str) else input.items()
