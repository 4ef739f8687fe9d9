"""The study's full grid for one model, against a loopback server that takes 200 ms, with 128 calls at once.

Embeddings come from that server at once. Run it on a quiet machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from contenders import CONCURRENCY
from speed import report, serving

LATENCY = 0.2
RUN = ["run", "--model", "openai:m", "--embedder", "openai:e", "--concurrency", str(CONCURRENCY)]


def study(folder: str, *arguments: str | Path, **options: object) -> str:
    command = [sys.executable, "-m", "mentee", "study", *arguments, "--folder", folder]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def measure(folder: str, sources: Path) -> None:
    study(folder, "data", "--sources", sources, "--offline")
    with serving(latency=LATENCY) as (environment, whole):
        began = time.perf_counter()
        study(folder, *RUN, "--name", "whole", env=environment)
        seconds = time.perf_counter() - began
    report("calls", whole["requests"])
    report("whole command, times the ideal", seconds / (whole["requests"] * LATENCY / CONCURRENCY), high=1.3)
    with serving(latency=LATENCY) as (environment, killed):
        try:
            study(folder, *RUN, "--name", "killed", env=environment, timeout=seconds / 2)
        except subprocess.TimeoutExpired:
            study(folder, *RUN, "--name", "killed", env=environment)
    report("killed halfway: calls made twice", killed["requests"] - whole["requests"], high=CONCURRENCY)
    reports = [study(folder, "report", name, "--format", "csv").splitlines() for name in ("whole", "killed")]
    report("figures in the report", len(reports[0]) - 1)
    report("figures that differ after the kill", len(set(reports[0]) ^ set(reports[1])), high=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    with tempfile.TemporaryDirectory() as scratch:
        measure(scratch, parser.parse_args().sources)
