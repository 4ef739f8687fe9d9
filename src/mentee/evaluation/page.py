"""An evaluation as a report, for `eval --html`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mentee.evaluation import tables
from mentee.evaluation.curve import advice
from mentee.evaluation.metrics import Outcome
from mentee.evaluation.results import Evaluation
from mentee.evaluation.tables import detailed_strategies
from mentee.example import Example, as_text, label_text
from mentee.kinds import KINDS
from mentee.masking import masked
from mentee.messages import rendered
from mentee.reports import charts
from mentee.reports.table import Column, Report, Section, Table, Value
from mentee.util.text import counted, excerpt

_MAX_LABELS = 20
_MAX_LABELS_SCORED = 200
_MAX_MISTAKES = 200
_NO_ANSWER = "(no answer)"


def evaluation_report(title: str, evaluation: Evaluation) -> Report:
    best = evaluation.best
    preface = [_verdict(evaluation), *tables.random_sample_notes(evaluation.strategies)]
    preface += rendered(evaluation.notices, "shell")
    sections = [
        _accuracy(evaluation),
        *_targets(evaluation),
        *_curve(evaluation),
        *_agreement(evaluation),
        *_labels(evaluation),
        *_fields(evaluation),
        _cost(evaluation),
        *_confidence(evaluation),
        *_suggestibility(evaluation),
    ]
    if evaluation.has_labels:
        sections.append(_confusions(best, evaluation.rows[best]))
    return Report(title, preface, [*sections, _mistakes(evaluation)])


def _fields(evaluation: Evaluation) -> list[Section]:
    scores = evaluation.strategies
    names = detailed_strategies(scores, evaluation.best)
    shown = [tables.field_table(name, scores[name].fields) for name in names if scores[name].fields]
    note = "In percent. A field that both records lack counts towards accuracy, and not the other figures."
    return [Section("fields", "Each field", note, shown)] if shown else []


def _verdict(evaluation: Evaluation) -> str:
    best, baseline = evaluation.best, evaluation.baseline
    score = evaluation.strategies[best]
    if score.accuracy is None:
        return "No row was answered."
    metric = KINDS[evaluation.kind].main_metric
    if score.figures.get(metric) is not None:
        return _verdict_by_metric(evaluation, metric)
    verdict = f"{best} answered {score.accuracy:.0%} of {counted(score.n, 'row')} rightly"
    gain = score.gains.get(baseline)
    if not gain:
        return f"{verdict}."
    certainty = (
        "more than chance explains" if gain.interval[0] > 0 else "which could be chance with so few rows"
    )
    lead = f"{gain.mean * 100:.0f} points above {baseline}"
    return f"{verdict}, the most of those tried. That is {lead}, {certainty}."


def _verdict_by_metric(evaluation: Evaluation, metric: str) -> str:
    """Where answers can be partly right, the best is not chosen by accuracy."""
    best, baseline = evaluation.best, evaluation.baseline
    score, baseline_value = evaluation.strategies[best], evaluation.strategies[baseline].figures[metric]
    verdict = f"On {counted(score.n, 'row')}, {best} has the highest {metric}: {score.figures[metric]:.2f}"
    if best != baseline and baseline_value is not None:
        verdict += f", against {baseline_value:.2f} for {baseline}"
    return f"{verdict}. It answered {score.accuracy:.0%} of them exactly."


def _percent(*shares: float | None) -> list[Value]:
    return [None if share is None else 100 * share for share in shares]


def _accuracy(evaluation: Evaluation) -> Section:
    scores, baseline = evaluation.strategies, evaluation.baseline
    formats = {"rows": ",d", "accuracy": ".1f", "macro-F1": ".1f", f"gain on {baseline}": "+.1f"}
    formats |= {"gain, low": "+.1f", "gain, high": "+.1f", "unusable": ",d", "failed": ",d"}
    rows: list[list[Value]] = []
    gains = {}
    for name, score in scores.items():
        gain = score.gains.get(baseline)
        spread = (gain.mean, *gain.interval) if gain else (None, None, None)
        rows.append(
            [name, score.n, *_percent(score.accuracy, score.macro_f1, *spread), score.unusable, score.failed]
        )
        if gain:
            gains[name] = (100 * gain.mean, (100 * gain.interval[0], 100 * gain.interval[1]))
    axis = "points of accuracy, with the 95% interval"
    return Section(
        "accuracy",
        "Accuracy",
        "In percent. Gains are paired, on the same rows. An unusable reply is wrong; a failed call is left "
        "out.",
        [Table("", [Column("strategy"), *map(Column, formats, formats.values())], rows)],
        [charts.intervals(f"Gain on {baseline}", axis, gains)] if gains else [],
    )


def _agreement(evaluation: Evaluation) -> Iterator[Section]:
    scores, raters = evaluation.strategies, evaluation.raters
    table = tables.agreement_table(scores, raters)
    if table.rows:
        notes = [KINDS[evaluation.kind].metrics_note, *tables.agreement_notes(scores, raters)]
        if KINDS[evaluation.kind].main_metric != "accuracy":
            notes.insert(0, "Accuracy counts only exact answers.")
        yield Section("agreement", "Agreement", " ".join(notes), [table])


def _targets(evaluation: Evaluation) -> Iterator[Section]:
    table = tables.target_table(evaluation.strategies)
    if table.rows:
        note = (
            "What the guide asks for, in percent. The thresholds of auto, probe and no_llm were fitted on "
            "left-out lessons, and the other strategies have none."
        )
        yield Section("targets", "Targets", note, [replace(table, title="")])


def _labels(evaluation: Evaluation) -> Iterator[Section]:
    scores = evaluation.strategies
    names = [name for name in detailed_strategies(scores, evaluation.best) if scores[name].per_label]
    note = "In percent, with 95% intervals in brackets."
    if names:
        shown = [tables.label_table(name, scores[name].per_label, _MAX_LABELS_SCORED) for name in names]
        yield Section("labels", "Each label", note, shown)
    parents = [(name, scores[name].parents) for name in names]
    shown = [
        tables.label_table(name, found.per_label, _MAX_LABELS_SCORED) for name, found in parents if found
    ]
    if shown:
        note = f"An answer is right here if it has the true label's parent. {note}"
        yield Section("parents", "Parents", note, [replace(tables.parent_table(scores), title=""), *shown])


def _curve(evaluation: Evaluation) -> Iterator[Section]:
    points = evaluation.curve
    if points:
        table, chart = replace(tables.curve_table(points), title=""), tables.curve_chart(points)
        yield Section("curve", "Learning curve", advice(points, evaluation.best), [table], [chart])


def _cost(evaluation: Evaluation) -> Section:
    formats = {
        "calls": ".2f",
        "tokens in": ",.0f",
        "tokens out": ",.0f",
        "seconds": ".2f",
        "$ for 1,000 rows": ".3f",
    }
    rows: list[list[Value]] = []
    series = {}
    for name, score in evaluation.strategies.items():
        if score.accuracy is not None:
            used = score.usage
            means = [
                total / score.n for total in (used.calls, used.input_tokens, used.output_tokens, used.seconds)
            ]
            rows.append([name, *means, None if used.cost is None else 1000 * used.cost / score.n])
            series[name] = [(means[1] + means[2], 100 * score.accuracy)]
    drawn = (
        [charts.points("Accuracy against cost", "tokens a row", "accuracy, %", series)]
        if len(series) > 1
        else []
    )
    table = Table("", [Column("strategy"), *map(Column, formats, formats.values())], rows)
    return Section("cost", "Cost", "Means for one row.", [table], drawn)


def _confidence(evaluation: Evaluation) -> Iterator[Section]:
    found = {name: score.calibration for name, score in evaluation.strategies.items() if score.calibration}
    if not found:
        return
    columns = [Column("strategy"), Column("calibration error", ".3f"), Column("Brier score", ".3f")]
    rows: list[list[Value]] = []
    coverage = {}
    for name, calibration in found.items():
        rows.append([name, calibration.error, calibration.brier, calibration.brier_of_a_constant])
        coverage[name] = [(100 * step.share, 100 * step.accuracy) for step in calibration.coverage]
    name = next(name for name in ("auto", evaluation.best, *found) if name in found)
    bands = {
        name: [(100 * confidence, 100 * accuracy) for confidence, accuracy, _ in found[name].bands],
        "ideal": [(0.0, 0.0), (100.0, 100.0)],
    }
    steps: list[list[Value]] = [
        [f"{step.share:.0%}", 100 * step.accuracy, step.min_confidence] for step in found[name].coverage
    ]
    yield Section(
        "confidence",
        "Confidence",
        "Calibration error is the mean gap between confidence and accuracy. A Brier score below that of a "
        "constant confidence means that sure answers can be told from doubtful ones.",
        [
            Table("", [*columns, Column("of a constant", ".3f")], rows),
            Table(
                f"If {name} abstains",
                [Column("rows answered"), Column("accuracy", ".1f"), Column("--min-confidence", ".2f")],
                steps,
            ),
        ],
        [
            charts.points(
                "Accuracy against coverage",
                "rows answered, surest first, %",
                "accuracy, %",
                coverage,
                joined=True,
            ),
            charts.points("Calibration", "confidence, %", "accuracy, %", bands, joined=True),
        ],
    )


def _suggestibility(evaluation: Evaluation) -> Iterator[Section]:
    found = evaluation.suggestibility
    if found:
        columns = [Column("rows", ",d"), *(Column(name, ".1f") for name in ("truth", "lying", "S"))]
        yield Section(
            "suggestibility",
            "Suggestibility",
            "Accuracy when the model is shown a critique of the very row, written from its true label or "
            "from a wrong one. S is the difference: at 100, a wrong label in memory is always obeyed.",
            [Table("", columns, [[found.n, *_percent(found.truth, found.lying, found.s)]])],
        )


def _answer(row: Outcome) -> str:
    return _NO_ANSWER if row.label is None else label_text(row.label)


def _confusions(strategy: str, rows: Sequence[Outcome]) -> Section:
    pairs = Counter((label_text(row.truth), _answer(row)) for row in rows if row.status != "failed")
    mistakes: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for (truth, answer), times in pairs.items():
        totals[truth] += times
        wrong = 0 if truth == answer else times  # A label that is never mistaken is still listed.
        mistakes.update(dict.fromkeys((truth, answer), wrong))
    shown = sorted(
        (label for label, _ in mistakes.most_common(_MAX_LABELS)),
        key=lambda label: (label == _NO_ANSWER, label),
    )
    truths = [label for label in shown if totals[label]]
    numbered = {label: f"{number}. {excerpt(label, 40)}" for number, label in enumerate(shown, 1)}
    is_narrow = sum(map(len, shown)) <= 80
    columns = [
        Column(label if is_narrow or label == _NO_ANSWER else f"{number}.", "d")
        for number, label in enumerate(shown, 1)
    ]
    table = Table(
        "",
        [Column("true label"), *columns],
        [
            [truth if is_narrow else numbered[truth], *(pairs[truth, answer] or "·" for answer in shown)]
            for truth in truths
        ],
        [[0, *(pairs[truth, answer] / totals[truth] for answer in shown)] for truth in truths],
    )
    cut = (
        f" Only the {_MAX_LABELS} labels with most mistakes are shown." if len(mistakes) > _MAX_LABELS else ""
    )
    return Section(
        "confusions",
        "Confusions",
        f"Rows are true labels, and columns the answers of {strategy}.{cut}",
        [table],
    )


def _mistakes(evaluation: Evaluation) -> Section:
    """The rows that the best strategy got wrong. A page gets passed on, so they are masked."""
    strategy, masks = evaluation.best, evaluation.task.settings.mask if evaluation.task else ()
    wrong = [
        (row, example)
        for row, example in zip(evaluation.rows[strategy], evaluation.examples, strict=True)
        if not row.is_right and row.status != "failed"
    ]
    wrong.sort(key=lambda pair: -(pair[0].confidence or 0))
    lines: list[list[Value]] = []
    for row, example in wrong[:_MAX_MISTAKES]:
        cells = {"input": as_text(example.input), "truth": label_text(row.truth), "answer": _answer(row)}
        hidden = masked(Example(cells, id=row.id), masks)  # Together, so that numbers agree.
        text, *labels = hidden.fields.values()
        lines.append([str(hidden.id), excerpt(text, 400), *labels, *_percent(row.confidence)])
    columns = [*map(Column, ("id", "input", "true label", "answer")), Column("confidence", ".0f")]
    cut = f" The first {_MAX_MISTAKES} are shown." if len(wrong) > _MAX_MISTAKES else ""
    note = (
        f"{strategy} got {counted(len(wrong), 'row')} wrong. The surest come first: check their labels too."
    )
    return Section("mistakes", "Mistakes", note + cut, [Table("", columns, lines)])
