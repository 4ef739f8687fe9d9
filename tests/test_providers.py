import json
import sys
import types
from pathlib import Path

import pytest
from helpers import TICKETS, model_label, numbered, whole_inputs
from stand_in import completion, error

from mentee import InputError, ModelError

KEY = "secret-key-0123456789"
TOKEN = "eyJhbGciOi.eyJwIjoiMSJ9.c2lnbmF0dXJl"
BILLING = '{"answer": "billing"}'
VARIABLES = {
    "OPENAI": "OPENAI_BASE_URL",
    "FIREWORKS": "FIREWORKS_BASE_URL",
    "AZURE_OPENAI": "AZURE_OPENAI_ENDPOINT",
    "ANTHROPIC": "ANTHROPIC_BASE_URL",
    "GEMINI": "GEMINI_BASE_URL",
    "OPENROUTER": "OPENROUTER_BASE_URL",
    "OLLAMA": "OLLAMA_BASE_URL",
    "SNOWFLAKE": "SNOWFLAKE_BASE_URL",
}


@pytest.fixture(autouse=True)
def every_provider_is_the_stand_in(server, monkeypatch):
    for provider, variable in VARIABLES.items():
        monkeypatch.setenv(variable, f"{server.origin}/{provider}")
        monkeypatch.setenv(f"{provider}_API_KEY", f"{KEY}-{provider}")
    Path("snow_params.json").write_text(
        json.dumps({"account": "org-acct", "user": "u", "password": TOKEN, "schema": ""})
    )


@pytest.mark.parametrize(
    ("spec", "provider", "model_id", "parameters"),
    [
        ("gpt-4o-mini", "OPENAI", "gpt-4o-mini", "max_completion_tokens temperature response_format"),
        ("openai:gpt-5", "OPENAI", "gpt-5", "max_completion_tokens response_format"),
        (
            "gpt-6-luna",
            "OPENAI",
            "gpt-6-luna",
            "max_completion_tokens temperature response_format reasoning_effort prompt_cache_options",
        ),
        (
            "llama-4-scout",
            "FIREWORKS",
            "accounts/fireworks/models/llama4-scout-instruct-basic",
            "max_tokens temperature response_format",
        ),
        ("gpt-oss-20b", "FIREWORKS", "accounts/fireworks/models/gpt-oss-20b", "max_tokens temperature"),
        (
            "fireworks:llama-v3.1-8b",
            "FIREWORKS",
            "accounts/fireworks/models/llama-v3p1-8b",
            "max_tokens temperature response_format",
        ),
        (
            "accounts/me/models/m.1",
            "FIREWORKS",
            "accounts/me/models/m.1",
            "max_tokens temperature response_format",
        ),
        ("azure:mine", "AZURE_OPENAI", "mine", "max_completion_tokens temperature response_format"),
        ("anthropic:claude-haiku-4-5", "ANTHROPIC", "claude-haiku-4-5", "max_completion_tokens"),
        ("gemini:gemini-2.5-pro", "GEMINI", "gemini-2.5-pro", "max_tokens temperature response_format"),
        ("openrouter:a/b:free", "OPENROUTER", "a/b:free", "max_tokens temperature response_format"),
        ("ollama:phi:3b", "OLLAMA", "phi:3b", "max_tokens temperature response_format"),
        (
            "snowflake:llama3.3-70b",
            "SNOWFLAKE",
            "llama3.3-70b",
            "max_completion_tokens temperature response_format",
        ),
    ],
)
def test_each_spec_reaches_its_provider_with_only_that_providers_key(
    hosted, server, spec, provider, model_id, parameters
):
    assert model_label(hosted(model=spec).predict("parcel")) == "shipping"
    (request,) = server.received
    assert (request.path, request.body["model"]) == (f"/{provider}/chat/completions", model_id)
    assert set(request.body) == {"model", "messages", *parameters.split()}
    key = {"OLLAMA": None, "SNOWFLAKE": TOKEN}.get(provider, f"{KEY}-{provider}")
    assert request.headers.get("Authorization") == (key and f"Bearer {key}")


def test_the_schema_lists_the_labels_within_openais_limits(hosted, server):
    learner = hosted()
    learner.predict("parcel")
    learner.task.labels.describe('5" nails', "Hardware")
    learner.predict("parcel")
    before, after = (
        one.body["response_format"]["json_schema"]["schema"]["properties"]["answer"]
        for one in server.received
    )
    assert (before, after) == ({"type": "string", "enum": ["billing", "shipping", "bug"]}, {"type": "string"})


