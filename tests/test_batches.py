import json
from pathlib import Path

import pytest
from batch_stand_in import BatchStandIn
from helpers import TICKETS, embed_words, files_holding, numbered, write_csv
from shard_helpers import PREDICT, write_shards
from stand_in import error
from study_helpers import write_datasets

from mentee import Example, InputError, Learner, ModelError
from mentee.models.calls import batches

MODEL = "openai:gpt-4o-mini"
QUESTIONS = [f"question {at} about a parcel" for at in range(10)]


@pytest.fixture
def server(monkeypatch):
    with BatchStandIn() as stand_in:
        monkeypatch.setenv("OPENAI_BASE_URL", stand_in.url)
        yield stand_in


def opened(memory="memory.mentee", **options):
    return Learner(
        memory, **{"model": MODEL, "embedder": embed_words, "progress": False, "batch": True} | options
    )


def predicted(questions=QUESTIONS, **options):
    """As a command does it: a new learner each time."""
    with opened(**options) as learner:
        learner.learn(TICKETS, max_critiques=0)
        return list(learner.predict_many(questions, strategy="EP_LABEL")), learner.usage


def statuses(**options):
    return [answer.status for answer in predicted(**options)[0]]


def test_submit_leave_and_collect_with_one_command(mentee, server):
    mentee("learn", write_csv("train.csv", TICKETS), "--max-critiques", 0)
    command = ("predict", "train.csv", "--model", MODEL, "--strategy", "EP_LABEL", "--output")
    assert "Submitted 6 calls" in mentee(*command, "out.csv", "--batch", code=3).err
    assert "waiting in a batch" in mentee(*command, "out.csv", "--batch", code=3).err
    assert (server.sizes, server.received, Path("out.csv").exists()) == ([6], [], False)
    server.finish()
    assert "Spent: 6 calls" in mentee(*command, "out.csv", "--batch").err
    assert not any("charged twice" in text for text in server.files.values())
    mentee(*command, "live.csv", "--k", 4)
    assert Path("out.csv").read_text() == Path("live.csv").read_text()


@pytest.mark.parametrize("batch", [True, False])
def test_it_costs_half_and_is_not_asked_again_with_or_without_the_flag(server, batch):
    predicted()
    assert (statuses(batch=batch), server.received) == (["failed"] * 10, [])
    server.finish()
    _, batched = predicted(batch=batch)
    _, live = predicted(memory="live.mentee", batch=False)
    assert (batched.calls, batched.cost) == (10, pytest.approx(live.cost / 2))


def test_expired_failed_and_missing_lines_are_sent_again_and_no_others(server):
    fates = {
        "1": "expired",
        "2": "missing",
        "3": error(500, "Oops"),
        "4": error(429, "Slow"),
        "5": error(400, "No"),
    }
    predicted()
    server.finish("expired", lambda request: fates.get(request.question.split()[1]))
    answers, _ = predicted()
    assert [answer.can_retry for answer in answers[1:6]] == [True] * 4 + [False]
    server.finish()
    assert statuses().count("answered") == 9
    assert (server.sizes, len(server.answered), len(set(server.answered))) == ([10, 4], 9, 9)


def test_refused_parameters_stay_left_out(server):
    def refuse(request):
        sent = [name for name in ("temperature", "response_format") if name in request.body]
        return error(400, f"{sent[0]} is not supported") if sent else None

    for _ in range(3):
        predicted()
        server.finish(fate=refuse)
    assert statuses() == statuses() == ["answered"] * 10
    assert server.sizes == [10] * 3


def test_what_keeps_failing_is_given_up(server):
    for _ in range(3):
        predicted()
        server.finish("failed", errors=[{"code": "model_not_found", "message": "Not for batches"}])
    (first, *_), _ = predicted()
    assert (first.can_retry, len(server.sizes), "Not for batches" in first.error) == (False, 3, True)
    assert statuses(batch=False) == ["answered"] * 10


def test_a_folders_shards_share_batches(mentee, server):
    mentee("learn", write_csv("train.csv", TICKETS), "--max-critiques", 0)
    write_shards("in", numbered(3) * 3, ("a.csv", "b.csv", "c.csv"))
    mentee(*PREDICT, "--model", MODEL, "--batch", code=3)
    server.finish()
    mentee(*PREDICT, "--model", MODEL, "--batch")
    assert server.sizes == [3]


def test_a_batch_whose_receipt_was_lost_is_found_and_not_sent_twice(server):
    server.loses_next_receipt = True
    with pytest.raises(ModelError, match="Run again"):
        predicted()
    predicted()
    server.finish()
    assert (statuses(), server.sizes) == (["answered"] * 10, [10])


