"""Makes the runs that `mentee study report` prints when it is given none.

    python benchmarks/shipped_study.py main ablations     run or resume these, and copy them to the package

Only `run.json` and `results/` are copied. They hold no dataset's text.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from outcomes import DATA, WORK
from pools import TASKS

from mentee.models.embedders.catalogue import ENGLISH_EMBEDDER
from mentee.models.local import DEFAULT_MODEL
from mentee.prediction.prompts import PUBLISHED
from mentee.study.run_folder import SHIPPED

SMALL_MODEL = "local:smollm2-360m"
MAIN = " ".join(f"--strategy {strategy}" for strategy in (*PUBLISHED, "no_llm", "auto"))
RUNS = {
    "main": f"--model {DEFAULT_MODEL} --experiment main --train-limit 25 --limit 50 --users 2 {MAIN}",
    "ablations": f"--model {SMALL_MODEL} --dataset trec --train-limit 24 --limit 24",
}


def study(work: Path, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "mentee", "study", *arguments], cwd=work, check=True)


def prepare(work: Path, data: Path) -> None:
    """TREC's folder is copied, so that it gets its instruction and the run records no path."""
    shutil.copytree(data / "suite" / "trec", work / "trec", dirs_exist_ok=True, copy_function=shutil.copyfile)
    (work / "trec" / "instruction.txt").write_text(TASKS["trec"][1], encoding="utf-8")
    if not (work / "study" / "data").exists():
        study(work, "data", "--sources", data, "--offline")


def ship(run: Path) -> None:
    shipped = SHIPPED / run.name
    shutil.rmtree(shipped, ignore_errors=True)
    shutil.copytree(run / "results", shipped / "results")
    shutil.copyfile(run / "run.json", shipped / "run.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", choices=RUNS, metavar="RUN", help="%(choices)s")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK / "study", help="delete it to start afresh")
    arguments = parser.parse_args()
    prepare(arguments.work, arguments.data.resolve())
    for name in arguments.runs:
        study(arguments.work, "run", "--name", name, "--embedder", ENGLISH_EMBEDDER, *RUNS[name].split())
        ship(arguments.work / "study" / "runs" / name)


if __name__ == "__main__":
    main()
