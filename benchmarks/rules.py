"""How well `auto` obeys written rules, with the embedded default model.

python benchmarks/rules.py          print the table from the stored rows
python benchmarks/rules.py --run    measure what has no stored rows
"""

import argparse
import json
import logging
import tomllib
from pathlib import Path
from statistics import fmean

import psutil
from outcomes import HERE, RESULTS, WORK

from mentee import Example, Learner
from mentee.models.calls.run import Run

WRITTEN = RESULTS / "rules" / "written.jsonl"
READINGS = RESULTS / "rules" / "readings.json"


def measure_written(work: Path) -> None:
    """Each rule is added alone. The rows that it does not cover are answered before and after."""
    given = tomllib.loads((HERE / "written_rules.toml").read_text(encoding="utf-8"))
    done = {row["rule"] for row in written_rows()}
    lessons = [Example(text, label) for label, texts in given["lessons"].items() for text in texts]
    with Learner(work / "written.mentee") as learner:
        learner.learn(lessons, instruction=given["instruction"], max_critiques=0, probe="local")
        for name, case in given["cases"].items():
            if name in done:
                continue
            others = [*case["near_misses"], *given["ordinary"]]
            before = [None] * len(case["covered"]) + [said.label for said in learner.predict_many(others)]
            if "rule" in case:
                learner.task.guidance.add(case["rule"])
            else:
                learner.task.labels.describe(case["label"], case["description"])
            try:
                learner.predict(given["warm_up"])  # What is done once for a rule is not timed.
                spent = cpu_seconds()
                after = list(learner.predict_many([*case["covered"], *others]))
                pace = {"cpu_seconds": round((cpu_seconds() - spent) / len(after), 2)}
            finally:
                learner.task.undo()
            with WRITTEN.open("a", encoding="utf-8") as stream:
                for at, (earlier, said) in enumerate(zip(before, after, strict=True)):
                    row = {"rule": name, "row": at, "wanted": case["label"], "before": earlier}
                    print(
                        json.dumps(row | {"after": said.label, "calls": said.usage.calls} | pace), file=stream
                    )


def measure_readings(work: Path) -> None:
    """Which answers a rule leaves where it applies. These rules played no part in writing the prompt."""
    given, found = tomllib.loads((HERE / "written_rules.toml").read_text(encoding="utf-8")), {}
    for kind, rules in given["readings"].items():
        values = range(1, 6) if kind == "scale" else list(given["lessons"])
        with Learner(work / f"{kind}.mentee") as learner:
            learner.learn([Example(f"Ticket {one}", one) for one in values], kind=kind, max_critiques=0)
            for rule, wanted in rules.items():
                found[rule] = learner.session.run(allowed_by(learner.engine, rule)) == set(wanted)
    READINGS.write_text(json.dumps(found, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


async def allowed_by(engine, rule: str) -> set:
    task, run = await engine.store.task(), Run(engine.context.caller)
    await run.caller.start(model := await engine.context.model(task))
    question, _ = await engine.coverage.reader.question_for(run, model, rule)
    read = await engine.coverage.reader.read(run, model, rule, question, task)
    return set(read.affirmed or task.values) - read.denied


def cpu_seconds() -> float:
    """Those of this process and of the model's engine, which other work on the machine changes little."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children(recursive=True)))


def written_rows() -> list[dict]:
    return list(map(json.loads, WRITTEN.read_text(encoding="utf-8").splitlines() if WRITTEN.exists() else ()))


def print_table() -> None:
    print("| About | Covered rows that follow it | Other rows changed | Calls | Core-seconds |")
    for name in dict.fromkeys(row["rule"] for row in written_rows()):
        rows = [row for row in written_rows() if row["rule"] == name]
        followed = [row["after"] == row["wanted"] for row in rows if row["before"] is None]
        harmed = [row["after"] != row["before"] for row in rows if row["before"] is not None]
        costs = (f"{fmean(row[cost] for row in rows):.1f}" for cost in ("calls", "cpu_seconds"))
        print(
            f"| {name}", *(f"{sum(one)} of {len(one)}" for one in (followed, harmed)), *costs, "", sep=" | "
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", action="store_true")
    parser.add_argument("--work", type=Path, default=WORK / "rules", help="delete it to learn afresh")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    arguments.work.mkdir(parents=True, exist_ok=True)
    WRITTEN.parent.mkdir(exist_ok=True)
    if arguments.run:
        if not READINGS.exists():
            measure_readings(arguments.work)
        measure_written(arguments.work)
    print_table()
    readings = json.loads(READINGS.read_text(encoding="utf-8"))
    wrong = [rule for rule, is_right in readings.items() if not is_right]
    print(f"Read rightly: {len(readings) - len(wrong)} of {len(readings)}. The others:", *wrong, sep="\n")


if __name__ == "__main__":
    main()
