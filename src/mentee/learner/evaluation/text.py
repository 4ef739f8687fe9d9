"""An evaluation as `mentee eval` prints it, and as a notebook shows it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mentee.kinds.base import Metrics
from mentee.learner.evaluation import tables
from mentee.learner.evaluation.curve import CurvePoint, advice
from mentee.learner.evaluation.metrics import Score, Suggestibility
from mentee.reports.formats import aligned
from mentee.reports.notebook import as_fragment
from mentee.reports.table import Column, Table
from mentee.util.text import excerpt

_MAX_LABELS = 20

_Block = tuple[Table, list[str]]
"""A table, and the sentences under it."""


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
        fragments.append(as_fragment([], charts=[tables.curve_chart(summary.curve)]))
    return "".join(fragments)


def _blocks(summary: Summary) -> list[_Block]:
    scores, raters = summary.scores, summary.raters
    blocks: list[_Block] = [
        (_accuracy_table(scores, summary.baseline), list(_accuracy_notes(summary))),
        (tables.agreement_table(scores, raters), list(tables.agreement_notes(scores, raters))),
        (_confidence_table(scores), []),
    ]
    for name in detailed_strategies(scores, summary.best):
        blocks.append((tables.label_table(f"Each label, by {name}", scores[name].per_label, _MAX_LABELS), []))
        blocks.append((tables.field_table(f"Each field, by {name}", scores[name].fields), []))
    blocks += [(tables.parent_table(scores), []), (tables.target_table(scores), [])]
    if summary.curve:
        blocks.append((tables.curve_table(summary.curve), [advice(summary.curve, summary.best)]))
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
    yield from tables.random_sample_notes(summary.scores)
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
        tables.percent_cell(score.accuracy, score.interval),
        tables.gain_cell(score.gains.get(baseline)),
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
