"""Distilled rules are tested on lessons that they did not come from, and `auto` uses those that help."""

import json
from pathlib import Path

import pytest
from helpers import TICKETS, kind_of, text_of
from tickets import Counter, parities, tickets

from mentee import Example


@pytest.fixture
def counter():
    return Counter()


@pytest.fixture
def tested(open_learner, counter):
    learner = open_learner(model=counter)
    assert not learner.learn(parities(60), max_critiques=10, trials=40).problems
    return learner


def rules_of(learner):
    return {rule.text: rule for rule in learner.task.guidance.get().rules}


def test_auto_uses_the_rule_that_helps_and_not_the_one_that_hurts(tested):
    helpful, harmful = rules_of(tested)[Counter.HELPFUL], rules_of(tested)[Counter.HARMFUL]
    assert (helpful.evidence.helps, helpful.evidence.broke) == (True, ())
    assert (harmful.evidence.helps, harmful.evidence.fixed) == (False, ())
    assert {tested.task.lesson(id).label for id in helpful.evidence.fixed} == {"odd"}
    assert set(helpful.sources).isdisjoint(helpful.evidence.tested)
    unseen = parities(20, start=1)
    answers = list(tested.predict_many(unseen))
    assert [said.label for said in answers] == [example.label for example in unseen]
    assert {said.guidance for said in answers} == {(Counter.HELPFUL,)}


def test_the_published_strategies_read_only_the_summary(tested, open_learner, counter):
    tested.snapshot("v1")
    for learner in (tested, open_learner(model=counter, snapshot="v1")):
        assert learner.predict("code bcdfg", strategy="SEM_CRIT").guidance == ("Think hard.",)
        assert learner.predict("code bcdfg").guidance == (Counter.HELPFUL,)


def test_a_contrast_shows_examples_of_both_labels(tested, counter):
    contrasts = [text_of(prompt) for prompt in counter.prompts if "get confused" in prompt[-1]["content"]]
    assert len(contrasts) == 2
    assert all(
        text.count("Correct answer: even") == text.count("Correct answer: odd") == 5 for text in contrasts
    )


def test_learning_again_or_after_an_import_pays_for_nothing(tested, open_learner, counter):
    copy = open_learner("copy.mentee", model=counter)
    copy.memory.import_records(json.loads(json.dumps(list(tested.memory.export()))))
    calls = len(counter.prompts)
    for learner in (tested, copy):
        learner.learn(parities(60), max_critiques=10, trials=40)
    assert (len(counter.prompts), rules_of(copy)) == (calls, rules_of(tested))


@pytest.mark.both_databases
def test_forgetting_a_source_takes_the_rule_from_auto(tested):
    tested.task.forget(rules_of(tested)[Counter.HELPFUL].sources[0])
    assert Counter.HELPFUL not in rules_of(tested)
    assert tested.predict("code bcdfg").guidance == ()
    assert tested.memory.check() == []


def test_a_rule_that_the_user_removed_stays_out(tested):
    tested.task.guidance.remove(list(rules_of(tested)).index(Counter.HELPFUL) + 1)
    tested.distil(force=True)
    assert Counter.HELPFUL not in rules_of(tested)


def test_held_out_lessons_are_in_no_contrast(tested, counter):
    counter.prompts.clear()
    result = tested.evaluate(holdout=0.25, strategies=["auto"])
    contrasts = "".join(
        text_of(prompt) for prompt in counter.prompts if "get confused" in prompt[-1]["content"]
    )
    assert contrasts
    assert not any(example.input in contrasts for example in result.examples)
    assert result.strategies["auto"].accuracy > result.strategies["no_llm"].accuracy


def test_no_rule_is_tested_where_the_classifier_makes_no_mistake(open_learner, model):
    learner = open_learner()
    learner.learn(tickets(60), max_critiques=10)
    assert not any(rule.evidence or rule.by_contrast for rule in learner.task.guidance.get().rules)


