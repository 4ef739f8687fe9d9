"""Decides whether two questions ask the same thing.

Embeddings place questions of one form close together, whatever they name, so the words are compared too.
`benchmarks/corrections.py` measures both parts.
"""

import re
import unicodedata
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from mentee.models.base import Vectors

MIN_SIMILARITY = 0.6
"""It is low because the agent reads the documents too, and can set a correction aside."""

UNRELATED_QUESTIONS = (
    "How long should rice be boiled?",
    "Who painted the ceiling of the chapel?",
    "Why does my laptop lose its network connection?",
    "Which river forms the northern border?",
    "Is interest on a savings account taxed?",
    "When do swallows migrate?",
)
"""Each embedder has its own similarity for texts with nothing in common. These measure it."""

# Scripts without spaces are compared character by character.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+[+#]*")
_FUNCTION_WORD = re.compile(
    "a|about|an|and|any|are|as|at|be|by|can|could|d|did|do|does|for|from|had|has|have|how|i|if|in|is|it|ll|m"
    "|many|may|me|much|must|my|of|on|or|our|please|re|s|should|tell|that|the|there|this|to|us|ve|was|we|were"
    "|what|when|where|which|who|whom|why|will|with|would|you|your"
)
_NEGATION = re.compile(r"\b(?:not|never|cannot|without)\b|n['’]t\b")
_ANSWER_TYPES = re.compile(
    r"\b(?:(?P<time>when|(?:what|which) (?:year|month|date|day|time))"
    r"|(?P<place>where|(?:what|which) (?:city|town|country))"
    r"|(?P<person>whom?)|(?P<reason>why)|(?P<amount>how (?:many|much))|what|which|how)\b"
)


def baseline_similarity(unrelated: Vectors) -> float:
    """Return the mean cosine between the vectors of `UNRELATED_QUESTIONS`."""
    pairs = np.triu_indices(len(unrelated), k=1)
    return float(np.mean((unrelated @ unrelated.T)[pairs]))


def similarities(question: Vectors, others: Vectors, baseline: float) -> Vectors:
    """Return cosines, rescaled so that unrelated questions score about 0 with any embedder."""
    return np.asarray((others @ question - baseline) / max(1 - baseline, 1e-6), np.float32)


def names_in(question: str) -> set[str]:
    """Return its numbers and capitalised words, in small letters."""
    return _Wording.of(question).names


def words_agree(first: str, second: str) -> bool:
    """Return False if the words show that two similar questions ask different things."""
    left, right = _Wording.of(first), _Wording.of(second)
    if not (left.names <= set(right.words) and right.names <= set(left.words)):
        return False
    if left.is_negated != right.is_negated:
        return False
    if left.answer_type and right.answer_type and left.answer_type != right.answer_type:
        return False
    return not _may_swap_a_name(left, right)


@dataclass(frozen=True)
class _Wording:
    words: list[str]
    names: set[str]
    """Numbers, and words with a capital that do not begin a sentence."""
    shows_names: bool
    """False for a question in small letters only, or in a script without capitals."""
    is_negated: bool
    answer_type: str | None

    @classmethod
    def of(cls, question: str) -> "_Wording":
        text = unicodedata.normalize("NFKC", question)
        has_both_cases = text not in (text.lower(), text.upper())
        names = set()
        for match in _WORD.finditer(text):
            word = match[0]
            is_number = any(character.isdigit() for character in word)
            if is_number or (has_both_cases and _is_name(word, text[: match.start()][-20:])):
                names.add(word.casefold())
        folded = text.casefold()
        asked = _ANSWER_TYPES.search(folded)
        is_negated = _NEGATION.search(folded) is not None
        return cls(_WORD.findall(folded), names, has_both_cases, is_negated, asked and asked.lastgroup)

    @property
    def content(self) -> set[str]:
        return {word for word in self.words if not _FUNCTION_WORD.fullmatch(word)}


def _is_name(word: str, before: str) -> bool:
    if word == word.lower() or word == "I":
        return False
    begins_sentence = not before.strip() or before.rstrip().endswith((".", "?", "!", ":"))
    if begins_sentence:
        return word[1:] != word[1:].lower()
    # A lone capital is a name, as in "plan A".
    return len(word) == 1 or word.isupper() or not _FUNCTION_WORD.fullmatch(word.casefold())


def _may_swap_a_name(left: _Wording, right: _Wording) -> bool:
    """Where capitals cannot tell a name from a synonym, one form with other words is taken for two names."""
    only_left, only_right = left.content - right.content, right.content - left.content
    if not (only_left and only_right):
        return False
    start = _count_same(left.words, right.words)
    end = _count_same(left.words[::-1], right.words[::-1])
    shortest = min(len(left.words), len(right.words))
    has_one_form = 2 * (start + end) >= shortest or len(only_left) == len(only_right) == 1
    if not (left.shows_names or right.shows_names):
        return has_one_form
    return has_one_form and left.words[0] in only_left and right.words[0] in only_right


def _count_same(left: list[str], right: list[str]) -> int:
    """Return how many words two questions share before the first that differs."""
    pairs = zip(left, right, strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
