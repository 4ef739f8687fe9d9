"""A figure holds for new rows. The labels here are random, so any figure above chance is a leak."""

import logging
import random
import re
import string
from dataclasses import replace

import pytest
from helpers import files_holding

from mentee import Example, InputError
from mentee.classifier.held_out import near_copies
from mentee.data.identifiers import id_fields

ABOVE_CHANCE = 0.72


def noise(count, seed=0):
    rng = random.Random(seed)
    words = ["".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(2000)]
    return [Example(" ".join(rng.sample(words, 8)), rng.choice(["yes", "no"])) for _ in range(count)]


def replies(rows):
    return [replace(row, input=f"Re: {row.input}") for row in rows]


def forecast(learner, caplog, rows):
    with caplog.at_level(logging.INFO, "mentee"):
        learner.learn(rows, max_critiques=0)
    return re.findall(r"Ready to answer\. (.*)", caplog.text)[-1]


def score(learner, *rows, **options):
    return learner.evaluate(*rows, strategies=["no_llm"], **options).strategies["no_llm"]


def test_near_copies_are_left_out_together_and_count_once(learner, caplog):
    rows = noise(50)
    said = forecast(learner, caplog, rows + replies(rows))
    assert "going by 50 lessons" in said
    assert int(re.search(r"about (\d+)%", said)[1]) < 100 * ABOVE_CHANCE
    folds = score(learner, folds=2)
    assert (folds.n, folds.accuracy < ABOVE_CHANCE) == (50, True)
    answers = learner.predict_many([row.input for row in noise(30, seed=1)], strategy="no_llm")
    assert max(answer.confidence for answer in answers) < 0.9


def test_no_trial_shows_the_model_a_near_copy(learner, model):
    rows = noise(8)
    learner.learn(rows + replies(rows), max_critiques=0, trials=4)
    asked = [[text.count(row.input) for row in rows] for text in model.asked("answer")]
    for text, counts in zip(model.asked("answer"), asked, strict=True):
        last = max(range(8), key=lambda i: text.rfind(rows[i].input))
        assert counts[last] == 1
    assert max(map(sum, asked)) > 1


@pytest.mark.parametrize("form", [list, replies], ids=["as they were learned", "as replies"])
def test_rows_that_were_learned_are_answered_without_their_lessons(learner, form):
    rows = noise(50)
    learner.learn(rows, max_critiques=0)
    new = noise(5, seed=1)
    evaluation = learner.evaluate(form(rows) + new, strategies=["no_llm"])
    assert evaluation.rows_in_memory == 50
    assert [row.truth for row in evaluation.rows["no_llm"]] == [row.label for row in rows + new]
    assert evaluation.strategies["no_llm"].accuracy < ABOVE_CHANCE


def test_a_snapshot_is_not_checked_on_what_it_remembers(learner):
    rows = noise(40)
    learner.learn(rows[:30], max_critiques=0)
    learner.snapshot("first")
    learner.learn(rows[30:], max_critiques=0)
    check = learner.snapshot("second", check=rows, strategy="no_llm").check
    assert max(check.before, check.after) < ABOVE_CHANCE


def test_a_running_number_is_not_read(learner, caplog, model):
    rows = sorted(noise(50), key=lambda row: row.label)
    tickets = [Example({"ticket": 7000 + i, "text": row.input}, row.label) for i, row in enumerate(rows)]
    learner.learn(tickets[:4], max_critiques=0)
    assert int(re.search(r"about (\d+)%", forecast(learner, caplog, tickets))[1]) < 100 * ABOVE_CHANCE
    low, high = (learner.predict({"ticket": n, "text": "hello"}, strategy="no_llm") for n in (7001, 7049))
    assert low.probabilities == high.probabilities
    assert not any("ticket:" in text for text in model.asked("critique"))


@pytest.mark.parametrize(
    ("name", "cell", "is_id"),
    [
        ("Vorgang", lambda i: 5000 + 7 * i, True),
        ("x", lambda i: i * 7 % 20, True),
        ("x", lambda i: f"INC-{i * 37:05}", True),
        ("orderId", lambda i: f"a{i * 7919:x}f3", True),
        ("amount", lambda i: 15 * i, False),
        ("order_total", lambda i: f"{i}.50", False),
        ("product_id", lambda i: i % 4, False),
        ("date", lambda i: f"2024-01-{i + 1:02}", False),
    ],
)
def test_ids_are_told_from_measures_and_categories(name, cell, is_id):
    rows = [{name: str(cell(i)), "text": row.input} for i, row in enumerate(noise(20))]
    assert id_fields(rows) == [name] * is_id


def test_copies_are_found_in_any_script_and_a_shared_template_makes_none():
    texts = [f"Dear team, about my account: {row.input}. Kind regards" for row in noise(30)]
    texts += ["我的包裹到现在还没有送到请尽快处理", ""]
    copies = [texts[0].upper(), f"Fwd: {texts[1]}\n\nSent from my phone", f"回复: {texts[30]}"]
    groups = near_copies(texts + copies).tolist()
    assert len(set(groups)) == len(texts)
    assert groups[-3:] == [groups[0], groups[1], groups[30]]


def test_suggested_rows_give_no_estimate_even_if_they_come_back_bare(learner, caplog):
    rows = noise(200)
    unlabelled = [Example(row.input, id=i) for i, row in enumerate(rows[:150])]
    said = forecast(learner, caplog, [rows[row.id] for row in learner.suggest(unlabelled, limit=20)])
    assert "no estimate" in said
    with pytest.raises(InputError, match="no estimate"):
        score(learner, folds=2)
    learner.learn([rows[row.id] for row in learner.suggest(unlabelled, limit=20)], max_critiques=0)
    assert "going by 12 lessons" in forecast(learner, caplog, rows[-10:])
    waiting = learner.suggest(unlabelled, limit=5)
    learner.task.forget_all()
    assert files_holding(rows[waiting[0].id].lesson_id) == []


def test_a_correction_counts_only_if_its_row_came_from_a_file_or_was_drawn_at_random(learner):
    *rows, picked, audited = noise(14)
    learner.learn(rows, max_critiques=0)
    for row in (rows[0], picked, replace(audited, metadata={"mentee_sampling": "random"})):
        learner.correct(row, "yes", critique=False)
    assert score(learner, folds=2).n == 13


def test_random_labels_reach_no_target_accuracy_but_a_correction_is_answered(learner):
    rows = noise(60)
    learner.learn(rows, max_critiques=0)
    learner.correct(rows[0].input, "yes", critique=False)
    texts = [row.input for row in rows + noise(20, seed=1)]
    corrected, *others = learner.predict_many(texts, strategy="no_llm", target_accuracy=0.8)
    assert (corrected.label, {answer.status for answer in others}) == ("yes", {"abstained"})
