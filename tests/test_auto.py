"""The scripted models here show that `auto` weighs its evidence rightly, never how accurate it is."""

import json
import random
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import (
    TICKETS,
    embed_words,
    files_holding,
    kind_of,
    obedient_reply,
    text_of,
    wait_until,
    write_csv,
)
from study_helpers import STAND_IN, rows_of, write_datasets

from mentee import Example, InputError, Memory

TOPICS = {
    "billing": "invoice refund charge payment price receipt",
    "shipping": "parcel courier delivery box tracking late",
    "bug": "crash login screen error freeze button",
}


def clear(count, seed=0):
    """Their words give their labels away."""
    chance = random.Random(seed)
    labels = [list(TOPICS)[at % 3] for at in range(count)]
    return [
        Example(f"{' '.join(chance.sample(TOPICS[one].split(), 3))} n{seed}x{at}", one)
        for at, one in enumerate(labels)
    ]


def cryptic(count, start=0):
    """Only a reader who can divide by three knows their labels."""
    return [Example(f"case c{at}", list(TOPICS)[at % 3]) for at in range(start, start + count)]


def embed_apart(texts):
    """So wide that no two words share a vector, which would make a new case look like a lesson."""
    return embed_words(texts, width=16384)


def knows(messages):
    if kind_of(messages) != "answer":
        return obedient_reply(messages)
    number = re.findall(r"case c(\d+)", messages[-1]["content"])
    return json.dumps({"answer": list(TOPICS)[int(number[-1]) % 3] if number else "bug"})


def guesses(messages):
    if kind_of(messages) != "answer":
        return obedient_reply(messages)
    return json.dumps({"answer": random.Random(text_of(messages)).choice(list(TOPICS))})


def test_where_the_lessons_settle_it_the_model_is_not_asked(open_learner):
    learner = open_learner(model=guesses)
    learner.learn(clear(90))
    calls = learner.usage.calls
    answers = list(learner.predict_many(one.input for one in clear(30, seed=1)))
    assert [(one.strategy, one.label) for one in answers] == [
        ("auto", one.label) for one in clear(30, seed=1)
    ]
    assert learner.usage.calls == calls
    assert all(
        one.lessons and sum(one.probabilities.values()) == pytest.approx(1, abs=1e-4) for one in answers
    )


def test_where_only_the_model_knows_it_is_followed_with_the_cheapest_strategy_that_works(open_learner):
    learner = open_learner(model=knows, embedder=embed_apart)
    learner.learn(cryptic(45))
    scores = learner.evaluate(cryptic(30, start=100), strategies=["auto"]).strategies
    assert (scores["auto"].accuracy, scores["auto"].share_asked) == (1, 1)
    assert scores["no_llm"].accuracy < 0.6
    assert "with zero_shot" in learner.task.summary().auto[-1]


def test_where_nobody_knows_confidence_says_so_and_it_abstains(open_learner):
    learner = open_learner(model=guesses, embedder=embed_apart)
    learner.learn(cryptic(60))
    inputs = [one.input for one in cryptic(20, start=100)]
    assert max(one.confidence for one in learner.predict_many(inputs)) < 0.6
    for limit in ({"min_confidence": 0.8}, {"target_accuracy": 0.9}):
        assert {(one.status, one.label) for one in learner.predict_many(inputs, **limit)} == {
            ("abstained", None)
        }
    assert "lower the target" in learner.predict(inputs[0], target_accuracy=0.9).notice
    with pytest.raises(InputError, match="no confidence"):
        learner.predict(inputs[0], strategy="EP_CRIT", min_confidence=0.5)


def test_a_model_that_only_guesses_is_seldom_asked_for_its_luck_in_the_trials(open_learner):
    asked = 0
    for start in range(0, 800, 100):
        learner = open_learner(f"{start}.mentee", model=guesses)
        learner.learn(cryptic(24, start))
        asked += "the model is asked" in learner.task.summary().auto[-1]
    assert asked <= 1


def test_a_lesson_is_tried_without_itself_or_guidance_drawn_from_it_and_only_once(open_learner, model):
    learner = open_learner()
    learner.learn(clear(12), trials=0)
    learner.task.guidance.pin(1)
    learner.task.guidance.add("A house rule.")
    model.prompts.clear()
    learner.learn(clear(12), trials=5)
    assert len(model.prompts) == 5 * 3
    for text in map(text_of, model.prompts):
        assert text.count(text.rpartition("Input: ")[2]) == 1
        assert ("A house rule." in text, "Remember" in text) == (True, False)
    learner.learn(clear(12), trials=5)
    with Memory("copy.mentee") as copy:
        copy.import_records(learner.memory.export())
    open_learner("copy.mentee").learn(clear(12), trials=5)
    assert len(model.prompts) == 5 * 3


