import asyncio
import http.client
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from browsing import FLAG_OR_COMMAND
from helpers import TICKETS, embed_words, files_holding, wait_until, write_csv
from mcp import Client, StdioServerParameters
from stand_in import completion, error
from workbooks import sheets

TASK = "/v1/tasks/tickets"


def test_an_application_predicts_corrects_and_forgets(serve, mentee):
    api = serve()
    assert api("GET", "/healthz") == {"status": "ok"}
    api("POST", f"{TASK}/predict", {"input": "parcel"}, 404)
    assert api.learn()["state"] == "done"
    answer = api(
        "POST", f"{TASK}/predict", {"input": "My quokka parcel is late", "metadata": {"customer": 7}}
    )
    assert answer["label"] == "shipping"
    assert answer.keys() - mentee("predict", "--text", "x", "--task", "tickets", "--json").rows[0].keys() == {
        "answer_id"
    }
    many = api(
        "POST", f"{TASK}/predict-many", {"inputs": ["charged twice", "", {"input": "app crashes", "id": "z"}]}
    )
    assert [(one["id"], one["label"]) for one in many["predictions"]] == [
        (1, "billing"),
        (2, None),
        ("z", "bug"),
    ]
    api("POST", f"{TASK}/predict", {"input": "x", "model": "openai:other"}, 422)
    as_a_form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (
        "Content-Type" in api("POST", f"{TASK}/predict", {"input": "x"}, 422, as_a_form)["error"]["message"]
    )

    lesson = api(
        "POST", "/v1/feedback", {"answer_id": answer["answer_id"], "label": "bug", "note": "A tracking fault"}
    )
    assert api("POST", f"{TASK}/predict", {"input": "My quokka parcel is late"})["label"] == "bug"
    wait_until(lambda: api("GET", f"{TASK}/lessons/{lesson['id']}")["critique"])
    assert api("GET", TASK)["to_review"] == 2

    api("POST", f"{TASK}/predict", {"input": "only a wombat", "metadata": {"customer": 7}})
    api.finished(api("POST", f"{TASK}/files/label", b"text,customer\na quokka in a file,7\n", 202))
    forgotten = api("POST", f"{TASK}/forget", {"where": {"customer": "7"}})
    assert (forgotten["lessons"], forgotten["answers"]) == (1, 4)
    assert files_holding("quokka") == files_holding("wombat") == []
    assert b'mentee_requests_total{route="predict",status="200"} 3.0' in api("GET", "/metrics")


def test_the_openai_client_works_with_only_its_base_url_changed(serve):
    api = serve("--keep", 2)
    api.learn()
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key="unused") as client:
        assert [model.id for model in client.models.list()] == ["tickets"]
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "charged twice"}]
        first = client.chat.completions.create(model="tickets", messages=messages, temperature=0)
        assert first.choices[0].message.content == "billing"
        chunks = list(
            client.chat.completions.create(
                model="tickets", messages=messages, stream=True, stream_options={"include_usage": True}
            )
        )
        assert (
            "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == "billing"
        )
        assert chunks[-1].usage is not None
        api("POST", "/v1/feedback", {"answer_id": chunks[0].id, "label": "bug"})
        assert (
            client.chat.completions.create(model="tickets", messages=messages).choices[0].message.content
            == "bug"
        )
        api("POST", "/v1/feedback", {"answer_id": first.id}, 404)
        with pytest.raises(openai.NotFoundError, match="no task"):
            client.chat.completions.create(model="gpt", messages=messages)


@pytest.mark.parametrize("flags", [("--keep", 0), ("--keep-days", 0)])
def test_answers_expire_or_are_not_kept_at_all(serve, flags):
    api = serve(*flags)
    api.learn()
    answer = api("POST", f"{TASK}/predict", {"input": "a quokka"})
    api("POST", "/v1/feedback", {"answer_id": answer["answer_id"]}, 404)
    assert api("GET", f"{TASK}/review")["total"] == 0
    assert flags[0] != "--keep" or files_holding("quokka") == []


