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
    assert taught.task.log()[1].summary == "undid change 2; kept what change 3 said of 1 lesson"


def test_undoing_again_goes_further_back_and_says_when_nothing_is_left(taught):
    taught.correct(TICKETS[0].input, "bug")
    assert [taught.task.undo().change.kind for _ in range(2)] == ["correction", "learn"]
    assert taught.task.lessons() == []
    for number, message in {None: "no change to undo", 1: "undone already"}.items():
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
    after = contents(taught.task), rules_of(taught.task)
    assert taught.task.undo().conflicts == ()
    assert (contents(taught.task), rules_of(taught.task)) == before
    for undo, state in ((3, after), (4, before)):
        taught.task.undo(undo)
        assert (contents(taught.task), rules_of(taught.task)) == state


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


@pytest.mark.parametrize(
    ("ids", "where"), [((), {"client": 9}), (("z1",), None), ((Example("Zzyzx").lesson_id,), None)]
)
def test_what_was_undone_can_be_forgotten_and_stays_so(taught, ids, where):
    rows = [Example("Zzyzx", "Qwxz", id="z1", metadata={"client": 9}), Example("other", "bug")]
    taught.learn(rows)
    taught.task.undo()
    assert taught.task.forget(*ids, where=where).lessons == 1
    assert files_holding("zzyzx") == files_holding("qwxz") == []
    assert taught.task.undo(3).restored == 1
    assert taught.learn(rows).lessons == {"known": 1, "forgotten": 1}


@pytest.mark.file_only
def test_log_and_undo_on_the_command_line(mentee, taught):
    write_csv("bad.csv", [Example(TICKETS[0].input, "bug")])
    learn = ("learn", "bad.csv", "--max-critiques", 0, "--embedder", "local:minilm", "--task", "cli")
    mentee("learn", write_csv("good.csv", TICKETS), *learn[2:])
    assert "'mentee memory undo 2'" in mentee(*learn, "--author", "night shift").err
    assert (
        "night shift  learn       1 relabelled from bad.csv" in mentee("memory", "log", "--task", "cli").out
    )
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


def test_a_later_label_that_the_undone_correction_outranked_now_wins(taught):
    taught.correct("new one", "bug")
    taught.learn([Example("new one", "billing")])
    taught.task.undo(2)
    assert labels_of(taught.task)["new one"] == "billing"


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


def test_an_undone_batch_returns_with_its_critiques(taught):
    taught.learn([Example(TICKETS[0].input, "bug"), *numbered(3)], instruction="New.", unlabelled=["a", "b"])
    after = contents(taught.task)
    taught.task.undo()
    assert taught.task.summary().unlabelled == 0
    assert taught.task.undo(3).restored == 4
    assert (contents(taught.task), taught.task.summary().unlabelled) == (after, 2)
    assert [change.undone_by for change in taught.task.log()] == [None, 4, None, None]
    assert taught.predict("ticket number1 about topic1", strategy="EP_LABEL", k=1).label == "label1"


def test_the_edits_of_a_rule_are_undone_in_any_order(taught):
    before = rules_of(taught.task)
    number = len(taught.task.guidance.add("One.").rules)
    for text in ("Two.", "Three."):
        taught.task.guidance.edit(number, text)
    with pytest.raises(InputError, match="changes 3 and 4 are in its way"):
        taught.task.undo(2)
    assert len(taught.task.log()) == 4
    for change, left in ((3, ["Three."]), (4, ["One."]), (2, [])):
        taught.task.undo(change)
        assert rules_of(taught.task) == before + left


def test_a_renaming_and_a_later_description_are_undone_in_that_order(taught):
    before = contents(taught.task)
    taught.task.labels.rename("bug", "fault")
    taught.task.labels.describe("fault", "It broke.")
    taught.task.undo(2)
    assert taught.task.info().label_for("bug").description == "It broke."
    taught.task.undo(3)
    assert contents(taught.task) == before


def test_a_later_correction_of_another_field_stays(learner):
    learner.learn([Example("an order", {"team": "bug", "town": "Oslo"})], max_critiques=0)
    learner.correct("an order", {"team": "billing"}, critique=False)
    learner.correct("an order", {"town": "Rome"}, critique=False)
    learner.task.undo(2)
    assert labels_of(learner.task) == {"an order": {"team": "bug", "town": "Rome"}}


