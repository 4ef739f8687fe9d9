"""The agent as a person meets it in `ask`, with the embedded default model.

    python benchmarks/handbook.py                            print the figures from the stored rows
    python benchmarks/handbook.py --run clapnq corrections   measure; rows are stored as they are done

`clapnq` asks whether it knows when a passage does not say. `corrections` asks which questions are shown one.
"""

import argparse
import json
import tempfile
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from statistics import fmean
from unittest.mock import AsyncMock, patch

from outcomes import DATA, HERE, RESULTS

from mentee import Agent
from mentee.agent.loop import Loop
from mentee.agent.scoring import f1
from mentee.util.statistics import wilson_interval

ROWS_OF_EACH_SORT = 30
GROUPS = ("paraphrases", "other_name", "other_question")


def stored(name: str) -> list[dict]:
    path = RESULTS / "agent" / f"{name}.jsonl"
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines() if path.exists() else ()))


def clapnq(agent: Agent, data: Path, done: int) -> Iterator[dict]:
    rows = list(map(json.loads, (data / "clapnq" / "test.jsonl").read_text(encoding="utf-8").splitlines()))
    sorts = (
        [row for row in rows if bool(row["answers"]) is sort][:ROWS_OF_EACH_SORT] for sort in (True, False)
    )

    def result_of(row: dict) -> dict:
        episode = agent.ask({"question": row["question"], "context": [[row["title"], [row["text"]]]]})
        overlap = max((f1(episode.answer or "", truth) for truth in row["answers"]), default=0)
        result = {"id": row["id"], "answerable": bool(row["answers"]), "ended": episode.ended}
        return result | {"f1": round(overlap, 3), "cited": bool(episode.citations)}

    with ThreadPoolExecutor(8) as pool:
        yield from pool.map(result_of, list(chain.from_iterable(zip(*sorts, strict=True)))[done:])


def corrections(agent: Agent, data: Path, done: int) -> Iterator[dict]:
    """All the corrections are stored at once. The questions are not answered."""
    entries = tomllib.loads((HERE / "correction_pairs.toml").read_text("utf-8"))["questions"]
    ids = {entry["text"]: agent.correct(entry["text"], "So.").id for entry in entries}
    asked = [(entry["text"], group, text) for entry in entries for group in GROUPS for text in entry[group]]
    with patch.object(Loop, "play", AsyncMock()):
        for corrected, group, text in asked[done:]:
            shown = agent.ask({"question": text, "context": "Nothing."}).correction_id
            yield {"group": group, "shown": bool(shown), "its_own": shown == ids[corrected]}


def print_figures() -> None:
    if rows := stored("clapnq"):
        right = [(row["ended"] == "not_found") != row["answerable"] for row in rows]
        interval = wilson_interval(sum(right), len(right))
        print("Balanced accuracy: {:.1%} [{:.0%}, {:.0%}]".format(fmean(right), *interval))
        print(f"Right on {sum(right[::2])} answerable and {sum(right[1::2])} others, of {len(right)} in all")
        answered = [row for row in rows if row["answerable"] and row["ended"] != "not_found"]
        print(*(f"{key}: {fmean(row[key] for row in answered):.1%}" for key in ("f1", "cited")))
    for group in GROUPS:
        own = [row for row in stored("corrections") if row["group"] == group]
        shown, its_own = (sum(row[key] for row in own) for key in ("shown", "its_own"))
        print(f"{group}: {shown} of {len(own)} were shown a correction, {its_own} that of their own question")


def main() -> None:
    runs = {"clapnq": clapnq, "corrections": corrections}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--run", nargs="+", choices=runs, default=[], metavar="NAME")
    parser.add_argument("--data", type=Path, default=DATA)
    given = parser.parse_args()
    for name in given.run:
        with tempfile.TemporaryDirectory() as scratch, Agent(Path(scratch, "agent.mentee")) as agent:
            for result in runs[name](agent, given.data, len(stored(name))):
                with (RESULTS / "agent" / f"{name}.jsonl").open("a", encoding="utf-8") as stream:
                    print(json.dumps(result), file=stream)
    print_figures()


if __name__ == "__main__":
    main()
