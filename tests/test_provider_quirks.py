"""What providers and local servers are reported to do, against a stand-in that does the same."""

import json
import time
from pathlib import Path

import pytest
from helpers import TICKETS, model_label, text_of, whole_inputs, write_csv
from stand_in import completion, error

from mentee import Example

BILLING = '{"answer": "billing"}'


@pytest.fixture(autouse=True)
def every_provider_is_the_stand_in(server, monkeypatch):
    for provider in ("OPENROUTER", "ANTHROPIC", "GEMINI", "SNOWFLAKE"):
        monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
        monkeypatch.setenv(f"{provider}_API_KEY", "secret-key-0123456789")
    Path("snow_params.json").write_text(json.dumps({"account": "org-acct", "token": "token-0123456789"}))


def labels_from(learner, count=5):
    return [model_label(answer) for answer in learner.predict_many([f"charged {i}" for i in range(count)])]


def with_setting(spec, setting):
    Path("mentee.toml").write_text(f'[models.mine]\nmodel = "{spec}"\n{setting}')
    return "mine"


@pytest.mark.parametrize("refused", ["enum", "response_format"])
def test_an_unexplained_400_is_met_with_a_plainer_request(hosted, server, refused):
    invalid = error(400, "Request contains an invalid argument.", status_name="INVALID_ARGUMENT")
    server.decide = lambda request: invalid if f'"{refused}"' in json.dumps(request.body) else None
    learner = hosted(model="gemini:gemini-2.0-flash")
    assert (labels_from(learner), learner.usage.calls) == (["billing"] * 5, 5)
    assert ("response_format" in server.received[-1].body) == (refused == "enum")


def test_one_refused_input_does_not_cost_the_others_their_schema(hosted, server):
    server.decide = lambda request: error(400, "No.") if request.question == "charged 0" else None
    assert labels_from(hosted(concurrency=1)) == [None, *["billing"] * 4]
    assert '"enum"' in json.dumps(server.received[-1].body)


@pytest.mark.parametrize(
    "quirk",
    [
        lambda request: completion("", reasoning_content=BILLING),
        lambda request: (
            completion("", reasoning_content="Hmm.") if "response_format" in request.body else None
        ),
        lambda request: (
            completion("{" + "\n " * 300, "length") if "response_format" in request.body else None
        ),
        lambda request: (
            error(400, "System role not supported") if request.messages[0]["role"] == "system" else None
        ),
        lambda request: (
            error(500, "Conversation roles must alternate") if len(request.messages) % 2 == 0 else None
        ),
    ],
    ids=["JSON as thinking", "only thinking", "white space", "no system role", "a template that raises"],
)
def test_a_server_with_a_quirk_still_answers(hosted, server, quirk):
    server.decide = lambda request: quirk(request) or completion(BILLING)
    assert labels_from(hosted()) == ["billing"] * 5
    assert "Answer with one of these labels" in text_of(server.received[-1].messages)


def test_a_server_that_cuts_the_prompt_gives_no_answer(hosted, server):
    learner = hosted()
    learner.learn(guide=whole_inputs())
    server.decide = lambda request: completion(BILLING, usage={"prompt_tokens": 2050, "completion_tokens": 5})
    said = learner.predict("charged " * 4500)
    assert (said.status, "cut the prompt to 2,050 tokens" in said.error) == ("failed", True)
    # Long words, and other scripts, take far fewer tokens than their size suggests.
    assert learner.predict("задолженность " * 1500).status == "answered"


def test_a_500_for_one_long_text_to_embed_splits_that_text(open_learner, server):
    def decide(request):
        if any(len(text) > 2000 for text in request.body.get("input", ())):
            return error(500, "input is too large to process. increase the physical batch size")
        return None

    server.decide = decide
    report = open_learner(embedder="openai:e").learn(
        [*TICKETS, Example("parcel " * 900 + "lost", "shipping")]
    )
    assert report.problems == {}
    embedded = [text for request in server.received for text in request.body.get("input", ())]
    assert any(text.endswith("parcel lost") and len(text) <= 2000 for text in embedded)


def test_learning_nothing_from_the_model_is_no_success(mentee, server):
    server.decide = lambda request: completion("lorem ipsum") if "messages" in request.body else None
    done = mentee(
        "learn",
        write_csv("t.csv", TICKETS),
        "--model",
        "openai:m",
        "--embedder",
        "openai:e",
        "--trials",
        0,
        code=3,
    )
    assert "choose another --critic" in done.err


