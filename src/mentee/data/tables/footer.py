"""Finds what a report puts below its rows: totals, and lines about the report itself."""

import re
from collections.abc import Sequence

MAX_FOOTER_ROWS = 12

_CHARACTERS_READ = 200
_TOTAL = re.compile(
    r"\W*((grand|overall) |sub-?)?(totals?|sum|summe|gesamt(summe|ergebnis)?|total[ae]|totaal|summa"
    r"|razem|celkem|total g[eé]n[eé]ral|итого|всего|合计|总计|合計|総計|합계)\W*(\(.*\)\W*)?",
    re.I,
)
_ABOUT_THE_REPORT = re.compile(
    r"\W*(©|copyright\W+(c\W+)?\d|confidential( information\b|\W*$)|page \d+( of \d+)?$|end of (the )?report"
    r"|(report )?(generated|exported|printed|downloaded)( (by|on|at|from))?\W.*\d|source:|applied filters:"
    r"|[\d,]+ (rows?|records?)( affected| selected)?\W*$|total( rows| records)?\W+[\d,]+\W*$)",
    re.I,
)
_NUMBER = re.compile(r"\W*([A-Z]{3} )?\d[\d\W]*([A-Z]{3})?")
_IDENTIFIER = re.compile(r"\S{0,40}\d\S{0,40}")


def footer_size(body: Sequence[list[str]], last: Sequence[list[str]], gaps: Sequence[int]) -> int:
    """Count the rows at the end of `last` that are no data.

    `body` holds the table's first rows, and `gaps` the positions in `last` that follow a blank row. A row
    that could as well be an input which nobody has labelled yet is data.
    """
    end = len(last)
    for start in reversed(gaps):
        if not _is_footer(last[start:end], [row for row in body if row not in last[start:]]):
            break
        end = start
    while end > 1 and _is_plainly_no_data(last[end - 1], [row for row in body if row != last[end - 1]]):
        end -= 1
    return len(last) - end


def _is_footer(block: Sequence[list[str]], body: Sequence[list[str]]) -> bool:
    """Whether rows that are set apart are nearly empty, and speak of the report or lack an identifier."""
    if not body or not all(_is_remark(row, body) or _is_total(row, body) for row in block):
        return False
    columns = list(zip(*(row for row in body if len(_filled(row)) > 2), strict=False))
    has_identifiers = any(
        len(set(cells)) == len(cells) > 1 and all(map(_IDENTIFIER.fullmatch, cells)) for cells in columns
    )
    is_in_first_column = all(not _filled(row[1:]) for row in block)
    return (has_identifiers and is_in_first_column) or any(_is_plainly_no_data(row, body) for row in block)


def _is_plainly_no_data(row: list[str], body: Sequence[list[str]]) -> bool:
    is_about_report = _is_remark(row, body) and _ABOUT_THE_REPORT.match(" ".join(_filled(row)))
    return bool(is_about_report) or _is_total(row, body)


def _is_remark(row: list[str], body: Sequence[list[str]]) -> bool:
    size = len(_filled(row))
    return size < 3 and any(len(_filled(cells)) > size for cells in body)


def _is_total(row: list[str], body: Sequence[list[str]]) -> bool:
    """Whether it is "Total" and numbers. That is data if other rows say it too, or the numbers are labels."""
    name, *numbers = _filled(row) or [""]
    if not (_TOTAL.fullmatch(name) and numbers and all(map(_NUMBER.fullmatch, numbers)) and body):
        return False
    others = {cell for cells in body for cell in _filled(cells)}
    return name not in others and not others.issuperset(numbers)


def _filled(row: list[str]) -> list[str]:
    return [cell.strip()[:_CHARACTERS_READ] for cell in row if cell.strip()]