def test_what_a_task_began_with_stays_for_as_long_as_it_has_lessons(taught):
    taught.learn(numbered(3))
    taught.task.undo(1)
    assert (taught.task.info().instruction, len(taught.task.lessons())) == ("Route the ticket.", 3)
    taught.task.undo(2)
    assert taught.task.info().instruction is None


@pytest.mark.parametrize("first", ["bug", ["bug", "urgent"], {"team": "bug"}])
@pytest.mark.parametrize("second", [["a", "b"], {"town": "Oslo"}])
def test_undoing_an_only_upload_frees_the_kind(learner, first, second):
    learner.learn([Example("one", first)], max_critiques=0)
    learner.task.undo()
    learner.learn([Example("two", second)], max_critiques=0)
    assert learner.task.info().kind == ("tags" if isinstance(second, list) else "record")
    with pytest.raises(InputError, match="change 3 is in its way"):
        learner.task.undo(2)


def test_the_critique_returns_though_a_rule_was_pinned_since(taught):
    before = taught.task.lesson("t1")
    taught.correct(TICKETS[0].input, "bug")
    taught.distil()
    taught.task.guidance.pin(1)
    taught.task.undo(2)
    assert taught.task.lesson("t1") == before


def test_distilling_keeps_an_unpinned_rule_that_a_person_wrote(taught):
    number = len(taught.task.guidance.add("Mine.").rules)
    taught.task.guidance.edit(1, "Reworded.")
    for rule in (1, number):
        taught.task.guidance.pin(rule, False)
    taught.learn(numbered(4))
    assert {"Mine.", "Reworded."} < set(rules_of(taught.task))


def test_a_merged_label_hands_on_its_cost_and_parent(taught):
    Path("guide.toml").write_text('[labels.bug]\ncost = 5\nparent = "tech"')
    taught.learn(guide="guide.toml")
    for holder, edit in (
        ("shipping", lambda: taught.task.labels.merge("bug", "shipping")),
        ("bug", taught.task.undo),
    ):
        edit()
        info = taught.task.info()
        assert (info.parents, info.targets) == ({holder: "tech"}, {holder: {"cost": 5}})


def test_a_rule_follows_a_renamed_label(taught, caplog):
    written = ["A late refund is billing, not shipping.", "A new billing address is no bug."]
    for text in written:
        taught.task.guidance.add(text)
    taught.task.labels.rename("billing", "payments")
    assert rules_of(taught.task)[-2:] == ["A late refund is payments, not shipping.", written[1]]
    assert "still says 'billing'" in caplog.text
    taught.task.undo()
    assert rules_of(taught.task)[-2:] == written


def test_the_log_says_what_changed_until_that_is_forgotten(learner):
    learner.learn(read_examples(write_csv("march.csv", TICKETS)), max_critiques=0)
    learner.task.snapshots.create("v1")
    lesson = learner.correct(TICKETS[0].input, "bug")
    learner.task.guidance.add("Be brief.")
    assert [(change.summary, change.snapshots) for change in learner.task.log()] == [
        ("added the rule 'Be brief.'", ()),
        ("'I was charged twice' is 'bug', was 'billing'", ()),
        ("6 new from march.csv", ("v1",)),
    ]
    learner.task.guidance.forget(1)
    learner.task.forget(lesson.id)
    assert [change.summary for change in learner.task.log(limit=2)] == [
        "added the rule (erased)",
        "1 relabelled",
    ]


def test_no_undo_brings_back_what_is_masked_since(taught):
    taught.correct("Write to ash@example.org", "bug", critique=False)
    taught.correct(TICKETS[0].input, "bug", note="Ask birch@example.org", critique=False)
    for change in (2, 3):
        taught.task.undo(change)
    taught.learn(TICKETS, mask=["email"])
    for undo in (4, 5):
        taught.task.undo(undo)
    assert taught.task.lesson("t1").note == "Ask [EMAIL]"
    assert "example.org" not in repr([taught.task.log(), *taught.memory.export()])


