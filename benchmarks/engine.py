"""Compares the onnxruntime engine with llama.cpp's wheel, on the same model and in one run.

    python benchmarks/engine.py [--model smollm2-1.7b] [--rounds 2] [--json FILE]

The first run downloads and converts the model for both. Each rate is the best of the rounds.
"""

import argparse
import asyncio
import json
import platform
import random
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Awaitable
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper, numpy_helper

from mentee.models.cores import threads
from mentee.models.local.backend import Backend, Prompt
from mentee.models.local.onnx.architecture import Architecture
from mentee.models.local.onnx.catalogue import KNOWN_MODELS
from mentee.models.local.onnx.decoder import open_session
from mentee.models.local.onnx.weights import locate
from mentee.models.local.specs import DEFAULT_WINDOW, open_backend
from mentee.progress import Progress

PROMPT_TOKENS = 512
WRITTEN_TOKENS = 16
READING = "reading, tokens a second"
WRITING = "writing, tokens a second"
SENTENCE = "The parcel left our warehouse on Monday, but the customer says that it has still not arrived. "


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def reading_rate(backend: Backend, seed: int) -> float:
    """Time a prompt whose first token differs from the others', so that none of it is cached."""
    words = await backend.tokenize(SENTENCE)
    tokens = (1000 + seed, *random.Random(seed).choices(words, k=PROMPT_TOKENS - 1))
    prompt = Prompt(tokens)
    seconds = await timed(backend.write(prompt, (), 1, []))
    assert prompt.cached_tokens == 0
    return PROMPT_TOKENS / seconds


async def writing_rate(backend: Backend, requests: int, seed: int) -> float:
    """Time several requests that write a story, which repeats too little for drafts to help."""
    years = [1900 + 10 * seed + i for i in range(requests)]
    prompts = [Prompt(await backend.tokenize(f"Once upon a time, in {year}, there was")) for year in years]
    await asyncio.gather(*(backend.write(prompt, (), 1, []) for prompt in prompts))
    writing = asyncio.gather(*(backend.write(prompt, (), WRITTEN_TOKENS + 1, []) for prompt in prompts))
    seconds = await timed(writing)
    assert all(written.is_cut_off for written in writing.result())
    return requests * WRITTEN_TOKENS / seconds


def peak_bytes(process: psutil.Process) -> int:
    """Return the most memory that the process has held, or what it holds now where that is not known."""
    status = Path(f"/proc/{process.pid}/status")
    if not status.exists():
        return process.memory_info().rss
    (line,) = [line for line in status.read_text().splitlines() if line.startswith("VmHWM")]
    return int(line.split()[1]) * 1024


async def load(backend: Backend) -> tuple[float, psutil.Process]:
    """Start a backend, and return the seconds to its first token and its process."""
    if not backend.is_downloaded:
        await backend.start()
        await backend.close()
    others = psutil.Process().children()
    began = time.perf_counter()
    await backend.start()
    await backend.write(Prompt(await backend.tokenize("Hello")), (), 1, [])
    (process,) = [child for child in psutil.Process().children() if child not in others]
    return time.perf_counter() - began, process


def bare_products(sizes: list[tuple[int, int]]) -> onnx.ModelProto:
    """Build a graph of nothing but int8 matrix products of these (inputs, outputs) sizes."""
    rng = np.random.default_rng(0)
    constants = [
        numpy_helper.from_array(np.array(0.01, np.float32), "scale"),
        numpy_helper.from_array(np.array(128, np.uint8), "zero"),
    ]
    nodes, inputs, outputs = [], [], []
    for i, size in enumerate(sizes):
        constants.append(numpy_helper.from_array(rng.integers(-64, 64, size, np.int8), f"w{i}"))
        inputs.append(helper.make_tensor_value_info(f"x{i}", TensorProto.UINT8, [PROMPT_TOKENS, size[0]]))
        outputs.append(helper.make_tensor_value_info(f"y{i}", TensorProto.FLOAT, None))
        arguments = [f"x{i}", f"w{i}", "scale", "scale", "zero"]
        nodes.append(helper.make_node("MatMulIntegerToFloat", arguments, [f"y{i}"], domain="com.microsoft"))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "products", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def bare_rate(shape: Architecture) -> float:
    """Return the tokens a second that the engine would read if its matrix products were all of its work."""
    hidden, inner = shape.hidden_size, shape.intermediate_size
    attention = [(hidden, shape.query_size), *[(hidden, shape.kv_size)] * 2, (shape.query_size, hidden)]
    sizes = [*attention, (hidden, inner), (hidden, inner), (inner, hidden)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "products.onnx"
        onnx.save(bare_products(sizes), path)
        session = open_session(path, threads())
    feed = {f"x{i}": np.full((PROMPT_TOKENS, size[0]), 130, np.uint8) for i, size in enumerate(sizes)}
    seconds = min(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=8))
    return PROMPT_TOKENS / (seconds * shape.layers)


async def compare(short_name: str, rounds: int) -> dict[str, object]:
    repository = KNOWN_MODELS[short_name].repository
    wheel = open_backend("local", repository, Progress())
    engine = open_backend("local", short_name, Progress())
    figures: dict[Backend, dict[str, float]] = {wheel: defaultdict(float), engine: defaultdict(float)}
    processes = {}
    bare = 0.0
    try:
        for backend, found in figures.items():
            found["seconds to the first token"], processes[backend] = await load(backend)
        shape = await locate(repository, Progress()).fetch(DEFAULT_WINDOW)
        # They take turns, since a machine's speed drifts.
        for seed in range(rounds):
            for backend, found in figures.items():
                found[READING] = max(found[READING], await reading_rate(backend, seed))
                found[WRITING] = max(found[WRITING], await writing_rate(backend, 1, seed))
            bare = max(bare, bare_rate(shape))
        together = await writing_rate(engine, engine.concurrency, rounds)
        figures[engine][f"writing, {engine.concurrency} requests at once"] = together
        for backend, found in figures.items():
            found["peak memory, GB"] = peak_bytes(processes[backend]) / 1e9
    finally:
        await wheel.close()
        await engine.close()
    return {
        "model": repository,
        "machine": f"{platform.machine()}, {threads()} threads",
        "llama.cpp, Q4_0": figures[wheel],
        "onnxruntime, rotated int8": figures[engine],
        "bare matrix products, tokens a second": bare,
        "reading, as a ratio to llama.cpp": figures[engine][READING] / figures[wheel][READING],
        "reading, as a share of the bare matrix products' rate": figures[engine][READING] / bare,
    }


def show(results: dict[str, object], indent: str = "") -> None:
    for name, value in results.items():
        if isinstance(value, dict):
            print(f"{indent}{name}")
            show(value, indent + "  ")
        elif isinstance(value, float):
            print(f"{indent}{name}: {value:.2f}")
        else:
            print(f"{indent}{name}: {value}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    # Only these can be converted for llama.cpp as well.
    models = [name for name in KNOWN_MODELS if name.startswith("smollm2")]
    parser.add_argument("--model", choices=models, default="smollm2-1.7b")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    results = asyncio.run(compare(arguments.model, arguments.rounds))
    show(results)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
