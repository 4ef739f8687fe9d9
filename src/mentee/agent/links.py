"""Chooses among a search's best passages by following names, as a reader follows links.

The second fact that a question needs seldom resembles it, but is named in the passage with the first.
"""

import html
import re
from collections.abc import Sequence

from mentee.memory.search.passages import Passage

CANDIDATES = 10

_FOLLOWED = 2


def follow_links(query: str, ranked: Sequence[Passage], count: int) -> list[Passage]:
    """Passages whose title is in the query, or in one of the first chosen, move ahead of the rest."""
    chosen: list[Passage] = []
    waiting = list(ranked)

    def times_named(passage: Passage) -> int:
        name = _name(passage)
        if not name.strip() or any(name in _name(earlier) for earlier in chosen):
            return 0
        is_in_query = name in _words(query)
        is_linked = any(name in _words(earlier.text) for earlier in chosen[:_FOLLOWED])
        return [is_in_query, is_linked].count(True)

    while waiting and len(chosen) < count:
        best = max(waiting, key=times_named)
        chosen.append(best)
        waiting.remove(best)
    return chosen


def _name(passage: Passage) -> str:
    return _words(re.sub(r"\([^()]*\)$", "", passage.title))


def _words(text: str) -> str:
    return " " + " ".join(re.findall(r"\w+", html.unescape(text).casefold())) + " "
