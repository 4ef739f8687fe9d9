"""What decided an answer, which lessons moved it, and which rules are in use."""

from dataclasses import replace

import pytest
import topics
from helpers import TICKETS
from stand_in import completion
from tickets import tickets

from mentee import Example

ASKED = "My parcel is late this weekend"


def test_every_answer_says_what_decided_it_and_at_which_revision(learner, model):
    learner.learn(tickets(40), max_critiques=0)
    learner.correct("gift voucher", "bug", critique=False)
    answers = [
        learner.predict("gift voucher"),
        learner.predict(ASKED),
        learner.predict(ASKED, strategy="EP_LABEL"),
    ]
    assert [answer.to_dict()["decided_by"] for answer in answers] == ["correction", "classifier", "model"]
    assert {answer.revision for answer in answers} == {learner.task.info().revision}


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        ("bug", "billing", None),
        (["bug"], ["bug", "billing"], None),
        ({"team": "bug"}, {"team": "billing"}, "record"),
    ],
)
def test_a_disputed_answer_is_as_sure_as_its_share_of_the_votes(learner, first, second, kind):
    as_kind = {str: str, list: lambda label: [label], dict: lambda label: {"team": label}}[type(first)]
    learner.learn([replace(row, label=as_kind(row.label)) for row in tickets(20)], kind=kind, max_critiques=0)
    for author, label in (("Ann", first), ("Bob", first), ("Cy", second)):
        stands = learner.correct(ASKED, label, author=author, critique=False).label
    answer = learner.predict(ASKED)
    assert (answer.label, answer.confidence, answer.disputed) == (stands, 2 / 3, True)
    assert learner.predict(ASKED, min_confidence=0.9).status == "abstained"
    learner.correct(ASKED, second, author="Dee", settle=True, critique=False)
    answer = learner.predict(ASKED)
    assert (answer.label != stands, answer.confidence, answer.disputed) == (True, 1, False)


def test_the_lessons_for_and_against_are_those_that_move_the_answer(learner, open_learner):
    wrong = Example("My parcel is late this week", "bug")
    learner.learn([*tickets(30), wrong], max_critiques=0)
    assert learner.predict(ASKED, strategy="no_llm").influences == ()
    answer = open_learner().predict(ASKED, strategy="no_llm", explain=True)
    pro, con = ([one.lesson for one in answer.influences if sign * one.weight > 0] for sign in (1, -1))
    assert (answer.label, pro[0].input, con[0].label) == ("bug", wrong.input, "shipping")
    learner.task.forget(pro[0].id)
    without = learner.predict(ASKED, strategy="no_llm", explain=True)
    assert (
        {one.lesson.label for one in without.influences if one.weight > 0} == {without.label} == {"shipping"}
    )
    assert pro[0].id not in str(without.to_dict(explain=True))


def test_where_a_sample_stands_in_for_the_lessons_each_is_listed_on_its_own_side(learner, monkeypatch):
    monkeypatch.setattr("mentee.classifier.stacking._MAX_REFERENCE_TEXTS", 60)
    learner.learn(topics.rows(150, noise=0.3), max_critiques=0)
    answers = learner.predict_many(topics.rows(20, seed=1, noise=0.3), strategy="no_llm", explain=True)
    sides = {(one.weight > 0, one.lesson.label == said.label) for said in answers for one in said.influences}
    assert sides == {(True, True), (False, False)}


@pytest.mark.parametrize("kind", ["tags", "scale", "record"])
def test_every_kind_that_a_classifier_answers_is_explained(learner, kind):
    teams = ["billing", "shipping", "bug"]
    as_kind = {"tags": lambda team: [team], "scale": teams.index, "record": lambda team: {"team": team}}
    learner.learn(
        [replace(row, label=as_kind[kind](row.label)) for row in tickets(30)], kind=kind, max_critiques=0
    )
    answer = learner.predict(ASKED, strategy="no_llm", explain=True)
    assert (answer.influences[0].lesson.label, answer.decided_by) == (answer.label, "classifier")


def test_a_choice_among_options_is_explained_by_the_lessons_with_like_options(learner):
    pairs = [("green tea", "black coffee"), ("red apple", "sour lemon"), ("soft jazz", "loud metal")]
    learner.learn([Example("Which one?", pair[0], pair) for pair in pairs], max_critiques=0)
    answer = learner.predict(
        "Which one?", options=["iced coffee", "iced tea"], strategy="no_llm", explain=True
    )
    assert (answer.label, answer.influences[0].lesson.label) == ("iced tea", "green tea")


def test_only_a_rule_that_auto_shows_is_in_use(taught, mentee):
    taught.task.guidance.add("A late refund is billing.")
    *distilled, written = taught.task.guidance.get().rules
    assert (written.in_use, {rule.in_use for rule in distilled}) == (True, {False})
    assert taught.predict("a late refund").guidance == (written.text,)
    assert "(not in use)" in mentee("memory", "guidance").out


def test_a_job_says_that_none_of_the_models_replies_could_be_used(serve, server):
    api = serve()
    examples = [{"input": row.input, "label": row.label} for row in TICKETS]
    api.finished(api("POST", "/v1/tasks/tickets/learn", {"examples": examples, "max_critiques": 0}, 202))
    server.decide = lambda request: completion("I would rather not say.")
    job = api.finished(
        api("POST", "/v1/tasks/tickets/files/label", b"text\nI was charged for a parcel\n", 202)
    )
    assert (job["state"], "None of the model's replies" in job["message"]) == ("partial", True)
