"""The probe, on the smallest real model. It shows that the parts work, not how accurate they are."""

import json
import pickle
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import TICKETS, embed_words, kind_of, write_csv

from mentee import Example, InputError, Memory, MenteeClassifier, Usage
from mentee.classifier.classifier import Classifier, log_softmax
from mentee.classifier.features import Items, Questions
from mentee.classifier.fit import Material, fit
from mentee.classifier.states import StateLayout
from mentee.memory.derived import fits
from mentee.memory.records import Lesson
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.model import LocalModel
from mentee.task import DEFAULT_EMBEDDER, Label, Task

SMALL = "local:smollm2-135m"
NO_MORE = {"max_critiques": 1, "trials": 0, "distil": False}
SUBJECTS = ["film", "meal", "hotel", "book", "concert", "show"]
REVIEWS = [
    Example(f"The {subject} was {word}.", label)
    for label, words in (
        ("good", "wonderful superb lovely excellent delightful brilliant"),
        ("bad", "awful terrible horrible dreadful disgusting appalling"),
    )
    for subject, word in zip(SUBJECTS, words.split(), strict=True)
]


@pytest.fixture
def open_learner(open_learner):
    return partial(open_learner, model=SMALL)


def stored_states():
    with closing(sqlite3.connect("memory.mentee")) as connection:
        return [
            state
            for (state,) in connection.execute(
                "SELECT payload FROM derived WHERE kind = 'state' ORDER BY lesson"
            )
        ]


def calls_of(learner, work):
    before = learner.usage.calls
    work()
    return learner.usage.calls - before


def test_the_published_strategies_are_compared_on_an_embedded_model_only_when_asked_for(open_learner):
    learner = open_learner()
    learner.learn(REVIEWS[5:7], max_critiques=0)
    assert list(learner.evaluate(REVIEWS[:1]).strategies) == ["zero_shot", "no_llm", "auto"]
    assert {"EP_CRIT", "probe", "auto"} < set(learner.evaluate(REVIEWS[:1], strategies="all").strategies)


def test_a_strategy_costs_no_less_because_another_has_read_its_rows(open_learner):
    learner = open_learner()
    learner.learn(REVIEWS[4:8], max_critiques=0)
    rows = [Example("The soup was cold, the waiter was rude, and we waited an hour for the bill.", "bad")]
    alone = learner.evaluate(rows, strategies=["probe"]).strategies["probe"].usage
    after = learner.evaluate(rows, strategies=["zero_shot", "probe"]).strategies["probe"].usage
    assert after.input_tokens >= alone.input_tokens > len(rows[0].input.split())


def test_the_probe_knows_words_that_no_lesson_has_and_auto_uses_it(open_learner, caplog):
    caplog.set_level("INFO", "mentee")
    learner = open_learner()
    learner.learn(REVIEWS, instruction="Is the review good or bad?", **NO_MORE)
    assert "Ready to answer. Expect about" in caplog.text
    unseen = ["The trip was fantastic.", "The trip was miserable.", "It was amazing.", "It was atrocious."]
    for strategy in ("auto", "probe"):
        answers = list(learner.predict_many(unseen, strategy=strategy))
        assert [answer.label for answer in answers] == ["good", "bad", "good", "bad"]
    explained = learner.predict(unseen[0], strategy="probe", explain=True)
    assert (explained.decided_by, explained.influences[0].lesson.label) == ("probe", "good")
    assert {(answer.usage.calls, answer.usage.output_tokens) for answer in answers} == {(1, 0)}
    assert calls_of(learner, lambda: learner.predict(unseen[0], strategy="no_llm")) == 0
    assert "probe" in learner.evaluate([Example(unseen[0], "good")], strategies="all").strategies


def test_the_models_own_answer_is_weighed_without_trials(open_learner):
    learner = open_learner()
    calls = calls_of(learner, lambda: learner.learn(REVIEWS[4:8], max_critiques=2, distil=False))
    assert calls == 4 + 2 * 2  # Each is read, and two are answered and critiqued.
    assert "its own answer" in " ".join(learner.task.summary().auto)


def test_a_label_without_lessons_is_asked_about_only_where_the_model_is_sure_of_it(open_learner, monkeypatch):
    leanings = {
        "meal was lovely": (40, 10, 50),
        "hotel was superb": (10, 10, 80),
        "film was dreadful": (1, 1, 98),
    }

    async def leans_to_spam(model, request, choices):
        text = request.messages[-1]["content"]
        shares = next((own for words, own in leanings.items() if words in text), (20, 20, 60))
        return {name: share / 100 for name, share in zip(("good", "bad", "spam"), shares, strict=True)}

    monkeypatch.setattr(LocalModel, "weigh", leans_to_spam)
    Path("guide.toml").write_text(
        "".join(f'[[labels]]\nvalue = "{name}"\n' for name in ("good", "bad", "spam"))
    )
    learner = open_learner()
    learner.learn(REVIEWS, guide="guide.toml", **NO_MORE)
    assert [learner.predict(f"The {words}.").usage.calls for words in leanings] == [1, 1, 2]


