"""Finds where a text that was copied from an input stands in it."""

import difflib
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, islice, product
from typing import NamedTuple

import regex

from mentee.example import Input

_MIN_SIMILARITY = 0.8
_MAX_WORDS_TO_COMPARE = 2000
_MAX_PLACES = 100
_TYPOGRAPHY = {r"[‘’‚‛ʼ′`´]": "'", r"[“”„‟«»″]": '"', r"[\p{Pd}\u2212]": "-", r"[\p{Cf}\u0300-\u036f]": ""}
# Scripts that are written without spaces, or with endings joined on, have no edges of words to keep to.
_LETTER = r"[[\p{L}\p{M}]--[\u0e00-\U0010ffff]]"
_INSIDE = regex.compile(
    rf"(?<={_LETTER})(?={_LETTER})|(?<=\d)(?=\.?\d|,\d{{3}}(?!\d))|(?<=\d\.)(?=\d)|(?<=\d,)(?=\d{{3}}(?!\d))",
    regex.V1,
)
_JOINED_BEFORE, _JOINED_AFTER = regex.compile(r"(?<=\w[^\w\s]?)"), regex.compile(r"[^\w\s]?\w")


class Span(NamedTuple):
    text: str
    start: int
    end: int
    source: str | None
    """The input's field that it is in, if the input has any."""

    def overlaps(self, other: "Span") -> bool:
        return self.source == other.source and self.start < other.end and other.start < self.end


def find_span(text: str, input: Input) -> Span | None:
    return next(_spans(text, input), None)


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


def separate_spans(texts: Sequence[str], input: Input) -> list[Span | None]:
    """Give each text a place of its own, in turn. "4 out of 4" has room for "4" twice.

    A place inside another of the texts is taken last, so "York" leaves "New York" whole.
    """
    places = {text: list(islice(_spans(text, input), _MAX_PLACES + len(texts))) for text in set(texts)}
    for text, own in places.items():
        around = [span for other in places if other != text and text in other for span in places[other]]
        own[:] = sorted(own, key=lambda span: any(map(span.overlaps, around)))
    taken: list[Span | None] = []
    for text in texts:
        free = (span for span in places[text] if not any(map(span.overlaps, filter(None, taken))))
        taken.append(next(free, None))
        if taken[-1]:
            places[text].remove(taken[-1])
    return taken


def _spans(text: str, input: Input) -> Iterator[Span]:
    """Yield each place, the likeliest first: on its own before joined to more, and as written before not."""
    seen = set()
    for is_joined, search, (source, whole) in product((False, True), (_exactly, _loosely), _texts_of(input)):
        for start, end in search(text, whole) if text.strip() else ():
            span = Span(whole[start:end], start, end, source)
            is_inside = _INSIDE.match(whole, start) or _INSIDE.match(whole, end)
            touches = _JOINED_BEFORE.match(whole, start) or _JOINED_AFTER.match(whole, end)
            if not is_inside and bool(touches) == is_joined and span not in seen:
                seen.add(span)
                yield span


def _exactly(text: str, whole: str) -> Iterator[tuple[int, int]]:
    return (found.span() for found in re.finditer(re.escape(text), whole))


def _loosely(text: str, whole: str) -> Iterator[tuple[int, int]]:
    """In any case, spacing and typography, and with or without accents."""
    pattern = r"\s+".join(map(re.escape, "".join(map(_folded, text)).split()))
    folded = list(map(_folded, whole))
    offsets = [0, *accumulate(map(len, folded))]
    for found in re.finditer(pattern, "".join(folded)) if pattern else ():
        last = bisect_left(offsets, found.end())  # An accent may follow as a character of its own.
        yield bisect_right(offsets, found.start()) - 1, bisect_right(offsets, offsets[last]) - 1


@cache
def _folded(character: str) -> str:
    folded = character if character in "´″" else unicodedata.normalize("NFKD", character).casefold()
    for forms, plain in _TYPOGRAPHY.items():
        folded = regex.sub(forms, plain, folded)
    return folded


def _texts_of(input: Input) -> Iterator[tuple[str | None, str]]:
    yield from [(None, input)] if isinstance(input, str) else input.items()
