"""Finds the label in a reply. It must be a label, or plainly state one. Nothing is ever guessed."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from mentee.example import NO_TAGS, LabelValue, checked_label, label_key
from mentee.models.replies import Unusable, json_objects
from mentee.util.text import INVISIBLE_BREAK, excerpt

_ANSWER_KEYS = ("answer", "label", "correct_answer")
_MAX_PROSE_CHARACTERS = 20_000
_DECORATION = " \t\r\n.!\"'`*“”‘’。"
_STATED = re.compile(
    r"""(?:^|[{,])[ \t>#*"'`-]{0,20}(?:final[ _]|correct[ _])?(?:answer|label)[ *"'`]{0,5}[:=]\s*(.+)$""",
    re.I | re.M,
)
_NEXT_KEY = re.compile(r"""[,;]\s*["']?\w+["']?\s*:""")
_SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|(?<=。)|\n+|,? (?:because|since) ")
# All that a plain statement may hold beside its label. Any other word might deny it, in any language.
_AFFIRMING = re.compile(
    r"""\b(?:i|it|this|that)(?:['’][sd])?\b
    |\b(?:an?|the|my|is|be|would|should|say|think|give|rate|choose|pick|classify|classified|labelled|labeled
        |final|correct|best|right|answer|label|category|class|score|rating|option|stars?|input|text|message
        |about|as|of|in|to|under|belongs|falls|looks|like|seems|clear|clearly|most|likely|case|written
        |so|therefore|antwort|réponse|respuesta|resposta|risposta|ответ)\b
    |</?answer>|\\boxed|答案|答え|回答|标签|类别|是|为|^\s*[-#>]+\s|!+\s*$|[\s.,:"'`*_()\[\]{}“”‘’「」。，：]""",
    re.I | re.X,
)


class Choices:
    """The answers that a question allows: names that the model reads, for values that the user gets."""

    def __init__(self, values: Mapping[str, LabelValue]) -> None:
        self.values = values

    def read(self, reply: str) -> LabelValue:
        stated = [found[key] for found in json_objects(reply) for key in _ANSWER_KEYS if key in found]
        if not (stated or self._exactly(reply)):
            lines = _STATED.findall(reply[:_MAX_PROSE_CHARACTERS])
            stated = [line if self._exactly(line) else _NEXT_KEY.split(line)[0] for line in lines]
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
        """The answer comes first, or last after a whole sentence. No other may be stated anywhere."""
        sentences = [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]
        affirmed = list(map(self._affirmed, sentences))
        may_be_last = len(sentences) > 1 and sentences[-2].rstrip().endswith((".", "。", "?"))
        is_stated = bool(affirmed) and (affirmed[0] or (may_be_last and affirmed[-1]))
        return set().union(*affirmed) if is_stated else set()

    def _affirmed(self, text: str) -> set[str]:
        """Longer names win, so `not spam` is not also `spam`."""
        names = self._exactly(text)
        if names or len(text) > _MAX_PROSE_CHARACTERS:
            return names

        def take(found: re.Match[str]) -> str:
            is_stray_letter = len(found[0]) == 1 and found[0].isalpha() and found[0] not in self.values
            if is_stray_letter:
                return found[0]
            names.update(self._exactly(found[0]))
            return "_"

        rest = self._mention.sub(take, text).replace("_", " . ")
        return set() if _AFFIRMING.sub("", rest) else names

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
