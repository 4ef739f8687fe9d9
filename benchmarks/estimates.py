"""Whether the accuracy that a task states holds for new rows, with `no_llm` on cached vectors.

python benchmarks/estimates.py                    print from the stored runs
python benchmarks/estimates.py --run              make the runs that are missing
python benchmarks/estimates.py --split dev        the same on another dataset, for tuning

Each run teaches a task in one of four ways, reads the estimate that `learn` and the overview show, and
answers rows that the task never saw. The datasets' own labels stand in for the person. The first run embeds
the rows, and caches the vectors outside the project.
"""

import argparse
import asyncio
import json
import logging
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from from_nothing import CachedEmbedder
from outcomes import DATA, RESULTS
from pools import CACHE, TASKS

from mentee import Example, Learner
from mentee.learning import learn
from mentee.learning.options import LearnConfig
from mentee.learning.report import LearningReport
from mentee.memory.teaching import LabelSource
from mentee.models.calls.run import Run
from mentee.prediction.fitter import Wait
from mentee.util.statistics import exact_interval

DATASETS = {"dev": ["transfers"], "test": ["emotion", "trec", "scenarios"]}
SEEDS = range(100, 114)
POOL, WITH_COPIES, NEW_ROWS = 600, 200, 600
LESSONS, BATCH, BATCHES, REVIEWS = 60, 20, 8, 3
TARGET = 0.8


def near_copy(text: str) -> str:
    """A reply's subject, a forward with a signature, or the text typed again with a slip."""
    rng = random.Random(text)
    slip = rng.randrange(len(text))
    return rng.choice(
        [f"Re: {text}", f"Fwd: {text} Sent from my phone", (text[:slip] + text[slip + 1 :]).lower()]
    )


class Dataset:
    def __init__(self, name: str, data: Path) -> None:
        labelled = {text.strip(): label.strip() for text, label in TASKS[name][0](data)}
        texts = random.Random(0).sample(sorted(labelled), len(labelled))
        rows = [Example(text, labelled[text]) for text in texts]
        self.pool, self.new = rows[:POOL], rows[POOL : POOL + NEW_ROWS]
        self.copies = [Example(near_copy(row.input), row.label) for row in self.pool[:WITH_COPIES]]
        self.embedder = CachedEmbedder(CACHE.parent / "vectors" / f"{name}.npz")
        asyncio.run(self.embedder([row.input for row in (*self.pool, *self.new, *self.copies)]))
        self.embedder.save()


def clean(learner: Learner, data: Dataset, rng: random.Random) -> None:
    learner.learn(rng.sample(data.pool, LESSONS), max_critiques=0)


def with_copies(learner: Learner, data: Dataset, rng: random.Random) -> None:
    chosen = rng.sample(range(WITH_COPIES), LESSONS)
    learner.learn([rows[i] for rows in (data.pool, data.copies) for i in chosen], max_critiques=0)


def suggested(learner: Learner, data: Dataset, rng: random.Random) -> None:
    """The batches come back as bare rows, with no word of how they were chosen."""
    unlabelled = [Example(data.pool[i].input, id=i) for i in rng.sample(range(POOL), POOL * 3 // 4)]
    for _ in range(BATCHES):
        batch = learner.suggest(unlabelled, limit=BATCH, seed=rng.randrange(1000))
        learner.learn([data.pool[row.id] for row in batch], max_critiques=0)


def reviewed(learner: Learner, data: Dataset, rng: random.Random) -> None:
    """Random rows, and then rounds in which the least sure fifth of the new answers are reviewed."""
    rows = rng.sample(data.pool, POOL)
    learner.learn(rows[:LESSONS], max_critiques=0)
    for start in range(LESSONS, LESSONS + REVIEWS * 5 * BATCH, 5 * BATCH):
        asked = rows[start : start + 5 * BATCH]
        answers = learner.predict_many([row.input for row in asked], strategy="no_llm")
        ranked = sorted(zip(answers, asked, strict=True), key=lambda pair: pair[0].confidence)
        reviews = [row for _, row in ranked[:BATCH]]
        config = LearnConfig(LabelSource("correction"), max_critiques=0)  # As the server stores feedback.
        learner.session.run(learn.store(learner.engine, reviews, config, LearningReport()))


WAYS = {
    "clean rows": clean,
    "near-copies": with_copies,
    "suggested batches": suggested,
    "reviewed doubtful answers": reviewed,
}


def measure(teach: Callable[..., None], data: Dataset, seed: int) -> dict:
    with (
        tempfile.TemporaryDirectory() as folder,
        Learner(Path(folder, "m.mentee"), embedder=data.embedder, progress=False) as learner,
    ):
        teach(learner, data, random.Random(seed))
        engine = learner.engine
        fit = learner.session.run(
            engine.fitter.get(Run(engine.context.caller), learner.task.info(), Wait.ALWAYS)
        )
        answers = list(learner.predict_many([row.input for row in data.new], strategy="no_llm"))
    is_right = [answer.label == row.label for answer, row in zip(answers, data.new, strict=True)]
    lowest = fit.confidence_for("no_llm", TARGET)
    sure = [right for right, answer in zip(is_right, answers, strict=True) if answer.confidence >= lowest]
    return {
        "lessons": len(fit.info.left_out.keys),
        "estimate": fit.info.estimate,
        "truth": fmean(is_right),
        "answered": len(sure) / len(answers),
        "answered_right": fmean(sure) if sure else None,
    }


def print_table(runs: list[dict]) -> None:
    print(
        "| Lessons | Runs | The interval held the truth | Stated | True | Width | "
        f"Answered at a target of {TARGET} | Runs below it |\n|---|---|---|---|---|---|---|---|"
    )
    for way in WAYS:
        own = [run for run in runs if run["way"] == way]
        if not own:
            continue
        stated = [(*run["estimate"][:2], run["truth"]) for run in own if run["estimate"]]
        held = sum(low <= truth <= high for _, (low, high), truth in stated)  # No estimate counts as a miss.
        low, high = exact_interval(held, len(own))
        means = (fmean(each) for each in zip(*((a, t, h - w) for a, (w, h), t in stated), strict=True))
        below = sum(run["answered"] > 0 and run["answered_right"] < TARGET for run in own)
        print(
            f"| {way} ({own[0]['lessons']}) | {len(own)} | {100 * held / len(own):.0f}% "
            f"[{100 * low:.0f}, {100 * high:.0f}] | {' | '.join(f'{100 * mean:.1f}' for mean in means)} | "
            f"{fmean(run['answered'] for run in own):.0%} | {below} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", action="store_true")
    parser.add_argument("--split", choices=DATASETS, default="test")
    parser.add_argument("--results", type=Path, default=RESULTS / "estimates")
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR, format="%(message)s")
    path = arguments.results / f"{arguments.split}.jsonl"
    runs = list(map(json.loads, path.read_text(encoding="utf-8").splitlines())) if path.exists() else []
    done = {(run["dataset"], run["way"], run["seed"]) for run in runs}
    for name in DATASETS[arguments.split] if arguments.run else ():
        data = Dataset(name, arguments.data)
        for way, seed in ((way, seed) for seed in SEEDS for way in WAYS if (name, way, seed) not in done):
            runs.append({"dataset": name, "way": way, "seed": seed} | measure(WAYS[way], data, seed))
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="utf-8") as stream:
                stream.write(json.dumps(runs[-1]) + "\n")
    print_table(runs)


if __name__ == "__main__":
    main()
