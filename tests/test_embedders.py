import asyncio
import sys
import types
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import pytest
from helpers import TICKETS, embed_words, numbered
from stand_in import error

from mentee import Example, InputError, ModelError
from mentee.models.embedders import local
from mentee.models.embedders.catalogue import ENCODERS, ENGLISH_EMBEDDER, FAST_EMBEDDER
from mentee.models.registry import Resolver
from mentee.progress import Progress
from mentee.task import DEFAULT_EMBEDDER

# Its tokens are far enough apart to reach MPNet's widest buckets of relative positions.
LONG_TEXT = " ".join(f"Order {number} came late." for number in range(24))
REQUESTS = {
    "weather": [
        "Will it rain today?",
        "How cold is it outside?",
        "Is it sunny this weekend?",
        "Any snow due?",
    ],
    "alarm": ["Wake me at seven", "Set an alarm for noon", "Turn off my morning alarm", "Snooze the alarm"],
    "music": ["Play some jazz", "Put on a rock song", "I want to hear the new album", "Start my playlist"],
}
TRANSLATED = {
    "Is there going to be rain tomorrow?": "weather",
    "Regnet es morgen?": "weather",
    "Weck mich um sechs Uhr": "alarm",
    "Biraz müzik çal": "music",
    "把闹钟设在八点": "alarm",
    "พรุ่งนี้ฝนจะตกไหม": "weather",
}
THAI = ["พัสดุของฉันอยู่ที่ไหน", "พัสดุของฉันยังมาไม่ถึง"]


def embed(spec, texts):
    async def run():
        embedder = Resolver(Progress(visible=False)).embedder(spec)
        await embedder.start()
        return (await embedder.embed(texts))[0]

    return unit(asyncio.run(run()))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def reversed_words(texts):
    return embed_words(texts)[:, ::-1]


def embedding_calls(server):
    return [request.body["input"] for request in server.received if request.path.endswith("/embeddings")]


def test_what_the_default_is_taught_in_english_holds_in_other_languages_and_for_prompts(open_learner, server):
    learner = open_learner(embedder=None, model="openai:stand-in")
    learner.learn(
        [Example(text, label) for label, texts in REQUESTS.items() for text in texts], max_critiques=0
    )
    for strategy in ("no_llm", "EP_LABEL"):
        answers = list(learner.predict_many(list(TRANSLATED), strategy=strategy))
        assert [answer.lessons[0].label for answer in answers] == list(TRANSLATED.values())
        assert not any(answer.unfamiliar for answer in answers)
        assert learner.predict("Photosynthese braucht Chlorophyll", strategy=strategy).unfamiliar
    labels = [answer.label for answer in learner.predict_many(list(TRANSLATED), strategy="no_llm")]
    assert labels == list(TRANSLATED.values())


def test_a_hosted_models_prompts_find_their_lessons_without_the_english_encoders(
    open_learner, server, monkeypatch
):
    open_learner(embedder=None).learn(TICKETS, max_critiques=0)
    for name in ("mpnet", "e5-base"):
        monkeypatch.setitem(ENCODERS, name, replace(ENCODERS[name], repository="not/there"))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    learner = open_learner(embedder=None, model="openai:stand-in")
    (answer,) = learner.predict_many(["Package hasn't been delivered"], strategy="EP_CRIT")
    assert answer.lessons[0].label == "shipping"


def test_the_agents_default_tells_thai_texts_apart():
    parcel, again, rain = embed(FAST_EMBEDDER, [*THAI, "พรุ่งนี้ฝนจะตกไหม"])
    assert parcel @ rain < min(parcel @ again, 0.4)


def test_a_row_that_the_embedder_cannot_read_goes_to_the_model(open_learner, model):
    Path("guide.toml").write_text('out_of_scope = "other"')
    learner = open_learner(embedder="local:minilm")
    examples = [Example(text, label) for label, texts in REQUESTS.items() for text in texts]
    learner.learn(examples, guide="guide.toml", max_critiques=0)
    unread, accented = learner.predict(THAI[0]), learner.predict("Will it rain at the café today? 🙂")
    assert (unread.usage.calls, unread.unfamiliar) == (1, True)
    assert "does not know the letters" in unread.notice
    assert (accented.label, accented.notice) == ("weather", None)


