"""The student reads with its real encoder. Its teacher is scripted, so nothing here shows accuracy."""

import asyncio
import csv
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from importlib.metadata import distribution
from itertools import islice
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import TICKETS, files_holding, kind_of, obedient_reply, write_csv
from stand_in import completion
from tickets import answer, question_in, thefts, tickets
from tokenizers import Tokenizer

from mentee import Example, InputError, ModelError
from mentee.classifier.student import certified_cut
from mentee.util.durations import seconds_of

EVERYTHING = tickets(216)
TRUTH = {row.input: row.label for row in [*EVERYTHING, *TICKETS]}
ROWS, NEW = EVERYTHING[:80], EVERYTHING[80:100]
TEXTS = [row.input for row in NEW]


class Teacher:
    def __init__(self):
        self.asked = []

    def __call__(self, messages):
        if kind_of(messages) != "answer":
            return obedient_reply(messages)
        self.asked.append(question_in(messages))
        return answer(TRUTH.get(self.asked[-1].partition(" #")[0], "bug"))


@pytest.fixture
def model():
    return Teacher()


@pytest.fixture
def studied(taught, model):
    taught.report = taught.student(ROWS)
    model.asked.clear()
    return taught


def alone(learner, texts):
    return list(learner.predict_many(texts, strategy="student"))


def exported(path, texts):
    session = onnxruntime.InferenceSession(path)
    about = session.get_modelmeta().custom_metadata_map
    batch = Tokenizer.from_str(about["tokenizer"]).compile().encode_batch(texts)
    feed = {"input_ids": [one.ids for one in batch], "attention_mask": [one.attention_mask for one in batch]}
    return session.run(["probabilities"], feed)[0], about


def test_a_student_learns_from_auto_and_then_answers_without_the_model(studied, open_learner):
    report = studied.report
    assert (report.checked, report.labelled, report.lessons) == (19, 19, 6)
    assert (report.taught, report.stopped_by) == (60, "rows")  # So few cannot show that it has levelled off.
    assert report.interval[0] < report.agreement == report.accuracy
    answers = alone(open_learner(model="openai:needs-a-key"), TEXTS)
    assert [one.label for one in answers] == [row.label for row in NEW]
    assert {(one.decided_by, one.strategy, one.notice) for one in answers} == {("student", "student", None)}
    blank, long, foreign = alone(studied, [" ", "my parcel " * 200, "พัสดุ ของฉัน หายไป"])
    assert blank.status == "failed"
    assert "only a part" in long.notice
    assert foreign.decided_by == "classifier"
    assert "like the lesson" in studied.predict(TEXTS[0], strategy="student", reasons=True).reason
    studied.snapshot("first")
    assert alone(open_learner(snapshot="first"), TEXTS)[0].probabilities == answers[0].probabilities


def test_it_is_never_tested_on_a_lesson(studied):
    with pytest.raises(InputError, match="a student cannot unlearn"):
        studied.evaluate(TICKETS, strategies=["student"])


def test_a_snapshot_keeps_the_student_that_it_was_frozen_with(studied, open_learner):
    studied.snapshot("first")
    frozen = open_learner(snapshot="first")
    with pytest.raises(InputError, match="snapshot is frozen"):
        frozen.student(ROWS[:24])
    assert frozen.student(ROWS[:24], output="model.onnx").taught < frozen.student().taught


def test_the_labels_of_its_rows_only_score_it_and_copies_count_once(taught):
    report = taught.student([Example(row.input, "wrong") for row in ROWS * 3])
    assert (report.accuracy, report.auto_accuracy, report.checked) == (0, 0, 19)
    assert [one.label for one in alone(taught, TEXTS)] == [row.label for row in NEW]


def test_what_a_person_says_later_is_never_overruled(studied, model):
    other = next(label for label in ("bug", "billing") if label != NEW[0].label)
    studied.correct(TEXTS[0], other, critique=False)
    studied.correct(thefts()[0], "fraud", critique=False)
    corrected, new, alike = alone(studied, [TEXTS[0], *thefts()[:2]])
    assert (corrected.label, corrected.decided_by, new.label) == (other, "correction", "fraud")
    assert (alike.label, alike.decided_by) == ("fraud", "classifier")
    studied.task.guidance.add("Anything about a voucher is shipping.")
    assert alone(studied, ["My voucher crashes"])[0].status == "abstained"
    assert model.asked == []
    with pytest.raises(InputError, match="has changed since"):
        studied.student(output="old.onnx")


