"""Intervals and scores for comparing ways of answering on the same rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean

Interval = tuple[float, float]

_Z95 = 1.959964


def wilson_interval(right: int, total: int) -> Interval:
    """Return Wilson's 95% interval for a proportion."""
    middle = (right + _Z95**2 / 2) / (total + _Z95**2)
    half = _Z95 / (total + _Z95**2) * math.sqrt(right * (total - right) / total + _Z95**2 / 4)
    return max(middle - half, 0.0), min(middle + half, 1.0)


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
    right: Counter[Hashable] = Counter()
    seen: Counter[Hashable] = Counter()
    for truth, answer in pairs:
        if truth == answer:
            right[truth] += 1
        seen.update([truth] if answer is None else [truth, answer])
    return sum(2 * right[label] / times for label, times in seen.items()) / len(seen)


def cohen_kappa(pairs: Sequence[tuple[Hashable, Hashable | None]]) -> float | None:
    """Return the agreement of (truth, answer) pairs beyond chance, or None if chance explains all of it."""
    truths = Counter(truth for truth, _ in pairs)
    answers = Counter(answer for _, answer in pairs)
    by_chance = sum(times * answers[label] for label, times in truths.items())
    if by_chance == len(pairs) ** 2:
        return None
    agreeing = sum(truth == answer for truth, answer in pairs)
    return (agreeing * len(pairs) - by_chance) / (len(pairs) ** 2 - by_chance)


def overlap_f1(answer: Counter[str], truth: Counter[str]) -> float:
    """The F1 of the words that two texts share."""
    shared = (answer & truth).total()
    return 2 * shared / (answer.total() + truth.total()) if shared else 0.0


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Return Student's 95% interval for a mean, such as that of paired differences."""
    from scipy.special import stdtrit

    size = len(values)
    if size < 2:
        return None
    mean = sum(values) / size
    variance = sum((value - mean) ** 2 for value in values) / (size - 1)
    half = float(stdtrit(size - 1, 0.975)) * math.sqrt(variance / size)
    return mean - half, mean + half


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


def confidence_bands(
    answers: Iterable[tuple[float, bool]], bands: int = 10
) -> list[tuple[float, float, int]]:
    """Bin (confidence, is right) pairs, and return each filled bin's mean confidence, accuracy and size."""
    groups = defaultdict(list)
    for confidence, is_right in answers:
        groups[min(int(confidence * bands), bands - 1)].append((confidence, is_right))
    return [
        (fmean(pair[0] for pair in group), fmean(pair[1] for pair in group), len(group))
        for _, group in sorted(groups.items())
    ]
