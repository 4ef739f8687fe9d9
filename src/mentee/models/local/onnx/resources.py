"""How much disk and memory a model needs on onnxruntime."""

from mentee.models.local.onnx.architecture import Architecture

# Python, onnxruntime and the activations of one pass.
_RUNTIME_BYTES = 300_000_000
# The attention cache may grow to this share of the weights' size, to keep more than one window.
_CACHE_SHARE = 0.4
_MAX_CACHE_BYTES = 1_000_000_000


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


def _loaded_bytes(shape: Architecture) -> int:
    return shape.layer_parameters + shape.head_parameters


def _bytes_per_token(shape: Architecture) -> int:
    """A token keeps a key and a value in each layer, and two states, all in float32."""
    return 4 * 2 * (shape.layers * shape.kv_size + shape.hidden_size)