def test_the_command_shows_each_rules_evidence(tested, mentee):
    listing = mentee("memory", "guidance").out
    assert f"{Counter.HELPFUL} [fixed 3 and broke 0 of 10: it helps]" in listing
    number = list(rules_of(tested)).index(Counter.HARMFUL) + 1
    assert mentee("memory", "guidance", "--evidence", str(number)).out.count("  even  code ") == 7


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("Answer billing when money is at stake.", "Answer billing when money is at stake."),
        ("Answer billing for order 48213.", None),
        ("Answer billing if Marlow writes.", None),
        ("Answer billing if marlow writes.", None),
        ("Answer billing if they were charged twice for the very same order.", None),
        ("Answer billing for sums, such as 19.99 or so.", "Answer billing for sums."),
        (
            "Answer billing for an order (like 48213) that cost too much.",
            "Answer billing for an order that cost too much.",
        ),
        ("Answer billing above 500 in Euroland.", "Answer billing above 500 in Euroland."),
    ],
)
def test_a_rule_does_not_quote_its_lessons(learner, model, written, kept):
    text = "I was charged twice for the very same order 48213 in Euroland, 19.99 each. Yours, Marlow"
    model.will("distil", json.dumps({"rules": [written, "Be brief."]}))
    learner.learn([Example(text, "billing"), *TICKETS], instruction="Route tickets from Euroland.")
    assert [rule.text for rule in learner.task.guidance.get().rules] == [*filter(None, [kept]), "Be brief."]


@pytest.mark.parametrize("name", ["okafor", "OKAFOR", "Okafor"])
def test_a_rare_word_of_one_lesson_stays_out_of_rules_in_any_case(learner, model, name):
    rules = ["Answer billing if okafor writes.", "Answer billing for a chargeback.", "Mind who doesn't pay."]
    model.will("distil", json.dumps({"rules": rules}))
    texts = [f"{name} doesn't want a chargeback", "Stop the chargeback"]
    learner.learn([*(Example(text, "billing") for text in texts), *TICKETS])
    assert [rule.text for rule in learner.task.guidance.get().rules] == rules[1:]


def test_the_ordinary_words_of_another_language_are_not_rare(learner, model):
    model.will("distil", json.dumps({"rules": ["Paket gecikirse kargo de."]}))
    texts = {"paket hâlâ gelmedi, nerede kaldı": "kargo", "kartımdan ücret yanlış çekildi": "fatura"}
    learner.learn([Example(text, label) for text, label in texts.items()])
    assert [rule.text for rule in learner.task.guidance.get().rules] == ["Paket gecikirse kargo de."]


def test_rules_that_all_quote_are_dropped_and_not_paid_for_again(learner, model, caplog):
    model.will("distil", *[json.dumps({"rules": ["Answer billing for order 48213."]})] * 2)
    examples = [Example("Order 48213 cost too much", "billing"), *TICKETS]
    assert not learner.learn(examples).problems
    assert (learner.task.guidance.get().rules, "No rule was kept" in caplog.text) == ((), True)
    learner.learn(examples)
    assert len(model.asked("distil")) == 2


def test_a_new_instruction_critic_or_template_refreshes_the_guidance(taught, open_learner, model):
    def other_critic(messages):
        return model(messages)

    def calls_of(distil):
        before = len(model.prompts)
        distil()
        return [kind_of(prompt) for prompt in model.prompts[before:]]

    Path("prompts").mkdir()
    Path("prompts/distil.jinja").write_text('{{ entries | join("\n") }}\nReply {"rules": []}')
    assert calls_of(taught.distil) == []
    taught.task.set_instruction("Pick a queue.")
    for learner in (taught, open_learner(critic=other_critic), open_learner(prompts="prompts")):
        first, again = calls_of(learner.distil), calls_of(learner.distil)
        assert ([kind for kind in first if kind != "answer"], again) == (
            ["distil"],
            [],
        )  # Answers are trials.
    assert calls_of(lambda: learner.distil(force=True)) == ["distil"]
