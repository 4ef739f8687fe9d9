"""Chooses the sentences of a long text that a prompt has room for."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from mentee.models.request import estimate_tokens
from mentee.util.passages import sentences_of
from mentee.util.text import MAX_CHARACTERS_READ, stems_of

GAP = "[...]"

_LONGEST_SENTENCE = 400
# How much more a word counts if the task or the lesson's own reasons use it, and if a few other texts do.
_OF_THE_TOPIC, _SHARED = 4.0, 2.0
_AT_AN_END = 1.5


def excerpts(text: str, tokens: int, topic: str, others: Sequence[str] = ()) -> str:
    """The most telling sentences, in their order. `others` are texts of the same sort.

    A sentence tells much if its words are in the `topic`, or are nowhere else in the text. One that most of
    the other texts have too is boilerplate.
    """
    if estimate_tokens(text) <= tokens:
        return text
    sentences = list(_sentences(text))
    scores = _scores(_sentences(text), stems_of(topic), [_sentences(other) for other in others])
    chosen: set[int] = set()
    room = tokens
    for i in sorted(range(len(sentences)), key=lambda i: -scores[i]):
        size = estimate_tokens(f"{sentences[i]} {GAP} ")
        if size <= room or not chosen:
            chosen.add(i)
            room -= size
    parts = [sentence if i in chosen else GAP for i, sentence in enumerate(sentences)]
    kept = (part for i, part in enumerate(parts) if i in chosen or i == 0 or i - 1 in chosen)
    return " ".join(kept)


@lru_cache(maxsize=64)
def _sentences(text: str) -> dict[str, int]:
    """Each distinct sentence, with the number of times that it stands."""
    return Counter(sentences_of(text[:MAX_CHARACTERS_READ], _LONGEST_SENTENCE))


def _scores(sentences: dict[str, int], topic: set[str], others: Sequence[dict[str, int]]) -> list[float]:
    stems = [stems_of(sentence) for sentence in sentences]
    frequency: Counter[str] = Counter()
    for own, times in zip(stems, sentences.values(), strict=True):
        frequency.update(dict.fromkeys(own, times))
    elsewhere = Counter(stem for other in others for stem in stems_of(" ".join(other)))

    def weight(stem: str) -> float:
        boost = _OF_THE_TOPIC if stem in topic else _SHARED if 0 < elsewhere[stem] < len(others) else 1.0
        return boost / math.sqrt(frequency[stem])

    scores = []
    for i, (sentence, own) in enumerate(zip(sentences, stems, strict=True)):
        score = sum(map(weight, sorted(own))) / (len(own) + 2) / sentences[sentence]
        score /= 1 + 4 * sum(sentence in other for other in others) / max(len(others), 1)
        scores.append(score * (_AT_AN_END if i < 3 or i >= len(sentences) - 2 else 1))
    return scores