def test_a_batch_that_never_arrived_is_sent(server):
    server.loses_next_receipt = True
    with pytest.raises(ModelError):
        predicted()
    server.batches.clear()
    predicted()
    server.finish()
    assert statuses() == ["answered"] * 10


@pytest.mark.parametrize(("limit", "value"), [("MAX_LINES", 4), ("MAX_BYTES", 5000)])
def test_batches_are_split_at_the_limits_and_equal_rows_go_once(server, monkeypatch, limit, value):
    monkeypatch.setattr(batches, limit, value)
    predicted(QUESTIONS * 2)
    assert sum(server.sizes) == 10
    assert max(server.sizes) <= 4
    assert all(len(text) <= batches.MAX_BYTES for text in server.files.values())
    server.finish()
    answers, usage = predicted(QUESTIONS * 2)
    assert ({answer.status for answer in answers}, usage.calls) == ({"answered"}, 10)


def test_a_batch_over_the_accounts_queue_limit_goes_in_parts(server):
    predicted()
    server.finish(
        "failed", errors=[{"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}]
    )
    for _ in range(2):
        predicted()
        predicted()
        server.finish()
    assert (statuses(), server.sizes) == (["answered"] * 10, [10, 5, 5])


def test_caps_count_what_is_submitted(server):
    predicted(max_calls=3)
    predicted(max_calls=3)
    assert server.sizes == [3]
    server.finish()
    predicted(max_cost=0.0007)
    assert server.sizes[0] == 3
    assert 0 < server.sizes[1] < 7


def test_learning_goes_round_by_round_to_what_a_live_run_learns(server):
    examples = numbered(30)
    for _ in range(8):
        with opened() as learner:
            report = learner.learn(examples, max_critiques=20, trials=5)
        if not report.problems:
            break
        server.finish(
            fate=lambda request: "expired" if len(server.batches) == 2 and "number1" in str(request) else None
        )
    assert not report.problems
    assert (server.received, len(server.answered)) == ([], 20 + 20 + 1 + 15)
    with opened("live.mentee", batch=False) as live, opened() as batched:
        live.learn(examples, max_critiques=20, trials=5)
        assert batched.task.lessons() == live.task.lessons()
        assert batched.task.guidance.get().rules == live.task.guidance.get().rules
        assert batched.task.summary().auto == live.task.summary().auto


def test_a_lesson_forgotten_while_it_waits_does_not_come_back(server):
    examples = [*TICKETS, Example("I am Zzyzx", "bug", id="s1")]
    with opened() as learner:
        for step in range(6):
            learner.learn(examples)
            server.finish()
            if step == 1:
                learner.task.forget("s1")
        assert (learner.task.summary().critiques, files_holding("zzyzx")) == (6, [])


def test_a_study_by_batches_reports_what_a_live_one_does(mentee, server):
    write_datasets()
    command = ("study", "run", "--model", MODEL, "--dataset", "tickets", "--experiment", "main")
    for _ in range(4):
        mentee(*command, "--batch", "--name", "batched", code=3)
        server.finish()
    mentee(*command, "--batch", "--name", "batched")
    assert (server.received, len(server.answered)) == ([], len(set(server.answered)))
    mentee(*command, "--name", "live")
    batched, live = (
        json.loads(mentee("study", "report", name, "--section", "accuracy", "--json").out)["sections"]
        for name in ("batched", "live")
    )
    assert batched == live


def test_what_cannot_go_by_batch_is_refused(server):
    with opened(model="ollama:small") as learner, pytest.raises(InputError, match="Only openai"):
        learner.learn(TICKETS)
    with opened() as learner:
        learner.learn(TICKETS, max_critiques=0)
        with pytest.raises(InputError, match="only through predict_many"):
            learner.predict("late", strategy="EP_LABEL")
        with pytest.raises(InputError, match="the other learner"):
            opened()
    assert server.received == []


def test_trials_that_wait_in_a_batch_are_collected_even_if_other_lessons_are_now_doubted(server, monkeypatch):
    def learn():
        with opened() as learner:
            return learner.learn(numbered(30), max_critiques=0, trials=4)

    assert learn().is_waiting
    server.finish()
    monkeypatch.setattr("mentee.learning.trials.SURE", 1.0)  # As after an upgrade, the order changes.
    # With no critiques to show, two of the three prompts for a lesson are the same.
    assert (learn().problems, server.sizes) == ({}, [4 * 2])


def test_a_hosted_model_takes_batches_beside_a_local_probe(server):
    with opened() as learner:
        assert learner.learn(TICKETS, probe="local:smollm2-135m").is_waiting
        assert learner.predict("parcel", strategy="probe").status == "answered"
