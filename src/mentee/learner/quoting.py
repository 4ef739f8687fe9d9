"""Keeps the names, numbers and wording of lessons out of what a model writes about the whole task."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from mentee.memory.records import Lesson
from mentee.task import Task
from mentee.util.passages import sentences_of

_WORDS_IN_A_QUOTATION = 6
_RECURRING = 4
# Scripts that are written without spaces have no words to count.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W{_UNSPACED}]+(?:[.,@-](?=\w*[\d.])\w+)*")
_ILLUSTRATION = re.compile(r"\s*\([^()]*\)|,?\s+(?:such as|like|e\.g\.|for example|as in)[ ,].*?(?=\.?$)")


class Quotations:
    """Finds what a text quotes from lessons: their names, their numbers and runs of their words.

    What the instruction and the labels say is no quotation, nor what a teacher's notes keep saying.
    """

    def __init__(self, task: Task, sources: Sequence[Lesson]) -> None:
        noted = Counter(word for lesson in sources for word in set(_folded(lesson.note or "")))
        own = [task.instruction or "", *(f"{label.name} {label.description or ''}" for label in task.labels)]
        own_words = _folded(" ".join([*own, " ".join(own).replace("_", " ")]))
        texts = [text for lesson in sources for text in _texts_of(lesson)]
        # A word that some lesson writes in small letters is no name.
        ordinary = {
            word for text in texts for word in _WORD.findall(text) if word.isalpha() and word.islower()
        }
        self._identifiers = {word for text in texts for word in _names_and_numbers(text)}
        self._identifiers -= {*ordinary, *own_words, *(word for word in noted if noted[word] >= _RECURRING)}
        self._runs = {run for text in texts for run in _runs(_folded(text))} - set(_runs(own_words))

    def are_in(self, text: str) -> bool:
        words = _folded(text)
        return not (self._identifiers.isdisjoint(words) and self._runs.isdisjoint(_runs(words)))

    def removed_from(self, text: str) -> str | None:
        """The text without the illustrations that quote a lesson. None if it still quotes one."""
        if not self.are_in(text):
            return text
        shorter = _ILLUSTRATION.sub(lambda found: "" if self.are_in(found[0]) else found[0], text)
        return None if self.are_in(shorter) else shorter


def _texts_of(lesson: Lesson) -> list[str]:
    fields = [lesson.input] if isinstance(lesson.input, str) else lesson.input.values()
    return [*fields, *(lesson.options or ())]


def _names_and_numbers(text: str) -> Iterator[str]:
    for part in sentences_of(text, keeps_names=True):
        words = _WORD.findall(part)
        for position, word in enumerate(words):
            # A sentence's first word has a capital anyway, so it counts only before another such word.
            neighbour = words[1] if position == 0 and len(words) > 1 else word
            is_name = _is_capitalised(word) and _is_capitalised(neighbour) and len(words) > 1
            is_number = len(word) > 1 and any(map(str.isdigit, word))
            if is_name or is_number or "@" in word:
                yield word.casefold()


def _is_capitalised(word: str) -> bool:
    """Whether it is written like a name. Words all in capitals are mostly abbreviations or shouting."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return word[0].isupper() and not word.isupper() and word.casefold() not in ENGLISH_STOP_WORDS


def _folded(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _runs(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    size = _WORDS_IN_A_QUOTATION
    return (tuple(words[start : start + size]) for start in range(len(words) - size + 1))
