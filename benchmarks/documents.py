"""How indexing and searching grow with the number of documents. Run it on a quiet machine.

The documents are 30 made-up words each, with a natural spread of frequencies. The embedder is the real one.
"""

import json
import os
import random
import statistics
import tempfile
import time
from itertools import accumulate, product
from pathlib import Path

from mentee import Agent
from mentee.util.disk import cache_folder, make_writable

SYLLABLES = (
    "bdfgklmnprstvw",
    ("a", "e", "i", "o", "u", "ea", "oo"),
    ("t", "n", "ll", "ck", "st", "nd", "m", "p"),
)
VOCABULARY = ["".join(parts) for parts in product(*SYLLABLES)]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))
chance = random.Random(0)


def words(count: int) -> str:
    return " ".join(chance.choices(VOCABULARY, cum_weights=WEIGHTS, k=count))


def measure(size: int, scratch: Path) -> None:
    asked_at: list[float] = []
    searches: list[float] = []

    def always_searches(messages: list) -> str:
        asked_at.append(time.perf_counter())
        return json.dumps({"action": "Search", "argument": words(6)})

    def time_step(step: object) -> None:
        if asked_at:
            searches.append((time.perf_counter() - asked_at[-1]) * 1000)

    (folder := scratch / str(size)).mkdir()
    for number in range(size):
        (folder / f"{words(2)} {number}.txt").write_text(words(30))
    with Agent(
        scratch / "unused", model=always_searches, docs=folder, advice=False, max_steps=50, progress=False
    ) as agent:
        began = time.perf_counter()
        agent.ask(words(6), on_step=time_step)
    print(
        f"{size:,} documents: indexed in {asked_at[0] - began:.1f} s. A search, with its embedding: "
        f"median {statistics.median(searches):.1f} ms, slowest {max(searches):.1f} ms."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "models").symlink_to(make_writable(cache_folder() / "models"))
        os.environ["MENTEE_CACHE"] = scratch  # The indexes go with the documents.
        for size in (1000, 10_000):
            measure(size, Path(scratch))
