"""Reads numbers and dates as people write them, by one format a column, which its task stores."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache, lru_cache
from typing import Literal, TypeVar

from mentee.errors import InputError
from mentee.example import LabelValue, label_text
from mentee.messages import Fix, option
from mentee.util.text import excerpt

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
MISSING = frozenset({"", "-", "–", "?", "na", "n/a", "nan", "none", "null", *_SPREADSHEET_ERRORS})
LONGEST_VALUE = 60
SOLE_INPUT, SCORE = "input", "score"
"""What an input without fields and a scale's label are called among the formats."""

# A forest reads its lessons' cells again for each fold.
_CACHED = 2**15
_LOCALES = {"1,234.5": ("en_US", "en_IN"), "1.234,5": ("de_DE",)}
_ORDERS = {"DD/MM/YYYY": "%d %m %Y", "MM/DD/YYYY": "%m %d %Y", "YY/MM/DD": "%Y %m %d"}
_LANGUAGES = ("en", "de", "fr", "es", "it", "nl", "pt")

_UNIT = r"[A-Z]{3}(?![-\w])|[A-Z]{3}(?=\d)|[A-Z]{0,2}¤|[Kk]r\.?|zł|%"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<before>{_UNIT})? ?(?P<inner>[-+(]?) ?"
    r"(?P<digits>[.,]?[0-9]+(?:[.,][0-9]+|[ '’][0-9]{3})*(?:[eE][-+]?[0-9]+)?)"
    rf"(?P<closing>[-)]?) ?(?P<after>{_UNIT})?(?P<last>\)?) ?(?:(?P<side>(?i:DR|CR))\.?)?"
)
_DATE = re.compile(
    r"(?i:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?(?!\d+[ ,]+\d)"
    r"(\d{1,4}|[^\W\d]{3,10})(?:st|nd|rd|th|er)?(?:[-/.,年년] ?| de | )"
    r"(\d\d?|[^\W\d]{3,10})(?:st|nd|rd|th)?(?:[-/,月월] ?|\.,? ?| de | )"
    r"(\d{4}|\d\d?)[.日일]?(?:(?:T|,? )(?P<time>\d\d?:\d\d.{0,20}))?"
)
# What a number or a date would not keep: a code's leading zero or plus, digits past a float's, or a time.
_CODE = re.compile(r"^[^\d.,]*0\d|\+|(?:\d\D?){16}|\d[eE]")
_VERSION = re.compile(r"\d\d?[-.]\d\d?[-.]\d\d|\d{4}\.(?:\d\.\d+|\d+\.\d)")
_TIME = re.compile(r"(?<=[T ])(?!00:00(?::00)?$)\d\d?:\d\d")

Value = TypeVar("Value")
Table = Literal["input_formats", "label_formats"]
"""Where a task keeps a format, and a guide states one."""


@dataclass(frozen=True)
class Format:
    """How a column's cells are written. `NUMBER` and `DATE` take only what can be read in just one way."""

    pattern: str
    unit: str = ""
    """The currency or percent sign that all the cells of a label column have."""

    @classmethod
    def parse(cls, text: str) -> "Format":
        """Read a format as it is stored, or as a person may write it, such as `DD.MM.YY` or `1 234,56 €`."""
        if number := re.fullmatch(r"1(\W?)234(?:([.,])56?)?(?: ?([^\d.,]{1,8}))?", text.strip()):
            decimal_mark = number[2] or {",": ".", ".": ","}.get(number[1], "")
            return cls({".": POINT, ",": COMMA}.get(decimal_mark, NUMBER).pattern, number[3] or "")
        order = "".join(dict.fromkeys(re.sub(r"\W", "", text).upper()))
        is_short = "YYYY" not in text.upper() and "%Y" not in text
        dates = {"DMY": DAY_FIRST, "MDY": MONTH_FIRST, "YMD": cls("YY/MM/DD") if is_short else DATE}
        if order in dates or text == "text":
            return dates.get(order, TEXT)
        known = ", ".join(f'"{known}"' for known in (TEXT, POINT, COMMA, DAY_FIRST, MONTH_FIRST, DATE))
        raise InputError(f"'{excerpt(text)}' is not a format.", f"Write one of {known}.")

    def __str__(self) -> str:
        return f"{self.pattern} {self.unit}".strip()

    @property
    def type(self) -> Literal["text", "number", "date"]:
        return "text" if self == TEXT else "number" if self.pattern.startswith("1") else "date"

    def read(self, cell: str) -> float | date | None:
        """Return the cell's number or date, or None if it does not fit."""
        if self.type == "text" or len(cell) > LONGEST_VALUE:
            return None
        if self.type == "date":
            return _date(cell.strip(), self.pattern)
        digits, unit = _amount(cell)
        return None if self.unit and unit not in ("", self.unit) else _number(digits, self.pattern)

    def is_contradicted_by(self, cell: str) -> bool:
        """Whether the cell is of this type, but written in another way."""
        rivals = _RIVALS.get(self.type, ())
        return self.read(cell) is None and any(rival.read(cell) is not None for rival in rivals)


