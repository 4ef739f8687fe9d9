"""Turns SmolLM2-style safetensors weights into a quantised GGUF file, one tensor in memory at a time."""

import json
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from mentee.errors import ModelError

SETTINGS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
WEIGHTS_FILE = "model.safetensors"
QUANTISATIONS = ("Q4_0", "Q8_0")

_Type = gguf.GGMLQuantizationType


@dataclass(frozen=True)
class _Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int


def check_convertible(folder: Path, name: str) -> None:
    config, tokenizer, tokenizer_config = _settings(folder)
    steps = [step.get("type") for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])]
    is_plain_llama = config.get("model_type") == "llama" and not config.get("rope_scaling")
    if not (is_plain_llama and steps == ["Digits", "ByteLevel"] and "chat_template" in tokenizer_config):
        raise ModelError(
            f"{name} has no GGUF file, and only SmolLM2 chat models can be converted here. "
            f"Name a GGUF repository or file instead, or try onnx:{name}"
        )


def convert(folder: Path, target: Path, quantisation: str) -> Iterator[int]:
    """Write `target`, yielding the number of source bytes done after each tensor."""
    config, tokenizer, tokenizer_config = _settings(folder)
    tensors = _list_tensors(folder / WEIGHTS_FILE)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, "llama")
    _describe_model(writer, config, quantisation)
    _describe_tokenizer(writer, config, tokenizer, tokenizer_config)
    for tensor in tensors:
        kind = _stored_type(tensor, quantisation)
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        name = names.get_name(tensor.name, try_suffixes=(".weight",)) or tensor.name
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            values, size = _read(folder / WEIGHTS_FILE, tensor)
            values = _in_llama_cpp_order(tensor.name, values, config)
            writer.write_tensor_data(gguf.quantize(values, _stored_type(tensor, quantisation)))
            yield size
    finally:
        writer.close()


def _settings(folder: Path) -> list[dict[str, Any]]:
    return [json.loads((folder / name).read_bytes()) for name in SETTINGS_FILES]


def _list_tensors(path: Path) -> list[_Tensor]:
    # The safetensors package cannot hand bfloat16 to NumPy, and the layout is only a JSON header.
    with path.open("rb") as stream:
        (length,) = struct.unpack("<Q", stream.read(8))
        header = json.loads(stream.read(length))
    return [
        _Tensor(name, entry["dtype"], tuple(entry["shape"]), 8 + length + entry["data_offsets"][0])
        for name, entry in header.items()
        if name != "__metadata__"
    ]


def _read(path: Path, tensor: _Tensor) -> tuple[NDArray[np.float32], int]:
    dtype = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}[tensor.dtype]
    raw = np.fromfile(path, dtype, math.prod(tensor.shape), offset=tensor.offset).reshape(tensor.shape)
    if tensor.dtype == "BF16":
        return np.left_shift(raw, 16, dtype=np.uint32).view(np.float32), raw.nbytes
    return raw.astype(np.float32), raw.nbytes


def _stored_type(tensor: _Tensor, quantisation: str) -> _Type:
    if len(tensor.shape) == 1:
        return _Type.F32
    # Label probabilities are read straight off these two, so they keep more bits.
    if tensor.name in ("model.embed_tokens.weight", "lm_head.weight"):
        return _Type.Q8_0
    return gguf.GGMLQuantizationType[quantisation]


def _in_llama_cpp_order(
    name: str, values: NDArray[np.float32], config: dict[str, Any]
) -> NDArray[np.float32]:
    """Transformers keeps the two halves of each rotary pair apart; llama.cpp interleaves them."""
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
