"""A score on an ordered scale, of numbers or of steps that a guide lists."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean, pvariance

import numpy as np

from mentee.data.values import NUMBER, SCORE, Format, best_formats, numbers_of, the_format
from mentee.errors import InputError
from mentee.example import Example, Input, LabelValue, label_text
from mentee.kinds.base import Groups, Metrics, NumericValues, Pairs
from mentee.kinds.choice import LabelEncoding, ListedKind
from mentee.kinds.labels import Labels
from mentee.kinds.raters import by_input
from mentee.messages import Fix, notify, option
from mentee.models.base import Vectors
from mentee.task import Label, Task
from mentee.util.statistics import rank_correlation
from mentee.util.text import counted, excerpt

# A lesson also speaks for the scores beside its own, by this factor for each step.
_NEIGHBOUR_WEIGHT = 0.3


class ScaleEncoding(LabelEncoding):
    def targets(self, truths: np.ndarray) -> Vectors:
        weights = _NEIGHBOUR_WEIGHT ** np.abs(truths - np.arange(len(self.choices)))
        return np.asarray(weights - weights.mean(axis=1, keepdims=True), np.float32)

    def decide(self, table: Vectors, needs_a_label: bool) -> np.ndarray:
        """The median, which is off by least."""
        return np.asarray((table.cumsum(axis=1) >= 0.5).argmax(axis=1))


class Scale(Labels):
    name = "scale"
    _encoding = ScaleEncoding
    converts_to = ("labels",)
    lead = "Score: "
    labels_heading = "Answer with one of these scores, which run from lowest to highest:"
    metric_names = ("mae", "kappa", "spearman")
    main_metric = "kappa"
    metrics_note = "Mean absolute error, quadratic weighted kappa and rank correlation."

    def refuse_doubtful(self, task: Task, examples: Sequence[Example], is_kind_stated: bool) -> None:
        if _numbers(task, task.values) is not None:
            return
        unordered = [label for label in _labels_of(examples) if not task.label_for(label)]
        unordered += [label.value for label in task.labels if not label.is_declared]
        if unordered:
            raise InputError(
                f"The place of '{excerpt(unordered[0])}' on the scale is not known.",
                Fix(
                    "List all the scores from lowest to highest in a {}.",
                    option("guide"),
                    client="Use one of the task's scores, or numbers.",
                ),
            )

    def meant_by(self, task: Task, value: LabelValue) -> Label | None:
        return None

    def remark_on_new(self, task: Task, label: Label) -> str | None:
        """Why a new score may be a mistake. Even a file seldom widens a scale on purpose."""
        numbers = _numbers(task, [*task.values, label.value])
        if numbers is None or len(task.labels) < 2:
            return None
        lowest, highest = task.labels[0], task.labels[-1]
        if numbers[lowest.value] <= numbers[label.value] <= numbers[highest.value]:
            return None
        return f"It is outside the scale's range, which was {lowest.name} to {highest.name}."

    def with_formats(self, task: Task, examples: Sequence[Example]) -> Task:
        stored = task.settings.label_formats.get(SCORE)
        new = [
            label for label in _labels_of(examples) if isinstance(label, str) and not task.label_for(label)
        ]
        texts = [
            label_text(label) for label in (*task.values, *_labels_of(examples)) if _is_as_written(label)
        ]
        best = best_formats(texts, known=Format.parse(stored) if stored else NUMBER)
        if not new or best == [NUMBER]:
            return task
        format = the_format(best, new if len(best) == 1 else texts, SCORE, "label_formats")
        return replace(task, settings=replace(task.settings, label_formats={SCORE: str(format)}))

    def normalise(self, task: Task, examples: Sequence[Example]) -> list[Example]:
        task, checked = self.with_formats(task, examples), super().normalise(task, examples)
        for label in _labels_of(checked):
            if not task.label_for(label) and _numbers(task, [label]) is None:
                raise InputError(
                    f"The score '{excerpt(label)}' is not a number.",
                    Fix(
                        "Correct it, or list the scores from lowest to highest in a {}.",
                        option("guide"),
                        client="Correct it.",
                    ),
                )
        return checked

    def resolve_repeats(self, task: Task, groups: Groups) -> Groups:
        rated = sum(len(group) > 1 for group in groups.values())
        if not rated:
            return groups
        notify(
            f"Several scores were given to {counted(rated, 'input')}; the median stands.", level=logging.INFO
        )
        values = self.numeric_values(task, _labels_of(row for group in groups.values() for row in group))
        return {id: _with_median_last(group, values) for id, group in groups.items()}

    def agreement(self, task: Task, groups: Groups) -> Metrics | None:
        return None

    def describe(self, task: Task, labelled: Iterable[tuple[Input | None, LabelValue]]) -> Task:
        """A scale of numbers is in their order, however they arrived."""
        numbers = _numbers(task, task.values)
        if numbers is None:
            return task
        return replace(task, labels=tuple(sorted(task.labels, key=lambda label: numbers[label.value])))

    def check_guide(self, task: Task) -> None:
        ListedKind.check_guide(self, task)

    def figure_names(self, task: Task) -> list[str]:
        return ["accuracy", "macro_f1", *self.metric_names]

    def pool_raters(self, task: Task, examples: Sequence[Example]) -> tuple[list[Example], Metrics | None]:
        """Rows with one input are its raters, and the truth is their median."""
        values = self.numeric_values(task, _labels_of(examples))
        groups = by_input(examples)
        pairs = []
        for group in groups.values():
            for i, rating in enumerate(group):
                others = [*group[:i], *group[i + 1 :]]
                if others:
                    median = _with_median_last(others, values)[-1]
                    pairs.append((values[median.label], values[rating.label]))
        medians = [_with_median_last(group, values)[-1] for group in groups.values()]
        return medians, score_metrics(pairs) if pairs else None

    def numeric_values(self, task: Task, truths: Iterable[LabelValue]) -> NumericValues:
        """Each label's number if the scale is of numbers, or else its step."""
        labels = list(dict.fromkeys([*task.values, *truths]))
        numbers = _numbers(task, [task.spelt(label) for label in labels])
        if numbers is None:
            return {label: task.position_of(label) or 0 for label in labels}
        return {label: numbers[task.spelt(label)] for label in labels}

    def metrics(self, pairs: Pairs, numeric_values: NumericValues) -> Metrics:
        answered = [(truth, answer) for truth, answer in pairs if answer is not None]
        return score_metrics([(numeric_values[truth], numeric_values[answer]) for truth, answer in answered])