@pytest.mark.parametrize(
    ("spec", "reference"),
    [
        ("local:mpnet", [-0.031, 0.021, -0.043, 0.039, -0.022, 0.001]),
        ("local:e5-small", [-0.088, 0.073, 0.034, -0.034, -0.043, 0.021]),
        ("local:multilingual", [0.009, 0.072, 0.076, 0.025, -0.002, -0.039]),
    ],
)
def test_a_converted_encoder_agrees_with_sentence_transformers(spec, reference):
    """Each reference is the start of that library's normalised float32 vector."""
    assert embed(spec, [LONG_TEXT])[0, :6] == pytest.approx(reference, abs=0.007)


def test_bare_local_keeps_a_task_on_the_english_pair_until_it_is_embedded_again(open_learner):
    open_learner(embedder=ENGLISH_EMBEDDER).learn(TICKETS[:2], max_critiques=0)
    learner = open_learner(embedder="local")
    learner.learn(TICKETS[2:], max_critiques=0)
    assert learner.task.info().settings.embedder == ENGLISH_EMBEDDER
    learner.reembed()
    assert learner.task.info().settings.embedder == DEFAULT_EMBEDDER


def test_a_vector_does_not_depend_on_the_other_texts_in_its_batch():
    texts = ["Where is my parcel?", "Refund", "", "I was charged twice for one order.", "包裹 🙂"]
    together = embed(DEFAULT_EMBEDDER, texts)
    assert together[1] @ embed(DEFAULT_EMBEDDER, ["Refund"])[0] > 0.999


def test_two_encoders_stand_side_by_side_with_their_weights():
    texts = ["Where is my parcel?", "Refund"]
    expected = unit(np.hstack([embed("local:minilm", texts), 2 * embed("local:e5-small", texts)]))
    assert embed("local:minilm+e5-small", texts) == pytest.approx(expected, abs=1e-6)


def test_a_task_remembers_its_multilingual_embedder_and_finds_lessons_across_languages(open_learner):
    open_learner(embedder="local:multilingual").learn(TICKETS, max_critiques=0)
    learner = open_learner(embedder=None)
    for text in ("Mein Paket ist nicht angekommen", "我的包裹还没有送到"):
        assert learner.predict(text).lessons[0].label == "shipping"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("local:bert", "local:NAME.*minilm, mpnet"),
        ("local:mpnet+", "not a local embedder"),
        ("local:mpnet+mpnet", "twice"),
    ],
)
def test_a_wrong_local_spec_says_what_to_write(open_learner, spec, message):
    with pytest.raises(InputError, match=message):
        open_learner(embedder=spec).learn(TICKETS)


def test_learners_share_an_encoder_until_the_last_one_goes(monkeypatch):
    monkeypatch.setattr(local, "LOADED", loaded := WeakValueDictionary())
    first, second = (Resolver(Progress(visible=False)).embedder("local:minilm") for _ in range(2))
    asyncio.run(first.start())
    asyncio.run(second.start())
    del first
    assert len(loaded) == 1
    del second
    assert not loaded


def test_a_damaged_encoder_in_the_cache_says_what_to_delete(tmp_path, monkeypatch):
    monkeypatch.setenv("MENTEE_CACHE", str(tmp_path / "damaged"))
    folder = tmp_path / "damaged" / "models" / "intfloat--e5-small-v2"
    folder.mkdir(parents=True)
    for name in ("model.onnx", "tokenizer.json"):
        (folder / name).write_text("cut short")
    with pytest.raises(ModelError, match=r"Delete the folder .*e5-small-v2"):
        embed("local:e5-small", ["parcel"])


def test_a_download_with_another_checksum_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MENTEE_CACHE", str(tmp_path / "empty"))
    monkeypatch.setitem(ENCODERS, "mpnet", replace(ENCODERS["mpnet"], files={"config.json": "0" * 64}))
    with pytest.raises(ModelError, match="arrived damaged"):
        embed("local:mpnet", ["parcel"])


def test_another_embedder_of_the_same_size_is_refused_until_lessons_are_embedded_again(taught, open_learner):
    other = open_learner(embedder=reversed_words)
    with pytest.raises(InputError, match=r"function:embed_words.*function:reversed_words.*reembed"):
        other.predict("parcel")
    with pytest.raises(InputError, match="reembed"):
        other.learn(numbered(1))
    assert taught.predict("parcel").label == "shipping"
    other.reembed()
    assert other.predict("parcel").label == "shipping"
    with pytest.raises(InputError, match="reembed"):
        taught.predict("parcel")


def test_a_function_that_changed_under_its_name_is_noticed(open_learner):
    open_learner(embedder=lambda texts: embed_words(texts)).learn(TICKETS, max_critiques=0)
    with pytest.raises(InputError, match="gives other vectors"):
        open_learner(embedder=lambda texts: reversed_words(texts)).predict("parcel")


