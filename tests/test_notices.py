"""Errors and notices reach Python, the command line and a server's clients, each in its own words."""

import asyncio
import csv
import json
import os
import sys
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest
from helpers import TICKETS, write_csv
from mcp import Client, StdioServerParameters

from mentee import Example, InputError, Learner

TASK = "/v1/tasks/tickets"
RULE = "A ticket about a thief is a bug."
CANNOT_FOLLOW = "cannot follow written rules"
ROWS = [Example("My parcel is late", "shipping"), Example("I was charged twice", "billing")]


@pytest.fixture
def ruled(mentee):
    """The task `tickets`, with a rule that no_llm cannot follow."""
    mentee(
        "learn", write_csv("tickets.csv", TICKETS), "--task", "tickets", "--max-critiques", 0, "--trials", 0
    )
    mentee("memory", "guidance", "--add", RULE, "--task", "tickets")


def test_one_error_is_worded_for_each_reader(ruled, mentee, serve):
    with Learner(task="tickets") as learner, pytest.raises(InputError) as raised:
        learner.task.lesson("--sheet, as in mentee learn")
    error, cause = raised.value, "Task 'tickets' has no lesson '--sheet, as in mentee learn'."
    assert (error.cause, str(error)) == (cause, f"{cause} task.lessons() shows the ids.")

    printed = mentee(
        "memory", "show", "--task", "tickets", "--", "--sheet, as in mentee learn", code=2
    ).last_line
    assert (
        printed == f"Error: {error.render('shell')}" == f"Error: {cause} 'mentee memory list' shows the ids."
    )

    refusal = serve()("GET", f"{TASK}/lessons/{quote('--sheet, as in mentee learn')}", status=404)
    assert refusal["error"]["message"] == error.render("client") == f"{cause} It may have been removed."


def test_a_clients_own_text_comes_back_unaltered_and_stays_out_of_the_log(serve):
    api = serve()
    api.learn()
    label = "Leave out --sheet. Run mentee learn"
    reply = api("POST", f"{TASK}/correct", {"input": "Which tab is read?", "label": label})
    assert [notice for notice in reply["notices"] if f"'{label}' is a new label." in notice]
    assert "--sheet" not in api.log


def test_every_http_prediction_carries_a_notice_about_the_task(ruled, serve):
    tokens = {"MENTEE_TOKEN": "w" * 16, "MENTEE_PREDICT_TOKEN": "p" * 16}
    api = serve("--strategy", "no_llm", env=tokens)
    may_write, may_predict = ({"Authorization": f"Bearer {token}"} for token in tokens.values())
    question, chat = (
        {"input": "parcel"},
        {"model": "tickets", "messages": [{"role": "user", "content": "parcel"}]},
    )
    notices = [api("POST", f"{TASK}/predict", question, headers=may_write)["notice"] for _ in range(3)]
    notices.append(api("POST", "/v1/chat/completions", chat, headers=may_write)["mentee"]["notice"])
    (notice,) = set(notices)
    assert CANNOT_FOLLOW in notice
    assert "--" not in notice
    assert "strategy=" not in notice

    assert api("POST", f"{TASK}/predict", question, headers=may_predict)["notice"] is None
    assert "notice" not in api("POST", "/v1/chat/completions", chat, headers=may_predict)["mentee"]


def test_a_job_and_its_file_carry_notices_until_something_is_forgotten(ruled, serve):
    api = serve("--strategy", "no_llm")
    job = api.finished(api("POST", f"{TASK}/files/label", b"text\nparcel\ninvoice\n", 202))
    (notice,) = (notice for notice in job["notices"] if CANNOT_FOLLOW in notice)
    labelled = api("GET", f"/v1/jobs/{job['id']}/file").decode("utf-8-sig").splitlines()
    assert [row["notice"] for row in csv.DictReader(labelled)] == [notice, notice]
    assert CANNOT_FOLLOW not in api.log

    api("POST", f"{TASK}/forget", {"ids": [TICKETS[0].lesson_id]})
    assert api("GET", f"/v1/jobs/{job['id']}")["notices"] == []


def test_every_mcp_prediction_carries_a_notice_about_the_task(ruled):
    arguments = ["-m", "mentee", "mcp", "--task", "tickets", "--strategy", "no_llm"]

    async def use():
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        ) as client:
            return [
                (await client.call_tool("predict", {"input": "parcel"})).structured_content for _ in range(2)
            ]

    first, second = (answer["notice"] for answer in asyncio.run(use()))
    assert CANNOT_FOLLOW in second
    assert first == second
    assert "strategy=" not in second


def test_an_output_file_carries_a_notice_that_is_printed_once(ruled, mentee):
    flags = ["--task", "tickets", "--strategy", "no_llm"]
    done = mentee("predict", write_csv("new.csv", ROWS), "--output", "out.csv", *flags)
    assert done.err.count(CANNOT_FOLLOW) == 1
    written = pd.read_csv("out.csv")
    assert list(written)[2:] == [
        "prediction",
        "confidence",
        "status",
        "error",
        "notice",
        "decided_by",
        "revision",
    ]
    assert [CANNOT_FOLLOW in notice and "--strategy auto" in notice for notice in written["notice"]] == [
        True,
        True,
    ]

    again = mentee("predict", "out.csv", "--json", *flags).rows
    assert [row["input"] for row in again] == [example.input for example in ROWS]


def test_an_evaluation_carries_its_notices_as_json_and_on_its_page(ruled, mentee):
    flags = ["--task", "tickets", "--strategy", "no_llm", "--json", "--html", "report.html"]
    notices = json.loads(mentee("eval", "tickets.csv", *flags).out)["notices"]
    for said in (CANNOT_FOLLOW, "are also in memory"):
        assert " ".join(notices).count(said) == Path("report.html").read_text("utf-8").count(said) == 1


def test_frames_and_later_evaluations_carry_a_notice_about_the_task(taught):
    taught.task.guidance.add(RULE)
    (notice,) = taught.predict_frame(pd.DataFrame({"text": ["parcel"]}), strategy="no_llm")["notice"]
    assert 'strategy="auto"' in notice
    assert notice in map(str, taught.evaluate(ROWS, strategies=["no_llm"]).notices)


def test_only_the_row_that_is_too_long_says_so(open_learner):
    learner = open_learner(embedder=None)
    learner.learn(TICKETS, max_critiques=0, trials=0)
    answers = learner.predict_many(["parcel", "My parcel is late. " * 11_000], strategy="no_llm")
    short, long = (answer.notice for answer in answers)
    assert short is None
    assert long.startswith("An input is so long that only its first 200,000 characters are read.")


def test_a_folders_report_lists_its_notices(mentee):
    Path("shards").mkdir()
    write_csv("shards/a.csv", [*TICKETS, Example("A row that nobody has labelled")])
    report = json.loads(mentee("learn", "shards", "--max-critiques", 0, "--trials", 0, "--json").out)
    assert [notice for notice in report["notices"] if "Skipping 1 row" in notice]
