"""Tells a misspelt label from a new one."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from operator import eq

from mentee.example import LabelValue, Tag, label_key

# Numbers and lone letters tell labels such as "tier 2" and "type B" apart, as do the signs of Chinese.
_MARKS = re.compile(r"\d+|(?<![^\W_])[^\W\d_](?![^\W_])|[+#<>=\u2e80-\U0010ffff]")
_WORD = re.compile(r"[^\W_]+")
_SHORTEST_TO_SLIP = 4
_TIMES_AS_COMMON = 3
_MAX_CHECKED = 100


def resembled(value: LabelValue, known: Iterable[Tag]) -> Tag | None:
    """Return the known label that a typed one most looks like, if any does."""
    key = label_key(value)
    keys = {label_key(one): one for one in known if not _is_contrast(key, label_key(one))}
    slips = (other for other in keys if _is_slip(key, other))
    alike = (other for other in difflib.get_close_matches(key, keys) if _has_alike_words(key, other))
    return next((keys[other] for other in (*slips, *alike)), None)


def near_misses(given: Counter[Tag], known: Iterable[Tag], is_typed: bool) -> Iterator[tuple[Tag, Tag]]:
    """Yield each new label that seems misspelt, with the one that was meant.

    Files often bring similar names, so there it takes a slip of one letter, from a known label or from a new
    one that is much commoner.
    """
    known = dict.fromkeys(known)
    new = {value: count for value, count in given.items() if value not in known}
    keys = {one: label_key(one) for one in (*known, *new)}
    for value in sorted(new, key=new.__getitem__)[:_MAX_CHECKED]:
        others = (*known, *(other for other in new if new[other] >= _TIMES_AS_COMMON * new[value]))
        slips = (one for one in others if _is_slip(keys[value], keys[one]))
        meant = next((one for one in slips if not _is_contrast(keys[value], keys[one])), None)
        if meant is None and is_typed:
            meant = resembled(value, known)
        if meant is not None:
            yield value, meant


def _is_contrast(first: str, second: str) -> bool:
    """Whether they differ as two labels of one task do: by a number, a lone letter or a prefix like un-."""
    short, long = sorted((first, second), key=len)
    is_prefixed = long.endswith(short) and (len(long) > len(short) + 1 or long.startswith("a" + short))
    return is_prefixed or _MARKS.findall(first) != _MARKS.findall(second)


def _has_alike_words(first: str, second: str) -> bool:
    """Shared words do not count, or `volume_up` would look like `volume_down`."""
    sides = [_WORD.findall(key) for key in (first, second)]
    a, b = ("".join(word for word in own if word not in other) for own, other in (sides, sides[::-1]))
    cutoff = 0.66 if len(a) <= 5 else 0.8  # One wrong letter is a large share of a short word.
    return difflib.SequenceMatcher(None, a, b).ratio() >= cutoff


def _is_slip(first: str, second: str) -> bool:
    """Whether one letter after the first is missing, wrong, or swapped with the next."""
    if abs(len(first) - len(second)) > 1 or max(len(first), len(second)) < _SHORTEST_TO_SLIP:
        return False
    same = sum(1 for _ in takewhile(bool, map(eq, first, second)))
    a, b = first[same:], second[same:]
    return same > 0 and a != b and (a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:])
