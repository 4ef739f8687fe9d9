"""Small helpers for users' text."""

import json
import re
import unicodedata

import regex

from mentee.record import items_of

INVISIBLE_BREAK = "\u200b"
"""Put into users' text where it would otherwise read as a control token."""

MAX_CHARACTERS_READ = 200_000
"""Of a longer input, only this much is embedded or searched for excerpts."""

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""The characters of the scripts that are written without spaces, as ranges for a pattern."""

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def storable(text: str) -> str:
    """Replace NULs and halves of surrogate pairs, which JSON can carry and databases cannot."""
    return _UNSTORABLE.sub("\ufffd", text)


def trimmed(text: str) -> str:
    """Strip the white space around a text. The first of several lines keeps its indentation."""
    stripped = text.strip()
    return text[: text.index(stripped)].rpartition("\n")[2] + stripped if "\n" in stripped else stripped


def words_of(text: str) -> list[str]:
    """Split a text into words and marks. In a script without spaces, each character counts as a word."""
    return list(regex.findall(rf"[{UNSPACED}]|[\w--[{UNSPACED}]]+|\S", text, regex.V1))


def printable(text: str) -> str:
    """Replace the characters that a terminal would obey."""
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def excerpt(text: object, width: int = 60) -> str:
    """Return the start of a text, some tags or a record, on one line for a person."""
    if isinstance(text, dict):
        text = ", ".join(f"{name}: {_field_in_words(value)}" for name, value in text.items())
    elif isinstance(text, tuple):
        text = " | ".join(map(str, text)) or "(none)"
    line = " ".join(str(text)[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def _field_in_words(value: object) -> str:
    words = (
        one if isinstance(one, str) else json.dumps(one, ensure_ascii=False, default=str)
        for one in items_of(value)
    )
    return " | ".join(words) or "(none)"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def json_line(value: object) -> str:
    """Write JSON that is readable in any script, without the characters that some take for line breaks."""
    text = json.dumps(value, ensure_ascii=False)
    if text.isascii():
        return text
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)


def question_key(question: str) -> str:
    """Return a key that ignores a question's case, spacing and last punctuation."""
    return " ".join(unicodedata.normalize("NFKC", question).casefold().split()).rstrip("?.!。 ")


def name_key(name: str) -> str:
    """Return a key by which column names match whatever their case and spacing."""
    return "_".join(name.casefold().replace("-", " ").replace("_", " ").split())


def stems_of(text: str) -> set[str]:
    """Return a text's words without the commonest English words and endings."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = set(re.findall(r"\w{3,}", text.casefold().replace("_", " "))) - ENGLISH_STOP_WORDS
    return {re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word) for word in words}
