"""Converts a model's safetensors files for the engine, with a few tensors in memory at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import cast

import ml_dtypes  # noqa: F401  Importing it teaches NumPy bfloat16.
import numpy as np
import onnx
from onnx.external_data_helper import set_external_data
from safetensors import SafetensorError, safe_open

from mentee.errors import ModelError
from mentee.models.local.onnx import files, graphs
from mentee.models.local.onnx.architecture import Architecture
from mentee.util.disk import whole_file

_INPUT_EMBEDDINGS = "model.embed_tokens.weight"


class Checkpoint:
    """The tensors of one or more safetensors files."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._folder = paths[0].parent
        self._paths: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in paths:
            try:
                with safe_open(path, "numpy") as tensors:
                    for name in tensors.keys():  # noqa: SIM118  It is no dict.
                        self._paths[name] = path
                        self.shapes[name] = tuple(tensors.get_slice(name).get_shape())
            except (SafetensorError, FileNotFoundError) as error:
                raise ModelError(
                    f"Cannot read {path} ({error}).", "Delete it and download it again."
                ) from error

    def read(self, name: str) -> graphs.Weights:
        if name not in self._paths:
            raise ModelError(
                f"The weights in {self._folder} lack {name}.", "Check that they are a whole model."
            )
        # The file is mapped only for as long as one tensor takes, so its pages do not pile up in memory.
        with safe_open(self._paths[name], "numpy") as tensors:
            return cast(graphs.Weights, tensors.get_tensor(name))


def conversion_steps(shape: Architecture, checkpoint: Checkpoint, target: Path) -> list[Callable[[], None]]:
    """Return a function for each file that `target` still lacks, so that a conversion can be resumed."""
    read = checkpoint.read
    output_embeddings = _INPUT_EMBEDDINGS if shape.has_tied_embeddings else "lm_head.weight"
    models: dict[str, Callable[[], onnx.ModelProto]] = {
        files.ATTENTION: partial(graphs.attention, shape),
        files.HEAD: lambda: graphs.head(shape, read(output_embeddings)),
    }
    for layer in range(shape.layers):
        models[files.before_attention(layer)] = partial(graphs.before_attention, shape, layer, read)
        models[files.after_attention(layer)] = partial(graphs.after_attention, shape, layer, read)
    tables = {files.FINAL_NORM: "model.norm.weight", files.INPUT_EMBEDDINGS: _INPUT_EMBEDDINGS}
    if not shape.has_tied_embeddings:
        tables[files.OUTPUT_EMBEDDINGS] = output_embeddings

    def write_model(file: str) -> None:
        _save(models[file](), target / file)

    def write_table(file: str) -> None:
        with whole_file(target / file) as part, part.open("wb") as stream:
            np.save(stream, read(tables[file]).astype(np.float16))

    writers = dict.fromkeys(models, write_model) | dict.fromkeys(tables, write_table)
    return [partial(write, file) for file, write in writers.items() if not (target / file).exists()]


def _save(model: onnx.ModelProto, path: Path) -> None:
    """Keep the matrices in a file of their own. Loaded from inside the graph, they take 60% more memory."""
    data = path.with_suffix(".data")
    with whole_file(data) as part, part.open("wb") as stream:
        for tensor in model.graph.initializer:
            if tensor.data_type == onnx.TensorProto.INT8:
                set_external_data(tensor, data.name, offset=stream.tell(), length=math.prod(tensor.dims))
                stream.write(tensor.raw_data)
                tensor.ClearField("raw_data")
    with whole_file(path) as part:
        part.write_bytes(model.SerializeToString())
