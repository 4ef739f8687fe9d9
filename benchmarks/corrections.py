"""How often a correction is found for a question, at each threshold. It calls no language model.

    python benchmarks/corrections.py ../shared/data/hotpotqa/official-shape/train_500.json

The pairs are model-written, or made from HotpotQA's training questions.
"""

import argparse
import asyncio
import re
import tomllib
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np

from mentee.agent import paraphrases
from mentee.agent.questions import question_of, read_rows
from mentee.models.calls.budget import Budget
from mentee.models.calls.caller import Caller
from mentee.models.calls.run import Run
from mentee.models.embedders.catalogue import FAST_EMBEDDER
from mentee.models.registry import Resolver
from mentee.progress import Progress
from mentee.session import ModelPool

THRESHOLDS = (0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9)
Pairs = dict[str, list[tuple[str, str]]]


def written_pairs() -> Pairs:
    entries = tomllib.loads(Path(__file__).with_name("correction_pairs.toml").read_text("utf-8"))["questions"]
    pairs = defaultdict(list)
    for entry in entries:
        for group in ("paraphrases", "other_name", "other_question"):
            pairs[group.replace("_", " ")] += [(entry["text"], other) for other in entry[group]]
    pairs["unrelated"] = list(combinations((entry["text"] for entry in entries), 2))
    return pairs


def hotpot_pairs(path: Path) -> Pairs:
    """A question gets another name when one of its paragraphs' titles is replaced by another's."""
    questions = [question_of(row) for row in read_rows(path)]
    renamed = []
    for question in questions:
        titles = [re.sub(r" \(.*\)$", "", paragraph.title) for paragraph in question.paragraphs]
        named = max((title for title in titles if title in question.text), key=len, default=None)
        others = [title for title in titles if title.casefold() not in question.text.casefold()]
        if named and others:
            renamed.append((question.text, question.text.replace(named, others[0])))
    return {
        "HotpotQA, other name": renamed,
        "the same in small letters": [(first.lower(), second.lower()) for first, second in renamed],
        "HotpotQA, unrelated": list(combinations((question.text for question in questions), 2)),
    }


async def embed(spec: str, texts: list[str]) -> dict:
    pool = ModelPool(Resolver(Progress(False)), Caller(Budget(None, None), None))
    try:
        return dict(zip(texts, await Run(pool.caller).embed(await pool.embedder(spec), texts), strict=True))
    finally:
        await pool.caller.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("hotpotqa", nargs="?", type=Path)
    parser.add_argument("--embedder", default=FAST_EMBEDDER)
    arguments = parser.parse_args()
    groups = written_pairs() | (hotpot_pairs(arguments.hotpotqa) if arguments.hotpotqa else {})
    texts = {text for pairs in groups.values() for pair in pairs for text in pair}
    vectors = asyncio.run(
        embed(arguments.embedder, sorted({*texts, *paraphrases.UNRELATED_QUESTIONS}, key=len))
    )
    baseline = paraphrases.baseline_similarity(
        np.stack([vectors[text] for text in paraphrases.UNRELATED_QUESTIONS])
    )
    print(f"Pairs that match (by similarity alone). The embedder's baseline is {baseline:.2f}.\n")
    print(f"| Pairs | n | {' | '.join(map(str, THRESHOLDS))} |\n|{'---|' * (len(THRESHOLDS) + 2)}")
    for name, pairs in groups.items():
        scores = [
            paraphrases.similarities(vectors[first], vectors[second], baseline) for first, second in pairs
        ]
        cells = []
        for threshold in THRESHOLDS:
            similar = [pair for pair, score in zip(pairs, scores, strict=True) if score >= threshold]
            cells.append(f"{sum(paraphrases.words_agree(*pair) for pair in similar)} ({len(similar)})")
        print(f"| {name} | {len(pairs):,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
