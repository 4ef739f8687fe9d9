"""Thresholds for the labels that have a cost, a recall or a precision in the guide, and answering by them.

A threshold at which the left-out lessons just reach a target would miss it on new rows about half the time.
So each is set where the lessons show the target with 95% confidence, as in Neyman-Pearson classification.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mentee.example import LabelValue, checked_label, is_tag_set, tags_of
from mentee.kinds import choice_kind_of
from mentee.models.base import Vectors
from mentee.task import Task
from mentee.util.statistics import lower_bound
from mentee.util.text import counted


@dataclass(frozen=True)
class Threshold:
    label: LabelValue
    metric: str
    """For `recall`, the label is answered from this probability up. For `precision`, never below it."""
    probability: float
    is_supported: bool
    """Whether the left-out lessons show that it reaches the target."""


def fit_thresholds(task: Task, tables: Vectors, truths: np.ndarray) -> list[Threshold]:
    """`tables` hold each lesson's probabilities, from a fit without that lesson."""
    is_binary = choice_kind_of(task).encoding(task, None).is_binary
    thresholds = []
    for label, targets in task.targets.items():
        position = task.position_of(label)
        if is_binary:
            scores, has_label = tables[:, position, 1], truths[:, position] == 1
            is_answered = scores >= 1 / (1 + _cost(task, label))
        else:
            scores, has_label = tables[:, 0, position], truths[:, 0] == position
            costs = [_cost(task, value) for value in task.values]
            is_answered = (tables[:, 0] * costs).argmax(axis=1) == position
        if not has_label.any():
            continue
        if "recall" in targets:
            thresholds.append(Threshold(label, "recall", *_for_recall(scores[has_label], targets["recall"])))
        if "precision" in targets:
            found = _for_precision(scores[is_answered], has_label[is_answered], targets["precision"])
            thresholds.append(Threshold(label, "precision", *found))
    return thresholds


def decide(
    task: Task, thresholds: Sequence[Threshold], probabilities: Mapping[LabelValue, float], usual: LabelValue
) -> LabelValue:
    """The answer of least expected cost that the thresholds allow. Recall comes before precision."""
    required, barred = [], []
    for threshold in thresholds:
        label = task.spelt(threshold.label)
        if label not in probabilities:
            continue
        is_reached = probabilities[label] >= threshold.probability
        if threshold.metric == "recall" and is_reached:
            required.append(label)
        elif threshold.metric == "precision" and not is_reached:
            barred.append(label)
    if is_tag_set(usual):
        costly = [tag for tag in probabilities if _cost(task, tag) != 1]
        tags = [tag for tag in tags_of(usual) if tag not in costly]
        cheapest = [tag for tag in costly if probabilities[tag] >= 1 / (1 + _cost(task, tag))]
        return checked_label([*required, *(tag for tag in (*tags, *cheapest) if tag not in barred)])
    allowed = required or [label for label in probabilities if label not in barred] or list(probabilities)
    return max(allowed, key=lambda label: probabilities[label] * _cost(task, label))


def describe_targets(
    task: Task, thresholds: Sequence[Threshold], lessons: Mapping[LabelValue, int]
) -> list[str]:
    """What each target comes to, in words. `lessons` counts those of each label."""
    lines = [
        f"Missing '{label}' costs {targets['cost']:g} times as much as another mistake."
        for label, targets in task.targets.items()
        if "cost" in targets
    ]
    for threshold in thresholds:
        label, metric = threshold.label, threshold.metric
        target = task.targets[label][metric]
        rule = "answered from a probability of" if metric == "recall" else "not answered below"
        line = f"For a {metric} of {target:.0%}, '{label}' is {rule} {threshold.probability:.3g}."
        if not threshold.is_supported:
            line += f" Its {counted(lessons[label], 'lesson')} cannot show that this is enough: label more."
        lines.append(line)
    return lines


def _cost(task: Task, label: LabelValue) -> float:
    return task.targets.get(label, {}).get("cost", 1)


def _for_recall(scores: Vectors, target: float) -> tuple[float, bool]:
    """The highest threshold that reaches the target, or else one below every lesson's score."""
    descending = np.sort(scores)[::-1]
    caught = np.arange(1, len(scores) + 1)
    reaching = np.flatnonzero(lower_bound(caught, len(scores)) >= target)
    if not len(reaching):
        return min(float(descending[-1]), _tolerance_limit(scores, target)), False
    return float(descending[reaching[0]]), True


def _tolerance_limit(scores: Vectors, share: float) -> float:
    """What this share of new scores exceed with 95% confidence, if their log odds are normal."""
    from scipy.special import expit, logit, nctdtrit, ndtri

    size, odds = len(scores), logit(np.clip(scores.astype(float), 1e-6, 1 - 1e-6))
    if size < 2 or share >= 1:
        return 0.0
    factor = nctdtrit(size - 1, ndtri(share) * size**0.5, 0.95) / size**0.5
    return float(expit(odds.mean() - factor * odds.std(ddof=1)))


def _for_precision(scores: Vectors, is_right: np.ndarray, target: float) -> tuple[float, bool]:
    """The lowest threshold that reaches the target, or else the one that comes nearest."""
    order = np.argsort(-scores, kind="stable")
    right = np.cumsum(is_right[order])
    if not right.any():
        return max(target, float(scores.max(initial=0))), False
    bounds = lower_bound(right, np.arange(1, len(order) + 1))
    reaching = np.flatnonzero(bounds >= target)
    if not len(reaching):
        return float(scores[order[bounds.argmax()]]), False
    return float(scores[order[reaching[-1]]]), True
