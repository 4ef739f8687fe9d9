"""Written rules, tested rules and `improve`, with the embedded default model.

python benchmarks/rules.py                             print the tables from the stored rows
python benchmarks/rules.py --run written legal         measure what has no stored rows
"""

import argparse
import csv
import json
import logging
import random
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import psutil
from accuracy import TEXT_TASKS, read_split
from outcomes import DATA, HERE, RESULTS, WORK, accuracy_cell, measure, stored

from mentee import Evaluation, Example, Learner, Memory

LEGAL_INSTRUCTION = "Can a federal court hear this case?"
LEGAL_LESSONS, LEGAL_ROWS = 40, 100
ROUNDS = 6
WRITTEN = RESULTS / "rules" / "written.jsonl"
RUNS = ("written", "legal", "legal_with_notes", "trec")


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


def measure_written(work: Path) -> None:
    """Each rule is added alone. The rows that it does not cover are answered before and after."""
    given = tomllib.loads((HERE / "written_rules.toml").read_text(encoding="utf-8"))
    done = {row["rule"] for row in written_rows()}
    lessons = [Example(text, label) for label, texts in given["lessons"].items() for text in texts]
    with Learner(work / "written.mentee") as learner:
        learner.learn(lessons, instruction=given["instruction"], max_critiques=0, probe="local")
        for name, case in given["cases"].items():
            if name in done:
                continue
            others = [*case["near_misses"], *given["ordinary"]]
            before = [None] * len(case["covered"]) + [said.label for said in learner.predict_many(others)]
            if "rule" in case:
                learner.task.guidance.add(case["rule"])
            else:
                learner.task.labels.describe(case["label"], case["description"])
            try:
                learner.predict(given["warm_up"])  # What is done once for a rule is not timed.
                spent = cpu_seconds()
                after = list(learner.predict_many([*case["covered"], *others]))
                pace = {"cpu_seconds": round((cpu_seconds() - spent) / len(after), 2)}
            finally:
                learner.task.undo()
            with WRITTEN.open("a", encoding="utf-8") as stream:
                for at, (earlier, said) in enumerate(zip(before, after, strict=True)):
                    row = {"rule": name, "row": at, "wanted": case["label"], "before": earlier}
                    print(
                        json.dumps(row | {"after": said.label, "calls": said.usage.calls} | pace), file=stream
                    )


def cpu_seconds() -> float:
    """Those of this process and of the model's engine, which other work on the machine changes little."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children(recursive=True)))


def written_rows() -> list[dict]:
    return list(map(json.loads, WRITTEN.read_text(encoding="utf-8").splitlines() if WRITTEN.exists() else ()))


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
    if name == "written":
        measure_written(work)
    elif name in TEXT_TASKS:
        train, test = read_split(data, name, "train"), read_split(data, name, split)
        measure_guidance(name, train, test, TEXT_TASKS[name], path_of(name, split), work)
    else:
        train, test = legal_rows(data, with_notes=name == "legal_with_notes")
        measure_guidance(name, train, test, LEGAL_INSTRUCTION, path_of(name, "test"), work)


def print_tables(split: str) -> None:
    print("| About | Covered rows that follow it | Other rows changed | Calls | Core-seconds |")
    for name in dict.fromkeys(row["rule"] for row in written_rows()):
        rows = [row for row in written_rows() if row["rule"] == name]
        followed = [row["after"] == row["wanted"] for row in rows if row["before"] is None]
        harmed = [row["after"] != row["before"] for row in rows if row["before"] is not None]
        costs = (f"{fmean(row[cost] for row in rows):.1f}" for cost in ("calls", "cpu_seconds"))
        print(
            f"| {name}", *(f"{sum(one)} of {len(one)}" for one in (followed, harmed)), *costs, "", sep=" | "
        )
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
