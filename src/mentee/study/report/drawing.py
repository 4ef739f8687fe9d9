"""The charts of the report's page."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from mentee.reports import charts
from mentee.study.plan import COLUMNS
from mentee.study.report import analysis
from mentee.study.report.sections import COMPARED, Sources, model_name

_ACCURACY = "accuracy, %"


def charts_of(section: str, sources: Sources) -> list[str]:
    drawers = {
        "aggregate": _gains,
        "cost": _accuracy_against_cost,
        "suggestibility": _suggestibility,
        "train_size": _train_size,
        "refl_parts": _critique_parts,
        "vary_k": _number_of_lessons,
    }
    return list(drawers[section](sources)) if section in drawers else []


def _gains(sources: Sources) -> Iterator[str]:
    for baseline in analysis.BASELINES:
        rows = {
            model_name(figures, name): (gain.mean, gain.interval)
            for name in COMPARED
            for figures in sources
            if (gain := analysis.pooled(figures, name, baseline))
        }
        if rows:
            yield charts.intervals(f"Gain on {baseline}", "points of accuracy, with the 95% interval", rows)


def _accuracy_against_cost(sources: Sources) -> Iterator[str]:
    """Cost is money where every model has a price, and otherwise tokens. The paper's is left out."""
    values = sources[0].values
    in_money = all(any(values["answer_cost"].get(place, {}).values()) for place in values["accuracy"])
    groups = defaultdict(list)
    for place, row in values["accuracy"].items():
        for name, accuracy in row.items():
            if name not in values["input_tokens"].get(place, {}):
                continue
            tokens = values["input_tokens"][place][name] + values["output_tokens"][place][name]
            cost = 1000 * values["answer_cost"][place].get(name, 0) if in_money else tokens
            groups[name, place[0]].append((cost, accuracy))
    series = defaultdict(list)
    for (name, _), pairs in groups.items():
        series[name].append((fmean(cost for cost, _ in pairs), fmean(accuracy for _, accuracy in pairs)))
    if series:
        axis = "US dollars for 1,000 questions" if in_money else "tokens a question, in and out"
        title = "Accuracy against cost: each model's mean over the datasets"
        yield charts.points(title, axis, _ACCURACY, series)


def _suggestibility(sources: Sources) -> Iterator[str]:
    series = defaultdict(list)
    for figures in sources:
        for (model, _), pair in analysis.suggestibility_and_gain(figures, "zero_shot").items():
            series[model_name(figures, model)].append(pair)
    if series:
        title = "Suggestibility against gain: a point for each dataset"
        yield charts.points(title, "S", "gain of EP+SEM_CRIT on zero_shot, points", series)


def _train_size(sources: Sources) -> Iterator[str]:
    series = defaultdict(list)
    for name, column, accuracy in _means(sources, "train_size"):
        variant = COLUMNS["train_size"][column]
        series[f"{variant.strategy.name}, {name}"].append((variant.percent, accuracy))
    if series:
        yield charts.points("Mean over the datasets", "training examples, %", _ACCURACY, series, joined=True)


def _number_of_lessons(sources: Sources) -> Iterator[str]:
    series = defaultdict(list)
    for name, column, accuracy in _means(sources, "vary_k"):
        series[name].append((COLUMNS["vary_k"][column].k, accuracy))
    if series:
        title = "Mean over the datasets, by K"
        yield charts.points(title, "lessons in the prompt", _ACCURACY, series, joined=True)


def _critique_parts(sources: Sources) -> Iterator[str]:
    rows = {f"{column}, {name}": (accuracy, None) for name, column, accuracy in _means(sources, "refl_parts")}
    if rows:
        yield charts.intervals("Mean over the datasets, by part", _ACCURACY, rows, zero_line=False)


def _means(sources: Sources, experiment: str) -> Iterator[tuple[str, str, float]]:
    """Yield a mean for each model and column, over the datasets that have all of that model's columns."""
    for figures in sources:
        by_model = defaultdict(list)
        for (model, _), row in figures.values[experiment].items():
            by_model[model].append(row)
        for model, rows in by_model.items():
            fullest = max(rows, key=len).keys()
            for column in (column for column in COLUMNS[experiment] if column in fullest):
                mean = fmean(row[column] for row in rows if row.keys() == fullest)
                yield model_name(figures, model), column, mean
