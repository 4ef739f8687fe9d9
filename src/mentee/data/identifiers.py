"""Finds the fields of an input that only name its row, such as a running ticket number."""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from mentee.example import Input

MIN_ROWS = 10
_NUMBERED = re.compile(r"(#|[^\W\d_]{1,12}[-_ #/]{0,2}(?:\d{4}[-/])?)?(\d{1,18})(?:\.0)?")
_CODE = re.compile(r"(?=.*\d)[\w#/-]{1,64}")
_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "no", "nr", "num", "number", "#", "ref", "reference"}
_NUMBERED_THINGS = {"ticket", "case", "issue", "order", "invoice", "row", "index", "serial", "record"}


def id_fields(inputs: Sequence[Input]) -> list[str]:
    """Those that differ in every row, and count up or are named as ids. Some other field must vary."""
    rows = [row for row in inputs if not isinstance(row, str)]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [cell for row in rows if (cell := row.get(name, "").strip())] for name in names}
    ids = [name for name, cells in columns.items() if _is_id(name, cells)]
    return ids if any(len(set(columns[name])) > 1 for name in columns.keys() - ids) else []


def _is_id(name: str, cells: Sequence[str]) -> bool:
    if len(cells) < MIN_ROWS or len(set(cells)) < 0.95 * len(cells):
        return False
    words = re.findall(r"[^\W\d_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    is_named = bool(words) and words[-1] in _ID_WORDS | _NUMBERED_THINGS
    if is_named and all(map(_CODE.fullmatch, cells)):
        return True
    numbered = [match for cell in cells if (match := _NUMBERED.fullmatch(cell))]
    if len(numbered) < len(cells) or len({match[1] for match in numbered}) > 1:
        return False
    numbers = [int(match[2]) for match in numbered]
    is_coded = (numbered[0][1] or "").endswith(("-", "#"))
    return is_named or is_coded or _counts_up(numbers)


def _counts_up(numbers: list[int]) -> bool:
    """Whether they are mostly consecutive, or else large, close together and in the rows' order."""
    ordered = sorted(numbers)
    if median(after - before for before, after in pairwise(ordered)) == 1:
        return True
    return numbers in (ordered, ordered[::-1]) and ordered[0] >= 1000 and ordered[-1] < 2 * ordered[0]
