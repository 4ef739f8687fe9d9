"""SetFit and DSPy beside mentee, on the suite's text tasks. Use a quiet machine, and `make rivals`.

    python benchmarks/rivals.py                                   print from the stored rows
    python benchmarks/rivals.py --python PYTHON --run setfit:trec measure, with the rivals' own Python

DSPy drives mentee's embedded default model, through a server on loopback.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from itertools import chain
from pathlib import Path

from accuracy import TEXT_TASKS, read_split
from aiohttp import web
from outcomes import DATA, HERE, RESULTS, WORK

from mentee import Example, Learner
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.backend import Backend, Prompt
from mentee.models.local.specs import open_backend
from mentee.progress import Progress
from mentee.util.statistics import wilson_interval

SYSTEMS = ["mentee", "setfit", "knn_few_shot", "bootstrap_few_shot"]
PATH = RESULTS / "rivals.jsonl"
_MAX_REPLY_TOKENS = 48


def with_mentee(task: str, train: list[Example], texts: list[str], instruction: str) -> dict:
    """It learns afresh into the memory of `accuracy.py`, which then need not learn again."""
    with Learner(WORK / f"{task}.mentee", task="defaults") as learner:
        if learner.task.exists():
            learner.task.forget_all()
        began = time.perf_counter()
        learner.learn(train, instruction=instruction)
        learned = time.perf_counter()
        labels = [answer.label for answer in learner.predict_many(texts)]
        return {"labels": labels, "learning": learned - began, "answering": time.perf_counter() - learned}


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
) -> dict:
    backend = open_backend(*DEFAULT_MODEL.split(":"), Progress())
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
    train, test = (read_split(data, task, split) for split in ("train", "test"))
    test = test[:rows]
    work = (train, [row.input for row in test], TEXT_TASKS[task])
    result = (
        with_mentee(task, *work) if system == "mentee" else asyncio.run(with_rival(python, system, *work))
    )
    record = {"system": system, "task": task, "truths": [row.label for row in test]} | result
    with PATH.open("a", encoding="utf-8") as stream:
        stream.write(json.dumps(record) + "\n")


def stored() -> dict[tuple[str, str], dict]:
    lines = PATH.read_text(encoding="utf-8").splitlines() if PATH.exists() else []
    return {(record["system"], record["task"]): record for record in map(json.loads, lines)}


def count_right(record: dict, size: int) -> int:
    return sum(
        truth == label for truth, label in zip(record["truths"][:size], record["labels"], strict=False)
    )


def print_table() -> None:
    print("| Task | System | Rows | Accuracy, % | mentee on them | Learning, s | Rows a second | No answer |")
    records = stored()
    for (system, task), record in sorted(records.items(), key=lambda item: item[0][1]):
        size = len(record["truths"])
        right = count_right(record, size)
        low, high = wilson_interval(right, size)
        cells = [
            f"{100 * right / size:.0f} [{100 * low:.0f}, {100 * high:.0f}]",
            f"{100 * count_right(records['mentee', task], size) / size:.0f}",
            f"{record['learning']:.0f}",
            f"{size / record['answering']:.2g}",
            record["labels"].count(None),
        ]
        print(f"| {task}", system, size, *cells, "", sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    every = [f"{system}:{task}" for system in SYSTEMS for task in TEXT_TASKS]
    parser.add_argument("--run", nargs="*", choices=every, metavar="SYSTEM:TASK", help="alone, it runs all")
    parser.add_argument("--python", type=os.path.abspath, default=".venv-rivals/bin/python")
    parser.add_argument("--rows", type=int, help="answer only the first test rows")
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    for name in every if arguments.run == [] else arguments.run or ():
        system, task = name.split(":")
        if (system, task) not in stored():
            run(system, task, arguments.python, arguments.data, arguments.rows)
    print_table()


if __name__ == "__main__":
    main()
