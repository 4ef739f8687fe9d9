"""Tasks whose label is free text."""

import json
from pathlib import Path

import pytest
from helpers import files_holding, kind_of, write_csv
from stand_in import completion
from tickets import answer, question_in, tickets

from mentee import Example, InputError


def shouts(count, seed=0):
    return [Example(ticket.input, ticket.input.upper() + "!") for ticket in tickets(count, seed)]


def shouter(messages):
    """It shouts only once it has seen that done, and leaves out the exclamation mark."""
    if kind_of(messages) == "critique":
        return json.dumps(
            {"correct_answer": "that", "local_reason": "It is loud.", "global_reason": "Be loud."}
        )
    if kind_of(messages) == "distil":
        return json.dumps({"rules": ["Be loud."]})
    return answer(question_in(messages).upper() if len(messages) > 2 else question_in(messages))


@pytest.fixture
def loud(open_learner):
    learner = open_learner(model=shouter)
    assert learner.learn(shouts(10), kind="text").critiques == 10
    return learner


def test_the_answer_is_written_and_has_no_confidence(loud):
    said = loud.predict("hello there")
    assert (said.label, said.confidence, loud.task.info().labels) == ("HELLO THERE", None, ())
    assert loud.predict("hello there", strategy="SEM_CRIT").guidance == ("Be loud.",)
    loud.correct("hello there", "Hi,\n\nthere.")
    said = loud.predict("hello there")
    assert (said.label, said.confidence) == ("Hi,\n\nthere.", 1)


def test_rows_are_suggested_without_a_guess(loud):
    chosen = loud.suggest([Example(text) for text in ("one two", "three four", "five six")], limit=2)
    assert [(row.label, row.sampling) for row in chosen] == [(None, "diversity")] * 2


@pytest.mark.parametrize(
    "asked",
    [{"strategy": "no_llm"}, {"strategy": "probe"}, {"min_confidence": 0.5}, {"target_accuracy": 0.5}],
)
def test_what_cannot_apply_says_why(loud, asked):
    with pytest.raises(InputError, match="free text"):
        loud.predict("hello there", **asked)


def test_it_is_scored_by_overlap_and_by_the_users_function(loud):
    rows = [Example("one two three", "ONE TWO THREE"), Example("one two four", "ONE TWO FOUR !")]
    result = loud.evaluate(rows, scorer=lambda input, truth, answer: float(answer.isupper()))
    scores = result.to_dict()["strategies"]
    assert "no_llm" not in scores
    assert (scores["auto"]["exact_match"], scores["auto"]["token_f1"]) == (
        0.5,
        pytest.approx((1 + 6 / 7) / 2),
    )
    assert scores["zero_shot"]["chrf"] < 0.5 < scores["auto"]["chrf"] < 1
    assert (scores["zero_shot"]["score"], scores["auto"]["score"]) == (0, 1)
    with pytest.raises(InputError, match="scorer"):
        loud.evaluate(rows, scorer=lambda input, truth, answer: 1 / 0)


def test_another_task_judges_the_answers(server, open_learner, mentee):
    def model(messages):
        if "- pass" not in messages[0]["content"]:
            return shouter(messages)
        return answer("pass" if "answer: ONE" in messages[-1]["content"] else "fail")

    server.decide = lambda request: completion(model(request.messages))
    options = {"model": "openai:stand-in", "embedder": "local:minilm"}
    open_learner(**options).learn(shouts(5), kind="text")
    Path("judge.toml").write_text(
        'instruction = "Is it loud?"\n[[labels]]\nvalue = "pass"\n[[labels]]\nvalue = "fail"\n'
    )
    open_learner(task="judge", **options).learn(guide="judge.toml")
    write_csv("test.csv", [Example("one two", "ONE TWO!"), Example("two one", "TWO ONE!")])
    flags = ["eval", "test.csv", "--strategy", "auto", "--json"]
    assert json.loads(mentee(*flags, "--judge", "judge").out)["strategies"]["auto"]["score"] == 0.5
    Path("scoring.py").write_text("def length(input, truth, answer):\n    return len(answer)\n")
    assert json.loads(mentee(*flags, "--scorer", "scoring.py:length").out)["strategies"]["auto"]["score"] == 7


def test_labels_that_are_nearly_all_different_are_questioned_before_any_call(open_learner, model):
    learner = open_learner()
    with pytest.raises(InputError, match=r"kind=.text"):
        learner.learn(shouts(30))
    assert (model.prompts, learner.task.exists()) == ([], False)
    assert learner.learn(shouts(30), kind="labels").lessons["added"] == 30


@pytest.mark.both_databases
def test_texts_are_masked_exported_and_forgotten(open_learner):
    learner = open_learner(model=shouter)
    rows = [Example("mail a@example.org", "Write to a@example.org.", id=1), Example("hum", "Zugzwang", id=2)]
    learner.learn([*rows, *shouts(3)], kind="text", mask=["email"])
    assert learner.task.lesson(1).label == "Write to [EMAIL]."
    learner.memory.import_records(json.loads(json.dumps(list(learner.memory.export()))), "copy")
    assert learner.memory.task("copy").lessons() == learner.task.lessons()
    learner.memory.task("copy").forget_all()
    learner.task.forget(2)
    assert files_holding("Zugzwang") == files_holding("example.org") == []


def test_rows_are_suggested_without_a_guess_and_no_label_is_suspected(loud):
    suggested = loud.suggest(["My courier never came", "The app froze", "I paid twice"], limit=2)
    assert [(row.label, row.sampling) for row in suggested] == [(None, "diversity")] * 2
    with pytest.raises(InputError, match="needs labels to choose from"):
        loud.suspects()