@pytest.mark.parametrize(
    "broken",
    [lambda texts: [[1.0]] * 99, lambda texts: np.full((len(texts), 2), np.nan), lambda texts: 1 / 0],
)
def test_a_broken_embedder_is_named_and_costs_no_vectors(taught, broken):
    with pytest.raises(ModelError, match="function:<lambda>"):
        taught.reembed(broken)
    assert taught.predict("parcel").label == "shipping"


def test_a_batch_too_large_for_the_endpoint_is_split(open_learner, server):
    server.decide = lambda request: (
        error(400, "at most 150 inputs") if len(request.body["input"]) > 150 else None
    )
    learner = open_learner(embedder="openai:e")
    learner.learn(numbered(151), max_critiques=0)
    assert [len(texts) for texts in embedding_calls(server)] == [151, 76, 75, 3]  # The last are the labels.
    assert (
        learner.predict("ticket number150 about topic0").lessons[0].input == "ticket number150 about topic0"
    )


def test_a_text_that_the_endpoint_refuses_fails_only_its_row(open_learner, server):
    learner = open_learner(embedder="openai:e")
    learner.learn(TICKETS, max_critiques=0)
    server.decide = lambda request: error(400, "flagged") if "bad" in request.body["input"] else None
    assert [answer.label for answer in learner.predict_many(["refund", "bad", "parcel"])] == [
        "billing",
        None,
        "shipping",
    ]


def test_a_lesson_that_the_endpoint_refuses_does_not_block_the_task(open_learner, server, caplog):
    server.decide = lambda request: error(400, "flagged") if "bad" in request.body["input"] else None
    learner = open_learner(embedder="openai:e")
    learner.learn([Example("bad", "bug"), *TICKETS], max_critiques=0)
    assert "refuses" in caplog.text
    assert learner.predict("parcel").label == "shipping"


def test_paid_embeddings_count_towards_caps_and_are_journalled(open_learner, server):
    hosted = {"model": "openai:stand-in", "embedder": "openai:e"}
    learner = open_learner(**hosted, max_calls=4)
    learner.learn(TICKETS, max_critiques=0)  # It embeds the lessons, and the labels.
    rows = [Example("refund", "billing"), Example("parcel", "shipping")]
    assert learner.evaluate(rows, strategies=["EP_LABEL"]).strategies["EP_LABEL"].failed == 1
    open_learner(**hosted).evaluate(rows)
    assert len(embedding_calls(server)) == 3


def test_sentence_transformers_is_an_extra(open_learner, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match=r"mentee\[sentence-transformers\]"):
        open_learner(embedder="blevlabs/stella_en_v5").learn(TICKETS)


def test_remote_code_runs_only_when_the_user_asks(open_learner, monkeypatch):
    def load(name, **options):
        loads.append(options)
        return types.SimpleNamespace(encode=lambda texts, **_: embed_words(texts), max_seq_length=256)

    loads = []
    library = types.SimpleNamespace(SentenceTransformer=load, __spec__=object())
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)
    Path("mentee.toml").write_text(
        '[models.e]\nmodel = "sentence-transformers:a/b"\ntrust_remote_code = true'
    )
    open_learner(embedder="e", trust_remote_code=True).learn(TICKETS)
    open_learner(embedder="e").predict("parcel")
    open_learner(embedder=None).predict("parcel")
    assert [(one["trust_remote_code"], one["local_files_only"]) for one in loads] == [
        (True, False),
        (False, False),
        (False, True),
    ]


def test_each_paid_batch_is_stored_before_a_cap_stops_the_run(open_learner, server):
    server.decide = lambda request: error(400, "too many") if len(request.body["input"]) > 32 else None
    for cap in (6, None):
        open_learner(embedder="openai:e", max_calls=cap, concurrency=1).learn(numbered(300), max_critiques=0)
    assert sum(len(texts) for texts in embedding_calls(server) if len(texts) <= 32) == 300 + 3


def test_vectors_of_another_size_are_never_stored(open_learner, server):
    learner = open_learner(embedder="openai:e")
    learner.learn(TICKETS, max_critiques=0)
    server.will({"data": [{"index": 0, "embedding": [1.0, 0.0]}]})
    with pytest.raises(ModelError, match="now gives 2 numbers"):
        learner.learn(numbered(1), max_critiques=0)
    assert learner.predict("parcel").label == "shipping"
