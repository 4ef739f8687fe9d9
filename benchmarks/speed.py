"""How close mentee comes to the provider's own speed. Run it on a quiet machine, with `make benchmark`.

4,000 short rows, 200 lessons, EP_CRIT, 128 calls at once, the default embedder, against a server on loopback.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from contenders import CONCURRENCY, read_lines
from loopback_model import LABELS

HERE = Path(__file__).parent
ROWS, LESSONS = 4000, 200
WORDS = (
    "my card transfer payment was is not has been why when can you help please the a account money "
    "refund late lost new fee charged twice today still waiting for bank app"
)


@dataclass
class Command:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    labels: list[str | None]
    server: dict

    @property
    def calling_seconds(self) -> float:
        return self.server["last"] - self.server["first"]


def sentence(chance: random.Random) -> str:
    return " ".join(chance.choices(WORDS.split(), k=chance.randint(8, 16))).capitalize() + "?"


def write_workload(folder: Path) -> None:
    chance = random.Random(0)
    lessons = []
    for _ in range(LESSONS):
        label, first = chance.choices(LABELS, k=2)
        critique = {
            "correct_answer": label,
            "local_reason": sentence(chance),
            "global_reason": sentence(chance),
        }
        lessons.append(
            {
                "kind": "lesson",
                "input": sentence(chance),
                "label": label,
                "first_answer": first,
                "critique": critique,
            }
        )
    rows = [{"text": sentence(chance)} for _ in range(ROWS * 10)]
    for name, records in (("lessons", lessons), ("rows", rows[:ROWS]), ("many", rows)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    for step in (["import", "lessons.jsonl"], ["reembed"]):
        subprocess.run(
            [sys.executable, "-m", "mentee", "memory", *step], cwd=folder, check=True, capture_output=True
        )


@contextmanager
def serving(**behaviour: float) -> Iterator[tuple[dict[str, str], dict]]:
    """Yields the environment that reaches the server, and a dict that gets the server's log at the end."""
    flags = [f"--{name}={value}" for name, value in behaviour.items()]
    with subprocess.Popen(
        [sys.executable, HERE / "loopback_model.py", *flags], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            origin, log = f"http://127.0.0.1:{server.stdout.readline().strip()}", {}
            yield os.environ | {"OPENAI_BASE_URL": f"{origin}/v1", "OPENAI_API_KEY": ""}, log
            with urllib.request.urlopen(f"{origin}/log") as response:
                log.update(json.load(response))
        finally:
            server.kill()


def predict(folder: Path, rows: str = "rows.jsonl", **behaviour: float) -> Command:
    """The whole command, as a user runs it, with real embeddings."""
    command = [
        sys.executable,
        "-m",
        "mentee",
        "predict",
        rows,
        "--model",
        "openai:m",
        "--strategy",
        "EP_CRIT",
    ]
    command += ["--concurrency", str(CONCURRENCY), "--output", "out.jsonl"]
    with serving(**behaviour) as (environment, log):
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as process:
            resources = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - began
    megabytes = resources.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    labels = [row["prediction"] for row in read_lines(folder / "out.jsonl")]
    (folder / "out.jsonl").unlink()
    return Command(seconds, resources.ru_utime + resources.ru_stime, megabytes, labels, log)


def contend(folder: Path, name: str, python: str) -> dict:
    with serving(latency=0.2) as (environment, log):
        command = [python, HERE / "contenders.py", name, folder]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stderr[-2000:]}")
    return json.loads((folder / f"{name}.json").read_text()) | {"calls": log["requests"] - 1}


def report(what: str, value: float, low: float | None = None, high: float | None = None) -> None:
    target = f"at least {low:g}" if low is not None else f"at most {high:g}" if high is not None else ""
    is_missed = (low is not None and value < low) or (high is not None and value > high)
    print(f"  {what:<48}{value:>10,.2f}  {target}{'  MISSED' if is_missed else ''}", flush=True)


def slow_replies(folder: Path, dspy_python: str) -> None:
    """Real embeddings, replies that take 1 s"""
    run, ideal = predict(folder, latency=1), ROWS / CONCURRENCY
    report("first call to last, times the ideal", run.calling_seconds / ideal, high=1.10)
    report("whole command, times the ideal", run.seconds / ideal, high=1.25)
    report("ms of CPU a row, start-up included", run.cpu_seconds / ROWS * 1000)
    report("rows lost", run.labels.count(None), high=0)


def against_dspy(folder: Path, dspy_python: str) -> None:
    """Ready-made embeddings, replies that take 200 ms"""
    results = {
        "mentee": contend(folder, "mentee", sys.executable),
        "dspy": contend(folder, "dspy", dspy_python),
    }
    for name, result in results.items():
        report(f"{name}: rows a second", result["answered"] / result["seconds"])
        report(f"{name}: calls a row", result["calls"] / ROWS, high=1)
        report(
            f"{name}: ms of CPU a row", result["cpu"] / ROWS * 1000, high=1.5 if name == "mentee" else None
        )
    report("the most that any client could do, rows a second", CONCURRENCY / 0.2)
    report("mentee's rate, times DSPy's", results["dspy"]["seconds"] / results["mentee"]["seconds"], low=4)


def rate_limit(folder: Path, dspy_python: str) -> None:
    """A server that allows 100 requests a second, replies that take 200 ms"""
    run = predict(folder, latency=0.2, rate=100)
    report("rows a second", ROWS / run.calling_seconds, low=90)
    report("share of requests answered 429", run.server["throttled"] / run.server["requests"])
    report("rows lost", run.labels.count(None), high=0)


def faults(folder: Path, dspy_python: str) -> None:
    """A fifth of the replies 429, 500, reset or broken"""
    clean, faulty = predict(folder, latency=0.2), predict(folder, latency=0.2, faults=0.2)
    report(
        "rows that differ from a clean run",
        sum(a != b or a is None for a, b in zip(clean.labels, faulty.labels, strict=True)),
        high=0,
    )
    report("time, times a clean run's", faulty.seconds / clean.seconds)


def scale(folder: Path, dspy_python: str) -> None:
    """Ten times the rows, real embeddings, replies that take 200 ms"""
    small, large = predict(folder, latency=0.2), predict(folder, "many.jsonl", latency=0.2)
    report("time, times that of 4,000 rows", large.seconds / small.seconds, high=11)
    report("memory, times that of 4,000 rows", large.peak_megabytes / small.peak_megabytes, high=1.3)
    report("peak memory, MB", large.peak_megabytes)
    report("rows lost", large.labels.count(None), high=0)


def main() -> None:
    parts = {part.__name__: part for part in (slow_replies, against_dspy, rate_limit, faults, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--dspy-python", default=sys.executable, help="a Python that has DSPy")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_workload(Path(scratch))
        for name in arguments.only:
            print(parts[name].__doc__, flush=True)
            parts[name](Path(scratch), arguments.dspy_python)


if __name__ == "__main__":
    main()