@pytest.mark.parametrize("count", [1, 2, 5])
def test_with_a_handful_of_examples_the_model_leads(open_learner, count):
    learner = open_learner(model=knows)
    learner.learn(cryptic(count))
    answer = learner.predict("case c300")
    assert (answer.label, 0 < answer.confidence <= 1) == ("billing", True)


def test_input_unlike_anything_learned_gets_low_confidence(open_learner):
    learner = open_learner(model=knows)
    learner.learn(clear(90))
    assert learner.predict("refund the invoice payment").confidence > 0.9
    assert learner.predict("zebras juggle quietly").confidence < 0.5


def test_a_correction_is_answered_at_once_and_soon_reaches_its_neighbours(open_learner):
    learner = open_learner()
    learner.learn(clear(60), max_critiques=0)
    assert learner.predict("invoice refund charge").label == "billing"
    learner.correct("invoice refund charge", "fraud", critique=False)
    answer = learner.predict("invoice refund charge")
    assert (answer.label, answer.confidence, learner.usage.calls) == ("fraud", 1, 0)
    for text in ("stolen card thief", "thief took card", "card was stolen"):
        learner.correct(text, "fraud", critique=False)
    wait_until(lambda: learner.predict("stolen by a thief", strategy="no_llm").label == "fraud")
    learner.task.labels.rename("fraud", "theft")
    assert learner.predict("stolen by a thief", strategy="no_llm").label == "theft"


def test_forgetting_reaches_the_classifier_and_the_trials(open_learner):
    learner = open_learner()
    learner.learn([*clear(12), Example("quokka marmalade", "secretlabel", id="gone")])
    assert learner.predict("marmalade quokka", strategy="no_llm").label == "secretlabel"
    learner.task.forget("gone")
    assert files_holding("quokka") == files_holding("secretlabel") == []
    assert "secretlabel" not in learner.predict("marmalade quokka", strategy="no_llm").probabilities
    assert files_holding("quokka") == []


def test_options_are_scored_against_those_chosen_and_rejected_before(open_learner):
    def question(at):
        options = [f"space saga {at}", f"romantic comedy {at}", f"court drama {at}"][: 2 + at % 2]
        return Example("Which film?", f"space saga {at}", random.Random(at).sample(options, len(options)))

    learner = open_learner()
    learner.learn(map(question, range(20)), max_critiques=0)
    score = learner.evaluate(list(map(question, range(20, 30))), strategies=["no_llm"]).strategies["no_llm"]
    assert (score.accuracy, learner.usage.calls) == (1, 0)


def test_a_useless_reply_leaves_the_classifier_to_answer_and_a_failed_call_is_reported(open_learner, model):
    learner = open_learner()
    learner.learn(TICKETS)
    model.will("answer", "no idea", "still none", lambda messages: 1 / 0)
    answer = learner.predict("charged twice again")
    assert (answer.status, answer.label, "alone" in answer.notice) == ("answered", "billing", True)
    assert learner.predict("charged twice again").status == "failed"


def test_a_big_file_gets_a_bounded_number_of_calls_spent_on_the_border(open_learner, caplog):
    caplog.set_level("INFO", "mentee")
    border = [
        Example(f"invoice parcel refund courier b{at}", ("billing", "shipping")[at % 2]) for at in range(6)
    ]
    learner = open_learner()
    report = learner.learn(clear(1200) + border)
    assert (report.critiques, "max_critiques=" in caplog.text) == (100, True)
    assert (calls := learner.usage.calls) < 600
    assert all(learner.task.lesson(one.lesson_id).critique for one in border)
    learner.learn(clear(1200) + border)
    assert learner.usage.calls == calls


def test_a_stored_fit_that_cannot_be_read_is_made_again(open_learner):
    open_learner().learn(clear(30))
    with closing(sqlite3.connect("memory.mentee")) as connection, connection:
        connection.execute("UPDATE derived SET payload = x'80049500' WHERE kind = 'fit'")
    assert open_learner().predict("refund invoice", strategy="no_llm").label == "billing"


