"""Whether a teacher's notes reach the answers of `auto`, on `diversity_3` with the defaults.

    python benchmarks/notes.py            print the figures from the stored rows
    python benchmarks/notes.py --run      measure what has no stored rows

Lessons and rows are those of the first draws of 40 in `draws.py`. A note gives the two facts that decide.
"""

import argparse
import csv
import random
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from outcomes import DATA, RESULTS, WORK, measure, stored
from pools import Pool, guide_of

from mentee import Example, Learner
from mentee.util.statistics import mean_interval

TASK, LESSONS, DRAWS = "diversity_3", 40, 3
PATH = RESULTS / "notes.jsonl"


def with_notes(examples: list[Example], data: Path) -> list[Example]:
    notes = {}
    for name in ("train.tsv", "test.tsv"):
        with (data / "legalbench-diversity" / TASK / name).open(encoding="utf-8") as stream:
            for row in csv.DictReader(stream, delimiter="\t"):
                states = "different states" if row["parties_are_diverse"] == "True" else "the same state"
                amount = "more" if row["aic_is_met"] == "True" else "no more"
                note = f"The parties are from {states}, and the claims add up to {amount} than $75,000."
                notes[row["text"].strip()] = note
    return [replace(example, note=notes[example.input]) for example in examples]


def run(draw: int, arm: str, data: Path, work: Path) -> None:
    pool = Pool.load(TASK, data)
    lessons = random.Random(f"False {LESSONS} {draw}").sample(pool.examples[::2], LESSONS)
    with pool.replaying(has_model=True), Learner(work / f"{arm}-{draw}.mentee") as learner:
        learner.learn(
            with_notes(lessons, data) if arm == "notes" else lessons, guide=guide_of(TASK, data, work)
        )
        print(
            *(f"In use: {rule.in_use}. {rule.text}" for rule in learner.task.guidance.get().rules), sep="\n"
        )
        measure(learner, pool.examples[1::2], "auto", PATH, f"{arm} {draw}")


def print_figures() -> None:
    right = {name: [100 * row.is_right for row in rows] for name, rows in stored(PATH).items()}
    print(*(f"{name}: {fmean(own):.1f}" for name, own in right.items()), sep="\n")
    pairs = [
        (right[f"notes {n}"], right[f"none {n}"])
        for n in range(DRAWS)
        if {f"notes {n}", f"none {n}"} <= right.keys()
    ]
    if gains := [
        fmean(noted[row] - plain[row] for noted, plain in pairs) for row in range(len(pairs and pairs[0][0]))
    ]:
        print(
            "Gain over {} draws, paired by row: {:+.1f} [{:+.1f}, {:+.1f}]".format(
                len(pairs), fmean(gains), *mean_interval(gains)
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", action="store_true")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK / "notes", help="delete it to learn afresh")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    for draw in range(DRAWS if given.run else 0):
        for arm in ("notes", "none"):
            if f"{arm} {draw}" not in stored(PATH):
                run(draw, arm, given.data, given.work)
    print_figures()


if __name__ == "__main__":
    main()
