"""Unfamiliar inputs, audits and the report. The quick embedder shows plumbing, never accuracy."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import openai
import pytest
import topics
from helpers import files_holding, write_csv
from scipy.stats import binomtest

from mentee import Example, InputError

TASK = "/v1/tasks/default"
KNOWN = ("billing", "shipping", "bug")
LESSONS = topics.rows(45, KNOWN)
EGG, PARCEL = "how do i boil an egg", "parcel courier box delivery please"
UNSURE = "invoice refund parcel courier please"


def guide(text):
    Path("guide.toml").write_text(text)
    return "guide.toml"


@pytest.fixture
def routing(learner):
    learner.learn(LESSONS, max_critiques=0)
    return learner


@pytest.fixture
def start(serve, open_learner):
    """Teaches the task, and serves it."""

    def start_one(*flags, **options):
        with open_learner(model="openai:m", embedder="openai:e") as teacher:
            teacher.learn(LESSONS, max_critiques=0, **options)
        return serve("--strategy", "no_llm", *flags)

    return start_one


def ask(api, rows):
    inputs = [getattr(row, "input", row) for row in rows]
    return api("POST", f"{TASK}/predict-many", {"inputs": inputs})["predictions"]


@pytest.mark.parametrize("strategy", ["auto", "no_llm", "EP_LABEL", "zero_shot"])
def test_an_input_unlike_every_lesson_is_marked(routing, strategy):
    egg, parcel = routing.predict_many([EGG, PARCEL], strategy=strategy)
    assert (egg.unfamiliar, egg.to_dict()["unfamiliar"], "unfamiliar" in egg.notice) == (True, True, True)
    assert (parcel.unfamiliar, parcel.notice) == (False, None)
    routing.correct(EGG, "bug", critique=False)
    assert not routing.predict(EGG, strategy=strategy).unfamiliar


def test_copies_among_the_lessons_do_not_make_ordinary_inputs_unfamiliar(learner):
    words = [Example(" ".join([row.input] * 3), row.label) for row in LESSONS]
    learner.learn([*words, *(Example(f"Re: {row.input}", row.label) for row in words)], max_critiques=0)
    answers = learner.predict_many(topics.rows(60, KNOWN, seed=1), strategy="no_llm")
    assert sum(answer.unfamiliar for answer in answers) <= 9


@pytest.mark.parametrize("strategy", ["auto", "no_llm", "zero_shot"])
def test_an_unfamiliar_input_gets_the_label_for_out_of_scope_without_a_call(routing, model, strategy):
    routing.learn(guide=guide('out_of_scope = "other"'), max_critiques=0)
    routing.task.labels.rename("other", "off topic")
    egg = routing.predict(EGG, strategy=strategy)
    assert (egg.status, egg.label, egg.unfamiliar, model.prompts) == ("answered", "off topic", True, [])
    assert routing.predict(PARCEL, strategy=strategy).label != "off topic"


def test_a_guides_min_confidence_holds_until_a_caller_or_an_undo_says_otherwise(routing, model):
    routing.learn(guide=guide("min_confidence = 0.9"), max_critiques=0)
    statuses = [one.status for one in routing.predict_many([EGG, UNSURE, PARCEL], strategy="no_llm")]
    assert statuses == ["abstained", "abstained", "answered"]
    assert (routing.predict(EGG).status, model.prompts) == ("abstained", [])
    assert routing.predict(UNSURE, strategy="no_llm", min_confidence=0).status == "answered"
    tested = routing.evaluate([Example(UNSURE, "billing")], strategies=["no_llm"])
    assert tested.rows["no_llm"][0].status == "answered"
    routing.task.undo()
    assert routing.predict(UNSURE, strategy="no_llm").status == "answered"


@pytest.mark.parametrize(
    "text",
    [
        "min_confidence = 90",
        'kind = "text"\nmin_confidence = 0.9',
        'kind = "scale"\nout_of_scope = "other"',
        'out_of_scope = " "',
    ],
)
def test_a_guide_that_cannot_hold_is_refused(learner, text):
    with pytest.raises(InputError):
        learner.learn(guide=guide(f'instruction = "Route it."\n{text}'))
    assert not learner.task.exists()


def test_the_guide_holds_on_every_route(start, mentee):
    api = start(guide=guide('out_of_scope = "other"\nmin_confidence = 0.9'))
    found = [(one["status"], one["label"], one["unfamiliar"]) for one in ask(api, [EGG, UNSURE])]
    assert found == [("answered", "other", True), ("abstained", None, False)]
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key="unused") as client:
        egg, unsure = (
            client.chat.completions.create(model="default", messages=[{"role": "user", "content": text}])
            for text in (EGG, UNSURE)
        )
        assert (egg.choices[0].message.content, egg.mentee["unfamiliar"]) == ("other", True)
        assert (unsure.choices[0].message.content, "sure" in unsure.choices[0].message.refusal) == (
            None,
            True,
        )
        with client.responses.stream(model="default", input=UNSURE) as stream:
            assert stream.get_final_response().output[0].content[0].type == "refusal"
    job = api.finished(api("POST", f"{TASK}/files/label", f"text\n{EGG}\n{UNSURE}\n".encode(), 202))
    egg, unsure = api("GET", f"/v1/jobs/{job['id']}/file").decode().splitlines()[1:]
    assert (",other," in egg, "unfamiliar" in egg, ",abstained," in unsure) == (True, True, True)
    metrics = api("GET", "/metrics").decode()
    for line in (
        'mentee_labels_total{label="other",task="default"} 3.0',
        'mentee_unfamiliar_inputs_total{task="default"} 3.0',
        'mentee_answers_total{status="abstained",task="default"} 4.0',
        'mentee_confidence_count{task="default"} 4.0',
    ):
        assert line in metrics
    rows = write_csv("new.csv", [Example(EGG, "bug")])
    done = mentee("predict", rows, "--strategy", "no_llm")
    assert ("\tother\t" in done.out, "unfamiliar" in done.err) == (True, True)


def test_finished_shards_are_labelled_again_under_another_guide(server, open_learner, mentee):
    learner = open_learner(model="openai:m", embedder="openai:e")
    learner.learn(LESSONS, max_critiques=0)
    Path("new").mkdir()
    topics.write_raw("new/a.csv", [Example(EGG), Example(UNSURE)])

    def labelled(text):
        learner.learn(guide=guide(text), max_critiques=0)
        mentee("predict", "new", "--strategy", "no_llm", "--output", "done")
        return [row["prediction"] for row in topics.read_rows("done/a.csv")]

    assert "" not in labelled("min_confidence = 0.1")
    assert labelled("min_confidence = 0.9") == ["", ""]
    assert labelled('out_of_scope = "other"') == ["other", ""]


@pytest.mark.both_databases
def test_audits_give_the_accuracy_of_live_traffic_and_outlive_the_answers(start, mentee):
    api = start("--audit-share", 1, "--keep", 18)
    traffic = [*topics.rows(12, KNOWN, seed=1), *topics.rows(6, ["fraud"])]
    truths = {row.input: row.label for row in traffic}
    answers = ask(api, traffic)
    for answer in answers[-2:]:  # An application complains of wrong answers only.
        api(
            "POST",
            "/v1/feedback",
            {"answer_id": answer["answer_id"], "label": "bug" if answer["label"] != "bug" else "billing"},
        )
    report = api("GET", f"{TASK}/report")
    assert (report["live_accuracy"], report["volume"], report["audits_waiting"]) == (None, 18, 16)
    assert "unknown" in mentee("report", "--fail-under", 0.1, code=4).last_line

    cards = api("GET", f"{TASK}/review?limit=50")["answers"]
    assert 0 < sum(card["audit"] for card in cards) < len(cards)
    api("POST", f"{TASK}/labels", {"label": "fraud", "description": "Crime."})
    for card in cards:
        lesson = api("POST", "/v1/feedback", {"answer_id": card["id"], "label": truths[card["input"]]})
        assert (lesson["metadata"].get("mentee_sampling") == "random") == card["audit"]
    interval = pytest.approx(list(binomtest(12, 18).proportion_ci()))
    measured = {"accuracy": 12 / 18, "interval": interval, "n": 18, "skipped": 0}
    assert api("GET", f"{TASK}/report")["live_accuracy"] == measured

    api("POST", f"{TASK}/forget", {"ids": [lesson["id"]]})
    ask(api, topics.rows(18, KNOWN, seed=2))  # These push the others out.
    assert api("GET", f"{TASK}/report")["live_accuracy"] == measured
    (report,) = mentee("report", "--json", "--fail-under", 0.6).rows
    assert (report["live_accuracy"], report["volume"]) == (measured, 36)
    assert "67%" in mentee("report", "--fail-under", 0.7, code=4).out


@pytest.mark.both_databases
def test_the_report_stands_through_renaming_disputes_undo_and_revert(start, open_learner):
    api, learner = start("--audit-share", 1), open_learner(model="openai:m", embedder="openai:e")

    def figures():
        report = api("GET", f"{TASK}/report")
        live, mix = report["live_accuracy"], {one["label"]: one["answers"] for one in report["labels"]}
        return round(live["accuracy"] * live["n"]), live["n"], report["reviewed"], mix

    learner.task.snapshots.create("before")
    learner.task.labels.rename("billing", "payments")
    renaming, rows = learner.task.log(limit=1)[0].number, topics.rows(6, KNOWN, seed=1)
    for answer in ask(api, rows):
        api("POST", "/v1/feedback", {"answer_id": answer["answer_id"], "author": "Ann"})
    mix = dict.fromkeys(KNOWN, 2)
    learner.task.undo(renaming)
    assert figures() == (6, 6, 6, mix)
    learner.correct(rows[0].input, "bug", author="Bob", critique=False)
    assert figures() == (5, 6, 6, mix)
    learner.task.undo()
    learner.learn([Example(rows[1].input, "bug")], override=True, max_critiques=0)
    assert figures() == (5, 6, 6, mix)
    learner.task.labels.rename("bug", "defect")
    learner.task.snapshots.revert("before")
    assert figures() == (5, 6, 6, mix)


def test_a_skipped_audit_widens_the_interval_and_an_undone_one_leaves_it(start):
    api = start("--audit-share", 1)
    ask(api, topics.rows(12, KNOWN, seed=1))
    _, second, *_ = (card for card in api("GET", f"{TASK}/review")["answers"] if card["audit"])
    lesson = api("POST", "/v1/feedback", {"answer_id": second["id"]})
    live = api("GET", f"{TASK}/report")["live_accuracy"]
    low = pytest.approx(binomtest(1, 2).proportion_ci().low)
    assert live == {"accuracy": 1, "interval": [low, 1], "n": 1, "skipped": 1}
    api("POST", f"{TASK}/lessons/{lesson['id']}/undo")
    assert api("GET", f"{TASK}/report")["live_accuracy"] is None


def test_the_report_shows_a_new_topic_and_the_change_in_labels_and_forgets_them(start, mentee):
    api = start()
    ask(api, topics.rows(10, ["billing"], seed=1))
    assert api("GET", f"{TASK}/report")["topics"] == []
    with closing(sqlite3.connect("memory.mentee", timeout=30)) as connection, connection:
        connection.execute("UPDATE counts SET hour = ?", [f"{datetime.now(UTC) - timedelta(10):%Y-%m-%dT%H}"])
    quokka = api("POST", f"{TASK}/correct", {"input": "zebra", "label": "<b>Quokka Ltd"})
    frauds = topics.rows(12, ["fraud"])
    ask(api, [*topics.rows(10, ["shipping"], seed=1), *frauds, EGG, "zebra"])
    report = api("GET", f"{TASK}/report")
    assert (report["volume"], report["before"]["volume"], report["unfamiliar"] >= 13 / 24) == (24, 10, True)
    mix = {entry["label"]: entry for entry in report["labels"]}
    assert (mix["billing"]["share_before"], mix["shipping"]["share_before"]) == (1, 0)
    assert mix["shipping"]["answers"] >= 10
    assert report["topics"]
    assert {text for topic in report["topics"] for text in topic["typical"]} <= {row.input for row in frauds}
    assert api("GET", f"{TASK}/report?since=2w")["volume"] == 34
    for since in ("soon", "0d", "999999w", "2999-01-01"):
        assert "7d" in api("GET", f"{TASK}/report?since={since}", status=400)["error"]["message"]

    assert "New topics" in mentee("report", "--html", "report.html").out
    page = Path("report.html").read_text()
    assert (page.count("<svg"), "&lt;b&gt;Quokka" in page, "<b>" in page) == (3, True, False)
    Path("report.html").unlink()
    api("POST", f"{TASK}/forget", {"ids": [quokka["id"]]})
    assert (files_holding("quokka"), b"Quokka" in api("GET", "/metrics")) == ([], False)
    examples = [{"input": row.input, "label": "fraud"} for row in topics.rows(20, ["fraud"], seed=3)]
    api.finished(api("POST", f"{TASK}/learn", {"examples": examples, "max_critiques": 0}, 202))
    assert api("GET", f"{TASK}/report")["topics"] == []
