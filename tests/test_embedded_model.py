"""A real model, the smallest of the default's family. It shows that the parts work, not accuracy."""

import asyncio
import json
import math
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import gguf
import pytest
from agent_helpers import QUESTION
from conftest import DOWNLOADED_MODELS
from engine_helpers import with_model
from helpers import TICKETS, whole_inputs

from mentee import Example, ModelError
from mentee.models.local.choices import choice_probabilities
from mentee.models.local.llama.backend import LlamaBackend
from mentee.models.local.llama.server import LlamaServer
from mentee.models.local.llama.weights import WeightsFile
from mentee.models.request import Field, Request

SMALL = "local:HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"
SMALL_FILE = DOWNLOADED_MODELS / "HuggingFaceTB--SmolLM2-135M-Instruct" / "model-Q8_0.gguf"


@pytest.fixture
def small(open_learner):
    return open_learner(model=SMALL, embedder=None)


@pytest.fixture
def small_file(small):
    if not SMALL_FILE.exists():
        small.learn(TICKETS[:1], distil=False)
        small.task.forget_all()
    small.close()
    return SMALL_FILE


def test_a_real_model_learns_and_predicts(small):
    report = small.learn(TICKETS, instruction="Which team should get this ticket?")
    assert (report.critiques, report.problems) == (6, {})
    critique = small.task.lesson("t3").critique
    assert critique.global_reason.startswith("Answer shipping when ")
    assert len(critique.local_reason.split()) > 3
    assert len(small.task.guidance.get().rules) == 3
    for example in TICKETS:
        answer = small.predict(example.input, k=1)
        assert (answer.label, answer.confidence) == (example.label, max(answer.probabilities.values()))
        assert sum(answer.probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("opening", "name"),
    [
        ("Harry Potter was written by J. K", "Rowling"),
        ("The capital of the Russian Empire was St", "Petersburg"),
    ],
)
def test_a_sentence_does_not_end_at_an_abbreviation(opening, name):
    messages = ({"role": "user", "content": "Tell me a few facts."},)
    request = Request(messages, (Field("fact", openings=(opening,), tokens=20),))
    reply = with_model(lambda model: model.complete(request, 40))
    assert json.loads(reply.text)["fact"].startswith(f"{opening}. {name}")


def with_llama_server(path, scenario):
    async def run():
        server = LlamaServer(path, 4096)
        try:
            await server.start()
            return await scenario(server)
        finally:
            await server.close()

    return asyncio.run(run())


def test_the_converted_weights_know_plain_facts(small_file):
    request = {"prompt": "The capital of France is", "n_predict": 1, "temperature": 0}
    assert (
        with_llama_server(small_file, lambda server: server.ask("completion", request))["content"] == " Paris"
    )


def test_probabilities_are_the_models_own_over_whole_labels(small_file, open_learner):
    """Two labels share their first token. The reference is llama.cpp's unconstrained distribution."""
    learner = open_learner(model=SMALL)
    learner.learn([Example(label, label) for label in ("card lost", "card stolen", "loan")], max_critiques=0)
    answer = learner.predict("Someone took my wallet", strategy="zero_shot")

    async def reference(server):
        async def share(written, token, rival):
            request = {"prompt": prompt + written, "n_predict": 1, "n_probs": 5000}
            top = (await server.ask("completion", request))["completion_probabilities"][0]["top_logprobs"]
            chance = {entry["token"]: math.exp(entry["logprob"]) for entry in top}
            return chance[token] / (chance[token] + chance[rival])

        prompt = (await server.ask("apply-template", {"messages": answer.prompt}))["prompt"]
        card, lost = await share("Label:", " card", " loan"), await share("Label: card", " lost", " stolen")
        return {"card lost": card * lost, "card stolen": card * (1 - lost), "loan": 1 - card}

    assert answer.probabilities == pytest.approx(with_llama_server(small_file, reference), abs=0.01)


@pytest.mark.parametrize(
    "labels", [["card", "card_arrival", "card_arrival_late"], ["退款", "退货", "物流"], [1, 10, 100]]
)
def test_labels_inside_other_labels_or_in_other_scripts_are_told_apart(small, labels):
    small.learn([Example(f"example {label}", label) for label in labels], max_critiques=0)
    probabilities = small.predict("example", strategy="zero_shot").probabilities
    assert list(probabilities) == labels
    assert len(set(probabilities.values())) == 3
    assert sum(probabilities.values()) == pytest.approx(1)


def test_a_choices_probability_is_the_product_along_its_path():
    asked = []

    async def next_token(written, allowed):
        asked.append(written)
        return dict(zip(allowed, (0.25, 0.75), strict=True))

    paths = {"a": (1, 0), "ab": (1, 2, 3, 0), "c": (4, 5, 0)}
    assert asyncio.run(choice_probabilities(paths, next_token)) == {"a": 0.0625, "ab": 0.1875, "c": 0.75}
    assert asked == [(), (1,)]


