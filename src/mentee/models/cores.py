"""How many threads the models on this machine may use."""

import os


def threads() -> int:
    if chosen := os.environ.get("MENTEE_THREADS", "").strip():
        return max(int(chosen), 1) if chosen.isdigit() else 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # On larger machines half of the cores are hyperthreads or efficiency cores, which slow the rest.
    return cores if cores <= 4 else min(max(cores // 2, 4), 16)
