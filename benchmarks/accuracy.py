"""Accuracy of the embedded default model on the suite.

python benchmarks/accuracy.py                          print tables from the stored rows
python benchmarks/accuracy.py --run transfers          measure the strategies that have no stored rows
"""

import argparse
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from outcomes import DATA, RESULTS, WORK, Rows, accuracy_cell, measure, stored

from mentee import Evaluation, Example, Learner, read_examples
from mentee.learner.strategies import STRATEGIES, strategy_named

NAMES = [strategy.name for strategy in STRATEGIES]
TEXT_TASKS = {
    "transfers": "Which intent does the bank customer have?",
    "emotion": "Which emotion does the tweet express?",
    "trec": "What kind of answer does the question ask for?",
}
INSTRUCTIONS = TEXT_TASKS | {f"movies-{user}": None for user in range(1, 5)}


def read_split(data: Path, task: str, split: str) -> list[Example]:
    return read_examples(next((data / "suite" / task).glob(f"{split}.*")))


def learn_and_measure(
    memory: Path,
    train: Sequence[Example],
    test: Sequence[Example],
    strategies: Sequence[str],
    path: Path,
    **description: object,
) -> None:
    """Our strategies learn with the defaults. The published ones get a critique of every example."""
    for name in strategies:
        if name in stored(path):
            continue
        needs = strategy_named(name).needs
        is_published = needs.critiques and not needs.classifier
        effort = {"max_critiques": len(train), "trials": 0, "distil": needs.guidance} if is_published else {}
        with Learner(memory, task="published" if is_published else "defaults") as learner:
            report = learner.learn(train, **description, **effort)
            assert not report.problems, report
            measure(learner, test, name, path)


def pooled(parts: list[Rows]) -> Rows:
    """Of the strategies that every part has."""
    shared = [name for name in NAMES if all(name in part for part in parts)]
    return {name: [row for part in parts for row in part[name]] for name in shared}


def print_tables(split: str) -> None:
    """The four users of `movies` are one task. Each task has 100 rows, so the pooled rows give their mean."""
    parts = defaultdict(list)
    for name in INSTRUCTIONS:
        parts[name.partition("-")[0]].append(stored(RESULTS / "accuracy" / f"{name}-{split}.jsonl"))
    tasks = {task: pooled(users) for task, users in parts.items()}
    tasks["mean of three"] = pooled([tasks[name] for name in TEXT_TASKS])
    scores = {task: Evaluation(rows, "options").strategies for task, rows in tasks.items() if rows}
    print("| Strategy", *scores, "Tokens in, a row", "Rows that the model reads, % |", sep=" | ")
    for name in NAMES:
        cells = [accuracy_cell(by_strategy.get(name)) for by_strategy in scores.values()]
        if whole := scores.get("mean of three", {}).get(name):
            cells += [f"{whole.usage.input_tokens / whole.n:.0f}", f"{100 * whole.share_asked:.0f}"]
        print(f"| `{name}`", *cells, "", sep=" | ")
    everything = pooled([tasks[task] for task in parts])
    scores["all four"] = Evaluation(everything, "options").strategies if everything else {}
    for task in ("mean of three", "movies", "all four"):
        if auto := scores.get(task, {}).get("auto"):
            print(f"\n{task}: auto {accuracy_cell(auto)}")
            for name, gain in auto.gains.items():
                print(
                    f"  against {name}: {gain.mean:+.1%} [{gain.interval[0]:+.1%}, {gain.interval[1]:+.1%}]"
                )
            calibration = auto.calibration
            print(f"  calibration error {calibration.error:.3f}")
            print(
                f"  Brier score {calibration.brier:.3f}; of a constant {calibration.brier_of_a_constant:.3f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=INSTRUCTIONS, default=[], metavar="TASK")
    parser.add_argument("--strategies", nargs="+", choices=NAMES, default=NAMES, metavar="S")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK, help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    for task in arguments.run:
        train, test = (read_split(arguments.data, task, split) for split in ("train", arguments.split))
        path = RESULTS / "accuracy" / f"{task}-{arguments.split}.jsonl"
        memory = arguments.work / f"{task}.mentee"
        learn_and_measure(memory, train, test, arguments.strategies, path, instruction=INSTRUCTIONS[task])
    print_tables(arguments.split)


if __name__ == "__main__":
    main()
