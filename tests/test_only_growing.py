"""No file, import or restore takes back forgetting or a mask, unless a person says so."""

import json
from pathlib import Path

import pytest
from helpers import TICKETS, files_holding, text_of

from mentee import Example, InputError, Memory

pytestmark = pytest.mark.both_databases

PERSONAL = Example("Refund ann@example.com on 415-555-2671", "billing", id="p1")
RULE = "Mail from Zzyzx is urgent."


class Earlier:
    """The memory as it was at one moment, and one of the two ways to bring that back."""

    def __init__(self, way, open_learner, location):
        self._way, self._open, self._location, self._opened = way, open_learner, location, []

    def learner(self):
        self._opened.append(self._open())
        return self._opened[-1]

    def keep(self):
        Path("backup.mentee").unlink(missing_ok=True)
        with Memory(self._location) as memory:
            self._records = list(memory.export())
            memory.backup("backup.mentee")

    def bring_back(self, **options):
        while self._opened:
            self._opened.pop().close()
        if self._way == "restore":
            Memory.restore("backup.mentee", self._location, **options)
        else:
            with Memory(self._location) as memory:
                memory.import_records(self._records, **options)
        return self.learner()


@pytest.fixture(params=["import", "restore"])
def earlier(request, open_learner, place):
    return Earlier(request.param, open_learner, place())


def assert_gone(learner, text):
    assert set(files_holding(text)) <= {Path("backup.mentee")}
    assert text.lower() not in json.dumps(list(learner.memory.export())).lower()
    assert learner.memory.check() == []


def inputs(learner):
    return [lesson.input for lesson in learner.task.lessons()]


@pytest.mark.parametrize(("before", "after"), [([], ["email"]), (["email"], []), (["email"], ["phone"])])
def test_a_lesson_stays_forgotten_under_other_masks(learner, before, after):
    learner.learn([PERSONAL, *TICKETS], mask=before)
    learner.task.forget("p1")
    for _ in range(2):
        assert learner.learn([PERSONAL, *TICKETS], mask=after).lessons == {"known": 6, "forgotten": 1}
    assert learner.learn(unlabelled=[PERSONAL.input]).unlabelled == 0
    assert learner.learn([PERSONAL], override=True).lessons == {"added": 1}
    assert learner.learn([PERSONAL]).lessons == {"known": 1}


def test_a_lesson_that_was_forgotten_for_a_mask_stays_out(earlier, model):
    learner = earlier.learner()
    learner.learn([PERSONAL, *TICKETS])
    learner.snapshot("v1")
    earlier.keep()
    learner.task.forget("p1")
    learner.learn(TICKETS, mask=["email"])
    learner = earlier.bring_back()
    assert inputs(learner) == [ticket.input for ticket in TICKETS]
    learner.predict("Refund bob@example.com", strategy="EP_LABEL")
    assert "Refund [EMAIL]" in text_of(model.prompts[-1])
    assert_gone(learner, "@example")


def test_a_lesson_that_was_undone_and_then_forgotten_leaves_the_earlier_log_too(earlier):
    learner = earlier.learner()
    learner.learn(TICKETS)
    learner.learn([Example("Zzyzx is late", "shipping", id="z1")])
    learner.task.undo()
    earlier.keep()
    learner.task.forget("z1")
    assert_gone(earlier.bring_back(), "zzyzx")


def test_a_label_that_went_with_its_lesson_stays_out_of_the_others(earlier):
    learner = earlier.learner()
    learner.learn([Example("hello", "Zzyzx", id="s1"), *TICKETS])
    earlier.keep()
    learner.task.forget("s1")
    assert_gone(earlier.bring_back(), "zzyzx")
    assert "hello" in inputs(earlier.bring_back(override=True))


