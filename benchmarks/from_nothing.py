"""Starting without labels, on HWU64, whose own labels stand in for the person.

python benchmarks/from_nothing.py                     print from the stored rows
python benchmarks/from_nothing.py --run suggest       label suggested rows and random ones, over five seeds
python benchmarks/from_nothing.py --run groups        cluster, and look for scenarios that were never taught
python benchmarks/from_nothing.py --run targets       ask for a recall, a precision or a cost on rare labels
python benchmarks/from_nothing.py --run names         have the embedded model name the clusters

Only `names` calls a language model. For tuning, `--split dev` uses training rows in place of the test rows.
"""

import argparse
import json
import logging
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import numpy as np
from intents import read_lines, without
from outcomes import DATA, RESULTS, WORK
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from mentee import Example, Learner
from mentee.models.embedders.local import LocalEmbedder
from mentee.progress import Progress
from mentee.task import DEFAULT_EMBEDDER
from mentee.util.statistics import mean_interval

SEEDS = range(5)
BATCH = 40
SUGGESTED = (80, 160, 240, 320)
RANDOM = (80, 160, 240, 320, 450, 640)
DEV_ROWS = 1500
UNTAUGHT_SCENARIOS = 3
RARE = ["email", "transport", "weather", "news", "cooking", "takeaway", "social", "recommendation"]
TARGETS = {"none": "", "recall": "recall = 0.9", "precision": "precision = 0.95", "cost": "cost = 10"}