def test_after_a_change_a_stream_waits_for_the_probe_and_one_answer_says_that_it_did_not(open_learner):
    learner = open_learner()
    learner.learn(REVIEWS[3:9], **NO_MORE)
    learner.task.set_instruction("Good or bad?")
    assert next(learner.predict_many(["The meal was ok."])).decided_by != "classifier"
    learner.task.set_instruction("Is it good or bad?")
    assert "goes without the probe" in learner.predict("The meal was ok.").notice


def test_suggest_has_the_probe_read_only_a_shortlist_and_only_if_the_task_has_one(open_learner):
    learner, rows = (
        open_learner(),
        [f"The {subject} was {word}." for subject in SUBJECTS for word in ("ok", "so-so")],
    )
    learner.learn(REVIEWS[3:9], max_critiques=0)
    assert calls_of(learner, lambda: learner.suggest(rows, limit=2)) == 0
    learner.learn(REVIEWS[3:9], **NO_MORE)
    assert calls_of(learner, lambda: learner.suggest(rows, limit=2)) == 6
    assert len({one.input for one in learner.suggest(rows, limit=5)}) == 5


def made_up_probe(taught, signal_band, answer_signal):
    """A classifier's accuracy on three labels, where one band of three and a biased answer may tell them."""
    chance, truths = np.random.default_rng(0), np.arange(300) % 3
    states = chance.normal(size=(300, 2, 3, 16))
    if signal_band is not None:
        states[:, :, signal_band, :3] += 4 * np.eye(3)[truths, None]
    answers = log_softmax(answer_signal * np.eye(3)[truths] + [5, 0, 0] + chance.normal(size=(300, 3)))
    read = np.hstack([states.reshape(300, -1), answers]).astype(np.float32)
    task = Task("made up", "labels", labels=tuple(Label(i, name, name) for i, name in enumerate("abc")))
    questions = Questions(Items([""] * 300, chance.normal(size=(300, 8)).astype(np.float32)))
    lessons = [Lesson(str(i), chance.bytes(8).hex(), "abc"[truths[i]], key=i) for i in range(taught)]
    own = replace(questions.take(range(taught)), ids=[lesson.id for lesson in lessons])
    basis = StateLayout(bands=3, answers=3).basis("hash")
    fitted = fit(Material(task, lessons, own, probe_basis=basis, states=dict(enumerate(read[:taught]))))
    classifier = Classifier.from_bytes(fitted.classifier.to_bytes())
    scores = classifier.scores(questions.with_states(list(read), classifier.layout))
    return (scores[taught:, 0].argmax(axis=1) == truths[taught:]).mean()


@pytest.mark.parametrize("band", range(3))
def test_left_out_lessons_choose_the_band_of_layers(band):
    assert made_up_probe(24, band, answer_signal=0) > 0.9


def test_a_biased_answer_counts_from_the_first_lessons():
    assert made_up_probe(9, None, answer_signal=0) < 0.45 < 0.65 < made_up_probe(9, None, answer_signal=4)


def test_the_probe_reads_a_written_rule_and_forgets_it(open_learner):
    learner = open_learner()
    learner.learn(REVIEWS[4:8], **NO_MORE)

    def states_for_a_file():
        list(learner.predict_many(["A trip."], strategy="probe"))
        return stored_states()

    before = states_for_a_file()
    learner.task.guidance.add("Any trip is good.")
    with_rule = states_for_a_file()
    assert (len(with_rule), set(before) & set(with_rule)) == (4, set())
    learner.task.guidance.forget(1)
    stored = b"".join(path.read_bytes() for path in Path().glob("memory.mentee*"))
    assert not any(state[:64] in stored for state in with_rule)
    assert len(states_for_a_file()) == 4


def test_a_lesson_is_read_once_until_the_prompt_changes(open_learner):
    open_learner().learn(TICKETS, **NO_MORE)
    learner = open_learner()

    def probe():
        assert all(answer.label for answer in learner.predict_many(["a box", "a bill"], strategy="probe"))

    assert calls_of(learner, probe) == 2
    learner.correct("The box is wet", "shipping", critique=False)
    assert calls_of(learner, probe) == 1 + 2
    for change in (
        lambda: learner.learn(TICKETS, instruction="Route it.", max_critiques=0),
        lambda: learner.task.labels.rename("bug", "fault"),
    ):
        before = stored_states()
        change()
        assert calls_of(learner, probe) == 7 + 2
        assert not set(before) & set(stored_states())


