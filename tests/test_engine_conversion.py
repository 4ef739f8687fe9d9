"""Fetching and converting models for the engine, on tiny ones with random weights."""

import asyncio
import hashlib
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import psutil
import pytest
from aiohttp import web
from engine_helpers import engine_logits, open_model, published_files
from reference_model import ReferenceModel
from safetensors.numpy import save_file
from stand_in import StandIn

from mentee import InputError, ModelError, StoreError
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.engine.tokenizer import ChatTokenizer
from mentee.models.local.onnx import graphs
from mentee.models.local.onnx.weights import locate
from mentee.models.registry import Resolver
from mentee.progress import Progress

CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 3,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 100,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1000.0,
    "tie_word_embeddings": True,
}
MATRICES = {
    "self_attn.q_proj": (128, 128),
    "self_attn.k_proj": (64, 128),
    "self_attn.v_proj": (64, 128),
    "self_attn.o_proj": (128, 128),
    "mlp.gate_proj": (192, 128),
    "mlp.up_proj": (192, 128),
    "mlp.down_proj": (128, 192),
}
GRANITE = {
    "model_type": "granite",
    "attention_multiplier": 0.05,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "logits_scaling": 8.0,
}


@pytest.fixture(scope="module")
def tokenizer_files():
    return [published_files() / name for name in ("tokenizer.json", "tokenizer_config.json")]


@pytest.fixture
def publish(tokenizer_files, monkeypatch):
    """Writes a model into the folder `tiny`. The cache starts empty."""
    monkeypatch.setenv("MENTEE_CACHE", "empty")

    def write(**settings):
        config = CONFIG | settings
        rng = np.random.default_rng(0)
        matrices = {"model.embed_tokens": (100, 128)}
        if not config["tie_word_embeddings"]:
            matrices["lm_head"] = (100, 128)
        norms = ["model.norm"]
        for layer in range(config["num_hidden_layers"]):
            prefix = f"model.layers.{layer}"
            matrices |= {f"{prefix}.{name}": shape for name, shape in MATRICES.items()}
            norms += [f"{prefix}.input_layernorm", f"{prefix}.post_attention_layernorm"]
        weights = {name: rng.normal(0, 0.08, shape) for name, shape in matrices.items()}
        weights |= {name: rng.uniform(0.5, 1.5, 128) for name in norms}
        folder = Path("tiny")
        folder.mkdir()
        stored = {f"{name}.weight": values.astype(ml_dtypes.bfloat16) for name, values in weights.items()}
        save_file(stored, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        for path in tokenizer_files:
            shutil.copy(path, folder)
        return folder

    return write


class Hub(StandIn):
    """Serves the folder `tiny` as any repository."""

    revision = "first"
    checksum = None

    async def handle(self, http):
        if not http.path.startswith("/api/"):
            self.received.append(http.path.partition("/resolve/")[2])
            return web.FileResponse(Path("tiny", Path(http.path).name))
        listed = [
            {"rfilename": path.name, "lfs": {"sha256": self.checksum or sha256(path)}}
            for path in Path("tiny").iterdir()
        ]
        return web.json_response({"sha": self.revision, "siblings": listed})


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def hub(monkeypatch):
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.origin)
        yield server


def fetch(name="someone/tiny"):
    model = locate(name, Progress(False))
    asyncio.run(model.fetch(window=512))
    return model.folder


@pytest.mark.parametrize(
    "settings",
    [{"tie_word_embeddings": False}, GRANITE, {"model_type": "smollm3", "no_rope_layers": [1, 0, 1]}],
    ids=["llama", "granite", "smollm3"],
)
def test_each_architecture_matches_float32(publish, settings):
    folder = publish(**settings)
    tokens = tuple(np.random.default_rng(1).integers(100, size=300).tolist())  # More than one pass takes.
    expected, _ = ReferenceModel(folder).forward(tokens)
    found = engine_logits("./tiny", tokens, tuple(range(100)))
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)
    assert (folder / "model.safetensors").exists()


def test_an_interrupted_conversion_goes_on_and_later_runs_need_no_network(publish, hub, monkeypatch):
    publish()
    build = graphs.after_attention
    built = []

    def fail_once_at_the_second_layer(shape, layer, read):
        built.append(layer)
        if built == [0, 1]:
            raise InterruptedError
        return build(shape, layer, read)

    monkeypatch.setattr(graphs, "after_attention", fail_once_at_the_second_layer)
    with pytest.raises(StoreError):
        fetch()
    assert not open_model("onnx:someone/tiny").is_downloaded
    hub.revision = "second"
    folder = fetch()
    assert built == [0, 1, 1, 2]
    assert [file for file in hub.received if "safetensors" in file] == ["first/model.safetensors"]
    assert not list(folder.glob("*.safetensors"))
    shutil.rmtree("tiny")
    assert (fetch(), open_model("onnx:someone/tiny").is_downloaded) == (folder, True)


def test_a_download_is_held_to_the_hubs_checksum(publish, hub):
    publish()
    hub.checksum = "0" * 64
    with pytest.raises(ModelError, match="damaged"):
        fetch()


