"""Accuracy of the embedded default model on the suite.

    python benchmarks/accuracy.py                          print tables from the stored rows
    python benchmarks/accuracy.py --run transfers          measure again; resumes if it was stopped

Only ids, labels, probabilities and tokens are stored, never a dataset's text.
"""

import argparse
import json
import logging
from dataclasses import asdict
from pathlib import Path

from mentee import Evaluation, Learner, Usage, read_examples
from mentee.learner.evaluation import Outcome
from mentee.learner.strategies import STRATEGIES

HERE = Path(__file__).parent
RESULTS = HERE / "results" / "accuracy"
INSTRUCTIONS = {
    "transfers": "Which intent does the bank customer have?",
    "emotion": "Which emotion does the tweet express?",
    "trec": "What kind of answer does the question ask for?",
}


def run(task: str, split: str, suite: Path, work: Path) -> None:
    with Learner(work / "accuracy.mentee", task=task, model="local") as learner:
        print(learner.learn(read_examples(suite / task / "train.csv"), instruction=INSTRUCTIONS[task]))
        examples = read_examples(suite / task / f"{split}.csv")
        evaluation = learner.evaluate(examples, strategies=[strategy.name for strategy in STRATEGIES])
    RESULTS.mkdir(parents=True, exist_ok=True)
    with (RESULTS / f"{task}-{split}.jsonl").open("w", encoding="utf-8") as stream:
        for strategy, rows in evaluation.rows.items():
            stream.writelines(json.dumps({"strategy": strategy} | compact(row)) + "\n" for row in rows)


def compact(row: Outcome) -> dict:
    return {
        "id": row.id,
        "truth": row.truth,
        "label": row.label,
        "status": row.status,
        "confidence": row.confidence and round(row.confidence, 4),
        "probabilities": {label: float(f"{share:.4g}") for label, share in (row.probabilities or {}).items()},
        "usage": {name: round(value, 2) for name, value in asdict(row.usage).items() if value},
    }


def stored(path: Path) -> Evaluation:
    rows: dict[str, list[Outcome]] = {}
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        rows.setdefault(row.pop("strategy"), []).append(Outcome(**row | {"usage": Usage(**row["usage"])}))
    return Evaluation(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=INSTRUCTIONS, default=[], metavar="TASK")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--suite", type=Path, default=HERE.parent.parent / "shared" / "data" / "suite")
    parser.add_argument("--work", type=Path, default=HERE / ".work", help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    for task in arguments.run:
        run(task, arguments.split, arguments.suite, arguments.work)
    for path in sorted(RESULTS.glob(f"*-{arguments.split}.jsonl")):
        print(f"\n{path.stem}\n{stored(path)}")


if __name__ == "__main__":
    main()
