"""What a snapshot costs on disk with the default embedder, and how long it takes to make.

The lessons are made up, and no language model is called.
"""

import sys
import tempfile
import time
from pathlib import Path

from upkeep import records

from mentee import Learner


def main() -> None:
    size = int(sys.argv[1]) if sys.argv[1:] else 400
    with tempfile.TemporaryDirectory() as scratch, Learner(Path(scratch, "m"), progress=False) as learner:
        learner.memory.import_records(records(size))
        learner.predict("ticket", strategy="no_llm")
        before = Path(learner.memory.backup(Path(scratch, "before"))).stat().st_size
        began = time.process_time()
        learner.task.snapshots.create("v1")
        seconds = time.process_time() - began
        added = Path(learner.memory.backup(Path(scratch, "after"))).stat().st_size - before
    print(f"{size:,} lessons: the memory has {before / 1e6:.1f} MB, and a snapshot adds {added / 1e6:.1f} MB")
    print(f"({added / size / 1e3:.1f} kB a lesson) in {seconds:.2f} s of CPU time.")


if __name__ == "__main__":
    main()
