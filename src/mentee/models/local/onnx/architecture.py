"""The shape of a Llama-style model, read from the `config.json` that its makers publish."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mentee.errors import ModelError

MODEL_TYPES = ("llama", "granite", "smollm3")

_UNSUPPORTED_SETTINGS = (
    "attention_bias",
    "mlp_bias",
    "quantization_config",
    "rope_scaling",
    "sliding_window",
)


@dataclass(frozen=True)
class Architecture:
    layers: int
    hidden_size: int
    intermediate_size: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary_size: int
    max_positions: int
    norm_epsilon: float
    rope_theta: float
    rope_layers: tuple[bool, ...]
    """Whether each layer has rotary position embeddings."""
    has_tied_embeddings: bool
    attention_multiplier: float
    embedding_multiplier: float
    residual_multiplier: float
    logits_divisor: float
    bytes_per_weight: int
    """The size of a weight as it is published."""

    @property
    def query_size(self) -> int:
        return self.heads * self.head_size

    @property
    def kv_size(self) -> int:
        return self.kv_heads * self.head_size

    @property
    def layer_parameters(self) -> int:
        """The number of weights in the matrices of all the layers."""
        attention = 2 * (self.query_size + self.kv_size)
        return self.layers * self.hidden_size * (attention + 3 * self.intermediate_size)

    @property
    def head_parameters(self) -> int:
        return self.vocabulary_size * self.hidden_size

    @property
    def embedding_parameters(self) -> int:
        """The number of weights in the input and output embeddings together."""
        return self.head_parameters if self.has_tied_embeddings else 2 * self.head_parameters


def read_architecture(folder: Path, name: str) -> Architecture:
    """Read the folder's `config.json`, and refuse a model that the engine would compute wrongly."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        _check_supported(config, name)
        return _architecture(config)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"Cannot read the config.json of {name} ({error!r}).",
            "Check that it is a model in the format of Transformers.",
        ) from error


def _check_supported(config: dict[str, Any], name: str) -> None:
    unsupported = [setting for setting in _UNSUPPORTED_SETTINGS if config.get(setting)]
    if _rope_settings(config).get("rope_type", "default") != "default":
        unsupported.append("rope_parameters")
    if config.get("hidden_act", "silu") != "silu":
        unsupported.append("hidden_act")
    if config.get("model_type") not in MODEL_TYPES:
        cause = f"its type is {config.get('model_type')}, and not one of {', '.join(MODEL_TYPES)}"
    elif unsupported:
        cause = f"it sets {', '.join(unsupported)}"
    else:
        return
    raise ModelError(
        f"{name} cannot run on onnxruntime here: {cause}.",
        "Write hf: in place of onnx: to run it on Transformers, or name a GGUF file of it with local:.",
    )


def _rope_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return the rotary settings, which Transformers 5 keeps in a table of their own."""
    return config.get("rope_parameters") or config


def _architecture(config: dict[str, Any]) -> Architecture:
    layers = config["num_hidden_layers"]
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    return Architecture(
        layers=layers,
        hidden_size=config["hidden_size"],
        intermediate_size=config["intermediate_size"],
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_size=head_size,
        vocabulary_size=config["vocab_size"],
        max_positions=config["max_position_embeddings"],
        norm_epsilon=config["rms_norm_eps"],
        rope_theta=_rope_settings(config).get("rope_theta", 10_000.0),
        rope_layers=tuple(map(bool, config.get("no_rope_layers") or [True] * layers)),
        has_tied_embeddings=config.get("tie_word_embeddings", config["model_type"] == "smollm3"),
        attention_multiplier=config.get("attention_multiplier", head_size**-0.5),
        embedding_multiplier=config.get("embedding_multiplier", 1.0),
        residual_multiplier=config.get("residual_multiplier", 1.0),
        logits_divisor=config.get("logits_scaling", 1.0),
        bytes_per_weight=4 if "float32" in (config.get("dtype"), config.get("torch_dtype")) else 2,
    )
