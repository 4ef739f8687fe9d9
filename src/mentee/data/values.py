"""Reads numbers, dates and booleans as people write them in cells."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from mentee.example import LabelValue, label_text

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = frozenset({"", "-", "–", "?", "na", "n/a", "nan", "none", "null", *_SPREADSHEET_ERRORS})

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_UNIT = re.compile(r"^[A-Z]{3}\b\s*|\s*(?:\b[A-Z]{3}|kr\.?|zł|%)$")
_GROUPING = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b)")
_MONTH = r"[A-Za-z]{3,9}\.?"
_DATE = re.compile(
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?|\d\d?\w*[ -]{_MONTH},?[ -]\d{{4}}"
    rf"|{_MONTH} \d\d?\w*,? \d{{4}})(?:[T ]\d\d?:\d\d.{{0,20}})?"
)


_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[,.'’\s])\d{3}(?:(?P=mark)\d{3})*(?:(?!(?P=mark))[.,]\d+)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")


def is_missing(text: str) -> bool:
    return text.strip().casefold() in MISSING


def boolean_in(text: str) -> bool | None:
    return _BOOLEANS.get(text.strip().casefold())


def numbers_in(texts: Iterable[str]) -> dict[str, float]:
    """The number of each text that is one. A currency, a percent sign and grouping marks are dropped.

    They are read together, because only the others tell whether 1.234 is one or a thousand.
    """
    bare = {text: _bare(text) for text in set(texts)}
    readable: list[LabelValue] = [digits for digits in set(bare.values()) if parse_numbers([digits])]
    numbers = parse_numbers(readable) or {}
    return {text: numbers[digits] for text, digits in bare.items() if digits in numbers}


def dates_in(texts: Iterable[str]) -> dict[str, date]:
    """The date of each text that is one. In 03/04/2031 the day is first, unless another shows otherwise."""
    from dateutil import parser

    candidates = {text for text in texts if _DATE.fullmatch(text.strip())}
    is_month_first = any(re.match(r"\s*\d\d?[-/.](?:1[3-9]|[23]\d)[-/.]", text) for text in candidates)
    dates = {}
    for text in candidates:
        is_day_first = not (is_month_first or re.match(r"\s*\d{4}", text))
        try:
            dates[text] = parser.parse(text, dayfirst=is_day_first, ignoretz=True).date()
        except (ValueError, OverflowError):
            continue
    return dates


def _bare(text: str) -> str:
    if len(text) > 40:
        return ""
    text = "".join(character for character in text if unicodedata.category(character) != "Sc")
    text = _GROUPING.sub("", _UNIT.sub("", text.strip())).replace("−", "-").strip()
    # Accountants put a negative amount in brackets.
    return re.sub(r"^\((.*)\)$", r"-\1", text).replace("- ", "-")


def parse_numbers(labels: Sequence[LabelValue]) -> dict[LabelValue, float] | None:
    """The number of each label, or None if one is no number.

    They are read together, because only the others tell whether "1,000" is one or a thousand.
    """
    texts = [label for label in labels if isinstance(label, str)]
    ambiguous = [text for text in texts if _AMBIGUOUS.fullmatch(text)]
    try:
        numbers = {label: _number(label) for label in labels if label not in ambiguous}
    except ValueError:
        return None
    thousands_marks = _thousands_marks(numbers)
    for text in ambiguous:
        numbers[text] = _number(text) if text[-4] in thousands_marks else float(text.replace(",", "."))
    return numbers if all(map(math.isfinite, numbers.values())) else None


def _number(label: LabelValue) -> float:
    text = label_text(label)
    grouped = _GROUPED.fullmatch(text)
    if grouped and isinstance(label, str):
        text = text.replace(grouped["mark"], "")
    return float(text.replace(",", "."))


def _thousands_marks(clear: Mapping[LabelValue, float]) -> str:
    """Which of the comma and the point group thousands, going by the scores that can be read only one way."""
    fractions = [label_text(label) for label, number in clear.items() if not number.is_integer()]
    if any(re.search(r",\d+$", text) for text in fractions):
        return "."
    if not fractions and any(abs(number) >= 100 for number in clear.values()):
        return ",."
    return ","
