"""Measuring from one sheet, thresholds, comparing results, and the scikit-learn estimator."""

import json
import pickle
import re
from pathlib import Path

import pandas
import pytest
from helpers import embed_words, kind_of, numbered, text_of, write_csv
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from study_helpers import STAND_IN

from mentee import Example, MenteeClassifier


def test_no_held_out_row_reaches_what_answers_it_and_no_critique_is_paid_twice(open_learner, model):
    learner = open_learner()
    learner.learn(numbered(12))
    learner.task.guidance.pin(1)
    before = list(learner.memory.export())
    model.prompts.clear()
    evaluation = learner.evaluate(folds=3)
    assert {score.n for score in evaluation.strategies.values()} == {12}
    assert model.asked("critique") == []
    assert len(model.asked("distil")) == 3
    for text in model.asked("answer"):
        assert text.count(re.findall(r"number\d+ ", text)[-1]) == 1
    assert list(learner.memory.export()) == before
    assert list(Path("cache/copies").rglob("*.mentee")) == []


def test_labels_that_only_memorising_could_give_score_at_chance(learner):
    learner.learn([Example(f"word{at}", f"label{at % 4}") for at in range(40)])
    assert learner.evaluate(folds=4, strategies=["no_llm"]).strategies["no_llm"].accuracy < 0.45
    held_out = learner.evaluate(holdout=0.2, strategies=["no_llm"]).rows["no_llm"]
    assert sorted(row.truth for row in held_out) == sorted([f"label{at}" for at in range(4)] * 2)


def test_one_sheet_is_measured_gated_and_compared_from_the_command_line(server, mentee):
    write_csv("sheet.csv", numbered(15))
    sheet = ("eval", "sheet.csv", "--folds", 3, *STAND_IN, "--fail-under", 0.9)
    assert (
        "zero_shot is 0.333"
        in mentee(*sheet, "--strategy", "zero_shot", "--output", "a.xlsx", code=4).last_line
    )
    mentee(*sheet, "--strategy", "EP+SEM_CRIT", "--output", "b.jsonl")
    calls = len([request for request in server.received if "messages" in request.body])
    mentee(*sheet, "--strategy", "EP+SEM_CRIT")
    asked = [request.messages for request in server.received if "messages" in request.body]
    assert (len(asked), sum(kind_of(one) == "critique" for one in asked)) == (calls, 15)
    first, free = json.loads(mentee("compare", "a.xlsx", "b.jsonl", "--json").out)["comparisons"]
    assert (first["strategy"], first["n"], len(first["fixed"]), first["broken"]) == (
        "zero_shot to EP+SEM_CRIT",
        15,
        10,
        [],
    )
    assert free["gain"] == 0


def test_the_estimator_works_in_a_pipeline_and_in_cross_validation(model):
    texts, labels = [one.input for one in numbered(18)], [at % 3 for at in range(18)]
    estimator = MenteeClassifier(model=model, embedder=embed_words, strategy="EP_CRIT")
    pipeline = make_pipeline(FunctionTransformer(lambda rows: [row.lower() for row in rows]), estimator)
    assert cross_val_score(pipeline, texts, labels, cv=3).tolist() == [1, 1, 1]
    assert all(
        text.count(re.findall(r"number\d+ ", text)[-1]) == 1
        for text in map(text_of, model.prompts)
        if "Review:" in text and "Remember" not in text and "Sum them" not in text
    )


def test_the_estimator_learns_in_parts_and_survives_pickling():
    rows = pandas.DataFrame({"subject": ["hi"] * 12, "body": [one.input for one in numbered(12)]})
    labels = [one.label for one in numbered(12)]
    estimator = MenteeClassifier(embedder=embed_words, strategy="no_llm")
    estimator.partial_fit(rows[:2], labels[:2], classes=["label2", "unseen"]).partial_fit(
        rows[2:], labels[2:]
    )
    assert estimator.classes_.tolist() == ["label0", "label1", "label2", "unseen"]
    assert estimator.predict_proba(rows).sum(axis=1) == pytest.approx(1)
    assert pickle.loads(pickle.dumps(estimator)).predict(rows).tolist() == labels
    assert estimator.fit(rows[:1], ["only"]).predict(rows[1:2]).tolist() == ["only"]
