"""The scores of one strategy, as a whole and for each label, and the records that they come from."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from mentee.example import LabelValue, Tag, label_key, tags_of
from mentee.kinds.base import Kind, Metrics, Pairs
from mentee.messages import Message
from mentee.prediction.prediction import Prediction, Status
from mentee.task import Task
from mentee.usage import Usage
from mentee.util.statistics import Interval, confidence_bands, macro_f1, paired_gain, wilson_interval

Targets = Mapping[LabelValue, Mapping[str, float]]

_POSITIVE_NAMES = ("true", "yes", "1", "pass", "positive", "correct", "good")

_CONFUSIONS_SHOWN = 5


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


@dataclass(frozen=True)
class Outcome:
    """One row under one strategy. `truth` is the right label, and the rest is as in `Prediction`."""

    id: str | int | None
    truth: LabelValue
    label: LabelValue | None
    status: Status
    confidence: float | None = None
    probabilities: Mapping[LabelValue, float] | None = None
    usage: Usage = Usage()  # noqa: RUF009
    problem: Message | None = None
    is_cut_off: bool = False
    can_retry: bool = False
    score: float | None = None
    """What a scorer or a judge gave the answer."""

    @classmethod
    def of(cls, answer: Prediction, truth: LabelValue) -> "Outcome":
        shared = {
            name: getattr(answer, name) for name in cls.__dataclass_fields__ if name not in ("truth", "score")
        }
        return cls(truth=truth, **shared)

    @property
    def error(self) -> str | None:
        """Why there is no label, in words for a person."""
        return str(self.problem) if self.problem else None

    @property
    def is_right(self) -> bool:
        """Whether the answer is exactly the truth."""
        return self.label is not None and self.label == self.truth


@dataclass(frozen=True)
class Gain:
    """The mean difference in accuracy between two strategies on the same rows, with its 95% interval."""

    mean: float
    interval: Interval


@dataclass(frozen=True)
class Accuracy:
    """The share of `n` rows that were answered exactly right, with its 95% interval."""

    accuracy: float
    interval: Interval
    n: int


@dataclass(frozen=True)
class Coverage:
    """What abstaining on the least sure rows would give.

    Attributes:
        share: The share of rows that are answered, the surest first.
        accuracy: The accuracy on those.
        min_confidence: The lowest confidence among them.
    """

    share: float
    accuracy: float
    min_confidence: float


@dataclass(frozen=True)
class Calibration:
    """How far a strategy's confidence can be believed.

    Attributes:
        error: The mean gap between confidence and accuracy, over ten bands of confidence.
        brier: The mean squared error of the confidence.
        brier_of_a_constant: The same for always stating the accuracy. Only a lower `brier` tells sure
            answers from doubtful ones.
        bands: The mean confidence, the accuracy and the number of rows in each band.
        coverage: The accuracy on the surest tenth of the rows, two tenths, and so on.
    """

    error: float
    brier: float
    brier_of_a_constant: float
    bands: Sequence[tuple[float, float, int]]
    coverage: Sequence[Coverage]

    @classmethod
    def of(cls, answers: Sequence[tuple[float, bool]]) -> "Calibration":
        """From each answer's confidence and whether it was right."""
        bands = confidence_bands(answers)
        accuracy = fmean(is_right for _, is_right in answers)
        surest = sorted(answers, key=lambda answer: -answer[0])
        coverage = []
        for tenths in range(1, 11):
            answered = surest[: math.ceil(len(surest) * tenths / 10)]
            coverage.append(
                Coverage(tenths / 10, fmean(is_right for _, is_right in answered), answered[-1][0])
            )
        return cls(
            error=sum(abs(confidence - right) * size for confidence, right, size in bands) / len(answers),
            brier=fmean((confidence - is_right) ** 2 for confidence, is_right in answers),
            brier_of_a_constant=accuracy * (1 - accuracy),
            bands=bands,
            coverage=coverage,
        )


