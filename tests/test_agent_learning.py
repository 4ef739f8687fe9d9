import json
from pathlib import Path

import pytest
from agent_helpers import QUESTION, Troupe, role_of, step
from helpers import files_holding, text_of

from mentee import InputError

pytestmark = pytest.mark.both_databases


def variants(count, **changes):
    return [
        QUESTION | {"_id": f"q{at}", "question": f"{QUESTION['question']} ({at})"} | changes
        for at in range(count)
    ]


def learned(agent):
    return [one for one in agent.advice() if one.details.origin != "starter"]


def test_the_five_steps_keep_one_record_for_each_analysis_of_advice_that_helped(open_agent, troupe):
    agent = open_agent(published=True)
    rows = [
        *variants(2),
        QUESTION | {"question": "Lost?", "answer": "Atlantis"},
        QUESTION | {"question": "Half?", "answer": "Harwick Bay"},
    ]
    report = agent.learn(rows)
    counts = (
        report.successes,
        report.failures,
        report.advice_given,
        report.reflected,
        report.causal_successes,
        report.saved,
    )
    assert counts == (2, 2, 4, 4, 2, 1)
    (record,) = learned(agent)
    assert (record.analysis, record.details.reflection.consequence) == (troupe.analysis, "success")
    assert "SeekAdvice[Who is he?]" in record.details.situation
    for reflections in (True, False):
        open_agent(reflections=reflections).ask(QUESTION)
        assert ("Naming. It narrows" in troupe.asked("advice")[-1]) == reflections


def test_an_episode_that_is_neither_success_nor_failure_is_dropped(open_agent, troupe):
    troupe.says(step("SeekAdvice"), step("PredictAnswer", "at Harwick by the grey sea"))
    report = open_agent(published=True).learn([QUESTION])
    assert (report.successes, report.failures, report.advice_given) == (0, 0, 0)


def test_each_piece_of_advice_gets_its_own_reflection(open_agent, troupe):
    troupe.says(step("SeekAdvice", "one"), step("SeekAdvice", "two"), step("PredictAnswer", "Harwick"))
    open_agent(published=True).learn([QUESTION])
    assert ["given at step 1" in prompt for prompt in troupe.asked("reflection")] == [True, False]


def test_replay_decides_whether_advice_helped_whatever_the_reflection_says(open_agent, troupe):
    troupe.causality = "no"
    assert open_agent("published.mentee", published=True).learn([QUESTION]).saved == 0
    assert open_agent("helped.mentee").learn([QUESTION]).saved == 1
    troupe.causality = "yes"
    troupe.says(step("SeekAdvice"), step("PredictAnswer", "Harwick"))
    assert open_agent("needless.mentee").learn([QUESTION]).saved == 0


def test_no_call_judges_an_exact_match_or_reflects_on_needless_advice(open_agent, troupe):
    troupe.says(step("SeekAdvice"), step("PredictAnswer", "Harwick"))
    report = open_agent().learn([QUESTION])
    assert (report.successes, report.reflected, report.saved) == (1, 1, 0)
    assert troupe.asked("judge") == troupe.asked("reflection") == []


def test_advice_that_keeps_hurting_retires_until_it_is_edited(open_agent, troupe):
    agent = open_agent()
    agent.learn(variants(2))
    first_drawn_on = [one for one in agent.advice() if one.details.helped]
    assert [one.details.helped for one in first_drawn_on] == [2, 2]
    agent.learn([row | {"question": row["question"] + "?", "answer": "paper"} for row in variants(3)])
    (record,) = learned(agent)
    assert (record.details.hurt, record.is_retired) == (3, True)

    def recalled():
        return [id for one in agent.ask(QUESTION).steps if one.advice for id in one.advice.drew_on]

    assert record.id not in recalled()
    agent.edit_advice(record.id, "Better wording.")
    assert record.id in recalled()


