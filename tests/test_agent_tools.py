"""The agent's tools: typed arguments, a provider's own tool calls, and SQL that can only read."""

import json
import sqlite3
from pathlib import Path
from typing import Literal

import pytest
from agent_helpers import make_shop, step
from helpers import text_of
from stand_in import completion, error

from mentee import InputError

LONG_QUERY = "select name\nfrom product\nwhere " + " and ".join(f"price != {at}" for at in range(100, 300))


def convert(amount: float, to: Literal["EUR", "USD"], *, roundTo: int = 0):
    """Converts pounds."""
    return f"{amount * 2:.{roundTo}f} {to}"


def calling(name, arguments, **more):
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    call = {"id": "c1", "type": "function", "function": function}
    return completion(None, "tool_calls", tool_calls=[call | more])


@pytest.fixture
def agent(open_agent):
    return open_agent(database=make_shop(), advice=False)


def result_of(agent, troupe, query):
    troupe.says(step("sql", query), step("PredictAnswer", "Done."))
    first = agent.ask("What?").steps[0]
    return first.remark or first.passages[0].text


def test_arguments_are_typed_and_checked_before_the_function_runs(open_agent, troupe):
    troupe.says(
        step("convert", {"amount": "lots", "to": "YEN"}),
        step("convert", '{"amount": "2.5", "to": "EUR", "roundTo": 2}'),
        step("PredictAnswer", "5.00 EUR"),
    )
    refused, worked, _ = open_agent(tools=[convert]).ask("What are 2.50 pounds?").steps
    assert ("convert was not run. amount" in refused.remark, worked.passages[0].text) == (True, "5.00 EUR")
    system = troupe.prompts[0][0]["content"]
    assert '"amount": <number>' in system
    assert ("EUR" in system, "Search" in system) == (True, False)


def test_a_tool_whose_arguments_no_model_can_write_is_refused(open_agent):
    def send(connection: sqlite3.Connection):
        """Sends."""

    with pytest.raises(InputError, match="cannot write the arguments of the tool send"):
        open_agent(tools=[send])


@pytest.mark.parametrize(
    "reply", [step("sql", LONG_QUERY), f"Action: sql[{LONG_QUERY}]"], ids=["json", "prose"]
)
def test_a_long_argument_is_run_whole(agent, troupe, reply):
    troupe.says(reply, step("PredictAnswer", "helmet"))
    first = agent.ask("Which?").steps[0]
    assert (first.argument, first.passages[0].text) == (LONG_QUERY, "helmet, bell, pump")


@pytest.mark.parametrize(
    "reply",
    [
        completion("Action: sql(select count(*)"),
        completion('{"action": "sql", "argument": "select 1"}', "length"),
        calling("sql", '{"query": "select name from prod'),
    ],
)
def test_a_half_written_argument_is_never_run(open_agent, server, reply):
    server.decide = lambda request: reply
    assert open_agent(database=make_shop(), model="openai:m", advice=False).ask("Which?").passages == []


def test_a_hosted_model_calls_tools_natively_and_gets_its_signed_call_back(open_agent, server):
    server.will(calling("convert", {"amount": 3, "to": "USD"}, extra_content={"signature": "s"}))
    server.decide = lambda request: completion("That is 6 USD.")
    episode = open_agent(model="openai:m", tools=[convert], advice=False).ask("What are 3 pounds?")
    first, second = (request.body for request in server.received)
    declared = {tool["function"]["name"]: tool["function"]["parameters"] for tool in first["tools"]}
    assert (list(declared), declared["convert"]["required"]) == (["convert", "NotFound"], ["amount", "to"])
    assert "response_format" not in first
    said, result = second["messages"][-2:]
    assert (said["tool_calls"][0]["extra_content"], result["tool_call_id"]) == ({"signature": "s"}, "c1")
    assert ("6 USD" in result["content"], episode.answer) == (True, "That is 6 USD.")


def test_a_model_that_takes_no_tools_is_asked_in_json(open_agent, server, troupe):
    troupe.says(step("sql", "select count(*) from product"), step("PredictAnswer", "3"))
    server.decide = lambda request: (
        error(400, "m does not support tools")
        if "tools" in request.body
        else completion(troupe(request.messages))
    )
    episode = open_agent(model="openai:m", database=make_shop()).ask("How many?")
    assert (episode.answer, episode.passages[0].text, len(server.received)) == ("3", "3", 3)


def test_the_model_is_shown_the_schema_and_the_columns_after_a_mistake(agent, troupe):
    assert "There are: product(name, price)" in result_of(agent, troupe, "select cost from product")
    assert "product(name, price) -- e.g. 'helmet', 30.0" in text_of(troupe.prompts[0])
    assert result_of(agent, troupe, "select * from product limit 1") == "name | price\nhelmet | 30"
    assert result_of(agent, troupe, "select 1 where 0") == "sql found nothing."
    by_name = result_of(agent, troupe, "select price from product where name = 'Bell'")
    assert by_name == "(Only with letter case ignored.)\n4.5"


@pytest.mark.parametrize(
    "query",
    [
        "delete from product",
        "attach 'other.sqlite' as other",
        "vacuum into 'other.sqlite'",
        "pragma journal_mode = wal",
        "create temp table t (a)",
        "select 1; drop table product",
        "select load_extension('other')",
        "select zeroblob(1e9)",
    ],
)
def test_sql_can_only_read(agent, troupe, query):
    before = Path("shop.sqlite").read_bytes()
    assert result_of(agent, troupe, query).startswith("sql failed")
    assert (Path("shop.sqlite").read_bytes(), Path("other.sqlite").exists()) == (before, False)


def test_sql_is_limited_in_rows_and_time(agent, troupe, monkeypatch):
    endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select {} from n"
    assert result_of(agent, troupe, endless.format("i")).endswith(
        "49, 50\n(These are only the first 50 rows.)"
    )
    monkeypatch.setattr("mentee.agent.database.MAX_SECONDS", 0.05)
    assert "took over" in result_of(agent, troupe, endless.format("max(i)"))


@pytest.mark.parametrize("content", [None, b"name,price\n" * 20, b""])
def test_what_is_no_database_is_refused_and_not_created(open_agent, content):
    if content is not None:
        Path("shop?.sqlite").write_bytes(content)
    with pytest.raises(InputError, match="Cannot read the database"):
        open_agent(database="shop?.sqlite")
    assert Path("shop?.sqlite").exists() == (content is not None)


def test_the_embedded_model_must_call_a_tool_before_it_answers(open_agent):
    agent = open_agent(model="local:smollm2-135m", database=make_shop(), advice=False, max_steps=1)
    agent.correct("What does the pump cost?", steps=["sql: select price from product where name = 'pump'"])
    first = agent.ask("What does the pump cost?").steps[0]
    assert (first.action, first.passages[0].text) == ("sql", "12")
