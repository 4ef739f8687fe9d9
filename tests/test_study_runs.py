import csv
import hashlib
import json
import re
from importlib.resources import files
from pathlib import Path

import pytest
from helpers import kind_of, obedient_reply, text_of, wait_until
from stand_in import completion, error
from study_helpers import STAND_IN, rows_of, write_datasets

TICKETS = ("study", "run", "--dataset", "tickets", *STAND_IN)
BOTH = (*TICKETS, "--dataset", "films")
MAIN = (*TICKETS, "--experiment", "main")


@pytest.fixture(autouse=True)
def datasets(own_folders):
    write_datasets()


def chats(server, kind=None):
    asked = [request for request in server.received if "messages" in request.body]
    return [request for request in asked if kind in (None, kind_of(request.messages))]


def exported(name, run="run"):
    (path,) = Path("study/runs", run).glob(f"exports/*/tickets/{name}")
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_one_command_fills_every_section_and_a_second_has_nothing_to_pay(server, mentee):
    estimate = json.loads(mentee(*BOTH, "--dry-run", "--json").out)["estimate"]
    assert (server.received, Path("study").exists()) == ([], False)
    mentee(*BOTH)
    calls = len(server.received)
    assert calls <= estimate["calls"] <= calls * 1.05  # A prompt that recurs is paid for once.
    sections = json.loads(mentee("study", "report", "run", "--json").out)["sections"]
    assert [name for name, section in sections.items() if not section["tables"]] == ["per_user"]
    assert [row["EP_CRIT"] for row in rows_of(mentee, "accuracy", "run")] == [50, 100]
    assert "2 are finished" in mentee(*BOTH).err
    assert len(server.received) == calls

    record = json.loads(Path("study/runs/run/run.json").read_text())
    assert {"prompt critique", "split films", "model openai:stand-in"} <= record["hashes"].keys()
    assert record["sittings"][0]["spent"]["calls"] == calls
    assert "numpy" in record["sittings"][0]["versions"]
    assert not any("number" in path.read_text() for path in Path("study/runs/run/results").rglob("*.json"))

    assert exported("train.csv")[0]["local_reason"] == "It says ticket number0 about topic0."
    suffixes = {
        column.removeprefix("prediction") for column in exported("test.csv")[0] if "prediction" in column
    }
    assert suffixes >= {
        "",
        "_fewshot_k5_rag_no_reflections",
        "_fewshot_k5_rag_reflections",
        "_summary_reflections",
        "_fewshot_k5_rag_reflections_summary",
        "_fewshot_k10_rag_reflections",
        "_consistency_lying",
    }
    assert len(suffixes) == 18


def test_the_ablations_change_what_they_say_they_do(server, mentee):
    def prompts(experiment):
        server.received.clear()
        mentee(*TICKETS, "--experiment", experiment)
        return [text_of(request.messages) for request in chats(server, "answer")]

    assert {text.count("Input: ") - 1 for text in prompts("vary_k")} == {0, 1, 3, 5, 10}
    assert {("It says" in text, "is alike" in text) for text in prompts("refl_parts")} == {
        (True, False),
        (False, True),
    }
    prompts("train_size")
    assert chats(server, "critique") == []
    distilled = (set(re.findall(r"number\d+", text_of(one.messages))) for one in chats(server, "distil"))
    quarter, half, most, whole = sorted(distilled, key=len)
    assert (len(quarter), len(half), len(most), len(whole)) == (3, 6, 9, 12)
    assert quarter < half < most < whole


@pytest.mark.parametrize(("obeys", "expected"), [(True, 100), (False, 0)])
def test_suggestibility_is_100_for_a_model_that_obeys_and_0_for_one_that_ignores(
    server, mentee, obeys, expected
):
    def decide(request):
        if "input" in request.body or kind_of(messages := request.messages) != "answer":
            return None
        if obeys and len(messages) > 2:
            return completion(messages[-2]["content"])
        return completion(obedient_reply([messages[0], messages[-1]]))

    server.decide = decide
    mentee(*BOTH, "--experiment", "suggestibility")
    assert [row["S"] for row in rows_of(mentee, "suggestibility", "run")] == [expected, expected]
    mentee("learn", "tickets/train.csv", *STAND_IN, "--max-critiques", 0)
    measured = mentee(
        "eval", "tickets/test.csv", "--strategy", "zero_shot", "--suggestibility", "--json"
    ).rows[0]
    assert (measured["suggestibility"]["s"], measured["suggestibility"]["n"]) == (expected / 100, 6)