class CachedEmbedder:
    """The default embedder. Each text is embedded once, however many rounds read it."""

    def __init__(self, path: Path) -> None:
        self._path, self._embedder = path, None
        stored = np.load(path) if path.exists() else {"texts": np.array([]), "vectors": []}
        self._vectors = dict(zip(stored["texts"].tolist(), stored["vectors"], strict=True))

    async def __call__(self, texts: list[str]) -> np.ndarray:
        new = [text for text in texts if text not in self._vectors]
        if new:
            if self._embedder is None:
                self._embedder = LocalEmbedder(DEFAULT_EMBEDDER, Progress(visible=False))
                await self._embedder.start()
            self._vectors |= zip(new, (await self._embedder.embed(new))[0], strict=True)
        return np.stack([self._vectors[text] for text in texts])

    def save(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(self._path, texts=list(self._vectors), vectors=list(self._vectors.values()))


class Bench:
    def __init__(self, data: Path, split: str, work: Path) -> None:
        train, test = (read_lines(data / "hwu64" / name) for name in ("train", "test"))
        scored = random.Random(1).sample(train, DEV_ROWS) if split == "dev" else test
        self.scored = [Example(row.input, row.label, id=i) for i, row in enumerate(scored)]
        self.pool = list({row.lesson_id: row for row in without(train, scored)}.values())
        self.embedder = CachedEmbedder(work / "hwu64-vectors.npz")

    @contextmanager
    def learner(self, **options: object) -> Iterator[Learner]:
        with (
            tempfile.TemporaryDirectory() as folder,
            Learner(Path(folder, "m.mentee"), embedder=self.embedder, progress=False, **options) as learner,
        ):
            yield learner

    def answers(self, learner: Learner, lessons: list[Example], **options: object) -> list:
        learner.learn(lessons, max_critiques=0, **options)
        texts = [row.input for row in self.scored]
        return [answer.label for answer in learner.predict_many(texts, strategy="no_llm")]

    def right(self, learner: Learner, lessons: list[Example]) -> str:
        """A 1 or a 0 for each scored row, in order."""
        pairs = zip(self.answers(learner, lessons), self.scored, strict=True)
        return "".join(str(int(answer == row.label)) for answer, row in pairs)

    def suggest(self) -> Iterator[dict]:
        inputs = [Example(row.input, id=i) for i, row in enumerate(self.pool)]
        for seed in SEEDS:
            with self.learner() as learner:
                for size in range(BATCH, max(SUGGESTED) + 1, BATCH):
                    batch = [self.pool[row.id] for row in learner.suggest(inputs, limit=BATCH, seed=seed)]
                    if size in SUGGESTED:
                        yield {
                            "rows": "suggested",
                            "seed": seed,
                            "lessons": size,
                            "right": self.right(learner, batch),
                        }
                    else:
                        learner.learn(batch, max_critiques=0)
            shuffled = random.Random(seed).sample(self.pool, max(RANDOM))
            with self.learner() as learner:
                for size in RANDOM:
                    yield {
                        "rows": "random",
                        "seed": seed,
                        "lessons": size,
                        "right": self.right(learner, shuffled[:size]),
                    }

    def groups(self) -> Iterator[dict]:
        """No call is allowed, so the groups keep their keywords for names."""
        scenarios = sorted({scenario(row) for row in self.pool})
        for seed in SEEDS:
            for setting, count in (("default", None), ("18 groups", len(scenarios))):
                with self.learner(model=no_model, max_calls=0) as learner:
                    found = learner.discover(self.unlabelled(), groups=count, seed=seed)
                yield {"setting": setting, "seed": seed, "groups": self.members(found)}
            untaught = random.Random(seed).sample(scenarios, UNTAUGHT_SCENARIOS)
            for setting, absent in (("untaught", untaught), ("all taught", [])):
                taught = [row for row in self.pool if scenario(row) not in absent]
                with self.learner(model=no_model, max_calls=0) as learner:
                    learner.learn(random.Random(seed).sample(taught, 320), max_critiques=0)
                    found = learner.discover(self.unlabelled(), seed=seed)
                yield {"setting": setting, "seed": seed, "untaught": absent, "groups": self.members(found)}

    def names(self) -> Iterator[dict]:
        with self.learner() as learner:
            found = learner.discover(self.unlabelled())
            assert not found.problems, found.problems
            named = [[group.name, group.description] for group in found.groups]
            yield {"groups": self.members(found), "names": named, "usage": learner.usage.to_dict()}

    def targets(self) -> Iterator[dict]:
        """Each task is to tell one scenario from all the rest, from 600 random lessons."""
        for seed, rare in enumerate(RARE):
            sample = random.Random(seed).sample(self.pool, 600)
            lessons = [Example(row.input, rare if scenario(row) == rare else "other") for row in sample]
            for target, line in TARGETS.items():
                with self.learner() as learner, tempfile.TemporaryDirectory() as folder:
                    guide = Path(folder, "guide.toml")
                    guide.write_text(f'[[labels]]\nvalue = "{rare}"\n{line}\n[[labels]]\nvalue = "other"\n')
                    answers = self.answers(learner, lessons, guide=guide)
                yield {
                    "label": rare,
                    "target": target,
                    "rows": len(answers),
                    "truths": [row.id for row in self.scored if scenario(row) == rare],
                    "answers": [i for i, answer in enumerate(answers) if answer == rare],
                }

    def unlabelled(self) -> list[Example]:
        return [Example(row.input, id=row.id) for row in self.scored]

    def members(self, found: object) -> list[dict[str, list[int]]]:
        """The ids of each group's rows, by their scenario."""
        groups = []
        for group in found.groups:
            groups.append(defaultdict(list))
            for id in group.ids:
                groups[-1][scenario(self.scored[id])].append(id)
        return groups


def no_model(messages: list) -> str:
    raise AssertionError("no call is allowed")


def scenario(row: Example) -> str:
    return row.label.partition("_")[0]


def sizes(group: dict[str, list[int]]) -> Counter:
    return Counter({name: len(ids) for name, ids in group.items()})


def mean_cell(values: list[float], form: str = ".1f") -> str:
    low, high = mean_interval(values) or (values[0], values[0])
    return f"{fmean(values):{form}} [{low:{form}}, {high:{form}}]"


def print_suggest(records: list[dict]) -> None:
    accuracy = defaultdict(list)
    for record in records:
        accuracy[record["rows"], record["lessons"]].append(100 * fmean(map(int, record["right"])))
    print("| Labels | Suggested rows | Random rows |\n|---|---|---|")
    for size in RANDOM:
        cells = (accuracy.get((rows, size)) for rows in ("suggested", "random"))
        print(f"| {size} | {' | '.join(mean_cell(cell) if cell else '' for cell in cells)} |")
    leads = [
        ours - theirs
        for ours, theirs in zip(accuracy["suggested", 320], accuracy["random", 450], strict=True)
    ]
    print(f"\n320 suggested rows against 450 random ones, by seed: {mean_cell(leads, '+.1f')}")


def print_groups(records: list[dict]) -> None:
    print("| Setting | Groups | NMI | Adjusted Rand index | Purity |\n|---|---|---|---|---|")
    for setting in ("default", "18 groups"):
        runs = [record["groups"] for record in records if record["setting"] == setting]
        figures = []
        for groups in runs:
            rows = [(name, i) for i, group in enumerate(groups) for name in sizes(group).elements()]
            truths, found = zip(*rows, strict=True)
            purity = sum(max(sizes(group).values()) for group in groups) / len(rows)
            figures.append(
                [normalized_mutual_info_score(truths, found), adjusted_rand_score(truths, found), purity]
            )
        cells = " | ".join(mean_cell(list(column), ".2f") for column in zip(*figures, strict=True))
        print(f"| {setting} | {min(map(len, runs))} to {max(map(len, runs))} | {cells} |")
    print()
    for setting in ("untaught", "all taught"):
        shown = right = noticed = untaught = 0
        for record in (record for record in records if record["setting"] == setting):
            leading = [sizes(group).most_common(1)[0][0] for group in record["groups"]]
            shown += len(leading)
            right += sum(name in record["untaught"] for name in leading)
            noticed += len(set(leading) & set(record["untaught"]))
            untaught += len(record["untaught"])
        print(
            f"{setting}: {shown} groups were shown, {right} of them led by an untaught scenario; "
            f"{noticed} of {untaught} untaught scenarios led a group"
        )


def print_names(records: list[dict]) -> None:
    (record,) = records
    print("| The model's name | Rows | Commonest scenario | Its description |\n|---|---|---|---|")
    for group, (name, description) in zip(record["groups"], record["names"], strict=True):
        ((leading, times),) = sizes(group).most_common(1)
        total = sizes(group).total()
        print(f"| {name} | {total} | {leading} ({times / total:.0%}) | {description} |")
    print(f"\nUsage: {record['usage']}")


def print_targets(records: list[dict]) -> None:
    print(
        "| In the guide | Recall | Precision | Held in | Cost for 100 rows, a miss at 10 |\n"
        "|---|---|---|---|---|"
    )
    for target, line in TARGETS.items():
        figures = defaultdict(list)
        for record in (record for record in records if record["target"] == target):
            truths, answers = set(record["truths"]), set(record["answers"])
            figures["recall"].append(len(truths & answers) / len(truths))
            figures["precision"].append(len(truths & answers) / max(len(answers), 1))
            figures["cost"].append((10 * len(truths - answers) + len(answers - truths)) / record["rows"])
        held = ""
        if target in ("recall", "precision"):
            wanted = float(line.partition("=")[2])
            held = f"{sum(value >= wanted for value in figures[target])} of {len(figures[target])}"
        recall, precision, cost = (f"{100 * fmean(values):.1f}" for values in figures.values())
        print(f"| {line or 'nothing'} | {recall} | {precision} | {held} | {cost} |")


PRINTERS = {"suggest": print_suggest, "groups": print_groups, "targets": print_targets, "names": print_names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=PRINTERS, default=[])
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--results", type=Path, default=RESULTS / "from_nothing")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK, help="where the vectors are cached")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR, format="%(message)s")
    for name, print_table in PRINTERS.items():
        path = arguments.results / f"{name}-{arguments.split}.jsonl"
        if name in arguments.run and not path.exists():
            bench = Bench(arguments.data, arguments.split, arguments.work)
            lines = [json.dumps(record, separators=(",", ":")) + "\n" for record in getattr(bench, name)()]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(lines), encoding="utf-8")
            bench.embedder.save()
        if path.exists():
            print(f"\n## {name}\n")
            print_table(list(map(json.loads, path.read_text(encoding="utf-8").splitlines())))


if __name__ == "__main__":
    main()
