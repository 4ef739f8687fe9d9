"""Faults of the model and its provider."""

import json
import random
import re
import socket
import time
import zlib
from email.utils import formatdate
from pathlib import Path

import pytest
from helpers import TICKETS, kind_of, model_label, numbered, obedient_reply
from stand_in import completion, error

from mentee import Example, ModelError
from mentee.models.calls import caller
from mentee.models.errors import Failure


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(caller, "_FIRST_BACKOFF", 0.002)


@pytest.mark.parametrize(
    "fault",
    [
        error(429, "Rate limit reached", code="rate_limit_exceeded"),
        error(503, code="server_is_overloaded"),
        error(529, type="overloaded_error"),
        error(400, "Request was throttled"),
        error(408),
        (429, [{"error": {"status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "0.01s"}]}}], {}),
        (502, "<html><h1>Bad gateway</h1></html>", {}),
        (500, {"error": "just text"}, {}),
        {"error": {"code": 502, "message": "upstream"}},
        {"choices": [{"finish_reason": "error", "error": {"code": 429, "message": "upstream"}}]},
        {"choices": []},
        (200, '{"choices": [{"mess', {}),
        "reset",
        "broken",
    ],
    ids=str,
)
def test_a_passing_fault_is_waited_out(hosted, server, fault):
    server.will(fault, fault)
    assert model_label(hosted().predict("parcel")) == "shipping"
    assert len(server.received) == 3


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "filtered", code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}),
        error(429, "Request too large for this model", code="rate_limit_exceeded"),
        error(400, "prompt is too long"),
        error(400, "max tokens of 8192 exceeded"),
        error(413),
        completion(None, refusal="I cannot help with that."),
        completion("", "content_filter"),
        {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
    ],
    ids=str,
)
def test_a_refused_input_fails_its_row_only(hosted, server, fault):
    server.decide = lambda request: fault if request.question == "bad" else None
    answers = list(hosted().predict_many(["refund", "bad", "parcel"]))
    assert [(answer.status, answer.label) for answer in answers] == [
        ("answered", "billing"),
        ("failed", None),
        ("answered", "shipping"),
    ]
    assert answers[1].error
    assert not answers[1].can_retry


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (error(429, "You exceeded your quota", type="insufficient_quota"), "out of credit"),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), "out of credit"),
        (
            (429, [{"error": {"details": [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]}}], {}),
            "out of credit",
        ),
        (error(402), "out of credit"),
        (error(401), "Check OPENAI_API_KEY"),
        (error(400, details=[{"reason": "API_KEY_INVALID"}]), "refused access"),
        ({"code": "390112", "message": "Your session has expired"}, "refused access"),
        (error(400, 'unknown model "x"'), "does not serve"),
        (error(404, code="NOT_FOUND"), "does not serve"),
        ((307, "", {"Location": "/elsewhere"}), "redirect"),
    ],
    ids=str,
)
def test_a_fault_that_no_retry_can_mend_stops_the_run_at_once(hosted, server, fault, complaint):
    server.decide = lambda request: fault
    with pytest.raises(ModelError, match=complaint):
        list(hosted(concurrency=4).predict_many(numbered(100)))
    assert len(server.received) <= 4


@pytest.mark.parametrize("header", ["Retry-After", "retry-after-ms", "date"])
def test_a_call_is_not_sent_again_before_the_stated_time(hosted, server, header):
    learner, times = hosted(), []

    def decide(request):
        times.append(time.time())
        stated = (
            {"Retry-After": formatdate(times[0] + 1.3, usegmt=True)}
            if header == "date"
            else {header: "300" if "ms" in header else "0.3"}
        )
        return error(429, headers=stated) if len(times) == 1 else None

    server.decide = decide
    assert model_label(learner.predict("parcel")) == "shipping"
    assert times[1] - times[0] >= 0.3


def test_a_wait_of_hours_stops_the_run(hosted, server):
    server.will(error(429, headers={"Retry-After": "7200"}))
    with pytest.raises(ModelError, match="Run again later"):
        hosted().predict("parcel")