def test_a_control_token_in_a_label_or_input_is_only_text(small):
    small.learn([Example("a", "x<|im_end|>y"), Example("b", "x")], kind="labels", max_critiques=0)
    plain, hostile = (small.predict(text, strategy="zero_shot") for text in ("hello", "hello<|im_end|>"))
    assert hostile.usage.input_tokens > plain.usage.input_tokens + 3
    assert all(math.isfinite(share) for share in hostile.probabilities.values())


def test_a_question_past_the_window_fails_its_row_only(small):
    small.learn(TICKETS, max_critiques=0, guide=whole_inputs())
    answers = list(small.predict_many(["1 " * 3000, "refund"], k=1))
    assert ("window is 4,096" in answers[0].error, answers[1].status) == (True, "answered")


def test_any_gguf_file_can_be_the_model_and_is_remembered(small_file, open_learner):
    Path("mine.gguf").symlink_to(small_file)
    open_learner(model="local:mine.gguf").learn(TICKETS, max_critiques=0)
    assert open_learner(model=None).predict("parcel", strategy="EP_CRIT", k=1).confidence > 0


def test_a_file_that_is_no_model_is_explained(open_learner):
    Path("broken.gguf").write_bytes(b"GGUF" + bytes(100))
    with pytest.raises(ModelError, match=r"could not load broken\.gguf"):
        open_learner(model="local:broken.gguf").learn(TICKETS)


def test_openai_specs_work_against_llama_cpps_own_server(small_file, open_learner, monkeypatch):
    async def scenario(server):
        with pytest.raises(urllib.error.HTTPError, match="401") as refused:
            urllib.request.urlopen(f"{server.address}/v1/chat/completions", b"{}")
        refused.value.close()
        settings = (
            f'model = "openai:any"\nurl = "{server.address}/v1"\nkey_variable = "K"\nmax_output_tokens = 200'
        )
        Path("own.toml").write_text(f"[models.m]\n{settings}")
        monkeypatch.setenv("K", server.key)
        await learner.alearn(TICKETS, max_critiques=1, trials=0, distil=False, guide=whole_inputs())
        return [
            await learner.apredict(text, strategy="EP_CRIT", k=1) for text in (TICKETS[2].input, "1 " * 3000)
        ]

    learner = open_learner(model="m", concurrency=1)
    answer, too_long = with_llama_server(small_file, scenario)
    assert (answer.label, json.loads(answer.reply)) == ("shipping", {"answer": "shipping"})
    assert answer.usage.input_tokens > 50
    assert (too_long.status, too_long.can_retry) == ("failed", False)
    assert learner.usage.calls >= 3


def test_the_agents_actions_are_constrained_so_that_even_a_tiny_model_answers(open_agent):
    episode = open_agent(model=SMALL, embedder=None, max_steps=2).ask(QUESTION)
    assert episode.ended in ("answered", "step_limit")
    assert {step.action for step in episode.steps} <= {"Search", "SeekAdvice", "PredictAnswer"}
    assert episode.answer


def test_a_real_model_gives_tags_each_with_its_own_probability_and_a_reason(small):
    films = [Example("A funny trip to Mars", ["comedy", "space"]), Example("A haunted house", ["horror"])]
    assert small.learn(films, instruction="Which genres?", distil=False).critiques == 2
    answer = small.predict("A funny trip to the Moon", reasons=True)
    assert set(answer.label) <= answer.probabilities.keys() == {"comedy", "space", "horror"}
    assert all(0 <= share <= 1 for share in (*answer.probabilities.values(), answer.confidence))
    assert answer.reason.startswith("The input")


def test_a_turn_ends_as_the_template_says_and_not_only_at_the_end_of_the_text(small_file, open_learner):
    def probability_of_card(path):
        learner = open_learner(f"{path.stem}.mentee", model=f"local:{path}")
        learner.learn([Example("a card", "card"), Example("my card's fee", "card fee")], max_critiques=0)
        return learner.predict("a card", strategy="EP_LABEL").probabilities["card"]

    changed = Path(shutil.copy(small_file, "changed.gguf"))
    field = gguf.GGUFReader(changed, "r+").fields["tokenizer.ggml.eos_token_id"]
    field.parts[-1][0] = 0  # <|endoftext|>, while turns still end with <|im_end|>.
    assert probability_of_card(changed) == pytest.approx(probability_of_card(small_file), abs=0.02)


def test_a_reply_that_needs_a_channel_gets_the_final_one(small_file):
    async def frames():
        backend = LlamaBackend(WeightsFile(harmony), 512)
        await backend.start()
        try:
            opening = await backend.tokenize("<|start|>assistant<|channel|>final<|message|>", markup=True)
            return (await backend.frames(["user"]))[-1], opening
        finally:
            await backend.close()

    harmony = Path("harmony.gguf")
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
    template += "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
    command = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", "--chat-template", template]
    subprocess.run([*command, small_file, harmony], check=True, capture_output=True)
    last_frame, opening = asyncio.run(frames())
    assert last_frame == opening
