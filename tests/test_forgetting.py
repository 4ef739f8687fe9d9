import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import TICKETS, files_holding, numbered, obedient_reply, text_of
from stand_in import completion

from mentee import Example, InputError, Memory, StoreError
from mentee.memory.db.sqlite import SqliteDatabase

pytestmark = pytest.mark.both_databases

# A word of the dictionary, in small letters, so that it gets into a rule.
SECRET = Example(
    "I am zeppelin and my parcel is late",
    "shipping",
    id="s1",
    note="Zeppelin again",
    metadata={"customer": "qwxz"},
)


def assert_gone(learner):
    assert files_holding("zeppelin") == files_holding("qwxz") == files_holding(SECRET.lesson_id) == []
    assert "zeppelin" not in json.dumps(list(learner.memory.export())).lower()
    assert learner.memory.check() == []


def test_a_lesson_goes_from_search_guidance_journals_and_bytes(hosted, open_learner, server, place):
    learner, reader = hosted(), hosted()
    learner.learn([SECRET, *TICKETS])
    learner.task.guidance.remove(2)
    learner.learn(numbered(200))
    server.will(completion('{"answer": "shipping", "because": "like Zeppelin"}'))
    learner.evaluate([Example("parcel is late", "shipping")])
    assert reader.predict("parcel is late", strategy="no_llm").lessons[0].user_id == "s1"
    assert any("journals" in path.parts for path in files_holding("zeppelin"))
    calls = len(server.received)

    with Memory(place()) as memory:
        forgotten = memory.task().forget("s1")

    assert (forgotten.lessons, forgotten.rules, len(server.received)) == (1, 11, calls)
    assert_gone(learner)
    assert "zeppelin" not in text_of(reader.predict("parcel is late", strategy="EP+SEM_CRIT").prompt).lower()
    assert SECRET.lesson_id not in [lesson.id for lesson in reader.search("Zeppelin")]
    assert learner.distil().guidance_changed
    assert_gone(learner)


def test_other_tasks_and_earlier_guidance_are_untouched(taught, open_learner):
    other = open_learner(task="other")
    other.learn(TICKETS)
    before = list(other.memory.export("other"))
    first_version = taught.task.guidance.get()
    taught.learn([SECRET])
    taught.task.forget(SECRET.lesson_id)
    assert taught.task.guidance.get(1) == first_version
    taught.task.forget("t1")
    assert list(other.memory.export("other")) == before


def test_a_customer_is_forgotten_even_where_another_sent_the_same_text(taught):
    taught.learn([SECRET, Example(TICKETS[0].input, "billing", metadata={"customer": "qwxz"})])
    assert len(taught.task.lessons(where={"customer": "qwxz"})) == 2
    assert taught.task.forget(where={"customer": "qwxz"}).lessons == 2
    assert taught.task.summary().lessons == 5
    assert_gone(taught)


def test_a_whole_task_goes_name_and_all(taught, open_learner):
    personal = open_learner(task="qwxz")
    personal.learn([SECRET], instruction="For Zeppelin")
    personal.predict("late")
    personal.task.forget_all()
    assert_gone(taught)
    assert taught.memory.tasks() == ["default"]
    personal.learn(TICKETS[:1])
    assert [lesson.user_id for lesson in personal.predict("late").lessons] == ["t1"]


def test_a_label_that_only_the_forgotten_lesson_had_goes_too(taught):
    taught.learn([Example("hello", "Zeppelin", id="s1")])
    taught.task.forget("s1")
    assert_gone(taught)


def test_the_same_file_does_not_bring_it_back_unless_asked(taught):
    taught.task.forget("t1")
    assert taught.learn(TICKETS).lessons == {"known": 5, "forgotten": 1}
    assert taught.learn(TICKETS, override=True).lessons == {"known": 5, "added": 1}


def test_an_old_export_does_not_bring_it_or_its_rules_back(taught):
    taught.learn([SECRET])
    taught.task.guidance.pin(7)
    export = list(taught.memory.export())
    taught.task.guidance.pin(7, pinned=False)
    taught.task.forget("s1")
    assert taught.memory.import_records(export) == {"known": 6, "forgotten": 1}
    assert_gone(taught)


