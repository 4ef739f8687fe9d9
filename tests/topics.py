"""Rows on a few plain topics, for the quick embedder. They show plumbing, never accuracy."""

import csv
import random
from pathlib import Path

from mentee import Example

WORDS = {
    "billing": "invoice refund charge payment receipt price",
    "shipping": "parcel courier delivery box tracking depot",
    "bug": "crash login screen freeze error button",
    "fraud": "stolen scam thief phishing stranger hacked",
}
COMMON = "please help today again thanks hello urgent soon"


def rows(count, topics=tuple(WORDS), seed=0, noise=0.0):
    """With `noise`, that share of the words comes from any topic, so that some rows are doubtful."""
    rng, everything = random.Random(seed), " ".join(WORDS.values()).split()
    found = {}
    while len(found) < count:
        topic = topics[len(found) % len(topics)]
        words = [rng.choice(everything if rng.random() < noise else WORDS[topic].split()) for _ in range(4)]
        found.setdefault(" ".join([*words, rng.choice(COMMON.split())]), topic)
    return [Example(text, topic) for text, topic in found.items()]


def write_raw(path, examples, column="text"):
    with Path(path).open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([[column], *([example.input] for example in examples)])
    return path


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def write_guide(**labels):
    """Each argument is a label, with the TOML lines that describe it."""
    path = Path("guide.toml")
    path.write_text("".join(f'[[labels]]\nvalue = "{name}"\n{lines}\n' for name, lines in labels.items()))
    return path
