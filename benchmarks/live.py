"""Unfamiliar inputs, audits and new topics, on HWU64 with some of its scenarios never taught.

python benchmarks/live.py                       print from the stored rows
python benchmarks/live.py --run unfamiliar      count the foreign rows caught, and the good ones lost
python benchmarks/live.py --run audits          serve mixed traffic, review it, and compare the figures
python benchmarks/live.py --run topics          add one untaught scenario's rows until the report shows it

The lessons come from the published split of ten a label, and the dataset's labels stand in for the reviewer.
No language model is called. For tuning, `--split dev` serves training rows in place of the test rows.
"""

import argparse
import asyncio
import json
import logging
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median

import pools
from from_nothing import CachedEmbedder, mean_cell, no_model, scenario
from intents import read_lines, without
from outcomes import DATA, RESULTS, WORK

from mentee import Example, Learner
from mentee.memory.teaching import LabelSource
from mentee.monitoring.live import live_report
from mentee.prediction.options import PredictConfig
from mentee.prediction.prompts import load_templates
from mentee.server.service import Service
from mentee.server.settings import Settings
from mentee.session import Session

UNTAUGHT, OTHER = 6, "other"
DRAWS, AUDITED_RUNS = range(8), range(20)
DEV_ROWS, BANKING_ROWS = 1000, 200
CARDS_REVIEWED, COMPLAINTS = 120, 20
USUAL_TRAFFIC, STEP = 500, 5
SURE, SCOPE = "min_confidence = 0.7", f'out_of_scope = "{OTHER}"'
GUIDES = ("", SURE, SCOPE, f"{SCOPE}\n{SURE}")
PERSON = LabelSource("correction")
NO_LLM = PredictConfig.of(strategy="no_llm")


class Bench:
    def __init__(self, data: Path, split: str, work: Path) -> None:
        self.few, train, test = (read_lines(data / "hwu64" / name) for name in ("train_10", "train", "test"))
        rows = random.Random(1).sample(without(train, self.few), DEV_ROWS) if split == "dev" else test
        self.rows = list({row.lesson_id: row for row in without(rows, self.few)}.values())
        self.truths = {row.input: row.label for row in self.rows}
        self.banking = pools.examples_of("transfers", data)[:BANKING_ROWS]
        self.scenarios = sorted(set(map(scenario, self.few)))
        self.embedder = CachedEmbedder(work / "hwu64-vectors.npz")

    @contextmanager
    def taught(self, untaught: list[str], size: int | None = None) -> Iterator[Learner]:
        lessons = [row for row in self.few if scenario(row) not in untaught]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "m.mentee")
            with Learner(path, model=no_model, embedder=self.embedder, progress=False) as learner:
                learner.learn(random.Random(0).sample(lessons, size or len(lessons)), max_critiques=0)
                yield learner

    def service(self, learner: Learner) -> Service:
        """What a server's routes call. Its background jobs, which would write critiques, are not started."""
        session = Session(
            learner.memory.location, {"model": no_model, "embedder": self.embedder, "progress": False}
        )
        return Service(session, session.task("default", load_templates(None), None), Settings("no_llm"), None)

    def unfamiliar(self) -> Iterator[dict]:
        for seed in DRAWS:
            untaught = random.Random(seed).sample(self.scenarios, UNTAUGHT)
            groups = {
                "good": [row for row in self.rows if scenario(row) not in untaught],
                "foreign": [row for row in self.rows if scenario(row) in untaught],
                "banking": self.banking,
            }
            for size, guides in ((60, GUIDES[:1]), (None, GUIDES)):
                with self.taught(untaught, size) as learner:
                    for guide in guides:
                        path = Path(learner.memory.location).with_name("guide.toml")
                        path.write_text(guide if SURE in guide else f"{guide}\nmin_confidence = 0")
                        learner.learn(guide=path, max_critiques=0)
                        counts = {name: outcomes(learner, rows) for name, rows in groups.items()}
                        yield {"seed": seed, "lessons": size or "10 a label", "guide": guide} | counts

    def audits(self) -> Iterator[dict]:
        for seed in AUDITED_RUNS:
            random.seed(seed)
            with self.taught(random.Random(seed).sample(self.scenarios, UNTAUGHT)) as learner:
                shown = learner.evaluate(folds=5, strategies=["no_llm"]).strategies["no_llm"].accuracy
                for label in {row.label for row in self.few} - set(learner.task.info().values):
                    self.truths |= {row.input: OTHER for row in self.rows if row.label == label}
                yield {"seed": seed, "by_lessons": shown} | asyncio.run(self.audited(learner))
                self.truths = {row.input: row.label for row in self.rows}

    async def audited(self, learner: Learner) -> dict:
        """The application reports some wrong answers. Then a reviewer works through the first cards."""
        service = self.service(learner)
        answers = await serve(service, self.rows)
        wrong = [(id, one) for id, one in answers if one.label != self.truths[one.input]]
        await asyncio.to_thread(learner.task.labels.describe, OTHER, "Anything else.")
        for id, answer in random.sample(wrong, COMPLAINTS):
            await service.feedback(id, self.truths[answer.input], None, PERSON)
        cards, _ = await service.review("default", CARDS_REVIEWED, None, ())
        for card in cards:
            await service.feedback(card.id, self.truths[card.input], None, PERSON)
        report = await live_report(service.engine("default"), "1d")
        await service.session.aclose()
        return {
            "true": 1 - len(wrong) / len(answers),
            "foreign": fmean(truth == OTHER for truth in self.truths.values()),
            "unfamiliar": report.unfamiliar,
            "live": vars(report.live_accuracy),
        }

    def topics(self) -> Iterator[dict]:
        for name in self.scenarios:
            with self.taught([name]) as learner:
                yield {"scenario": name} | asyncio.run(self.first_shown(learner, name))

    async def first_shown(self, learner: Learner, name: str) -> dict:
        """A topic counts if most of its rows are the scenario's."""
        service, rng = self.service(learner), random.Random(0)
        new = [row for row in self.rows if scenario(row) == name]
        usual = rng.sample([row for row in self.rows if scenario(row) != name], USUAL_TRAFFIC)
        rng.shuffle(new)
        await serve(service, usual)
        false_topics = len((await live_report(service.engine("default"), "1d")).topics)
        ids, shown_after = set(), None
        for start in range(0, len(new), STEP):
            ids |= {id for id, _ in await serve(service, new[start : start + STEP])}
            found = (await live_report(service.engine("default"), "1d")).topics
            if any(2 * len(ids.intersection(topic.ids)) > topic.size for topic in found):
                shown_after = len(ids)
                break
        await service.session.aclose()
        return {"rows": len(new), "shown_after": shown_after, "false_topics": false_topics}


