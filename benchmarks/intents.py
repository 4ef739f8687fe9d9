"""Banking77 and HWU64, learned from their published splits of five examples a label.

python benchmarks/intents.py                      print from the stored rows
python benchmarks/intents.py --run hwu64          measure what has no stored rows

`no_llm` answers every test row, and `auto` a fixed sample. With `+unlabelled`, the other training texts are
given without their labels. For tuning, `--split dev` scores training rows in place of the test rows.
"""

import argparse
import logging
import random
from pathlib import Path

from outcomes import DATA, RESULTS, WORK, accuracy_cell, measure, stored

from mentee import Evaluation, Example, Learner, read_examples

INSTRUCTIONS = {
    "banking77": "Which intent does the bank customer have?",
    "hwu64": "Which intent does the home assistant's user have?",
}
SETTINGS = ["no_llm", "auto", "no_llm+unlabelled", "auto+unlabelled"]
SAMPLE = 500


def read_lines(folder: Path) -> list[Example]:
    texts, labels = ((folder / name).read_text(encoding="utf-8").splitlines() for name in ("seq.in", "label"))
    return [Example(text, label) for text, label in zip(texts, labels, strict=True)]


def read_splits(task: str, split: str, data: Path) -> tuple[list[Example], list[Example], list[Example]]:
    """The lessons, the other training rows, and the rows to score. No text to score is among the others."""
    folder = data / task
    if task == "banking77":
        few = read_lines(folder / "few-shot" / "train_5")
        train, scored = (list(read_examples(folder / f"{side}.csv")) for side in ("train", "test"))
    else:
        few, train, scored = (read_lines(folder / name) for name in ("train_5", "train", "test"))
    others = without(train, few)
    if split == "dev":
        scored = random.Random(1).sample(others, SAMPLE)
    numbered = [Example(row.input, row.label, id=i) for i, row in enumerate(scored)]
    return few, without(others, scored), numbered


def without(rows: list[Example], excluded: list[Example]) -> list[Example]:
    texts = {row.input.strip().casefold() for row in excluded}
    return [row for row in rows if row.input.strip().casefold() not in texts]


def run(task: str, split: str, settings: list[str], data: Path, work: Path) -> None:
    few, others, scored = read_splits(task, split, data)
    path = RESULTS / "intents" / f"{task}-{split}.jsonl"
    # Both go into one task, so those without unlabelled rows must come first.
    for setting in sorted(settings, key=SETTINGS.index):
        if setting in stored(path):
            continue
        strategy, _, unlabelled = setting.partition("+")
        with Learner(work / f"{task}-{split}.mentee") as learner:
            assert unlabelled or not (learner.task.exists() and learner.task.summary().unlabelled), work
            report = learner.learn(
                few,
                instruction=INSTRUCTIONS[task],
                max_critiques=0 if strategy == "no_llm" else None,
                distil=False,  # Neither strategy reads distilled guidance.
                unlabelled=[row.input for row in others] if unlabelled else (),
            )
            assert not report.problems, report
            rows = scored if strategy == "no_llm" else random.Random(0).sample(scored, SAMPLE)
            measure(learner, rows, strategy, path, setting)


def print_table(split: str) -> None:
    for task in INSTRUCTIONS:
        rows = stored(RESULTS / "intents" / f"{task}-{split}.jsonl")
        for setting, outcomes in rows.items():
            ids = {row.id for row in outcomes}
            # Each is paired with the plain classifier, on its own rows.
            paired = {"no_llm": sorted((row for row in rows["no_llm"] if row.id in ids), key=_row_number)}
            score = Evaluation(paired | {"auto": sorted(outcomes, key=_row_number)}, "labels").strategies[
                "auto"
            ]
            gain = score.gains["no_llm"]
            print(
                f"{task}, {setting}: {accuracy_cell(score)} on {score.n} rows; "
                f"against no_llm {gain.mean:+.1%} [{gain.interval[0]:+.1%}, {gain.interval[1]:+.1%}]; "
                f"calibration error {score.calibration.error:.3f}; the model reads {score.share_asked:.0%}"
            )


def _row_number(row: object) -> int:
    return int(row.id)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=INSTRUCTIONS, default=[])
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK, help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    for task in arguments.run:
        run(task, arguments.split, arguments.settings, arguments.data, arguments.work)
    print_table(arguments.split)


if __name__ == "__main__":
    main()