def test_learning_resumes_and_never_studies_a_question_twice(open_agent, hosted_troupe):
    assert open_agent("whole.mentee", model="openai:m").learn(variants(4)).saved == 1
    needed = len(hosted_troupe.received)
    hosted_troupe.received.clear()
    assert open_agent(model="openai:m", max_calls=needed // 2).learn(variants(4)).can_retry
    assert open_agent(model="openai:m").learn(variants(4)).saved == 1
    assert open_agent(model=None).learn(variants(4)).already_studied == 4
    assert len(hosted_troupe.received) == needed


def test_an_earlier_runs_results_are_learned_from_with_separate_models(open_agent, troupe):
    (episode,) = open_agent(published=True, use_memory=False).run([QUESTION])
    results = [json.loads(json.dumps(QUESTION | episode.to_dict()))]
    heard = []

    def judge(messages):
        heard.append(role_of(messages))
        return "Yes, it does."

    assert (
        open_agent(model=lambda messages: 1 / 0, advisor=troupe, judge=judge, published=True)
        .learn(results)
        .saved
        == 1
    )
    assert heard == ["judge"]


def test_a_persons_advice_is_used_and_kept(open_agent, troupe):
    agent = open_agent(person=lambda situation: "Look up the Baron." if "Who is he?" in situation else "")
    assert agent.ask(QUESTION).answer == "Harwick"
    assert [(one.text, one.details.origin) for one in learned(agent)] == [("Look up the Baron.", "person")]


def test_advice_exports_whole_and_is_forgotten_with_what_was_drawn_from_it(open_agent, troupe):
    agent = open_agent()
    agent.learn([QUESTION])
    troupe.analysis = "A second hop is missing again."
    agent.learn(variants(1))
    first, second = learned(agent)
    assert first.id in second.details.drew_on
    export = json.loads(json.dumps(list(agent.memory.export())))
    with open_agent("copy.mentee") as copy:
        copy.memory.import_records(export)
        assert (copy.advice(), copy.learn([QUESTION]).already_studied, copy.memory.check()) == (
            agent.advice(),
            1,
            [],
        )
    Path("copy.mentee").unlink(missing_ok=True)  # In PostgreSQL it is a schema.

    assert agent.task.forget("q1").lessons == 2  # With the advice that drew on it.
    agent.memory.import_records(export)
    assert learned(agent) == files_holding("Vellum") == files_holding(first.id) == []


def test_saras_memory_file_is_imported(open_agent, troupe):
    record = {
        "_id": "a",
        "current_situation": "s",
        "final_advice": "Do this.",
        "causality": True,
        "causal_feature": "f",
    }
    document = {
        "reactive_keys": ["key one"],
        "reactive_key_embs": [[0.1] * 384],
        "reactive_records": [record],
    }
    Path("advisory_memory.json").write_text(json.dumps(document))
    agent = open_agent()
    assert [agent.import_sara("advisory_memory.json")["added"] for _ in range(2)] == [1, 0]
    (imported,) = learned(agent)
    assert (imported.analysis, imported.text, imported.details.reflection.causal_feature) == (
        "key one",
        "Do this.",
        "f",
    )
    assert troupe.prompts == []


def test_saras_real_logs_are_imported_once(open_agent, troupe, shared_data):
    logs = sorted((shared_data / "sara").glob("*.jsonl"))
    agent = open_agent(
        model=lambda messages: json.dumps({"reasoning": f"Analysis {hash(messages[0]['content'])}"})
    )
    counts = agent.import_sara(*logs)
    assert (counts["added"], counts["from failed episodes"], sum(counts.values())) == (254, 562, 969)
    assert (agent.import_sara(*logs)["added"], agent.usage.calls) == (0, 254)


def test_questions_without_answers_cannot_be_learned_from(open_agent):
    with pytest.raises(InputError, match='no "answer"'):
        open_agent().learn([{"question": "Why?", "context": QUESTION["context"]}])


def asks_twice(messages):
    """Answers rightly once it has been told to, whatever else it was told."""
    text = text_of(messages)
    if "PredictAnswer[answer]" not in text:
        return Troupe()(messages)
    if (
        "Say Harwick" in text
        or text.count("Advice: ") >= 2
        or "The advisor has no" in text
        or "no action" in text
    ):
        return json.dumps(
            {"action": "PredictAnswer", "argument": "Harwick" if "Say Harwick" in text else "paper"}
        )
    return json.dumps({"action": "SeekAdvice", "argument": "what now"})


def test_each_piece_of_a_persons_advice_is_kept_apart_and_only_the_decisive_one_is_credited(open_agent):
    tips = iter(["Think of quokkas.", "Say Harwick."])
    agent = open_agent(model=asks_twice, person=lambda situation: next(tips))
    assert agent.learn([QUESTION]).causal_successes == 1
    own = {one.text: one.id for one in agent.advice() if one.details.origin == "person"}
    assert list(own) == ["Think of quokkas.", "Say Harwick."]
    agent.task.forget(own["Think of quokkas."])
    assert files_holding("quokka") == []
