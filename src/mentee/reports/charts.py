"""Charts as inline SVG, in the page's own text colour so that they suit light and dark."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, pairwise

from rich.cells import cell_len

from mentee.reports.formats import render
from mentee.util.statistics import Interval
from mentee.util.text import excerpt, printable

Series = Mapping[str, Sequence[tuple[float, float]]]

_WIDTH, _TOP, _BELOW, _CHARACTER, _LINE = 800, 36, 48, 7, 22
_COLOURS = ("#3b82f6", "#e8833a", "#2fa37c", "#c95b9b", "#8b78e6", "#b8a11c", "#e05252", "#8a93a5")
# Paths from a point: circle, square, diamond and two triangles. Colour alone would not do for every reader.
_MARKERS = (
    "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0 -9 0",
    "m-4 -4h8v8h-8z",
    "m0 -6l6 6l-6 6l-6 -6z",
    "m0 -6l5.5 10h-11z",
    "m0 6l5.5 -10h-11z",
)


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Mapping[float, str]
    low: float
    high: float
    start: float
    """Where `low` is drawn, and `end` where `high` is."""
    end: float

    @classmethod
    def over(cls, title: str, values: Iterable[float], start: float, end: float) -> "Axis":
        """Make an axis that spans the values, with ticks at round numbers."""
        values = list(values) or [0]
        margin = (max(values) - min(values)) / 20
        if margin <= 1e-9:
            margin = abs(values[0]) / 20 or 1
        low, high = min(values) - margin, max(values) + margin
        unit = 10 ** math.floor(math.log10((high - low) / 8))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= (high - low) / 8)
        places = (step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1))
        return cls(title, {place: f"{place:,.10g}" for place in places}, low, high, start, end)

    def position(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)


def intervals(
    title: str, axis: str, rows: Mapping[str, tuple[float, Interval | None]], zero_line: bool = True
) -> str:
    spans = [(mean, interval or (mean, mean)) for mean, interval in rows.values()]
    values = [value for mean, interval in spans for value in (mean, *interval)]
    names = list(map(_label, rows))
    across = Axis.over(axis, [*values, 0] if zero_line else values, _room_for(names) + 12, _WIDTH - 20)
    up = Axis("", dict(enumerate(names)), len(rows) - 0.4, -0.6, _TOP + 30 * len(rows), _TOP)
    return _drawn(title, across, up, spans=spans, zero_line=zero_line)


def points(title: str, across: str, up: str, series: Series, joined: bool = False) -> str:
    names, pairs = list(map(_label, series)), [pair for line in series.values() for pair in line]
    x = Axis.over(across, (x for x, _ in pairs), 64, _WIDTH - _room_for(names) - 52)
    y = Axis.over(up, (y for _, y in pairs), _TOP + max(260, _LINE * len(series)), _TOP)
    steps = sorted({step for step, _ in pairs})
    if joined and len(steps) <= 8 and all(float(step).is_integer() for step in steps):
        x = replace(x, ticks={step: f"{step:,.0f}" for step in steps})
    styled = list(zip(names, series.values(), cycle(_COLOURS), cycle(_MARKERS), strict=False))
    return _drawn(title, x, y, series=styled, joined=joined)


def bars(title: str, axis: str, rows: Sequence[str], series: Mapping[str, Sequence[float]]) -> str:
    """A row of bars for each name, with a bar of each series."""
    names = list(map(_label, rows))
    x = _from_zero(axis, series, _room_for(names) + 12, _WIDTH - 150)
    y = Axis("", dict(enumerate(names)), len(rows) - 0.4, -0.6, _TOP + 30 * len(rows), _TOP)
    boxes = [
        [
            (x.start, y.position(row + near), x.position(value), y.position(row + far))
            for row, value in enumerate(line)
        ]
        for line, (near, far) in zip(series.values(), _lanes(len(series)), strict=True)
    ]
    return _drawn(title, x, y, boxes=list(zip(series, boxes, _COLOURS, strict=False)))


def columns(title: str, axis: str, steps: Sequence[str], series: Mapping[str, Sequence[float]]) -> str:
    """Upright bars for each step in time, one of each series."""
    ticks: dict[float, str] = dict(list(enumerate(steps))[:: math.ceil(len(steps) / 7)])
    x = Axis("", ticks, -0.6, len(steps) - 0.4, 64, _WIDTH - 130)
    y = _from_zero(axis, series, _TOP + 160, _TOP)
    boxes = [
        [
            (x.position(step + near), y.position(value), x.position(step + far), y.start)
            for step, value in enumerate(line)
        ]
        for line, (near, far) in zip(series.values(), _lanes(len(series)), strict=True)
    ]
    return _drawn(title, x, y, boxes=list(zip(series, boxes, _COLOURS, strict=False)))


def _lanes(count: int) -> list[tuple[float, float]]:
    """Where the bars of each series begin and end, around their tick."""
    return list(pairwise(0.7 * (lane / count - 0.5) for lane in range(count + 1)))


def _from_zero(title: str, series: Mapping[str, Sequence[float]], start: float, end: float) -> Axis:
    axis = Axis.over(title, [0, 5, *(value for line in series.values() for value in line)], start, end)
    return replace(axis, low=0, ticks={value: text for value, text in axis.ticks.items() if value >= 0})


def _drawn(title: str, x: Axis, y: Axis, **marks: object) -> str:
    nothing = {"spans": (), "series": (), "boxes": (), "zero_line": False}
    frame = {"width": _WIDTH, "height": y.start + _BELOW, "line": _LINE, "colour": _COLOURS[0]}
    return render("chart.svg", title=title, x=x, y=y, **frame | nothing | marks)


def _label(text: str) -> str:
    return excerpt(printable(text), 56)


def _room_for(names: Sequence[str]) -> int:
    # A capital is about two pixels wider than other letters.
    widths = (_CHARACTER * cell_len(name) + 2 * sum(map(str.isupper, name)) for name in names)
    return min(max(widths, default=0), _WIDTH // 2)
