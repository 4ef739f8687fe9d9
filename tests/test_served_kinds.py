"""Records and free text over HTTP, OpenAI's API and MCP."""

import asyncio
import csv
import io
import json
import os
import sys
from pathlib import Path
from typing import Literal
from urllib.parse import quote

import openai
import pydantic
import pytest
from browsing import FLAG_OR_COMMAND, QUICK_EMBEDDER
from helpers import files_holding
from mcp import Client, StdioServerParameters
from stand_in import error
from writers import ORDERS, SHOUTS, answer_as_writer

TASK = "/v1/tasks/orders"
LATE = "My parcel is late in Bergen"


@pytest.fixture
def api(serve, server):
    answer_as_writer(server)
    return serve(*QUICK_EMBEDDER)


def teach(api, rows, task="orders", **options):
    body = {"examples": [{"input": text, "label": label} for text, label in rows], "max_critiques": 0}
    assert api.finished(api("POST", f"/v1/tasks/{task}/learn", body | options, 202))["state"] == "done"


def chats(server):
    return [request for request in server.received if "chat" in request.path]


def test_a_record_is_predicted_and_corrected_one_field_at_a_time(api, server):
    teach(api, ORDERS)
    said = api("POST", f"{TASK}/predict", {"input": LATE})
    assert (said["label"], said["rules"]) == ({"team": "shipping", "town": "Bergen"}, [])
    assert (said["fields"]["town"]["spans"], said["fields"]["team"]["confidence"] > 0.5) == ([[21, 27]], True)

    def feedback(**given):
        lesson = api("POST", "/v1/feedback", {"answer_id": said["answer_id"]} | given)
        return lesson["label"], lesson["source"]

    assert feedback(label={"team": "shipping", "amount": None}) == (said["label"], "accepted")
    assert feedback(label={"amount": "12.50"}) == (said["label"] | {"amount": 12.5}, "correction")
    assert feedback(label={"team": "bug"})[0] == {"team": "bug", "town": "Bergen", "amount": 12.5}
    api("POST", "/v1/feedback", {"answer_id": said["answer_id"]}, 409)
    fresh = api("POST", f"{TASK}/correct", {"input": "The app crashes in Riga", "label": {"team": "billing"}})
    assert fresh["label"] == {"team": "billing", "town": "Riga"}
    for label, complaint in (({"amount": "much"}, "takes a number"), ("bug", "is not a record")):
        message = api("POST", f"{TASK}/correct", {"input": LATE, "label": label}, 400)["error"]["message"]
        assert (complaint in message, "whoever" in message, FLAG_OR_COMMAND.search(message)) == (
            True,
            False,
            None,
        )
    for route, empty in (("curve", "points"), ("lessons?label=bug", "lessons")):
        assert api("GET", f"{TASK}/{route}")[empty] == []


def test_a_schema_is_taken_as_an_object_and_never_as_a_path(api):
    schema = {"properties": {"team": {"enum": ["bug", "shipping"]}, "town": {"type": "string"}}}
    teach(api, [], schema=schema)
    assert api("POST", f"{TASK}/predict", {"input": LATE})["label"] == {"team": "bug", "town": "Bergen"}
    Path("schema.json").write_text(json.dumps(schema))
    api("POST", "/v1/tasks/other/learn", {"examples": [], "schema": "schema.json"}, 422)
    file = b"text,team,town\nLate in Oslo,billing,Oslo\n"
    path = "/v1/tasks/other/files/learn?label=team&label=town&schema="
    assert "not a JSON object" in api("POST", f"{path}schema.json", file, 400)["error"]["message"]
    assert (
        "cannot be 'billing'" in api("POST", path + quote(json.dumps(schema)), file, 400)["error"]["message"]
    )


def test_a_labelled_file_has_a_column_for_each_field(api):
    teach(api, ORDERS)
    job = api.finished(api("POST", f"{TASK}/files/label", f"text\n{LATE}\n".encode(), 202))
    (row,) = csv.DictReader(io.StringIO(api("GET", f"/v1/jobs/{job['id']}/file").decode("utf-8-sig")))
    assert [row[f"prediction_{name}"] for name in ("team", "town", "amount")] == ["shipping", "Bergen", ""]
    assert float(row["confidence_team"]) > 0.5


def test_a_masked_value_comes_back_in_the_answer_but_is_not_kept(api):
    teach(api, ORDERS, mask=["email"])
    text = "From a.very.long@example.com: late in ash@example.com"
    said = api("POST", f"{TASK}/predict", {"input": text})
    ((start, end),) = said["fields"]["town"]["spans"]
    assert said["label"]["town"] == text[start:end] == "ash@example.com"
    job = api.finished(api("POST", f"{TASK}/files/label", b"text\nLate in birch@example.com\n", 202))
    assert api("GET", f"/v1/jobs/{job['id']}/file").count(b"birch@example.com") == 2
    waiting = api("GET", f"{TASK}/review")["answers"]
    assert [answer["label"]["town"] for answer in waiting] == ["[EMAIL_2]", "[EMAIL]"]
    api("DELETE", f"/v1/jobs/{job['id']}")
    assert files_holding("@example.com") == []


