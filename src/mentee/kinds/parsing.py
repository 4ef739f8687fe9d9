"""Finds the label in a reply. It must be a label, or plainly state one. Nothing is ever guessed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from mentee.example import NO_TAGS, LabelValue, checked_label, label_key
from mentee.models.replies import Unusable, json_objects
from mentee.util.passages import sentences_of
from mentee.util.text import INVISIBLE_BREAK, excerpt

_ANSWER_KEYS = ("answer", "label", "correct_answer")
_MAX_PROSE_CHARACTERS = 20_000
_DECORATION = " \t\r\n.!\"'`*“”‘’。"
_OTHER_KEYS = (
    "category",
    "class",
    "classification",
    "intent",
    "sentiment",
    "emotion",
    "topic",
    "score",
    "rating",
)
_STATED = re.compile(
    r"""(?:^[ \t>#*{-]{0,20}|[{,]\s{0,20}(?=["']))["'`]?(?:final[ _]|correct[ _])?(?:answer|label)"""
    r"""[ *"'`]{0,5}[:=][*\s]*(.+)$""",
    re.I | re.M,
)
_EXPLANATION = re.compile(r"""[,;]\s*["']?\w+["']?\s*:|(?<=[.!])\s+|。| \((?=\w+ \w)""")
_AFTER_THE_FIRST_LINE = re.compile(r"\n|,? (?:because|since) ")
# All that a plain statement may hold before its label, and after it. Any other word might deny it.
_LEAD_IN = re.compile(
    rf"""\b(?:i|it|this|that)(?:['’][sd])?\b|\b(?:falls|belongs)\ under\b|\b(?:{"|".join(_OTHER_KEYS)})\b
    |\b(?:an?|the|my|is|be|would|should|say|think|give|rate|choose|pick|classify|classified|labelled|labeled
        |final|correct|best|right|answer|label|option|input|text|message|sure|yes|based|on|so|therefore
        |about|as|of|in|to|belongs|looks|like|seems|clear|clearly|most|likely|case|written
        |antwort|réponse|respuesta|resposta|risposta|ответ)\b
    |<(?:answer|label)>|\\boxed|答案|答え|回答|标签|类别|是|为|^\s*[-#]+\s|[\s,:"'`*_(\[{{“‘「，：]""",
    re.I | re.X,
)
_ENDING = re.compile(r"""(?: stars?|, I think|</(?:answer|label)>|[\s.,!"'`*_)\]}”’」。])*+""", re.I)


class Choices:
    """The answers that a question allows: names that the model reads, for values that the user gets."""

    def __init__(self, values: Mapping[str, LabelValue]) -> None:
        self.values = values

    def read(self, reply: str) -> LabelValue:
        objects = list(json_objects(reply))
        stated = [found[key] for found in objects for key in _ANSWER_KEYS if key in found]
        stated = stated or [found[key] for found in objects for key in _OTHER_KEYS if key in found]
        if not (stated or self._exactly(reply)):
            lines = _STATED.findall(reply[:_MAX_PROSE_CHARACTERS])
            stated = [line if self._affirmed(line) else _EXPLANATION.split(line)[0] for line in lines]
        return self._only(stated or [reply], reply)

    def read_value(self, value: Any) -> LabelValue:
        return self._only([value], str(value))

    def _only(self, values: Sequence[Any], reply: str) -> LabelValue:
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        found = list(map(self._names_in, items))
        names = set().union(*found)
        if len(names) > 1:
            raise Unusable(f"it gives more than one answer ({excerpt(', '.join(sorted(names)), 100)})")
        if not (names and found[-1]):
            raise Unusable(
                f"'{excerpt(reply)}' is none of the allowed answers" if reply.strip() else "it is empty"
            )
        return self.values[names.pop()]

    def _names_in(self, value: Any) -> set[str]:
        if not isinstance(value, str | int | float):
            return set()
        text = value.replace(INVISIBLE_BREAK, "") if isinstance(value, str) else label_key(value)
        return self._affirmed(text) or self._beside_an_explanation(text[:_MAX_PROSE_CHARACTERS].strip())

    def _beside_an_explanation(self, text: str) -> set[str]:
        """Find the labels in a reply that opens with a bare label, or ends with a statement of one."""
        first = self._exactly(_AFTER_THE_FIRST_LINE.split(text)[0])
        if first:
            return first.union(*(self._exactly(found[0]) for found in self._mentions(text)))
        sentences = list(sentences_of(text))
        follows_a_sentence = len(sentences) > 1 and sentences[-2].endswith((".", "。", "?", "!"))
        if not (follows_a_sentence and self._affirmed(sentences[-1])):
            return set()
        return set().union(*map(self._affirmed, sentences))

    def _affirmed(self, text: str) -> set[str]:
        """The label that ends a plain statement."""
        names = self._exactly(text)
        if names or len(text) > _MAX_PROSE_CHARACTERS:
            return names
        found = next(self._mentions(text), None)
        if found and _ENDING.fullmatch(text, found.end()) and not _LEAD_IN.sub("", text[: found.start()]):
            return self._exactly(found[0])
        return set()

    def _mentions(self, text: str) -> Iterator[re.Match[str]]:
        """Yield each place that names a label. Longer names win, so `not spam` is not also `spam`."""
        for found in self._mention.finditer(text):
            is_stray_letter = len(found[0]) == 1 and found[0].isalpha() and found[0] not in self.values
            if not is_stray_letter:
                yield found

    def _exactly(self, text: str) -> set[str]:
        for candidate in (text, text.strip(), text.strip(_DECORATION)):
            if candidate in self.values:
                return {candidate}
        bare = re.sub(r"(?<=\d)\.0+$", "", text.strip(_DECORATION))
        return set(self._by_loose_key.get(_loose(text)) or self._by_loose_key.get(_loose(bare)) or ())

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
