"""Makes the runs that `mentee study report` prints when it is given none.

    python benchmarks/shipped_study.py suite preferences     run or resume these, and copy them to the package

Only `run.json` and `results/` are copied. They hold no dataset's text.
The run `suite` calls no model: it is made from the rows that `accuracy.py` has stored.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from accuracy import TEXT_TASKS, read_split
from outcomes import DATA, RESULTS, WORK, stored

from mentee import Usage
from mentee.evaluation.metrics import Outcome
from mentee.models.embedders.catalogue import ENGLISH_EMBEDDER
from mentee.models.local import DEFAULT_MODEL
from mentee.prediction.prompts import PUBLISHED
from mentee.study.results import RIGHT, UNUSABLE, WRONG, Cell, Tally
from mentee.study.run_folder import SHIPPED, Record, RunFolder

SMALL_MODEL = "local:smollm2-360m"
OURS = (
    "--experiment main --skip first_answers --skip critiques --train-limit 100 --limit 100"
    " --strategy zero_shot --strategy no_llm --strategy probe --strategy auto"
    " --dataset steam --dataset anime --dataset movie"
)
MAIN = " ".join(f"--strategy {strategy}" for strategy in (*PUBLISHED, "no_llm", "auto"))
RUNS = {
    "main": f"--model {DEFAULT_MODEL} --experiment main --train-limit 25 --limit 50 --users 2 {MAIN}",
    "ablations": f"--model {SMALL_MODEL} --dataset trec --train-limit 24 --limit 24",
    "preferences": f"--model {DEFAULT_MODEL} {OURS} --users 2",
    "all_users": f"--model {SMALL_MODEL} {OURS} --dataset book --dataset pubmed",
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


def tally_of(rows: list[Outcome]) -> Tally:
    letters = [RIGHT if row.is_right else UNUSABLE if row.label is None else WRONG for row in rows]
    return Tally.of(letters, sum((row.usage for row in rows), Usage()))


def convert_suite(run: RunFolder, data: Path) -> None:
    run.save_record(Record(settings={"embedder": ENGLISH_EMBEDDER}, hashes={}))
    for task in TEXT_TASKS:
        rows = stored(RESULTS / "accuracy" / f"{task}-test.jsonl")
        sizes = {split: len(read_split(data, task, split)) for split in ("train", "test")}
        answers = {name: tally_of(outcomes) for name, outcomes in rows.items()}
        cell = Cell(model=DEFAULT_MODEL, dataset=task, split=task, answers=answers, **sizes)
        run.save_cell(run.place_of(DEFAULT_MODEL, task, 1), cell)


def ship(run: Path) -> None:
    shipped = SHIPPED / run.name
    shutil.rmtree(shipped, ignore_errors=True)
    shutil.copytree(run / "results", shipped / "results")
    shutil.copyfile(run / "run.json", shipped / "run.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", choices=["suite", *RUNS], metavar="RUN", help="%(choices)s")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--work", type=Path, default=WORK / "study", help="delete it to start afresh")
    arguments = parser.parse_args()
    prepare(arguments.work, arguments.data.resolve())
    for name in arguments.runs:
        run = arguments.work / "study" / "runs" / name
        if name == "suite":
            convert_suite(RunFolder(run), arguments.data)
        else:
            study(arguments.work, "run", "--name", name, "--embedder", ENGLISH_EMBEDDER, *RUNS[name].split())
        ship(run)


if __name__ == "__main__":
    main()