def score_metrics(pairs: Sequence[tuple[float, float]]) -> Metrics:
    """Score (truth, answer) pairs of numbers. Kappa has quadratic weights."""
    if not pairs:
        return dict.fromkeys(Scale.metric_names)
    truths, answers = zip(*pairs, strict=True)
    squared_error = fmean((truth - answer) ** 2 for truth, answer in pairs)
    by_chance = pvariance(truths) + pvariance(answers) + (fmean(truths) - fmean(answers)) ** 2
    return {
        "mae": fmean(abs(truth - answer) for truth, answer in pairs),
        "kappa": 1 - squared_error / by_chance if by_chance else None,
        "spearman": rank_correlation(pairs),
    }


def _numbers(task: Task, labels: Iterable[LabelValue]) -> dict[LabelValue, float] | None:
    return numbers_of(labels, task.settings.label_formats.get(SCORE))


def _is_as_written(label: LabelValue) -> bool:
    """A float was never written with any particular mark."""
    return isinstance(label, str | int)


def _labels_of(examples: Iterable[Example]) -> list[LabelValue]:
    return list(dict.fromkeys(example.label for example in examples if example.label is not None))


def _with_median_last(ratings: Sequence[Example], values: NumericValues) -> list[Example]:
    """Between two middle scores, the median is the lower."""
    ranked = sorted(range(len(ratings)), key=lambda i: values[ratings[i].label])
    middle = ranked[(len(ranked) - 1) // 2]
    return [*ratings[:middle], *ratings[middle + 1 :], ratings[middle]]
