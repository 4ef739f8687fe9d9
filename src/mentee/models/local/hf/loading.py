"""Chooses a device for a model and loads it there, with no code and no pickle from the model's folder."""

import inspect
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch
import transformers

from mentee.errors import InputError, MenteeError, ModelError
from mentee.models.local.engine.machine import gigabytes
from mentee.models.local.engine.published import INDEX, WEIGHTS_FILE
from mentee.models.local.hf.setup import BANDS, Plan, Setup

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|^MemoryError")
_MAKE_ROOM = "Close other programs that use it, or choose a smaller model or `window`."
# None overrules config.json, which could name a kernel to download.
_OWN_CODE = {"trust_remote_code": False, "attn_implementation": None, "experts_implementation": None}


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn whatever PyTorch and Transformers raise into an error with a next step."""
    try:
        yield
    except MenteeError:
        raise
    except Exception as error:  # noqa: BLE001
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:300]
        if _OUT_OF_MEMORY.search(cause):
            raise ModelError(f"The device ran out of memory for {name}.", _MAKE_ROOM) from None
        raise ModelError(
            f"Transformers cannot run {name} ({cause}).",
            "Check that its files are whole, upgrade transformers, or choose another model.",
        ) from None


def read_config(setup: Setup) -> Any:
    stated = json.loads((setup.folder / "config.json").read_bytes())
    if stated.get("model_type") not in transformers.CONFIG_MAPPING:
        raise ModelError(
            f"Transformers does not know the type '{stated.get('model_type')}' of {setup.name}, "
            "and mentee never runs a model's own code.",
            "Upgrade transformers, or choose another model.",
        )
    if stated.get("quantization_config"):
        raise ModelError(
            f"The weights of {setup.name} are quantised.",
            "Name the original model, or a GGUF file of it with local:.",
        )
    config = transformers.AutoConfig.from_pretrained(setup.folder, trust_remote_code=False)
    config.transformers_weights = None  # It could name a pickle.
    return config


def attention_kinds(config: Any) -> set[str]:
    """Return the kinds of layer that the model has, by the names that Transformers gives them."""
    text = config.get_text_config()
    only = "sliding_attention" if getattr(text, "sliding_window", None) else "full_attention"
    return set(getattr(text, "layer_types", None) or [only])


def make_plan(setup: Setup, config: Any) -> Plan:
    """Fit the model and its cache to a device, or refuse it. This needs no weights."""
    device, free = _choose_device()
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, **_OWN_CODE)
    if not {"cache", "logits_to_keep"} <= inspect.signature(model.forward).parameters.keys():
        raise ModelError(f"{setup.name} keeps no cache that mentee can use.", "Choose another model.")
    text, size = config.get_text_config(), _number_type(device).itemsize
    window = min(setup.window, getattr(text, "max_position_embeddings", None) or setup.window)
    rope = getattr(text, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # Past this length, every cached key would have to change.
        window = min(window, rope["original_max_position_embeddings"])
    heads = getattr(text, "num_attention_heads", 1)
    head_size = getattr(text, "head_dim", None) or text.hidden_size // heads
    keys = text.num_hidden_layers * (getattr(text, "num_key_value_heads", None) or heads) * head_size
    weights, token = size * model.num_parameters(), 2 * size * keys + 4 * len(BANDS) * text.hidden_size
    needed = weights + window * token
    if device != "cpu" and needed > free:
        raise ModelError(
            f"{setup.name} needs {gigabytes(needed)} on '{device}', where {gigabytes(free)} is free.",
            _MAKE_ROOM,
        )
    # More windows let more requests run together, which gains most on a large GPU.
    spare = min(max(free - needed, 0) // 4 // token, window * (7 if device.startswith("cuda") else 1))
    is_plain = attention_kinds(config) <= {"full_attention", "sliding_attention"}
    return Plan(device, window, window + spare, needed, is_plain and model.is_backend_compatible())


def load(setup: Setup, config: Any, device: str) -> Any:
    index = setup.folder / INDEX
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else ()
    if not all(map(WEIGHTS_FILE.fullmatch, shards)):
        raise ModelError(f"{index} names files other than its own safetensors.", "Choose another model.")
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        setup.folder,
        config=config,
        dtype=_number_type(device),
        use_safetensors=True,
        local_files_only=True,
        output_loading_info=True,
        **_OWN_CODE,
    )
    if missing := report["missing_keys"]:  # Transformers would fill them with random numbers.
        raise ModelError(
            f"The weights in {setup.folder} lack {min(missing)}.", "Check that they are a whole model."
        )
    return model.to(device)


def _choose_device() -> tuple[str, int]:
    """Return the device to run on, and the bytes that are free on it."""
    devices = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    devices += [*["mps"] * torch.backends.mps.is_available(), "cpu"]
    wanted = os.environ.get("MENTEE_DEVICE", "").strip().lower()
    device = next((one for one in devices if wanted in ("", one, one.partition(":")[0])), None)
    if device is None:
        raise InputError(
            f"MENTEE_DEVICE is '{wanted}', and PyTorch finds no such device.",
            f"Unset it, or choose from: {', '.join(devices)}.",
        )
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
        return device, torch.cuda.mem_get_info()[0]
    if device == "mps":
        return device, torch.mps.recommended_max_memory()
    return device, psutil.virtual_memory().available


def _number_type(device: str) -> Any:
    # Never float16, in which Gemma's states overflow.
    is_old_gpu = device.startswith("cuda") and not torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.float32 if device == "cpu" or is_old_gpu else torch.bfloat16
