"""Accuracy against the number of lessons, on eight tasks, over ten random draws of each size.

    python benchmarks/draws.py                  print the tables, and draw the chart, from the stored results
    python benchmarks/draws.py --run            fit every draw again, from the pools that `pools.py` has read
    python benchmarks/draws.py --suggest        compare the rows that `suggest` chooses with random ones
    python benchmarks/draws.py --check trec     compare one draw with the installed command

Every second row of a pool is only ever scored. Lessons are drawn from the others, and `--tune` also scores
on those, which is how the classifier's priors were chosen. A draw may lack a label: the task knows them all.
"""

import os

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
from outcomes import DATA, HERE, RESULTS
from pools import TASKS, Pool, guide_of

from mentee import Learner
from mentee.classifier.classifier import log_softmax
from mentee.classifier.features import Items, Questions
from mentee.classifier.fit import Fit, Material, fit
from mentee.classifier.policy import SURE
from mentee.classifier.states import StateLayout
from mentee.evaluation.metrics import Calibration
from mentee.memory.records import Lesson
from mentee.models.calls.run import Run
from mentee.prediction.coverage import TRUST_IN_A_NAME
from mentee.prediction.fitter import name_text
from mentee.reports.charts import points
from mentee.task import Task
from mentee.util.statistics import mean_interval

SIZES, DRAWS = (8, 16, 40, 120), 10
SUGGESTED = 20
STORED = RESULTS / "draws.json"


@dataclass(frozen=True)
class Bench:
    """A pool, with the task that its guide makes."""

    name: str
    pool: Pool
    task: Task
    names: Items

    @classmethod
    def of(cls, name: str, data: Path, scratch: Path) -> "Bench":
        with Learner(scratch / f"{name}.mentee", progress=False) as learner:
            learner.learn(guide=guide_of(name, data, scratch), max_critiques=0)
            task, context = learner.task.info(), learner.engine.context
            texts, embedder = list(map(name_text, task.labels)), learner.session.run(context.embedder(task))
            vectors = learner.session.run(Run(context.caller).embed(embedder, texts))
        return cls(name, Pool.load(name, data), task, Items(texts, vectors))

    def draws(self, size: int, tunes: bool = False) -> Iterator[tuple[list[int], list[int]]]:
        """The positions of each draw's lessons, and of the rows to score."""
        positions = range(len(self.pool.examples))
        for draw in range(DRAWS if size < len(positions[::2]) else 0):
            lessons = random.Random(f"{tunes} {size} {draw}").sample(positions[::2], size)
            yield lessons, [at for at in positions[::2] if at not in lessons] if tunes else [*positions[1::2]]

    def questions(self, positions: list[int]) -> Questions:
        rows = [self.pool.examples[at] for at in positions]
        return Questions(Items.of(self.task, rows, self.pool.vectors[positions]))

    def states(self, positions: list[int], with_answer: bool) -> np.ndarray:
        return self.pool.states[positions, : None if with_answer else -len(self.pool.labels)]

    def fitted(self, positions: list[int], with_answer: bool = True) -> Fit:
        rows = (self.pool.examples[at] for at in positions)
        lessons = [Lesson(row.lesson_id, row.input, row.label, key=key) for key, row in enumerate(rows, 1)]
        material = Material(
            self.task,
            lessons,
            replace(self.questions(positions), ids=[lesson.id for lesson in lessons]),
            probe_basis=StateLayout(answers=len(self.pool.labels) * with_answer).basis("pool"),
            states=dict(enumerate(self.states(positions, with_answer))),
            names=self.names,
        )
        return fit(material)

    def probed(self, made: Fit, positions: list[int]) -> np.ndarray:
        layout = made.classifier.layout
        read = self.questions(positions).with_states(self.states(positions, bool(layout.answers)), layout)
        return np.exp(log_softmax(made.classifier.scores(read)[:, 0]))

    def answers(self, lessons: list[int], scored: list[int]) -> tuple[dict[str, np.ndarray], float]:
        """Each strategy's probabilities, and the share of the rows that `auto` gives the model."""
        made = self.fitted(lessons)
        alone = np.exp(log_softmax(made.classifier.scores(self.questions(scored))[:, 0]))
        probe, is_read = self.probed(made, scored), (alone.max(axis=1) < SURE) & (made.info.share_probed > 0)
        said = self.pool.states[scored, -len(self.pool.labels) :]
        own = made.classifier.firm_answers(made.classifier.layout.answers_in(said))
        taught = [self.pool.labels.index(self.pool.examples[at].label) for at in lessons]
        # As in `prediction/coverage.py`, the model decides for a label that has no lesson.
        is_new = (own >= 0) & ~np.isin(own, taught)
        named = TRUST_IN_A_NAME * np.eye(said.shape[1])[own] + (1 - TRUST_IN_A_NAME) * probe
        checked = np.where(is_new[:, None], named, probe)
        return {
            "zero_shot": np.exp(said),
            "no_llm": alone,
            "states alone": self.probed(self.fitted(lessons, with_answer=False), scored),
            "probe": probe,
            "auto": np.where(is_read[:, None], checked, alone),
        }, float(is_read.mean())

    def is_right(self, probabilities: np.ndarray, scored: list[int]) -> np.ndarray:
        truths = [self.pool.labels.index(self.pool.examples[at].label) for at in scored]
        return probabilities.argmax(axis=1) == truths

    def measure(self, size: int, tunes: bool) -> dict:
        """Each draw's accuracy by strategy. The calibration error is that of all the draws' answers."""
        found, confident = {}, []
        for lessons, scored in self.draws(size, tunes):
            answers, share_read = self.answers(lessons, scored)
            figures = {name: self.is_right(own, scored).mean() for name, own in answers.items()}
            for name, value in (figures | {"read": share_read}).items():
                found.setdefault(name, []).append(round(100 * float(value), 2))
            auto = answers["auto"]
            confident += zip(auto.max(axis=1).tolist(), self.is_right(auto, scored).tolist(), strict=True)
        return found and found | {"calibration": [round(Calibration.of(confident).error, 4)]}


