"""The tables of an evaluation that the terminal, a notebook and the HTML page all show."""

from collections.abc import Iterator, Mapping, Sequence

from mentee.example import LabelValue, label_text
from mentee.kinds.base import Metrics
from mentee.kinds.raters import describe_agreement
from mentee.learner.evaluation.curve import CurvePoint
from mentee.learner.evaluation.metrics import Gain, Score
from mentee.learner.evaluation.per_label import LabelScore
from mentee.reports import charts
from mentee.reports.table import Column, Table, Value
from mentee.util.statistics import Interval
from mentee.util.text import counted, excerpt

Scores = Mapping[str, Score]

_VERDICTS = {True: "held", False: "MISSED", None: "no rows to tell"}


def percent_cell(share: float | None, interval: Interval | None) -> str:
    if share is None or interval is None:
        return "-"
    return f"{share * 100:.1f} [{interval[0] * 100:.0f}, {interval[1] * 100:.0f}]"


def gain_cell(gain: Gain | None) -> str:
    if gain is None:
        return "-"
    return f"{gain.mean * 100:+.1f} [{gain.interval[0] * 100:+.0f}, {gain.interval[1] * 100:+.0f}]"


def label_table(title: str, scores: Mapping[LabelValue, LabelScore], limit: int | None = None) -> Table:
    """Where there are more labels than the `limit`, those with the lowest F1 are shown."""
    labels = list(scores)
    if limit and len(labels) > limit:
        title += f" (the {limit} of {len(labels):,} with the lowest F1)"
        labels = sorted(labels, key=lambda label: scores[label].f1)[:limit]
    rows: list[list[Value]] = []
    for label in labels:
        found = scores[label]
        rows.append(
            [
                excerpt(label_text(label)),
                found.n,
                percent_cell(found.precision, found.precision_interval),
                percent_cell(found.recall, found.recall_interval),
                percent_cell(found.f1, found.f1_interval),
            ]
        )
    return Table(title, [Column("label"), Column("rows", ",d"), *_figures("precision", "recall", "F1")], rows)


def field_table(title: str, scores: Mapping[str, Metrics]) -> Table:
    headings = {"accuracy": "accuracy", "precision": "precision", "recall": "recall", "f1": "F1"}
    rows: list[list[Value]] = [
        [excerpt(name), *(share and 100 * share for share in map(found.get, headings))]
        for name, found in scores.items()
    ]
    return Table(title, [Column("field"), *(Column(heading, ".1f") for heading in headings.values())], rows)


def agreement_table(scores: Scores, raters: Metrics | None) -> Table:
    figures = {name: dict(score.figures) for name, score in scores.items()}
    for name, score in scores.items():
        if score.mistake_cost is not None:
            figures[name]["cost of mistakes a row"] = score.mistake_cost
    names = list(dict.fromkeys(name for metrics in figures.values() for name in metrics))
    if raters:
        figures["a rater"] = raters
    rows: list[list[Value]] = [[of, *map(metrics.get, names)] for of, metrics in figures.items()]
    columns = [Column("agreement of"), *(Column(name, ".3f") for name in names)]
    return Table("", columns, rows if names else [])


def agreement_notes(scores: Scores, raters: Metrics | None) -> Iterator[str]:
    positive = next(iter(scores.values())).positive_label
    if positive is not None:
        yield f"tpr and tnr: the true-positive and true-negative rates, with '{excerpt(positive)}' positive."
    if raters and "agreement" in raters:
        yield f"{describe_agreement(raters)} The truth is their majority."


def parent_table(scores: Scores) -> Table:
    rows: list[list[Value]] = [
        [name, percent_cell(score.parents.accuracy, score.parents.interval), 100 * score.parents.macro_f1]
        for name, score in scores.items()
        if score.parents
    ]
    columns = [Column("strategy"), *_figures("accuracy"), Column("macro-F1", ".1f")]
    return Table("By the labels' parents", columns, rows)


def target_table(scores: Scores) -> Table:
    rows: list[list[Value]] = [
        [
            f"{result.metric} of {excerpt(result.label)}",
            name,
            100 * result.target,
            percent_cell(result.value, result.interval),
            _VERDICTS[result.held],
        ]
        for name, score in scores.items()
        for result in score.targets
    ]
    columns = [Column("target"), Column("strategy"), Column("wanted", ".1f"), *_figures("measured")]
    return Table("The guide's targets", [*columns, Column("result")], rows)


def random_sample_notes(scores: Scores) -> Iterator[str]:
    samples = {name: score.random_sample for name, score in scores.items() if score.random_sample}
    if samples:
        size = max(sample.n for sample in samples.values())
        listed = ", ".join(f"{name} {percent_cell(s.accuracy, s.interval)}" for name, s in samples.items())
        yield (
            "Suggested rows are harder than most. For an unbiased accuracy, go by the "
            f"{counted(size, 'row')} picked at random: {listed}."
        )


def curve_table(points: Sequence[CurvePoint]) -> Table:
    rows: list[list[Value]] = [
        [point.strategy, point.lessons, percent_cell(point.accuracy, point.interval), gain_cell(point.gain)]
        for point in points
    ]
    columns = [Column("strategy"), Column("lessons", ",d"), *_figures("accuracy", "gain on half as many")]
    return Table("Learning curve", columns, rows)


def curve_chart(points: Sequence[CurvePoint]) -> str:
    series: dict[str, list[tuple[float, float]]] = {}
    for point in points:
        series.setdefault(point.strategy, []).append((point.lessons, 100 * point.accuracy))
    return charts.points("Accuracy against lessons", "lessons", "accuracy, %", series, joined=True)


def _figures(*names: str) -> list[Column]:
    """Columns of figures that are written out already."""
    return [Column(name, "s") for name in names]