TEXT, NUMBER, DATE = Format("text"), Format("1234"), Format("YYYY-MM-DD")
POINT, COMMA = Format("1,234.5"), Format("1.234,5")
DAY_FIRST, MONTH_FIRST = Format("DD/MM/YYYY"), Format("MM/DD/YYYY")
_RIVALS = {"date": (DAY_FIRST, MONTH_FIRST), "number": (POINT, COMMA)}


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING


def unit_of(cell: str) -> str:
    return _amount(cell)[1] if len(cell) <= LONGEST_VALUE else ""


def best_formats(cells: Sequence[str], share: float = 1.0, known: Format | None = None) -> list[Format]:
    """Return the format that most of these filled cells fit, or two if the cells cannot tell them apart.

    They are text unless this `share` of them are of one type. A `known` format is only ever narrowed.
    """
    if known and Format(known.pattern) not in (NUMBER, DATE):
        return [known]
    for open in [known] if known else (DATE, NUMBER):
        first, second = rivals = [Format(rival.pattern, open.unit) for rival in _RIVALS[open.type]]
        pairs = [(first.read(cell), second.read(cell)) for cell in cells]
        if not known and (not cells or len(cells) - pairs.count((None, None)) < share * len(cells)):
            continue
        differing = [cell for cell, (one, other) in zip(cells, pairs, strict=True) if one != other]
        lead = sum((other is None) - (one is None) for one, other in pairs)
        whole = [one for one, other in pairs if isinstance(one, float) and one == other]
        if lead or not differing:
            return [first if lead > 0 else second if lead else open]
        # Beside whole numbers, a mark before three digits groups thousands.
        if whole and not any("." in cell for cell in differing):
            return [first]
        if whole and max(map(abs, whole)) >= 100 and not any("," in cell for cell in differing):
            return [second]
        return rivals
    return [TEXT]


def the_format(formats: Sequence[Format], cells: Sequence[str], name: str, table: Table) -> Format:
    """Return the one of `best_formats`. Refuse a cell that is written otherwise, and ask if there are two."""
    format = formats[0]
    if odd := next(filter(format.is_contradicted_by, cells), None):
        raise misfit(odd, format, name, table)
    if len(formats) > 1:
        odd = next(cell for cell in cells if format.read(cell) != formats[1].read(cell))
        stated = " or ".join(_stated(name, one) for one in formats)
        raise InputError(
            f"No cell of '{name}' shows whether '{excerpt(odd)}' is {format.read(odd)} or "
            f"{formats[1].read(odd)}.",
            Fix(
                "In a {}, write {} under [{}].",
                option("guide"),
                stated,
                table,
                client="Write dates like 2031-05-17, and numbers like 1234.5.",
            ),
        )
    return format


def numbers_of(labels: Iterable[LabelValue], stored: str | None = None) -> dict[LabelValue, float] | None:
    """Return the number of each label, or None if one is no number. Without a format, the labels show it."""
    given = list(labels)
    texts = [label for label in given if isinstance(label, str)]
    format = Format.parse(stored) if stored else best_formats(texts, known=NUMBER)[0]
    numbers = {}
    for label in given:
        text = label_text(label)
        # A format that was decided on after a label was stored may not fit it.
        readings = (format.read(text), NUMBER.read(text)) if isinstance(label, str) else [POINT.read(text)]
        number = next((read for read in readings if isinstance(read, float)), None)
        if number is None or unit_of(text):
            return None
        numbers[label] = number
    return numbers


def lossless(cells: Sequence[str]) -> list[Format]:
    """Return the `best_formats` of a label column, which is text if anything in its cells would be lost."""
    formats, units = best_formats(cells), set(map(unit_of, cells))
    format = formats[0]
    if any(format.read(cell) is None or is_code(cell, format) or _VERSION.fullmatch(cell) for cell in cells):
        return [TEXT]
    if format.type != "number":
        return formats
    mark = "," if format == COMMA else r"\."
    places = [found[1] for cell in cells if (found := re.search(rf"{mark}(\d+)", cell)) and found[1] != "0"]
    # 1.10 beside 1.2 is a version. Beside 1.25 it is a price.
    has_telling_zero = len(set(map(len, places))) > 1 and any(digits.endswith("0") for digits in places)
    if len(units) > 1 or (has_telling_zero and units == {""}):
        return [TEXT]
    return [Format(one.pattern, min(units)) for one in formats]


