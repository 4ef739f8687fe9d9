"""Chooses among a search's best passages by following names, as a reader follows links.

The second fact that a question needs is seldom like the question: it is named in the passage with the first.
"""

import html
import re
from collections.abc import Sequence

from mentee.memory.search.passages import Passage

CANDIDATES = 10

_FOLLOWED = 2


def follow_links(query: str, ranked: Sequence[Passage], count: int) -> list[Passage]:
    """Those whose title is in the query, or in one of the first that were chosen, move ahead of the rest."""
    chosen: list[Passage] = []
    waiting = list(ranked)

    def times_named(passage: Passage) -> int:
        name = _name(passage)
        if not name.strip() or any(name in _name(one) for one in chosen):
            return 0
        return (name in _words(query)) + any(name in _words(one.text) for one in chosen[:_FOLLOWED])

    while waiting and len(chosen) < count:
        chosen.append(best := max(waiting, key=times_named))
        waiting.remove(best)
    return chosen


def _name(passage: Passage) -> str:
    return _words(re.sub(r"\([^()]*\)$", "", passage.title))


def _words(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+", html.unescape(text).casefold())) + " "
