"""Makes the runs that `mentee study report` prints when it is given none.

    python benchmarks/shipped_study.py suite preferences     run or resume these, and copy them to the package

Only `run.json` and `results/` are copied. They hold no dataset's text.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from accuracy import TEXT_TASKS
from outcomes import DATA, WORK

from mentee.models.embedders.catalogue import DEFAULT_EMBEDDER
from mentee.models.local import DEFAULT_MODEL
from mentee.study.run_folder import SHIPPED

RUNS = {
    "suite": f"--model {DEFAULT_MODEL} --dataset trec --experiment main",
    "ablations": "--model local:smollm2-360m --dataset trec",
    "preferences": (
        f"--model {DEFAULT_MODEL} --experiment main --skip first_answers --skip critiques"
        " --dataset steam --dataset anime --dataset movie --dataset book --dataset pubmed"
        " --strategy zero_shot --strategy no_llm --strategy probe --strategy auto"
    ),
}


def study(work: Path, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "mentee", "study", *arguments], cwd=work, check=True)


def prepare(work: Path, data: Path) -> None:
    """The suite's folders are copied, so that they get their instructions and the runs record no path."""
    for task, instruction in TEXT_TASKS.items():
        shutil.copytree(data / "suite" / task, work / task, dirs_exist_ok=True, copy_function=shutil.copyfile)
        (work / task / "instruction.txt").write_text(instruction, encoding="utf-8")
    if not (work / "study" / "data").exists():
        study(work, "data", "--sources", data, "--offline")


def ship(run: Path) -> None:
    shipped = SHIPPED / run.name
    shutil.rmtree(shipped, ignore_errors=True)
    shutil.copytree(run / "results", shipped / "results")
    shutil.copyfile(run / "run.json", shipped / "run.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", choices=RUNS, metavar="RUN", help=", ".join(RUNS))
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK / "study", help="delete it to start afresh")
    arguments = parser.parse_args()
    prepare(arguments.work, arguments.data.resolve())
    for name in arguments.runs:
        study(arguments.work, "run", "--name", name, "--embedder", DEFAULT_EMBEDDER, *RUNS[name].split())
        ship(arguments.work / "study" / "runs" / name)


if __name__ == "__main__":
    main()
