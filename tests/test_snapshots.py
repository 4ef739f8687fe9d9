import json
import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from helpers import TICKETS, embed_words, files_holding, numbered, text_of, write_csv
from stand_in import error

from mentee import Example, InputError, ModelError

pytestmark = pytest.mark.both_databases

QUESTION = "ticket about topic1"
TEST_ROWS = numbered(9, start=100)
SWAPPED = [Example(row.input, "label0") for row in numbered(30) if row.label == "label1"]


@pytest.fixture
def live(open_learner):
    learner = open_learner()
    learner.learn(numbered(30), instruction="First instruction.")
    learner.snapshot("v1")
    return learner


def answers_of(learner):
    return [
        (answer.label, answer.confidence, answer.prompt)
        for strategy in ("auto", "no_llm", "EP+SEM_CRIT")
        for answer in learner.predict_many([QUESTION, "number7"], strategy=strategy)
    ]


def test_a_snapshot_answers_the_same_whatever_is_taught_meanwhile(live, open_learner):
    before = answers_of(live)
    live.learn([*SWAPPED, *numbered(6, start=30)], instruction="Second instruction.")
    live.task.labels.merge("label2", "label0")
    live.task.guidance.add("A later rule.")
    live.task.undo(1)
    assert answers_of(open_learner(snapshot="v1")) == before != answers_of(live)


@pytest.mark.file_only
def test_a_snapshot_of_many_lessons_finds_the_same_inputs_unfamiliar(learner, open_learner):
    rng, words = random.Random(0), [f"word{at}" for at in range(300)]
    texts = [" ".join(rng.sample(words, rng.randint(4, 12))) for _ in range(900)]
    learner.learn([Example(text, rng.choice("ab")) for text in texts[:700]], max_critiques=0, trials=0)
    learner.snapshot("v1")
    before, after = (
        [(one.confidence, one.unfamiliar) for one in each.predict_many(texts[700:], strategy="no_llm")]
        for each in (learner, open_learner(snapshot="v1"))
    )
    assert any(unfamiliar for _, unfamiliar in before)
    assert after == before


def test_latest_moves_with_each_snapshot_and_back(live, open_learner):
    following = open_learner(snapshot="latest")
    following.learn(SWAPPED)
    assert following.predict(QUESTION).label == "label1"
    live.snapshot("v2")
    assert following.predict(QUESTION).label == "label0"
    live.task.snapshots.make_latest("v1")
    assert following.predict(QUESTION).label == "label1"
    live.task.snapshots.delete("latest")
    assert following.predict(QUESTION).label == "label0"
    live.task.snapshots.delete("v2")
    with pytest.raises(InputError, match="no snapshot yet"):
        following.predict(QUESTION)


def test_snapshots_are_listed_and_compared(live):
    live.learn([SWAPPED[0], Example("brand new", "label3")], instruction="Second instruction.")
    live.task.guidance.add("A later rule.")
    live.snapshot("v2")
    listed = [(found.name, found.lessons, found.is_latest) for found in live.task.snapshots.list()]
    assert listed == [("v1", 30, False), ("v2", 31, True)]
    difference = live.task.snapshots.compare("v1", "v2")
    assert [lesson.input for lesson in difference.added] == ["brand new"]
    assert [(old.label, new.label) for old, new in difference.relabelled] == [("label1", "label0")]
    assert difference.instruction == ("First instruction.", "Second instruction.")
    assert (difference.labels_changed, "A later rule." in difference.rules_added) == (("label3",), True)
    assert not any(vars(live.task.snapshots.compare("v2")).values())


@pytest.mark.parametrize("name", ["v1", "latest", "", "../x", ".candidate-1", "a\0b", "x" * 101])
def test_a_name_that_is_taken_or_unusable_is_refused(taught, name):
    taught.snapshot("v1")
    with pytest.raises(InputError, match="snapshot"):
        taught.snapshot(name)
    assert len(taught.task.snapshots.list()) == 1


def test_a_snapshot_has_its_fit_from_the_start_and_keeps_it(live, open_learner, monkeypatch):
    live.learn(numbered(3, start=30), max_critiques=0, trials=0)
    live.correct(numbered(1)[0].input, "label2", critique=False)
    live.snapshot("v2")
    before = answers_of(live)
    live.learn([*SWAPPED, Example("Write to me", "label9", id="late")])
    live.task.forget("late")
    live.learn(SWAPPED, mask=["email"])
    monkeypatch.setattr("mentee.prediction.fitter.fit", lambda _: pytest.fail("It was fitted again."))
    assert answers_of(open_learner(snapshot="v2")) == before
    assert live.memory.tasks() == ["default"]


def test_forgetting_a_task_takes_its_snapshots(live):
    live.task.forget_all()
    assert files_holding("number7") == []


