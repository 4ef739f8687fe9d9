"""The agent with a SQL tool, on GeoQuery, with the embedded default model.

    python benchmarks/agent_tools.py                          print the table from the stored rows
    python benchmarks/agent_tools.py --run no_memory teacher  measure; rows are stored as they are done

An answer is right if it has the words of the true values and no others, in any order. No text is stored.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from outcomes import DATA, RESULTS, WORK

from mentee import Agent
from mentee.agent.questions import Row, read_rows
from mentee.agent.scoring import normalised
from mentee.util.statistics import mean_interval

LEARNED_FROM, QUESTIONS_AT_ONCE = 100, 40
SETTINGS = {"no_memory": {"use_memory": False}, "sara": {"published": True}, "own": {}, "teacher": {}}


def stored(name: str, split: str) -> list[dict]:
    path = RESULTS / "agent" / f"geoquery-{name}-{split}.jsonl"
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines() if path.exists() else ()))


def store(name: str, split: str, result: dict) -> None:
    with (RESULTS / "agent" / f"geoquery-{name}-{split}.jsonl").open("a", encoding="utf-8") as stream:
        print(json.dumps(result), file=stream)


def is_right(answer: str | None, row: Row) -> bool:
    return set(normalised(answer or "").split()) == set(normalised(row["answer"]).split())


def run(name: str, split: str, data: Path, work: Path) -> None:
    """Only the teacher's questions come with their SQL."""
    train = read_rows(data / "train.jsonl")[:LEARNED_FROM]
    seen, kept = {row["template"] for row in train}, ["question", "answer", *["sql"] * (name == "teacher")]
    with Agent(work / f"{name}.mentee", database=data / "geography.sqlite", **SETTINGS[name]) as agent:
        if name != "no_memory" and not (work / f"{name}.learned").exists():
            report = agent.learn([{key: row[key] for key in kept} for row in train])
            assert not report.can_retry, report
            store(name, "learning", report.to_dict() | {"problems": report.problems.total()})
            (work / f"{name}.learned").touch()
        waiting = read_rows(data / f"{split}.jsonl")[len(stored(name, split)) :]
        for start in range(0, len(waiting), QUESTIONS_AT_ONCE):
            rows = waiting[start : start + QUESTIONS_AT_ONCE]
            for row, episode in zip(
                rows, agent.run([{"question": row["question"]} for row in rows]), strict=True
            ):
                result = {"right": is_right(episode.answer, row), "seen": row["template"] in seen}
                result |= {"steps": episode.steps_used, "ended": episode.ended}
                store(name, split, result | {"advised": any(step.advice for step in episode.steps)})


def print_table(split: str) -> None:
    print("| Memory | Questions | Right | Paired gain | Seen templates | Unseen | Steps | Advised |")
    for name in SETTINGS:
        if rows := stored(name, split):
            pairs = zip(rows, stored("no_memory", split), strict=False)
            gains = [100 * (row["right"] - other["right"]) for row, other in pairs]
            gain = (
                "{:+.1f} [{:+.1f}, {:+.1f}]".format(fmean(gains), *mean_interval(gains)) if any(gains) else ""
            )
            parts = ([row["right"] for row in rows if row["seen"] is seen] for seen in (True, False))
            cells = [f"{100 * fmean(row['right'] for row in rows):.1f}", gain]
            cells += [f"{sum(part)} of {len(part)}" for part in parts]
            cells += [f"{fmean(row['steps'] for row in rows):.1f}", sum(row["advised"] for row in rows)]
            print(f"| {name}", len(rows), *cells, "", sep=" | ")
    for name in SETTINGS:
        print(name, *stored(name, "learning"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=SETTINGS, default=[], metavar="SETTING")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=DATA / "geoquery")
    parser.add_argument("--work", type=Path, default=WORK / "agent_tools", help="delete it to learn afresh")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.run:
        run(name, arguments.split, arguments.data, arguments.work)
    print_table(arguments.split)


if __name__ == "__main__":
    main()
