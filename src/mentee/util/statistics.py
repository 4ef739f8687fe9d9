"""Intervals and scores for comparing ways of answering on the same rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean, stdev

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval = tuple[float, float]

_Z95 = 1.959964


def wilson_interval(right: int, total: int) -> Interval:
    """Return Wilson's 95% interval for a proportion."""
    from scipy.stats import binomtest

    low, high = binomtest(right, total).proportion_ci(method="wilson")
    return float(low), float(high)


def lower_bound(right: ArrayLike, total: ArrayLike, risk: float = 0.05) -> NDArray[np.float64]:
    """Clopper and Pearson's exact bound on a proportion. The truth is lower with at most this `risk`."""
    from scipy.special import betaincinv

    right = np.asarray(right)
    return np.where(right > 0, betaincinv(np.maximum(right, 1e-9), total - right + 1, risk), 0.0)


def exact_interval(right: float, total: float) -> Interval:
    """Return Clopper and Pearson's 95% interval for a proportion."""
    return float(lower_bound(right, total, 0.025)), 1 - float(lower_bound(total - right, total, 0.025))


def paired_gain(pairs: Sequence[tuple[bool, bool]]) -> tuple[float, Interval]:
    """How much more often the first of each pair is right, with Agresti and Min's 95% interval.

    Unlike the plain normal interval, it does not collapse to a point when the two never disagree.
    """
    wins = sum(first and not second for first, second in pairs)
    losses = sum(second and not first for first, second in pairs)
    size = len(pairs) + 2
    middle = (wins - losses) / size
    half = _Z95 * math.sqrt(wins + losses + 1 - (wins - losses) ** 2 / size) / size
    return (wins - losses) / len(pairs), (max(middle - half, -1.0), min(middle + half, 1.0))


def macro_f1(pairs: Iterable[tuple[Hashable, Hashable | None]]) -> float:
    """Average F1 over the labels in (truth, answer) pairs. An answer of None is wrong, and is no label."""
    from sklearn.metrics import f1_score

    truths, answers = _numbered(pairs)
    return float(f1_score(truths, answers, labels=sorted({*truths, *answers} - {0}), average="macro"))


def cohen_kappa(pairs: Sequence[tuple[Hashable, Hashable | None]]) -> float | None:
    """Return the agreement of (truth, answer) pairs beyond chance, or None if chance explains all of it."""
    from sklearn.metrics import cohen_kappa_score

    truths, answers = _numbered(pairs)
    return float(cohen_kappa_score(truths, answers)) if len({*truths, *answers}) > 1 else None


def _numbered(pairs: Iterable[tuple[Hashable, Hashable | None]]) -> tuple[list[int], list[int]]:
    """Number the labels of both sides, since scikit-learn takes no mixed types. None is 0."""
    numbers: dict[Hashable, int] = {None: 0}
    flat = [numbers.setdefault(label, len(numbers)) for pair in pairs for label in pair]
    return flat[::2], flat[1::2]


def overlap_f1(answer: Counter[str], truth: Counter[str]) -> float:
    """The F1 of the words that two texts share."""
    shared = (answer & truth).total()
    return 2 * shared / (answer.total() + truth.total()) if shared else 0.0


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Return Student's 95% interval for a mean, such as that of paired differences."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(map(float, values)) / math.sqrt(len(values))
    return fmean(values) - half, fmean(values) + half


def sign_test(wins: int, losses: int) -> float:
    """Return the two-sided p-value. Ties are left out."""
    from scipy.special import bdtr

    return min(2 * float(bdtr(min(wins, losses), wins + losses, 0.5)), 1.0)


def rank_correlation(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Return Spearman's correlation, or None for fewer than three pairs, or if one side never varies."""
    from scipy.stats import spearmanr

    sides = list(zip(*pairs, strict=True))
    if len(pairs) < 3 or any(len(set(side)) == 1 for side in sides):
        return None
    return float(spearmanr(*sides).statistic)


def confidence_bands(answers: Iterable[tuple[float, bool]]) -> list[tuple[float, float, int]]:
    """Bin (confidence, is right) pairs by tenths. Return each bin's mean confidence, accuracy and size."""
    groups = defaultdict(list)
    for confidence, is_right in answers:
        groups[min(int(confidence * 10), 9)].append((confidence, is_right))
    return [
        (fmean(pair[0] for pair in group), fmean(pair[1] for pair in group), len(group))
        for _, group in sorted(groups.items())
    ]
