"""Finds the rows of a report that are no data: its totals, and the lines below it that speak of the report.

A row that could as well be an input is data. An answer too many is seen, and a row that is missing is not.
"""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, starmap, takewhile

from mentee.data.tables.grid import SAMPLE_ROWS, Grid, Record
from mentee.messages import notify
from mentee.util.text import excerpt

MAX_FOOTER_ROWS = 12

_LONGEST_REMARK = 200
_TOTAL = re.compile(
    r"\W*((grand|overall) |sub-?)?(totals?|sum|count|average|mean|summe|gesamt(summe|ergebnis)?"
    r"|total[ae]|totaal|summa|razem|celkem|total g[eé]n[eé]ral"
    r"|итого|всего|合计|总计|合計|総計|합계)\W*(\(\w+\)\W*)?",
    re.I,
)
_ROW_COUNT = re.compile(r"\([\d,]+ rows?( affected)?\)")
_ABOUT_THE_REPORT = re.compile(
    r"\W*((©|copyright\W+(c\W+)?)\s*\d{4}(-\d{4})?(\W+(?-i:[A-Z])[\w.]*+)*(\W+all rights reserved)?"
    r"|confidential( information)?(\W+do not distribute)?|page \d+( of \d+)?|end of (the )?report"
    r"|(report )?(generated|exported|printed|downloaded)( (by|on|at|from)\b.*?)?"
    r"\W+\d+[-/.:]\d[\d\W]*([ap]m|utc)?"
    r"|applied filters:.*|[\d,]+ (rows?|records?)( affected| selected)?|total( rows| records)?\W+[\d,]+)\W*",
    re.I,
)
_NUMBER = re.compile(r"[^\w-]*+(-?)\W*+(?:[A-Z]{3} )?(\d(?:[\d.,' \u00a0]*\d)?)\W*+(?:[A-Z]{3})?")

_Column = tuple[int, str]
"""A column's position, and the decimal mark that it is read with. Both marks are tried."""


@dataclass(frozen=True)
class _Line:
    number: int
    cells: list[str]
    filled: list[str]
    has_input: bool
    follows_blank: bool

    @property
    def is_called_total(self) -> bool:
        """Whether it is a word such as "Total", and numbers."""
        name, *numbers = self.filled
        return bool(numbers and _TOTAL.fullmatch(name) and all(map(_NUMBER.fullmatch, numbers)))

    @property
    def is_bare_numbers(self) -> bool:
        return not (self.has_input or self.cells[0]) and all(map(_NUMBER.fullmatch, self.filled))

    @property
    def is_about_report(self) -> bool:
        return bool(_ABOUT_THE_REPORT.fullmatch(" ".join(self.filled))) or self.is_called_total


def totals_and_footer(table: Grid, inputs: Collection[str], own: slice) -> set[int]:
    """Return the numbers of those rows. `own` picks the table's columns, where a sheet holds more."""
    places = [place for place, name in enumerate(table.columns) if name in inputs]

    def lines(records: Iterable[tuple[Record, bool]]) -> Iterator[_Line]:
        for (number, spelt), follows_blank in records:
            cells = [cell.strip()[:_LONGEST_REMARK] for cell in spelt[own]]
            if filled := list(filter(None, cells)):
                has_input = not places or any(spelt[at].strip() for at in places if at < len(spelt))
                yield _Line(number, cells, filled, has_input, follows_blank)

    last: deque[tuple[Record, bool]] = deque(maxlen=MAX_FOOTER_ROWS)
    totals, doubtful = set(), set()
    for record, follows_blank in table.body():
        last.append((record, follows_blank))
        start = "".join(record[1][own][:1]).strip()[:_LONGEST_REMARK]
        for line in lines([last[-1]]) if not start or _TOTAL.fullmatch(start) else ():
            if line.is_called_total and not line.has_input:
                totals.add(line.number)
            elif line.is_called_total or line.is_bare_numbers:
                doubtful.add(line.number)
    if doubtful:
        totals.update(_adding_up(lines(table.body()), doubtful))
    fullest = max((len(line.filled) for line in lines(islice(table.body(), SAMPLE_ROWS))), default=0)
    from_the_end = lines(reversed(last))
    tail = list(
        takewhile(lambda line: len(line.filled) < min(3, fullest) or line.is_called_total, from_the_end)
    )
    left_out = totals | {line.number for line in _footer(tail)}
    unclear = (line for line in reversed(tail) if line.follows_blank or line.is_about_report)
    if first := next((line for line in unclear if line.number not in left_out), None):
        notify(
            f"{table.name} may end in a footer, which is read as rows from {table.place} {first.number} on: "
            f"'{excerpt(' '.join(first.filled))}'.",
            "If it is one, delete it.",
        )
    return left_out


def _footer(tail: Sequence[_Line]) -> Iterator[_Line]:
    """Pick among the nearly empty rows at a table's end, which come last first.

    Rows that blank ones set apart go together if two speak of the report, since its title and its owner
    stand among those.
    """
    block: list[_Line] = []
    for line in tail:
        block.append(line)
        if line.follows_blank:
            is_footer = sum(one.is_about_report for one in block) > 1
            yield from (one for one in block if is_footer or one.is_about_report or not one.has_input)
            block = []
    for line in block:
        if _ROW_COUNT.fullmatch(line.filled[0]) or (line.is_about_report and not line.has_input):
            yield line


def _adding_up(lines: Iterator[_Line], doubtful: Collection[int]) -> Iterator[int]:
    """Yield the doubtful rows that hold their column's sum, mean or count, or its sum since the last such."""
    sums: defaultdict[_Column, float] = defaultdict(float)
    subtotals, counts, rows = sums.copy(), sums.copy(), 0
    seen: set[tuple[_Column, float]] = set()  # A number that a column has already may well be a label.

    def is_result(column: _Column, value: float) -> bool:
        results = (sums[column], subtotals[column], sums[column] / (counts[column] or 1), rows)
        return any(abs(value - result) < 0.0051 for result in results if result)

    for line in lines:
        numbers = set(_numbers_in(line))
        if line.number in doubtful and rows > 1 and any(starmap(is_result, numbers - seen)):
            yield line.number
            subtotals.clear()
            continue
        rows += 1
        seen |= numbers
        for column, value in numbers:
            sums[column] += value
            subtotals[column] += value
            counts[column] += 1


def _numbers_in(line: _Line) -> Iterator[tuple[_Column, float]]:
    for place, found in enumerate(map(_NUMBER.fullmatch, line.cells)):
        for mark in ".,":
            if found and found[2].count(mark) < 2:
                digits = re.sub(rf"[^\d{mark}]", "", found[2]).replace(mark, ".")
                yield (place, mark), float(found[1] + digits)
