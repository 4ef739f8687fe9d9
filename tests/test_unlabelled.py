"""Rows without labels. The made-up words show that the method works, not how much it gains on real text."""

import random
from pathlib import Path

import pytest
from helpers import TICKETS, files_holding, write_csv

from mentee import Example, InputError, Memory


def chained(count, words, seed):
    """Each label has twelve words of its own. A text has three of them, drawn from the range `words`."""
    rng = random.Random(seed)
    labels = ["abc"[i % 3] for i in range(count)]
    return [Example(" ".join(WORDS[label][i] for i in rng.sample(words, 3)), label) for label in labels]


WORDS = {
    label: ["".join(random.Random(f"{label}{i}").choices("bdfgklmnprstvz", k=6)) for i in range(12)]
    for label in "abc"
}


def accuracy(learner, examples):
    return learner.evaluate(examples, strategies=["no_llm"]).strategies["no_llm"].accuracy


def test_they_carry_labels_to_words_that_no_lesson_has_and_never_become_lessons(learner):
    taught, unseen = chained(15, range(8), seed=0), chained(30, range(8, 12), seed=1)
    learner.learn(taught)
    before, size = accuracy(learner, unseen), learner.task.summary().lessons
    report = learner.learn([], unlabelled=[row.input for row in chained(400, range(12), seed=2)])
    summary = learner.task.summary()
    assert (summary.lessons, summary.unlabelled) == (size, report.unlabelled)
    assert "also learns from the unlabelled rows" in summary.auto[1]
    assert accuracy(learner, unseen) > before + 0.3


def test_they_are_left_unused_where_leaving_lessons_out_shows_no_gain(learner):
    taught = [Example(f"ticket {i} {'xy'[i % 2]}{'xy'[i % 2]}", "ab"[i % 2]) for i in range(20)]
    misleading = [f"ticket {i} yy yy yy" for i in range(0, 20, 2)] + [
        f"ticket {i} xx xx xx" for i in range(1, 20, 2)
    ]
    learner.learn(taught)
    before = learner.predict("ticket 4 xx", strategy="no_llm").probabilities
    learner.learn(taught, unlabelled=misleading)
    assert "are not used" in learner.task.summary().auto[1]
    assert learner.predict("ticket 4 xx", strategy="no_llm").probabilities == pytest.approx(before)


@pytest.mark.both_databases
def test_they_are_masked_exported_and_forgotten_for_good(learner):
    rows = [
        Example("quokka marmalade", metadata={"customer": "dove"}),
        Example("write to kim@example.com about the parcel"),
    ]
    assert learner.learn(TICKETS, unlabelled=rows, mask="email").unlabelled == 2
    with Memory("copy.mentee") as copy:
        copy.import_records(learner.memory.export())
        assert copy.task().summary().unlabelled == 2
        copy.task().forget_all()
    assert learner.task.forget(where={"customer": "dove"}).unlabelled == 1
    assert files_holding("quokka") == files_holding("kim@example.com") == []
    assert learner.learn(TICKETS, unlabelled=rows).unlabelled == 0
    assert "quokka" not in str(list(learner.memory.export()))


@pytest.mark.parametrize("customer", ["dove", "elm", "fir"])
def test_a_text_that_several_customers_sent_is_forgotten_for_any_of_them(learner, customer):
    for senders in (["dove", "elm"], ["fir"]):
        rows = [Example("quokka marmalade", metadata={"customer": sender}) for sender in senders]
        learner.learn(TICKETS, unlabelled=rows)
    assert (learner.task.forget(where={"customer": customer}).unlabelled, files_holding("quokka")) == (1, [])


def test_a_row_is_forgotten_by_the_id_that_it_came_with(learner):
    learner.learn(TICKETS, unlabelled=[Example("quokka marmalade", id="u1"), "a box"])
    assert (learner.task.forget("u1").unlabelled, files_holding("quokka")) == (1, [])


def test_forgetting_a_lesson_takes_the_row_that_it_once_was(learner):
    learner.learn(TICKETS, unlabelled=["quokka marmalade"])
    learner.task.forget(learner.correct("quokka marmalade", "bug", critique=False).id)
    assert (files_holding("quokka"), learner.task.summary().unlabelled) == ([], 0)


def test_kinds_that_cannot_use_them_say_so_before_anything_is_stored(learner):
    with pytest.raises(InputError, match="cannot learn from unlabelled rows"):
        learner.learn([Example("a", ["x", "y"])], unlabelled=["b"])
    assert not Path("memory.mentee").exists()


def test_the_command_reads_their_inputs_only(server, mentee):
    write_csv("train.csv", TICKETS)
    Path("rest.csv").write_text("Text,customer\nthe box is late,dove\n,dove\nI was charged twice,ash\n")
    quick = ("--embedder", "openai:words", "--max-critiques", 0)
    assert "Kept 1 unlabelled row" in mentee("learn", "train.csv", "--unlabelled", "rest.csv", *quick).out
    write_csv("labelled.csv", [Example("a wet box", "ignored")])
    mentee("learn", "--unlabelled", "labelled.csv")
    shown = mentee("memory", "show", "--json").rows[0]
    assert (shown["lessons"], shown["unlabelled"], len(shown["labels"])) == (6, 2, 3)
    assert "Forgot 1 unlabelled row" in mentee("memory", "forget", "--where", "customer=dove").out
