"""A scored task and a tagged task from MovieLens, with the embedded default model, before and after learning.

python benchmarks/kinds.py                    print from the stored rows
python benchmarks/kinds.py --run ratings      measure the strategies that have no stored rows
"""

import argparse
import csv
import random
from collections import Counter
from pathlib import Path

from outcomes import DATA, RESULTS, WORK, measure, stored

from mentee import Evaluation, Example, Learner

TRAIN, TEST = 40, 50
STRATEGIES = ["zero_shot", "no_llm", "auto"]
TASKS = {
    "ratings": ("scale", "How many stars would this viewer give the film?"),
    "genres": ("tags", "Which genres does the film belong to?"),
}


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def examples(task: str, split: str, data: Path) -> list[Example]:
    """Ratings: the first user with enough, all in whole stars. Genres: well-known films, eight genres.

    For tuning, `dev` takes the second such user, and other films.
    """
    films, ratings = {row["movieId"]: row for row in rows(data / "movies.csv")}, rows(data / "ratings.csv")
    if task == "ratings":
        counts = Counter(row["userId"] for row in ratings)
        halves = {row["userId"] for row in ratings if row["rating"].endswith(".5")}
        users = [user for user in counts if counts[user] >= TRAIN + TEST and user not in halves]
        rated = (row for row in ratings if row["userId"] == users[split == "dev"])
        found = [
            Example(films[row["movieId"]]["title"], int(float(row["rating"])), id=row["movieId"])
            for row in rated
        ]
    else:
        known = [films[id] for id, _ in Counter(row["movieId"] for row in ratings).most_common(500)]
        usual = dict(Counter(genre for film in known for genre in film["genres"].split("|")).most_common(8))
        found = [
            Example(
                film["title"],
                [genre for genre in film["genres"].split("|") if genre in usual],
                id=film["movieId"],
            )
            for film in known
        ]
        if split == "dev":
            tested = {example.id for example in random.Random(0).sample(found, TRAIN + TEST)}
            found = [example for example in found if example.id not in tested]
    return random.Random(0).sample(found, TRAIN + TEST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=TASKS, default=[])
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES, metavar="S")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK, help="delete it to learn afresh")
    arguments = parser.parse_args()
    for task, (kind, instruction) in TASKS.items():
        name = f"{task}-{arguments.split}"
        path = RESULTS / "kinds" / f"{name}.jsonl"
        if task in arguments.run:
            chosen = examples(task, arguments.split, arguments.data / "movielens")
            memory, train, test = arguments.work / f"{name}.mentee", chosen[:TRAIN], chosen[TRAIN:]
            with Learner(memory) as learner:
                assert not learner.learn(train, kind=kind, instruction=instruction).problems
                for strategy in (one for one in arguments.strategies if one not in stored(path)):
                    measure(learner, test, strategy, path)
        if path.exists():
            print(
                f"\n{task}\n{Evaluation(stored(path), kind, scale={stars: stars for stars in range(1, 6)})}"
            )


if __name__ == "__main__":
    main()
