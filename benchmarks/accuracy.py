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
from mentee.evaluation.metrics import Score
from mentee.prediction.strategies import STRATEGIES, strategy_named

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
    """Our strategies learn with the defaults, and the published ones with a critique of every example.

    Guidance is distilled only for the strategies that read it.
    """
    for name in strategies:
        if name in stored(path):
            continue
        needs = strategy_named(name).needs
        is_published = needs.critiques and not needs.classifier
        effort = {"max_critiques": len(train), "trials": 0} if is_published else {}
        with Learner(memory, task="published" if is_published else "defaults") as learner:
            report = learner.learn(train, distil=needs.guidance, **description, **effort)
            assert not report.problems, report
            measure(learner, test, name, path)


def pooled(parts: Sequence[Rows], names: Sequence[str]) -> Rows:
    """These strategies' outcomes on the rows that all of them answered. Empty if a part lacks one."""
    if not all(name in part for part in parts for name in names):
        return {}
    sizes = [min(len(part[name]) for name in names) for part in parts]
    return {
        name: [row for part, size in zip(parts, sizes, strict=True) for row in part[name][:size]]
        for name in names
    }


def score(parts: Sequence[Rows], name: str, rival: str | None = None) -> Score | None:
    rows = pooled(parts, [rival, name] if rival else [name])
    return Evaluation(rows, "options").strategies[name] if rows else None


def print_tables(split: str) -> None:
    """The four users of `movies` are one task. Tasks have equally many rows, so pooling gives their mean."""
    tasks = defaultdict(list)
    for name in INSTRUCTIONS:
        tasks[name.partition("-")[0]].append(stored(RESULTS / "accuracy" / f"{name}-{split}.jsonl"))
    texts = tasks["mean of three"] = [part for name in TEXT_TASKS for part in tasks[name]]
    print("| Strategy", *tasks, "Rows", "Tokens in, a row", "Rows that the model reads, % |", sep=" | ")
    for name in NAMES:
        cells = [accuracy_cell(score(parts, name)) for parts in tasks.values()]
        if mean := score(texts, name):
            cells += [mean.n, f"{mean.usage.input_tokens / mean.n:.0f}", f"{100 * mean.share_asked:.0f}"]
        print(f"| `{name}`", *cells, "", sep=" | ")
    tasks["all four"] = texts + tasks["movies"]
    for task in ("mean of three", "movies", "all four"):
        if auto := score(tasks[task], "auto"):
            found = auto.calibration
            print(f"\n{task}: auto {accuracy_cell(auto)}, calibration error {found.error:.3f}")
            print(f"  Brier score {found.brier:.3f}; of a constant {found.brier_of_a_constant:.3f}")
        for rival in NAMES:
            if rival != "auto" and (paired := score(tasks[task], "auto", rival)):
                gain = paired.gains[rival]
                low, high = gain.interval
                print(f"  against {rival}, on {paired.n} rows: {gain.mean:+.1%} [{low:+.1%}, {high:+.1%}]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=INSTRUCTIONS, default=[], metavar="TASK")
    parser.add_argument("--strategies", nargs="+", choices=NAMES, default=NAMES, metavar="S")
    parser.add_argument("--rows", type=int, help="answer only the first rows of each task")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK, help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    for task in arguments.run:
        train, test = (read_split(arguments.data, task, split) for split in ("train", arguments.split))
        path = RESULTS / "accuracy" / f"{task}-{arguments.split}.jsonl"
        memory = arguments.work / f"{task}.mentee"
        learn_and_measure(
            memory, train, test[: arguments.rows], arguments.strategies, path, instruction=INSTRUCTIONS[task]
        )
    print_tables(arguments.split)


if __name__ == "__main__":
    main()
