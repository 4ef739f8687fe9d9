"""Records and free text, with the embedded default model.

python benchmarks/records.py                           print the table from the stored rows
python benchmarks/records.py --run GetWeather nemo     measure the strategies that have no stored rows

A row's counts are stored, and none of its text.
"""

import argparse
import json
import logging
import random
from pathlib import Path

import numpy as np
from outcomes import DATA, RESULTS, WORK

from mentee import Example, Learner, read_examples
from mentee.evaluation.metrics import Outcome
from mentee.example import label_key

LESSONS, ROWS = 50, 100
INSTRUCTIONS = {
    "GetWeather": "Fill in the slots of this request for a weather forecast.",
    "RateBook": "Fill in the slots of this request to rate a book.",
    "nemo": "Turn this spoken form into its written form.",
}
STRATEGIES = ("zero_shot", "auto", "EP_LABEL", "EP_CRIT")


def snips(path: Path) -> list[Example]:
    (utterances,) = json.loads(path.read_text(encoding="utf-8", errors="replace")).values()
    return [
        Example(
            "".join(piece["text"] for piece in utterance["data"]),
            {piece["entity"]: piece["text"] for piece in utterance["data"] if "entity" in piece},
        )
        for utterance in utterances
    ]


def split_of(task: str, split: str, data: Path) -> tuple[list[Example], list[Example]]:
    """The `dev` rows are training rows that are not learned."""
    if task == "nemo":
        files = (data / "nemo-normalisation" / f"{side}.csv" for side in ("train", "test"))
        train, test = (list(read_examples(file, input="spoken", label="written")) for file in files)
    else:
        train, test = (snips(data / "snips" / f"{side}_{task}.json") for side in ("train", "validate"))
    random.Random(0).shuffle(train)
    return train[:LESSONS], (test if split == "test" else train[LESSONS:])[:ROWS]


def counts_of(row: Outcome) -> dict:
    """A text counts as one slot."""
    truth, answer = (
        {(name, label_key(value)) for name, value in label.items()}
        if isinstance(label, dict)
        else {label} - {None}
        for label in (row.truth, row.label)
    )
    tokens = [row.usage.input_tokens, row.usage.output_tokens]
    return {"true": len(truth), "answered": len(answer), "right": len(truth & answer), "tokens": tokens}


def path_of(task: str, split: str) -> Path:
    return RESULTS / "records" / f"{task}-{split}.jsonl"


def stored(task: str, split: str, strategy: str) -> list[dict]:
    path = path_of(task, split)
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    rows = [row for row in map(json.loads, lines) if row["strategy"] == strategy]
    # For F1 to be exact match, a missing text must count as a wrong one.
    return [row | {"answered": 1} for row in rows] if task == "nemo" else rows


def run(task: str, strategy: str, arguments: argparse.Namespace) -> None:
    train, test = split_of(task, arguments.split, arguments.data)
    due = test[len(stored(task, arguments.split, strategy)) : arguments.rows]
    if not due:
        return
    with Learner(arguments.work / f"{task}.mentee") as learner:
        critiques = len(train) if strategy == "EP_CRIT" else 0
        kind = "text" if task == "nemo" else "record"
        learner.learn(train, instruction=INSTRUCTIONS[task], kind=kind, max_critiques=critiques, distil=False)
        rows = learner.evaluate(due, strategies=[strategy]).rows[strategy]
    path = path_of(task, arguments.split)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as stream:
        stream.writelines(json.dumps({"strategy": strategy} | counts_of(row)) + "\n" for row in rows)


def f1(rows: list[dict], picks: np.ndarray) -> np.ndarray:
    true, answered, right = (
        np.array([row[name] for row in rows])[picks] for name in ("true", "answered", "right")
    )
    return 200 * right.sum(axis=-1) / (true + answered).sum(axis=-1)


def cell(rows: list[dict], baseline: list[dict] | None = None) -> str:
    """With a bootstrap interval. With a baseline, the gain on the rows that both have answered."""
    size = min(len(rows), len(rows if baseline is None else baseline))
    if not size:
        return ""
    picks = np.vstack([np.arange(size), np.random.default_rng(0).integers(size, size=(2000, size))])
    scores = f1(rows, picks) - (f1(baseline, picks) if baseline else 0)
    low, high = np.percentile(scores[1:], [2.5, 97.5])
    sign = "+" if baseline else ""
    return f"{scores[0]:{sign}.1f} [{low:{sign}.0f}, {high:{sign}.0f}]"


def print_table(split: str) -> None:
    print(
        "| Task | Strategy | Rows | Slot F1 or exact match | Gain on `zero_shot` | On `EP_LABEL` | Tokens |"
    )
    for task in INSTRUCTIONS:
        for strategy in STRATEGIES:
            if rows := stored(task, split, strategy):
                gains = (
                    cell(rows, stored(task, split, other)) * (other != strategy) for other in STRATEGIES[::2]
                )
                tokens = round(np.mean([row["tokens"][0] for row in rows]))
                print(f"| {task}", f"`{strategy}`", len(rows), cell(rows), *gains, tokens, "", sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=INSTRUCTIONS, default=[], metavar="TASK")
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES, metavar="S")
    parser.add_argument("--rows", type=int, help="answer only the first rows of each task")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK / "records", help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for task in arguments.run:
        for strategy in arguments.strategies:
            run(task, strategy, arguments)
    print_table(arguments.split)


if __name__ == "__main__":
    main()
