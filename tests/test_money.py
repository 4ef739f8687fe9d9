"""Caps, estimates and resuming."""

import _thread
import asyncio
import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from helpers import TICKETS, model_label, numbered, obedient_reply, text_of, wait_until, write_csv
from stand_in import completion

from mentee import InputError, Memory, ModelError

CALLS_PER_TRIAL = 3


@pytest.fixture
def priced(server):
    """A model at $1 for 1,000 tokens in or out, which bills four characters as a token."""
    Path("mentee.toml").write_text(
        '[models.priced]\nmodel = "openai:m"\ntimeout = 2\nprice = { input = 1000, output = 1000 }'
    )
    bills = []

    def decide(request):
        reply = obedient_reply(request.messages)
        usage = {"prompt_tokens": len(text_of(request.messages)) // 4, "completion_tokens": len(reply) // 4}
        bills.append(sum(usage.values()) / 1000)
        return completion(reply, usage=usage)

    server.decide = decide
    return bills


def test_a_cap_on_calls_is_said_beforehand_kept_and_spent_on_whole_lessons(open_learner, server, caplog):
    report = open_learner(model="openai:m", max_calls=20, concurrency=64).learn(numbered(100))
    assert "covers new calls for about 10 of 100 examples" in caplog.text
    assert (len(server.received), report.critiques, report.can_retry) == (20, 10, True)
    assert open_learner(model="openai:m").learn(numbered(100), distil=False).critiques == 90
    assert len(server.received) == 200 + 20 * CALLS_PER_TRIAL  # One round of trials is enough here.


def test_a_cap_on_cost_holds_with_many_calls_in_flight_and_is_mostly_used(hosted, priced):
    learner = hosted(model="priced", max_cost=20, concurrency=64)
    answers = list(learner.predict_many(numbered(200)))
    assert 16 < sum(priced) <= 20
    assert learner.usage.cost == pytest.approx(sum(priced))
    assert (len(answers), sum(answer.status == "answered" for answer in answers)) == (200, len(priced))
    assert answers[-1].error == "the cap of $20.00 was reached"


def test_a_small_budget_lowers_a_reasoning_models_limit_and_still_works(hosted, server):
    Path("mentee.toml").write_text('[models.deep]\nmodel = "gpt-5"\nprice = { input = 1, output = 100 }')
    assert model_label(hosted(model="deep", max_cost=0.2).predict("parcel")) == "shipping"
    assert 1000 < server.received[0].body["max_completion_tokens"] < 2000


def test_a_call_that_timed_out_is_charged_in_full(hosted, server, priced):
    server.will("hang")
    learner = hosted(model="priced", max_cost=1.5)
    assert "cap" in learner.predict("parcel", strategy="zero_shot").error
    assert len(server.received) == 1
    assert 0.5 < learner.usage.cost <= 1.5


def test_a_cost_cap_needs_a_price(hosted, server):
    with pytest.raises(InputError, match=r"none is known for openai:stand-in(.|\n)*price ="):
        hosted(max_cost=1).predict("parcel")
    assert server.received == []


def test_listed_prices_and_cached_tokens_are_used(hosted, server):
    usage = {
        "prompt_tokens": 1_000_000,
        "completion_tokens": 1_000_000,
        "prompt_tokens_details": {"cached_tokens": 500_000},
    }
    server.will(completion("billing", usage=usage))
    assert hosted(model="gpt-4o-mini").predict("parcel").usage.cost == pytest.approx(0.075 + 0.0375 + 0.6)


def test_estimates_make_no_call_and_are_close(open_learner, server, priced):
    learner = open_learner(model="priced")
    estimate = learner.estimate_learning(numbered(19))  # Too few to test rules on, which only may be needed.
    assert (server.received, Path("memory.mentee").exists()) == ([], False)
    learner.learn(numbered(19))
    assert estimate.calls == len(priced) == 39 + 19 * CALLS_PER_TRIAL
    # The stand-in's critiques, which the trials' prompts hold, are far shorter than typical ones.
    assert sum(priced) < estimate.cost < 1.6 * sum(priced)
    assert learner.estimate_learning(numbered(19)).calls == 0
    priced.clear()
    estimate = learner.estimate_answering(numbered(20, start=50), strategies=["EP_CRIT"])
    list(learner.predict_many(numbered(20, start=50), strategy="EP_CRIT"))
    assert (estimate.calls, estimate.cost) == (20, pytest.approx(sum(priced), rel=0.3))


def test_the_estimate_for_auto_is_close(hosted, priced):
    learner = hosted(model="priced")
    estimate = learner.estimate_answering(numbered(20))
    list(learner.predict_many(numbered(20)))
    assert (estimate.calls, estimate.cost) == (len(priced), pytest.approx(sum(priced), rel=0.3))


def test_estimates_need_no_key(open_learner, server):
    Path("mentee.toml").write_text(
        f'[models.keyed]\nmodel = "openai:m"\nurl = "{server.url}"\nkey_variable = "UNSET_API_KEY"\n'
        "price = { input = 1, output = 1 }"
    )
    learner = open_learner(model="keyed")
    assert learner.estimate_learning(TICKETS).cost > 0
    open_learner().learn(TICKETS)
    assert learner.estimate_answering(numbered(5)).cost > 0
    with pytest.raises(InputError, match="needs a key"):
        learner.predict("parcel")
    assert server.received == []


def journalled_replies():
    (path,) = Path("cache/journals").glob("*.sqlite")
    with closing(sqlite3.connect(path)) as journal:
        return journal.execute("SELECT count(*) FROM replies").fetchone()[0]


@pytest.mark.parametrize(("command", "calls"), [("learn", 60), ("predict", 30), ("eval", 30)])
def test_after_a_kill_only_calls_in_flight_are_paid_again(mentee, server, command, calls):
    write_csv("rows.csv", numbered(30))
    if command != "learn":
        mentee("learn", write_csv("train.csv", TICKETS), "--max-critiques", 0)
    extra = {
        "learn": ["--no-distil", "--trials", 0],
        "predict": ["--output", "out.csv"],
        "eval": ["--strategy", "EP_LABEL"],
    }[command]
    arguments = (command, "rows.csv", "--model", "openai:m", "--concurrency", 4, *extra)
    stall_at = calls * 6 // 10
    server.decide = lambda request: "hang" if len(server.received) > stall_at else None
    mentee.kill_when(lambda: len(server.received) == stall_at + 4, *arguments)
    assert not Path("out.csv").exists()
    server.decide = lambda request: None
    assert f"Spent: {calls - stall_at} calls" in mentee(*arguments).err
    assert len(server.received) == calls + 4
    if command == "learn":
        with Memory() as memory:
            assert (memory.task().summary().lessons, memory.task().summary().critiques) == (30, 30)
    else:
        assert journalled_replies() == (30 if command == "eval" else 0)


def test_after_a_kill_during_the_trials_only_calls_in_flight_are_paid_again(mentee, server):
    arguments = ("learn", write_csv("rows.csv", numbered(20)), "--model", "openai:m", "--concurrency", 4)
    calls, stall_at = 41 + 20 * CALLS_PER_TRIAL, 70
    server.decide = lambda request: "hang" if len(server.received) > stall_at else None
    mentee.kill_when(lambda: len(server.received) == stall_at + 4, *arguments)
    server.decide = lambda request: None
    assert f"Spent: {calls - stall_at} calls" in mentee(*arguments).err
    assert len(server.received) == calls + 4


def test_ctrl_c_stops_cleanly_and_says_how_to_continue(mentee, server):
    server.decide = lambda request: "hang" if len(server.received) > 10 else None
    with mentee.start("learn", write_csv("rows.csv", numbered(50)), "--model", "openai:m") as process:
        wait_until(lambda: len(server.received) > 12)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130
    assert "Traceback" not in said
    assert "Spent: " in said
    assert said.endswith("run the same command again to continue.\n")


def test_an_error_that_reports_usage_is_charged(hosted, server, priced):
    billed = {"choices": [{"error": {"code": 502}}], "usage": {"prompt_tokens": 200}}
    server.decide = lambda request: billed
    assert "cap" in hosted(model="priced", max_cost=3).predict("parcel", strategy="zero_shot").error
    assert len(server.received) <= 3


def test_a_cap_too_small_for_one_call_says_what_would_do(hosted, priced):
    answer = hosted(model="priced", max_cost=0.01).predict("parcel")
    assert "that one call must reserve" in answer.error
    assert not answer.can_retry


def test_rows_past_a_cap_do_not_wait_for_their_turn(hosted, server):
    Path("mentee.toml").write_text('[models.slow]\nmodel = "openai:m"\nrequests_per_minute = 0.001')
    answers = list(hosted(model="slow", max_calls=1).predict_many(numbered(5)))
    assert [answer.status for answer in answers].count("answered") == 1


def test_cut_off_replies_are_not_kept_for_the_next_eval(hosted, server):
    server.decide = lambda request: completion("", "length")
    assert hosted().evaluate(TICKETS, strategies="EP_LABEL").strategies["EP_LABEL"].cut_off == 6
    server.decide = lambda request: None
    assert hosted().evaluate(TICKETS, strategies="EP_LABEL").strategies["EP_LABEL"].cut_off == 0


def test_answers_are_not_paid_again_if_the_output_could_not_be_written(mentee, server):
    mentee("learn", write_csv("t.csv", TICKETS), "--max-critiques", 0, "--model", "openai:m")
    server.decide = lambda request: Path("out.csv").mkdir(exist_ok=True)
    predict = ("predict", "t.csv", "--strategy", "EP_LABEL", "--output")
    assert "Cannot write" in mentee(*predict, "out.csv", code=1).err
    mentee(*predict, "other.csv")
    assert len(server.received) == 6


def test_an_interrupt_that_wakes_no_wait_as_on_windows_still_stops_the_work(open_learner, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    stopped = threading.Event()

    async def endless(messages):
        _thread.interrupt_main()
        try:
            await asyncio.sleep(30)
        except asyncio.CancelledError:
            stopped.set()
            raise

    learner = open_learner(model=endless)
    learner.learn(TICKETS, max_critiques=0)
    with pytest.raises(KeyboardInterrupt):
        learner.predict("parcel")
    assert stopped.wait(10)


def test_a_reply_over_the_size_limit_counts_against_the_caps(hosted, server):
    learner = hosted(max_calls=2)
    server.decide = lambda request: completion("x" * (9 << 20))
    for _ in range(2):
        with pytest.raises(ModelError, match="over 8 MB"):
            learner.predict("parcel")
    assert (learner.predict("parcel").failure, len(server.received)) == ("cap_reached", 2)
