import json
from pathlib import Path

import pytest
from helpers import TICKETS, files_holding, numbered, write_csv

from mentee import Example, InputError, read_examples

pytestmark = pytest.mark.both_databases


def contents(task):
    info = task.info()
    labels = [(label.value, label.description) for label in info.labels]
    histories = [task.history(lesson.id) for lesson in task.lessons()]
    return task.lessons(), histories, labels, info.instruction


def labels_of(task):
    return {lesson.input: lesson.label for lesson in task.lessons()}


def rules_of(task):
    return [rule.text for rule in task.guidance.get().rules]


def test_a_bad_batch_is_taken_back_without_a_call(open_learner, model):
    learner = open_learner()
    learner.learn(numbered(30))
    before = contents(learner.task)
    relabelled = [Example(example.input, "wrong") for example in numbered(9)]
    report = learner.learn([*relabelled, *numbered(12, start=30)], instruction="A bad idea.", author="ops")
    (bad, _) = learner.task.log()
    assert (bad.number, bad.author, bad.added, bad.relabelled) == (report.change, "ops", 12, 9)
    calls = len(model.prompts)

    undone = learner.task.undo()

    assert (undone.removed, undone.restored, undone.conflicts, len(model.prompts)) == (12, 9, (), calls)
    assert contents(learner.task) == before
    assert not any("number35" in rule for rule in rules_of(learner.task))
    assert learner.predict("ticket number4 about topic1").label == "label1"
    assert learner.memory.check() == []
    assert learner.learn(numbered(1, start=30)).lessons == {"added": 1}


def test_learning_the_same_file_again_is_no_change(taught):
    assert taught.learn(TICKETS).change is None
    assert len(taught.task.log()) == 1


def test_later_changes_stay_and_a_conflict_is_named(taught):
    bad = taught.learn([Example(TICKETS[0].input, "bug"), Example("new one", "bug"), Example("two", "bug")])
    corrected = taught.correct("new one", "billing")
    taught.correct("unrelated", "shipping")
    (conflict,) = taught.task.undo(bad.change).conflicts
    assert corrected.id in conflict
    assert "change 3" in conflict
    original = {ticket.input: ticket.label for ticket in TICKETS}
    assert labels_of(taught.task) == original | {"new one": "billing", "unrelated": "shipping"}
    taught.task.undo(3)
    assert labels_of(taught.task) == original | {"unrelated": "shipping"}


def test_undoing_again_goes_further_back_and_says_when_nothing_is_left(taught):
    taught.correct(TICKETS[0].input, "bug")
    assert [taught.task.undo().change.kind for _ in range(2)] == ["correction", "learn"]
    assert taught.task.lessons() == []
    for number, message in {None: "no change to undo", 1: "undone already", 3: "is an undo"}.items():
        with pytest.raises(InputError, match=message):
            taught.task.undo(number)
    with pytest.raises(InputError, match="no change 99"):
        taught.task.undo(99)


def test_a_merge_is_undone_and_lessons_taught_since_keep_their_label(taught):
    taught.task.labels.describe("bug", "A fault in the app")
    before = contents(taught.task)
    taught.task.labels.merge("bug", "billing")
    assert taught.task.log()[0].summary == "merged 'bug' into 'billing'"
    later = taught.learn([Example("an invoice", "billing"), Example("it froze", "bug")])
    assert taught.task.undo(later.change - 1).conflicts == ()
    assert [labels_of(taught.task)[text] for text in ("an invoice", "it froze")] == ["billing", "bug"]
    taught.task.undo(later.change)
    assert contents(taught.task) == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda task: task.labels.rename("bug", "fault"),
        lambda task: task.labels.describe("bug", "A fault"),
        lambda task: task.labels.describe("fraud", "A new label"),
        lambda task: task.guidance.add("Mine."),
        lambda task: task.guidance.edit(2, "Mine."),
        lambda task: task.guidance.remove(2),
    ],
)
def test_each_edit_is_logged_and_undone(taught, edit):
    before = contents(taught.task), rules_of(taught.task)
    edit(taught.task)
    assert (contents(taught.task), rules_of(taught.task)) != before
    assert taught.task.undo().conflicts == ()
    assert (contents(taught.task), rules_of(taught.task)) == before


