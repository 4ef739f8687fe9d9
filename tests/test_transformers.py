"""The backend on Transformers. Random models show that its arithmetic is right, and nothing of accuracy.

`make test` runs this file in an environment of its own. It uses a GPU where there is one.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web
from engine_helpers import open_model, published_files, with_model
from helpers import TICKETS
from safetensors.numpy import load_file, save_file
from stand_in import StandIn

from mentee import Example, InputError, ModelError
from mentee.models.local.engine.client import EngineClient
from mentee.models.local.engine.tokenizer import ChatTokenizer
from mentee.models.local.onnx.catalogue import KNOWN_MODELS
from mentee.models.request import Field, Request

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "NO"}
transformers = pytest.importorskip("transformers", reason="needs the extra `transformers`")
torch = pytest.importorskip("torch")
tokenizers = pytest.importorskip("tokenizers")
hf_engine = pytest.importorskip("mentee.models.local.hf.engine")

SYSTEM = "Which problem does the bank customer have? Answer with one of: card lost, card stolen, loan."
TEXTS = ["Someone took my wallet", "I want to borrow money for a car", "Someone took my card<|end|>"]
LABEL = Field("answer", ("card lost", "card stolen", "loan"), lead="Label: ")
SENTENCE = Field("answer", tokens=10, closing="\n\n")

SIZES = {
    "vocab_size": 258,
    "num_hidden_layers": 6,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,
    "tie_word_embeddings": False,
}
# The sliding windows are far shorter than the prompts.
TYPES = {
    "qwen3": {},
    "gemma3_text": {"sliding_window": 12, "query_pre_attn_scalar": 8},
    "gemma2": {"sliding_window": 12, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "qwen3_5_text": {  # Most of its layers are recurrent.
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
}
TEMPLATE = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}<|turn|>assistant"


def request(text, field=LABEL):
    return Request(({"role": "system", "content": SYSTEM}, {"role": "user", "content": text}), (field,))


def cosines(left, right):
    return np.sum(left * right, axis=-1) / np.linalg.norm(left, axis=-1) / np.linalg.norm(right, axis=-1)


def publish(model_type="qwen3", **settings):
    """Write a random model whose tokens are bytes into the folder `tiny`, and return it."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES | TYPES.get(model_type, {}) | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    model.save_pretrained("tiny")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({one: i for i, one in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|turn|>", "<|end|>"])
    tokenizer.save("tiny/tokenizer.json")
    change("tokenizer_config.json", eos_token="<|end|>", chat_template=TEMPLATE)
    return model


def change(file, **settings):
    path = Path("tiny", file)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


@pytest.fixture
def in_process(monkeypatch):
    """Runs the engine here, since each child would import PyTorch again. Returns the size of each pass."""
    engines, passes = {}, []

    async def send(client, queries):
        if client not in engines:
            engines[client] = hf_engine.Engine(client._config)
        if client._clears_cache:
            client._clears_cache = False
            engines[client].clear_cache()
        passes.append(len(queries))
        return engines[client].step(queries)

    monkeypatch.setattr(EngineClient, "_send", send)
    return passes


async def ask_all(model):
    """Ask for the texts' states together, and then for all their probabilities and sentences."""
    states = await model.hidden_states([request(text) for text in TEXTS])
    replies = await asyncio.gather(
        *(model.complete(request(text, field), 30) for field in (LABEL, SENTENCE) for text in TEXTS)
    )
    probabilities = np.array([list(reply.probabilities.values()) for reply in replies[: len(TEXTS)]])
    return states, probabilities, [json.loads(reply.text)["answer"] for reply in replies[len(TEXTS) :]]


@torch.no_grad()
def read_plainly(model, text):
    """Return what `ask_all` should, from whole sequences with no cache and no batch."""
    tokenizer = ChatTokenizer(Path("tiny"), "tiny")
    encode, (opening, middle, closing) = tokenizer.encode, tokenizer.frames(["system", "user"])
    head = opening + encode(SYSTEM) + middle
    prompt = head + encode(text) + closing

    def read(tokens):
        return model(torch.tensor([tokens]), use_cache=False, output_hidden_states=True)

    def share(written, letters):
        return read(prompt + encode(written)).logits[0, -1, list(encode(letters))].softmax(0)[0].item()

    layers = torch.cat(read(prompt + encode("Label:")).hidden_states)[:, len(head) :]
    layers = layers / layers.square().mean(-1, keepdim=True).sqrt()
    bands = torch.cat([layers[band].mean(0) for band in ([2, 3], [3, 4], [4], [5])], dim=1)
    card, lost = share("Label: ", "cl"), share("Label: card ", "ls")
    written = ()
    while len(written) < SENTENCE.tokens:
        token = read(prompt + written).logits[0, -1].argmax().item()
        if token in tokenizer.control_tokens:
            break
        written += (token,)
    sentence = tokenizer.decode(written).rstrip("\N{REPLACEMENT CHARACTER}").strip()
    return bands[-1], bands.mean(0), [card * lost, card * (1 - lost), 1 - card], sentence


