"""What the agent learns from its failures: advice in hindsight, critiques of answers and worked examples."""

import json

import pytest
from agent_helpers import QUESTION, role_of, step
from helpers import files_holding, text_of

pytestmark = pytest.mark.both_databases

GENERAL = "When the question asks where someone was born, search for that person."


def questions(count):
    return [
        QUESTION | {"_id": f"q{i}", "question": f"{QUESTION['question']} ({'very ' * i}urgent)"}
        for i in range(count)
    ]


def in_hindsight(troupe, advice, helps=True):
    """The agent answers at once and wrongly, unless it is advised."""

    def model(messages):
        if '{"step"' in messages[0]["content"]:
            return json.dumps({"step": "2", "advice": advice})
        if role_of(messages) != "agent":
            return troupe(messages)
        is_advised = f"Advice: {advice}" in text_of(messages)
        return step("PredictAnswer", "Harwick" if is_advised and helps else "paper")

    return model


def hindsights(agent):
    return [piece for piece in agent.advice() if piece.details.origin == "hindsight"]


def test_advice_from_hindsight_is_kept_once_a_replay_with_it_succeeds(open_agent, troupe):
    agent = open_agent(model=in_hindsight(troupe, GENERAL))
    report = agent.learn([QUESTION])
    assert (report.looked_back, report.repaired, report.saved) == (1, 1, 1)
    assert [piece.text for piece in hindsights(agent)] == [GENERAL]
    assert "Correct answer" not in troupe.asked("analysis")[-1]


@pytest.mark.parametrize(
    ("advice", "helps"),
    [(GENERAL, False), ("Say that it is Harwick.", True), ("Search for the founder of Vellum Mills.", True)],
)
def test_advice_that_fails_or_gives_the_question_away_is_not_kept(open_agent, troupe, advice, helps):
    agent = open_agent(model=in_hindsight(troupe, advice, helps))
    assert agent.learn([QUESTION]).saved == 0
    assert hindsights(agent) == []


def test_the_published_agent_learns_nothing_from_a_failure(open_agent, troupe):
    agent = open_agent(model=in_hindsight(troupe, GENERAL), published=True)
    report = agent.learn([QUESTION])
    assert (report.looked_back, report.examples, report.saved) == (0, 0, 0)


@pytest.mark.parametrize(
    ("answer", "truth", "mistake"),
    [
        ("by the sea, at Harwick", "Harwick", "too_long"),
        ("Baron", "Paper Baron", "too_short"),
        ("yes", "Harwick", "wrong_kind"),
        ("paper", "Atlantis", "stopped_early"),
        ("paper", "Harwick", "misread"),
    ],
)
def test_a_wrong_answer_gets_a_critique_that_names_its_mistake(open_agent, troupe, answer, truth, mistake):
    troupe.says(step("PredictAnswer", answer))
    agent = open_agent()
    assert agent.learn([QUESTION | {"answer": truth}]).mistakes == {mistake: 1}
    (lesson,) = agent.task.lessons(where={"origin": "example"})
    assert (lesson.label, lesson.first_answer, lesson.critique.correct_answer) == (truth, answer, truth)


def test_a_common_mistake_becomes_a_rule_that_goes_with_its_questions(open_agent, troupe):
    troupe.says(step("PredictAnswer", "by the sea, at Harwick"))
    agent = open_agent(learned_rules=True)
    agent.learn(questions(3))
    (rule,) = agent.task.guidance.get().rules
    for options, is_shown in (({"learned_rules": True}, True), ({}, False)):
        open_agent(**options).ask(QUESTION)
        assert (rule.text in troupe.asked("agent")[-1]) == is_shown
    agent.task.forget("q0")
    assert agent.task.guidance.get().rules == ()


def test_similar_questions_are_shown_with_their_answers_but_never_the_question_itself(open_agent, troupe):
    troupe.says(step("PredictAnswer", "Harwick"))
    agent = open_agent(examples=True)
    first, second = questions(2)
    agent.learn([first, second])
    agent.ask(first)
    assert f"- {second['question']} Harwick" in troupe.asked("agent")[-1]
    assert f"- {first['question']}" not in troupe.asked("agent")[-1]
    for options in ({}, {"examples": True, "use_memory": False}, {"published": True}):
        open_agent(**options).ask(first)
        assert second["question"] not in troupe.asked("agent")[-1]


def test_worked_examples_are_exported_and_forgotten(open_agent, troupe):
    troupe.says(step("PredictAnswer", "paper"))
    agent = open_agent()
    agent.learn([QUESTION])
    with open_agent("copy.mentee") as copy:
        copy.memory.import_records(json.loads(json.dumps(list(agent.memory.export()))))
        assert copy.task.lessons() == agent.task.lessons()
        copy.task.forget("q1")
    agent.task.forget("q1")
    assert files_holding("Harwick") == []