def test_an_instruction_that_was_set_again_since_stays(taught):
    second = taught.learn(TICKETS, instruction="Second.")
    taught.learn(TICKETS, instruction="Third.")
    assert "keeps its instruction" in taught.task.undo(second.change).conflicts[0]
    assert taught.task.info().instruction == "Third."


def test_an_import_is_one_change(taught, open_learner):
    other = open_learner("other.mentee")
    other.learn(numbered(5))
    before = contents(taught.task)
    taught.memory.import_records(other.memory.export())
    assert taught.task.undo().removed == 5
    assert contents(taught.task) == before


def test_undoing_never_brings_back_what_was_forgotten(taught):
    taught.learn([Example("Zzyzx is late", "shipping", id="s1", note="qwxz")])
    taught.correct("Zzyzx is late", "billing", author="Xylophone")
    taught.task.forget("s1")
    assert files_holding("zzyzx") == files_holding("qwxz") == files_holding("xylophone") == []
    assert taught.task.undo().restored == 0
    assert "zzyzx" not in json.dumps(list(taught.memory.export())).lower()


def test_a_forgotten_lesson_that_a_correction_revived_is_forgotten_again(taught):
    taught.task.forget("t1")
    taught.correct(TICKETS[0].input, "bug")
    taught.task.undo()
    assert taught.learn(TICKETS).lessons == {"known": 5, "forgotten": 1}


def test_forgetting_wipes_the_bytes_of_what_was_undone(taught):
    taught.learn([Example("Zzyzx is late", "shipping", metadata={"client": 9})])
    taught.task.undo()
    assert taught.task.forget(where={"client": 9}).lessons == 0
    assert files_holding("zzyzx") == []


@pytest.mark.file_only
def test_log_and_undo_on_the_command_line(mentee, taught):
    write_csv("bad.csv", [Example(TICKETS[0].input, "bug")])
    learn = ("learn", "bad.csv", "--max-critiques", 0, "--embedder", "local:minilm", "--task", "cli")
    mentee("learn", write_csv("good.csv", TICKETS), *learn[2:])
    assert "'mentee memory undo 2'" in mentee(*learn, "--author", "night shift").err
    assert "night shift  learn       1 relabelled" in mentee("memory", "log", "--task", "cli").out
    assert "restored 1" in mentee("memory", "undo", "--task", "cli").out
    log = mentee("memory", "log", "--task", "cli", "--json").rows
    assert [(row["kind"], row["undone_by"]) for row in log] == [("undo", None), ("learn", 3), ("learn", None)]
    assert "undone already" in mentee("memory", "undo", 2, "--task", "cli", code=2).err


def test_undoing_out_of_order_does_not_bring_back_an_undone_instruction(taught):
    changes = [taught.learn(TICKETS, instruction=text).change for text in ("Bad.", "Third.")]
    for change in changes:
        taught.task.undo(change)
    assert taught.task.info().instruction == "Route the ticket."


def test_undoing_a_rename_keeps_the_critiques_that_hold_the_new_name(taught):
    before = contents(taught.task), rules_of(taught.task)
    taught.task.labels.rename("billing", "alike")
    taught.task.undo()
    assert (contents(taught.task), rules_of(taught.task)) == before


def test_a_later_label_that_the_undone_correction_outranked_is_named(taught):
    taught.correct("new one", "bug")
    taught.learn([Example("new one", "billing")])
    assert "Change 3 gave lesson" in taught.task.undo(2).conflicts[0]


def test_a_wiped_rule_does_not_return_under_a_labels_former_name(taught):
    taught.task.guidance.add("Answer billing when it is from Zzyzx.")
    taught.snapshot("v1")
    taught.task.labels.rename("billing", "payments")
    taught.task.guidance.forget(7)
    taught.task.undo()
    assert "Zzyzx" not in json.dumps(list(taught.memory.export()))


@pytest.mark.file_only
def test_a_first_file_with_the_wrong_columns_can_be_taken_back(learner):
    Path("a.csv").write_text("subject,body,label\nHi,Charged twice,billing\nHo,Parcel late,shipping")
    learner.learn(read_examples("a.csv", input="subject"))
    learner.task.undo()
    assert learner.learn(read_examples("a.csv", input="body")).lessons == {"added": 2}
