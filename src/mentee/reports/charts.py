"""Charts as inline SVG, in the page's own text colour so that they suit light and dark."""

import html
import io
import re
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import RcKeyType

from mentee.statistics import Interval
from mentee.text import excerpt, printable

Series = Mapping[str, Sequence[tuple[float, float]]]

_INK = "#010203"
_COLOURS = ("#3b82f6", "#e8833a", "#2fa37c", "#c95b9b", "#8b78e6", "#b8a11c", "#e05252", "#8a93a5")
_MARKERS = "osD^vPX"
_STYLE: dict[RcKeyType, object] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": _INK,
    "grid.alpha": 0.1,
    "text.color": _INK,
    "axes.edgecolor": _INK,
    "axes.labelcolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
}
_one_at_a_time = threading.Lock()  # matplotlib's settings are global.


def intervals(
    title: str, axis: str, rows: Mapping[str, tuple[float, Interval | None]], zero_line: bool = True
) -> str:
    with _axes(title, 1.1 + 0.32 * len(rows)) as axes:
        for place, (mean, interval) in enumerate(rows.values()):
            axes.plot(interval or (mean, mean), (place, place), color=_COLOURS[0], linewidth=2)
            axes.plot(mean, place, "o", color=_COLOURS[0])
        if zero_line:
            axes.axvline(0, color=_INK, linewidth=0.8)
        axes.set_yticks(range(len(rows)), [_label(name) for name in rows])
        axes.set(xlabel=axis, ylim=(len(rows) - 0.4, -0.6))
        return _svg(axes, title)


def points(title: str, across: str, up: str, series: Series, joined: bool = False) -> str:
    with _axes(title, max(3.4, 0.2 * len(series) + 0.8)) as axes:
        styles = zip(series.values(), cycle(_COLOURS), cycle(_MARKERS), strict=False)
        lines = [
            axes.plot(
                *zip(*pairs, strict=True), color=colour, marker=marker, linestyle="-" if joined else ""
            )[0]
            for pairs, colour, marker in styles
        ]
        steps = sorted({x for pairs in series.values() for x, _ in pairs})
        if joined and len(steps) <= 12 and all(float(step).is_integer() for step in steps):
            axes.set_xticks(steps)
        axes.set(xlabel=across, ylabel=up)
        axes.legend(lines, map(_label, series), loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
        return _svg(axes, title)


@contextmanager
def _axes(title: str, height: float) -> Iterator[Axes]:
    with _one_at_a_time, matplotlib.rc_context(_STYLE | {"svg.hashsalt": title}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with fonts of its own.
        axes = Figure((8, height), layout="constrained").add_subplot()
        axes.set_title(title, loc="left")
        yield axes


def _label(text: str) -> str:
    return excerpt(printable(text), 56)


def _svg(axes: Axes, title: str) -> str:
    assert isinstance(axes.figure, Figure)
    unstamped = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.savefig(stream := io.StringIO(), format="svg", transparent=True, metadata=unstamped)
    drawing = stream.getvalue().partition("<svg")[2].replace(_INK, "currentColor")
    drawing = re.sub(r'<g id="[^"]*"', "<g", drawing)  # They would repeat from chart to chart.
    return f'<svg role="img" aria-label="{html.escape(title)}"{drawing}'