def check(bench: Bench, data: Path, scratch: Path) -> dict:
    """The first draw of 16 lessons and 100 of its rows, by `mentee learn` and `mentee predict`."""
    lessons, scored = next(bench.draws(16))
    scored = scored[:100]
    for name, positions in (("train", lessons), ("test", scored)):
        rows = [(bench.pool.examples[at].input, bench.pool.examples[at].label) for at in positions]
        with (scratch / f"{name}.csv").open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([("text", "label"), *rows])

    def mentee(*arguments: object) -> str:
        return subprocess.check_output([sys.executable, "-m", "mentee", *arguments], cwd=scratch, text=True)

    mentee("learn", "train.csv", "--guide", guide_of(bench.name, data, scratch))
    said = [json.loads(line)["label"] for line in mentee("predict", "test.csv", "--json").splitlines()]
    ours = bench.answers(lessons, scored)[0]["auto"]
    by_the_command = np.array([[label == one for label in bench.pool.labels] for one in said])
    return {
        "rows": len(scored),
        "the same answer": int((by_the_command.argmax(axis=1) == ours.argmax(axis=1)).sum()),
        "right by the command": int(bench.is_right(by_the_command, scored).sum()),
        "right here": int(bench.is_right(ours, scored).sum()),
    }


def suggested(bench: Bench, data: Path, scratch: Path) -> dict[str, list[float]]:
    """The accuracy of `auto` with 20 more lessons after each draw of 16, by how those were chosen."""
    rows, found = bench.pool.examples, {}
    position = {row.input: at for at, row in enumerate(rows)}
    for draw, (lessons, scored) in enumerate(bench.draws(16)):
        others = [at for at in range(0, len(rows), 2) if at not in lessons]
        chosen = {"random": random.Random(draw).sample(others, SUGGESTED)}
        memory = scratch / f"{bench.name}-{draw}.mentee"
        with bench.pool.replaying(has_model=False), Learner(memory, progress=False) as learner:
            guide = guide_of(bench.name, data, scratch)
            learner.learn([rows[at] for at in lessons], guide=guide, max_critiques=0)
            for way in ("the classifier", "the probe"):
                given = learner.suggest([rows[at].input for at in others], limit=SUGGESTED)
                chosen[way] = [position[one.input] for one in given]
                list(learner.predict_many([rows[0].input], strategy="probe"))  # From now on it has a probe.
        for way, more in chosen.items():
            right = bench.is_right(bench.answers(lessons + more, scored)[0]["auto"], scored)
            found.setdefault(way, []).append(round(100 * float(right.mean()), 2))
    return found


