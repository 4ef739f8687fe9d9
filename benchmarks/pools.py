"""Pools of labelled rows from eight tasks, with all that the default models make of each row.

    python benchmarks/pools.py trec emotion              read these pools, or go on reading them
    python benchmarks/pools.py emotion --rows 2000       read more rows of a task, for `student.py`

A row's vector, its hidden state and the model's own answer to it do not depend on any lesson. So they are
read once, and any draw of lessons can then be fitted without a model. They are cached outside the project.
"""

import argparse
import asyncio
import csv
import json
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import AsyncMock, patch

import numpy as np
import platformdirs
from outcomes import DATA

from mentee import Example, Learner, Usage
from mentee.models.calls.run import Run
from mentee.models.embedders.local import LocalEmbedder
from mentee.models.local.model import LocalModel
from mentee.models.request import Reply
from mentee.prediction.probe import StateReader

CACHE = platformdirs.user_cache_path("mentee-benchmarks") / "pools"
SIZE = 400
_ROWS_AT_ONCE = 20
_TREC_NAMES = {
    "ABBR": "abbreviation",
    "DESC": "description",
    "ENTY": "entity",
    "HUM": "human",
    "LOC": "location",
    "NUM": "number",
}

Pairs = Iterable[tuple[str, str]]


def _lines(path: Path, encoding: str = "utf-8") -> list[str]:
    return path.read_text(encoding=encoding).rstrip("\n").split("\n")


def _table(path: Path, **dialect: object) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, **dialect))


def _trec(data: Path) -> Pairs:
    for line in _lines(data / "trec" / "train_5500.label", "latin-1"):
        label, text = line.split(" ", 1)
        yield text, _TREC_NAMES[label.partition(":")[0]]


def _emotion(data: Path) -> Pairs:
    folder = data / "tweet-emotion"
    names = dict(line.split("\t") for line in _lines(folder / "mapping.txt"))
    labels = [names[label] for label in _lines(folder / "train_labels.txt")]
    return zip(_lines(folder / "train_text.txt"), labels, strict=True)


def _transfers(data: Path) -> Pairs:
    intents = {row["label"] for row in _table(data / "suite" / "transfers" / "train.csv")}
    rows = _table(data / "banking77" / "train.csv")
    return [(row["text"], row["category"]) for row in rows if row["category"] in intents]


def _scenarios(data: Path) -> Pairs:
    folder = data / "hwu64" / "train"
    labels = [label.partition("_")[0] for label in _lines(folder / "label")]
    return zip(_lines(folder / "seq.in"), labels, strict=True)


def _news(data: Path) -> Pairs:
    names = _lines(data / "ag-news" / "classes.txt")
    for row in _table(data / "ag-news" / "test.csv", fieldnames=["label", "title", "text"]):
        yield f"{row['title']}. {row['text']}".replace("\\", " "), names[int(row["label"]) - 1]


def _legal(folder: str) -> Callable[[Path], Pairs]:
    def read(data: Path) -> Pairs:
        tables = (_table(data / folder / name, delimiter="\t") for name in ("train.tsv", "test.tsv"))
        return [(row["text"], row["label"]) for table in tables for row in table]

    return read


TASKS = {
    "trec": (_trec, "What kind of answer does the question ask for?"),
    "emotion": (_emotion, "Which emotion does the tweet express?"),
    "transfers": (_transfers, "Which intent does the bank customer have?"),
    "hearsay": (_legal("legalbench-hearsay-abercrombie/hearsay"), "Is this evidence hearsay?"),
    "abercrombie": (_legal("legalbench-hearsay-abercrombie/abercrombie"), "How distinctive is the mark?"),
    "diversity_3": (_legal("legalbench-diversity/diversity_3"), "Can a federal court hear this case?"),
    "scenarios": (_scenarios, "What is this request to a home assistant about?"),
    "news": (_news, "Which section of the newspaper does the item belong to?"),
}


