"""How the CPU time of correcting, importing and forgetting grows with ten times the lessons.

Each figure is the least of three runs. The lessons are made up, and no language model is called.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from mentee import Learner, Memory

REPEATS = 3


def records(size: int) -> list[dict]:
    """Half of the lessons are one customer's."""
    reasons = {"local_reason": "It says so.", "global_reason": "Go by the topic."}
    return [
        {
            "kind": "lesson",
            "input": f"ticket number {i} about topic {i % 20}",
            "label": f"label {i % 20}",
            "critique": reasons | {"correct_answer": f"label {i % 20}"},
            "metadata": {"customer": i // 20 % 2},
        }
        for i in range(size)
    ]


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work: Callable[[Path], object], original: Path | None) -> float:
    """`work` gets a copy of the original memory, or the path for a new one."""
    times = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "copy.mentee")
            if original:
                shutil.copy(original, path)
            began = cpu_seconds()
            work(path)
            times.append(cpu_seconds() - began)
    return min(times)


def correct(path: Path) -> None:
    command = ["correct", "--text", "a new ticket", "--to", "label 3", "--no-critique", "--memory", path]
    subprocess.run([sys.executable, "-m", "mentee", *command], check=True, capture_output=True)


def forget(path: Path) -> None:
    with Memory(path) as memory:
        assert memory.task().forget(where={"customer": 1}).lessons


def measure(size: int, folder: Path) -> dict[str, float]:
    path = folder / f"{size}.mentee"
    with Learner(path, embedder="local:minilm", progress=False) as learner:
        learner.memory.import_records(
            [{"kind": "task", "settings": {"embedder": "local:minilm"}}, *records(size)]
        )
        learner.predict("ticket", strategy="no_llm")
        export = list(learner.memory.export())

    def import_all(target: Path) -> None:
        with Memory(target) as memory:
            memory.import_records(export)

    return {
        "mentee correct": timed(correct, path),
        "import into a new memory": timed(import_all, None),
        "import of known lessons": timed(import_all, path),
        "forget half of them by metadata": timed(forget, path),
    }


def main() -> None:
    sizes = [int(size) for size in sys.argv[1:]] or [400, 4000]
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (measure(size, Path(scratch)) for size in sizes)
    for name in small:
        print(f"{name}: {small[name]:.2f} s, then {large[name]:.2f} s: {large[name] / small[name]:.1f} times")


if __name__ == "__main__":
    main()
