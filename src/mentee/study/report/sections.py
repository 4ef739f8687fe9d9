"""The ten sections of the report, as tables."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from mentee.reports.table import Column, Table, Value
from mentee.study.plan import COLUMNS, OURS, STAGES
from mentee.study.report import analysis
from mentee.study.report.analysis import BASELINES, CRITIQUE_STRATEGIES
from mentee.study.report.figures import Figures, Place, accuracy, of_paper

Sources = Sequence[Figures]

_PLACE = (Column("model"), Column("dataset"))
_MAIN = list(COLUMNS["main"])
COMPARED = [name for name in _MAIN if name not in BASELINES]


def model_name(figures: Figures, model: str) -> str:
    return model if figures.source == "ours" else f"{model} ({figures.source})"


def has_ours(figures: Figures) -> bool:
    return any(row.keys() & OURS for row in figures.values["accuracy"].values())


def _figure_columns(names: Sequence[str], format: str = ".1f") -> list[Column]:
    return [Column(name, format, "ours" if name in OURS else "") for name in names]


def _rows(sources: Sources, measure: str) -> Iterator[tuple[Figures, Place, list[Value]]]:
    for figures in sources:
        for model, dataset in figures.values[measure]:
            yield figures, (model, dataset), [model_name(figures, model), dataset]


def _grid(sources: Sources, title: str, measure: str, names: Sequence[str], format: str = ".1f") -> Table:
    rows = [
        [*head, *(figures.get(measure, place, name) for name in names)]
        for figures, place, head in _rows(sources, measure)
    ]
    return Table(title, [*_PLACE, *_figure_columns(names, format)], rows)


def _strategies(sources: Sources) -> list[str]:
    """The five published ones are always listed, so that one that is missing shows as missing."""
    run = {name for figures in sources for row in figures.values["accuracy"].values() for name in row}
    return [name for name in _MAIN if name in run or name in (*BASELINES, *CRITIQUE_STRATEGIES)]


def _accuracy(sources: Sources) -> Iterator[Table]:
    table = _grid(sources, "", "accuracy", _strategies(sources))
    reasoning = {model_name(figures, model) for figures in sources for model in figures.reasoning_models}
    yield Table("Models that answer at once", table.columns, [r for r in table.rows if r[0] not in reasoning])
    yield Table("Reasoning models", table.columns, [row for row in table.rows if row[0] in reasoning])
    if has_ours(sources[0]):
        yield _beside_the_paper(sources[0])


def _beside_the_paper(figures: Figures) -> Table:
    """The warning is in the title, which every format keeps."""
    paper = of_paper()
    names = ["zero_shot", *(name for name in _strategies([figures]) if name in OURS)]
    rows: list[list[Value]] = []
    for (model, dataset), row in figures.values["accuracy"].items():
        means = analysis.mean_by_strategy(paper, dataset)
        if means and row.keys() & OURS:
            best = max(means, key=means.__getitem__)
            rows.append([model, dataset, *map(row.get, names), means["zero_shot"], means[best], best])
    theirs = [Column("paper's zero_shot", ".1f"), Column("paper's best", ".1f"), Column("its strategy", "")]
    title = "Beside the paper's means over its six models. The splits differ, so compare with care"
    return Table(title, [*_PLACE, *_figure_columns(names), *theirs], rows)


def _aggregate(sources: Sources) -> Iterator[Table]:
    formats = {"cells": "d", "mean gain": "+.2f", "SD": ".2f", "low": "+.2f", "high": "+.2f"}
    formats |= {"wins": "d", "losses": "d", "ties": "d", "p": ".3g"}
    columns = [Column("strategy"), Column("against"), *map(Column, formats, formats.values())]
    for figures in sources:
        rows: list[list[Value]] = []
        for baseline in BASELINES:
            for name in COMPARED:
                if gain := analysis.pooled(figures, name, baseline):
                    spread = [gain.cells, gain.mean, gain.sd, *(gain.interval or (None, None))]
                    rows.append([name, baseline, *spread, gain.wins, gain.losses, gain.ties, gain.p])
        yield Table("" if figures.source == "ours" else "From the paper's cells", columns, rows)


def _tokens(sources: Sources) -> Iterator[Table]:
    names = _strategies(sources)
    yield _grid(sources, "Output tokens a question", "output_tokens", names, ",.0f")
    yield _grid(sources, "Input tokens a question", "input_tokens", names, ",.0f")
    yield _grid(sources, "Replies that hit the limit, %", "cut_off", names)
    yield _grid(sources, "Other replies with no usable answer, %", "unusable", names)


def _cost(sources: Sources) -> Iterator[Table]:
    for title, learning, answering, format in (
        ("In output tokens", "learning_tokens", "output_tokens", ",.0f"),
        ("In US dollars, input tokens included", "learning_cost", "answer_cost", ".4f"),
    ):
        columns = [*_PLACE, *(Column(stage.replace("_", " "), format) for stage in STAGES)]
        columns += [Column(f"break-even {name}", ",.0f") for name in CRITIQUE_STRATEGIES]
        rows: list[list[Value]] = []
        for figures, place, head in _rows(sources, learning):
            break_evens = (
                analysis.break_even(figures, place, name, learning, answering) for name in CRITIQUE_STRATEGIES
            )
            spent = (figures.get(learning, place, stage) for stage in STAGES)
            shown = ("never" if questions == math.inf else questions for questions in break_evens)
            rows.append([*head, *spent, *shown])
        yield Table(title, columns, rows)


def _experiment(name: str, *more: str) -> Callable[[Sources], Iterable[Table]]:
    return lambda sources: [_grid(sources, "", name, [*COLUMNS[name], *more])]


def _per_user(sources: Sources) -> Iterator[Table]:
    names = _strategies(sources)
    domains: dict[str, dict[str, dict[str, dict[str, list[float]]]]] = defaultdict(lambda: defaultdict(dict))
    for cell in sources[0].cells:
        is_one_user = cell.split != cell.dataset and "_sample_" in cell.split
        if not is_one_user:
            continue
        for name in names:
            tally = cell.answers.get(name)
            if tally and tally.is_informative:
                user = domains[cell.dataset][cell.model].setdefault(cell.split.rpartition("_")[2], {})
                user.setdefault(name, []).append(accuracy(tally))
    for domain, models in sorted(domains.items()):
        rows: list[list[Value]] = []
        for model, users in models.items():
            means = {
                user: {name: fmean(repeats) for name, repeats in scores.items()}
                for user, scores in users.items()
            }
            columns = [[scores[name] for scores in means.values() if name in scores] for name in names]
            rows += [[model, user, *map(scores.get, names)] for user, scores in means.items()]
            rows.append([model, "mean", *(fmean(column) if column else None for column in columns)])
            rows.append([model, "SD", *(stdev(column) if len(column) > 1 else None for column in columns)])
        yield Table(domain, [Column("model"), Column("user"), *_figure_columns(names)], rows)


def _summary(sources: Sources) -> Iterator[Table]:
    lines: dict[str, list[float | None]] = defaultdict(list)
    for figures in sources:
        for baseline in BASELINES:
            for name in _strategies(sources)[len(BASELINES) :]:
                gain = analysis.pooled(figures, name, baseline)
                lines[f"Mean gain of {name} on {baseline}, points"].append(gain.mean if gain else None)
        groups = {name: [name] for name in CRITIQUE_STRATEGIES} | {"all three": list(CRITIQUE_STRATEGIES)}
        for name, strategies in groups.items():
            saved = analysis.token_reductions(figures, strategies)
            lines[f"Output tokens saved against EP_LABEL: {name}, %"].append(fmean(saved) if saved else None)
        lines["Output tokens saved against EP_LABEL: at most, %"].append(max(saved, default=None))
        for baseline in BASELINES:
            correlation = analysis.spearman(figures, baseline)
            lines[f"Spearman of S with the gain of EP+SEM_CRIT on {baseline}"].append(correlation)
    columns = [Column("figure"), *(Column(figures.source, ".3f") for figures in sources)]
    yield Table("", columns, [[name, *values] for name, values in lines.items()])


@dataclass(frozen=True)
class Outline:
    title: str
    note: str
    tables: Callable[[Sources], Iterable[Table]]


SECTIONS = {
    "accuracy": Outline(
        "Accuracy",
        "Percent of test questions answered rightly, averaged over users and repeats. A reply that was cut "
        "off or held no answer is wrong. A call that failed is left out, and a figure is missing if over a "
        "twentieth are.",
        _accuracy,
    ),
    "aggregate": Outline(
        "Gains",
        "In points, pooled over models and datasets. Low and high bound the 95% t interval of the mean; "
        "p is from a two-sided sign test without ties.",
        _aggregate,
    ),
    "tokens": Outline("Tokens", "Means for one question. Output includes thinking.", _tokens),
    "cost": Outline(
        "Cost",
        "What learning took, summed over a dataset's users. Break-even is the number of questions after "
        "which a strategy has saved that much against EP_LABEL.",
        _cost,
    ),
    "suggestibility": Outline(
        "Suggestibility",
        "Accuracy when the model is shown a critique of the very question, written from the true label or "
        "from a wrong one. S is the difference: at 100, a wrong label in memory is always obeyed.",
        _experiment("suggestibility", "S"),
    ),
    "train_size": Outline(
        "Train size",
        "Accuracy with a share of the training examples. Each share lies inside the next and has its own "
        "guidance.",
        _experiment("train_size"),
    ),
    "refl_parts": Outline(
        "Critique parts",
        "Accuracy of EP_CRIT with only the reason for that input, only the general rule, or both.",
        _experiment("refl_parts"),
    ),
    "vary_k": Outline(
        "Number of lessons", "Accuracy of EP_CRIT with K lessons in the prompt.", _experiment("vary_k")
    ),
    "per_user": Outline("Users", "Accuracy for each user, each with a memory of their own.", _per_user),
    "summary": Outline("Summary", "Means over models and datasets.", _summary),
}
