"""Strategies compared on the same rows: the results, kept apart from how they were obtained."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import compress, zip_longest
from statistics import fmean
from typing import Any

from mentee.data.columns import SAMPLING_COLUMN
from mentee.errors import InputError
from mentee.evaluation.curve import CurvePoint
from mentee.evaluation.metrics import Outcome, Score, Suggestibility, accuracy_of, score, with_task_scores
from mentee.evaluation.splits import Part
from mentee.evaluation.tables import Summary, as_notebook_html, as_text
from mentee.example import Example, LabelValue, label_text
from mentee.kinds import KINDS
from mentee.kinds.base import Metrics
from mentee.kinds.labels import Labels
from mentee.memory.sampling import RANDOM
from mentee.messages import Message, Surface, rendered
from mentee.reports.formats import as_frame
from mentee.task import Task
from mentee.util.statistics import exact_interval
from mentee.util.text import counted


@dataclass(frozen=True)
class Evaluation:
    """Strategies compared on the same rows. Print it for the table that `mentee eval` shows.

    Attributes:
        rows: Each strategy's outcomes, by its name.
        kind: The task's kind.
        rows_in_memory: How many test rows are lessons or their near-copies, and were answered without them.
        suggestions: If suggestibility was measured, each row's answers after a true and a lying critique.
        examples: The examples that were scored, in the order of the rows.
        scale: The number that each score stands for.
        raters: Where rows have several scores, how well each agrees with the median of the others.
            For labels, the raters' `agreement` in pairs and Fleiss' `kappa`.
        curve: Each strategy's accuracy with fewer lessons, if that was measured.
        notices: Anything else to know, such as that some test rows have labels that were never taught.
    """

    rows: Mapping[str, Sequence[Outcome]]
    kind: str = "labels"
    rows_in_memory: int = 0
    suggestions: Sequence[tuple[Outcome, Outcome]] = ()
    examples: Sequence[Example] = field(default=(), repr=False)
    scale: Mapping[LabelValue | None, float] = field(default_factory=dict, repr=False)
    raters: Metrics | None = None
    curve: Sequence[CurvePoint] = ()
    task: Task | None = field(default=None, compare=False)
    notices: Sequence[Message] = field(default=(), compare=False)
    parts: Sequence[Part] = field(default=(), compare=False)
    independent_share: float = 1.0
    """How much the rows count in the accuracy's interval: less if they are near-copies, or folds."""

    @property
    def has_labels(self) -> bool:
        """Whether each row has one label from a fixed set, so that confusions can be counted."""
        return isinstance(KINDS[self.kind], Labels)

    @cached_property
    def strategies(self) -> dict[str, Score]:
        """Each strategy's score, by its name."""
        scores, kind = {}, KINDS[self.kind]
        is_random = [example.metadata.get(SAMPLING_COLUMN) == RANDOM for example in self.examples]
        for name, rows in self.rows.items():
            others = {other: its_rows for other, its_rows in self.rows.items() if other != name}
            found = score(kind, rows, others, self.scale)
            if found.accuracy is not None and self.independent_share < 1:
                size = self.independent_share * found.n
                found = replace(found, interval=exact_interval(found.accuracy * size, size))
            if self.task:
                found = with_task_scores(found, kind, self.task, rows)
            scores[name] = replace(found, random_sample=accuracy_of(list(compress(rows, is_random))))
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

    def to_dict(self, surface: Surface = "python") -> dict[str, Any]:
        """The results as `mentee eval --json` prints them.

        Args:
            surface: Whom the notices are worded for.
        """
        scores = {name: asdict(found) for name, found in self.strategies.items()}
        for values in scores.values():
            values |= values.pop("usage") | values.pop("figures")
            values["confusions"] = [
                {"truth": truth, "label": label, "times": times}
                for truth, label, times in values["confusions"]
            ]
            for level in filter(None, (values, values["parents"])):
                level["per_label"] = {label_text(label): found for label, found in level["per_label"].items()}
        result: dict[str, Any] = {"strategies": scores, "rows_in_memory": self.rows_in_memory}
        if self.suggestibility:
            result["suggestibility"] = asdict(self.suggestibility)
        if self.raters:
            result["raters"] = self.raters
        if self.curve:
            result["curve"] = list(map(asdict, self.curve))
        return result | {"notices": rendered(self.notices, surface)}

    def to_frame(self, of: str = "strategies") -> Any:
        """Return the results as a pandas DataFrame.

        Args:
            of: What a row is: `"strategies"`, `"labels"`, test `"rows"` or the points of the `"curve"`.
        """
        records = {
            "strategies": self._strategy_records,
            "labels": self._label_records,
            "rows": self._row_records,
            "curve": self._curve_records,
        }
        if of not in records:
            raise InputError(f"An evaluation has no table '{of}'.", f"Choose from: {', '.join(records)}.")
        return as_frame(list(records[of]()))

    def _strategy_records(self) -> Iterator[dict[str, Any]]:
        for name, found in self.strategies.items():
            low, high = found.interval or (None, None)
            yield {
                "strategy": name,
                "n": found.n,
                "accuracy": found.accuracy,
                "accuracy_low": low,
                "accuracy_high": high,
                "macro_f1": found.macro_f1,
                **found.figures,
                "unusable": found.unusable,
                "failed": found.failed,
                **found.usage.to_dict(),
            }

    def _label_records(self) -> Iterator[dict[str, Any]]:
        for name, found in self.strategies.items():
            for label, scores in found.per_label.items():
                yield {"strategy": name, "label": label, **vars(scores)}

    def _row_records(self) -> Iterator[dict[str, Any]]:
        for name, rows in self.rows.items():
            for row, example in zip_longest(rows, self.examples):
                shown = ("truth", "label", "is_right", "confidence", "status", "error")
                question = {"strategy": name, "id": row.id, "input": example and example.input}
                yield question | {column: getattr(row, column) for column in shown}

    def _curve_records(self) -> Iterator[dict[str, Any]]:
        for point in self.curve:
            yield vars(point) | {"gain": point.gain and point.gain.mean}

    def _repr_html_(self) -> str:
        return as_notebook_html(self._summary)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name} {self.main_figure(name):.3f}" for name in self.rows)
        size = len(next(iter(self.rows.values()), ()))
        return f"<Evaluation of {counted(size, 'row')}, by {KINDS[self.kind].main_metric}: {figures}>"

    @property
    def _summary(self) -> Summary:
        return Summary(
            self.strategies, self.baseline, self.best, self.raters, self.suggestibility, self.curve
        )

    def __str__(self) -> str:
        return as_text(self._summary)