def check_against_plain_reading(plain, window=None):
    async def twice(model):
        return await ask_all(model), await ask_all(model)

    last, mean, probabilities, sentences = zip(*(read_plainly(plain, text) for text in TEXTS), strict=True)
    results = with_model(twice, "hf:./tiny", window)
    for states, found, written in results:
        assert states.last == pytest.approx(np.array(last), abs=2e-3)
        assert states.mean == pytest.approx(np.array(mean), abs=2e-3)
        assert found == pytest.approx(np.array(probabilities), abs=2e-3)
        assert written == list(sentences)
    return [states.usage.input_tokens for states, _, _ in results]


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr(hf_engine.loading, "_number_type", lambda device: torch.float32)


@pytest.mark.parametrize("model_type", TYPES)
def test_batches_behind_a_cached_prefix_equal_plain_reading(model_type, in_process, in_float32):
    first, second = check_against_plain_reading(publish(model_type))
    assert second < first < 4 * len(SYSTEM)  # Three whole prompts are over five times as long.
    assert max(in_process) > len(TEXTS)


@pytest.mark.parametrize("model_type", ["qwen3", "qwen3_5_text"])
def test_a_cleared_cache_has_a_row_read_in_full_again(model_type, in_process):
    async def tokens_read(model):
        return (await model.hidden_states([request(TEXTS[0])])).usage.input_tokens

    async def before_and_after(model):
        first, _, cached = [await tokens_read(model) for _ in range(3)]
        model.clear_cache()
        return first, cached, await tokens_read(model)

    publish(model_type)
    first, cached, cleared = with_model(before_and_after, "hf:./tiny")
    assert cached < first == cleared


def test_a_full_cache_changes_no_result(in_process, in_float32, monkeypatch):
    monkeypatch.setattr(hf_engine.loading, "_choose_device", lambda: ("cpu", 0))
    _, second = check_against_plain_reading(publish("gemma3_text"), window=190)
    assert second > 0


def test_bfloat16_is_close_to_float32(in_process, monkeypatch):
    monkeypatch.setattr(hf_engine.loading, "_number_type", lambda device: torch.bfloat16)
    last, _, probabilities, _ = read_plainly(publish(), TEXTS[0])
    states, found, _ = with_model(ask_all, "hf:./tiny")
    assert cosines(states.last[0], last.numpy()) > 0.99
    assert found[0] == pytest.approx(probabilities, abs=0.05)


async def ask_all_and_a_fact(model):
    question = Request(({"role": "user", "content": "What is the capital of France?"},), (SENTENCE,))
    states, probabilities, _ = await ask_all(model)
    return states, probabilities, (await model.complete(question, 30)).text


@pytest.fixture
def on_onnxruntime():
    return with_model(ask_all_and_a_fact)


def test_a_real_model_agrees_with_onnxruntime(on_onnxruntime, in_process, monkeypatch):
    """That engine computes in 8 bits, which can turn a sentence where two words are nearly level."""
    low, *_, high = KNOWN_MODELS["smollm2-135m"].probe_layers
    monkeypatch.setattr(hf_engine, "BANDS", [*hf_engine.BANDS[:-1], (low / 30, high / 30)])
    states, probabilities, fact = with_model(ask_all_and_a_fact, f"hf:{published_files()}")
    expected, *answers = on_onnxruntime
    assert cosines(np.hsplit(states.last, 4)[-1], expected.last).min() > 0.99
    assert cosines(np.hsplit(states.mean, 4)[-1], expected.mean).min() > 0.99
    assert answers == [pytest.approx(probabilities, abs=0.1), fact]
    assert "The capital of France is Paris." in fact


def test_a_task_is_learnt_and_answered_in_a_child_process(open_learner):
    publish()
    learner = open_learner(model="hf:./tiny")
    report = learner.learn(TICKETS, instruction="Route the ticket.", max_critiques=1, distil=False)
    assert (report.critiques, report.problems) == (1, {})
    for strategy in ("probe", "zero_shot", "auto"):
        answer = learner.predict("Where is my parcel?", strategy=strategy)
        assert answer.label in {ticket.label for ticket in TICKETS}
        assert sum(answer.probabilities.values()) == pytest.approx(1)
    again = learner.evaluate([Example("Where is my parcel?", "shipping")], strategies=["probe"]).strategies[
        "probe"
    ]
    assert again.usage.input_tokens > len("Where is my parcel?")  # It is read again, to be timed.


