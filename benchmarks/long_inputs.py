"""`no_llm` on long documents and on columns of numbers, with the default embedder.

python benchmarks/long_inputs.py                          print the table from the stored rows
python benchmarks/long_inputs.py --run eips buried        measure what has no stored rows
python benchmarks/long_inputs.py --timing                 time inputs of several lengths; use a quiet machine
"""

import argparse
import logging
import random
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import AsyncMock, patch

from outcomes import DATA, RESULTS, WORK, accuracy_cell, measure, read_split, stored

from mentee import Evaluation, Example, Learner, read_examples

BOILERPLATE_CHARACTERS = 4000


def eips(data: Path) -> list[list[Example]]:
    return [read_examples(data / "ethereum-eips" / f"{side}.jsonl") for side in ("train", "test")]


def paragraphs(data: Path) -> list[str]:
    found = (paragraph for example in eips(data)[0] for paragraph in example.input.split("\n\n"))
    return [paragraph for paragraph in found if 300 < len(paragraph) < 700 and "`" not in paragraph]


def buried(data: Path) -> list[list[Example]]:
    """The suite's bank requests, each at a random place among some of a dozen unrelated paragraphs."""
    rng = random.Random(0)
    stock = rng.sample(paragraphs(data), 12)

    def bury(example: Example) -> Example:
        parts = []
        for paragraph in rng.sample(stock, len(stock)):
            if sum(map(len, parts)) < BOILERPLATE_CHARACTERS:
                parts.append(paragraph)
        parts.insert(rng.randrange(len(parts) + 1), example.input)
        return replace(example, input="\n\n".join(parts))

    return [list(map(bury, read_split(data, "transfers", side))) for side in ("train", "test")]


def amounts(data: Path) -> list[list[Example]]:
    """Generated rows whose label is an exact rule on an amount and a tier, beside an irrelevant text."""
    rng, limits = random.Random(0), {"basic": 500, "plus": 2000, "premium": 5000}
    texts = [example.input for side in ("train", "dev") for example in read_split(data, "transfers", side)]

    def row() -> Example:
        amount, tier = round(10 ** rng.uniform(1, 4.3), 2), rng.choice(list(limits))
        written = f"{amount:,.2f} €".translate(str.maketrans(",.", ".,"))
        fields = {"note": rng.choice(texts), "amount": written, "tier": tier}
        return Example(fields, "review" if amount > limits[tier] else "approve")

    return [[row() for _ in range(300)], [row() for _ in range(500)]]


TASKS = {"eips": eips, "buried": buried, "amounts": amounts}
WAYS = ("default", "opening alone")


def path_of(task: str) -> Path:
    return RESULTS / "long_inputs" / f"{task}-test.jsonl"


def run(task: str, way: str, data: Path, work: Path) -> None:
    train, test = TASKS[task](data)
    with ExitStack() as patches, Learner(work / f"{task} {way}.mentee") as learner:
        if way == "opening alone":
            patches.enter_context(
                patch("mentee.prediction.fitter.lesson_rests", AsyncMock(return_value=None))
            )
            patches.enter_context(patch.dict("mentee.classifier.stacking.READERS", clear=True))
        learner.learn(train, max_critiques=0)
        measure(learner, test, "no_llm", path_of(task), way)


def print_timings(data: Path, work: Path) -> None:
    text = "\n\n".join(paragraphs(data))
    with Learner(work / "timing.mentee", progress=False) as learner:
        learner.learn(read_split(data, "transfers", "train"), max_critiques=0)
        learner.predict("The models are loaded by this one.", strategy="no_llm")
        start = 0
        for length in (5000, 20_000, 80_000):
            began = time.perf_counter()
            learner.predict(text[start : start + length], strategy="no_llm")
            print(f"{length:,} characters: {time.perf_counter() - began:.1f} s")
            start += length


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=TASKS, default=[], metavar="TASK")
    parser.add_argument("--timing", action="store_true")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK / "long_inputs", help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for task in arguments.run:
        for way in WAYS[: 1 if task == "amounts" else None]:
            if way not in stored(path_of(task)):
                run(task, way, arguments.data, arguments.work)
    for task in TASKS:
        for way, rows in stored(path_of(task)).items():
            score = Evaluation({way: rows}, "options").strategies[way]
            print(f"| {task}", way, score.n, accuracy_cell(score), "", sep=" | ")
    if arguments.timing:
        print_timings(arguments.data, arguments.work)


if __name__ == "__main__":
    main()