def test_the_commands_need_no_model_for_no_llm_and_the_two_lists(server, mentee):
    wrong = Example("crash login screen freeze", "billing")
    write_csv("train.csv", [*clear(60), wrong])
    write_csv("new.csv", [*clear(20, seed=1), Example("invoice parcel crash", "bug"), clear(60)[0]])
    mentee("learn", "train.csv", "--embedder", "openai:words", "--model", "openai:gone", "--max-critiques", 0)
    assert re.search(r"it gets 9[78]% of \d\d lessons right", " ".join(mentee("memory", "show").out.split()))
    (suspect,) = mentee("memory", "suspects", "--json").rows
    assert (suspect["input"], suspect["likely_label"]) == (wrong.input, "bug")
    assert mentee("suggest", "new.csv", "--limit", 1, "--json").rows[0]["id"] == 21
    mentee("suggest", "new.csv", "--limit", 50, "--output", "next.csv")
    assert len(Path("next.csv").read_text().splitlines()) == 1 + 21
    done = mentee("predict", "new.csv", "--strategy", "NO_LLM", "--min-confidence", 0.8, "--json")
    assert [row["id"] for row in done.rows if row["status"] == "abstained"] == [21]
    assert "Abstained on 1 of 22" in done.err
    calibration = mentee("eval", "new.csv", "--strategy", "no_llm", "--json").rows[0]["strategies"]["no_llm"][
        "calibration"
    ]
    assert calibration["coverage"][4]["accuracy"] == 1
    assert [request for request in server.received if "messages" in request.body] == []


def test_the_study_takes_both_beside_the_five(server, mentee):
    write_datasets()
    chosen = [f"--strategy={name}" for name in ("zero_shot", "no_llm", "auto")]
    mentee("study", "run", "--dataset=tickets", "--dataset=films", "--experiment=main", *chosen, *STAND_IN)
    assert [(row["no_llm"], row["auto"]) for row in rows_of(mentee, "accuracy", "run")] == [(100, 100)] * 2


def test_a_fit_vouches_only_for_the_model_and_instruction_that_were_tried(open_learner):
    def obeys(messages):
        return (knows if "Divide" in messages[0]["content"] else guesses)(messages)

    learner, inputs = (
        open_learner(model=obeys, embedder=embed_apart),
        [one.input for one in cryptic(30, start=100)],
    )
    learner.learn(cryptic(45), instruction="Guess.")
    learner.learn(cryptic(45), instruction="Divide.")
    assert learner.evaluate(cryptic(30, start=100), strategies=["auto"]).strategies["auto"].accuracy == 1
    untried = open_learner(model=guesses, embedder=embed_apart)
    assert {one.status for one in untried.predict_many(inputs, target_accuracy=0.95)} == {"abstained"}


def test_a_label_without_lessons_is_left_to_the_model_even_if_it_was_of_no_use_before(open_learner):
    def lawyer(messages):
        return '{"answer": "legal"}' if "lawyer" in messages[-1]["content"] else guesses(messages)

    learner = open_learner(model=lawyer)
    learner.learn(clear(90))
    learner.task.labels.describe("legal", "Threats to sue")
    assert learner.predict("my lawyer will sue").label == "legal"


def test_a_short_lived_program_leaves_a_fresh_fit_and_options_are_embedded_once(open_learner):
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return embed_words(texts)

    with open_learner(embedder=embed) as learner:
        learner.learn([Example(f"q{at}", f"a{at}", [f"a{at}", f"b{at}"]) for at in range(9)])
    with open_learner(embedder=embed) as learner:
        audited = Example("new", options=["c", "d"], metadata={"mentee_sampling": "random"})
        learner.correct(audited, "c", critique=False)
    assert (embedded.count("q1"), embedded.count("b1")) == (1, 1)
    assert "of 10 lessons" in open_learner().task.summary().auto[0]


def test_trials_pass_over_lessons_that_were_forgotten_since_the_fit(learner, model):
    def forget_all_lessons(messages):
        with Memory() as memory:
            memory.task().forget(*(lesson.id for lesson in memory.task().lessons()))
        return obedient_reply(messages)

    learner.learn(cryptic(45), trials=0)
    model.will("answer", forget_all_lessons)
    model.prompts.clear()
    assert not learner.learn(instruction="Divide.", distil=False).problems
    assert 0 < len(model.prompts) <= 20 * 3  # The round that had begun.
    assert [record for record in learner.memory.export() if record["kind"] == "trial"] == []


def test_a_model_function_that_runs_out_of_replies_fails_its_row(taught, open_learner):
    learner = open_learner(model=lambda messages: next(iter(())))
    answer = learner.predict("Where is my parcel?", strategy="zero_shot")
    assert (answer.status, "StopIteration" in answer.error) == ("failed", True)


def test_a_rare_label_is_in_the_sample_that_a_large_task_is_fitted_on(learner, monkeypatch):
    monkeypatch.setattr("mentee.prediction.fitter._MAX_LESSONS", 20)
    common = [Example(f"my parcel {at} is late", "shipping") for at in range(200)]
    rare = [Example(f"{word} {word} question", word) for word in ("invoice", "crash", "password")]
    learner.learn([*common, *rare], max_critiques=0)
    for row in rare:
        assert learner.predict(row.label, strategy="no_llm").label == row.label
