"""The server's OpenAI routes, through OpenAI's own SDK."""

import json
from enum import Enum
from functools import partial
from typing import Literal

import openai
import pydantic
import pytest

MESSAGES = [{"role": "user", "content": "My parcel never arrived"}]


class Team(Enum):
    BILLING, SHIPPING, BUG = "Billing", "Shipping", "Bug"


class Ticket(pydantic.BaseModel):
    reasoning: str
    team: Team
    confidence: float
    summary: str | None


class TooNarrow(pydantic.BaseModel):
    team: Literal["billing", "shipping"]


class Unrelated(pydantic.BaseModel):
    team: Literal["red", "blue"]


class TooWide(pydantic.BaseModel):
    label: str
    customer: str


@pytest.fixture
def client(serve):
    api = serve("--embedder", "openai:e")
    api.learn()
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key="unused") as opened:
        yield opened


def test_the_callers_schema_or_forced_tool_is_filled(client):
    asked, chat = {"model": "tickets", "messages": MESSAGES}, client.chat.completions
    ticket = chat.parse(**asked, response_format=Ticket).choices[0].message.parsed
    assert (ticket.team, ticket.summary, 0 < ticket.confidence <= 1) == (Team.SHIPPING, None, True)
    tools = [openai.pydantic_function_tool(Ticket)]
    forced = {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "Ticket"}}}
    with chat.stream(**asked, **forced) as stream:
        replies = [chat.parse(**asked, **forced), stream.get_final_completion()]
    for reply in replies:
        assert reply.choices[0].message.tool_calls[0].function.parsed_arguments.team == Team.SHIPPING
    assert chat.create(**asked, tools=tools).choices[0].message.content == "shipping"


def test_what_a_task_cannot_answer_is_refused_before_any_call(client, server):
    server.received.clear()
    for schema, complaint in {
        Unrelated: "cannot hold the label",
        TooWide: "property 'customer'",
    }.items():
        with pytest.raises(openai.BadRequestError, match=complaint):
            client.chat.completions.parse(model="tickets", messages=MESSAGES, response_format=schema)
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    with pytest.raises(openai.BadRequestError, match="only text"):
        client.chat.completions.create(model="tickets", messages=picture)
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("nothing")
    assert (client.models.retrieve("tickets").id, server.received) == ("tickets", [])


def test_the_responses_api(client):
    asked = {"model": "tickets", "input": MESSAGES}
    assert client.responses.create(model="tickets", input=MESSAGES[0]["content"]).output_text == "shipping"
    assert client.responses.parse(**asked, text_format=Ticket).output_parsed.team == Team.SHIPPING
    tool = {"type": "function", "name": "route", "parameters": {"properties": {"to": {"type": "string"}}}}
    with client.responses.stream(**asked, tools=[tool], tool_choice="required") as stream:
        assert json.loads(stream.get_final_response().output[0].arguments) == {"to": "shipping"}
    with client.responses.stream(**asked) as stream:
        assert [event.delta for event in stream if event.type == "response.output_text.delta"] == ["shipping"]


def test_a_label_that_the_schema_lacks_fails_only_the_inputs_that_get_it(client):
    parse = partial(client.chat.completions.parse, model="tickets", response_format=TooNarrow)
    assert parse(messages=MESSAGES).choices[0].message.parsed.team == "shipping"
    with pytest.raises(openai.BadRequestError, match="cannot hold the label 'bug'"):
        parse(messages=[{"role": "user", "content": "The app crashes on start"}])


def test_a_conversation_is_refused_and_examples_are_set_aside_with_a_notice(client):
    def after(said):
        return [*MESSAGES, {"role": "assistant", "content": said}, {"role": "user", "content": "yes please"}]

    with pytest.raises(openai.BadRequestError, match="earlier turns"):
        client.chat.completions.create(model="tickets", messages=after("Shall I refund it?"))
    with pytest.raises(openai.BadRequestError, match="earlier turns"):
        client.responses.create(model="tickets", input="yes please", previous_response_id="answer-1")
    reply = client.chat.completions.create(model="tickets", messages=after("shipping"))
    assert "were not read" in reply.mentee["notice"]
    assert (
        client.responses.create(model="tickets", input="Late").usage.input_tokens_details.cache_write_tokens
        == 0
    )


def test_dspy_gets_its_own_fields_in_its_own_format(client):
    def reply_to(content, system=""):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": content}]
        reply = client.chat.completions.create(model="tickets", messages=messages)
        assert reply.mentee["confidence"] == plain.mentee["confidence"]  # It read the input alone.
        return reply.choices[0].message.content

    text = "My parcel never arrived"
    plain = client.chat.completions.create(model="tickets", messages=[{"role": "user", "content": text}])
    tagged = (
        f"<ticket>\n{text}\n</ticket>\n\nOutput format (replace placeholders):\n<team>\n{{team}}\n</team>"
    )
    assert reply_to(f"{tagged}\n\nUse this format.") == "<team>\nshipping\n</team>"
    marked = f"[[ ## ticket ## ]]\n{text}\n\nRespond with"
    fields = (
        "the corresponding output fields, starting with `[[ ## team ## ]]`, up to `[[ ## completed ## ]]`."
    )
    assert reply_to(f"{marked} {fields}") == "[[ ## team ## ]]\nshipping\n\n[[ ## completed ## ]]"
    said = json.loads(
        reply_to(f"{marked} a JSON object: `plan`, then `team`.", "1. `plan` (str): A short plan.")
    )
    assert (list(said), said["team"]) == (["plan", "team"], "shipping")
