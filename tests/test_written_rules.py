"""What a person writes takes effect at once."""

import logging

import pytest
from helpers import kind_of, obedient_reply, write_csv
from tickets import answer, question_in, thefts, tickets

from mentee import InputError

RULE = "A charge made by a thief is fraud, never billing."
MEANING = "A thief or a stranger used the card."


def follows_rules(messages):
    """It knows fraud only if it is told of it. Of the other labels it knows nothing."""
    if kind_of(messages) == "answer":
        is_told = RULE in messages[0]["content"] or MEANING in messages[0]["content"]
        return answer("fraud" if is_told and "thief" in question_in(messages) else "bug")
    return obedient_reply(messages)


@pytest.fixture
def desk(open_learner):
    learner = open_learner(model=follows_rules)
    learner.learn(tickets(160)[:120], max_critiques=20)
    return learner


def test_covered_rows_follow_a_new_rule_and_most_others_cost_no_call(open_learner):
    desk = open_learner(model=follows_rules, embedder=None)
    desk.learn(tickets(160)[:120], max_critiques=20)
    others = tickets(160)[120:]
    desk.task.labels.describe("fraud", MEANING)
    desk.task.guidance.add(RULE)
    covered, unrelated = list(desk.predict_many(thefts())), list(desk.predict_many(others))
    assert {(said.label, said.rules) for said in covered} == {("fraud", (RULE,))}
    assert covered[0].to_dict()["rules"] == (RULE,)
    assert [said.label for said in unrelated] == [example.label for example in others]
    assert sum(bool(said.prompt) for said in unrelated) <= 0.3 * len(others)
    assert all(said.rules == () for said in unrelated if not said.prompt)


def test_a_described_label_is_predicted_without_any_rule(desk):
    desk.task.labels.describe("fraud", MEANING)
    assert {said.label for said in desk.predict_many(thefts())} == {"fraud"}


def test_a_rule_outweighs_the_lessons_that_contradict_it(open_learner):
    rule = "A refund is shipping, not billing."

    def model(messages):
        applies = rule in messages[0]["content"] and "refund" in question_in(messages)
        return answer("shipping" if applies else "bug")

    learner = open_learner(model=model)
    learner.learn(tickets(120), max_critiques=0)
    assert learner.predict("My refund is too high now").label == "billing"
    learner.task.guidance.add(rule)
    assert learner.predict("My refund is too high now").label == "shipping"
    conflicts = learner.conflicts(limit=5)
    assert {(conflict.rule, conflict.label, conflict.lesson.label) for conflict in conflicts} == {
        (rule, "shipping", "billing")
    }
    assert "refund" in conflicts[0].lesson.input
    learner.task.undo()
    assert learner.predict("My refund is too high now").label == "billing"


def test_a_correction_of_the_very_input_outranks_a_rule(desk):
    desk.task.labels.describe("fraud", MEANING)
    desk.task.guidance.add(RULE)
    desk.correct(thefts()[0], "billing", critique=False)
    assert [said.label for said in desk.predict_many(thefts()[:2])] == ["billing", "fraud"]


def test_a_snapshot_follows_the_rules_that_it_was_made_with(desk, open_learner):
    desk.task.labels.describe("fraud", MEANING)
    desk.snapshot("v1")
    desk.task.undo()
    frozen = open_learner(model=follows_rules, snapshot="v1")
    assert frozen.predict(thefts()[0]).label == "fraud" != desk.predict(thefts()[0]).label


def test_no_llm_says_once_that_it_cannot_follow_rules(desk, caplog):
    desk.task.guidance.add(RULE)
    with caplog.at_level(logging.WARNING):
        for text in thefts()[:3]:
            desk.predict(text, strategy="no_llm")
    assert caplog.text.count("cannot follow written rules") == 1


def test_adding_a_rule_or_a_label_lists_the_lessons_to_review(mentee):
    write_csv("train.csv", tickets(60))
    mentee("learn", "train.csv", "--max-critiques", "0", "--embedder", "local:minilm")
    listed = mentee("memory", "guidance", "--add", "A refund is shipping, not billing.").out
    assert "refund" in listed.partition("nearest first:\n")[2].splitlines()[0]
    described = mentee("memory", "labels", "--describe", "access", "The login does not work.").out
    assert "login" in described.partition("nearest first:\n")[2].splitlines()[0]
    assert len(mentee("memory", "conflicts", "--limit", "2", "--json").out.splitlines()) == 4


@pytest.mark.both_databases
def test_the_instruction_is_set_alone_and_has_a_history(taught):
    taught.learn(instruction="Sort the mail.")
    taught.task.set_instruction("Pick a queue.", author="ops")
    history = taught.task.instructions()
    assert [entry.text for entry in history] == ["Route the ticket.", "Sort the mail.", "Pick a queue."]
    assert (history[-1].author, taught.task.log()[0].kind) == ("ops", "instruction")
    assert "Pick a queue." in taught.predict("Hello").prompt[0]["content"]
    taught.task.undo()
    assert taught.task.instructions()[-1].text == taught.task.info().instruction == "Sort the mail."
    with pytest.raises(InputError, match="is a text"):
        taught.task.set_instruction(None)


def test_the_command_shows_and_sets_the_instruction(taught, mentee):
    mentee("memory", "instruction", "Pick a queue.")
    assert mentee("memory", "instruction").out == "Pick a queue.\n"
    assert len(mentee("memory", "instruction", "--history").out.splitlines()) == 2