def test_a_check_that_a_better_snapshot_overtakes_is_made_again(live, open_learner):
    live.learn(SWAPPED)
    live.snapshot("bad")
    meanwhile = [lambda: live.task.snapshots.make_latest("v1")]

    def slow_embedder(texts):
        while meanwhile and TEST_ROWS[0].input in texts:
            meanwhile.pop()()
        return embed_words(texts)

    slow_embedder.__name__ = embed_words.__name__
    report = open_learner(embedder=slow_embedder).snapshot("v2", check=TEST_ROWS, strategy="no_llm")
    assert (meanwhile, report.snapshot, report.check.against) == ([], None, "v1")
    assert live.task.snapshots.get().name == "v1"


@pytest.mark.file_only
def test_a_killed_check_leaves_nothing_behind(live):
    def contents():
        with closing(sqlite3.connect("memory.mentee")) as file:
            return [file.execute(f"SELECT count(*) FROM {name}").fetchall() for name in ("tasks", "lessons")]

    before = contents()
    program = (
        "import os, helpers, mentee\n"
        "learner = mentee.Learner(model=lambda messages: os._exit(9), embedder=helpers.embed_words)\n"
        "learner.snapshot('v2', check=helpers.numbered(1, start=100), strategy='EP_LABEL')"
    )
    search_path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    killed = subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": search_path})
    assert (killed.returncode, contents()) == (9, before)
    assert list(Path("cache").rglob("*.mentee")) == []


def test_what_is_forgotten_during_a_check_stays_out_of_the_snapshot(taught, open_learner):
    taught.learn([Example("Zzyzx is late", "shipping", id="secret")])
    meanwhile = [lambda: taught.task.forget("secret")]

    def slow_model(messages):
        while meanwhile:
            meanwhile.pop()()
        return "shipping"

    check = [Example("it is late", "shipping")]
    report = open_learner(model=slow_model).snapshot("v1", check=check, strategy="EP_LABEL")
    assert (report.snapshot.lessons, files_holding("zzyzx")) == (6, [])


def test_snapshots_travel_with_an_export_and_a_backup(live, open_learner, place):
    before = answers_of(live)
    live.learn([*SWAPPED, *numbered(3, start=30)])
    live.snapshot("v2")
    live.task.snapshots.make_latest("v1")
    imported = open_learner("imported.mentee", snapshot="latest")
    imported.memory.import_records(json.loads(json.dumps(list(live.memory.export()))))
    live.memory.backup(place("copy.mentee"))
    for copy in (imported, open_learner("copy.mentee", snapshot="latest")):
        assert answers_of(copy) == before
        assert copy.task.snapshots.compare("v1", "v2") == live.task.snapshots.compare("v1", "v2")


@pytest.mark.parametrize("afterwards", ["nothing", "relabel", "undo"])
def test_forgetting_reaches_every_snapshot_down_to_the_bytes(taught, open_learner, afterwards):
    secret = Example("Zzyzx is late", "Qwxz", metadata={"customer": 42})
    taught.learn([secret])
    taught.snapshot("v1")
    reader = open_learner(snapshot="v1")
    assert "Zzyzx" in text_of(reader.predict("is late", strategy="EP+SEM_CRIT").prompt)
    export = list(taught.memory.export())
    if afterwards == "relabel":
        taught.correct(secret.input, "bug")
    elif afterwards == "undo":
        taught.task.undo()

    would = taught.task.forget(where={"customer": 42}, dry_run=True)
    assert (would.lessons, would.snapshots, taught.task.snapshots.get().lessons) == (1, ("v1",), 7)
    assert taught.task.forget(where={"customer": 42}) == would

    taught.memory.import_records(export)
    prompt = text_of(reader.predict("is late", strategy="EP+SEM_CRIT").prompt)
    for word in ("zzyzx", "qwxz"):
        assert word not in (prompt + json.dumps(list(taught.memory.export()))).lower()
        assert files_holding(word) == []
    assert taught.task.snapshots.get().lessons == 6


def test_a_wiped_rule_leaves_the_snapshots_too(taught):
    taught.task.guidance.add("Mail from Zzyzx is urgent.")
    taught.snapshot("v1")
    taught.task.guidance.forget(7)
    assert (files_holding("zzyzx"), taught.task.snapshots.get().rules) == ([], 6)


def test_the_gate_refuses_a_worse_task_and_lists_what_broke(live):
    live.learn(SWAPPED)
    refused = live.snapshot("v2", check=TEST_ROWS)
    assert (refused.snapshot, refused.check.against, refused.check.before) == (None, "v1", 1.0)
    assert [(row.before, row.after) for row in refused.check.broken] == [("label1", "label0")] * 3
    assert [found.name for found in live.task.snapshots.list()] == ["v1"]
    live.task.undo()
    live.task.labels.rename("label1", "renamed")
    passed = live.snapshot("v2", check=TEST_ROWS)
    assert (passed.snapshot.is_latest, passed.check.broken) == (True, ())


