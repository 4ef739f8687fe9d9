"""A scored task and a tagged task from MovieLens, with the embedded default model, before and after learning.

python benchmarks/kinds.py                    print from the stored rows
python benchmarks/kinds.py --run ratings      measure again; resumes if it was stopped
"""

import argparse
import csv
import json
import random
from collections import Counter
from pathlib import Path

from accuracy import compact

from mentee import Evaluation, Example, Learner, Usage
from mentee.example import checked_label
from mentee.learner.evaluation.metrics import Outcome

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results" / "kinds"
TRAIN, TEST = 40, 50
STRATEGIES = ["zero_shot", "EP_CRIT", "no_llm", "auto"]
TASKS = {
    "ratings": ("scale", "How many stars would this viewer give the film?"),
    "genres": ("tags", "Which genres does the film belong to?"),
}


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def examples(task: str, data: Path) -> list[Example]:
    """Ratings: the first user with enough, all in whole stars. Genres: well-known films, eight genres."""
    films, ratings = {row["movieId"]: row for row in rows(data / "movies.csv")}, rows(data / "ratings.csv")
    if task == "ratings":
        counts = Counter(row["userId"] for row in ratings)
        halves = {row["userId"] for row in ratings if row["rating"].endswith(".5")}
        user = next(user for user in counts if counts[user] >= TRAIN + TEST and user not in halves)
        own = (row for row in ratings if row["userId"] == user)
        found = [
            Example(films[row["movieId"]]["title"], int(float(row["rating"])), id=row["movieId"])
            for row in own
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
    return random.Random(0).sample(found, TRAIN + TEST)


def run(task: str, data: Path, work: Path) -> None:
    (kind, instruction), chosen = TASKS[task], examples(task, data)
    with Learner(work / "kinds.mentee", task=task, model="local") as learner:
        learner.learn(chosen[:TRAIN], kind=kind, instruction=instruction, distil=False, trials=20)
        evaluation = learner.evaluate(chosen[TRAIN:], strategies=STRATEGIES)
    RESULTS.mkdir(parents=True, exist_ok=True)
    lines = ({"strategy": name} | compact(row) for name, own in evaluation.rows.items() for row in own)
    (RESULTS / f"{task}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def stored(path: Path) -> Evaluation:
    outcomes: dict[str, list[Outcome]] = {}
    for row in map(json.loads, path.read_text().splitlines()):
        labels = {name: checked_label(row[name]) for name in ("truth", "label") if row[name] is not None}
        outcomes.setdefault(row.pop("strategy"), []).append(
            Outcome(**row | labels | {"usage": Usage(**row["usage"])})
        )
    return Evaluation(outcomes, TASKS[path.stem][0], scale={stars: stars for stars in range(1, 6)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=TASKS, default=[])
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data" / "movielens")
    parser.add_argument("--work", type=Path, default=HERE / ".work", help="delete it to learn afresh")
    arguments = parser.parse_args()
    for task in arguments.run:
        run(task, arguments.data, arguments.work)
    for path in sorted(RESULTS.glob("*.jsonl")):
        print(f"\n{path.stem}\n{stored(path)}")