def test_pinned_rules_stay_and_are_pointed_out(taught):
    taught.task.guidance.pin(1)
    taught.task.guidance.add("Mine.")
    for lesson in ("t1", "t2"):
        assert taught.task.forget(lesson).pinned_rules_to_check == ("Remember I was charged twice",)
    assert [rule.text for rule in taught.task.guidance.get().rules] == [
        "Remember I was charged twice",
        "Mine.",
    ]
    assert [len(version.rules) for version in taught.task.guidance.history()] == [0, 0, 2]


def test_removing_a_pinned_rule_that_was_pointed_out_wipes_it(taught):
    taught.learn([SECRET])
    taught.task.guidance.pin(7)
    taught.task.forget("s1")
    taught.task.guidance.add("Another change in between.")
    taught.task.guidance.edit(1, "Late parcels are shipping.")
    assert_gone(taught)


@pytest.mark.parametrize("step", ["answer", "critique", "distil"])
def test_a_lesson_forgotten_while_a_model_works_on_it_does_not_come_back(taught, model, step, place):
    def forget_first(messages):
        with Memory(place()) as memory:
            memory.task().forget("s1")
        return obedient_reply(messages)

    model.will(step, forget_first)
    taught.learn([SECRET])
    assert_gone(taught)
    assert len(taught.task.guidance.get().rules) == 6


def test_a_reply_in_flight_during_forgetting_stays_out_of_the_journal(hosted, server, place):
    def forget_first(request):
        with Memory(place()) as memory:
            memory.task().forget("s1")
        return completion('{"answer": "shipping", "because": "like Zeppelin"}')

    learner = hosted()
    learner.learn([SECRET])
    server.decide = forget_first
    learner.evaluate([Example("parcel is late", "shipping")], strategies=["EP_LABEL"])
    assert_gone(learner)


@pytest.mark.file_only
def test_wiping_that_was_cut_short_is_finished_by_the_next_to_open(taught, monkeypatch):
    def full_disk(database, waits):
        raise StoreError("The disk is full.")

    taught.learn([SECRET])
    with monkeypatch.context() as patched, pytest.raises(StoreError, match="not wiped yet"):  # noqa: PT012
        patched.setattr(SqliteDatabase, "scrub", full_disk)
        taught.task.forget("s1")
    assert files_holding("zeppelin")
    Memory().close()
    assert_gone(taught)


def test_one_unknown_id_forgets_nothing(taught):
    with pytest.raises(InputError, match="no lesson 'nope'"):
        taught.task.forget("t1", "nope")
    assert taught.task.summary().lessons == 6