def test_a_revert_puts_the_task_back_and_can_be_undone(taught, model):
    taught.task.guidance.add("Mine.")
    taught.snapshot("v1")
    then, guidance = contents(taught.task), taught.task.guidance.get().rules
    taught.task.undo(1)
    taught.learn([Example(TICKETS[0].input, "bug"), *numbered(4)], instruction="Another.")
    taught.task.labels.merge("label0", "bug")
    taught.task.guidance.remove(1)
    later, calls = contents(taught.task), len(model.prompts)

    change = taught.task.snapshots.revert("v1", author="ops")

    assert (change.kind, change.author, len(model.prompts)) == ("revert", "ops", calls)
    assert (contents(taught.task), taught.task.guidance.get().rules) == (then, guidance)
    assert taught.task.snapshots.revert("v1") is None
    with pytest.raises(InputError, match=f"change {change.number} is in its way"):
        taught.task.undo(4)
    taught.task.undo()
    assert sorted(map(repr, taught.task.lessons())) == sorted(map(repr, later[0]))
    assert (contents(taught.task)[2:], taught.memory.check()) == (later[2:], [])


def test_a_revert_that_brought_back_a_labels_other_name_can_be_undone(taught):
    taught.task.labels.rename("bug", "fault")
    taught.snapshot("v1")
    taught.task.undo(2)
    taught.task.undo(1)
    taught.learn(TICKETS)
    before = labels_of(taught.task)
    taught.task.snapshots.revert("v1")
    taught.task.undo()
    assert (labels_of(taught.task), taught.memory.check()) == (before, [])


@pytest.mark.file_only
def test_reverting_on_the_command_line(mentee, taught):
    mentee("memory", "snapshot", "v1", "--model", "openai:m")
    taught.correct(TICKETS[0].input, "bug")
    assert "back to the snapshot 'v1': 1 relabelled" in mentee("memory", "snapshot", "v1", "--revert").out
    assert taught.task.lesson("t1").label == "billing"
    assert "snapshot 'v1'" in mentee("memory", "log").out.splitlines()[2]
    assert "meanwhile" in mentee("memory", "undo", "--revision", 1, code=2).err
    stale = ("correct", "--lesson", "t1", "--to", "shipping", "--no-critique", "--revision", 1)
    assert "meanwhile" in mentee(*stale, code=2).err


@pytest.mark.parametrize(
    "write",
    [
        lambda learner, text: learner.task.set_instruction(text),
        lambda learner, text: learner.task.labels.describe("bug", text),
        lambda learner, text: learner.correct(TICKETS[0].input, text),
    ],
)
def test_a_write_from_an_outdated_view_is_refused_only_where_it_collides(taught, write):
    seen = taught.task.info().revision
    write(taught, "theirs")
    before = contents(taught.task)
    with taught.task.as_of(seen):
        for stale in (lambda: write(taught, "mine"), taught.task.undo):
            with pytest.raises(InputError, match=r"Change 2.* meanwhile"):
                stale()
        assert contents(taught.task) == before
        taught.task.labels.describe("shipping", "A parcel.")


def test_a_rules_number_holds_only_for_the_version_that_was_seen(taught):
    seen = taught.task.guidance.get().version
    taught.task.guidance.remove(1, version=seen)
    with pytest.raises(InputError, match="changed meanwhile"):
        taught.task.guidance.remove(1, version=seen)


@pytest.mark.file_only
def test_a_server_refuses_what_a_stale_screen_sends(serve):
    api, task = serve(), "/v1/tasks/tickets"
    api.learn()
    seen = api("GET", f"{task}/suspects")["revision"]
    api("POST", f"{task}/forget", {"ids": ["t1"]})
    keep = {"input": TICKETS[0].input, "label": "billing"}
    assert "forgotten" in api("POST", f"{task}/correct?revision={seen}", keep, 409)["error"]["message"]
    answer = api("POST", f"{task}/predict", {"input": "My parcel is late"})
    api("POST", f"{task}/correct", {"input": "My parcel is late", "label": "bug"})
    api("POST", "/v1/feedback", {"answer_id": answer["answer_id"]}, 409)


@pytest.mark.file_only
def test_an_undone_upload_takes_its_answers_out_of_review(serve):
    api, task = serve(), "/v1/tasks/tickets"
    api.learn()
    api("POST", f"{task}/predict", {"input": "The app crashes"})
    wrong = [{"input": f"My parcel is late {n}", "label": label} for n, label in enumerate(["bug", "wrong"])]
    api.finished(api("POST", f"{task}/learn", {"examples": wrong}, 202))
    for row in wrong:
        api("POST", f"{task}/predict", {"input": row["input"]})
    api("POST", f"{task}/undo")
    assert [answer["input"] for answer in api("GET", f"{task}/review")["answers"]] == ["The app crashes"]