@pytest.mark.parametrize(
    "lose",
    [
        lambda learner: learner.task.forget("t1"),
        lambda learner: learner.task.forget(where={"customer": "only among the rows"}),
        lambda learner: learner.learn(TICKETS, mask=["email"], max_critiques=0),
    ],
)
def test_forgetting_or_a_new_mask_wipes_it_from_snapshots_too(taught, open_learner, lose):
    taught.student(ROWS[:24])
    taught.snapshot("first")
    lose(taught)
    for learner in (taught, open_learner(snapshot="first")):
        with pytest.raises(InputError, match="has no student"):
            alone(learner, TEXTS)


@pytest.mark.parametrize(
    "lose",
    [
        lambda learner: learner.task.forget("t1"),
        lambda learner: learner.task.guidance.forget(1),
        lambda learner: learner.learn(TICKETS, mask=["email"], max_critiques=0),
    ],
)
def test_forgetting_or_masking_while_it_learns_leaves_no_student_and_no_file(
    learner, open_learner, model, lose
):
    def loses_something_first(messages):
        if not model.asked:
            lose(learner)
        return model(messages)

    learner.learn(TICKETS, max_critiques=0)
    learner.task.guidance.add("Anything about a parcel is shipping.")
    with pytest.raises(InputError, match="forgotten or masked while"):
        open_learner(model=loses_something_first, concurrency=1).student(ROWS[:24], output="model.onnx")
    assert not Path("model.onnx").exists()
    with pytest.raises(InputError, match="has no student"):
        learner.student()


@pytest.mark.parametrize("kind", ["labels", "scale", "tags"])
def test_the_exported_file_gives_the_students_probabilities_and_holds_no_row(open_learner, kind):
    labels = {"labels": ["a", "b", "c"], "scale": [1, 2, 3], "tags": [("a",), ("a", "b"), ("c",)]}[kind]
    label_of = dict(zip(("billing", "shipping", "bug"), labels, strict=True))
    learner = open_learner(model=obedient_reply)
    lessons = [Example(row.input, label_of[row.label]) for row in EVERYTHING[100:130]]
    learner.learn(lessons, kind=kind, mask=["email"], max_critiques=0)
    learner.student([f"{row.input} zebra7" for row in ROWS[:24]], output="model.onnx")
    texts = [*TEXTS[:3], "my parcel " * 200]
    probabilities, about = exported("model.onnx", texts)
    answers = alone(learner, texts)
    own = [[one.probabilities[label] for label in json.loads(about["labels"])] for one in answers]
    assert probabilities == pytest.approx(np.array(own), abs=0.02)
    assert isinstance(answers[0].label, type(labels[0]))
    assert json.loads(about["masks"]) == ["email"]
    assert '["email"]' in about["model_card"]
    assert Path("model.onnx").stat().st_size < 50_000_000
    assert files_holding("zebra7") == []
    assert Path("model.onnx") not in files_holding(lessons[0].input)


