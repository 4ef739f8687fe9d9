"""Figures for answers that can be partly right: scores on a scale, and sets of tags."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from statistics import fmean, pvariance

from mentee.util.statistics import rank_correlation

Figures = dict[str, float | None]


def of_scores(pairs: Sequence[tuple[float, float]]) -> Figures:
    """Over (truth, answer) pairs. Kappa has quadratic weights."""
    if not pairs:
        return dict.fromkeys(("mae", "kappa", "spearman"))
    truths, answers = zip(*pairs, strict=True)
    by_chance = pvariance(truths) + pvariance(answers) + (fmean(truths) - fmean(answers)) ** 2
    return {
        "mae": fmean(abs(truth - answer) for truth, answer in pairs),
        "kappa": 1 - fmean((truth - answer) ** 2 for truth, answer in pairs) / by_chance
        if by_chance
        else None,
        "spearman": rank_correlation(pairs),
    }


def of_tags(pairs: Sequence[tuple[Collection[Hashable], Collection[Hashable]]]) -> Figures:
    """Macro-F1 is over the tags that are in some truth or answer."""
    right = Counter(tag for truth, answer in pairs for tag in truth if tag in answer)
    seen = Counter(tag for truth, answer in pairs for tag in (*truth, *answer))
    if not seen:
        return dict.fromkeys(("micro_f1", "macro_f1"))
    return {
        "micro_f1": 2 * right.total() / seen.total(),
        "macro_f1": fmean(2 * right[tag] / times for tag, times in seen.items()),
    }
