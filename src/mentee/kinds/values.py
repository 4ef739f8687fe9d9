"""Reads numbers, dates and booleans as people write them in cells."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import date

from mentee.example import LabelValue
from mentee.kinds.scale import parse_numbers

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
