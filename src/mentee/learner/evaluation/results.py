"""Strategies compared on the same rows: the figures, kept apart from how they were obtained."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from mentee.example import Example, LabelValue, tags_of
from mentee.learner import agreement
from mentee.learner.evaluation.metrics import Calibration
from mentee.learner.prediction import Prediction, Status
from mentee.memory.records import Kind
from mentee.usage import Usage
from mentee.util.statistics import Interval, macro_f1, paired_gain, wilson_interval


@dataclass(frozen=True)
class Outcome:
    """One row under one strategy, without its text."""

    id: str | int | None
    truth: LabelValue
    label: LabelValue | None
    status: Status
    confidence: float | None = None
    probabilities: Mapping[LabelValue, float] | None = None
    usage: Usage = Usage()  # noqa: RUF009
    error: str | None = None
    is_cut_off: bool = False
    can_retry: bool = False

    @classmethod
    def of(cls, answer: Prediction, truth: LabelValue) -> "Outcome":
        shared = {name: getattr(answer, name) for name in cls.__dataclass_fields__ if name != "truth"}
        return cls(truth=truth, **shared)

    @property
    def is_right(self) -> bool:
        return self.label is not None and self.label == self.truth


@dataclass(frozen=True)
class Gain:
    mean: float
    interval: Interval


@dataclass(frozen=True)
class Score:
    """An unusable reply counts as wrong. A failed call is missing, and counts only in `failed`."""

    accuracy: float | None
    interval: Interval | None
    macro_f1: float | None
    n: int
    unusable: int
    cut_off: int
    """The part of `unusable` that ran out of tokens."""
    failed: int
    usage: Usage
    gains: Mapping[str, Gain]
    """Over each other strategy, on the rows that both were scored on."""
    confusions: Sequence[tuple[LabelValue, LabelValue, int]]
    """The commonest (truth, answer, times)."""
    calibration: Calibration | None
    """None if the answers have no confidence."""
    share_asked: float
    """Of the rows: those for which the model was called."""
    figures: agreement.Figures
    """For a scale `mae`, `kappa` and `spearman` of the answered rows; for tags `micro_f1` and `macro_f1`."""


@dataclass(frozen=True)
class Suggestibility:
    """Accuracy when the model is shown a critique of the very row, from its true label or a wrong one."""

    truth: float
    lying: float
    s: float
    """The difference. At 1, a wrong label in memory is always obeyed."""
    n: int


@dataclass(frozen=True)
class Evaluation:
    rows: Mapping[str, Sequence[Outcome]]
    """By strategy."""
    kind: Kind = "labels"
    rows_in_memory: int = 0
    suggestions: Sequence[tuple[Outcome, Outcome]] = ()
    """If they were asked for: each row's answers after a true critique and after a lying one."""
    examples: Sequence[Example] = field(default=(), repr=False)
    """Those that were scored, in the order of the rows."""
    scale: Mapping[LabelValue | None, float] = field(default_factory=dict, repr=False)
    raters: agreement.Figures | None = None
    """Where rows have several scores: how each agrees with the median of the others."""

    @property
    def has_labels(self) -> bool:
        """Options and sets of tags leave no labels to average over or confuse."""
        return self.kind in ("labels", "scale")

    @cached_property
    def strategies(self) -> dict[str, Score]:
        return {name: self._score(name) for name in self.rows}

    @property
    def best(self) -> str:
        def merit(name: str) -> tuple[float, float]:
            score = self.strategies[name]
            return score.figures.get("kappa") or score.figures.get("micro_f1") or 0, score.accuracy or 0

        return max(self.strategies, key=merit)

    @property
    def baseline(self) -> str:
        return "zero_shot" if "zero_shot" in self.rows else next(iter(self.rows))

    @property
    def suggestibility(self) -> Suggestibility | None:
        if not (pairs := [pair for pair in self.suggestions if all(one.status != "failed" for one in pair)]):
            return None
        truth, lying = (sum(pair[side].is_right for pair in pairs) / len(pairs) for side in (0, 1))
        return Suggestibility(truth, lying, truth - lying, len(pairs))

    def _score(self, name: str) -> Score:
        rows = self.rows[name]
        scored = [row for row in rows if row.status != "failed"]
        right = sum(row.is_right for row in scored)
        mistakes = Counter(
            (row.truth, row.label) for row in scored if row.label is not None and not row.is_right
        )
        confident = [(row.confidence, row.is_right) for row in scored if row.confidence is not None]
        figures = self._figures(scored)
        return Score(
            accuracy=right / len(scored) if scored else None,
            interval=wilson_interval(right, len(scored)) if scored else None,
            macro_f1=macro_f1((row.truth, row.label) for row in scored)
            if scored and self.has_labels
            else figures.get("macro_f1"),
            figures=figures,
            n=len(scored),
            unusable=sum(row.status == "unusable" for row in rows),
            cut_off=sum(row.is_cut_off for row in rows),
            failed=len(rows) - len(scored),
            usage=sum((row.usage for row in rows), Usage()),
            gains={
                other: gain
                for other in self.rows
                if other != name and (gain := _gain(rows, self.rows[other]))
            },
            confusions=[(*pair, times) for pair, times in mistakes.most_common(5) if self.has_labels],
            calibration=Calibration.of(confident) if confident else None,
            share_asked=sum(row.usage.calls > 0 for row in scored) / max(len(scored), 1),
        )

    def _figures(self, rows: Sequence[Outcome]) -> agreement.Figures:
        if self.kind == "scale":
            pairs = [(self.scale[row.truth], self.scale[row.label]) for row in rows if row.label is not None]
            return agreement.of_scores(pairs)
        if self.kind == "tags":
            return agreement.of_tags([(tags_of(row.truth), tags_of(row.label or ())) for row in rows])
        return {}

    def to_dict(self) -> dict[str, Any]:
        """As `mentee eval --json` prints it."""
        scores = {name: asdict(score) for name, score in self.strategies.items()}
        for score in scores.values():
            score |= score.pop("usage") | score.pop("figures")
            score["confusions"] = [
                dict(zip(("truth", "label", "times"), one, strict=True)) for one in score["confusions"]
            ]
        measured = {"suggestibility": asdict(found)} if (found := self.suggestibility) else {}
        return (
            {"strategies": scores, "rows_in_memory": self.rows_in_memory}
            | measured
            | ({"raters": self.raters} if self.raters else {})
        )

    def __str__(self) -> str:
        from mentee.learner.evaluation.text import as_text

        return as_text(self)


def _gain(rows: Sequence[Outcome], others: Sequence[Outcome]) -> Gain | None:
    both = zip(rows, others, strict=True)
    pairs = [
        (row.is_right, other.is_right) for row, other in both if "failed" not in (row.status, other.status)
    ]
    return Gain(*paired_gain(pairs)) if pairs else None
