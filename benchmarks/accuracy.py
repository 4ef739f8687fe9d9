"""Accuracy of the embedded default model on the suite.

    python benchmarks/accuracy.py                          print tables from the stored rows
    python benchmarks/accuracy.py --run transfers          measure the strategies that have no stored rows

Only ids, labels, probabilities and tokens are stored, never a dataset's text: an option is its position.
"""

import argparse
import json
import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from mentee import Evaluation, Example, Learner, Usage, read_examples
from mentee.learner.evaluation.metrics import Outcome, Score
from mentee.learner.strategies import STRATEGIES

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results" / "accuracy"
NAMES = [strategy.name for strategy in STRATEGIES]
INSTRUCTIONS = {
    "transfers": "Which intent does the bank customer have?",
    "emotion": "Which emotion does the tweet express?",
    "trec": "What kind of answer does the question ask for?",
} | {f"movies-{user}": None for user in range(1, 5)}

Rows = dict[str, list[Outcome]]


def run(task: str, split: str, strategies: list[str], suite: Path, work: Path) -> None:
    path = RESULTS / f"{task}-{split}.jsonl"
    if not (due := [name for name in strategies if name not in stored(path)]):
        return
    train, examples = (read_examples(next((suite / task).glob(f"{name}.*"))) for name in ("train", split))
    with Learner(work / "accuracy.mentee", task=task, model="local") as learner:
        print(learner.learn(train, instruction=INSTRUCTIONS[task], trials=None if "auto" in due else 0))
        for name in due:
            rows = map(without_text, learner.evaluate(examples, strategies=[name]).rows[name], examples)
            with path.open("a", encoding="utf-8") as stream:
                stream.write("".join(json.dumps({"strategy": name} | compact(row)) + "\n" for row in rows))


def without_text(row: Outcome, example: Example) -> Outcome:
    if not example.options:
        return row
    position = {option: f"option {at}" for at, option in enumerate(example.options, 1)}
    shares = {position[option]: share for option, share in (row.probabilities or {}).items()}
    return replace(row, truth=position[row.truth], label=position.get(row.label), probabilities=shares)


def compact(row: Outcome) -> dict:
    return {
        "id": row.id,
        "truth": row.truth,
        "label": row.label,
        "status": row.status,
        "confidence": row.confidence and round(row.confidence, 4),
        "probabilities": {label: float(f"{share:.4g}") for label, share in (row.probabilities or {}).items()},
        "usage": {name: getattr(row.usage, name) for name in ("calls", "input_tokens", "output_tokens")},
    }


def stored(path: Path) -> Rows:
    rows: Rows = defaultdict(list)
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines() if path.exists() else ()):
        rows[row.pop("strategy")].append(Outcome(**row | {"usage": Usage(**row["usage"])}))
    return rows


def pooled(parts: list[Rows]) -> Rows:
    """Of the strategies that every part has."""
    shared = [name for name in NAMES if all(name in part for part in parts)]
    return {name: [row for part in parts for row in part[name]] for name in shared}


def print_tables(split: str) -> None:
    """The four users of `movies` are one task. Each task has 100 rows, so the pooled rows give their mean."""
    parts = defaultdict(list)
    for name in INSTRUCTIONS:
        parts[name.partition("-")[0]].append(stored(RESULTS / f"{name}-{split}.jsonl"))
    tasks = {task: pooled(own) for task, own in parts.items()}
    everything = pooled(list(tasks.values()))
    scores = {
        task: Evaluation(rows, "options").strategies for task, rows in (tasks | {"mean": everything}).items()
    }
    print("| Strategy", *scores, "Tokens in, a row", "Rows sent to the model, % |", sep=" | ")
    for name in NAMES:
        cells = [accuracy_cell(own.get(name)) for own in scores.values()]
        if whole := scores["mean"].get(name):
            cells += [f"{whole.usage.input_tokens / whole.n:.0f}", f"{100 * whole.share_asked:.0f}"]
        print(f"| `{name}`", *cells, "", sep=" | ")
    if auto := scores["mean"].get("auto"):
        for name, gain in auto.gains.items():
            print(f"auto against {name}: {gain.mean:+.1%} [{gain.interval[0]:+.1%}, {gain.interval[1]:+.1%}]")
        found = auto.calibration
        print(f"Calibration error {found.error:.3f}")
        print(f"Brier score {found.brier:.3f}; of a constant {found.brier_of_a_constant:.3f}")


def accuracy_cell(score: Score | None) -> str:
    if score is None:
        return "not measured"
    return f"{100 * score.accuracy:.1f} [{100 * score.interval[0]:.0f}, {100 * score.interval[1]:.0f}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=INSTRUCTIONS, default=[], metavar="TASK")
    parser.add_argument("--strategies", nargs="+", choices=NAMES, default=NAMES, metavar="S")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--suite", type=Path, default=HERE.parents[1] / "shared" / "data" / "suite")
    parser.add_argument("--work", type=Path, default=HERE / ".work", help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    for task in arguments.run:
        run(task, arguments.split, arguments.strategies, arguments.suite, arguments.work)
    print_tables(arguments.split)


if __name__ == "__main__":
    main()
