"""How long it takes to read and check a CSV file, and how that grows. Run it on a quiet machine."""

import csv
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from speed import report, sentence

# In a process of its own, so that its peak memory is its own.
MEASURE = """
import json, resource, sys, time
from mentee import read_examples
from mentee.learner.ingest import group_examples, usable_examples
from mentee.task import Task
before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
group_examples(Task("", "labels"), usable_examples(read_examples(sys.argv[1]))[0])
print(json.dumps([time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before]))
"""


def measure(path: Path, rows: int) -> list[float]:
    chance = random.Random(0)
    with path.open("w", newline="") as stream:
        lines = ([at, sentence(chance), f"topic {at % 20}", f"customer {at % 999}"] for at in range(rows))
        csv.writer(stream).writerows([["id", "text", "label", "customer"], *lines])
    return json.loads(
        subprocess.run([sys.executable, "-c", MEASURE, path], check=True, capture_output=True).stdout
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (measure(Path(scratch, "rows.csv"), rows) for rows in (100_000, 400_000))
    report("100,000 rows, seconds", small[0], high=5)
    report("four times the rows: time, times that", large[0] / small[0])
    report("four times the rows: memory, times that", large[1] / small[1])
