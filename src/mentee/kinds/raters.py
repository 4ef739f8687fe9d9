"""Several people's labels for one input: their majority, and how far they agree."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from mentee.example import Example, label_key
from mentee.kinds.base import Groups, Metrics
from mentee.task import Task

RATER = "rater"
"""The metadata that names the column which a rating was read from."""


def by_input(examples: Iterable[Example]) -> Groups:
    groups: Groups = {}
    for example in examples:
        groups.setdefault(example.lesson_id, []).append(example)
    return groups


def votes(task: Task, ratings: Iterable[Example]) -> Counter[str]:
    return Counter(_vote(task, rating) for rating in ratings)


def is_tied(task: Task, ratings: Sequence[Example]) -> bool:
    counts = list(votes(task, ratings).values())
    return counts.count(max(counts)) > 1


def with_majority_last(task: Task, ratings: Sequence[Example]) -> list[Example]:
    """In a tie the last label wins. Of the ratings that gave the winner, one with a note stands."""
    counts = votes(task, ratings)
    winner = max((_vote(task, rating) for rating in reversed(ratings)), key=counts.__getitem__)
    agreeing = [i for i, rating in enumerate(ratings) if _vote(task, rating) == winner]
    last = max(agreeing, key=lambda i: (bool(ratings[i].note), i))
    return [*ratings[:last], *ratings[last + 1 :], ratings[last]]


def agreement(task: Task, groups: Groups) -> Metrics | None:
    """The share of pairs of raters that agree on an input, and Fleiss' kappa. None without any such pair."""
    rated = [votes(task, group) for group in groups.values() if len(group) > 1]
    if not rated:
        return None
    observed = fmean(map(_share_of_agreeing_pairs, rated))
    overall: Counter[str] = sum(rated, Counter())
    by_chance = sum((times / overall.total()) ** 2 for times in overall.values())
    kappa = (observed - by_chance) / (1 - by_chance) if len(overall) > 1 else None
    return {"kappa": kappa, "agreement": observed}


def describe_agreement(metrics: Metrics) -> str:
    kappa = "" if metrics["kappa"] is None else f" (Fleiss' kappa {metrics['kappa']:.2f})"
    return f"Two raters of one input agree {metrics['agreement']:.0%} of the time{kappa}."


def _vote(task: Task, rating: Example) -> str:
    assert rating.label is not None
    return label_key(task.spelt(rating.label))


def _share_of_agreeing_pairs(counts: Counter[str]) -> float:
    raters = counts.total()
    return sum(times * (times - 1) for times in counts.values()) / (raters * (raters - 1))
