"""Search in large memories, beside exact FAISS. Run it on a quiet machine.

Memories in files are kept in --work, so that `--build` can make them beforehand. A search is timed from the
question's vector to its five lessons, read from the memory, one question at a time, in a process of its own.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from mentee import Example, Learner, Memory
from mentee.memory import tasks
from mentee.memory.search.index import LessonIndex

HERE = Path(__file__).resolve().parent
SIZES = (10_000, 100_000, 1_000_000)
QUESTIONS = 1000


def build(location: str | Path, vectors: np.ndarray) -> None:
    def embed(texts: list[str]) -> np.ndarray:
        return vectors[[int(text.rpartition(" ")[2]) for text in texts]]

    labels = (vectors @ vectors[:20].T).argmax(axis=1).tolist()
    with Learner(location, embedder=embed, progress=False) as learner:
        if learner.memory.tasks() and learner.task.summary().task.settings.embedder == "local":
            return
        began = time.perf_counter()
        text = "A message of about the usual length, that stands in for number"
        learner.learn(
            [Example(f"{text} {at}", f"label {it}") for at, it in enumerate(labels)], max_critiques=0
        )
        print(f"  learned in {time.perf_counter() - began:.0f} s, embedding aside", flush=True)
        with (
            learner.memory._database.write() as connection
        ):  # The vectors lie in the default embedder's space.
            task = tasks.require(connection, "default")
            tasks.change(connection, task, settings=replace(task.settings, embedder="local"))


def search(location: str | Path, questions: np.ndarray) -> tuple[list[list[int]], list[float], float]:
    import faiss  # noqa: F401  Not in the first search's time.

    found, seconds = [], []
    with Memory(location) as memory:
        database = memory._database
        index, task = LessonIndex(database), memory.task().info()
        for question in questions:
            began = time.perf_counter()
            with database.read() as connection:
                tasks.state(connection, task.name)
                index.follow(connection, task)
                (lessons,) = index.nearest(connection, index.scored(connection, question[None], 5), 5)
            seconds.append(time.perf_counter() - began)
            found.append([int(lesson.input.rpartition(" ")[2]) for lesson in lessons])
    return found, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def first_answer(location: str | Path) -> tuple[float, float]:
    """Seconds and gigabytes of the whole command, with the default strategy and the real embedder."""
    from speed import serving

    command = [
        sys.executable,
        "-m",
        "mentee",
        "predict",
        "--text",
        "Where is my card?",
        "--model",
        "openai:m",
    ]
    with serving() as (environment, _):
        began = time.perf_counter()
        subprocess.run([*command, "--memory", location], env=environment, check=True, capture_output=True)
        return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6


def measure(location: str | Path, vectors: np.ndarray, questions: np.ndarray, most_ms: float) -> None:
    import faiss
    from speed import report

    # From a small process, since a child's peak of memory starts at its parent's.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        found, seconds, gigabytes = pool.apply(search, (location, questions))
        start_seconds, start_gigabytes = pool.apply(first_answer, (location,))
    (exact := faiss.IndexFlatIP(vectors.shape[1])).add(vectors)
    scores, true = exact.search(questions, 5)
    exact_seconds = []
    for question in questions[:100]:
        began = time.perf_counter()
        exact.search(question[None], 5)
        exact_seconds.append(time.perf_counter() - began)
    half = len(questions) // 2
    report("likeness of the nearest lesson", float(scores[:, 0].mean()))
    report(
        "recall@5",
        np.mean([len({*ours} & {*its}) / 5 for ours, its in zip(found, true, strict=True)]),
        low=0.95,
    )
    report("first half of the questions, p95, ms", np.quantile(seconds[:half], 0.95) * 1000)
    report("second half, median, ms", np.median(seconds[half:]) * 1000)
    report("second half, p95, ms", np.quantile(seconds[half:], 0.95) * 1000, high=most_ms)
    report("exact FAISS, p95, ms", np.quantile(exact_seconds, 0.95) * 1000)
    report("peak memory, GB", max(gigabytes, start_gigabytes), high=3)
    report("first answer, s", start_seconds, high=5)


def main() -> None:
    from lookalikes import lookalikes, real_vectors

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["real", *map(str, SIZES), "postgres"])
    parser.add_argument("--build", action="store_true", help="only make the memories")
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data")
    parser.add_argument("--work", type=Path, default=HERE / ".work")
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    real = real_vectors(arguments.data, arguments.work / "real.npy")
    held_out, real = real[: 2 * QUESTIONS], real[2 * QUESTIONS :]
    questions = lookalikes(real, 2 * QUESTIONS, seed=1)
    for name in arguments.only:
        vectors = (
            real if name == "real" else lookalikes(real, 100_000 if name == "postgres" else int(name), seed=0)
        )
        print(f"{name}: {len(vectors):,} lessons", flush=True)
        if name == "postgres":
            sys.path.append(os.fspath(HERE.parent / "tests"))
            from postgres import Postgres

            with Postgres() as server:
                build(server.url, vectors)
                measure(server.url, vectors, questions, most_ms=20)
        else:
            build(path := arguments.work / f"large-{name}.mentee", vectors)
            if not arguments.build:
                measure(path, vectors, held_out if name == "real" else questions, most_ms=5)


if __name__ == "__main__":
    multiprocessing.get_context("forkserver").Pool(1).terminate()  # Starts its server while we are small.
    main()