def test_work_goes_on_after_a_kill_and_an_acknowledged_correction_is_there(serve, server):
    api = serve("--strategy", "EP_LABEL", "--concurrency", 2)
    api.learn()
    calls = len(server.received)
    server.decide = lambda request: "hang" if len(server.received) > calls + 10 else None
    started = api(
        "POST",
        f"{TASK}/files/label?name=new.csv",
        ("text\n" + "".join(f"parcel {at}\n" for at in range(20))).encode(),
        202,
    )
    wait_until(lambda: (api("GET", f"/v1/jobs/{started['job']['id']}")["progress"] or {}).get("done") == 10)
    lesson = api("POST", f"{TASK}/correct", {"input": "the app froze", "label": "bug"})
    api.process.kill()
    server.decide = lambda request: None
    api = serve("--strategy", "EP_LABEL")
    assert api.finished(started)["state"] == "done"
    assert api("GET", f"/v1/jobs/{started['job']['id']}/file").count(b",answered,") == 20
    wait_until(lambda: api("GET", f"{TASK}/lessons/{lesson['id']}")["critique"])


def test_tokens_hosts_and_origins_are_checked(serve, mentee):
    assert "MENTEE_TOKEN" in mentee("serve", "--allow-host", "mentee.test", code=2).err
    tokens = {scope: f"{scope}-" * 4 for scope in ("predict", "read", "write")}
    api = serve(
        env={
            "MENTEE_TOKEN": tokens["write"],
            "MENTEE_READ_TOKEN": tokens["read"],
            "MENTEE_PREDICT_TOKEN": tokens["predict"],
        }
    )
    may = {scope: {"Authorization": f"Bearer {token}"} for scope, token in tokens.items()}
    api.learn(headers=may["write"])
    question = {"input": "parcel"}
    for path, operations in api("GET", "/openapi.json")["paths"].items():
        for method in map(str.upper, operations if path != "/healthz" else ()):
            url = path.format(task="tickets", id="x", number=1, version=1, name="v1")
            api(method, url, status=401, headers={"Authorization": "Bearer wrong"})
            if not path.endswith(
                ("predict", "predict-many", "completions", "responses", "models", "models/{id}")
            ):
                api(
                    method,
                    url,
                    {},
                    403,
                    may["predict" if method == "GET" or path.endswith(("ask", "recall")) else "read"],
                )
    assert api("POST", f"{TASK}/predict", question, headers=may["predict"])["lessons"] == []
    assert api("POST", f"{TASK}/predict", question, headers=may["read"])["lessons"] != []
    for extra in ("explain", "reasons"):
        api("POST", f"{TASK}/predict", question | {extra: True}, 403, may["predict"])
    for header in ({"Host": "elsewhere.test"}, {"Origin": "http://elsewhere.test"}, {"Origin": "null"}):
        api("GET", TASK, status=403, headers=may["write"] | header)
    assert not any(token in api.log for token in tokens.values())


def test_limits_are_met_at_once_and_requests_under_way_finish_at_shutdown(serve, server):
    api = serve("--strategy", "zero_shot", "--max-queue", 2, "--max-calls", 33)
    api.learn()
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"))
    connection.request("POST", f"{TASK}/predict", headers={"Content-Length": "2000000"})
    assert connection.getresponse().status == 413
    connection.close()
    api("POST", f"{TASK}/predict-many", {"inputs": ["a", "b", "c"]}, 429)
    assert api("POST", f"{TASK}/predict", {"input": "a"})["status"] == "answered"
    server.delay = 1
    with ThreadPoolExecutor() as pool:
        last = pool.submit(api, "POST", f"{TASK}/predict-many", {"inputs": ["b", "c"]})
        wait_until(lambda: server.in_flight)
        api.stop()
    assert sorted(one["error"] or "" for one in last.result()["predictions"]) == [
        "",
        "the cap of 33 calls was reached",
    ]
    assert (api.process.exitcode, "Spent: 33 calls" in api.log) == (0, True)