@pytest.mark.file_only
def test_nothing_in_any_table_outlives_its_task(taught):
    """Fails for a new table that forgetting does not reach."""
    taught.task.forget("t1")
    taught.distil()
    taught.task.forget_all()
    with closing(sqlite3.connect("memory.mentee")) as file:
        tables = [name for (name,) in file.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        assert {name for name in tables if file.execute(f"SELECT 1 FROM {name}").fetchone()} == {
            "facts",
            "forgotten",
            "sqlite_sequence",
        }


def test_a_forgotten_label_goes_from_other_lessons_first_answers(learner):
    learner.learn([Example("hello", "Zeppelin", id="s1"), *TICKETS])
    assert learner.task.lesson("t1").first_answer == "Zeppelin"
    learner.task.forget("s1")
    assert_gone(learner)


def test_a_rule_of_ones_own_can_be_wiped(taught):
    taught.task.guidance.add("Mail from Zeppelin is urgent.")
    taught.task.guidance.remove(7)
    taught.task.guidance.forget(7, version=2)
    assert_gone(taught)


def test_metadata_names_ignore_case_and_a_misspelt_one_is_an_error(taught):
    with pytest.raises(InputError, match="No lesson has 'client'"):
        taught.task.forget(where={"client": "ash"})
    assert taught.task.forget(where={"Customer": "ash"}).lessons == 2
    assert taught.task.forget(where={"id": "t2"}).lessons == 1


@pytest.mark.parametrize("wanted", ["007", "20241225112658000000-a", "7" * 5000])
def test_an_id_that_only_resembles_a_number_forgets_nothing(taught, wanted):
    taught.learn([Example("seventh", "bug", id=7)])
    with pytest.raises(InputError, match="no lesson"):
        taught.task.forget(wanted)


@pytest.mark.parametrize(
    ("stored", "asked", "is_same"),
    [
        (42.0, "42", True),
        ("42.0", 42, True),
        ("Ann@Example.org ", "ann@example.org", True),
        ("042", 42, False),
        (42.5, 42, False),
        ("aB3", "ab3", False),
    ],
)
def test_a_value_is_found_however_it_was_spelt(taught, stored, asked, is_same):
    taught.learn([Example("seventh", "bug", metadata={"customer": stored})])
    assert taught.task.forget(where={"customer": asked}).lessons == is_same


def test_a_kept_answer_goes_by_the_id_that_it_was_sent_with(serve):
    api = serve("--embedder", "openai:e")
    api.learn()
    api("POST", "/v1/tasks/tickets/predict", {"input": "Zeppelin is late", "id": "t77"})
    assert api("POST", "/v1/tasks/tickets/forget", {"where": {"id": "t77"}})["answers"] == 1
    assert files_holding("zeppelin") == []


def test_a_label_that_is_an_everyday_word_takes_only_the_critiques_that_name_it(learner, model):
    reasons = ["The other party paid twice.", "This is billing, not other.", "Unlike 'other', it is money."]
    for ticket, reason in zip(TICKETS, reasons, strict=False):
        reply = {"correct_answer": ticket.label, "local_reason": reason, "global_reason": "As above."}
        model.will("critique", json.dumps(reply))
        learner.learn([ticket])
    learner.learn([Example("hello", "other", id="s1")])
    assert learner.task.forget("s1").critiques == 2
    assert [bool(lesson.critique) for lesson in learner.task.lessons()] == [True, False, False]


def test_rolling_back_keeps_a_pinned_rule_that_outlived_its_lesson(taught, caplog):
    taught.task.guidance.edit(1, "Double charges are billing.")
    taught.task.forget("t1")
    assert [rule.text for rule in taught.task.guidance.roll_back(1).rules] == ["Double charges are billing."]
    assert "Keeping 1 pinned rule" in caplog.text


def test_a_dry_run_says_what_would_go_and_changes_nothing(taught):
    before = list(taught.memory.export())
    would = taught.task.forget(where={"customer": "ash"}, dry_run=True)
    assert (would.lessons, would.rules, taught.task.forget_all(dry_run=True).lessons) == (2, 6, 6)
    assert list(taught.memory.export()) == before
    assert taught.task.forget(where={"customer": "ash"}) == would


def test_an_id_takes_all_that_was_sent_with_it(taught):
    taught.learn(unlabelled=[Example("Zeppelin follows up", id="t1")])
    forgotten = taught.task.forget("t1")
    assert (forgotten.lessons, forgotten.unlabelled, files_holding("zeppelin")) == (1, 1, [])


def test_other_answers_await_review_after_a_label_goes_with_its_only_lesson(serve):
    api, task = serve("--embedder", "openai:e", "--strategy", "EP_LABEL"), "/v1/tasks/tickets"
    api.learn()
    lesson = api("POST", f"{task}/correct", {"input": "hello there", "label": "Zeppelin"})
    answers = api("POST", f"{task}/predict-many", {"inputs": ["hello there you", "charged twice"]})
    assert [answer["label"] for answer in answers["predictions"]] == ["Zeppelin", "billing"]
    assert api("POST", f"{task}/forget", {"ids": [lesson["id"]]})["answers"] == 0
    waiting = api("GET", f"{task}/review")["answers"]
    assert {one["input"]: one["label"] for one in waiting} == {
        "hello there you": None,
        "charged twice": "billing",
    }
    assert files_holding("zeppelin") == []


@pytest.mark.file_only
@pytest.mark.skipif(os.name != "posix", reason="permissions")
def test_only_the_owner_can_read_a_memory_its_backup_and_its_journals(hosted):
    learner = hosted()
    learner.evaluate([Example("parcel is late", "shipping")])
    learner.memory.backup("backup.mentee")
    files = [*Path().glob("*.mentee*"), *Path("cache/journals").iterdir()]
    assert {path.suffix for path in files} >= {".mentee", ".mentee-wal", ".mentee-shm", ".sqlite"}
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
