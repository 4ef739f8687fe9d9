"""Accuracy against the number of lessons, which shows whether more labels would help."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mentee.evaluation.metrics import Gain, Outcome, accuracy_of, gain_of
from mentee.util.statistics import Interval

_MAX_HALVINGS = 4
_FEWEST_LESSONS = 4


@dataclass(frozen=True)
class CurvePoint:
    """One strategy's accuracy on the test rows, when it has only some of the lessons.

    Attributes:
        strategy: The strategy's name.
        lessons: The number of lessons that it had.
        accuracy: The share of rows answered exactly right.
        interval: Its 95% interval.
        n: The number of rows that were scored.
        gain: The paired gain over the point before, which has half the lessons.
    """

    strategy: str
    lessons: int
    accuracy: float
    interval: Interval
    n: int
    gain: Gain | None


def smaller_sizes(lessons: int, labels: int) -> list[int]:
    """Half the lessons, a quarter and so on, while each label can have one. The smallest comes first."""
    halves = [lessons >> halvings for halvings in range(_MAX_HALVINGS, 0, -1)]
    sizes = [size for size in halves if size >= max(labels, _FEWEST_LESSONS)]
    return sizes or [size for size in halves[-1:] if size]


def curve_points(rows_by_size: Mapping[int, Mapping[str, Sequence[Outcome]]]) -> list[CurvePoint]:
    points = []
    for strategy in rows_by_size[max(rows_by_size)]:
        before: Sequence[Outcome] = ()
        for size in sorted(rows_by_size):
            rows = rows_by_size[size].get(strategy, ())
            found = accuracy_of(rows)
            if found:
                gain = gain_of(rows, before) if before else None
                points.append(CurvePoint(strategy, size, found.accuracy, found.interval, found.n, gain))
                before = rows
    return points


def advice(points: Sequence[CurvePoint], strategy: str) -> str:
    """What the last doubling of the lessons says about the next."""
    own = [point for point in points if point.strategy == strategy]
    if len(own) < 2 or own[-1].gain is None:
        return "There are too few lessons for a curve. Label more."
    gain = own[-1].gain
    low, high = (100 * bound for bound in gain.interval)
    if low > 0:
        verdict = "More labels will probably help, though the next doubling usually gains less."
    elif high < 3:
        verdict = "More labels of the same sort will probably add little."
    else:
        verdict = "That could be chance: it takes more test rows to tell whether more labels would help."
    return (
        f"Going from {own[-2].lessons:,} to {own[-1].lessons:,} lessons changed the accuracy of {strategy} "
        f"by {100 * gain.mean:+.1f} points [{low:+.1f}, {high:+.1f}]. {verdict}"
    )
