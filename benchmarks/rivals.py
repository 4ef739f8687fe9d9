"""SetFit and DSPy beside `auto`, on the first draw of 16 lessons of each task in `draws.py`.

    python benchmarks/rivals.py                      print from the stored rows
    python benchmarks/rivals.py --run setfit:trec    measure, with the Python that `make rivals` installs

DSPy drives mentee's embedded default model, through a server on loopback.
"""

import argparse
import asyncio
import json
import os
import tempfile
from itertools import chain
from pathlib import Path
from statistics import fmean

from aiohttp import web
from draws import Bench
from outcomes import DATA, HERE, RESULTS
from pools import TASKS

from mentee import Example
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.backend import Backend, Prompt
from mentee.models.local.specs import open_backend
from mentee.progress import Progress
from mentee.util.statistics import mean_interval

SYSTEMS, LESSONS = ["setfit", "knn_few_shot", "bootstrap_few_shot"], 16
PATH = RESULTS / "rivals.jsonl"
_MAX_REPLY_TOKENS = 48


async def chat(backend: Backend, request: web.Request) -> web.Response:
    messages = (await request.json())["messages"]
    frames = await backend.frames([message["role"] for message in messages])
    texts = [await backend.tokenize(message["content"]) for message in messages]
    prompt = Prompt((*chain.from_iterable(map(tuple.__add__, frames, texts)), *frames[-1]))
    async with backend.reserve(len(prompt.tokens) + _MAX_REPLY_TOKENS):
        written = await backend.write(prompt, (), _MAX_REPLY_TOKENS, [])
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": written.text}}
    return web.json_response({"id": "1", "object": "chat.completion", "model": "m", "choices": [choice]})


async def with_rival(
    python: str, system: str, train: list[Example], texts: list[str], instruction: str
) -> list[str | None]:
    backend = open_backend(*DEFAULT_MODEL.split(":"), Progress())
    if system != "setfit":
        await backend.start()

    async def complete(request: web.Request) -> web.Response:
        return await chat(backend, request)

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with tempfile.TemporaryDirectory() as scratch:
        job = {
            "train": [[row.input, row.label] for row in train],
            "texts": texts,
            "instruction": instruction,
            "url": f"http://127.0.0.1:{runner.addresses[0][1]}/v1",
        }
        Path(scratch, "job.json").write_text(json.dumps(job))
        try:
            rival = await asyncio.create_subprocess_exec(python, HERE / "rival.py", system, cwd=scratch)
            assert await rival.wait() == 0, system
        finally:
            await runner.cleanup()
            await backend.close()
        return json.loads(Path(scratch, "result.json").read_text())


def run(system: str, task: str, python: str, data: Path, rows: int | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench.of(task, data, Path(scratch))
    lessons, scored = next(bench.draws(LESSONS))
    scored = scored[:rows]
    train, test = ([bench.pool.examples[at] for at in positions] for positions in (lessons, scored))
    said = asyncio.run(with_rival(python, system, train, [row.input for row in test], TASKS[task][1]))
    ours = bench.is_right(bench.answers(lessons, scored)[0]["auto"], scored)
    theirs = [int(label == row.label) for label, row in zip(said, test, strict=True)]
    record = {"system": system, "task": task, "right": theirs, "auto": list(map(int, ours))}
    with PATH.open("a", encoding="utf-8") as stream:
        stream.write(json.dumps(record) + "\n")


def stored() -> dict[tuple[str, str], dict]:
    lines = PATH.read_text(encoding="utf-8").splitlines() if PATH.exists() else []
    return {(record["system"], record["task"]): record for record in map(json.loads, lines)}


def print_table() -> None:
    print("| System | Task | Rows | Its accuracy | That of `auto` | Lead of `auto`, paired |")
    for (system, task), record in sorted(stored().items()):
        leads = [100 * (ours - theirs) for ours, theirs in zip(record["auto"], record["right"], strict=True)]
        cells = [f"{100 * fmean(record[side]):.1f}" for side in ("right", "auto")]
        cells.append("{:+.1f} [{:+.0f}, {:+.0f}]".format(fmean(leads), *mean_interval(leads)))
        print(f"| {system}", task, len(leads), *cells, "", sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    every = [f"{system}:{task}" for system in SYSTEMS for task in TASKS]
    parser.add_argument("--run", nargs="*", choices=every, metavar="SYSTEM:TASK", help="alone, it runs all")
    parser.add_argument("--python", type=os.path.abspath, default=".venv-rivals/bin/python")
    parser.add_argument("--rows", type=int, help="answer only the first rows")
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    for name in every if arguments.run == [] else arguments.run or ():
        system, task = name.split(":")
        if (system, task) not in stored():
            run(system, task, arguments.python, arguments.data, arguments.rows)
    print_table()


if __name__ == "__main__":
    main()