@dataclass(frozen=True)
class Pool:
    """The arrays have a row for each example. A state ends with the model's answer, as the probe has it."""

    examples: list[Example]
    labels: list[str]
    vectors: np.ndarray
    states: np.ndarray

    @classmethod
    def load(cls, task: str, data: Path = DATA, size: int = SIZE) -> "Pool":
        examples = examples_of(task, data)[:size]
        parts = [dict(np.load(_part(task, start))) for start in range(0, len(examples), _ROWS_AT_ONCE)]
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return cls(examples, _labels(examples), **arrays)

    @contextmanager
    def replaying(self, has_model: bool) -> Iterator[None]:
        """Give the product the cached vector and state of each row. A model that is not loaded says "?"."""
        position = {row.input: at for at, row in enumerate(self.examples)}
        embed, read_anew = LocalEmbedder.embed, StateReader.read

        async def embedded(embedder: LocalEmbedder, texts: list[str]) -> tuple[np.ndarray, Usage]:
            if embedder.lead and all(text in position for text in texts):
                return self.vectors[[position[text] for text in texts]], Usage()
            return await embed(embedder, texts)

        async def read(reader: StateReader, run: Run, row: Example) -> tuple[np.ndarray, Usage]:
            if reader.chunks:  # The cached ones were read without rules.
                return await read_anew(reader, run, row)
            return self.states[position[row.input]], Usage(calls=1)

        with ExitStack() as patches:
            patches.enter_context(patch.object(LocalEmbedder, "embed", embedded))
            patches.enter_context(patch.object(StateReader, "read", read))
            if not has_model:
                patches.enter_context(patch.object(LocalModel, "start", AsyncMock()))
                patches.enter_context(
                    patch.object(LocalModel, "complete", AsyncMock(return_value=Reply("?")))
                )
            yield


def examples_of(task: str, data: Path) -> list[Example]:
    """The task's distinct texts, in a fixed random order."""
    labelled = {text.strip(): label.strip() for text, label in TASKS[task][0](data)}
    chance = random.Random(0)
    first = chance.sample(sorted(labelled), min(SIZE, len(labelled)))
    others = sorted(labelled.keys() - set(first))
    return [Example(text, labelled[text]) for text in (*first, *chance.sample(others, len(others)))]


def guide_of(task: str, data: Path, folder: Path) -> Path:
    """It lists the labels in one order, so that a state holds for any draw of lessons."""
    labels = (f"[[labels]]\nvalue = {json.dumps(label)}" for label in _labels(examples_of(task, data)))
    guide = folder / f"{task}.toml"
    guide.write_text("\n".join([f"instruction = {json.dumps(TASKS[task][1])}", *labels]))
    return guide


def read(task: str, data: Path, size: int, scratch: Path) -> None:
    """Cache the parts of a pool that are still missing."""
    examples = examples_of(task, data)[:size]
    with Learner(scratch / f"{task}.mentee", progress=False) as learner:
        learner.learn(guide=guide_of(task, data, scratch), max_critiques=0)
        for start in range(0, len(examples), _ROWS_AT_ONCE):
            path, rows = _part(task, start), examples[start : start + _ROWS_AT_ONCE]
            if path.exists():
                continue
            vectors, states = learner.session.run(vectors_and_states(learner.engine, rows))
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path.with_name("partial.npz"), vectors=vectors, states=states)
            path.with_name("partial.npz").replace(path)
            print(f"{task}: {start + len(rows)} of {len(examples)}", flush=True)


async def vectors_and_states(engine, rows: list[Example]) -> tuple[np.ndarray, np.ndarray]:
    context = engine.context
    task, run = await engine.store.task(), Run(context.caller)
    reader = await engine.state_reader(task)
    await context.caller.start(reader.model)
    states = [state for state, _ in await asyncio.gather(*(reader.read(run, row) for row in rows))]
    return await run.embed(await context.embedder(task), [row.input for row in rows]), np.stack(states)


def _labels(examples: list[Example]) -> list[str]:
    return sorted({example.label for example in examples})


def _part(task: str, start: int) -> Path:
    return CACHE / task / f"{start:04}.npz"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"all by default: {', '.join(TASKS)}")
    parser.add_argument("--rows", type=int, default=SIZE)
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for task in arguments.tasks or TASKS:
            read(task, arguments.data, arguments.rows, Path(scratch))


if __name__ == "__main__":
    main()
