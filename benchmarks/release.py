"""Times the defaults of this code against those of the first release, in one run. Use a quiet machine.

    python benchmarks/release.py [--json FILE]

Both run as whole commands in this environment. Downloading and converting the models is not timed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from accuracy import TEXT_TASKS, read_split
from outcomes import DATA, HERE

RELEASE = "98939aa"
# The release spent about as many tokens on a row of this task as on the mean row of the suite's text tasks.
TASK = "trec"
LESSONS = ROWS = 40
READY = "Ready to answer"


@dataclass(frozen=True)
class Timed:
    seconds: float
    seconds_until_ready: float | None
    output: str


def mentee(source: Path, folder: Path, *arguments: object) -> Timed:
    command = [sys.executable, "-m", "mentee", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(source)}
    began, ready = time.perf_counter(), None
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        for line in process.stderr:
            print(line, end="", file=sys.stderr)
            if line.startswith(READY):
                ready = time.perf_counter() - began
        assert process.wait() == 0, command
        output.seek(0)
        return Timed(time.perf_counter() - began, ready, output.read())


def measure(source: Path, data: Path) -> dict[str, float | None]:
    task = data / "suite" / TASK
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        Path(folder, "two.csv").write_text("text,label\nIt is late,shipping\nI paid twice,billing\n")
        rows = (json.dumps({"text": row.input}) + "\n" for row in read_split(data, TASK, "test")[:ROWS])
        Path(folder, "new.jsonl").write_text("".join(rows))
        warm_up = ("--memory", "warm.mentee", "--max-critiques", 1, "--trials", 0, "--no-distil")
        mentee(source, folder, "learn", "two.csv", *warm_up)
        demo = mentee(source, folder, "demo")
        print(demo.output, file=sys.stderr)
        learn = mentee(
            source, folder, "learn", task / "train.csv", "--limit", LESSONS, "--instruction", TEXT_TASKS[TASK]
        )
        predict = mentee(source, folder, "predict", "new.jsonl", "--json")
    return {
        "demo, seconds": demo.seconds,
        "learn, seconds": learn.seconds,
        "learn, seconds until it can answer": learn.seconds_until_ready,
        "auto, seconds a row": predict.seconds / ROWS,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    today = measure(HERE.parent / "src", arguments.data.resolve())
    with tempfile.TemporaryDirectory() as checkout:
        archive = subprocess.run(
            ["git", "archive", RELEASE, "src"], cwd=HERE.parent, capture_output=True, check=True
        )
        subprocess.run(["tar", "-x", "-C", checkout], input=archive.stdout, check=True)
        release = measure(Path(checkout, "src"), arguments.data.resolve())
    ratios = {name: seconds / today[name] for name, seconds in release.items() if seconds}
    figures = json.dumps({"release": release, "today": today, "times sooner": ratios}, indent=1)
    print(figures)
    if arguments.json:
        arguments.json.write_text(figures + "\n")


if __name__ == "__main__":
    main()