def test_too_little_disk_or_memory_is_explained_before_the_weights_are_downloaded(publish, hub, monkeypatch):
    large = CONFIG | {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    (publish() / "config.json").write_text(json.dumps(large))
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10**9))
    with pytest.raises(ModelError, match=r"needs 3\.0 GB of free disk .* has 1\.0 GB"):
        fetch()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**9, available=10**9))
    with pytest.raises(ModelError, match=r"needs 1\.7 GB of memory, and this machine has 1\.0 GB"):
        fetch()
    assert hub.received == ["first/config.json"]


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("config.json", CONFIG | {"model_type": "gpt2"}, "its type is gpt2"),
        ("config.json", CONFIG | {"rope_scaling": {"factor": 8}}, "it sets rope_scaling"),
        ("config.json", {"model_type": "llama"}, "Cannot read the config.json"),
        ("tokenizer_config.json", {"eos_token": "<|im_end|>"}, "no chat template"),
    ],
)
def test_a_model_that_cannot_run_is_refused_before_its_weights_are_downloaded(
    publish, hub, file, content, complaint
):
    (publish() / file).write_text(json.dumps(content))
    with pytest.raises(ModelError, match=complaint):
        fetch()
    assert "first/model.safetensors" not in hub.received


def test_weights_that_are_no_model_are_explained(publish):
    (publish() / "model.safetensors").write_bytes(bytes(100))
    with pytest.raises(ModelError, match=r"Cannot read .*model\.safetensors"):
        fetch("./tiny")


def test_a_template_gets_a_fixed_date_and_no_thinking_and_stays_in_its_sandbox(publish):
    template = publish() / "chat_template.jinja"
    template.write_text(
        "{{ strftime_now('%Y') }} {{ enable_thinking }}"
        "{% generation %}{{ messages[0].content }}{% endgeneration %}<|im_end|>"
    )
    tokenizer = ChatTokenizer(Path("tiny"), "tiny")
    assert tokenizer.frames(["user"]) == [tokenizer.encode("2025 False"), (tokenizer.end_of_turn,)]
    template.write_text("{{ messages.clear() }}")
    with pytest.raises(ModelError, match="unsafe"):
        ChatTokenizer(Path("tiny"), "tiny").frames(["user"])


@pytest.mark.parametrize(
    "without_system",
    [
        "{{ raise_exception('No such role') if m.role == 'system' }}",
        "{% if m.role == 'system' %}{% continue %}{% endif %}",
    ],
    ids=["refused", "dropped"],
)
def test_without_a_system_role_the_instruction_opens_the_first_message(publish, without_system):
    (publish() / "chat_template.jinja").write_text(
        "{% for m in messages %}" + without_system + "{{ m.role }}:{{ m.content }};{% endfor %}<think>"
    )
    tokenizer = ChatTokenizer(Path("tiny"), "tiny")
    frames = [tokenizer.decode(frame) for frame in tokenizer.frames(["system", "user"])]
    assert frames == ["user:", "\n\n", ";<think>\n\n</think>\n\n"]


def test_an_added_token_that_is_only_text_does_not_end_a_reply(publish):
    path = publish() / "tokenizer.json"
    definition = json.loads(path.read_bytes())
    added = [
        {"id": 30, "content": ".", "special": False},
        {"id": 49152, "content": "<think>", "special": False},
    ]
    path.write_text(json.dumps(definition | {"added_tokens": definition["added_tokens"] + added}))
    assert ChatTokenizer(Path("tiny"), "tiny").control_tokens & {30, 49152} == {49152}


def test_without_its_extra_transformers_is_asked_for_before_any_download(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r'pip install "mentee\[transformers\]"'):
        asyncio.run(Resolver(Progress(False)).model("hf:someone/tiny").start())
    assert hub.received == []


def test_specs_keep_their_meaning_and_only_a_default_is_downloaded_for_a_memory(publish):
    resolve = Resolver(Progress(False)).model
    released = resolve("local:HuggingFaceTB/SmolLM2-1.7B-Instruct")
    assert (
        released.identity
        == "local:HuggingFaceTB/SmolLM2-1.7B-Instruct@31b70e2e869a7173562077fd711b654946d38674:None"
    )
    default = resolve(DEFAULT_MODEL, remembered=True)
    assert (released.has_hidden_states, default.has_hidden_states, default.is_downloaded) == (
        False,
        True,
        False,
    )
    assert default.state_identity != resolve("local:smollm3-3b").state_identity
    assert resolve("onnx:HuggingFaceTB/SmolLM3-3B").identity == resolve("local:smollm3-3b").identity
    assert resolve(f"onnx:{publish()}").spec == f"onnx:{Path.cwd() / 'tiny'}"
    for spec in ("local:smollm3-3b", "onnx:someone/tiny", "local:someone/tiny", "hf:someone/tiny"):
        with pytest.raises(InputError, match="never starts a download"):
            resolve(spec, remembered=True)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("local:granite", "one of: granite-3.3-2b"),
        ("onnx:./missing", "no folder at"),
        ("onnx:.", "no model.safetensors"),
        ("onnx:", "names no model"),
        ("hf:Qwen3-0.6B", "Use hf:FOLDER or hf:OWNER/REPO"),
    ],
)
def test_a_spec_that_names_nothing_is_explained(spec, complaint):
    with pytest.raises(InputError, match=complaint):
        Resolver(Progress(False)).model(spec)


def test_a_sharded_folder_keeps_the_identity_that_its_work_was_stored_under():
    folder = Path("sharded")
    folder.mkdir()
    for name in ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", "config.json"):
        (folder / name).write_text("{}")
    without_index = open_model("onnx:./sharded").identity
    (folder / "model.safetensors.index.json").write_text("{}")
    assert open_model("onnx:./sharded").identity == without_index
