"""The steps that the agent remembers: its own, its advisor's, and those that a person shows."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from agent_helpers import QUESTION, make_shop, role_of, step
from helpers import files_holding, text_of

from mentee import InputError

PRICE = "select price from product where name = 'helmet'"
HELMET = {"id": "h", "question": "What does the helmet cost?", "answer": "30"}
BELL = "What does the bell cost?"


@pytest.fixture
def open_agent(open_agent):
    database = make_shop()
    return lambda *memory, **options: open_agent(*memory, **{"database": database} | options)


def steps_kept(agent):
    return [lesson.label for lesson in agent.episodes()]


def test_a_success_is_kept_without_its_dead_ends_and_shown_without_its_result(open_agent, troupe):
    tries = ["select cost from product", "select count(*) from product", PRICE]
    troupe.says(*(step("sql", query) for query in tries), step("PredictAnswer", "30"))
    agent = open_agent()
    assert (agent.learn([HELMET]).episodes, steps_kept(agent)) == (1, [f"sql: {PRICE}"])
    episode = agent.ask(BELL)
    asked = troupe.prompts[-1][1]["content"]
    assert (f"sql[{PRICE}]" in asked, "30" in asked, episode.recalled) == (
        True,
        False,
        [agent.episodes()[0].id],
    )
    for options in ({"use_memory": False}, {"published": True}, {"database": None}):
        assert open_agent(**options).ask(QUESTION | {"question": BELL}).recalled == []


def test_a_step_that_a_later_one_builds_on_is_kept(open_agent, troupe):
    dearest = "select name from product order by price desc limit 1"
    troupe.says(step("sql", dearest), step("sql", PRICE), step("PredictAnswer", "30"))
    agent = open_agent()
    agent.learn([{"question": "What does the dearest thing cost?", "answer": "30"}])
    assert steps_kept(agent) == [f"sql: {dearest}\nsql: {PRICE}"]


def test_the_advisor_takes_over_a_failure_without_being_told_the_answer(open_agent, troupe):
    heard = []

    def advisor(messages):
        if role_of(messages) != "agent":
            return troupe(messages)
        heard.append(text_of(messages[1:]))
        return step("PredictAnswer", "30") if PRICE in heard[-1] else step("sql", PRICE)

    troupe.says(step("sql", "select count(*) from product"), step("PredictAnswer", "3"))
    agent = open_agent(advisor=advisor)
    report = agent.learn([HELMET])
    assert (report.retried, report.repaired, steps_kept(agent)) == (1, 1, [f"sql: {PRICE}"])
    assert ("That answer is wrong" in heard[0], "30" in heard[0]) == (True, False)


def test_nothing_is_kept_of_a_question_that_nobody_solves_or_as_published(open_agent, troupe):
    troupe.says(step("sql", PRICE), step("PredictAnswer", "31"))
    assert open_agent().learn([HELMET]).episodes == 0
    troupe.says(step("sql", PRICE), step("PredictAnswer", "30"))
    assert open_agent("sara.mentee", published=True).learn([HELMET | {"sql": PRICE}]).episodes == 0


def test_a_files_steps_are_run_without_a_model_and_kept_only_if_they_work(mentee, server):
    make_shop()
    Path("steps.csv").write_text(
        f'Question,Answer,SQL\nHelmet?,30,"{PRICE}"\nAll?,,"select name\nfrom product"\n'
        f"Broken?,1,select cost from product\nWrong?,31,{PRICE}\n"
    )
    learn = ("agent", "learn", "steps.csv", "--database", "shop.sqlite", "--model", "openai:m")
    learned = mentee(*learn, code=3)
    assert ("no such column: cost" in learned.out, "give '30', and not '31'" in learned.out) == (True, True)
    listed = mentee("memory", "list", "--task", "advice", "--where", "origin=episode", "--json").rows
    assert sorted(row["label"] for row in listed) == ["sql: select name\n\tfrom product", f"sql: {PRICE}"]
    assert server.received == []


@pytest.mark.both_databases
def test_a_persons_steps_are_run_anew_each_time(open_agent, troupe):
    def copies(messages):
        if len(messages) > 2:
            return step("PredictAnswer", messages[-1]["content"].split()[2])
        return step("sql", messages[1]["content"].rpartition("sql[")[2].rpartition("]")[0])

    agent, troupe.agent = open_agent(), copies
    agent.correct(HELMET["question"], steps=[f"sql: {PRICE.upper().replace('HELMET', 'helmet')}"])
    lesson = agent.correct(HELMET["question"], "30", steps=[f"sql: {PRICE}"])
    with closing(sqlite3.connect("shop.sqlite")) as shop, shop:
        shop.execute("update product set price = 35")
    episode = agent.ask(HELMET["question"])
    assert (episode.answer, episode.correction_id, steps_kept(agent)) == ("35", lesson.id, [f"sql: {PRICE}"])


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ("sql: select cost from product", "no such column"),
        ("sql: select 1 where 0", "found nothing"),
        (PRICE, "no tool"),
    ],
)
def test_a_step_that_does_not_work_is_refused(open_agent, given, complaint):
    with pytest.raises(InputError, match=complaint):
        open_agent().correct(BELL, steps=[given])
    assert not Path("memory.mentee").exists()


def test_a_scored_question_is_not_shown_what_was_learned_from_itself(open_agent, troupe):
    troupe.says(step("PredictAnswer", "30"))
    agent = open_agent()
    agent.learn([HELMET | {"sql": PRICE}])
    assert (agent.run([HELMET])[0].recalled, len(agent.ask(HELMET).recalled)) == ([], 1)


@pytest.mark.both_databases
def test_episodes_are_exported_masked_and_forgotten(open_agent):
    agent = open_agent()
    agent.correct("Who?", steps=["sql: select 'ash@example.com'"], mask=["email"])
    agent.learn([HELMET | {"sql": "select 30 as quokka"}])
    records = json.loads(json.dumps(list(agent.memory.export())))
    assert ("example.com" in str(records), len(agent.advice())) == (False, 12)
    with open_agent("copy.mentee") as copy:
        copy.memory.import_records(records)
        assert (copy.episodes(), copy.memory.check()) == (agent.episodes(), [])
        copy.task.forget("h")
    agent.task.forget("h")
    assert (agent.learn([HELMET | {"sql": "select 30 as quokka"}]).episodes, files_holding("quokka")) == (
        0,
        [],
    )


@pytest.mark.both_databases
def test_an_episode_and_a_corrected_answer_of_one_question_stay_apart(open_agent, troupe):
    agent, question, pasted = open_agent(), HELMET["question"], HELMET | {"context": "It costs 7."}
    troupe.says(step("PredictAnswer", "7"))
    agent.correct(pasted, "8")
    agent.learn([HELMET | {"sql": PRICE}])
    agent.correct(question, "99")
    assert ([agent.ask(one).answer for one in (question, pasted)], steps_kept(agent)) == (
        ["99", "8"],
        [f"sql: {PRICE}"],
    )
    with pytest.raises(InputError, match="corrected answer '99'"):
        agent.correct(question.lower(), steps=[f"sql: {PRICE}"])
    agent.task.undo()
    assert (agent.ask(question).answer, steps_kept(agent)) == ("7", [f"sql: {PRICE}"])
    assert f"Question: {question}\nAction: sql" in troupe.prompts[-1][1]["content"]
    agent.task.forget("h")
    assert (agent.episodes(), agent.corrections(), agent.learn([HELMET | {"sql": PRICE}]).episodes) == (
        [],
        [],
        0,
    )


@pytest.mark.parametrize(
    ("answer", "result", "is_kept"),
    [
        *(
            ("4.50", "4.5", True),
            ("30.0", "30", True),
            ("1,200 pounds", "'1200 Pounds'", True),
            ("yes", "1", True),
        ),
        *(("45", "4.5", False), ("-30", "30", False), ("A", "'B'", False), ("no", "'yes'", False)),
    ],
)
def test_steps_must_find_the_answers_very_values(open_agent, answer, result, is_kept):
    row = {"question": BELL, "answer": answer, "sql": f"select {result}"}
    assert open_agent().learn([row]).episodes == is_kept


def test_an_answer_that_only_looks_like_the_truth_leaves_no_episode(open_agent, troupe):
    troupe.says(step("sql", "select 45"), step("PredictAnswer", "45"))
    assert open_agent().learn([{"question": BELL, "answer": "4.5"}]).episodes == 0


def test_a_mask_keeps_a_steps_quotes(open_agent):
    steps = ["sql: select count(*) from product where name != 'ash@example.com'"]
    lesson = open_agent().correct("Orders of ash@example.com?", steps=steps, mask=["email"])
    assert lesson.label.endswith("name != '[EMAIL]'")


def test_large_values_and_virtual_tables_can_be_read(open_agent):
    with closing(sqlite3.connect("shop.sqlite")) as shop:
        shop.executescript(
            "create table photo as select 'bell' name, zeroblob(2000000) image;"
            "create virtual table review using fts5(body); insert into review values ('A loud bell')"
        )
    queries = ["name from photo", "body from review where review match 'loud'", "value from json_each('[1]')"]
    assert open_agent().correct(BELL, steps=[f"sql: select {query}" for query in queries])
