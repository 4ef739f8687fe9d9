"""An evaluation as `mentee eval` prints it."""

from collections.abc import Mapping, Sequence

from mentee.kinds.base import Metrics
from mentee.learner.evaluation.metrics import Score, Suggestibility
from mentee.reports.formats import aligned
from mentee.reports.table import Column, Table
from mentee.util.text import excerpt


def as_text(
    scores: Mapping[str, Score],
    baseline: str,
    best: str,
    raters: Metrics | None,
    suggestibility: Suggestibility | None,
) -> str:
    table = [
        [
            "strategy",
            "rows",
            "accuracy",
            f"gain on {baseline}",
            "macro-F1",
            "asked",
            "tokens in/out",
            "s/row",
        ]
    ]
    table += [[name, *_cells(score, baseline)] for name, score in scores.items()]
    if len(scores) == 1:
        table = [line[:3] + line[4:] for line in table]
    lines = _aligned(table)
    lines += [
        "",
        "In percent, with 95% intervals in brackets. Asked: rows sent to the model. Tokens are for one row.",
    ]
    lines += [_losses(name, score) for name, score in scores.items() if score.unusable or score.failed]
    lines += _agreement_lines({name: score.figures for name, score in scores.items()}, raters)
    lines += _confidence_lines(scores)
    if suggestibility:
        lines.append(
            f"Suggestibility: {suggestibility.s * 100:.1f}. "
            f"Accuracy is {suggestibility.truth * 100:.1f} after a true "
            f"critique of the row itself, and {suggestibility.lying * 100:.1f} after a lying one."
        )
    confusions = scores[best].confusions
    if confusions:
        lines += ["", f"Commonest confusions of {best}:"]
        lines += [
            f"{times:>4}  {excerpt(truth)} taken for {excerpt(label)}" for truth, label, times in confusions
        ]
    return "\n".join(lines)


def _aligned(table: Sequence[Sequence[str]]) -> list[str]:
    return aligned(Table("", list(map(Column, table[0])), table[1:])).splitlines()


def _agreement_lines(metrics: dict[str, Metrics], raters: Metrics | None) -> list[str]:
    names = list(next(iter(metrics.values())))
    if not names:
        return []
    if raters:
        metrics["a rater"] = raters
    table = [["agreement of", *names]]
    for strategy, values in metrics.items():
        table.append([strategy, *("-" if value is None else f"{value:.3f}" for value in values.values())])
    return ["", *_aligned(table)]


def _confidence_lines(scores: Mapping[str, Score]) -> list[str]:
    table = [["confidence of", "off by", "accuracy on the surest 50%", "70%", "90%"]]
    for name, score in scores.items():
        if score.calibration:
            surest = [step.accuracy for step in score.calibration.coverage if step.share in (0.5, 0.7, 0.9)]
            table.append([name, *(f"{share * 100:.1f}" for share in (score.calibration.error, *surest))])
    return ["", *_aligned(table)] if len(table) > 1 else []


def _cells(score: Score, baseline: str) -> list[str]:
    if score.accuracy is None or score.interval is None:
        return ["0", *"------"]
    gain, usage = score.gains.get(baseline), score.usage
    return [
        f"{score.n:,}",
        f"{score.accuracy * 100:.1f} [{score.interval[0] * 100:.0f}, {score.interval[1] * 100:.0f}]",
        f"{gain.mean * 100:+.1f} [{gain.interval[0] * 100:+.0f}, {gain.interval[1] * 100:+.0f}]"
        if gain
        else "-",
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