def test_forgetting_a_lesson_takes_the_written_answers_that_may_quote_it(api):
    teach(api, ORDERS)
    api("POST", f"{TASK}/predict", {"input": LATE})
    lesson = api("GET", f"{TASK}/lessons")["lessons"][0]
    assert api("POST", f"{TASK}/forget", {"ids": [lesson["id"]]})["answers"] == 1


def test_free_text_is_refused_as_labels_before_any_call_and_then_tested_on_its_lessons(api, server):
    examples = [{"input": text, "label": label} for text, label in SHOUTS]
    refused = api("POST", f"{TASK}/learn", {"examples": examples}, 400)
    assert (refused["suggested_kind"], server.received, api("GET", "/v1/tasks")["tasks"]) == ("text", [], [])
    assert "whoever" not in refused["error"]["message"]
    teach(api, SHOUTS, kind="text")
    said = api("POST", f"{TASK}/predict", {"input": "hello there"})
    assert (said["label"], said["confidence"]) == ("HELLO THERE", None)
    assert api("GET", f"{TASK}/quality")["verdict"] == "untested"

    server.decide = lambda request: error(400, "refused") if "chat" in request.path else None
    failed = api.finished(api("POST", f"{TASK}/test", status=202))
    assert (failed["state"], "refused" in failed["message"]) == ("failed", True)
    answer_as_writer(server)
    server.received.clear()
    api.finished({"job": api("POST", f"/v1/jobs/{failed['id']}/retry", status=202)})
    quality = api("GET", f"{TASK}/quality")
    (test,) = quality["tests"]
    assert (test["tested"], test["accuracy"], len(chats(server))) == (23, 18 / 23, 23)  # One is a near-copy.
    assert (quality["verdict"], quality["calls_for_a_test"]) == ("tested", 24)
    for request in chats(server):
        assert not any(message["content"].endswith(request.question) for message in request.messages[:-1])
    api("POST", f"{TASK}/correct", {"input": SHOUTS[0][0], "label": "something else"})
    quality = api("GET", f"{TASK}/quality")
    assert (quality["verdict"], quality["tests"][0]["is_current"]) == ("changed_since_test", False)


class Order(pydantic.BaseModel):
    team: Literal["Billing", "Shipping", "Bug"]
    town: str
    amount: float | None


class TooStrict(pydantic.BaseModel):
    amount: float


class Rewrite(pydantic.BaseModel):
    text: str


def test_openai_clients_get_a_record_in_their_schema_and_free_text_as_it_is(api, server):
    teach(api, ORDERS)
    teach(api, SHOUTS, "shouts", kind="text")
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key="unused") as client:

        def reply(task, text=LATE, **options):
            messages = [{"role": "user", "content": text}]
            return client.chat.completions.parse(model=task, messages=messages, **options).choices[0].message

        assert reply("orders", response_format=Order).parsed == Order(
            team="Shipping", town="Bergen", amount=None
        )
        assert json.loads(reply("orders").content) == {"team": "shipping", "town": "Bergen"}
        assert reply("shouts").content == reply("shouts", response_format=Rewrite).parsed.text == LATE.upper()
        with pytest.raises(openai.InternalServerError, match="found no 'town'"):
            reply("orders", "My parcel is late", response_format=Order)
        server.received.clear()
        for task, schema, complaint in (
            ("orders", TooStrict, "must allow null"),
            ("orders", Rewrite, "none of the fields"),
            ("shouts", TooStrict, "cannot hold free text"),
        ):
            with pytest.raises(openai.BadRequestError, match=complaint):
                reply(task, response_format=schema)
        assert server.received == []


def test_a_coding_agent_corrects_a_field_and_a_text(api):
    teach(api, ORDERS)
    teach(api, SHOUTS, "shouts", kind="text")
    arguments = ["-m", "mentee", "mcp", "--model", "openai:m", "--task", "orders"]

    async def use():
        parameters = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        async with Client(parameters) as client:

            async def call(tool, **arguments):
                return (await client.call_tool(tool, {"input": LATE} | arguments)).structured_content

            assert (await call("predict"))["fields"]["town"]["spans"] == [[21, 27]]
            await call("correct", label={"team": "bug"})
            await call("correct", label='{"amount": 3}')
            assert (await call("predict"))["label"] == {"team": "bug", "town": "Bergen", "amount": 3}
            assert (await call("correct", task="shouts", label='["a", "b"]'))["label"] == '["a", "b"]'

    asyncio.run(use())
