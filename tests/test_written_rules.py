"""What a person writes takes effect at once."""

import json
import logging
import re
from pathlib import Path

import pytest
from helpers import kind_of, obedient_reply, write_csv
from tickets import answer, question_in, thefts, tickets

from mentee import Example, InputError
from mentee.models.local.model import LocalModel
from mentee.models.request import Reply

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


def number_in(text):
    return int(next(iter(re.findall(r"\d+", text)), 0))


TEXTS = [row.input for row in tickets(62)[42:]]
FRENCH = [f"Mon {thing} est {state}" for thing in ("colis", "compte", "prix", "site") for state in "abcde"]
# Each rule with its condition, rows that meet it, and rows like those that do not.
CASES = {
    "amount": (
        "A ticket about more than 500 pounds goes to manager.",
        lambda text: number_in(text) > 500,
        [f"{text}, {501 + 40 * at} pounds" for at, text in enumerate(TEXTS)],
        [f"{text}, {500 - 20 * at} pounds" for at, text in enumerate(TEXTS)],
    ),
    "date": (
        "Anything from before 2020 is manager.",
        lambda text: 0 < number_in(text) < 2020,
        [f"{text} since {2019 - at}" for at, text in enumerate(TEXTS)],
        [f"{text} since {2020 + at % 5}" for at, text in enumerate(TEXTS)],
    ),
    "length": (
        "A ticket of over twelve words goes to manager.",
        lambda text: len(text.split()) > 12,
        [" ".join([text] * 5) for text in TEXTS],
        TEXTS,
    ),
    "language": ("French tickets go to manager.", lambda text: " est " in text, FRENCH, TEXTS),
    "no label": ("Escalate French tickets.", lambda text: " est " in text, FRENCH, TEXTS),
}
AMOUNT, IS_LARGE, LARGE, SMALL = CASES["amount"]
LESSONS = [
    *tickets(62)[:36],
    *(Example(f"I want your boss, {at}0 pounds or not", "manager") for at in range(6)),
]


def obeys(rule, is_met, ruled="manager", guess="bug", with_basis=False):
    """A model that follows this rule where it is shown and met, and makes the same poor guess elsewhere."""

    def model(messages):
        applies = rule in messages[0]["content"] and is_met(question_in(messages))
        basis = {"basis": "guidance" if applies else "other"} if with_basis else {}
        return json.dumps({"answer": ruled if applies else guess} | basis)

    return model


def labels(learner, texts, **options):
    return [said.label for said in learner.predict_many(texts, **options)]


@pytest.mark.parametrize("case", CASES)
def test_every_covered_row_follows_a_rule_and_the_others_keep_their_answer(open_learner, case):
    rule, is_met, covered, others = CASES[case]
    learner = open_learner(model=obeys(rule, is_met))
    learner.learn(LESSONS, max_critiques=0)
    before = labels(learner, others)
    learner.task.guidance.add(rule)
    answers = list(learner.predict_many(covered))
    assert {(said.label, said.decided_by, said.by_rule, said.rules) for said in answers} == {
        ("manager", "model", True, (rule,))
    }
    assert labels(learner, others) == before
    assert len(set(before)) > 2


def test_a_model_that_says_it_only_guessed_a_rules_label_overrules_nothing(open_learner):
    learner = open_learner(model=obeys(AMOUNT, IS_LARGE, guess="manager", with_basis=True))
    learner.learn(tickets(120) + LESSONS[36:], max_critiques=0)
    learner.task.guidance.add(AMOUNT)
    assert set(labels(learner, LARGE)) == {"manager"}
    assert labels(learner, TEXTS) == labels(learner, TEXTS, strategy="no_llm")


def test_a_rule_takes_one_call_a_row_as_the_estimate_says(open_learner):
    learner = open_learner(model=obeys(AMOUNT, IS_LARGE))
    learner.learn(LESSONS, max_critiques=0)
    learner.task.guidance.add(AMOUNT)
    rows = [*LARGE, *SMALL]
    assert learner.estimate_answering(rows).calls == len(rows)
    assert [said.usage.calls for said in learner.predict_many(rows)] == [1] * len(rows)


