"""The study's statistics. The same code reads our figures and the paper's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from mentee.study.plan import VARIANTS
from mentee.study.report.figures import Figures, Place
from mentee.util.statistics import Interval, mean_interval, rank_correlation, sign_test

BASELINES = ("zero_shot", "EP_LABEL")
CRITIQUE_STRATEGIES = ("EP_CRIT", "SEM_CRIT", "EP+SEM_CRIT")


@dataclass(frozen=True)
class Pooled:
    """One gain, over all pairs of a model and a dataset."""

    cells: int
    mean: float
    sd: float | None
    interval: Interval | None
    wins: int
    losses: int
    ties: int
    p: float


def pooled(figures: Figures, strategy: str, baseline: str) -> Pooled | None:
    gains = list(figures.gains(strategy, baseline).values())
    if not gains:
        return None
    wins, losses = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    sd = stdev(gains) if len(gains) > 1 else None
    counts = (wins, losses, len(gains) - wins - losses)
    return Pooled(len(gains), fmean(gains), sd, mean_interval(gains), *counts, sign_test(wins, losses))


def mean_by_strategy(figures: Figures, dataset: str) -> dict[str, float]:
    """Return each strategy's accuracy on a dataset, averaged over the models."""
    rows = [row for (_, name), row in figures.values["accuracy"].items() if name == dataset]
    strategies = dict.fromkeys(strategy for row in rows for strategy in row)
    return {name: fmean(row[name] for row in rows if name in row) for name in strategies}


def token_reductions(figures: Figures, strategies: Sequence[str]) -> list[float]:
    """Return the saving in percent of EP_LABEL's output tokens, for each cell and strategy."""
    return [
        100 * (1 - row[strategy] / row["EP_LABEL"])
        for row in figures.values["output_tokens"].values()
        for strategy in strategies
        if strategy in row and row.get("EP_LABEL")
    ]


def suggestibility_and_gain(figures: Figures, baseline: str) -> dict[Place, tuple[float, float]]:
    gains = figures.gains("EP+SEM_CRIT", baseline)
    rows = figures.values["suggestibility"]
    return {place: (row["S"], gains[place]) for place, row in rows.items() if "S" in row and place in gains}


def spearman(figures: Figures, baseline: str) -> float | None:
    return rank_correlation(list(suggestibility_and_gain(figures, baseline).values()))


def break_even(figures: Figures, place: Place, strategy: str, learning: str, answering: str) -> float | None:
    """Return after how many questions a strategy has saved, against EP_LABEL, what its learning took."""
    spent = [figures.get(learning, place, stage) for stage in sorted(VARIANTS[strategy].needs)]
    per_question, baseline = (figures.get(answering, place, name) for name in (strategy, "EP_LABEL"))
    if per_question is None or baseline is None or None in spent:
        return None
    return sum(filter(None, spent)) / (baseline - per_question) if per_question < baseline else math.inf
