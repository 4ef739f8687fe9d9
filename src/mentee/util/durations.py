"""Lengths of time, as people write and read them."""

import re
from numbers import Real

from mentee.errors import InputError
from mentee.util.text import counted, excerpt

_SECONDS = {"s": 1, "m": 60, "h": 3600}
_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?([smh]) ?"


def seconds_of(duration: object) -> float:
    """Read a text such as `30m` or `1h30m`. A number, but no text of one, is taken as seconds."""
    text, seconds = str(duration).strip().lower(), 0.0
    if isinstance(duration, Real) and not isinstance(duration, bool):
        seconds = float(duration)
    elif re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    if not 0 < seconds < float("inf"):
        raise InputError(f"'{excerpt(text)}' is no length of time.", "Give one such as 90s, 30m or 2h.")
    return seconds


def duration_text(seconds: float) -> str:
    if seconds < 100:
        return counted(max(round(seconds), 1), "second")
    return counted(round(seconds / 60), "minute") if seconds < 6000 else f"{seconds / 3600:,.1f} hours"
