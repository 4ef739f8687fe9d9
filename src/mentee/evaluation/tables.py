"""An evaluation's scores as tables, for the page and notebooks, and as text for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mentee.evaluation.curve import CurvePoint, advice
from mentee.evaluation.metrics import Gain, LabelScore, Score, Suggestibility
from mentee.example import LabelValue, label_text
from mentee.kinds.base import Metrics
from mentee.kinds.raters import describe_agreement
from mentee.reports import charts
from mentee.reports.formats import aligned, as_fragment
from mentee.reports.table import Column, Table, Value
from mentee.util.statistics import Interval
from mentee.util.text import counted, excerpt

Scores = Mapping[str, Score]

_VERDICTS = {True: "held", False: "MISSED", None: "no rows to tell"}

_MAX_LABELS = 20

_Block = tuple[Table, list[str]]
"""A table, and the sentences under it."""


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


@dataclass(frozen=True)
class Summary:
    scores: Mapping[str, Score]
    baseline: str
    best: str
    raters: Metrics | None
    suggestibility: Suggestibility | None
    curve: Sequence[CurvePoint]


def detailed_strategies(scores: Mapping[str, Score], best: str) -> list[str]:
    """Those whose labels are listed: all of a few, or else the best and the default."""
    return [name for name in scores if len(scores) <= 3 or name in (best, "auto")]


def as_text(summary: Summary) -> str:
    paragraphs = []
    for table, notes in _blocks(summary):
        paragraphs.append(f"{table.title}:\n{aligned(table)}" if table.title else aligned(table))
        if notes:
            paragraphs.append("\n".join(notes))
    confusions = summary.scores[summary.best].confusions
    if confusions:
        lines = [
            f"{times:>4}  {excerpt(truth)} taken for {excerpt(label)}" for truth, label, times in confusions
        ]
        paragraphs.append("\n".join([f"Commonest confusions of {summary.best}:", *lines]))
    return "\n\n".join(paragraphs)


def as_notebook_html(summary: Summary) -> str:
    fragments = [as_fragment([table], notes) for table, notes in _blocks(summary)]
    if summary.curve:
        fragments.append(as_fragment([], charts=[curve_chart(summary.curve)]))
    return "".join(fragments)


def _blocks(summary: Summary) -> list[_Block]:
    scores, raters = summary.scores, summary.raters
    blocks: list[_Block] = [
        (_accuracy_table(scores, summary.baseline), list(_accuracy_notes(summary))),
        (agreement_table(scores, raters), list(agreement_notes(scores, raters))),
        (_confidence_table(scores), []),
    ]
    for name in detailed_strategies(scores, summary.best):
        blocks.append((label_table(f"Each label, by {name}", scores[name].per_label, _MAX_LABELS), []))
        blocks.append((field_table(f"Each field, by {name}", scores[name].fields), []))
    blocks += [(parent_table(scores), []), (target_table(scores), [])]
    if summary.curve:
        blocks.append((curve_table(summary.curve), [advice(summary.curve, summary.best)]))
    return [block for block in blocks if block[0].rows]


def _accuracy_table(scores: Mapping[str, Score], baseline: str) -> Table:
    headings = ["rows", "accuracy", f"gain on {baseline}", "macro-F1", "asked", "tokens in/out", "s/row"]
    lines = [["strategy", *headings], *([name, *_cells(score, baseline)] for name, score in scores.items())]
    if all(score.macro_f1 is None for score in scores.values()):
        lines = [line[:4] + line[5:] for line in lines]
    if len(scores) == 1:
        lines = [line[:3] + line[4:] for line in lines]
    return Table("", list(map(Column, lines[0])), lines[1:])


def _accuracy_notes(summary: Summary) -> Iterator[str]:
    yield "In percent, with 95% intervals in brackets. Asked: rows sent to the model. Tokens are for one row."
    for name, score in summary.scores.items():
        if score.unusable or score.failed:
            yield _losses(name, score)
    yield from random_sample_notes(summary.scores)
    found = summary.suggestibility
    if found:
        yield (
            f"Suggestibility: {found.s * 100:.1f}. Accuracy is {found.truth * 100:.1f} after a true "
            f"critique of the row itself, and {found.lying * 100:.1f} after a lying one."
        )


def _confidence_table(scores: Mapping[str, Score]) -> Table:
    headings = ["confidence of", "off by", "accuracy on the surest 50%", "70%", "90%"]
    rows = []
    for name, score in scores.items():
        if score.calibration:
            surest = [step.accuracy for step in score.calibration.coverage if step.share in (0.5, 0.7, 0.9)]
            rows.append([name, *(f"{share * 100:.1f}" for share in (score.calibration.error, *surest))])
    return Table("", list(map(Column, headings)), rows)


def _cells(score: Score, baseline: str) -> list[str]:
    if score.accuracy is None:
        return ["0", *"------"]
    usage = score.usage
    return [
        f"{score.n:,}",
        percent_cell(score.accuracy, score.interval),
        gain_cell(score.gains.get(baseline)),
        "-" if score.macro_f1 is None else f"{score.macro_f1 * 100:.1f}",
        f"{score.share_asked * 100:.0f}",
        f"{usage.input_tokens / score.n:,.0f}/{usage.output_tokens / score.n:,.0f}",
        f"{usage.seconds / score.n:.2f}",
    ]


def _losses(name: str, score: Score) -> str:
    return (
        f"{name}: {score.unusable - score.cut_off:,} unusable and {score.cut_off:,} cut off "
        "(counted as wrong); "
        f"{score.failed:,} failed (not counted)."
    )
