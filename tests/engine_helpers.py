import asyncio
import re

import numpy as np
import psutil

from mentee.models.hub import Repository
from mentee.models.local.engine.client import EngineClient
from mentee.models.local.engine.queries import Logits
from mentee.models.local.model import LocalModel
from mentee.models.local.onnx.backend import WORKER
from mentee.models.local.onnx.catalogue import KNOWN_MODELS
from mentee.models.local.onnx.decoder import EngineConfig
from mentee.models.local.onnx.weights import locate
from mentee.models.local.specs import open_backend
from mentee.progress import Progress


def published_files():
    """Return a folder with the smallest model as its makers publish it, which the engine does not keep."""
    small = KNOWN_MODELS["smollm2-135m"]

    async def download():
        repository = Repository(small.repository, Progress(False), small.revision, subfolder="published")
        async with repository.locked():
            for file in (*small.settings, *small.weights):
                await repository.download(file, small.weights.get(file))
        return repository.folder

    return asyncio.run(download())


def open_model(spec, window=None):
    kind, _, name = spec.partition(":")
    return LocalModel(spec, open_backend(kind, name, Progress(False), window))


def with_model(scenario, spec="local:smollm2-135m", window=None):
    async def run():
        model = open_model(spec, window)
        try:
            await model.start()
            return await scenario(model)
        finally:
            await model.close()

    return asyncio.run(run())


def engine_process():
    children = psutil.Process().children()
    running = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    (process,) = [child for child in running if re.search("models.local.*worker", child.cmdline()[-1])]
    return process


def engine_logits(name, tokens, candidates):
    """Return the candidates' logits after each token, from the model `onnx:NAME`."""

    async def run():
        model = locate(name, Progress(False))
        shape = await model.fetch(window=512)
        config = EngineConfig(model.folder, shape, probe_layers=(1,), capacity=512, threads=1)
        client = EngineClient(WORKER, config)
        try:
            return await client.ask([Logits(tokens[: i + 1], candidates) for i in range(len(tokens))])
        finally:
            await client.close()

    return np.array([outcome.answer for outcome in asyncio.run(run())])
