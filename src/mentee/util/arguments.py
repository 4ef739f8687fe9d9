"""Checks of arguments. NumPy's numbers count as numbers, and come back as Python's."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import TypeVar

from mentee.errors import InputError

Number = TypeVar("Number")


def whole_number(name: str, value: object, minimum: int = 0, maximum: int | None = None) -> int:
    if isinstance(value, Integral) and minimum <= int(value) <= (math.inf if maximum is None else maximum):
        return int(value)
    if maximum is None:
        raise InputError(f"{name} must be a whole number, {minimum or 'zero'} or more.")
    raise InputError(f"{name} must be a whole number from {minimum:,} to {maximum:,}.")


def amount(name: str, value: object) -> float:
    if isinstance(value, Real) and float(value) >= 0:
        return float(value)
    raise InputError(f"{name} must be a number, zero or more.")


def probability(name: str, value: object) -> float:
    if isinstance(value, Real) and 0 <= float(value) <= 1:
        return float(value)
    raise InputError(f"{name} must be a number from 0 to 1, such as 0.9.")


def check_keywords(given: Iterable[str], declared: type) -> None:
    """Refuse a keyword that a `TypedDict` of options lacks, as Python refuses one that a function lacks."""
    for name in given:
        if name not in declared.__annotations__:
            raise TypeError(
                f"Unexpected keyword argument '{name}'. Known: {', '.join(declared.__annotations__)}."
            )


def if_given(check: Callable[[str, object], Number], name: str, given: Mapping[str, object]) -> Number | None:
    """Check a keyword, unless it is missing or None."""
    return None if given.get(name) is None else check(name, given[name])