def is_code(cell: str, format: Format) -> bool:
    """Whether the cell holds more than its number or its date would."""
    if format.type == "date":
        return bool(_TIME.search(cell))
    return bool(_CODE.search(cell)) and cell != str(POINT.read(cell))


def misfit(cell: str, format: Format, name: str, table: Table) -> InputError:
    """Return the error for a cell that its column's format does not take."""
    advice = "Correct it, or learn with a {} that has {} under [{}]."
    return InputError(
        f"'{name}' takes a {format.type}, written like {format}, not '{excerpt(cell)}'.",
        Fix(advice, option("guide"), _stated(name, TEXT), table, client="Correct it."),
    )


def _stated(name: str, format: Format) -> str:
    import tomli_w

    return tomli_w.dumps({name: str(format)}).strip()


@lru_cache(maxsize=_CACHED)
def _amount(cell: str) -> tuple[str, str]:
    """Return a cell's signed digits and its unit. Brackets, a trailing minus and DR make it negative."""
    text = " ".join(cell.replace("−", "-").split())
    found = _AMOUNT.fullmatch("".join("¤" if unicodedata.category(c) == "Sc" else c for c in text))
    if found is None or (found["before"] and found["after"]):
        return "", ""
    unit = text[slice(*found.span("before" if found["before"] else "after"))]
    signs, side = "".join(found.group("sign", "inner", "closing", "last")), (found["side"] or "").upper()
    is_reference = re.fullmatch("[A-Z]{3}", unit) and unit not in _currencies()
    if is_reference or signs not in (("",) if side else ("", "+", "-", "()")):
        return "", ""
    minus = "-" if side == "DR" or signs in ("-", "()") else ""
    return minus + re.sub("[ '’]", "", found["digits"]), f"{unit} {side}".strip()


@lru_cache(maxsize=_CACHED)
def _number(digits: str, pattern: str) -> float | None:
    from babel.numbers import parse_decimal

    if pattern == NUMBER.pattern:
        point, comma = (_number(digits, rival.pattern) for rival in _RIVALS["number"])
        return point if "," in digits and point is not None else _agreed([point, comma])
    mantissa, _, exponent = digits.lower().partition("e")
    for locale in _LOCALES[pattern] if digits else ():
        with suppress(ValueError, ArithmeticError):
            number = float(f"{parse_decimal(mantissa, locale, strict=True):f}e{exponent or 0}")
            return number if math.isfinite(number) else None
    return None


@lru_cache(maxsize=_CACHED)
def _date(cell: str, pattern: str) -> date | None:
    """A leading year or a month's name settles the order, so such a date fits every format."""
    found = _DATE.fullmatch(cell)
    if found is None:
        return None
    parts = list(found.groups()[:3])
    named = [at for at in (0, 1) if not parts[at].isdigit()]
    for at in named:
        parts[at] = str(_month(parts[at].casefold()))
    if len(found[1]) == 4 and found[1].isdigit():
        pattern = "YY/MM/DD"
    elif named:
        pattern = (MONTH_FIRST if named == [0] else DAY_FIRST).pattern
    elif pattern == DATE.pattern:
        return _agreed([_date(cell, rival.pattern) for rival in _RIVALS["date"]])
    order = _ORDERS[pattern]
    year = parts[0 if order.startswith("%Y") else 2]
    with suppress(ValueError):
        return datetime.strptime(" ".join(parts), order.replace("Y", "y") if len(year) == 2 else order).date()
    return None


def _agreed(readings: Iterable[Value | None]) -> Value | None:
    found = {reading for reading in readings if reading is not None}
    return found.pop() if len(found) == 1 else None


def _month(name: str) -> int | None:
    return next((months[name] for months in map(_months, _LANGUAGES) if name in months), None)


@cache
def _months(language: str) -> dict[str, int]:
    from babel.dates import get_month_names

    names = (get_month_names(width, locale=language).items() for width in ("wide", "abbreviated"))
    return {name.casefold().rstrip("."): month for of_width in names for month, name in of_width}


@cache
def _currencies() -> set[str]:
    from babel.numbers import list_currencies

    return list_currencies()
