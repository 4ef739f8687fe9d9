"""Reads the rows of TREC and emotion with the default models, for `student.py`.

    python benchmarks/student_rows.py trec --seconds 170      go on reading for this long

A row's vector and hidden state do not depend on the lessons. They are cached outside the project.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from outcomes import DATA
from pools import CACHE, TASKS, vectors_and_states

from mentee import Example, Learner

EMBEDDER = "local:mpnet+e5-base"
_ROWS_AT_ONCE = 32


def rows_of(task: str, data: Path) -> list[Example]:
    """The distinct texts of the task's training file, in a fixed random order."""
    labelled = {text.strip(): label.strip() for text, label in TASKS[task][0](data)}
    return [
        Example(text, labelled[text]) for text in random.Random(1).sample(sorted(labelled), len(labelled))
    ]


def start(learner: Learner, task: str, data: Path, folder: Path) -> None:
    """List the labels in one order, so that a state holds for any draw of lessons."""
    guide, labels = folder / f"{task}.toml", sorted({row.label for row in rows_of(task, data)})
    guide.write_text("".join(f"[[labels]]\nvalue = {json.dumps(label)}\n" for label in labels))
    learner.learn(guide=guide, instruction=TASKS[task][1], max_critiques=0)


def cached(task: str, data: Path) -> tuple[list[Example], np.ndarray, np.ndarray]:
    """The rows that have been read, with their vectors and states."""
    parts = [dict(np.load(path)) for path in sorted(_folder(task).glob("0*.npz"))]
    vectors, states = (np.concatenate([part[name] for part in parts]) for name in ("vectors", "states"))
    return rows_of(task, data)[: len(vectors)], vectors, states


def read(task: str, data: Path, seconds: float) -> None:
    rows, end = rows_of(task, data), time.monotonic() + seconds
    _folder(task).mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Learner(Path(scratch, "m"), embedder=EMBEDDER, progress=False) as learner,
    ):
        start(learner, task, data, Path(scratch))
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            path = _folder(task) / f"{first:05}.npz"
            if not path.exists() and time.monotonic() < end:
                part = rows[first : first + _ROWS_AT_ONCE]
                vectors, states = learner.session.run(vectors_and_states(learner.engine, part))
                np.savez(path.with_name("partial.npz"), vectors=vectors, states=states)
                path.with_name("partial.npz").replace(path)


def _folder(task: str) -> Path:
    return CACHE.parent / "student" / task


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["trec", "emotion"])
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--data", type=Path, default=DATA)
    read(**vars(parser.parse_args()))
