"""A judge of which of two outputs follows an instruction, on LLMBar, beside the model alone.

python benchmarks/judge.py           print from the stored rows
python benchmarks/judge.py --run     measure what has no stored rows

Each pair is given in both orders, so a judge that favours a position scores 50. The 60 lessons are 30
training pairs, and the 100 rows are 50 test pairs. Both are random samples, whatever their length.
"""

import argparse
import json
import logging
import random
from collections import defaultdict
from pathlib import Path

from outcomes import DATA, RESULTS, WORK, accuracy_cell, measure, stored

from mentee import Evaluation, Example, Learner
from mentee.util.statistics import mean_interval

INSTRUCTION = (
    "Which output follows the instruction better? "
    "Judge whether it does just what was asked, and not how pleasant or long it is."
)
STRATEGIES = ["auto", "no_llm", "zero_shot"]
POSITIONS = ("first", "second")


def read_pairs(path: Path, pairs: int) -> list[Example]:
    rows = list(enumerate(map(json.loads, path.read_text(encoding="utf-8").splitlines())))
    examples = []
    for number, row in random.Random(0).sample(rows, pairs):
        for order in ((1, 2), (2, 1)):
            outputs = {f"{name} output": row[f"output_{i}"] for name, i in zip(POSITIONS, order, strict=True)}
            label = POSITIONS[order.index(row["label"])]
            examples.append(
                Example({"instruction": row["input"], **outputs}, label, id=f"{number}:{order[0]}")
            )
    return examples


def run(arguments: argparse.Namespace) -> None:
    lessons = read_pairs(arguments.data / "llmbar" / "train.jsonl", arguments.lessons // 2)
    rows = read_pairs(arguments.data / "llmbar" / "test.jsonl", arguments.rows // 2)
    with Learner(arguments.work / f"llmbar-{len(lessons)}.mentee") as learner:
        # Critiques and trials of inputs this long would take hours on two cores.
        learner.learn(lessons, instruction=INSTRUCTION, max_critiques=0)
        for strategy in STRATEGIES:
            if strategy not in stored(arguments.results):
                measure(learner, rows, strategy, arguments.results)


def print_table(path: Path) -> None:
    rows = stored(path)
    if not rows:
        print("Nothing has been measured yet. Add --run.")
        return
    print("| Strategy | Accuracy | Gain on `zero_shot` | Kappa | Right in both orders | Answers `first` |")
    print("|---|---|---|---|---|---|")
    right = {name: right_by_pair(outcomes) for name, outcomes in rows.items()}
    for name, score in Evaluation(rows).strategies.items():
        gain = ""
        if name != "zero_shot" and "zero_shot" in rows:  # The two orders of a pair are not independent.
            gains = [(times - right["zero_shot"][pair]) / 2 for pair, times in right[name].items()]
            low, high = mean_interval(gains) or (0, 0)
            gain = f"{100 * sum(gains) / len(gains):+.1f} [{100 * low:+.1f}, {100 * high:+.1f}]"
        both = sum(times == 2 for times in right[name].values()) / len(right[name])
        first = sum(row.label == "first" for row in rows[name]) / score.n
        kappa = score.figures["kappa"] or 0
        print(f"| `{name}` | {accuracy_cell(score)} | {gain} | {kappa:.2f} | {both:.0%} | {first:.0%} |")


def right_by_pair(outcomes: list) -> dict[str, int]:
    right = defaultdict(int)
    for row in outcomes:
        right[row.id.partition(":")[0]] += row.is_right
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", action="store_true")
    parser.add_argument("--lessons", type=int, default=60)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--results", type=Path, default=RESULTS / "judge" / "llmbar.jsonl")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK, help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    if arguments.run:
        run(arguments)
    print_table(arguments.results)


if __name__ == "__main__":
    main()
