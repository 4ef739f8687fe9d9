"""Against a real local cluster of two workers. test_shards.py runs this file, away from any network."""

import os
import signal
import socket
import time
from pathlib import Path

from helpers import numbered, wait_until, write_csv
from shard_helpers import HOSTED, PREDICT, chats, write_shards

from mentee import Memory

RAY = ("--ray", "--workers", 2)
NAMES = ("a.csv", "b.parquet", "c.jsonl", "d.csv")


def outputs(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def commands_below(ancestor):
    """By process id."""
    found = {}
    for children in Path(f"/proc/{ancestor}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            found |= {child: Path(f"/proc/{child}/cmdline").read_text()} | commands_below(child)
    return found


def test_caps_and_rate_limits_hold_across_workers(mentee, server):
    mentee("learn", write_csv("train.csv", numbered(9)), *HOSTED, "--max-critiques", 0)
    write_shards("in", numbered(80, 100), NAMES)
    Path("own.toml").write_text('[models.slow]\nmodel = "openai:m"\nrequests_per_minute = 600\n')
    arrivals = []
    server.decide = lambda request: arrivals.append(time.monotonic()) if "messages" in request.body else None
    done = mentee(*PREDICT, *RAY, "--model", "slow", "--max-calls", 54, code=3)
    assert len(server.received) - 2 == 54  # Learning embedded the lessons and the labels.
    assert "Spent: 54 calls" in done.err
    assert not any(noise in done.err for noise in ("INFO", "WARNING", "max_restarts"))
    assert arrivals[-1] - arrivals[0] > 0.075 * len(arrivals)  # Two limits of their own would halve it.


def test_a_killed_worker_loses_and_doubles_no_row(mentee, server):
    mentee("learn", write_csv("train.csv", numbered(9)), *HOSTED, "--max-critiques", 0)
    write_shards("in", numbered(200, 100), NAMES)
    server.delay = 0.1
    with mentee.start(*PREDICT, *RAY, "--concurrency", 4, "--max-calls", 1000) as driver:
        wait_until(lambda: len(chats(server)) > 30 or driver.poll() is not None)
        processes = commands_below(driver.pid)
        os.kill(next(pid for pid, command in processes.items() if "_Worker" in command), signal.SIGKILL)
        said = driver.communicate()[1]
    assert driver.returncode == 0, said
    assert not any("dashboard/dashboard.py" in command for command in processes.values()), "it probes clouds"
    assert 200 <= len(chats(server)) <= 200 + 2
    assert server.most_in_flight <= 4 + 4  # Models and embedders each.
    assert "4 of 4 shards were finished" in mentee(*PREDICT).err
    server.delay = 0
    mentee(*PREDICT, "--output", "alone")
    assert outputs("out") == outputs("alone")


def test_learning_gives_the_memory_of_one_machine(mentee, server, in_postgres, place):
    write_shards("in", numbered(40), NAMES)
    flags = (*HOSTED, "--max-critiques", 12, "--trials", 0)
    assert "Wrote 12 critiques" in mentee("learn", "in", *flags, *RAY).out
    mentee("learn", "in", *flags, "--task", "alone")
    with Memory(place()) as memory:
        assert memory.task().lessons() == memory.task("alone").lessons()


def test_an_address_where_nothing_listens_is_named(mentee, server):
    mentee("learn", write_csv("train.csv", numbered(9)), *HOSTED, "--max-critiques", 0)
    write_shards("in", numbered(4), NAMES)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"Cannot use Ray at {address}" in mentee(*PREDICT, "--ray", address, code=2).err
