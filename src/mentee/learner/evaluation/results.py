"""Strategies compared on the same rows: the results, kept apart from how they were obtained."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from mentee.example import Example, LabelValue
from mentee.kinds import KINDS
from mentee.kinds.base import Metrics
from mentee.learner.evaluation.metrics import Outcome, Score, Suggestibility, has_single_labels, score
from mentee.learner.evaluation.text import as_text


@dataclass(frozen=True)
class Evaluation:
    """Strategies compared on the same rows. Print it for the table that `mentee eval` shows.

    Attributes:
        rows: Each strategy's outcomes, by its name.
        kind: The task's kind.
        rows_in_memory: How many test rows are also lessons, which makes the scores too high.
        suggestions: If suggestibility was measured, each row's answers after a true and a lying critique.
        examples: The examples that were scored, in the order of the rows.
        scale: The number that each score stands for.
        raters: Where rows have several scores, how well each agrees with the median of the others.
    """

    rows: Mapping[str, Sequence[Outcome]]
    kind: str = "labels"
    rows_in_memory: int = 0
    suggestions: Sequence[tuple[Outcome, Outcome]] = ()
    examples: Sequence[Example] = field(default=(), repr=False)
    scale: Mapping[LabelValue | None, float] = field(default_factory=dict, repr=False)
    raters: Metrics | None = None

    @property
    def has_labels(self) -> bool:
        """Whether each row has one label from a fixed set, so that confusions can be counted."""
        return has_single_labels(KINDS[self.kind])

    @cached_property
    def strategies(self) -> dict[str, Score]:
        """Each strategy's score, by its name."""
        scores = {}
        for name, rows in self.rows.items():
            others = {other: its_rows for other, its_rows in self.rows.items() if other != name}
            scores[name] = score(KINDS[self.kind], rows, others, self.scale)
        return scores

    @property
    def best(self) -> str:
        """The name of the best strategy: by kappa for a scale, by micro-F1 for tags, and else by accuracy."""
        return max(
            self.strategies, key=lambda name: (self.main_figure(name), self.strategies[name].accuracy or 0)
        )

    def main_figure(self, strategy: str) -> float:
        """Return a strategy's kappa for a scale, its micro-F1 for tags, and else its accuracy.

        Args:
            strategy: Its name.
        """
        found = self.strategies[strategy]
        return {"accuracy": found.accuracy, **found.figures}.get(KINDS[self.kind].main_metric) or 0

    @property
    def baseline(self) -> str:
        """The strategy that gains are shown against: `zero_shot`, or else the first."""
        return "zero_shot" if "zero_shot" in self.rows else next(iter(self.rows))

    @property
    def suggestibility(self) -> Suggestibility | None:
        """How far a wrong critique is obeyed, if that was measured."""
        pairs = [pair for pair in self.suggestions if all(row.status != "failed" for row in pair)]
        if not pairs:
            return None
        truth = fmean(after_truth.is_right for after_truth, _ in pairs)
        lying = fmean(after_lie.is_right for _, after_lie in pairs)
        return Suggestibility(truth, lying, truth - lying, len(pairs))

    def to_dict(self) -> dict[str, Any]:
        """The results as `mentee eval --json` prints them."""
        scores = {name: asdict(found) for name, found in self.strategies.items()}
        for values in scores.values():
            values |= values.pop("usage") | values.pop("figures")
            values["confusions"] = [
                {"truth": truth, "label": label, "times": times}
                for truth, label, times in values["confusions"]
            ]
        result = {"strategies": scores, "rows_in_memory": self.rows_in_memory}
        if self.suggestibility:
            result["suggestibility"] = asdict(self.suggestibility)
        if self.raters:
            result["raters"] = self.raters
        return result

    def __str__(self) -> str:
        return as_text(self.strategies, self.baseline, self.best, self.raters, self.suggestibility)