@pytest.mark.long
def test_schemathesis_finds_no_server_error(serve, server):
    api = serve("--embedder", "local:minilm")
    api.learn()
    server.decide = lambda request: completion(
        '{"answer": "bug", "action": "PredictAnswer", "argument": "no"}'
    )
    Path("schemathesis.toml").write_text('[parameters]\n"path.task" = "tickets"\n')
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{api.url}/openapi.json",
        "--seed",
        "0",
    ]
    command += [
        "--checks",
        "not_a_server_error",
        "--max-examples",
        "6",
        "--phases",
        "fuzzing",
        "--exclude-name",
        "DELETE /v1/tasks/{task}",
        "--exclude-name",
        "PATCH /v1/tasks/{task}",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]


def test_a_coding_agent_gets_its_tools_over_mcp(hosted_troupe, mentee):
    mentee("learn", write_csv("train.csv", TICKETS), "--max-critiques", 0)
    Path("notes").mkdir()
    Path("notes/mill.txt").write_text("The paper mill is in Harwick.")
    arguments = ["-m", "mentee", "mcp", "--model", "openai:m", "--docs", "notes", "--strategy", "no_llm"]

    async def use():
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        ) as client:

            async def call(tool, **arguments):
                return (await client.call_tool(tool, arguments)).structured_content

            assert [tool.name for tool in (await client.list_tools()).tools] == [
                "predict",
                "correct",
                "recall",
                "add_rule",
                "search",
                "ask",
                "correct_answer",
            ]
            assert (await call("predict", input="parcel is lost"))["label"] == "shipping"
            await call("correct", input="parcel is lost", label="bug")
            assert (await call("predict", input="parcel is lost"))["label"] == "bug"
            disputed = await call("correct", input="parcel is lost", label="billing", author="Ann")
            assert "People disagree" in disputed["notices"][0]
            mistyped = await client.call_tool("correct", {"input": "Charged again", "label": "biling"})
            assert (mistyped.is_error, "new_label" in mistyped.content[0].text) == (True, True)
            explained = await call("predict", input="charged for an invoice", explain=True)
            assert (explained["influences"][0]["label"], "birch" in str(explained)) == ("billing", False)
            for text in ('{"level":"error"}', "null", "[1]"):
                assert (await call("predict", input=text))["input"] == text
            assert (await call("predict", input={"text": "parcel"}))["input"] == "parcel"
            hints = [tool.annotations.read_only_hint for tool in (await client.list_tools()).tools]
            assert hints == [True, False, True, False, True, True, False]
            await call("add_rule", rule="A lost parcel is a bug.")
            recalled = (await call("recall", input="parcel is lost"))["text"]
            assert ("A lost parcel is a bug." in recalled, "birch" in recalled) == (True, False)
            found = await call("search", query="invoice")
            confirmed = await call("correct", input=TICKETS[1].input, label="billing")
            assert (found["lessons"][0]["label"], "birch" in f"{found} {confirmed}") == ("billing", False)
            asked = await call("ask", question="Where is the mill?")
            assert (asked["answer"], asked["citations"][0]["source"]) == ("Harwick", "mill.txt")
            corrected = await call("correct_answer", question="Where is the mill?", answer="Dunmore")
            asked = await call("ask", question="Where is the mill?")
            assert asked["answer"] == "Dunmore"
            assert asked["citations"][0]["source"] == f"correction {corrected['id']}"
            refused = await client.call_tool("predict", {"input": "x", "task": "other"})
            assert (refused.is_error, "no task 'other'" in refused.content[0].text) == (True, True)

    asyncio.run(use())


