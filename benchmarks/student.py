"""The student beside `auto`: accuracy, time, the calls that it saves, and memory.

    python benchmarks/student.py                     print from the stored results
    python benchmarks/student.py --run accuracy      measure one part again

`accuracy` replays the states that `pools.py --rows` has cached. Two thirds of those rows give the lessons,
and teach and check the student as the sample of a file of 50,000 would. The other third is scored, and never
used for tuning. The model writes no answer there: a row that `auto` would ask it about keeps the probe's.
`times` runs the real models on one thread, and counts CPU time. It times SetFit too if SETFIT_PYTHON names
the Python of `make rivals`. `hosted` and `memory` need no language model.
"""

import os

os.environ |= dict.fromkeys(["MENTEE_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from unittest.mock import AsyncMock, patch

import numpy as np
import psutil
from intents import INSTRUCTIONS, read_splits
from outcomes import DATA, RESULTS
from pools import Pool, guide_of

from mentee import Example, Learner, Prediction
from mentee.models.local.model import LocalModel
from mentee.models.request import Reply
from mentee.prediction.options import PredictConfig
from mentee.student.running import stream_for
from mentee.student.teaching import MAX_CHECKED, MAX_SAMPLED, MAX_TAUGHT, Sample
from mentee.util.sampling import spread_sample
from mentee.util.statistics import mean_interval

TASKS = {"trec": 1400, "emotion": 800}
FILE_ROWS, LESSONS, DRAWS = 50_000, 40, 3
HOSTED_ROWS = 10_000
SETFIT_PYTHON = os.environ.get("SETFIT_PYTHON")
STORED = RESULTS / "student.json"


def split(rows: list[Example], draw: int) -> tuple[list[Example], list[Example], list[Example]]:
    """Lessons of every label, the sample without its labels, and the rows to score."""
    others = [row for at, row in enumerate(rows) if at % 3]
    random.Random(draw).shuffle(others)
    lessons = spread_sample(others, LESSONS, lambda row: row.label, draw)
    return lessons, [Example(row.input) for row in others if row not in lessons], rows[::3]


def is_probed(answer: Prediction) -> bool:
    return answer.usage.calls > 0


def accuracy(data: Path, scratch: Path) -> dict:
    return {task: [one_draw(task, draw, data, scratch) for draw in range(DRAWS)] for task in TASKS}


def one_draw(task: str, draw: int, data: Path, scratch: Path) -> dict:
    pool = Pool.load(task, data, TASKS[task])
    lessons, sample, scored = split(pool.examples, draw)
    texts = [Example(row.input) for row in scored]
    memory = scratch / f"{task}-{draw}.mentee"
    with (
        pool.replaying(has_model=False),
        Learner(memory, progress=False) as learner,
    ):
        learner.learn(guide=guide_of(task, data, scratch), max_critiques=0)
        learner.learn(lessons, max_critiques=0)
        by = {name: list(learner.predict_many(texts, strategy=name)) for name in ("no_llm", "auto")}
        making = stream_for(learner.engine, PredictConfig.of(), FILE_ROWS, Sample(sample, FILE_ROWS), None)
        by["default"] = list(learner.session.run(making).read(texts, learner.session))
        by["student"] = list(learner.predict_many(texts, strategy="student"))
        report = learner.student()
    # A fixed cut shows what the student could do if the check were not short of rows.
    cut = np.quantile([answer.confidence for answer in by["student"]], 0.2)
    both = zip(by["student"], by["auto"], strict=True)
    by["a fifth passed on"] = [own if own.confidence > cut else auto for own, auto in both]
    passed_on = [answer for answer in by["default"] if answer.decided_by != "student"]
    pairs = {name: list(zip(answers, scored, by["auto"], strict=True)) for name, answers in by.items()}
    return {
        "rows": len(pool.examples),
        "right": {
            name: "".join(str(int(a.label == row.label)) for a, row, _ in own) for name, own in pairs.items()
        },
        "agreement": {
            name: fmean(a.label == auto.label for a, _, auto in own) for name, own in pairs.items()
        },
        "student_confidence": fmean(answer.confidence for answer in by["student"]),
        "auto_probes": fmean(map(is_probed, by["auto"])),
        "auto_asks": fmean(bool(answer.prompt) for answer in by["auto"]),
        "passed_on": len(passed_on) / len(scored),
        "default_probes": sum(map(is_probed, passed_on)) / len(scored),
        "report": report.to_dict(),
    }


def cpu_seconds(work: Callable[[], object]) -> float:
    """Those of this process and of the embedded model's."""

    def spent() -> float:
        return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())

    began = spent()
    work()
    return spent() - began


def times(data: Path, scratch: Path) -> dict:
    return {task: times_of(task, data, scratch) for task in TASKS}


def times_of(task: str, data: Path, scratch: Path) -> dict:
    """CPU-seconds for a row. Only the lessons and the student's sample are replayed."""
    import onnxruntime
    from tokenizers import Tokenizer

    from mentee.classifier.student import fit_head

    pool = Pool.load(task, data, TASKS[task])
    lessons, sample, scored = split(pool.examples, 0)
    texts, exported = [row.input for row in scored], scratch / "model.onnx"
    with Learner(scratch / f"{task}.mentee", progress=False) as learner:
        with pool.replaying(has_model=True):
            learner.learn(guide=guide_of(task, data, scratch), max_critiques=0)
            learner.learn(lessons, max_critiques=0)
            with patch.object(LocalModel, "complete", AsyncMock(return_value=Reply("?"))):
                learner.student(sample[:100], output=exported)

        def for_a_row(strategy: str, size: int) -> float:
            list(learner.predict_many(texts[-4:], strategy=strategy))
            return cpu_seconds(lambda: list(learner.predict_many(texts[:size], strategy=strategy))) / size

        found = {
            name: for_a_row(name, size) for name, size in (("probe", 64), ("no_llm", 256), ("student", 256))
        }
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(exported, options)
        tokenizer = Tokenizer.from_str(session.get_modelmeta().custom_metadata_map["tokenizer"]).compile()

        def by_the_file(text: str) -> None:
            row = tokenizer.encode(text)
            session.run(None, {"input_ids": [row.ids], "attention_mask": [row.attention_mask]})

        short = sorted(texts, key=len)[: len(texts) // 2][::3][:50]
        for name, answer in (
            ("file", by_the_file),
            ("no_llm", lambda text: learner.predict(text, strategy="no_llm")),
        ):
            found[f"one_by_{name}"] = median(cpu_seconds_here(answer, text) for text in short)
        readings = learner.session.run(learner.engine.students.read(learner.task.info(), scored[:64]))
    if SETFIT_PYTHON:
        job = json.dumps({"train": [(row.input, row.label) for row in lessons], "texts": texts[:256]})
        command = [SETFIT_PYTHON, Path(__file__).with_name("setfit_pace.py")]
        found["setfit"] = float(subprocess.check_output(command, input=job, text=True).split()[-1])
    # The largest fit that there can be. Those of the rounds before it add less than as much again.
    chance = np.random.default_rng(0)
    many = [
        replace(one, vector=one.vector + chance.normal(0, 0.01, one.vector.shape).astype(np.float32))
        for one in (readings * MAX_TAUGHT)[:MAX_TAUGHT]
    ]
    tables = chance.dirichlet(np.ones(6), (MAX_TAUGHT, 1)).astype(np.float32)
    return found | {
        "fit": cpu_seconds(lambda: fit_head(many, tables, False)),
        "bytes": exported.stat().st_size,
    }


def cpu_seconds_here(answer: Callable[[str], object], text: str) -> float:
    began = time.process_time()
    answer(text)
    return time.process_time() - began


class StandIn:
    """A hosted model that knows every label, and writes no useful critique."""

    def __init__(self, rows: list[Example]) -> None:
        self.labels = {" ".join(row.input.split()): row.label for row in rows}
        self.asked = 0

    def __call__(self, messages: list[dict[str, str]]) -> str:
        self.asked += 1
        question = " ".join(messages[-1]["content"].rpartition("Input: ")[2].split())
        known = next(
            self.labels[question[:end]]
            for end in range(len(question), 0, -1)
            if question[:end] in self.labels
        )
        return json.dumps({"answer": known})


def hosted(data: Path, scratch: Path) -> dict:
    """Banking77, from its published five examples a label."""
    few, others, test = read_splits("banking77", "test", data)
    rows = random.Random(0).sample([*others, *test], HOSTED_ROWS)
    model = StandIn([*few, *rows])
    with Learner(scratch / "hosted.mentee", model=model, progress=False) as learner:
        learner.learn(few, instruction=INSTRUCTIONS["banking77"], max_critiques=0, trials=60, distil=False)
        model.asked = 0
        answers = list(learner.predict_many([row.input for row in rows]))
        reached, report, model.asked = model.asked, learner.student().to_dict(), 0
        by_auto = list(learner.predict_many([row.input for row in rows[:1000]], strategy="auto"))
    return {
        "reached": reached / len(rows),
        "agreement": fmean(answer.label == row.label for answer, row in zip(answers, rows, strict=True)),
        "decided_by": Counter(answer.decided_by for answer in answers),
        "auto_reached": model.asked / len(by_auto),
        "auto_agreement": fmean(
            answer.label == row.label for answer, row in zip(by_auto, rows, strict=False)
        ),
        "report": report,
    }


def memory(data: Path, scratch: Path) -> dict:
    """The peak of the whole command with no strategy named, in megabytes."""
    from speed import serving

    words = ["card", "refund", "late", "fee", "lost"]
    lines = [f"{word} {at},{word}" for at in range(4) for word in words]
    (scratch / "train.csv").write_text("\n".join(["text,label", *lines]))
    peaks = {}
    with serving() as (environment, _):

        def run(*arguments: str) -> float:
            command = [sys.executable, "-m", "mentee", *arguments, "--model", "openai:m", "--memory", "m"]
            with subprocess.Popen(command, cwd=scratch, env=environment) as process:
                _, status, resources = os.wait4(process.pid, 0)
            assert status == 0
            return resources.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)

        for size in (4000, 40_000):
            (scratch / "m").unlink(missing_ok=True)
            run("learn", "train.csv", "--max-critiques", "0", "--embedder", "local:minilm")
            (scratch / "rows.csv").write_text(
                "\n".join(["text", *(f"{words[at % 5]} {at}" for at in range(size))])
            )
            peaks[size] = run("predict", "rows.csv", "--output", "out.csv")
    return peaks


def print_accuracy(draws: list[dict]) -> None:
    """Each row's score is its mean over the draws, and the intervals are paired with `auto`."""
    print(f"  {draws[0]['rows']:,} real rows, of which {len(draws[0]['right']['auto']):,} are scored")
    for key in ("taught", "checked", "level", "stopped_by"):
        print(f"  {key}:", *(draw["report"][key] for draw in draws))
    right = {
        name: 100 * np.mean([list(map(int, draw["right"][name])) for draw in draws], axis=0)
        for name in draws[0]["right"]
    }
    print("  accuracy, its gain over auto, and agreement with auto")
    for name, own in right.items():
        gains, agreement = own - right["auto"], fmean(draw["agreement"][name] for draw in draws)
        low, high = mean_interval(gains.tolist())
        print(f"  {name}: {own.mean():.1f}, {gains.mean():+.1f} [{low:+.1f}, {high:+.1f}]; {agreement:.1%}")


def print_times(draws: list[dict], seconds: dict) -> None:
    """The making is counted with the full check and sample of a big file, and the rows that were taught."""
    share = {
        key: fmean(draw[key] for draw in draws) for key, value in draws[0].items() if type(value) is float
    }
    print("  shares:", {key: round(value, 3) for key, value in share.items()})
    probing = seconds["probe"] - seconds["no_llm"]
    auto = seconds["no_llm"] + share["auto_probes"] * probing
    sampled = fmean(draw["report"]["taught"] for draw in draws) + MAX_CHECKED
    making = sampled * seconds["probe"] + MAX_SAMPLED * seconds["student"] + 2 * seconds["fit"]
    after = share["passed_on"] * seconds["no_llm"] + share["default_probes"] * probing
    default = making + FILE_ROWS * seconds["student"] + (FILE_ROWS - sampled) * after
    for title, slow, fast in (
        (f"{FILE_ROWS:,} rows, minutes, auto and the default", FILE_ROWS * auto / 60, default / 60),
        ("a row, ms, auto and the student", 1000 * auto, 1000 * seconds["student"]),
        (
            "a row, ms, SetFit and the student",
            1000 * seconds.get("setfit", np.nan),
            1000 * seconds["student"],
        ),
        (
            "one short row, ms, no_llm and the file",
            1000 * seconds["one_by_no_llm"],
            1000 * seconds["one_by_file"],
        ),
    ):
        if not np.isnan(slow):
            print(f"  {title}: {slow:.1f} and {fast:.1f}, {slow / fast:.1f} x")
    print(f"  the file has {seconds['bytes'] / 1e6:.1f} MB")


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, times, hosted, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="*", choices=list(parts), default=[])
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()

    def stored() -> dict:
        return json.loads(STORED.read_text()) if STORED.exists() else {}

    for name in arguments.run:
        with tempfile.TemporaryDirectory() as scratch:
            found = parts[name](arguments.data, Path(scratch))
        STORED.write_text(json.dumps(stored() | {name: found}, indent=1) + "\n")
    results = stored()
    for task in TASKS if {"accuracy", "times"} <= results.keys() else ():
        print(task)
        print_accuracy(results["accuracy"][task])
        print_times(results["accuracy"][task], results["times"][task])
    for name in results.keys() & {"hosted", "memory"}:
        print(f"\n{name}: {results[name]}")


if __name__ == "__main__":
    main()