def print_tables(draws: dict[str, dict[str, dict]]) -> None:
    strategies = ["zero_shot", "no_llm", "states alone", "probe", "auto", "read", "calibration"]
    print("Task", "Lessons", *strategies, "auto less the better of the first two", sep=" | ")
    for size in map(str, SIZES):
        cells = {task: sizes[size] for task, sizes in draws.items() if sizes[size]}
        for task, cell in cells.items():
            means = {name: fmean(cell[name]) for name in strategies}
            lead = means["auto"] - max(means["zero_shot"], means["no_llm"])
            print(task, size, *(f"{mean:.3g}" for mean in means.values()), f"{lead:+.1f}", sep=" | ")
        over_tasks = {name: np.mean([cell[name] for cell in cells.values()], axis=0) for name in strategies}
        print(f"MEAN OF {len(cells)}", size, *(f"{own.mean():.3g}" for own in over_tasks.values()), sep=" | ")
        for other in strategies[:3]:
            gains = (over_tasks["auto"] - over_tasks[other]).tolist()
            print(
                "  auto less {}: {:+.1f} [{:+.1f}, {:+.1f}]".format(
                    other, fmean(gains), *mean_interval(gains)
                )
            )


def print_others(results: dict) -> None:
    if tasks := results.get("suggested"):
        ways = {
            way: np.mean([own[way] for own in tasks.values()], axis=0) for way in next(iter(tasks.values()))
        }
        for way, own in ways.items():
            low, high = mean_interval((own - ways["random"]).tolist())
            print(f"chosen by {way}: {own.mean():.1f}, against random [{low:+.1f}, {high:+.1f}]")
    print(results.get("check", ""))


def draw_chart(draws: dict[str, dict[str, dict]]) -> None:
    """Only the tasks that have every size, so that the lines are of the same tasks throughout."""
    whole = [sizes for sizes in draws.values() if all(sizes.values())]
    series = {
        name: [(size, fmean(fmean(sizes[str(size)][name]) for sizes in whole)) for size in SIZES]
        for name in ("auto", "states alone", "no_llm", "zero_shot")
    }
    chart = points(f"Mean accuracy on {len(whole)} tasks", "Lessons", "Accuracy, %", series, joined=True)
    alone = '<svg xmlns="http://www.w3.org/2000/svg" style="background: white" font-family="sans-serif"'
    (HERE.parent / "docs" / "lessons.svg").write_text(chart.replace("<svg", alone) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="*", choices=list(TASKS), metavar="TASK")
    parser.add_argument("--tune", action="store_true", help="with --run: store nothing")
    parser.add_argument("--suggest", nargs="*", choices=list(TASKS), metavar="TASK")
    parser.add_argument("--check", choices=list(TASKS), metavar="TASK")
    parser.add_argument("--data", type=Path, default=DATA)
    given = parser.parse_args()

    def stored() -> dict:
        return json.loads(STORED.read_text()) if STORED.exists() else {}

    def by_size(bench: Bench, *_: Path) -> dict:
        return {str(size): bench.measure(size, given.tune) for size in SIZES}

    parts = {
        "draws": (given.run, by_size),
        "suggested": (given.suggest, suggested),
        "check": (given.check and [given.check], check),
    }
    tuned = {}
    with tempfile.TemporaryDirectory() as folder:
        for part, (names, measure) in parts.items():
            for name in () if names is None else names or TASKS:
                tuned[name] = measure(Bench.of(name, given.data, Path(folder)), given.data, Path(folder))
                if not given.tune:
                    results = stored()
                    results.setdefault(part, {})[name] = tuned[name]
                    STORED.write_text(json.dumps(results) + "\n")
    results = {"draws": tuned} if given.tune else stored()
    print_tables(results["draws"])
    if not given.tune:
        print_others(results)
        draw_chart(results["draws"])


if __name__ == "__main__":
    main()