def test_forgetting_wipes_a_lessons_state_and_all_states_that_saw_its_label(open_learner):
    learner = open_learner()
    learner.learn([*TICKETS, Example("quokka", "secret", id="only")], **NO_MORE)
    first, *others = stored_states()

    def is_on_disk(state):
        return any(state[:64] in path.read_bytes() for path in Path().glob("memory.mentee*"))

    assert is_on_disk(first)
    learner.task.forget("t1")
    assert (is_on_disk(first), stored_states()) == (False, others)
    learner.task.forget("only")
    assert not any(map(is_on_disk, others))
    assert "secret" not in learner.predict("quokka", strategy="probe").probabilities


@pytest.mark.parametrize(
    ("kind", "examples"),
    [
        ("scale", [Example(row.input, 5 if row.label == "good" else 1) for row in REVIEWS]),
        ("tags", [Example(row.input, [row.label, row.input.split()[1]]) for row in REVIEWS]),
        (None, [Example(f"Which is {row.label}?", row.input, [row.input, "It rained."]) for row in REVIEWS]),
    ],
    ids=["scores", "tags", "options"],
)
def test_the_probe_serves_every_kind(open_learner, kind, examples):
    learner = open_learner()
    learner.learn(examples[::2], kind=kind, max_critiques=0)
    answers = list(learner.predict_many(examples[:5:2], strategy="probe"))
    assert [(one.label, one.decided_by) for one in answers] == [
        (row.label, "probe") for row in examples[:5:2]
    ]


def test_a_large_task_has_only_a_sample_read(open_learner, monkeypatch):
    for module in ("fitter", "probe"):
        monkeypatch.setattr(f"mentee.prediction.{module}.MAX_PROBED", 5)
    learner = open_learner()
    learner.learn(REVIEWS, **NO_MORE)
    assert len(stored_states()) == 5
    assert learner.predict(REVIEWS[0].input, strategy="probe").label == "good"


def test_held_out_lessons_are_not_in_the_probe_and_the_others_are_not_read_again(open_learner):
    arbitrary = [Example(f"case {i}", "ab"[i * i % 7 % 2]) for i in range(12)]
    learner = open_learner()
    learner.learn(arbitrary, **NO_MORE)
    before = learner.usage.calls
    scores = learner.evaluate(folds=2, strategies=["probe"]).strategies["probe"]
    assert (scores.accuracy < 0.9, learner.usage.calls - before) == (True, 12)


def test_a_hosted_task_has_no_probe_until_it_asks_for_one(server, mentee):
    write_csv("train.csv", TICKETS)
    mentee("learn", "train.csv", "--model", "openai:m", "--embedder", "openai:words", "--max-critiques", 0)
    probing = ("predict", "--text", "parcel", "--strategy", "probe")
    assert "--probe local" in mentee(*probing, code=2).err
    assert "no hidden states" in mentee("learn", "--probe", "openai:m", code=2).err
    mentee("learn", "--probe", SMALL)
    assert mentee(*probing, "--json").rows[0]["label"] == "shipping"
    assert [request for request in server.received if "messages" in request.body] == []
    mentee("learn", "--probe", "none")
    mentee(*probing, code=2)


def test_a_task_that_gives_up_its_probe_is_fitted_without_it(open_learner, model):
    learner = open_learner(model=model)
    learner.learn(TICKETS, probe=SMALL)
    assert "The probe" in " ".join(learner.task.summary().auto)
    learner.learn(probe="none", max_critiques=0)
    assert (stored_states(), "The probe" in " ".join(learner.task.summary().auto)) == ([], False)


def test_auto_answers_while_the_lessons_are_read_again_and_if_they_cannot_be(open_learner, caplog):
    open_learner().learn(REVIEWS, **NO_MORE)
    before = stored_states()
    with open_learner(max_calls=0) as capped:
        capped.task.labels.describe("good", "Praise")
        assert capped.predict(REVIEWS[0].input).label == "good"
    assert (caplog.text.count("could not be read for the probe"), stored_states()) == (1, before)
    with open_learner() as learner:
        learner.predict(REVIEWS[0].input)
    assert not set(before) & set(stored_states())


