"""How much disk and memory a model needs, and whether this machine has them."""

import shutil
from pathlib import Path

import psutil

from mentee.errors import ModelError
from mentee.messages import Fix, notify, option
from mentee.models.local.onnx.architecture import Architecture

_SMALLER = option("model", "local:smollm2-360m")
# Python, onnxruntime and the activations of one pass.
_RUNTIME_BYTES = 300_000_000
# The attention cache may grow to this share of the weights' size, to keep more than one window.
_CACHE_SHARE = 0.4
_MAX_CACHE_BYTES = 1_000_000_000
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def cache_capacity(shape: Architecture, window: int) -> int:
    """Return the number of tokens that the attention cache holds."""
    cache_bytes = min(int(_loaded_bytes(shape) * _CACHE_SHARE), _MAX_CACHE_BYTES)
    return max(window, cache_bytes // _bytes_per_token(shape))


def memory_needed(shape: Architecture, window: int) -> int:
    return _loaded_bytes(shape) + cache_capacity(shape, window) * _bytes_per_token(shape) + _RUNTIME_BYTES


def download_bytes(shape: Architecture) -> int:
    return (shape.layer_parameters + shape.embedding_parameters) * shape.bytes_per_weight


def converted_bytes(shape: Architecture) -> int:
    # Scales and rotation matrices add about a hundredth.
    return int(_loaded_bytes(shape) * 1.01) + 2 * shape.embedding_parameters


def check_disk(name: str, folder: Path, total: int) -> None:
    """Refuse if `folder` cannot grow to `total` bytes. What an interrupted run left there counts."""
    needed = total - sum(path.stat().st_size for path in folder.iterdir())
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise ModelError(
            f"{name} needs {gigabytes(needed)} of free disk in {folder}, which has {gigabytes(free)}.",
            Fix(
                "Free some space, set MENTEE_CACHE to another disk, or choose a smaller model, such as {}.",
                _SMALLER,
            ),
        )


def check_memory(name: str, needed: int) -> None:
    """Refuse a model that can never fit, and warn if other programs leave too little for it now."""
    memory = psutil.virtual_memory()
    total = min([memory.total, *_container_limits()])
    if total < needed:
        raise ModelError(
            f"{name} needs {gigabytes(needed)} of memory, and this machine has {gigabytes(total)}.",
            Fix("Choose a smaller model, such as {}, or a hosted one.", _SMALLER),
        )
    if memory.available < needed:
        notify(
            f"{name} needs up to {gigabytes(needed)} of memory, and {gigabytes(memory.available)} is free.",
            Fix("If it is slow, close other programs or choose a smaller model, such as {}.", _SMALLER),
        )


def gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB"


def _loaded_bytes(shape: Architecture) -> int:
    return shape.layer_parameters + shape.head_parameters


def _bytes_per_token(shape: Architecture) -> int:
    """A token keeps a key and a value in each layer, and two states, all in float32."""
    return 4 * 2 * (shape.layers * shape.kv_size + shape.hidden_size)


def _container_limits() -> list[int]:
    limits = [path.read_text(encoding="ascii").strip() for path in _CONTAINER_LIMITS if path.is_file()]
    return [int(limit) for limit in limits if limit.isdigit()]
