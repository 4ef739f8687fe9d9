"""The agent on HotpotQA with the embedded default model.

    python benchmarks/agent.py                           print the table from the stored rows
    python benchmarks/agent.py --run no_memory learned   measure; rows are stored as they are done

Only ids, scores and tokens are stored, never a dataset's text.
"""

import argparse
import json
import random
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from statistics import mean

from outcomes import DATA, RESULTS, WORK

from mentee import Agent
from mentee.agent.episode import Episode
from mentee.agent.questions import Row, question_of, read_rows
from mentee.agent.scoring import exact_match, f1
from mentee.util.statistics import mean_interval

SOURCES = ("converted/bolaa_easy.jsonl", "converted/bolaa_medium.jsonl", "hf-shape/rpt_dev.jsonl")
# For each difficulty: which of its shuffled questions belong to each split.
SPLITS = {"test": slice(0, 40), "dev": slice(50, 70), "train": slice(70, 97)}
SETTINGS = {
    "published": {"published": True},
    "no_memory": {"use_memory": False},
    "learned": {},
}
BASELINES = ("no_memory", "published")
QUESTIONS_AT_ONCE = 40


def questions(data: Path, split: str) -> list[Row]:
    """Easy, medium and hard in turn, so that an unfinished run is balanced too."""
    levels = [read_rows(data / source) for source in SOURCES]
    for rows in levels:
        random.Random(0).shuffle(rows)
    return list(chain.from_iterable(zip(*(rows[SPLITS[split]] for rows in levels), strict=True)))


def path_of(name: str, split: str) -> Path:
    return RESULTS / "agent" / f"{name}-{split}.jsonl"


def stored(name: str, split: str) -> dict[str, dict]:
    path = path_of(name, split)
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {row["id"]: row for row in map(json.loads, lines)}


def store(name: str, split: str, results: Iterable[dict]) -> None:
    path = path_of(name, split)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as stream:
        stream.writelines(json.dumps(result) + "\n" for result in results)


def result_of(row: Row, episode: Episode) -> dict:
    answer = episode.answer or ""
    return {
        "id": episode.question.id,
        "level": row["level"],
        "ended": episode.ended,
        "steps": episode.steps_used,
        "em": int(exact_match(answer, row["answer"])),
        "f1": round(f1(answer, row["answer"]), 4),
        "advice": [step.advice.trigger for step in episode.steps if step.advice],
        "tokens": {role: [used.input_tokens, used.output_tokens] for role, used in episode.usage.items()},
    }


def learn(name: str, rows: list[Row], memory: Path) -> None:
    with Agent(memory, published=name == "published") as agent:
        report = agent.learn(rows)
        assert not report.can_retry, report
        if not report.already_studied:
            print(report, flush=True)
            store(memory.stem, "learning", [{"id": memory.stem, **report.to_dict()}])


def run(name: str, arguments: argparse.Namespace) -> None:
    split, data = arguments.split, arguments.data
    memory = arguments.work / f"{name}.mentee"
    if name != "no_memory" and arguments.learn_from != 0:
        learn(name, questions(data, "train")[: arguments.learn_from], memory)
    done = stored(name, split)
    asked = questions(data, split)[: arguments.questions]
    waiting = [row for row in asked if question_of(row).id not in done]
    with Agent(memory, progress=False, **SETTINGS[name]) as agent:
        for start in range(0, len(waiting), QUESTIONS_AT_ONCE):
            rows = waiting[start : start + QUESTIONS_AT_ONCE]
            store(name, split, map(result_of, rows, agent.run(rows)))


def gain_cell(rows: dict[str, dict], others: dict[str, dict]) -> str:
    gains = [100 * (row["f1"] - others[id]["f1"]) for id, row in rows.items() if id in others]
    interval = mean_interval(gains) if any(gains) else None
    return f"{mean(gains):+.1f} [{interval[0]:+.1f}, {interval[1]:+.1f}]" if interval else ""


def print_table(split: str) -> None:
    runs = {name: rows for name in SETTINGS if (rows := stored(name, split))}
    gains = [f"F1 gain on `{name}`" for name in BASELINES]
    print("| Setting | Questions | EM | F1", *gains, "Advised | Agent tokens | Advisor tokens |", sep=" | ")
    for name, rows in runs.items():
        cells = [f"{100 * mean(row[key] for row in rows.values()):.1f}" for key in ("em", "f1")]
        cells += [gain_cell(rows, runs.get(baseline, {})) for baseline in BASELINES]
        cells.append(sum(bool(row["advice"]) for row in rows.values()))
        for role in ("agent", "advisor"):
            used = [row["tokens"].get(role, [0, 0]) for row in rows.values()]
            cells.append(" / ".join(f"{mean(side):,.0f}" for side in zip(*used, strict=True)))
        print(f"| `{name}`", len(rows), *cells, "", sep=" | ")
    for memory in ("published", "learned"):
        print(*stored(memory, "learning").values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=SETTINGS, default=[], metavar="SETTING")
    parser.add_argument("--questions", type=int, help="answer only the first questions")
    parser.add_argument("--learn-from", type=int, help="learn from only the first training questions")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=DATA / "hotpotqa")
    parser.add_argument("--work", type=Path, default=WORK / "agent", help="delete it to learn afresh")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.run:
        run(name, arguments)
    print_table(arguments.split)


if __name__ == "__main__":
    main()
