"""A rough guess at whether texts are English, for advice on the embedder."""

import re
from collections.abc import Iterable
from itertools import islice

_ENGLISH = frozenset(
    [
        "the",
        "and",
        "of",
        "to",
        "is",
        "it",
        "my",
        "for",
        "you",
        "that",
        "this",
        "with",
        "have",
        "not",
        "was",
        "are",
        "what",
        "how",
        "can",
        "why",
        "i",
    ]
)
_OTHERS = frozenset(
    [
        "der",
        "und",
        "ist",
        "nicht",
        "ich",
        "ein",
        "eine",
        "mein",
        "meine",
        "das",
        "le",
        "les",
        "et",
        "est",
        "une",
        "pas",
        "je",
        "des",
        "pour",
        "el",
        "los",
        "las",
        "que",
        "por",
        "una",
        "mi",
        "es",
        "con",
        "il",
        "che",
        "non",
        "sono",
        "não",
        "uma",
        "meu",
        "minha",
        "het",
        "een",
        "niet",
        "ik",
        "mijn",
        "och",
        "jag",
        "inte",
        "nie",
        "się",
        "jest",
        "bir",
        "ve",
        "yang",
        "dan",
    ]
)


def seems_not_english(texts: Iterable[str]) -> bool:
    sample = " ".join(text[:500] for text in islice(texts, 500)).casefold()
    letters = [character for character in sample if character.isalpha()]
    if sum(character > "\u024f" for character in letters) > len(letters) / 4:  # Not Latin.
        return True
    words = re.findall(r"\w+", sample)
    others = sum(word in _OTHERS for word in words)
    return others >= max(3, len(words) / 25) and others > sum(word in _ENGLISH for word in words) / 2
