"""Two Ray workers beside one process, at the same total concurrency. Run it on a quiet machine.

The speed benchmark's lessons and 12,000 of its rows, in four shards, with real embeddings and EP_CRIT. The
rate is taken from the first call to the last, which leaves out start-up.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from contenders import CONCURRENCY
from speed import report, serving, write_workload

ROWS, SHARDS, LATENCY = 12_000, 4, 0.5


def label(folder: Path, output: str, *flags: str) -> tuple[float, dict[str, bytes]]:
    command = [sys.executable, "-m", "mentee", "predict", "shards", "--output", output, "--model", "openai:m"]
    command += ["--strategy", "EP_CRIT", "--concurrency", str(CONCURRENCY), *flags]
    with serving(latency=LATENCY) as (environment, log):
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    written = {path.name: path.read_bytes() for path in (folder / output).glob("*.jsonl")}
    return ROWS / (log["last"] - log["first"]), written


def measure(folder: Path) -> None:
    write_workload(folder)
    rows = (folder / "many.jsonl").read_text().splitlines(keepends=True)[:ROWS]
    (folder / "shards").mkdir()
    for at in range(SHARDS):
        (folder / "shards" / f"{at}.jsonl").write_text("".join(rows[at::SHARDS]))
    alone, expected = label(folder, "alone")
    report("one process, rows a second", alone)
    for name, flags in (("two workers", ()), ("two workers under a cap", ("--max-calls", str(ROWS)))):
        rate, written = label(folder, name, "--ray", "--workers", "2", *flags)
        report(f"{name}, times that rate", rate / alone, low=0.8)
        report(f"{name}, shards that differ", sum(written.get(it) != expected[it] for it in expected), high=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