def test_openrouters_in_flight_budget_is_throttling_and_its_raw_error_is_shown(hosted, server):
    learner = hosted(model="openrouter:a/b")
    server.will(error(402, "Wait", {"Retry-After": "0"}, metadata={"reason": "in_flight_budget_exhausted"}))
    assert model_label(learner.predict("charged")) == "billing"
    raw = json.dumps({"error": {"message": "The upstream's own reason."}})
    server.will(error(400, "Provider returned error", metadata={"raw": raw}))
    assert "The upstream's own reason" in learner.predict("charged again").error


@pytest.mark.parametrize(
    ("stated", "cost"), [({"cost": 0.001, "is_byok": True}, 0.021), ({"cost": 0.02, "is_byok": False}, 0.02)]
)
def test_the_upstream_cost_counts_with_ones_own_key(hosted, server, stated, cost):
    usage = {"prompt_tokens": 9, "completion_tokens": 9, "cost_details": {"upstream_inference_cost": 0.02}}
    server.will(completion(BILLING, usage=usage | stated))
    assert hosted(model="openrouter:a/b").predict("charged").usage.cost == pytest.approx(cost)


@pytest.mark.parametrize(
    ("spec", "is_marked"),
    [
        ("openrouter:anthropic/claude-haiku-4.5", True),
        ("snowflake:claude-haiku-4-5", True),
        ("snowflake:llama3.3-70b", False),
        ("anthropic:claude-haiku-4-5", False),
    ],
)
def test_claude_gets_a_cache_marker_where_that_works(hosted, server, spec, is_marked):
    learner = hosted(model=spec)
    learner.predict("charged")
    assert ("cache_control" in json.dumps(server.received[0].body["messages"][0])) == is_marked
    if is_marked:
        server.will(error(400, "cache_control: Extra inputs are not permitted"))
        assert model_label(learner.predict("charged")) == "billing"


def test_effort_needs_a_temperature_of_1_on_snowflake_and_is_ignored_by_anthropic(hosted, server, caplog):
    hosted(model=with_setting("snowflake:claude-sonnet-4-6", 'effort = "low"')).predict("charged")
    assert (server.received[0].body["temperature"], server.received[0].body["reasoning"]) == (
        1,
        {"effort": "low"},
    )
    hosted(model=with_setting("anthropic:claude-sonnet-4-6", 'effort = "low"')).predict("charged")
    assert "ignores the setting effort" in caplog.text


THINKERS = [
    "anthropic/claude-sonnet-5",
    "claude-opus-5",
    "z-ai/glm-4.6",
    "minimax-m2",
    "deepseek-v3.2",
    "gpt-5.2-pro",
]


@pytest.mark.parametrize("name", [*THINKERS, "openai/gpt-5.1", "gpt-5.4-mini", "claude-sonnet-4.6"])
def test_only_a_model_that_thinks_by_default_gets_room_for_it(hosted, server, name):
    hosted(model=f"openrouter:{name}").predict("charged")
    assert (server.received[0].body["max_tokens"] > 1000) == (name in THINKERS)


def test_an_unknown_model_shows_with_its_first_reply_that_it_thinks(hosted, server):
    def is_too_low(request):
        return request.body["max_completion_tokens"] < 1000

    def decide(request):
        if not is_too_low(request):
            return None
        time.sleep(0.5)
        return completion("", "length", reasoning_content="Hmm")

    server.decide = decide
    assert labels_from(hosted(), 16) == ["billing"] * 16
    assert sum(map(is_too_low, server.received)) == 1


def test_a_long_prompt_is_charged_and_capped_at_its_tiers_price(hosted, server):
    model = "openrouter:qwen/qwen3-coder-flash"
    hosted(model=model).learn(TICKETS, guide=whole_inputs())
    costs = []
    for tokens in (30_000, 60_000):
        server.will(completion(BILLING, usage={"prompt_tokens": tokens, "completion_tokens": 1}))
        costs.append(hosted(model=model).predict("charged").usage.cost)
    assert costs[1] > 3 * costs[0]
    assert hosted(model=model, max_cost=2.5 * costs[0]).predict("x" * 60_000).failure == "cap_too_small"
