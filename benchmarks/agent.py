"""The agent on HotpotQA with the embedded default model.

    python benchmarks/agent.py                       print the table from the stored rows
    python benchmarks/agent.py --run ours plain      measure; each question's row is stored as it is done

Only ids, scores and tokens are stored, never a dataset's text.
"""

import argparse
import json
import random
import statistics
from itertools import chain
from pathlib import Path

from mentee import Agent
from mentee.agent.questions import Row, question_of, read_rows
from mentee.agent.scoring import exact_match, f1
from mentee.util.statistics import mean_interval

HERE = Path(__file__).parent
RESULTS = HERE / "results" / "agent"
SOURCES = ("converted/bolaa_easy.jsonl", "converted/bolaa_medium.jsonl", "hf-shape/rpt_dev.jsonl")
# For each difficulty: which of its shuffled questions belong to each split.
SPLITS = {"test": slice(0, 40), "dev": slice(50, 70), "train": slice(70, 97)}
SETTINGS = {
    "plain": {"published": True, "advice": False},
    "advice_without_memory": {"published": True, "use_memory": False},
    "published": {"published": True},
    "ours": {},
}


def questions(data: Path, split: str) -> list[Row]:
    """Easy, medium and hard in turn, so that an unfinished run is balanced too."""
    levels = [read_rows(data / source) for source in SOURCES]
    for rows in levels:
        random.Random(0).shuffle(rows)
    return list(chain.from_iterable(zip(*(rows[SPLITS[split]] for rows in levels), strict=True)))


def stored(path: Path) -> dict[str, dict]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {row["id"]: row for row in map(json.loads, lines)}


def run(name: str, split: str, data: Path, work: Path) -> None:
    path = RESULTS / f"{name}-{split}.jsonl"
    if not (waiting := [row for row in questions(data, split) if question_of(row).id not in stored(path)]):
        return
    RESULTS.mkdir(parents=True, exist_ok=True)
    with Agent(work / "agent.mentee", task=name, model="local", **SETTINGS[name]) as agent:
        if name in ("published", "ours"):
            print(agent.learn(questions(data, "train")), flush=True)
        for row in waiting:
            episode = agent.ask(row)
            answer = episode.answer or ""
            result = {
                "id": episode.question.id,
                "level": row["level"],
                "ended": episode.ended,
                "steps": episode.steps_used,
            }
            result |= {
                "em": int(exact_match(answer, row["answer"])),
                "f1": round(f1(answer, row["answer"]), 4),
            }
            result["advice"] = [step.advice.trigger for step in episode.steps if step.advice]
            result["tokens"] = {
                role: [used.input_tokens, used.output_tokens] for role, used in episode.usage.items()
            }
            with path.open("a", encoding="utf-8") as stream:
                stream.write(json.dumps(result) + "\n")


def print_table(split: str) -> None:
    runs = {name: rows for name in SETTINGS if (rows := stored(RESULTS / f"{name}-{split}.jsonl"))}
    print(
        "| Setting | Questions | EM | F1 | F1 gain on `published` | Advised | Agent tokens | Advisor tokens |"
    )
    print("|---" * 8 + "|")
    for name, rows in runs.items():
        others = runs.get("published", {}) if name != "published" else {}
        gains = [100 * (row["f1"] - others[id]["f1"]) for id, row in rows.items() if id in others]
        interval = mean_interval(gains)
        cells = [
            f"`{name}`",
            len(rows),
            *(f"{100 * statistics.mean(row[key] for row in rows.values()):.1f}" for key in ("em", "f1")),
        ]
        cells.append(
            f"{statistics.mean(gains):+.1f} [{interval[0]:+.1f}, {interval[1]:+.1f}]" if interval else ""
        )
        cells.append(sum(bool(row["advice"]) for row in rows.values()))
        for role in ("agent", "advisor"):
            used = [row["tokens"].get(role, [0, 0]) for row in rows.values()]
            cells.append(" / ".join(f"{statistics.mean(side):,.0f}" for side in zip(*used, strict=True)))
        print("| " + " | ".join(map(str, cells)) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=SETTINGS, default=[], metavar="SETTING")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--data", type=Path, default=HERE.parent.parent / "shared" / "data" / "hotpotqa")
    parser.add_argument("--work", type=Path, default=HERE / ".work", help="delete it to learn afresh")
    arguments = parser.parse_args()
    for name in arguments.run:
        run(name, arguments.split, arguments.data, arguments.work)
    print_table(arguments.split)


if __name__ == "__main__":
    main()