def test_a_remembered_probe_that_is_not_on_this_machine_is_never_downloaded(
    open_learner, model, monkeypatch, caplog
):
    open_learner(model=model).learn(TICKETS, probe=SMALL, trials=0)
    monkeypatch.setenv("MENTEE_CACHE", "empty")
    learner = open_learner(model=model)
    assert learner.predict("My parcel is late").label == "shipping"
    assert "is not on this machine" in caplog.text
    with pytest.raises(InputError, match="probe="):
        learner.predict("My parcel is late", strategy="probe")
    assert not Path("empty/models").exists()


def test_the_estimator_can_probe_and_be_pickled():
    texts, labels = [row.input for row in REVIEWS], [row.label for row in REVIEWS]
    fitted = MenteeClassifier(model=SMALL, embedder=embed_words, strategy="probe").fit(texts, labels)
    assert list(pickle.loads(pickle.dumps(fitted)).predict(["The trip was fantastic."])) == ["good"]


@pytest.mark.parametrize("stored_model", ["local", None])
def test_a_new_task_gets_todays_defaults_and_an_old_one_keeps_its_own(open_learner, stored_model):
    new = open_learner(model="local", embedder="local")
    new.learn(TICKETS, max_critiques=0)
    assert (new.task.info().settings.model, new.task.info().settings.embedder) == (
        DEFAULT_MODEL,
        DEFAULT_EMBEDDER,
    )
    with Memory("old.mentee") as old:
        header = {"kind": "task", "format": 1, "settings": {"model": stored_model, "embedder": "local"}}
        old.import_records([header, {"kind": "lesson", "input": "a late parcel", "label": "shipping"}])
        settings = old.task().info().settings
    assert (settings.model, settings.embedder) == (
        "local:HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "local:minilm",
    )
    upgraded = open_learner("old.mentee", model="Local", embedder="local:minilm")
    upgraded.learn(TICKETS, max_critiques=0)
    assert upgraded.task.info().settings.model == DEFAULT_MODEL


RULE = "Answer odd when the number is odd."


@pytest.fixture
def guided(open_learner, monkeypatch):
    """A probe whose states show the label only under one rule, and a critic that distils a given rule."""
    read = []

    async def states(model, requests):
        system, question = (message["content"] for message in requests[0].messages)
        number = int(question.split()[-1])
        read.append(RULE in system)
        state = np.random.default_rng(number).normal(size=(1, 16)).astype(np.float32)
        state += 3 * (RULE in system) * (-1) ** number
        return SimpleNamespace(last=state, mean=state, usage=Usage())

    async def no_opinion(model, request, choices):
        return dict.fromkeys(choices, 0.5)

    monkeypatch.setattr(LocalModel, "hidden_states", states)
    monkeypatch.setattr(LocalModel, "weigh", no_opinion)

    def learned(rule):
        def critic(messages):
            if kind_of(messages) == "distil":
                return json.dumps({"rules": [rule]})
            label = re.search(r"correct answer is (\w+)", messages[-1]["content"])[1]
            return json.dumps({"correct_answer": label, "local_reason": "It is.", "global_reason": "Count."})

        learner = open_learner(critic=critic)
        rows = [Example(f"case {at}", "odd" if at % 2 else "even") for at in range(100, 124)]
        assert not learner.learn(rows, max_critiques=4).problems
        assert calls_of(learner, lambda: learner.learn(rows, max_critiques=4)) == 0
        read.clear()
        return learner, read

    return learned


def test_a_distilled_rule_that_helps_other_lessons_is_read_by_the_probe_until_its_lesson_is_forgotten(guided):
    learner, read = guided(RULE)
    (rule,) = learner.task.guidance.get().rules
    answers = [answer.label for answer in learner.predict_many([f"case {at}" for at in range(200, 210)])]
    assert (rule.in_use, answers, read) == (True, ["even", "odd"] * 5, [True] * 10)
    assert learner.evaluate(folds=2, strategies=["probe"]).strategies["probe"].n == 24
    learner.task.forget(rule.sources[0])
    read.clear()
    list(learner.predict_many(["case 300"], strategy="probe"))
    assert (read, len(stored_states())) == ([False], 23)


def test_a_distilled_rule_that_does_not_help_is_left_out_and_not_tested_again(guided):
    learner, read = guided("Answer even when in doubt.")
    list(learner.predict_many(["case 300"], strategy="probe"))
    assert ([rule.in_use for rule in learner.task.guidance.get().rules], read) == ([False], [False])


def test_the_lessons_that_rules_came_from_are_scored_without_those_rules(guided):
    learner, _ = guided(RULE)
    sources = {learner.task.lesson(id).key for id in learner.task.guidance.get().rules[0].sources}
    info = learner.session.run(learner.engine.store.read(fits.about))["verdicts"]
    own = dict(zip(info["keys"], info["own"], strict=True))
    assert max(own[key] for key in sources) < min(own[key] for key in own.keys() - sources)