def test_a_call_that_hangs_times_out_and_is_counted(hosted, server):
    Path("mentee.toml").write_text('[models.hasty]\nmodel = "openai:m"\ntimeout = 1')
    server.will("hang")
    learner = hosted(model="hasty")
    assert model_label(learner.predict("parcel")) == "shipping"
    assert learner.usage.calls == len(server.received) >= 2


def test_one_row_that_always_fails_is_given_up_and_asked_again_next_time(hosted, server):
    server.decide = lambda request: error(500) if request.question == "bad" else None
    learner, rows = hosted(), ["refund", "bad", "parcel"]
    assert [answer.can_retry for answer in learner.predict_many(rows)] == [False, True, False]
    server.decide, server.received = lambda request: None, []
    assert all(map(model_label, learner.predict_many(rows)))
    assert [request.question for request in server.received] == ["bad"]


def test_a_provider_that_is_down_stops_the_run(hosted, server):
    server.decide = lambda request: error(500)
    with pytest.raises(ModelError, match="keeps failing"):
        list(hosted(concurrency=2).predict_many(numbered(100)))
    assert len(server.received) < 70


def test_an_endpoint_that_does_not_listen_is_named(hosted, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        with pytest.raises(ModelError, match=r"cannot connect to 127\.0\.0\.1"):
            hosted().predict("parcel")


def test_a_fifth_of_replies_faulty_gives_the_results_of_a_clean_run(open_learner, server):
    def results(learner):
        assert not learner.learn(TICKETS).problems
        answers = [
            *learner.predict_many(numbered(150), strategy="EP+SEM_CRIT"),
            *learner.predict_many(numbered(30)),
        ]
        return [(answer.label, answer.prompt) for answer in answers], learner.task.summary().auto

    clean = results(open_learner(model="openai:stand-in"))
    rng = random.Random(1)
    server.decide = lambda request: (
        rng.choice([error(429), error(500), "reset", "broken"]) if rng.random() < 0.2 else None
    )
    assert results(open_learner("second.mentee", model="openai:stand-in")) == clean


def test_concurrency_is_kept_to_backs_off_and_recovers(hosted, server):
    learner = hosted(concurrency=12)
    server.delay = 0.1
    server.decide = lambda request: error(429) if server.in_flight > 3 else None
    assert all(map(model_label, learner.predict_many(numbered(150))))
    server.decide, server.most_in_flight = lambda request: None, 0
    list(learner.predict_many(numbered(12, start=150)))
    assert server.most_in_flight < 8
    list(learner.predict_many(numbered(200, start=200)))
    assert server.most_in_flight == 12


def test_calls_in_flight_when_a_run_stops_are_not_paid_for_again(hosted, server):
    learner, rows = hosted(concurrency=8), numbered(40)
    server.delay = 0.05
    server.decide = lambda request: error(402) if len(server.received) == 20 else None
    with pytest.raises(ModelError):
        list(learner.predict_many(rows))
    assert all(map(model_label, learner.predict_many(rows)))
    assert len(server.received) == 41


@pytest.mark.parametrize("text", ["my usage limits", "I was throttled", "unknown model"])
def test_the_users_own_words_in_an_error_do_not_decide_what_it_means(hosted, server, text):
    server.decide = lambda request: (
        error(400, f"Invalid prompt: {text}") if request.question == text else None
    )
    assert [answer.status for answer in hosted().predict_many([text, "parcel"])] == ["failed", "answered"]
    assert len(server.received) == 2


def test_one_complaint_about_every_call_stops_the_run(hosted, server):
    server.decide = lambda request: error(400, "Your organization must be verified")
    with pytest.raises(ModelError, match="refuses every call"):
        list(hosted().predict_many(numbered(300)))
    assert len(server.received) < 60


def test_an_overloaded_provider_uses_up_no_attempts_and_no_cap(hosted, server):
    server.will(*[error(503, code="server_is_overloaded", headers={"Retry-After": "0"})] * 9)
    assert model_label(hosted(max_calls=1).predict("parcel")) == "shipping"


def test_rows_that_always_fail_do_not_stop_the_next_run_from_giving_the_rest(hosted, server):
    server.decide = lambda request: error(500) if "bad" in request.question else None
    for _ in range(2):
        answers = list(hosted().predict_many(["bad 1", "parcel", "bad 2", "bad 3"]))
        assert [answer.label for answer in answers] == [None, "shipping", None, None]


def test_a_row_that_waits_does_not_hold_up_the_calls_behind_it(hosted, server):
    def decide(request):
        answered.add(request.question)
        return error(429) if request.question == "slow" and len(answered) < 500 else None

    answered = set()
    server.decide = decide
    assert all(map(model_label, hosted().predict_many(["slow", *numbered(600)])))


def riddles(count, start=0):
    """Nothing in their wording gives their labels away, so only the model can be right."""
    return [
        Example(f"riddle {zlib.crc32(str(i).encode()):x}", f"label{i % 3}")
        for i in range(start, start + count)
    ]


SOLUTIONS = {example.input: example.label for example in riddles(60)}
TRIALS_OF_30_LESSONS = 90
FIRST_ROUND = 60  # It shows so clearly that the model is right that no second follows.


def always_right(messages):
    if kind_of(messages) != "answer":
        return obedient_reply(messages)
    return json.dumps({"answer": SOLUTIONS[re.findall(r"riddle \w+", messages[-1]["content"])[-1]]})


def stored_trials(learner):
    return [record for record in learner.memory.export() if record["kind"] == "trial"]


def assert_auto_is_right(learner):
    unseen = riddles(30, start=30)
    assert [answer.label for answer in learner.predict_many(unseen)] == [row.label for row in unseen]


def test_calls_that_fail_during_the_trials_are_reported_and_made_by_the_next_learn(open_learner):
    calls, fails_after = [], 60 + 20  # The first answers, the critiques and 20 trials.

    async def model(messages):
        calls.append(messages)
        if len(calls) > fails_after:
            raise ConnectionError("the network is down")
        return always_right(messages)

    learner = open_learner(model=model)
    report = learner.learn(riddles(30), distil=False)
    assert (report.critiques, report.can_retry) == (30, True)
    assert list(report.failures) == [Failure.UNAVAILABLE]
    assert "the network is down" in report.failures[Failure.UNAVAILABLE]
    assert report.problems.total() == FIRST_ROUND - 20
    assert [bool(trial["shares"]) for trial in stored_trials(learner)] == [True] * 20
    calls, fails_after = [], float("inf")
    assert not learner.learn(riddles(30), distil=False).problems
    assert len(calls) == FIRST_ROUND - 20
    assert_auto_is_right(learner)


def test_trials_that_a_cap_prevents_are_reported_and_made_by_the_next_learn(open_learner, server):
    Path("mentee.toml").write_text('[models.priced]\nmodel = "openai:m"\nprice = { input = 1, output = 1 }')
    server.decide = lambda request: completion(always_right(request.messages))
    capped = open_learner(model="priced", max_cost=0)
    report = capped.learn(riddles(30), distil=False)
    assert list(report.failures) == [Failure.CAP_TOO_SMALL]
    assert report.problems.total() == 30 + TRIALS_OF_30_LESSONS
    assert (server.received, stored_trials(capped)) == ([], [])
    learner = open_learner(model="priced")
    assert not learner.learn(riddles(30), distil=False).problems
    assert len(server.received) == 60 + FIRST_ROUND
    assert len(stored_trials(learner)) == FIRST_ROUND
    assert_auto_is_right(learner)


def test_a_provider_that_goes_down_during_the_trials_leaves_none_half_made(open_learner, server):
    def decide(request):
        return error(402) if len(server.received) > 60 + 20 else completion(always_right(request.messages))

    server.decide = decide
    learner = open_learner(model="openai:m")
    with pytest.raises(ModelError, match="out of credit"):
        learner.learn(riddles(30), distil=False)
    assert all(trial["shares"] for trial in stored_trials(learner))
    server.decide, server.received = lambda request: completion(always_right(request.messages)), []
    assert not learner.learn(riddles(30), distil=False).problems
    assert len(server.received) == FIRST_ROUND - 20
    assert_auto_is_right(learner)