@pytest.mark.parametrize(
    ("refused", "refusal", "then_sent"),
    [
        ("temperature", error(400, "Unsupported value", param="temperature", code="unsupported_value"), None),
        ("response_format", error(400, "json_schema is not supported by this model"), None),
        (
            "response_format",
            (422, {"detail": [{"loc": ["body", "response_format"], "msg": "extra"}]}, {}),
            None,
        ),
        ("response_format", error(500, "response_format is not implemented"), None),
        (
            "max_completion_tokens",
            error(400, "Unrecognized request argument: max_completion_tokens"),
            "max_tokens",
        ),
    ],
)
def test_a_refused_parameter_is_changed_once_and_remembered(hosted, server, refused, refusal, then_sent):
    server.decide = lambda request: refusal if refused in request.body else None
    learner = hosted(concurrency=1)
    assert all(map(model_label, learner.predict_many(numbered(20))))
    assert (len(server.received), learner.usage.calls) == (21, 20)
    assert (then_sent or "model") in server.received[-1].body


def test_a_limit_that_is_too_large_is_lowered(hosted, server):
    too_large = error(400, "max_tokens is too large: this model supports at most 4096", param="max_tokens")
    server.decide = lambda request: too_large if request.body["max_completion_tokens"] > 4096 else None
    assert model_label(hosted(model="gpt-5").predict("parcel")) == "shipping"


@pytest.mark.parametrize(
    ("reply", "thinking", "output"),
    [
        (
            completion(
                BILLING,
                usage={
                    "prompt_tokens": 9,
                    "completion_tokens": 60,
                    "completion_tokens_details": {"reasoning_tokens": 50},
                },
            ),
            50,
            60,
        ),
        (
            completion(BILLING, usage={"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}),
            62,
            74,
        ),
        (completion(BILLING, reasoning_content="x" * len(BILLING)), 5, 10),
        (completion(BILLING, reasoning="x" * len(BILLING)), 5, 10),
        (completion("x" * len(BILLING) + "</think>" + BILLING), 5, 10),
        (
            completion(
                [{"type": "thinking", "thinking": "bug"}, {"type": "text", "text": BILLING}], "", refusal=""
            ),
            0,
            10,
        ),
    ],
)
def test_thinking_is_set_aside_and_counted(hosted, server, reply, thinking, output):
    server.will(reply)
    answer = hosted().predict("parcel")
    assert (model_label(answer), answer.usage.thinking_tokens, answer.usage.output_tokens) == (
        "billing",
        thinking,
        output,
    )


@pytest.mark.parametrize(
    "cut",
    [
        completion(None, "length", reasoning_content="billing"),
        error(400, "the model output limit was reached"),
    ],
)
def test_a_cut_off_reply_gets_one_try_with_more_room(hosted, server, cut):
    server.will(cut, cut)
    answer = hosted().predict("parcel")
    assert (answer.label, "cut off" in answer.notice) == ("shipping", True)
    assert [request.body["max_completion_tokens"] for request in server.received] == [256, 8192]
    server.will(cut, cut)
    answer = hosted().predict("parcel", strategy="EP_CRIT")  # No classifier stands in.
    assert (answer.status, answer.label, answer.is_cut_off) == ("unusable", None, True)


def test_snowflake_cut_offs_are_told_by_their_length(hosted, server):
    server.decide = lambda request: completion(
        "billing", "", {"completion_tokens": request.body["max_completion_tokens"]}
    )
    assert "cut off" in hosted(model="snowflake:m").predict("parcel").notice


def test_a_prompt_that_ollama_cut_silently_is_not_trusted(hosted, server):
    server.decide = lambda request: completion(BILLING, usage={"prompt_tokens": 500, "completion_tokens": 5})
    Path("mentee.toml").write_text('[models.m]\nmodel = "ollama:m"\nwindow = 32000')
    learner = hosted(model="m")
    learner.learn(TICKETS, guide=whole_inputs())
    assert "OLLAMA_CONTEXT_LENGTH" in learner.predict("word " * 2000).error


def test_effort_is_sent_in_each_providers_form(hosted, server):
    Path("mentee.toml").write_text(
        '[models.a]\nmodel = "gpt-5"\neffort = "low"\n[models.b]\nmodel = '
        '"snowflake:claude-sonnet-4-6"\neffort = "high"'
    )
    hosted(model="a").predict("parcel")
    hosted(model="b").predict("parcel")
    assert (server.received[0].body["reasoning_effort"], server.received[1].body["reasoning"]) == (
        "low",
        {"effort": "high"},
    )


def test_a_retired_model_stops_the_run_and_names_a_successor(hosted, server):
    server.decide = lambda request: error(404, "The model does not exist", code="model_not_found")
    with pytest.raises(ModelError, match=r"does not serve gpt-5-2025-08-07.*gpt-6\.1-sol"):
        hosted(model="gpt-5-2025-08-07").learn(TICKETS)


def test_a_misspelt_model_does_not_replace_the_remembered_one(hosted, open_learner, server):
    learner = hosted()
    server.decide = lambda request: error(404, "no such model")
    with pytest.raises(ModelError):
        open_learner(model="openai:typo").learn(TICKETS)
    assert learner.task.summary().task.settings.model == "openai:stand-in"


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("opnai:x", "not a provider"),
        ("openai:", "names no model"),
        ("local:gone.gguf", "no model file"),
        ("local:../..", "Cannot read"),
        ("", "must be a spec"),
    ],
)
def test_a_bad_spec_is_explained(hosted, spec, complaint):
    with pytest.raises(InputError, match=complaint):
        hosted(model=spec).learn(TICKETS)


