"""`no_llm`, and what `auto` would ask of the model, on public data. No real model is called.

Learning Banking77 is timed, so run it on a quiet machine.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from speed import report, serving

from mentee import Example, Learner, read_examples
from mentee.classifier.policy import SURE

SEEDS = range(5)


def banking(data: Path, side: str) -> list[Example]:
    return list(read_examples(data / "banking77" / f"{side}.csv"))


def trec(data: Path, name: str) -> list[Example]:
    lines = (data / "trec" / name).read_text(encoding="latin-1").splitlines()
    return [Example(line.partition(" ")[2], line.partition(":")[0]) for line in lines]


def emotion(data: Path, side: str) -> list[Example]:
    folder = data / "tweet-emotion"
    sides = (
        (folder / f"{side}_{part}.txt").read_text(encoding="utf-8").rstrip().split("\n")
        for part in ("text", "labels")
    )
    return [Example(text, label) for text, label in zip(*sides, strict=True)]


def five_of_each(examples: list[Example], chance: random.Random) -> list[Example]:
    taken: Counter[object] = Counter()
    return [
        one
        for one in chance.sample(examples, len(examples))
        if not taken.update([one.label]) and taken[one.label] <= 5
    ]


def few_examples(data: Path, scratch: Path) -> None:
    """no_llm from a few examples, mean of 5 seeds"""
    for name, train, test, draw, target in (
        ("Banking77, 5 a label", banking(data, "train"), banking(data, "test"), five_of_each, 78),
        ("TREC coarse, 120", trec(data, "train_5500.label"), trec(data, "TREC_10.label"), None, 74),
        ("emotion, 120", emotion(data, "train"), emotion(data, "test"), None, 61),
    ):
        scores, unseen = [], {one.lesson_id for one in test}
        pool = [one for one in train if one.lesson_id not in unseen]
        for seed in SEEDS:
            chance = random.Random(seed)
            with Learner(scratch / "few.mentee", task=f"{name} {seed}", progress=False) as learner:
                learner.learn(draw(pool, chance) if draw else chance.sample(pool, 120), max_critiques=0)
                scores.append(learner.evaluate(test, strategies=["no_llm"]).strategies["no_llm"])
        report(f"{name}: accuracy", 100 * statistics.mean(one.accuracy for one in scores), low=target)
        report(f"{name}: calibration error", statistics.mean(one.calibration.error for one in scores))


def all_of_banking(data: Path, scratch: Path) -> None:
    """All of Banking77. A loopback server that answers at once stands in for the model, to count calls"""
    train, test = banking(data, "train"), banking(data, "test")
    with serving() as (environment, _):
        os.environ.update(environment)
        with Learner(scratch / "all.mentee", model="openai:m", progress=False) as learner:
            began = time.perf_counter()
            learner.learn(train)
            report("seconds to learn", time.perf_counter() - began, high=180)
            report("model calls", learner.usage.calls, high=500)
            began = time.perf_counter()
            answers = list(learner.predict_many(test, strategy="no_llm"))
            report("no_llm: rows a second", len(test) / (time.perf_counter() - began))
            right = [answer.label == one.label for answer, one in zip(answers, test, strict=True)]
            report("no_llm: accuracy", 100 * statistics.mean(right), low=92)
            # The stand-in is useless, so its own fit would never ask it. This is the most that any fit asks.
            doubted = sum(answer.confidence < SURE for answer in answers)
            report("rows that auto asks about at most, %", 100 * doubted / len(test), high=20)
            sure = learner.predict_many(test, strategy="no_llm", target_accuracy=0.95)
            kept = [is_right for answer, is_right in zip(sure, right, strict=True) if answer.label]
            report("a 95% target: rows answered, %", 100 * len(kept) / len(test), low=88)
            report("a 95% target: accuracy", 100 * statistics.mean(kept), low=94)


def swapped_labels(data: Path, scratch: Path) -> None:
    """Banking77 with a tenth of its labels swapped at random"""
    train, chance = banking(data, "train"), random.Random(0)
    labels, swapped = sorted({one.label for one in train}), set()
    for at in chance.sample(range(len(train)), len(train) // 10):
        train[at] = replace(train[at], label=chance.choice([one for one in labels if one != train[at].label]))
        swapped.add(train[at].lesson_id)
    with Learner(scratch / "swapped.mentee", progress=False) as learner:
        learner.learn(train, max_critiques=0)
        found = learner.suspects(limit=1000)
    report(
        "swapped among the first 1,000 suspects, %",
        sum(one.lesson.id in swapped for one in found) / 10,
        low=90,
    )


def main() -> None:
    parts = {part.__name__: part for part in (few_examples, all_of_banking, swapped_labels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            print(parts[name].__doc__, flush=True)
            parts[name](arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