async def serve(service: Service, rows: list[Example]) -> list:
    answers = []
    for start in range(0, len(rows), 500):
        asked = [Example(row.input) for row in rows[start : start + 500]]
        answers += await service.predict("default", asked, NO_LLM)
    await service.recorder.flush()
    return answers


def outcomes(learner: Learner, rows: list[Example]) -> Counter:
    counts = Counter(rows=len(rows))
    answers = learner.predict_many([row.input for row in rows], strategy="no_llm")
    for row, answer in zip(rows, answers, strict=True):
        counts["unfamiliar"] += answer.unfamiliar
        counts["stopped"] += answer.label in (None, OTHER)
        counts["right"] += answer.label == row.label
    return counts


def print_unfamiliar(records: list[dict]) -> None:
    print(
        "| Lessons | In the guide | Untaught scenarios caught | Banking rows caught | Good rows lost | "
        "Good rows right |\n|---|---|---|---|---|---|"
    )
    for lessons, guide in dict.fromkeys((record["lessons"], record["guide"]) for record in records):
        runs = [record for record in records if (record["lessons"], record["guide"]) == (lessons, guide)]
        caught = "stopped" if guide else "unfamiliar"
        figures = [(group, caught) for group in ("foreign", "banking", "good")] + [("good", "right")]
        cells = (
            mean_cell([100 * run[group][name] / run[group]["rows"] for run in runs], ".0f")
            for group, name in figures
        )
        print(
            f"| {lessons} | {guide.replace(chr(10), ', ') or 'nothing: only marked'} | {' | '.join(cells)} |"
        )


def print_audits(records: list[dict]) -> None:
    for name in ("foreign", "unfamiliar", "by_lessons", "true"):
        print(f"{name}: {mean_cell([100 * record[name] for record in records])}")
    lives = [(record["true"], record["live"]) for record in records]
    held = sum(live["interval"][0] <= true <= live["interval"][1] for true, live in lives)
    width = fmean(live["interval"][1] - live["interval"][0] for _, live in lives)
    print(
        f"live: {mean_cell([100 * live['accuracy'] for _, live in lives])}, from "
        f"{fmean(live['n'] for _, live in lives):.0f} audits; its interval, {100 * width:.0f} points wide, "
        f"held the truth in {held} of {len(lives)} runs"
    )


def print_topics(records: list[dict]) -> None:
    shown = [record["shown_after"] for record in records if record["shown_after"]]
    missed = [f"{record['scenario']} ({record['rows']})" for record in records if not record["shown_after"]]
    print(
        f"{len(shown)} of {len(records)} scenarios were shown, after a median of {median(shown):.0f} rows "
        f"({min(shown)} to {max(shown)}). Not shown by their last row: {', '.join(missed) or 'none'}. "
        f"Before any new row, {sum(record['false_topics'] for record in records)} topics were shown in all."
    )


PRINTERS = {"unfamiliar": print_unfamiliar, "audits": print_audits, "topics": print_topics}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=PRINTERS, default=[])
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--results", type=Path, default=RESULTS / "live")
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
