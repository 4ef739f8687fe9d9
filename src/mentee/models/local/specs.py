"""From the spec of an embedded model to the backend that runs it. Nothing is downloaded or started yet."""

from mentee.errors import InputError
from mentee.models.local.backend import Backend
from mentee.models.local.hf.backend import TransformersBackend
from mentee.models.local.llama import weights as gguf_weights
from mentee.models.local.llama.backend import LlamaBackend
from mentee.models.local.onnx import weights as onnx_weights
from mentee.models.local.onnx.backend import OnnxBackend
from mentee.models.local.onnx.catalogue import KNOWN_MODELS
from mentee.progress import Progress

LOCAL_KINDS = ("local", "onnx", "hf")
# The attention cache of the default model takes 0.7 GB at this size.
DEFAULT_WINDOW = 4096


def open_backend(kind: str, name: str, progress: Progress, window: int | None = None) -> Backend:
    """Choose the backend for the spec `KIND:NAME`."""
    window = window or DEFAULT_WINDOW
    if kind == "onnx":
        return OnnxBackend(onnx_weights.locate(name, progress), window)
    if kind == "hf":
        return TransformersBackend(name, progress, window)
    short_name = name.lower()
    if short_name in KNOWN_MODELS:
        model = onnx_weights.HubModel(f"local:{short_name}", KNOWN_MODELS[short_name].repository, progress)
        return OnnxBackend(model, window)
    weights = gguf_weights.locate(name, progress)
    if weights is None:
        raise InputError(
            f"Cannot read 'local:{name}'.",
            "Use local, local:PATH.gguf, local:OWNER/REPO[:QUANT], or local:NAME with one of: "
            f"{', '.join(KNOWN_MODELS)}.",
        )
    return LlamaBackend(weights, window)
