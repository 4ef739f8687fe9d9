"""Finds the label in a reply, however the model wrapped it. Nothing is ever guessed."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from mentee.example import NO_TAGS, LabelValue, checked_label, label_key
from mentee.models.replies import Unusable, json_objects
from mentee.util.text import INVISIBLE_BREAK, excerpt

_ANSWER_KEYS = ("answer", "label", "correct_answer")
_MAX_PROSE_CHARACTERS = 20_000
_STATED = re.compile(r"^\W*(?:final |correct )?(?:answer|label)\W*[:=](.+)$", re.I | re.M)
_NEGATION = re.compile(
    r"(?:\bnot|n't|\bnon|\bnever|\bneither|\bno)\W+(?:(?:an?|the|really|very|be)\W+)?$", re.I
)
_DECORATION = " \t\r\n.!\"'`*“”‘’。"


class Choices:
    """The answers that a question allows: names that the model reads, for values that the user gets."""

    def __init__(self, values: Mapping[str, LabelValue]) -> None:
        self.values = values

    def read(self, reply: str) -> LabelValue:
        stated = [found[key] for found in json_objects(reply) for key in _ANSWER_KEYS if key in found]
        if not stated:
            stated = [line for line in _STATED.findall(reply[:_MAX_PROSE_CHARACTERS]) if self._exactly(line)]
        return self._only({name for value in stated or [reply] for name in self._names_in(value)}, reply)

    def read_value(self, value: Any) -> LabelValue:
        return self._only(self._names_in(value), str(value))

    def _only(self, names: set[str], reply: str) -> LabelValue:
        if len(names) == 1:
            return self.values[names.pop()]
        if names:
            raise Unusable(f"it gives more than one answer ({excerpt(', '.join(sorted(names)), 100)})")
        raise Unusable(
            f"'{excerpt(reply)}' is none of the allowed answers" if reply.strip() else "it is empty"
        )

    def _names_in(self, value: Any) -> set[str]:
        if isinstance(value, list):
            return {name for item in value if not isinstance(item, list) for name in self._names_in(item)}
        if not isinstance(value, str | int | float):
            return set()
        text = value.replace(INVISIBLE_BREAK, "") if isinstance(value, str) else label_key(value)
        return self._exactly(text) or self._mentioned(text[:_MAX_PROSE_CHARACTERS])

    def _exactly(self, text: str) -> set[str]:
        for candidate in (text, text.strip(), text.strip(_DECORATION)):
            if candidate in self.values:
                return {candidate}
        bare = re.sub(r"(?<=\d)\.0+$", "", text.strip(_DECORATION))
        return self._by_loose_key.get(_loose(text)) or self._by_loose_key.get(_loose(bare), set())

    def _mentioned(self, text: str) -> set[str]:
        """Longer names win, so `not spam` is not also `spam`. A name that is denied is no answer."""
        names: set[str] = set()
        for found in self._mention.finditer(text):
            named = self._exactly(found[0])
            is_stray_letter = len(found[0]) == 1 and found[0].isalpha() and found[0] not in self.values
            if not is_stray_letter and not _NEGATION.search(text[max(found.start() - 20, 0) : found.start()]):
                names |= named
        return names

    @cached_property
    def _by_loose_key(self) -> dict[str, set[str]]:
        keys: dict[str, set[str]] = {}
        for name in self.values:
            keys.setdefault(_loose(name), set()).add(name)
        return keys

    @cached_property
    def _mention(self) -> re.Pattern[str]:
        names = sorted(self.values, key=len, reverse=True)
        spelt = "|".join(r"[\s_-]+".join(map(re.escape, _loose(name, fold=False).split())) for name in names)
        return re.compile(rf"(?<![A-Za-z0-9_-])(?<!\d[.,/])(?:{spelt})(?![A-Za-z0-9_]|[.,]\d|'[a-z])", re.I)


class TagChoices(Choices):
    """Reads any number of the answers. One that is not allowed makes the reply unusable."""

    def read(self, reply: str) -> LabelValue:
        stated = [
            found[key] for found in json_objects(reply) for key in (*_ANSWER_KEYS, "tags") if key in found
        ]
        if stated:
            return self.read_value(stated[0])
        return self.read_value(
            re.sub(r"^\W*(?:tags|answer)\W*:", "", reply[:_MAX_PROSE_CHARACTERS], flags=re.I)
        )

    def read_value(self, value: Any) -> LabelValue:
        if isinstance(value, str) and not self._exactly(value):
            if not value.strip():
                raise Unusable("it is empty")
            parts = re.split(r"\|" if "|" in value else r"[,;\n]", value.strip().strip("[]"))
            value = [part for part in parts if part.strip() and part.strip() != NO_TAGS]
        items = value if isinstance(value, list) else [value]
        return checked_label([Choices.read_value(self, item) for item in items if item != NO_TAGS])


def _loose(text: str, fold: bool = True) -> str:
    spaced = re.sub(r"(?<=[^\W_])[_-](?=[^\W_])", " ", text)
    return label_key(spaced) if fold else spaced