def under_guide(learner, text):
    Path("guide.toml").write_text(text)
    return learner.learn(guide="guide.toml", max_critiques=0).change


@pytest.mark.file_only
def test_targets_formats_and_a_rows_metadata_are_undone_piece_by_piece(learner):
    learner.learn(TICKETS, max_critiques=0)
    first = under_guide(learner, '[input_formats]\nday = "DD/MM/YYYY"\n[labels.billing]\ncost = 3')
    under_guide(learner, '[input_formats]\ndue = "MM/DD/YYYY"\n[labels.billing]\nrecall = 0.9')
    rows = [
        learner.learn(TICKETS, unlabelled=[Example("Hello", metadata={"from": name})], max_critiques=0)
        for name in ("ash", "birch")
    ]
    for change in (first, rows[0].change):
        learner.task.undo(change)
    task = learner.task.info()
    assert (task.targets, task.settings.input_formats) == (
        {"billing": {"recall": 0.9}},
        {"due": "MM/DD/YYYY"},
    )
    kept = [record["metadata"] for record in learner.memory.export() if record["kind"] == "unlabelled"]
    assert kept == [{"from": "birch"}]


@pytest.mark.file_only
def test_a_format_stays_for_the_later_lessons_that_were_read_by_it(learner):
    batches = [{"shop": "Elm"}, {"day": "13/02/2024", "paid": "14/02/2024"}, {"day": "01/02/2024"}]
    for number, record in enumerate(batches):
        learner.learn([Example(f"Bill {number}", {"shop": "Oak"} | record)], max_critiques=0)
    learner.task.undo(2)
    assert learner.task.info().settings.label_formats.keys() == {"shop", "day"}


def test_an_export_arrives_whole_in_a_task_whose_changes_are_all_undone(learner, open_learner):
    source = open_learner("source.mentee")
    source.learn([Example("Red and round", ["red", "round"]), Example("Red", ["red"])], max_critiques=0)
    under_guide(source, "input_tokens = 500\n[labels.red]\ncost = 3")
    source.task.labels.rename("round", "circular")
    source.task.guidance.add("Shapes come second.")
    learner.learn(TICKETS, max_critiques=0)
    for _ in range(2):
        learner.task.undo()
        learner.memory.import_records(source.memory.export())
        assert learner.task.export_guide() == source.task.export_guide()
        assert (contents(learner.task), rules_of(learner.task)) == (
            contents(source.task),
            rules_of(source.task),
        )


@pytest.mark.file_only
def test_undoing_a_guide_that_chose_the_fields_brings_all_of_them_back(learner):
    learner.learn(
        [Example({"title": word, "body": "Text"}, word) for word in ("red", "green")], max_critiques=0
    )
    before = learner.task.export_guide()
    learner.task.undo(under_guide(learner, 'embedded = ["title"]'))
    assert learner.task.export_guide() == before


def test_what_a_later_guide_repeats_outlasts_the_undo_of_the_first(taught):
    guide = Path("guide.toml")
    guide.write_text('min_confidence = 0.5\n[labels.bug]\ndescription = "A fault."\ncost = 3')
    first, second = (taught.learn([Example(text, "bug")], guide=guide).change for text in ("one", "two"))
    assert taught.learn([Example("two", "bug")], guide=guide).change is None
    taught.task.undo(first)
    assert all(said in taught.task.export_guide() for said in ("A fault.", "cost", "min_confidence"))
    taught.task.undo(second)
    assert not any(said in taught.task.export_guide() for said in ("A fault.", "cost", "min_confidence"))


@pytest.mark.file_only
@pytest.mark.parametrize("lost", [0, 2])
def test_a_first_answer_goes_with_the_label_that_it_named(learner, lost):
    learner.memory.import_records([{"kind": "lesson", "input": "Late", "label": 1, "first_answer": lost}])
    learner.memory.import_records([{"kind": "lesson", "input": "Lost", "label": lost}])
    learner.task.undo()
    assert [lesson.first_answer for lesson in learner.task.lessons()] == [None]
