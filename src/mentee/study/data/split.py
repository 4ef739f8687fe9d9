"""A split: training and test questions for one memory, and its folder on disk."""

import hashlib
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mentee.data.examples import read_examples
from mentee.data.output import write_text
from mentee.errors import InputError
from mentee.example import Example, label_key
from mentee.kinds import infer_kind
from mentee.learning.ingest import usable_examples
from mentee.memory.teaching import group_by_lesson
from mentee.task import Task
from mentee.util.decoding import read_text
from mentee.util.sampling import spread_sample
from mentee.util.text import json_line

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Split:
    name: str
    dataset: str
    """Splits of one dataset are its users, and are averaged."""
    instruction: str | None
    train: Sequence[Example]
    test: Sequence[Example]

    @property
    def checksum(self) -> str:
        content = [self.instruction, _lines(self.train), _lines(self.test)]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def sample(self, train: int | None, test: int | None, seed: int) -> "Split":
        return replace(self, train=sample(self.train, train, seed), test=sample(self.test, test, seed))

    def write(self, folder: Path, origin: Mapping[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        manifest = {"name": self.name, "dataset": self.dataset, "instruction": self.instruction, **origin}
        manifest |= {"train": len(self.train), "test": len(self.test), "checksum": self.checksum}
        write_text(folder / "train.jsonl", _lines(self.train))
        write_text(folder / "test.jsonl", _lines(self.test))
        write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def sample(examples: Sequence[Example], size: int | None, seed: int) -> Sequence[Example]:
    """Draw a sample that has every label. With one seed, each lies inside every larger one."""
    if size is None:
        return examples
    return spread_sample(
        examples, size, lambda example: None if example.options else label_key(example.label or 0), seed
    )


def read_built(folder: Path) -> Split:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        files = [(folder / name).read_bytes().splitlines() for name in ("train.jsonl", "test.jsonl")]
        sides = [[Example(**json.loads(line)) for line in lines if line.strip()] for lines in files]
        split = Split(manifest["name"], manifest["dataset"], manifest["instruction"], *sides)
        if split.checksum == manifest["checksum"]:
            return split
    except (OSError, ValueError, TypeError, KeyError):
        pass
    raise InputError(
        f"{folder} does not match its manifest.",
        f"Build it again with 'mentee study data', or delete its {MANIFEST} to use it as a dataset of your "
        "own.",
    )


def read_own(folder: Path) -> Split:
    """Read a user's folder: train.*, test.* and, if it is there, instruction.txt."""
    sides = []
    for side in ("train", "test"):
        found = list(folder.glob(f"{side}.*"))
        if len(found) != 1:
            raise InputError(
                f"{folder} has {len(found)} {side} files.",
                f"It must hold one {side} file, such as {side}.csv.",
            )
        sides.append(read_examples(found[0]))
    train = [group[-1] for group in group_by_lesson(usable_examples(sides[0])[0]).values()]
    kind = infer_kind(train)
    kind.refuse_doubtful(Task(folder.name, kind.name), train, is_kind_stated=False)
    if form := {"tags": "lists of tags", "record": "records"}.get(kind.name):
        raise InputError(
            f"The labels in {folder} are {form}, which the study does not take.", "Use 'mentee eval'."
        )
    learned = {example.lesson_id for example in train}
    test = usable_examples(sides[1])[0]
    leaked = sum(example.lesson_id in learned for example in test)
    if leaked:
        raise InputError(f"{leaked:,} of the test rows in {folder} are training rows too.", "Remove them.")
    if any(bool(example.options) != bool(train[0].options) for example in (*train, *test)):
        raise InputError(f"In {folder}, either every row has options or none has.", "Make the files alike.")
    path = folder / "instruction.txt"
    instruction = read_text(path).strip() if path.exists() else None
    name = folder.resolve().name
    return Split(name, name, instruction, train, test)


def with_even_positions(examples: Sequence[Example], rng: random.Random) -> list[Example]:
    """Shuffle the questions, and put the right option in each position equally often."""
    start = rng.randrange(12)
    placed = []
    for turn, example in enumerate(rng.sample(examples, len(examples)), start):
        options = [option for option in example.options or () if option != example.label]
        rng.shuffle(options)
        options.insert(turn % (len(options) + 1), str(example.label))
        placed.append(replace(example, options=options))
    rng.shuffle(placed)
    return placed


def require(found: int, wanted: int, what: str) -> None:
    if found < wanted:
        raise InputError(f"it gives {found:,} {what}, and {wanted:,} are needed")


def _lines(examples: Sequence[Example]) -> str:
    rows = (
        {"id": example.id, "input": example.input, "options": example.options, "label": example.label}
        for example in examples
    )
    return "".join(
        json_line({key: value for key, value in row.items() if value is not None}) + "\n" for row in rows
    )