def test_a_rule_stays_forgotten(earlier, caplog):
    learner = earlier.learner()
    learner.learn(TICKETS)
    learner.task.guidance.add(RULE)
    learner.snapshot("v1")
    earlier.keep()
    learner.task.guidance.forget(7)
    learner.task.snapshots.delete("v1")
    learner = earlier.bring_back()
    assert "Left out as forgotten: 1 rule of task 'default'" in caplog.text
    assert (len(learner.task.guidance.get().rules), learner.task.snapshots.get("v1").rules) == (6, 6)
    assert_gone(learner, "zzyzx")
    assert earlier.bring_back(override=True).task.guidance.get().rules[-1].text == RULE


def test_a_forgotten_rule_that_a_person_writes_again_stays(earlier):
    learner = earlier.learner()
    learner.learn(TICKETS, distil=False)
    learner.task.guidance.add(RULE)
    earlier.keep()
    learner.task.guidance.forget(1)
    learner.task.guidance.add(RULE)
    assert [rule.text for rule in earlier.bring_back().task.guidance.get().rules] == [RULE]


def test_distilling_does_not_bring_a_forgotten_rule_back(taught):
    forgotten = taught.task.guidance.get().rules[0].text
    taught.task.guidance.forget(1)
    taught.learn(TICKETS, instruction="Route it to a team.")
    rules = [rule.text for rule in taught.task.guidance.get().rules]
    assert (len(rules), forgotten in rules) == (5, False)


def test_a_task_stays_forgotten(earlier, caplog):
    learner = earlier.learner()
    learner.learn(TICKETS, instruction="For Zzyzx")
    earlier.keep()
    learner.task.forget_all()
    learner = earlier.bring_back()
    assert (learner.memory.tasks(), "Left out as forgotten: task 'default'" in caplog.text) == ([], True)
    assert_gone(learner, "zzyzx")
    assert earlier.bring_back().memory.tasks() == []
    assert len(inputs(earlier.bring_back(override=True))) == 6


def test_a_task_that_is_started_afresh_is_another_task(earlier):
    learner = earlier.learner()
    learner.learn([PERSONAL, *TICKETS], instruction="For Zzyzx")
    earlier.keep()
    learner.task.forget("t1")
    learner.task.forget_all()
    assert learner.learn(TICKETS[:3]).lessons == {"added": 2, "forgotten": 1}
    learner = earlier.bring_back()
    assert_gone(learner, "zzyzx")
    learner.learn(TICKETS[:3])
    earlier.keep()
    assert inputs(earlier.bring_back()) == [ticket.input for ticket in TICKETS[1:3]]


def test_an_export_brings_its_masks_to_an_existing_task(taught, open_learner):
    other = open_learner("other.mentee")
    other.learn([PERSONAL], mask=["email"])
    taught.memory.import_records(other.memory.export())
    assert taught.correct("Write to bob@example.com", "bug").input == "Write to [EMAIL]"

    unmasked = open_learner(task="unmasked")
    unmasked.learn([PERSONAL])
    with pytest.raises(InputError, match="already holds"):
        unmasked.memory.import_records(other.memory.export(), "unmasked")


def test_a_backup_that_holds_what_is_masked_needs_an_override(open_learner, place, mentee):
    with open_learner("other.mentee") as other, open_learner() as learner:
        other.learn([PERSONAL])
        other.memory.backup("backup.mentee")
        learner.learn(TICKETS, mask=["email"])
    restore = ("memory", "restore", "backup.mentee", "--yes")
    assert "--override" in mentee(*restore, code=2).err
    assert len(mentee("memory", "list", "--json").rows) == 6
    mentee(*restore, "--override")
    assert [row["input"] for row in mentee("memory", "list", "--json").rows] == [PERSONAL.input]


def test_a_mask_is_refused_while_an_earlier_note_holds_what_it_would_hide(taught):
    taught.correct(TICKETS[0].input, "bug", note="Ask ann@example.com")
    taught.correct(TICKETS[0].input, "shipping", note="Asked")
    with pytest.raises(InputError, match="already holds"):
        taught.learn(TICKETS, mask=["email"])
    taught.task.forget("t1")
    taught.learn(TICKETS, mask=["email"])
    assert_gone(taught, "@example")