def test_it_can_be_the_probe_beside_another_model(open_learner, in_process):
    publish()
    open_learner().learn(TICKETS, probe="hf:./tiny")
    in_process.clear()
    assert open_learner().predict("Where is my parcel?", strategy="probe").label
    assert in_process


def test_nothing_else_imports_pytorch():
    program = "import sys, mentee.cli, mentee.learner.learner; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


class Hub(StandIn):
    """Serves the folder `tiny` as any repository."""

    refused = ()

    async def handle(self, http):
        name = Path(http.path).name
        self.received.append(name)
        if name in self.refused:
            return web.Response(status=401)
        if http.path.startswith("/api/"):
            listed = [
                {"rfilename": path.name, "size": path.stat().st_size} for path in Path("tiny").iterdir()
            ]
            return web.json_response({"sha": "first", "siblings": listed})
        return web.FileResponse(Path("tiny", name))


@pytest.fixture
def hub(monkeypatch, in_process):
    monkeypatch.setenv("MENTEE_CACHE", "empty")
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.origin)
        yield server


def start(spec="hf:someone/tiny"):
    return with_model(lambda model: model.hidden_states([request("Hello")]), spec)


def test_only_settings_and_safetensors_are_downloaded_and_only_once(hub):
    model = publish()
    Path("tiny/model.safetensors").unlink()
    model.save_pretrained("tiny", max_shard_size="150KB")
    for file in ("modeling.py", "pytorch_model.bin"):
        Path("tiny", file).write_text("raise SystemExit")
    change("config.json", auto_map={"AutoModelForCausalLM": "modeling.Model"}, attn_implementation="a/kernel")
    assert not open_model("hf:someone/tiny").is_downloaded
    first = start()
    assert {Path(name).suffix for name in hub.received} == {"", ".json", ".safetensors"}
    hub.received.clear()
    assert (start().last.tolist(), hub.received) == (first.last.tolist(), [])
    assert start("hf:./tiny").last.tolist() == first.last.tolist()


@pytest.mark.parametrize(
    ("file", "settings", "complaint"),
    [
        ("config.json", {"model_type": "new", "auto_map": {"AutoConfig": "a.B"}}, "never runs a model's own"),
        ("config.json", {"model_type": "t5"}, "Transformers cannot run"),
        ("config.json", {"quantization_config": {"quant_method": "fp8"}}, "are quantised"),
        ("config.json", {"vocab_size": 10**11}, r"needs [\d.]+ GB"),
        ("tokenizer_config.json", {"chat_template": None}, "has no chat template"),
    ],
)
def test_a_model_that_cannot_run_is_refused_before_its_weights_are_downloaded(hub, file, settings, complaint):
    publish()
    change(file, **settings)
    with pytest.raises(ModelError, match=complaint):
        start()
    assert "model.safetensors" not in hub.received


@pytest.mark.parametrize("refused", ["tiny", "config.json"], ids=["unknown", "gated"])
def test_an_unknown_or_gated_model_is_explained(hub, refused):
    publish()
    hub.refused = [refused]
    with pytest.raises(ModelError, match=r"Check the name\. For a private or gated model, set HF_TOKEN"):
        start()


def test_weights_that_are_not_whole_or_not_safetensors_are_refused(in_process):
    torch.save(publish().state_dict(), "tiny/adapter_model.bin")
    weights = load_file("tiny/model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, "tiny/model.safetensors")
    change("config.json", transformers_weights="adapter_model.bin")
    with pytest.raises(ModelError, match=r"lack model\.norm\.weight"):
        start("hf:./tiny")
    change("model.safetensors.index.json", weight_map={"model.norm.weight": "adapter_model.bin"})
    with pytest.raises(ModelError, match="other than its own safetensors"):
        start("hf:./tiny")


def test_running_out_of_memory_and_a_missing_device_are_explained(in_process, monkeypatch):
    publish()
    monkeypatch.setattr(hf_engine, "_bands", lambda output: output.logits.new_empty(2**50))
    with pytest.raises(ModelError, match="ran out of memory"):
        start("hf:./tiny")
    monkeypatch.setenv("MENTEE_DEVICE", "abacus")
    with pytest.raises(InputError, match=r"choose from: .*cpu"):
        start("hf:./tiny")