def test_learning_again_finishes_what_failed_and_forgetting_reaches_work_under_way(serve, server):
    api = serve("--strategy", "zero_shot", "--concurrency", 2)
    server.decide = lambda request: error(401, "bad key")
    assert api.learn()["state"] == "failed"
    server.decide = lambda request: None
    assert "Wrote 6 critiques" in api.learn()["message"]
    api("DELETE", f"{TASK}/guidance/rules/1?version=99", status=409)

    server.delay = 0.05
    rows = "text,customer\n" + "".join(f"quokka {at},dingo\n" for at in range(200))
    started = api("POST", f"{TASK}/files/label", rows.encode(), 202)
    wait_until(lambda: api("GET", f"{TASK}/review")["total"])
    api("POST", f"{TASK}/forget", {"where": {"customer": "dingo"}})
    assert api.finished(started)["state"] == "failed"
    wait_until(lambda: not list(Path("cache/copies").rglob("upload*")))
    assert (api("GET", f"{TASK}/review")["total"], files_holding("quokka")) == (0, [])

    first, second = (api("POST", f"{TASK}/predict", {"input": "a wombat"})["answer_id"] for _ in range(2))
    api("POST", "/v1/feedback", {"answer_id": first})
    api("POST", f"{TASK}/forget", {"ids": [second]})
    assert files_holding("wombat") == []
    lesson = api("POST", f"{TASK}/correct", {"input": "a wombat", "label": "bug"})
    api("POST", f"{TASK}/lessons/{lesson['id']}/undo")
    again = api("POST", f"{TASK}/learn", {"examples": [{"input": "a wombat", "label": "bug"}]}, 202)
    assert again["lessons"]["forgotten"] == 1


def test_field_names_are_matched_and_an_input_with_none_of_them_fails(serve, server, mentee):
    Path("guide.toml").write_text('prompted = ["title", "body"]')
    Path("news.csv").write_text("title,body,label\nShares,fall,business\nComet,seen,science\n")
    mentee("learn", "news.csv", "--guide=guide.toml", "--task=tickets", "--max-critiques=0")
    api = serve("--strategy", "EP_LABEL")
    inputs = [{"Title": "Comet", " BODY": "returns"}, {"headline": "a", "story": "b"}, {"ssn": "078-05-1120"}]
    many = api("POST", f"{TASK}/predict-many", {"inputs": [{"input": fields} for fields in inputs]})
    outcomes = [(answer["label"], answer["failure"]) for answer in many["predictions"]]
    assert outcomes == [("science", None), (None, "rejected"), (None, "rejected")]
    answer = api("POST", f"{TASK}/predict", {"input": inputs[2]})
    assert (answer["status"], answer["failure"]) == ("failed", "rejected")
    messages = [{"role": "user", "content": json.dumps(inputs[2])}]
    api("POST", "/v1/chat/completions", {"model": "tickets", "messages": messages}, 400)
    api("POST", f"{TASK}/correct", {"input": inputs[2], "label": "science"}, 400)
    assert "078-05-1120" not in str([request.body for request in server.received])


def test_an_upload_is_previewed_and_its_errors_name_no_flag(serve):
    api = serve("--embedder", "openai:words")
    book = sheets(May=[["text", "label"], ["a", "b"]], June=[["text", "label"]])
    unchosen = api("POST", "/v1/files/inspect?name=t.xlsx", book, 400)
    assert (unchosen["sheets"], unchosen["error"]["message"][-11:]) == (["May", "June"], "Choose one.")
    headless = api(
        "POST", "/v1/files/inspect", b"No parcel,post\nLate,post\nFee,bills\nRefund,bills\nLost,post\n"
    )
    assert (headless["header_row"], headless["row_count"]) == (None, 5)
    preview = api("POST", f"{TASK}/files/learn?sheet=May&dry_run=true", book)
    assert (preview["lessons"]["added"], preview["new_labels"]) == (1, ["b"])
    assert api("GET", "/v1/tasks")["tasks"] == []

    api.finished(api("POST", f"{TASK}/files/learn", b"text,label\nFee,bills\nLate,post\n", 202))
    for path, body, remedy in (
        (f"{TASK}/files/learn", b"a,b,c\n1,2,3\n", "Choose it."),
        (f"{TASK}/files/learn?input=x", b"text,label\n1,2\n", "Choose one of them for the input."),
        (f"{TASK}/files/learn?input=a", b"text,label,a\n1,2,3\n", "Use another task."),
        (f"{TASK}/files/learn?input=1&input=2&field=a&field=b", b"a,b,label\n1,2,3\n", "a column for each."),
        (f"{TASK}/files/learn", b"text,label\n1,\n", "Check which columns are chosen."),
        (f"{TASK}/files/learn?header_row=9", b"text,label\n1,2\n", "Check the header row."),
        (f"{TASK}/files/learn?input=--force", b"text,label\n1,2\n", "no column '--force'"),
        ("/v1/tasks/new/files/learn?kind=scale", b"text,label\na,1\nb,good\n", "Correct it."),
        (f"{TASK}/predict", {"input": "a", "strategy": "probe"}, "Ask whoever runs the server."),
        ("/v1/agent/ask", {"question": "Why?"}, "Give a text to answer from."),
    ):
        message = api("POST", path, body, 400)["error"]["message"]
        assert remedy in message
        assert not FLAG_OR_COMMAND.search(message.replace("'--force'", ""))


