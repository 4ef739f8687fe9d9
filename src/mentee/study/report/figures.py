"""The figures behind the tables: one for each measure, model, dataset and column. Ours, or the paper's."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from mentee.evaluation.suggestibility import LYING, TRUTH
from mentee.study.data.catalogue import DATASETS
from mentee.study.plan import COLUMNS, STAGES
from mentee.study.results import CUT_OFF, RIGHT, UNKNOWN_USAGE, UNUSABLE, Cell, Tally

Place = tuple[str, str]
"""A model and a dataset."""
Measure = Callable[[Tally], float | None]

_PAPERS_REASONING_MODELS = {"gpt-5-2025-08-07", "gpt-oss-20b", "qwen3-vl-235b-a22b-thinking"}


@dataclass
class Figures:
    source: str
    reasoning_models: set[str]
    values: dict[str, dict[Place, dict[str, float]]] = field(default_factory=lambda: defaultdict(dict))
    cells: Sequence[Cell] = ()

    def get(self, measure: str, place: Place, column: str) -> float | None:
        return self.values[measure].get(place, {}).get(column)

    def gains(self, strategy: str, baseline: str) -> dict[Place, float]:
        # Rounded, or equal gains would be ranked by their floating-point noise.
        return {
            place: round(row[strategy] - row[baseline], 6)
            for place, row in self.values["accuracy"].items()
            if strategy in row and baseline in row
        }


def accuracy(tally: Tally) -> float:
    return 100 * tally.outcomes.count(RIGHT) / tally.scored


def _if_known(measure: Measure) -> Measure:
    return lambda tally: None if tally.usage == UNKNOWN_USAGE else measure(tally)


_MAIN_MEASURES: dict[str, Measure] = {
    "accuracy": accuracy,
    "input_tokens": _if_known(lambda tally: tally.usage.input_tokens / tally.scored),
    "output_tokens": _if_known(lambda tally: tally.usage.output_tokens / tally.scored),
    "cut_off": lambda tally: 100 * tally.outcomes.count(CUT_OFF) / tally.scored,
    "unusable": lambda tally: 100 * tally.outcomes.count(UNUSABLE) / tally.scored,
    "answer_cost": lambda tally: None if tally.usage.cost is None else tally.usage.cost / tally.scored,
}


def of_cells(cells: Sequence[Cell]) -> Figures:
    cells = sorted(cells, key=_order)
    figures = Figures("ours", {cell.model for cell in cells if cell.is_reasoning}, cells=cells)
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.model, cell.dataset].append(cell)
    for place, group in groups.items():
        for name, row in _measures(group):
            if row:
                figures.values[name][place] = row
    return figures


def of_paper() -> Figures:
    figures = Figures("paper", _PAPERS_REASONING_MODELS)
    with Path(__file__).with_name("paper.csv").open(encoding="utf-8", newline="") as stream:
        for measure, model, column, *values in list(csv.reader(stream))[1:]:
            for dataset, value in zip(DATASETS, values, strict=True):
                if value:
                    figures.values[measure].setdefault((model, dataset), {})[column] = float(value)
    return figures


def _order(cell: Cell) -> tuple[object, ...]:
    known = DATASETS.index(cell.dataset) if cell.dataset in DATASETS else len(DATASETS)
    return cell.model, known, cell.dataset, len(cell.split), cell.split, cell.repeat


def _measures(group: Sequence[Cell]) -> Iterator[tuple[str, dict[str, float]]]:
    for name, measure in _MAIN_MEASURES.items():
        yield name, _averaged(group, "main", measure)
    for experiment in ("vary_k", "train_size", "refl_parts"):
        yield experiment, _averaged(group, experiment, accuracy)
    sides = _averaged(group, "suggestibility", accuracy)
    yield "suggestibility", sides | ({"S": round(sides[TRUTH] - sides[LYING], 6)} if len(sides) == 2 else {})
    yield "learning_tokens", _summed(group, _if_known(lambda tally: tally.usage.output_tokens))
    yield "learning_cost", _summed(group, lambda tally: tally.usage.cost)


def _averaged(group: Sequence[Cell], experiment: str, measure: Measure) -> dict[str, float]:
    """Average over the users and repeats in the experiment. A column that lacks one is missing."""
    by_cell = [
        {
            column: measure(tally)
            for column, variant in COLUMNS[experiment].items()
            if (tally := cell.answers.get(variant.name)) and tally.is_informative
        }
        for cell in group
    ]
    specific = [
        name
        for name, variant in COLUMNS[experiment].items()
        if experiment == "main" or variant.name not in COLUMNS["main"]
    ]
    return _combined([row for row in by_cell if row.keys() & specific] or [{}], fmean)


def _summed(group: Sequence[Cell], measure: Measure) -> dict[str, float]:
    """Sum over a dataset's users, for one repeat."""
    repeats = len({cell.repeat for cell in group})
    stages = [
        stage
        for stage in STAGES
        if all(stage in cell.learning and cell.learning[stage].is_complete for cell in group)
    ]
    rows = [{stage: measure(cell.learning[stage]) for stage in stages} for cell in group]
    return _combined(rows, lambda values: sum(values) / repeats)


def _combined(
    rows: Sequence[Mapping[str, float | None]], combine: Callable[[list[float]], float]
) -> dict[str, float]:
    columns = {
        column: [value for row in rows if (value := row.get(column)) is not None] for column in rows[0]
    }
    return {column: combine(values) for column, values in columns.items() if len(values) == len(rows)}
