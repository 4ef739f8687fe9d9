"""`mentee serve` under a steady load, for five minutes. Run it on a quiet machine.

100 distinct EP_CRIT predictions a second arrive at a fixed rate, with real embeddings, and a correction each
second. The model is a loopback server that takes 200 ms. Delay counts from when a request was due.
"""

import argparse
import asyncio
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from loopback_model import LABELS
from speed import report, sentence, serving, write_workload

RATE, LATENCY, WARM_UP = 100, 0.2, 10
chance = random.Random(1)


async def load(url: str, seconds: int) -> None:
    delays: list[float] = []
    memory: list[float] = []
    errors = 0

    async def send(route: str, body: dict, due: float | None) -> None:
        nonlocal errors
        async with session.post(f"/v1/tasks/default/{route}", json=body) as response:
            errors += (
                response.status != 200 or (await response.json()).get("status", "answered") != "answered"
            )
        if due:
            delays.append((time.perf_counter() - due - LATENCY) * 1000)

    async def weigh() -> None:
        async with session.get("/metrics") as response:
            memory.append(
                float(re.search(r"^process_resident_memory_bytes (\S+)", await response.text(), re.M)[1])
            )

    async with (
        aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session,
        asyncio.TaskGroup() as group,
    ):
        await send("predict", {"input": "Load the embedder."}, None)
        began = time.perf_counter()
        for number in range((WARM_UP + seconds) * RATE):
            await asyncio.sleep((due := began + number / RATE) - time.perf_counter())
            is_counted = number >= WARM_UP * RATE
            group.create_task(
                send("predict", {"input": f"{sentence(chance)} {number}"}, due if is_counted else None)
            )
            if number % RATE == 0:
                group.create_task(
                    send("correct", {"input": sentence(chance), "label": chance.choice(LABELS)}, None)
                )
            if is_counted and number % (10 * RATE) == 0:
                group.create_task(weigh())
    report("added delay at the median, ms", statistics.median(delays), high=30)
    report("added delay at p99, ms", statistics.quantiles(delays, n=100)[-1], high=120)
    report("errors", errors, high=0)
    report("memory at the end, MB", memory[-1] / 1e6)
    report("memory at the end, times that after a fifth", memory[-1] / memory[len(memory) // 5], high=1.1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    command = [sys.executable, "-m", "mentee", "serve", "--port", "0", "--model", "openai:m"]
    command += ["--strategy", "EP_CRIT", "--concurrency", "128"]
    with tempfile.TemporaryDirectory() as scratch, serving(latency=LATENCY) as (environment, _):
        write_workload(Path(scratch))
        with subprocess.Popen(
            command, cwd=scratch, env=environment, stderr=subprocess.PIPE, text=True
        ) as server:
            try:
                asyncio.run(
                    load(
                        re.search(r"http://[\d.:]+", server.stderr.readline())[0], parser.parse_args().seconds
                    )
                )
            finally:
                server.terminate()
                server.communicate()