@pytest.fixture
def connector(monkeypatch):
    """Stands in for the Snowflake connector, which needs an account."""

    class Connection:
        statements = []  # noqa: RUF012
        cell = json.dumps(
            {"choices": [{"messages": BILLING}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
        )

        def __init__(self, **arguments):
            Connection.arguments = arguments

        def execute(self, statement, values, timeout):
            self.statements.append((statement, values))
            if isinstance(self.cell, Exception):
                raise self.cell
            return self

        def fetchone(self):
            return [self.cell]

        def close(self, *exception):
            pass

        def cursor(self):
            return self

        __enter__, __exit__ = cursor, close

    module, package = types.ModuleType("snowflake.connector"), types.ModuleType("snowflake")
    vars(module).update(connect=Connection, Error=RuntimeError, OperationalError=RecursionError)
    package.connector, package.__spec__, module.__spec__ = module, object(), object()
    monkeypatch.setitem(sys.modules, "snowflake", package)
    monkeypatch.setitem(sys.modules, "snowflake.connector", module)
    monkeypatch.setenv("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "")
    Path("snow_params.json").write_text(
        json.dumps({"account": "a", "user": "u", "password": "hunter2", "host": "elsewhere", "role": ""})
    )
    return Connection


def test_a_password_takes_the_connector_route_with_bound_values(hosted, server, connector):
    answer = hosted(model="snowflake:m").predict("'); DROP TABLE x; --")
    ((statement, values),) = connector.statements
    assert (model_label(answer), answer.usage.input_tokens, server.received) == ("billing", 7, [])
    assert "DROP" not in statement
    assert "DROP" in values[1]
    assert not {"host", "role"} & set(connector.arguments)
    assert connector.arguments["platform_detection_timeout_seconds"] == 0


def test_the_connector_stops_the_run_on_an_unknown_model_without_showing_the_password(hosted, connector):
    connector.cell = RuntimeError('unknown model "llama3.1-70b" for hunter2')
    with pytest.raises(ModelError, match=r"\[secret\].*llama3\.3-70b"):
        hosted(model="snowflake:llama3.1-70b").predict("parcel")


def test_the_connector_route_names_its_extra(hosted, monkeypatch):
    monkeypatch.setitem(sys.modules, "snowflake", None)
    Path("snow_params.json").write_text('{"account": "a", "user": "u", "password": "p"}')
    with pytest.raises(InputError, match=r"mentee\[snowflake\]"):
        hosted(model="snowflake:m").learn(TICKETS)


def test_a_server_that_counts_the_output_limit_against_its_window_gets_a_lower_one(hosted, server):
    complaint = error(
        400,
        "This model's maximum context length is 4096 tokens (100 in the messages, 8192 in the completion)",
    )
    server.decide = lambda request: complaint if request.body["max_completion_tokens"] > 3900 else None
    answer = hosted(model="openai:Qwen/Qwen3-8B").predict("parcel")
    assert (model_label(answer), len(answer.lessons)) == ("shipping", 5)