@dataclass(frozen=True)
class Score:
    """How one strategy did. An unusable reply counts as wrong. A failed call counts only in `failed`.

    Attributes:
        accuracy: The share of rows answered exactly right.
        interval: Its 95% interval.
        macro_f1: The mean of each label's F1.
        n: The number of rows that were scored.
        unusable: The number of replies that held no answer.
        cut_off: How many of those ran out of tokens.
        failed: The number of calls that gave no reply.
        usage: What all the rows cost.
        gains: The gain over each other strategy, on the rows that both were scored on.
        confusions: The commonest mistakes, each as truth, answer and times.
        calibration: None if the answers have no confidence.
        share_asked: The share of rows for which the model was called.
        figures: The metrics of the task's kind: `mae`, `kappa` and `spearman` of the answered rows for a
            scale, and `micro_f1` and `macro_f1` for tags. Labels have Cohen's `kappa`, and two labels
            also the true-positive and true-negative rates `tpr` and `tnr`.
        per_label: The precision, recall and F1 of each label or tag.
        positive_label: Of two labels, the one that `tpr` is about.
        parents: The scores one level up, if labels have parents.
        targets: Whether each recall and precision in the guide held.
        mistake_cost: The mean cost of a row's mistakes, if the guide gives costs.
        random_sample: The accuracy on the rows that `suggest` picked at random, if there are any.
        fields: For records, the accuracy, precision, recall and F1 of each field.
    """

    accuracy: float | None
    interval: Interval | None
    macro_f1: float | None
    n: int
    unusable: int
    cut_off: int
    failed: int
    usage: Usage = field(repr=False)
    gains: Mapping[str, Gain] = field(repr=False)
    confusions: Sequence[tuple[LabelValue, LabelValue, int]] = field(repr=False)
    calibration: Calibration | None = field(repr=False)
    share_asked: float
    figures: Metrics
    per_label: Mapping[LabelValue, LabelScore] = field(default_factory=dict, repr=False)
    positive_label: LabelValue | None = field(default=None, repr=False)
    parents: ParentScore | None = field(default=None, repr=False)
    targets: Sequence[TargetResult] = field(default=(), repr=False)
    mistake_cost: float | None = field(default=None, repr=False)
    random_sample: Accuracy | None = field(default=None, repr=False)
    fields: Mapping[str, Metrics] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Suggestibility:
    """Accuracy when the model is shown a critique of the very row that it is asked.

    Attributes:
        truth: The accuracy after a critique written from the true label.
        lying: The accuracy after one written from a wrong label.
        s: The difference. At 1, a wrong label in memory is always obeyed.
        n: The number of rows.
    """

    truth: float
    lying: float
    s: float
    n: int


def score(
    kind: Kind,
    rows: Sequence[Outcome],
    others: Mapping[str, Sequence[Outcome]],
    numeric_values: Mapping[LabelValue | None, float],
) -> Score:
    """Score one strategy's rows. `others` are the same rows under the other strategies."""
    scored = [row for row in rows if row.status != "failed"]
    right = sum(row.is_right for row in scored)
    pairs = [(row.truth, row.label) for row in scored]
    metrics = kind.metrics(pairs, numeric_values)
    scores = [row.score for row in scored if row.score is not None]
    if scores:
        metrics |= {"score": fmean(scores)}

    confident = [(row.confidence, row.is_right) for row in scored if row.confidence is not None]
    gains = {name: gain_of(rows, other_rows) for name, other_rows in others.items()}
    return Score(
        accuracy=right / len(scored) if scored else None,
        interval=wilson_interval(right, len(scored)) if scored else None,
        macro_f1=kind.macro_f1(pairs),
        n=len(scored),
        unusable=sum(row.status == "unusable" for row in rows),
        cut_off=sum(row.is_cut_off for row in rows),
        failed=len(rows) - len(scored),
        usage=sum((row.usage for row in rows), Usage()),
        gains={name: gain for name, gain in gains.items() if gain},
        confusions=[(*pair, times) for pair, times in kind.confusions(pairs).most_common(_CONFUSIONS_SHOWN)],
        calibration=Calibration.of(confident) if confident else None,
        share_asked=sum(row.usage.calls > 0 for row in scored) / max(len(scored), 1),
        figures=metrics,
        fields=kind.field_metrics(pairs),
        per_label=score_labels(pairs, kind.listed),
    )


def with_task_scores(found: Score, kind: Kind, task: Task, rows: Sequence[Outcome]) -> Score:
    """Add the scores that depend on the task's labels, parents and targets."""
    pairs = [(row.truth, row.label) for row in rows if row.status != "failed"]
    found = replace(
        found,
        parents=score_parents(pairs, task.parents),
        targets=check_targets(found.per_label, task.targets),
        mistake_cost=mean_cost(pairs, task.targets, kind),
    )
    two = positive_and_negative(task.values, [row.truth for row in rows], task.targets)
    if two is None or "tpr" not in kind.figure_names(task):
        return found
    tpr, tnr = (found.per_label[label].recall if label in found.per_label else None for label in two)
    return replace(found, positive_label=two[0], figures=found.figures | {"tpr": tpr, "tnr": tnr})


def accuracy_of(rows: Sequence[Outcome]) -> Accuracy | None:
    scored = [row for row in rows if row.status != "failed"]
    if not scored:
        return None
    right = sum(row.is_right for row in scored)
    return Accuracy(right / len(scored), wilson_interval(right, len(scored)), len(scored))


def gain_of(rows: Sequence[Outcome], others: Sequence[Outcome]) -> Gain | None:
    pairs = [
        (row.is_right, other.is_right)
        for row, other in zip(rows, others, strict=True)
        if "failed" not in (row.status, other.status)
    ]
    return Gain(*paired_gain(pairs)) if pairs else None