def test_an_import_is_refused_if_an_earlier_note_holds_what_is_masked(taught, open_learner):
    taught.correct(TICKETS[0].input, "bug", note="Ask ann@example.com")
    taught.correct(TICKETS[0].input, "shipping", note="Asked")
    other = open_learner("other.mentee")
    other.learn(TICKETS[1:], mask=["email"])
    with pytest.raises(InputError, match="masks personal data"):
        other.memory.import_records(taught.memory.export())


@pytest.mark.file_only
def test_what_a_server_kept_and_forgot_does_not_come_back_with_a_backup(serve, mentee):
    api, task = serve("--embedder", "openai:e", "--strategy", "no_llm"), "/v1/tasks/tickets"
    api.learn()
    api("POST", f"{task}/predict", {"input": "Zzyzx is late", "metadata": {"customer": 7}})
    api.finished(api("POST", f"{task}/files/label", b"text,customer\nZzyzx again,7\n", 202))
    mentee("memory", "backup", "backup.mentee")
    assert api("POST", f"{task}/forget", {"where": {"customer": 7}})["answers"] == 2
    api.stop()
    mentee("memory", "restore", "backup.mentee", "--yes")
    assert files_holding("zzyzx") == [Path("backup.mentee")]


@pytest.mark.file_only
def test_a_mask_takes_unlabelled_rows_out_of_the_log_and_the_bytes(learner):
    learner.learn(TICKETS, unlabelled=[Example(PERSONAL.input), Example("Plain")], max_critiques=0)
    learner.learn(mask=["email"], instruction="Route it.", max_critiques=0)
    assert_gone(learner, "ann@example.com")
    learner.task.undo()
    assert learner.task.summary().unlabelled == 1


@pytest.mark.file_only
def test_a_field_goes_with_its_last_lesson(learner):
    rows = [Example(f"Paid {number}", {"how": "card"}) for number in range(4)]
    learner.learn([*rows, Example("Odd", {"how": "card", "zzyzx": "yes"}, id="odd")], max_critiques=0)
    learner.learn(rows, instruction="Read it.", max_critiques=0)
    learner.task.snapshots.create("v1")
    learner.task.forget("odd")
    assert_gone(learner, "zzyzx")


@pytest.mark.file_only
def test_what_was_brought_back_outlasts_an_export_that_had_forgotten_it(open_learner, place):
    learner = open_learner()
    learner.learn(TICKETS, max_critiques=0)
    learner.task.guidance.add(RULE)
    learner.task.guidance.forget(1)
    learner.task.forget("t1")
    records = list(learner.memory.export())
    learner.learn(TICKETS, override=True, max_critiques=0)
    learner.task.guidance.add(RULE)
    learner.memory.backup("backup.mentee")
    learner.memory.import_records(records)
    learner.close()
    assert Memory.restore("backup.mentee", place()).left_forgotten == 0
    assert [rule.text for rule in open_learner().task.guidance.get().rules] == [RULE]


@pytest.mark.file_only
def test_forgetting_and_masks_follow_a_renamed_task(serve, open_learner, place):
    served = serve("--embedder", "openai:words")
    served.learn()
    with Memory(place()) as memory:
        memory.backup("backup.mentee")
        memory.task("tickets").forget("t1")
        served("PATCH", "/v1/tasks/tickets", {"name": "desk"})
        memory.task("desk").forget("t2")
        served.learn("desk")
        assert len(memory.task("desk").lessons()) == 4
    served.stop()
    with open_learner(task="desk", model="openai:m", embedder="openai:words") as learner:
        learner.learn(mask=["email"], instruction="Route it.", max_critiques=0)
    assert Memory.restore("backup.mentee", place()).left_forgotten == 2
    with Memory(place()) as memory:
        assert memory.task("tickets").info().settings.mask == ("email",)
