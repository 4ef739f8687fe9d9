"""Written rules, tested rules and `improve`, with the embedded default model.

python benchmarks/rules.py                             print the tables from the stored rows
python benchmarks/rules.py --run new_label legal       measure what has no stored rows
"""

import argparse
import csv
import logging
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accuracy import TEXT_TASKS, read_split
from outcomes import DATA, RESULTS, WORK, accuracy_cell, measure, stored

from mentee import Evaluation, Example, Learner, Memory

LEGAL_INSTRUCTION = "Can a federal court hear this case?"
LEGAL_LESSONS, LEGAL_ROWS = 40, 100
ROUNDS = 6
# The label that is taught only afterwards, with its model-written description and rule.
NEW_LABELS = {
    "transfers": (
        "cancel_transfer",
        "The customer wants to stop or undo a transfer.",
        "A wish to cancel, stop or reverse a transfer is cancel_transfer.",
    ),
    "emotion": (
        "joy",
        "The writer is happy, amused or delighted.",
        "A tweet that shows happiness, laughter or delight is joy.",
    ),
    "trec": (
        "location",
        "The question asks for a place.",
        "A question that asks where, or for a country, city or other place, is location.",
    ),
}
RUNS = ("new_label", "legal", "legal_with_notes", "trec")


def path_of(name: str, split: str) -> Path:
    return RESULTS / "rules" / f"{name}-{split}.jsonl"


def legal_rows(data: Path, with_notes: bool) -> tuple[list[Example], list[Example]]:
    """A teacher's note gives the two facts that decide, from the file's helper columns."""
    with (data / "legalbench-diversity" / "diversity_3" / "test.tsv").open(encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    random.Random(0).shuffle(rows)

    def note(row: dict[str, str]) -> str:
        states = "different states" if row["parties_are_diverse"] == "True" else "the same state"
        amount = "more" if row["aic_is_met"] == "True" else "no more"
        return f"The parties are from {states}, and the claims add up to {amount} than $75,000."

    examples = [Example(row["text"], row["label"], id=i, note=note(row)) for i, row in enumerate(rows)]
    train = [example if with_notes else replace(example, note=None) for example in examples[:LEGAL_LESSONS]]
    return train, examples[LEGAL_LESSONS:][:LEGAL_ROWS]


def measure_new_label(task: str, split: str, data: Path, work: Path) -> None:
    label, description, rule = NEW_LABELS[task]
    path, rows = path_of(f"new_label-{task}", split), read_split(data, task, split)
    train = [example for example in read_split(data, task, "train") if example.label != label]
    with Learner(work / f"new_label-{task}.mentee") as learner:
        learner.learn(train, instruction=TEXT_TASKS[task], max_critiques=0, probe="local")
        if "before" not in stored(path):
            measure(learner, rows, "auto", path, "before")
        if "after" not in stored(path):
            if not learner.task.guidance.get().rules:
                learner.task.labels.describe(label, description)
                learner.task.guidance.add(rule)
            measure(learner, rows, "auto", path, "after")


def measure_guidance(
    name: str, train: Sequence[Example], test: Sequence[Example], instruction: str, path: Path, work: Path
) -> None:
    """Tested rules and `improve` each start from the task as `learn` leaves it by default."""
    learned = work / f"{name}.mentee"
    with Learner(learned) as learner:
        learner.learn(train, instruction=instruction)
        if "auto" not in stored(path):
            measure(learner, test, "auto", path)
    for step in ("tested_rules", "improve"):
        copy = work / f"{name}-{step}.mentee"
        if step in stored(path):
            continue
        if not copy.exists():
            with Memory(learned) as memory:
                memory.backup(copy)
        with Learner(copy) as learner:
            if step == "tested_rules":
                assert not learner.distil().problems
                print(
                    *(f"{rule.evidence}: {rule.text}" for rule in learner.task.guidance.get().rules), sep="\n"
                )
            elif not learner.task.info().settings.rewrites:
                print(learner.improve(rounds=ROUNDS, apply=True))
            print(*learner.task.summary().auto, f"Spent: {learner.usage}", sep="\n", flush=True)
            measure(learner, test, "auto", path, step)


def run(name: str, split: str, data: Path, work: Path) -> None:
    if name == "new_label":
        for task in NEW_LABELS:
            measure_new_label(task, split, data, work)
    elif name in TEXT_TASKS:
        train, test = read_split(data, name, "train"), read_split(data, name, split)
        measure_guidance(name, train, test, TEXT_TASKS[name], path_of(name, split), work)
    else:
        train, test = legal_rows(data, with_notes=name == "legal_with_notes")
        measure_guidance(name, train, test, LEGAL_INSTRUCTION, path_of(name, "test"), work)


def print_tables(split: str) -> None:
    print("| Task | New label | Its rows asked | Given it | Other rows asked | Right before | Right after |")
    for task, (label, *_) in NEW_LABELS.items():
        rows = stored(path_of(f"new_label-{task}", split))
        if "after" in rows:
            covered = [row for row in rows["after"] if row.truth == label]
            before, after = (
                [row for row in rows[when] if row.truth != label] for when in ("before", "after")
            )
            counts = [
                (sum(row.usage.output_tokens > 0 for row in covered), len(covered)),
                (sum(row.is_right for row in covered), len(covered)),
                (sum(row.usage.output_tokens > 0 for row in after), len(after)),
                *((sum(row.is_right for row in others), len(others)) for others in (before, after)),
            ]
            print(f"| {task}", label, *(f"{part} of {whole}" for part, whole in counts), "", sep=" | ")
    print("\n| Task | Rows | `auto` | With tested rules | After `improve` |")
    for name in RUNS[1:]:
        rows = stored(path_of(name, split))
        cells = []
        for step in ("tested_rules", "improve") if rows else ():
            pair = {"no_llm": rows["auto"], "auto": rows.get(step, [])}
            gain = Evaluation(pair, "options").strategies["auto"].gains["no_llm"] if step in rows else None
            low, high = gain.interval if gain else (0, 0)
            cells.append(f"{100 * gain.mean:+.1f} [{100 * low:+.0f}, {100 * high:+.0f}]" if gain else "")
        if rows:
            score = Evaluation({"auto": rows["auto"]}, "options").strategies["auto"]
            print(f"| {name}", score.n, accuracy_cell(score), *cells, "", sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=RUNS, default=[], metavar="NAME")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK / "rules", help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.run:
        run(name, arguments.split, arguments.data, arguments.work)
    print_tables(arguments.split)


if __name__ == "__main__":
    main()
