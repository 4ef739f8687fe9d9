"""The backend that runs a converted model on onnxruntime."""

import asyncio

from mentee.models.cores import threads
from mentee.models.local.engine.backend import EngineBackend
from mentee.models.local.engine.client import EngineClient
from mentee.models.local.engine.tokenizer import ChatTokenizer
from mentee.models.local.onnx import files, resources
from mentee.models.local.onnx.catalogue import default_probe_layers
from mentee.models.local.onnx.decoder import EngineConfig
from mentee.models.local.onnx.weights import FolderModel, HubModel

WORKER = "mentee.models.local.onnx.worker"


class OnnxBackend(EngineBackend):
    state_bands = 1

    def __init__(self, model: HubModel | FolderModel, window: int) -> None:
        super().__init__(window)
        self.spec = model.spec
        self.identity = f"onnx-{files.FORMAT}:{model.identity}"
        layers = ",".join(map(str, model.known.probe_layers)) if model.known else "default"
        self.state_identity = f"{self.identity} layers {layers} window {window}"
        self._model = model

    @property
    def is_downloaded(self) -> bool:
        return self._model.is_downloaded

    async def start(self) -> None:
        await self.close()
        model = self._model
        shape = await model.fetch(self.window)
        system_suffix = model.known.system_suffix if model.known else ""
        probe_layers = model.known.probe_layers if model.known else default_probe_layers(shape.layers)
        tokenizer = await asyncio.to_thread(ChatTokenizer, model.settings_folder, model.name, system_suffix)
        self.window = min(self.window, shape.max_positions)
        capacity = resources.cache_capacity(shape, self.window)
        config = EngineConfig(model.folder, shape, probe_layers, capacity, threads())
        repair = f"If its files are damaged, delete {model.folder} to have them made again."
        self._client = EngineClient(WORKER, config, repair)
        await self._begin(tokenizer, capacity)