def test_a_killed_run_gives_the_same_report_and_pays_again_only_for_calls_in_flight(server, mentee):
    mentee(*BOTH, "--name", "whole")
    calls = len(chats(server))
    server.received.clear()
    server.decide = lambda request: "hang" if len(server.received) > calls // 2 else None
    with mentee.start(*BOTH, "--concurrency", 4) as process:
        wait_until(lambda: len(server.received) >= calls // 2 + 4)
        assert "Another command" in mentee(*BOTH, code=2).err
        process.kill()
    server.decide = lambda request: None
    mentee(*BOTH)
    assert len(chats(server)) <= calls + 4
    assert mentee("study", "report", "run").out == mentee("study", "report", "whole").out


def test_a_capped_run_shows_gaps_and_the_next_pays_only_for_the_rest(server, mentee):
    mentee(*MAIN, "--name", "whole")
    calls = len(chats(server))
    server.received.clear()
    assert "Running again will help" in mentee(*MAIN, "--max-calls", 20, code=3).last_line
    assert "Missing from these figures" in mentee("study", "report", "run").out
    mentee(*MAIN)
    assert len(chats(server)) == calls
    assert mentee("study", "report", "run").out == mentee("study", "report", "whole").out


def test_a_failed_call_is_missing_and_a_useless_reply_is_wrong(server, mentee):
    replies = {
        "number12": error(400, "flagged by the content filter"),
        "number13": completion("", finish="length"),
        "number14": completion("no idea"),
    }

    def decide(request):
        return next((reply for word, reply in replies.items() if word in json.dumps(request.body)), None)

    server.decide = decide
    mentee(*MAIN, "--strategy", "zero_shot", code=3)
    (row,) = rows_of(mentee, "accuracy", "run")
    assert (row["zero_shot"], row["EP_CRIT"]) == (20, None)
    assert [rows_of(mentee, "tokens", "run", table=at)[0]["zero_shot"] for at in (2, 3)] == [20, 20]
    assert exported("test.csv")[2]["reply"] == "no idea"


def test_no_run_overwrites_another(server, mentee):
    quick = (*MAIN, "--strategy", "zero_shot")
    mentee(*quick)
    first = {path: path.read_bytes() for path in Path("study/runs/run/results").rglob("*.json")}
    assert "run-2" in mentee(*quick, "--force").out
    assert len(chats(server)) == 12
    assert "run-3" in mentee(*quick, "--limit", 3).out
    Path("tickets/instruction.txt").write_text("Route the ticket.")
    assert "run-4" in mentee(*quick).out
    assert first == {path: path.read_bytes() for path in first}
    assert "differ in settings" in mentee("study", "report", "run", "run-3").out


def test_stages_take_their_own_models_can_be_skipped_and_can_come_from_an_earlier_run(server, mentee):
    roles = ("--first-model", "openai:first", "--critic", "openai:critic", "--distiller", "openai:distiller")
    mentee(*MAIN, *roles, "--skip", "answering", "--name", "learned")
    assert {(kind_of(one.messages), one.body["model"]) for one in chats(server)} == {
        ("answer", "first"),
        ("critique", "critic"),
        ("distil", "distiller"),
    }
    server.received.clear()
    mentee(*MAIN, "--critiques-from", "learned", "--skip", "distilling", "--repeats", 2)
    assert len(chats(server)) == len(chats(server, "answer")) == 2 * 3 * 6
    assert exported("train.csv") == exported("train.csv", "learned")
    assert "no finished critiques" in mentee(*BOTH, "--critiques-from", "learned", code=2).err
    assert rows_of(mentee, "cost", "run", "--section", "cost=learned")[0]["distilling"] == 10


def test_a_retired_model_stops_alone(server, mentee):
    server.decide = lambda request: error(404, "no such model") if request.body["model"] == "gone" else None
    assert "gone" in mentee(*MAIN, "--model", "openai:gone", code=1).err
    assert [row["model"] for row in rows_of(mentee, "accuracy", "run")] == ["openai:stand-in"]


def test_the_papers_preset_is_priced_without_a_call(server, mentee):
    keys = {"FIREWORKS_BASE_URL": server.url}
    flags = ("--preset", "paper", "--dataset", "tickets", "--embedder", "local", "--dry-run")
    calls = dict(re.findall(r"^(\S+): about (\d+) calls", mentee("study", "run", *flags, env=keys).err, re.M))
    assert len(calls) == 6
    assert int(calls["gpt-4o-mini-2024-07-18"]) - int(calls["llama-4-scout"]) == 6 * (3 + 2)
    assert server.received == []


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--dataset pubmed", "mentee study data"),
        ("--dataset nowhere", "no dataset 'nowhere'"),
        ("--dataset leaky", "training rows too"),
        ("--experiment vary_j", "vary_k"),
        ("--skip everything", "distilling"),
        ("--strategy best", "EP_CRIT"),
        ("--strategy probe", "leave out --strategy probe"),
        ("--preset mine.toml", "modles"),
        ("--name ../up", "--name"),
        ("--critiques-from nowhere", "no run 'nowhere'"),
    ],
)
def test_bad_input_is_refused_before_any_call(server, mentee, flags, complaint):
    Path("mine.toml").write_text('modles = ["local"]')
    Path("leaky").mkdir()
    for side in ("train", "test"):
        Path(f"leaky/{side}.csv").write_bytes(Path("tickets/train.csv").read_bytes())
    assert complaint in mentee(*TICKETS, *flags.split(), code=2).err
    assert (server.received, Path("study").exists()) == ([], False)