# A guide, the answer for each team, the rule's end, and the model's answers with and without the rule.
KINDS = {
    "tags": ('kind = "tags"', lambda team: [team, *["urgent"] * (team == "bug")], "urgent", ["urgent"], []),
    "scale": ('kind = "scale"', len, "3", 3, 8),
    "record": (
        'instruction = "Route it."',
        lambda team: {"team": team},
        "bug",
        {"team": "bug"},
        {"team": "shipping"},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_other_kinds_follow_a_rule_in_what_it_names(open_learner, kind):
    guide, label_for, named, ruled, guess = KINDS[kind]
    rule, wanted = f"Over 500 pounds is {named}.", ("billing", "urgent") if kind == "tags" else ruled
    learner = open_learner(model=obeys(rule, IS_LARGE, ruled, guess))
    Path("guide.toml").write_text(guide)
    learner.learn(
        [Example(row.input, label_for(row.label)) for row in tickets(90)], guide="guide.toml", max_critiques=0
    )
    rows = [f"My invoice is too high, {amount} pounds" for amount in (900, 90)]
    before = labels(learner, rows)
    learner.task.guidance.add(rule)
    assert labels(learner, rows) == [wanted, before[1]] != before
    assert learner.predict(rows[0]).by_rule
    assert "cannot follow written rules" in learner.predict(rows[0], strategy="no_llm").notice


@pytest.fixture
def reading_well(open_learner, monkeypatch):
    """Opens a task on a small embedded model that can compare amounts, and reads these demands in rules."""
    complete, asked, demands = LocalModel.complete, [], {}

    async def good_at_numbers(model, request, limit):
        asked.append(name := request.fields[0].name)
        if name == "question":
            return Reply('{"question": "Is it over 500 pounds"}')
        if name == "verdict":
            yes = float(IS_LARGE(question_in(request.messages)))
            return Reply("{}", probabilities={"Yes": yes, "No": 1 - yes})
        if name == "demand":
            demand = next(own for rule, own in demands.items() if rule in request.messages[-1]["content"])
            return Reply(
                "{}",
                probabilities={one: float(f" must {demand}." in one) for one in request.fields[0].choices},
            )
        return await complete(model, request, limit)

    def opened(lessons, rules, **options):
        open_learner().learn(lessons, max_critiques=0, **options)
        learner = open_learner(model="local:smollm2-135m")
        for rule in rules:
            learner.task.guidance.add(rule)
        demands.update(rules)
        return learner, asked

    monkeypatch.setattr(LocalModel, "complete", good_at_numbers)
    return opened


def test_the_embedded_model_is_asked_about_each_condition_and_a_yes_gives_the_label(reading_well):
    learner, asked = reading_well(LESSONS[-14:], {AMOUNT: "be manager"})
    large, _, small = learner.predict_many([*LARGE[:2], SMALL[0]])
    assert large.to_dict()["by_rule"] is True
    assert (large.label, large.by_rule, small.by_rule, small.rules) == ("manager", True, False, (AMOUNT,))
    assert [asked.count(name) for name in ("question", "demand", "verdict")] == [1, 1, 4]


def test_a_rule_that_forbids_a_label_never_gives_it(reading_well):
    learner, _ = reading_well(tickets(15), {"Never send over 500 pounds to billing.": "not be billing"})
    invoice, parcel = learner.predict_many(
        [f"My {one}, 900" for one in ("invoice is too high", "parcel is late")]
    )
    assert (invoice.label != "billing", invoice.by_rule, parcel.label, parcel.by_rule) == (
        True,
        True,
        "shipping",
        False,
    )


def test_a_bound_on_a_score_moves_only_what_is_beyond_it(reading_well):
    scores = {"billing": 5, "shipping": 2, "bug": 1}
    lessons = [Example(row.input, scores[row.label]) for row in tickets(15)]
    learner, _ = reading_well(
        lessons, {"Over 500 pounds scores no more than 2.": "be 2 or less"}, kind="scale"
    )
    invoice, parcel = learner.predict_many(
        [f"My {one}, 900" for one in ("invoice is too high", "parcel is late")]
    )
    assert (invoice.label <= 2, invoice.by_rule, parcel.label, parcel.by_rule) == (True, True, 2, False)


def test_rules_that_contradict_each_other_give_no_sure_answer(reading_well):
    learner, _ = reading_well(
        tickets(15), {f"Over 500 pounds is {one}.": f"be {one}" for one in ("billing", "bug")}
    )
    said = learner.predict("My parcel is late, 900 pounds")
    assert (said.label in ("billing", "bug"), said.confidence <= 0.5) == (True, True)
    assert "ask for different answers" in said.notice


@pytest.mark.parametrize(
    "rule", ["Never send over 500 pounds to billing.", "Over 500 pounds cannot be billing."]
)
def test_any_model_can_obey_a_rule_that_forbids_a_label(open_learner, rule):
    learner = open_learner(model=obeys(rule, IS_LARGE, ruled="bug", guess="billing"))
    learner.learn(tickets(90), max_critiques=0)
    learner.task.guidance.add(rule)
    large, small = learner.predict_many([f"My invoice is too high, {amount}" for amount in (900, 90)])
    assert (large.label, large.by_rule, small.label, len(small.lessons)) == ("bug", True, "billing", 5)


def test_a_rule_on_one_tag_takes_no_other_away(open_learner):
    rule = "Over 500 pounds is urgent."
    learner = open_learner(model=obeys(rule, IS_LARGE, ["urgent"], [], with_basis=True))
    learner.learn([Example(row.input, KINDS["tags"][1](row.label)) for row in tickets(90)], max_critiques=0)
    for text in (rule, "A VAT question is billing."):
        learner.task.guidance.add(text)
    assert learner.predict("My invoice is too high, 900 pounds").label == ("billing", "urgent")


def test_a_rule_that_cannot_work_as_written_is_remarked_on(learner, caplog):
    learner.learn(tickets(12), mask="email", max_critiques=0)
    learner.task.guidance.add("A refund is billing.")
    assert "rule" not in caplog.text
    learner.task.guidance.add("Mail from ceo@example.com goes to legal.")
    assert ("names none of the task's labels" in caplog.text, "masked" in caplog.text) == (True, True)


def test_the_conflicts_of_a_denial_are_the_lessons_that_have_its_label(learner):
    learner.learn(tickets(60), max_critiques=0)
    learner.task.guidance.add("A parcel is never billing.")
    learner.task.guidance.add("Never send a refund to billing.")
    parcels = [one for one in learner.conflicts() if one.rule.startswith("A parcel")]
    refunds = [one for one in learner.conflicts() if one.rule.startswith("Never")]
    assert {one.lesson.label for one in parcels} <= {"billing"}
    assert {one.lesson.input for one in refunds} >= {
        row.input for row in tickets(60) if "refund" in row.input
    }
    assert {one.label for one in refunds} == {None}


def test_a_rule_comes_before_out_of_scope_and_the_least_confidence(open_learner):
    rule, is_met, covered, _ = CASES["language"]
    learner = open_learner(model=obeys(rule, is_met))
    Path("guide.toml").write_text('out_of_scope = "other"\nmin_confidence = 0.8')
    learner.learn(LESSONS, guide="guide.toml", max_critiques=0)
    rows = [covered[0], "boil eggs gently"]
    assert labels(learner, rows) == ["other", "other"]
    learner.task.guidance.add(rule)
    assert labels(learner, rows) == ["manager", "other"]


def test_conflicts_are_all_listed(learner):
    learner.learn(
        [*LESSONS, *(Example(f"Send back £{600 + at}", "billing") for at in range(25))], max_critiques=0
    )
    learner.task.guidance.add(AMOUNT)
    assert sum("£" in conflict.lesson.input for conflict in learner.conflicts()) == 25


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
    assert "more, which 'mentee memory conflicts' lists" in mentee("memory", "conflicts", "--limit", "2").out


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
