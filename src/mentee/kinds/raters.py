"""Several people's labels for one input: their majority, and how far they agree."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from mentee.example import Example, label_key, label_text, tags_of
from mentee.messages import notify
from mentee.record import items_of
from mentee.task import Task
from mentee.util.text import counted, excerpt

Ratings = dict[str, list[Example]]
"""Those of each input, by the id of its lesson."""

RATER = "rater"
"""The metadata that names the column which a rating was read from."""


def by_input(examples: Iterable[Example]) -> Ratings:
    groups: Ratings = {}
    for example in examples:
        groups.setdefault(example.lesson_id, []).append(example)
    return groups


def votes(task: Task, ratings: Iterable[Example]) -> Counter[str]:
    return Counter(_vote(task, rating) for rating in ratings)


def resolved(task: Task, groups: Ratings) -> Ratings:
    """Put each input's majority last, and say what was repeated and what was disputed."""
    if repeats := sum(map(len, groups.values())) - len(groups):
        cause = f"{counted(repeats, 'row')} repeat an earlier input; each input becomes one lesson."
        notify(cause, level=logging.INFO)
    conflicts = _disputed(task, groups)
    if not conflicts:
        return groups
    ties = sum(len(_winners(task, group)) > 1 for group in conflicts.values())
    stands = "the majority stands" + f", or the last in {counted(ties, 'tie')}" * bool(ties)
    first = next(iter(conflicts.values()))
    labels = excerpt(", then ".join(excerpt(row.label) for row in first), 100)
    notify(
        f"{counted(len(conflicts), 'input')} {'was' if len(conflicts) == 1 else 'were'} given different "
        f"labels; {'the last one stands' if ties == len(conflicts) else stands}. For example "
        f"'{excerpt(first[0].input)}': {labels}."
    )
    return {id: _with_majority_last(task, group) for id, group in groups.items()}


def pooled(task: Task, examples: Sequence[Example]) -> list[Example] | None:
    """In a file of raters, each input counts once. In any other, only rows that disagree are joined.

    It is None if nothing shows that the rows come from several raters.
    """
    groups = by_input(examples)
    disputed = _disputed(task, groups)
    names_raters = any(RATER in example.metadata for example in examples)
    if not (names_raters or disputed):
        return None
    repeated = sum(len(group) for group in groups.values() if len(group) > 1)
    is_of_raters = names_raters or 2 * repeated >= len(examples)
    rows = []
    for id, group in groups.items():
        rows += _with_majority_last(task, group)[-1:] if is_of_raters or id in disputed else group
    return rows


def _disputed(task: Task, groups: Ratings) -> Ratings:
    return {id: group for id, group in groups.items() if len(group) > 1 and len(votes(task, group)) > 1}


def _with_majority_last(task: Task, ratings: Sequence[Example]) -> list[Example]:
    """In a tie the last label wins. Of the ratings that gave the winner, one with a note stands."""
    winners, cast = _winners(task, ratings), [_vote(task, rating) for rating in ratings]
    winner = next(vote for vote in reversed(cast) if vote in winners)
    agreeing = [i for i, vote in enumerate(cast) if vote == winner]
    spellings = Counter(ratings[i].label for i in agreeing)
    last = max(agreeing, key=lambda i: (bool(ratings[i].note), spellings[ratings[i].label], i))
    return [*ratings[:last], *ratings[last + 1 :], ratings[last]]


def _winners(task: Task, ratings: Sequence[Example]) -> set[str]:
    """The labels with the most votes. Among those, the ones whose tags or fields most raters share."""
    counts = votes(task, ratings)
    parts = {_vote(task, rating): _parts(task, rating) for rating in ratings}
    shared = Counter(part for vote in counts.elements() for part in parts[vote])
    support = {
        vote: (counts[vote], sum(2 * shared[part] - len(ratings) for part in parts[vote])) for vote in counts
    }
    best = max(support.values())
    return {vote for vote in support if support[vote] == best}


def _parts(task: Task, rating: Example) -> set[str]:
    assert rating.label is not None
    if isinstance(rating.label, dict):
        fields = rating.label.items()
        return {
            label_key(f"{name}: {label_text(item)}") for name, value in fields for item in items_of(value)
        }
    return set(map(label_key, tags_of(task.spelt(rating.label))))


def agreement(task: Task, groups: Ratings) -> dict[str, float | None] | None:
    """The share of pairs of raters that agree on an input, and Fleiss' kappa. None without any such pair."""
    rated = [votes(task, group) for group in groups.values() if len(group) > 1]
    if not rated:
        return None
    observed = fmean(map(_share_of_agreeing_pairs, rated))
    overall: Counter[str] = sum(rated, Counter())
    by_chance = sum((times / overall.total()) ** 2 for times in overall.values())
    kappa = (observed - by_chance) / (1 - by_chance) if len(overall) > 1 else None
    return {"kappa": kappa, "agreement": observed}


def describe_agreement(metrics: Mapping[str, float | None]) -> str:
    kappa = "" if metrics["kappa"] is None else f" (Fleiss' kappa {metrics['kappa']:.2f})"
    return f"Two raters of one input agree {metrics['agreement']:.0%} of the time{kappa}."


def _vote(task: Task, rating: Example) -> str:
    assert rating.label is not None
    return label_key(task.spelt(rating.label))


def _share_of_agreeing_pairs(counts: Counter[str]) -> float:
    raters = counts.total()
    return sum(times * (times - 1) for times in counts.values()) / (raters * (raters - 1))