def test_the_gate_does_not_pass_on_calls_that_failed(hosted, server):
    learner = hosted()
    learner.snapshot("v1")
    server.decide = lambda request: error(400, "The input is not allowed.")
    with pytest.raises(ModelError, match="not made"):
        learner.snapshot("v2", check=[Example("parcel", "shipping")], strategy="EP_LABEL")
    assert len(learner.task.snapshots.list()) == 1


@pytest.mark.file_only
def test_a_team_gates_its_teaching_on_the_command_line(mentee, server):
    def learn(rows):
        small = ("--max-critiques", 0, "--embedder", "local:minilm", "--model", "openai:m")
        mentee("learn", write_csv("rows.csv", rows), *small)

    def answer(*flags):
        return mentee("predict", "--text", QUESTION, "--strategy", "no_llm", "--json", *flags).rows[0][
            "label"
        ]

    gate = ("--check", write_csv("test.csv", TEST_ROWS), "--strategy", "no_llm")
    learn(numbered(30))
    assert "no earlier snapshot" in mentee("memory", "snapshot", "v1", *gate).out
    learn(SWAPPED)
    mentee("memory", "snapshot", "v2", "--check", "", code=2)
    assert "broken row 1: label1, now label0" in mentee("memory", "snapshot", "v2", *gate, code=4).out
    assert (answer(), answer("--snapshot", "latest")) == ("label0", "label1")
    mentee("eval", "test.csv", "--strategy", "no_llm", "--snapshot", "v1", "--fail-under", 1)
    assert "10 relabelled" in mentee("memory", "snapshot", "--compare", "v1").out
    assert "It has: v1" in mentee("predict", "test.csv", "--snapshot", "v2", code=2).err
    assert "Would forget 1 lesson" in mentee("memory", "forget", SWAPPED[0].lesson_id, "--dry-run").out
    assert mentee("memory", "snapshot", "--json").rows[0]["lessons"] == 30


def test_a_server_on_latest_moves_over_without_a_restart(serve):
    def answer():
        return api("POST", f"{task}/predict", {"input": TICKETS[0].input})["label"]

    api, task = serve("--snapshot", "latest", "--embedder", "openai:e"), "/v1/tasks/tickets"
    api.learn()
    assert "no snapshot yet" in api("POST", f"{task}/predict", {"input": "x"}, 404)["error"]["message"]
    api("POST", f"{task}/snapshots", {"name": "v1"}, 201)
    api("POST", f"{task}/correct", {"input": TICKETS[0].input, "label": "bug"})
    assert answer() == "billing"
    check = [{"input": "Why twice charged?", "label": "billing"}]
    refused = api("POST", f"{task}/snapshots", {"name": "v2", "check": check}, 409)
    assert refused["check"]["broken"][0]["after"] == "bug"
    api("POST", f"{task}/snapshots", {"name": "v2"}, 201)
    assert answer() == "bug"
    assert len(api("GET", f"{task}/snapshots/v1/difference?to=v2")["relabelled"]) == 1
    api("POST", f"{task}/snapshots/v1/make-latest")
    assert answer() == "billing"
    assert [found["name"] for found in api("DELETE", f"{task}/snapshots/v2")["snapshots"]] == ["v1"]
    assert api("POST", f"{task}/undo")["restored"] == 1
    log = api("GET", f"{task}/changes")["changes"]
    assert [(row["kind"], row["author"]) for row in log] == [
        (kind, "http") for kind in ("undo", "correction", "learn")
    ]


def test_a_mask_that_is_added_later_holds_for_a_snapshot_in_use(taught, open_learner):
    taught.snapshot("v1")
    reader = open_learner(snapshot="latest")
    reader.predict("warm")
    taught.learn(TICKETS, mask=["email"])
    assert text_of(reader.predict("Mail ann@example.org").prompt).endswith("Input: Mail [EMAIL]")


def test_a_pinned_rule_stays_in_a_snapshot_for_as_long_as_in_the_task(taught):
    taught.task.guidance.edit(1, "My own wording.")
    taught.snapshot("v1")
    taught.task.forget("t1")
    assert taught.task.snapshots.get().rules == 1
    taught.task.guidance.remove(1)
    assert taught.task.snapshots.get().rules == 0


def test_the_gate_on_a_scale_copes_with_an_undefined_kappa_and_a_score_that_went(learner):
    great, awful = "a great film, which I would watch again", "an awful film, which sent me to sleep"
    learner.learn([Example(great, 5), Example(awful, 1)], kind="scale")
    learner.snapshot("v1")
    learner.learn([Example(great, 4)])
    refused = learner.snapshot("v2", check=[Example("great acting", 5)], strategy="EP_LABEL")
    assert (refused.snapshot, refused.check.metric) == (None, "accuracy")
    rows = [Example("great acting", 4), Example("awful acting", 1)]
    assert learner.snapshot("v2", check=rows, strategy="EP_LABEL").check.after == 1
