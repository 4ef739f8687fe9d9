"""Scores of each label and of the labels' parents, and whether the guide's targets held."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from mentee.example import LabelValue, Tag, label_key, tags_of
from mentee.kinds.base import Kind, Pairs
from mentee.util.statistics import Interval, macro_f1, wilson_interval

Targets = Mapping[LabelValue, Mapping[str, float]]

_POSITIVE_NAMES = ("true", "yes", "1", "pass", "positive", "correct", "good")


@dataclass(frozen=True)
class LabelScore:
    """How well one label or tag is answered. A figure is None if no row bears on it.

    Attributes:
        precision: The share of the rows answered with it that have it.
        recall: The share of the rows that have it that are answered with it.
        f1: The harmonic mean of the two.
        n: The number of rows that have it.
        precision_interval: The 95% interval of the precision.
        recall_interval: That of the recall.
        f1_interval: That of the F1.
    """

    precision: float | None
    recall: float | None
    f1: float
    n: int
    precision_interval: Interval | None
    recall_interval: Interval | None
    f1_interval: Interval

    @classmethod
    def of(cls, right: int, answered: int, n: int) -> "LabelScore":
        """From the number of rows that rightly got the label, that got it, and that have it."""
        # F1 rises with the share of right answers among the rows that have the label or got it.
        low, high = wilson_interval(right, answered + n - right)
        return cls(
            precision=right / answered if answered else None,
            recall=right / n if n else None,
            f1=2 * right / (answered + n),
            n=n,
            precision_interval=wilson_interval(right, answered) if answered else None,
            recall_interval=wilson_interval(right, n) if n else None,
            f1_interval=(2 * low / (1 + low), 2 * high / (1 + high)),
        )


@dataclass(frozen=True)
class ParentScore:
    """The answers judged one level up. A label without a parent stands for itself.

    Attributes:
        accuracy: The share of rows whose answer has the right parent.
        interval: Its 95% interval.
        macro_f1: The mean of each parent's F1.
        per_label: Each parent's scores.
    """

    accuracy: float
    interval: Interval
    macro_f1: float
    per_label: Mapping[LabelValue, LabelScore]


@dataclass(frozen=True)
class TargetResult:
    """Whether a recall or a precision that the guide asks for held on the test rows.

    Attributes:
        label: The label that it is for.
        metric: `"recall"` or `"precision"`.
        target: What the guide asks for.
        value: What was measured, or None if no row bears on it.
        interval: Its 95% interval.
        held: Whether the value reached the target, or None if there is no value.
    """

    label: LabelValue
    metric: str
    target: float
    value: float | None
    interval: Interval | None
    held: bool | None


def score_labels(
    pairs: Pairs, tags_in: Callable[[LabelValue], Sequence[Tag]] = tags_of
) -> dict[LabelValue, LabelScore]:
    """The labels that are in some truth or answer, the commonest first."""
    right: Counter[LabelValue] = Counter()
    answered: Counter[LabelValue] = Counter()
    true: Counter[LabelValue] = Counter()
    for truth, answer in pairs:
        tags = () if answer is None else tags_in(answer)
        true.update(tags_in(truth))
        answered.update(tags)
        right.update(tag for tag in tags if tag in tags_in(truth))
    labels = sorted({**true, **answered}, key=lambda label: (-true[label], label_key(label)))
    return {label: LabelScore.of(right[label], answered[label], true[label]) for label in labels}


def score_parents(pairs: Pairs, parents: Mapping[LabelValue, LabelValue]) -> ParentScore | None:
    if not (pairs and parents):
        return None
    lifted = [
        (parents.get(truth, truth), None if answer is None else parents.get(answer, answer))
        for truth, answer in pairs
    ]
    right = sum(truth == answer for truth, answer in lifted)
    interval = wilson_interval(right, len(lifted))
    return ParentScore(right / len(lifted), interval, macro_f1(lifted), score_labels(lifted))


def check_targets(scores: Mapping[LabelValue, LabelScore], targets: Targets) -> list[TargetResult]:
    results = []
    for label, wanted in targets.items():
        for metric in ("recall", "precision"):
            if metric in wanted:
                value = getattr(scores.get(label), metric, None)
                interval = getattr(scores.get(label), f"{metric}_interval", None)
                held = None if value is None else value >= wanted[metric]
                results.append(TargetResult(label, metric, wanted[metric], value, interval, held))
    return results


def mean_cost(pairs: Pairs, targets: Targets, kind: Kind) -> float | None:
    """The cost of the mistakes, for each row. None unless the guide gives a cost."""
    costs = {label: wanted["cost"] for label, wanted in targets.items() if "cost" in wanted}
    return fmean(kind.mistake_cost(*pair, costs) for pair in pairs) if pairs and costs else None


def positive_and_negative(
    labels: Sequence[LabelValue], truths: Sequence[LabelValue], targets: Targets
) -> tuple[LabelValue, LabelValue] | None:
    """Of two labels, the positive has a name such as `yes`, or else a target, or else fewer rows."""
    both = list(dict.fromkeys([*labels, *truths]))
    if len(both) != 2:
        return None
    positive, negative = sorted(
        both,
        key=lambda label: (
            label_key(label) not in _POSITIVE_NAMES,
            label not in targets,
            truths.count(label),
        ),
    )
    return positive, negative