@pytest.mark.both_databases
def test_a_renamed_task_keeps_all_that_it_had_and_forgetting_still_reaches_it(serve, server):
    api = serve("--embedder", "openai:words", "--strategy", "zero_shot")
    api.learn()
    api("POST", f"{TASK}/snapshots", {"name": "v1"}, 201)
    replies = {"kept": completion('{"answer": "bug", "why": "a quokka"}'), "stuck": "hang"}
    server.decide = lambda request: replies[request.question.split()[0]] if "chat" in request.path else None
    job = api("POST", f"{TASK}/files/label", b"text\nkept\nstuck\n", 202)["job"]["id"]
    wait_until(lambda: (api("GET", f"/v1/jobs/{job}")["progress"] or {}).get("done"))
    assert "work under way" in api("PATCH", TASK, {"name": "desk"}, 400)["error"]["message"]
    assert api("POST", f"/v1/jobs/{job}/stop")["can_retry"]
    wait_until(lambda: not server.in_flight)
    assert files_holding("quokka") != []
    for name in ("advice", "a/b", " "):
        api("PATCH", TASK, {"name": name}, 400)
    server.decide = lambda request: "hang" if "chat" in request.path else None
    waiting = api("POST", f"{TASK}/correct", {"input": "charged thrice", "label": "billing"})
    wait_until(lambda: server.in_flight)
    server.decide = lambda request: None
    api("PATCH", TASK, {"name": "desk"})
    wait_until(lambda: api("GET", f"/v1/tasks/desk/lessons/{waiting['id']}")["critique"])
    api("GET", TASK, status=404)
    assert (api("GET", "/v1/tasks/desk")["lessons"], api("GET", f"/v1/jobs/{job}")["task"]) == (7, "desk")
    assert api("GET", "/v1/tasks/desk/snapshots/v1/difference")["removed"] == []
    assert files_holding("quokka") == []

    lesson = api("POST", "/v1/tasks/desk/correct", {"input": "a wombat", "label": "bug", "note": "It digs"})
    assert api("PUT", f"/v1/tasks/desk/lessons/{lesson['id']}/note", {"note": ""})["note"] is None
    api("POST", "/v1/tasks/desk/undo")
    assert api("GET", f"/v1/tasks/desk/lessons/{lesson['id']}")["note"] == "It digs"
    api.finished(api("POST", "/v1/tasks/desk/files/learn?name=wombat.csv", b"text,label\nlate,bug\n", 202))
    api("POST", "/v1/tasks/desk/forget", {"ids": [lesson["id"]]})
    api("POST", f"/v1/jobs/{job}/retry", status=400)
    assert "wombat" not in str(api("GET", "/v1/tasks/desk/jobs"))


def test_learning_with_another_embedder_is_refused_before_anything_is_stored(serve, open_learner):
    learner = open_learner(task="tickets", embedder=lambda texts: embed_words(texts)[:, ::-1])
    learner.learn(TICKETS)
    api = serve("--embedder", "openai:other")
    by_json = api("POST", f"{TASK}/learn", {"examples": [{"input": "new", "label": "bug"}]}, 400)
    by_file = api("POST", f"{TASK}/files/learn", b"text,label\nnew,bug\n", 400)
    assert all("other vectors" in reply["error"]["message"] for reply in (by_json, by_file))
    assert len(learner.task.lessons()) == len(TICKETS)
