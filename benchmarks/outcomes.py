"""Stores and loads the per-row results of accuracy runs.

Only ids, labels, probabilities and tokens are stored, never a dataset's text: an option is its position.
"""

import heapq
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mentee import Example, Learner, Usage, read_examples
from mentee.evaluation.metrics import Outcome, Score
from mentee.example import checked_label

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"
WORK = HERE / ".work"
DATA = HERE.parents[1] / "shared" / "data"

_STORED_PROBABILITIES = 8

Rows = dict[str, list[Outcome]]


def read_split(data: Path, task: str, split: str) -> list[Example]:
    return read_examples(next((data / "suite" / task).glob(f"{split}.*")))


def measure(learner: Learner, examples: Sequence[Example], strategy: str, path: Path, name: str = "") -> None:
    """Add one strategy's rows to the file, under its own name or another."""
    outcomes = learner.evaluate(examples, strategies=[strategy]).rows[strategy]
    records = (_record(_without_text(row, example)) for row, example in zip(outcomes, examples, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as stream:
        stream.writelines(json.dumps({"strategy": name or strategy} | record) + "\n" for record in records)


def stored(path: Path) -> Rows:
    rows: Rows = defaultdict(list)
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines() if path.exists() else ()):
        labels = {name: checked_label(row[name]) for name in ("truth", "label") if row[name] is not None}
        rows[row.pop("strategy")].append(Outcome(**row | labels | {"usage": Usage(**row["usage"])}))
    return dict(rows)


def accuracy_cell(score: Score | None) -> str:
    if score is None:
        return "not measured"
    return f"{100 * score.accuracy:.1f} [{100 * score.interval[0]:.0f}, {100 * score.interval[1]:.0f}]"


def _without_text(row: Outcome, example: Example) -> Outcome:
    if not example.options:
        return row
    position = {option: f"option {i}" for i, option in enumerate(example.options, 1)}
    probabilities = {position[option]: p for option, p in (row.probabilities or {}).items()}
    return replace(row, truth=position[row.truth], label=position.get(row.label), probabilities=probabilities)


def _record(row: Outcome) -> dict:
    probabilities = row.probabilities or {}
    # With dozens of labels, all the probabilities would make the files large.
    kept = _STORED_PROBABILITIES if len(probabilities) <= _STORED_PROBABILITIES else 1
    likeliest = heapq.nlargest(kept, probabilities, key=probabilities.__getitem__)
    return {
        "id": row.id,
        "truth": row.truth,
        "label": row.label,
        "status": row.status,
        "confidence": row.confidence and round(row.confidence, 4),
        "probabilities": {label: float(f"{probabilities[label]:.4g}") for label in likeliest},
        "usage": {name: getattr(row.usage, name) for name in ("calls", "input_tokens", "output_tokens")},
    }