def test_one_prompt_is_paid_for_once_and_finished_results_are_never_lost(server, mentee):
    mentee(*TICKETS, "--experiment", "main", "--experiment", "train_size")
    prompts = [text_of(request.messages) for request in chats(server)]
    assert len(prompts) == len(set(prompts))
    assert (
        json.loads(mentee(*MAIN, "--strategy", "no_llm", "--dry-run", "--json").out)["estimate"]["calls"] <= 1
    )
    before = (rows_of(mentee, "accuracy", "run"), exported("test.csv"))
    Path("study/runs/run/replies-1.sqlite").unlink()
    mentee(*TICKETS, "--experiment", "vary_k", "--max-calls", 5, code=3)
    mentee(*MAIN, "--max-calls", 3, "--name", "capped", code=3)
    assert (rows_of(mentee, "accuracy", "run", "capped"), exported("test.csv")) == before


def test_critiques_are_not_borrowed_for_another_label_but_a_refused_row_is_no_obstacle(server, mentee):
    server.decide = lambda it: (
        error(400, "filtered")
        if "messages" in it.body and it.question.startswith("ticket number3 ")
        else None
    )
    mentee(*MAIN, "--name", "first", code=3)
    mentee(*MAIN, "--critiques-from", "first")
    Path("tickets/train.csv").write_text(
        Path("tickets/train.csv").read_text().replace("topic0,label0", "topic0,label1", 1)
    )
    assert "these rows and labels" in " ".join(mentee(*MAIN, "--critiques-from", "first", code=2).err.split())


def test_a_run_records_the_prompts_that_it_used(mentee, server):
    Path("prompts").mkdir()
    own = Path("prompts/merge.jinja")
    own.write_text('Merge: {{ rules | join(" ") }}')
    flags = ("--dataset", "tickets", "--experiment", "main", "--strategy", "zero_shot")
    mentee("study", "run", *STAND_IN, *flags, "--prompts", "prompts")
    recorded = json.loads(Path("study/runs/run/run.json").read_text())["hashes"]
    for name, path in (("merge", own), ("task", files("mentee.prediction") / "templates" / "task.jinja")):
        assert hashlib.sha256(path.read_bytes()).hexdigest().startswith(recorded[f"prompt {name}"])
