"""Turns SmolLM2-style safetensors weights into a quantised GGUF file, one tensor in memory at a time."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from mentee.errors import ModelError
from mentee.models.local.onnx.convert import Checkpoint

SETTINGS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
WEIGHTS_FILE = "model.safetensors"
QUANTISATIONS = ("Q4_0", "Q8_0")

_Type = gguf.GGMLQuantizationType


def check_convertible(folder: Path, name: str) -> None:
    config, tokenizer, tokenizer_config = _settings(folder)
    steps = [step.get("type") for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])]
    is_plain_llama = config.get("model_type") == "llama" and not config.get("rope_scaling")
    if not (is_plain_llama and steps == ["Digits", "ByteLevel"] and "chat_template" in tokenizer_config):
        raise ModelError(
            f"{name} has no GGUF file, and only SmolLM2 chat models can be converted here.",
            f"Name a GGUF repository or file instead, or try onnx:{name}",
        )


def convert(folder: Path, target: Path, quantisation: str) -> Iterator[int]:
    """Write `target`, yielding the number of source bytes done after each tensor."""
    config, tokenizer, tokenizer_config = _settings(folder)
    checkpoint = Checkpoint([folder / WEIGHTS_FILE])
    shapes = checkpoint.shapes
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, "llama")
    _describe_model(writer, config, quantisation)
    _describe_tokenizer(writer, config, tokenizer, tokenizer_config)
    for name, shape in shapes.items():
        kind = _stored_type(name, shape, quantisation)
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
        stored_name = names.get_name(name, try_suffixes=(".weight",)) or name
        writer.add_tensor_info(stored_name, shape, np.dtype(np.float32), size, raw_dtype=kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, shape in shapes.items():
            source = checkpoint.read(name)
            values = _in_llama_cpp_order(name, source.astype(np.float32), config)
            writer.write_tensor_data(gguf.quantize(values, _stored_type(name, shape, quantisation)))
            yield source.nbytes
    finally:
        writer.close()


def _settings(folder: Path) -> list[dict[str, Any]]:
    return [json.loads((folder / name).read_bytes()) for name in SETTINGS_FILES]


def _stored_type(name: str, shape: tuple[int, ...], quantisation: str) -> _Type:
    if len(shape) == 1:
        return _Type.F32
    # Label probabilities are read straight off these two, so they keep more bits.
    if name in ("model.embed_tokens.weight", "lm_head.weight"):
        return _Type.Q8_0
    return gguf.GGMLQuantizationType[quantisation]


def _in_llama_cpp_order(
    name: str, values: NDArray[np.float32], config: dict[str, Any]
) -> NDArray[np.float32]:
    """Interleave the halves of each rotary pair, which Transformers keeps apart."""
    if name.endswith("q_proj.weight"):
        heads = config["num_attention_heads"]
    elif name.endswith("k_proj.weight"):
        heads = config["num_key_value_heads"]
    else:
        return values
    return values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any], quantisation: str) -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any], settings: dict[str, Any]
) -> None:
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary = tokenizer["model"]["vocab"] | added
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in added else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])