def test_the_documented_lines_run_the_file_without_mentee(studied):
    studied.student(output="model.onnx")
    Path("alone").mkdir()
    for name in ("numpy", "onnxruntime", "tokenizers"):
        installed = distribution(name)
        for top in {file.parts[0] for file in installed.files} - {".."}:
            Path("alone", top).symlink_to(installed.locate_file(top))
    page = (Path(__file__).parents[1] / "docs" / "student.md").read_text("utf-8")
    (lines,) = re.findall(r"^~~~python\n(.*?)^~~~", page, re.M | re.S)
    program = "import importlib.util\nassert not importlib.util.find_spec('mentee')\n" + lines
    environment = os.environ | {"PYTHONPATH": "alone", "ORT_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        [sys.executable, "-S", "-c", program], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split()[:1] == ["shipping"], done.stderr


def test_a_big_file_gets_a_student_by_itself_unless_there_are_rules(open_learner, model, caplog):
    learner = open_learner(embedder="local:minilm")
    learner.learn(TICKETS, max_critiques=0)
    rows = [*(f"{EVERYTHING[at % 216].input} #{at // 216}" for at in range(1999)), " "]
    learner.correct(rows[5], "fraud", critique=False)
    with caplog.at_level("INFO", "mentee"):
        answers = list(learner.predict_many(rows))
    assert "A student takes over" in caplog.text
    assert [(one.id, one.input) for one in answers] == list(enumerate(rows, 1))
    assert Counter(one.decided_by for one in answers)["student"] > 100
    assert max(Counter(model.asked).values()) == 1
    assert (answers[5].label, answers[-1].status) == ("fraud", "failed")
    assert {one.decided_by for one in learner.predict_many(rows[:20])}.isdisjoint({"student"})
    learner.task.guidance.add("Anything about a voucher is bug.")
    assert all(one.prompt for one in islice(learner.predict_many(rows), 5))


@pytest.mark.parametrize(
    ("rows", "slips", "is_certified"), [(58, 0, False), (59, 0, True), (123, 2, False), (124, 2, True)]
)
def test_a_cut_takes_as_many_rows_as_the_exact_test_does(rows, slips, is_certified):
    cut = certified_cut(np.linspace(0.5, 1, rows), np.arange(rows) >= slips, 0.95)
    assert (cut == 0.5) is is_certified


def test_a_certified_cut_seldom_falls_short_of_its_level():
    chance, short, found = np.random.default_rng(0), 0, 0
    for _ in range(200):
        confidence = chance.uniform(0.8, 1, 600)  # Those above 0.9 agree 95% of the time.
        cut = certified_cut(confidence, chance.random(600) < confidence, 0.95)
        found += cut is not None
        short += cut is not None and cut < 0.9
    assert short <= 10 < found


def test_a_cap_stops_the_teaching_and_the_next_run_pays_only_for_the_rest(hosted, server):
    server.decide = lambda request: completion(answer(TRUTH[request.question]))
    with pytest.raises(ModelError, match=r"No row was answered.*cap"):
        hosted(max_calls=0).student(ROWS)
    report = hosted(max_calls=15).student(ROWS)
    assert (report.stopped_by, report.taught + report.checked, len(server.received)) == ("cap", 15, 15)
    hosted().student(ROWS)
    assert max(Counter(request.question for request in server.received).values()) == 1


def test_the_easy_rows_that_pass_a_cap_do_not_check_a_student(open_learner, model):
    learner = open_learner(max_calls=0)
    learner.learn(EVERYTHING[100:130], max_critiques=0)
    hard = [f"Something else {at}" for at in range(40)]
    assert learner.predict(TEXTS[0]).decided_by == "classifier"
    report = learner.student([*ROWS[:40], *hard])
    assert (report.stopped_by, report.checked) == ("cap", 0)


def test_within_a_cap_the_least_sure_rows_are_asked_and_the_others_next_time(hosted, server, mentee):
    server.decide = lambda request: completion(answer(TRUTH[request.question]))
    unsure = sorted(hosted().predict_many(TEXTS, strategy="no_llm"), key=lambda one: one.confidence)
    first = list(hosted(max_calls=5, concurrency=1).predict_many(TEXTS, within="10m"))
    assert [(one.id, one.status) for one in first] == [(at, "answered") for at in range(1, 21)]
    assert {one.input for one in first if one.prompt} == {one.input for one in unsure[:5]}
    assert {(one.decided_by, "without the model" in one.notice) for one in first if not one.prompt} == {
        ("classifier", True)
    }
    second = list(hosted().predict_many(TEXTS, within="10m"))
    assert [one.label for one in second] == [one.label for one in hosted().predict_many(TEXTS)]
    assert len(server.received) == len(TEXTS)


def test_a_cap_too_low_for_a_student_goes_to_the_least_sure_rows(studied, open_learner, monkeypatch, caplog):
    monkeypatch.setattr("mentee.student.cascade.BIG_FILE", 100)
    rows = [f"Something else {at}" for at in range(300)]
    with caplog.at_level("INFO", "mentee"):
        answers = list(open_learner(max_calls=5).predict_many(rows, within="10m"))
    assert "ran out with 295 left of the 300 rows" in caplog.text
    assert sum(bool(one.prompt) for one in answers) == 5
    list(open_learner(max_calls=5).predict_many(rows))
    assert studied.student().taught == studied.report.taught  # One that was cut short does not replace it.


def test_within_a_time_a_model_that_never_answers_holds_nothing_up(taught, open_learner):
    async def silent(messages):
        await asyncio.Event().wait()

    taught.task.guidance.add("Anything about a voucher is shipping.")
    learner = open_learner(model=silent)
    usual, covered = learner.predict_many(iter([TEXTS[0], "My voucher crashes"]), within=1.5)
    assert (covered.status, covered.label) == ("abstained", None)
    assert "without the model" in usual.notice
    with pytest.raises(InputError, match="time was up"):
        learner.student(ROWS, within=0.2)


def test_a_long_run_says_so_with_the_faster_choices(taught, monkeypatch, caplog):
    clock, real = iter(range(0, 10**9, 5)), time.monotonic
    monkeypatch.setattr("mentee.progress.time", type("Slow", (), {"monotonic": lambda: real() + next(clock)}))
    list(taught.predict_many([row.input for row in EVERYTHING]))
    assert len(re.findall(r"216 rows take about .*within=", caplog.text)) == 1
    caplog.clear()
    list(taught.predict_many([row.input for row in EVERYTHING], strategy="no_llm"))
    assert 'It is faster with strategy="student" after' in caplog.text
    taught.student(EVERYTHING)
    assert "Teaching may take up to 216 rows" in caplog.text


@pytest.mark.parametrize(("given", "seconds"), [("90s", 90), ("30m", 1800), ("1h 30M", 5400), (2.5, 2.5)])
def test_lengths_of_time(given, seconds):
    assert seconds_of(given) == seconds


@pytest.mark.parametrize("given", ["30", "", "0s", "-5m", "soon", "5ms", True, float("nan")])
def test_what_is_no_length_of_time(given):
    with pytest.raises(InputError, match="no length of time"):
        seconds_of(given)


def test_what_cannot_have_a_student_is_refused(taught, open_learner):
    with pytest.raises(InputError, match="at least 20 different rows"):
        taught.student(TEXTS[:5] * 10)
    with pytest.raises(InputError, match="script that the student's English encoder cannot read"):
        taught.student([f"พัสดุ ของฉัน หายไป {at}" for at in range(30)])
    with pytest.raises(InputError, match="folder that exists"):
        taught.student(ROWS, output="missing/model.onnx")
    with pytest.raises(InputError, match="Only auto"):
        list(taught.predict_many(TEXTS, strategy="no_llm", within="1m"))
    quiz = open_learner(task="quiz")
    quiz.learn([Example("Which?", "a", options=["a", "b"])], max_critiques=0)
    with pytest.raises(InputError, match="labels, scores or tags"):
        quiz.student(ROWS)


def test_the_commands(server, mentee):
    server.decide = lambda request: completion(answer(TRUTH[request.question]))
    models = "--model", "openai:gpt-6-luna", "--embedder", "local:minilm"
    mentee("learn", write_csv("train.csv", EVERYTHING[100:112]), "--max-critiques", 0, *models)
    write_csv("rows.csv", ROWS[:40])
    (report,) = mentee("student", "rows.csv", "--output", "model.onnx", "--json").rows
    assert (report["labelled"], report["output"]) == (10, "model.onnx")
    server.received.clear()
    (estimate,) = mentee("predict", "rows.csv", "--dry-run", "--json").rows
    assert [way["strategy"] for way in estimate["ways"]] == ["auto", "no_llm", "student"]
    assert all(way["seconds"] > 0 and way["accuracy"] > 0 for way in estimate["ways"])
    mentee("predict", "rows.csv", "--strategy", "student", "--output", "out.csv")
    assert {row["decided_by"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())} == {
        "student"
    }
    assert server.received == []


def test_the_server_teaches_a_student_in_a_job(serve, server):
    api = serve("--embedder", "local:minilm")
    api.learn()
    rows = write_csv(Path("rows.csv"), ROWS[:24]).read_bytes()
    job = api.finished(api("POST", "/v1/tasks/tickets/files/student", rows, 202))
    assert "agrees with auto" in job["message"]
    Path("model.onnx").write_bytes(api("GET", f"/v1/jobs/{job['id']}/file"))
    assert exported("model.onnx", TEXTS[:2])[0].shape == (2, 3)
