"""Scores, gates, targets and parents of single labels."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TICKETS, write_csv
from sklearn import metrics
from topics import rows, write_guide

from mentee import Example, InputError

NOISY, TEST = rows(160, noise=0.6), rows(400, noise=0.6, seed=1)


def no_llm(learner, examples=TEST, **options):
    return learner.evaluate(examples, strategies=["no_llm"], **options).strategies["no_llm"]


@pytest.fixture
def noisy(learner):
    learner.learn(NOISY, max_critiques=0)
    return learner


def test_the_scores_of_each_label_agree_with_scikit_learn(noisy):
    evaluation = noisy.evaluate(TEST, strategies=["no_llm"])
    truths, answers = zip(*((row.truth, row.label) for row in evaluation.rows["no_llm"]), strict=True)
    score = json.loads(json.dumps(evaluation.to_dict()))["strategies"]["no_llm"]
    expected = metrics.precision_recall_fscore_support(truths, answers, labels=list(score["per_label"]))
    for found, *figures in zip(score["per_label"].values(), *expected, strict=True):
        assert [found[name] for name in ("precision", "recall", "f1", "n")] == pytest.approx(figures)
        assert found["f1_interval"][0] < found["f1"] < found["f1_interval"][1]
    assert score["kappa"] == pytest.approx(metrics.cohen_kappa_score(truths, answers))
    assert "tpr" not in score


def test_two_labels_get_true_positive_and_true_negative_rates(learner):
    def judged(examples):
        return [replace(row, label="fail" if row.label == "bug" else "pass") for row in examples]

    learner.learn(judged(NOISY), max_critiques=0)
    score = no_llm(learner, judged(TEST))
    assert score.positive_label == "pass"
    assert (score.figures["tpr"], score.figures["tnr"]) == (
        score.per_label["pass"].recall,
        score.per_label["fail"].recall,
    )


def test_every_gate_is_judged(server, mentee):
    write_csv("train.csv", rows(24))
    write_csv("test.csv", [*rows(12, seed=1), Example("parcel courier depot", "fraud")])
    mentee("learn", "train.csv", "--max-critiques", 0, "--embedder", "openai:words")
    test = ("eval", "test.csv", "--strategy", "no_llm")
    accuracy = ("--metric", "accuracy", "--fail-under", 0.9)
    failed = mentee(*test, "--metric", "recall:Fraud", "--fail-under", 0.8, *accuracy, code=4)
    assert failed.err.count("Below the threshold") == 1
    assert "recall:Fraud of no_llm is 0.750" in failed.err
    mentee(
        *test, "--metric", "precision:fraud", "--metric", "kappa", "--fail-under", 0.85, "--html", "a.html"
    )
    assert "Each label" in Path("a.html").read_text()
    assert "Did you mean 'fraud'" in mentee(*test, "--metric", "recall:frad", code=2).err
    assert "for each --metric" in mentee(*test, *accuracy, *accuracy, "--metric", "kappa", code=2).err


@pytest.mark.parametrize(("metric", "target"), [("recall", 0.9), ("precision", 0.8)])
def test_a_target_is_fitted_on_the_lessons_and_checked_by_eval(noisy, metric, target):
    assert getattr(no_llm(noisy).per_label["fraud"], metric) < target
    noisy.learn(guide=write_guide(fraud=f"{metric} = {target}"), max_critiques=0)
    (result,) = no_llm(noisy).targets
    assert (result.label, result.metric, result.held) == ("fraud", metric, True)
    noisy.learn(guide=write_guide(fraud=f"{metric} = 0"), max_critiques=0)
    assert not no_llm(noisy).targets


def test_a_costly_label_is_missed_less_at_a_lower_cost(noisy):
    before = noisy.evaluate(TEST, strategies=["no_llm"]).rows["no_llm"]
    noisy.learn(guide=write_guide(fraud="cost = 10"), max_critiques=0)
    cost_before = sum(10 if row.truth == "fraud" else 1 for row in before if not row.is_right) / len(before)
    assert no_llm(noisy).mistake_cost < cost_before


def test_a_tag_can_have_a_target(learner):
    def tagged(examples):
        return [replace(row, label=[row.label]) for row in examples]

    learner.learn(tagged(NOISY), guide=write_guide(fraud="recall = 0.9"), max_critiques=0)
    assert no_llm(learner, tagged(TEST)).per_label["fraud"].recall >= 0.9


def test_a_correction_outranks_a_target(noisy):
    noisy.learn(guide=write_guide(fraud="cost = 100000"), max_critiques=0)
    noisy.correct("stolen scam thief", "bug", critique=False)
    assert noisy.predict("stolen scam thief", strategy="no_llm").label == "bug"


def test_too_few_lessons_for_a_target_get_a_warning(learner, caplog):
    learner.learn(rows(16), guide=write_guide(fraud="recall = 0.95"))
    assert "cannot show yet that 'fraud' reaches its recall" in caplog.text


def test_targets_and_parents_follow_renaming_snapshots_folds_and_export(noisy, open_learner):
    noisy.learn(guide=write_guide(fraud='recall = 0.9\nparent = "money"'), max_critiques=0)
    noisy.snapshot("strict")
    noisy.task.labels.rename("fraud", "crime")
    assert no_llm(noisy, None, holdout=0.2).targets[0].label == "crime"
    copy = open_learner("copy.mentee")
    copy.memory.import_records(json.loads(json.dumps(list(noisy.memory.export()))))
    assert 'parent = "money"' in copy.task.export_guide()
    assert copy.task.info().targets == {"crime": {"recall": 0.9}}
    noisy.learn(guide=write_guide(crime="recall = 0"), max_critiques=0)
    assert no_llm(open_learner(snapshot="strict")).targets[0].held


def test_undoing_a_guide_brings_back_the_earlier_targets_and_parents(noisy):
    noisy.learn(guide=write_guide(fraud="recall = 0.9"), max_critiques=0)
    noisy.learn(guide=write_guide(fraud='recall = 0.5\nparent = "money"'), max_critiques=0)
    noisy.task.undo()
    assert (noisy.task.info().targets, noisy.task.info().parents) == ({"fraud": {"recall": 0.9}}, {})
    assert no_llm(noisy).targets[0].held


def test_a_row_unsure_between_siblings_gets_their_parent(learner):
    money = 'parent = "money"'
    learner.learn(rows(80), guide=write_guide(billing=money, fraud=money), max_critiques=0)

    def answer(text):
        return learner.predict(text, strategy="no_llm", min_confidence=0.9)

    assert (answer("invoice refund charge").label, answer("invoice refund charge").parent) == (
        "billing",
        "money",
    )
    assert answer("invoice refund stolen scam").label == "money"
    assert answer("invoice refund parcel courier").status == "abstained"
    score = no_llm(learner, [Example("stolen scam thief", "billing"), Example("crash login error", "bug")])
    assert (score.accuracy, score.parents.accuracy) == (0.5, 1)
    assert set(score.parents.per_label) == {"money", "bug"}


@pytest.mark.parametrize(
    ("labels", "kind", "cause"),
    [
        ({"a": "recall = 90"}, None, "less than or equal to 1"),
        ({"a": "cost = nan"}, None, "cost"),
        ({"a": 'parent = "b"', "b": 'parent = "c"'}, None, "two levels at most"),
        ({"a": "cost = 2"}, "scale", "takes no cost"),
        ({"a": 'parent = "b"'}, "tags", "has no parents"),
    ],
)
def test_a_guide_that_cannot_be_followed_is_refused(learner, labels, kind, cause):
    with pytest.raises(InputError, match=cause):
        learner.learn(guide=write_guide(**labels), kind=kind)
    assert not learner.task.exists()


def test_a_score_outside_the_range_gets_a_warning(learner, caplog):
    scored = [replace(row, label=score) for row, score in zip(TICKETS, (1, 2, 4, 5), strict=False)]
    learner.learn(scored, kind="scale")
    learner.correct("Fine", 3, critique=False)
    assert "outside" not in caplog.text
    learner.correct("Great", 55, critique=False)
    assert "outside the scale's range, which was 1 to 5" in caplog.text


def test_a_task_without_labels_refuses_to_predict_at_once(learner):
    Path("guide.toml").write_text('instruction = "Route it."')
    learner.learn(guide="guide.toml")
    with pytest.raises(InputError, match="no labels yet"):
        next(learner.predict_many(["a", "b"]))


def test_a_misspelt_key_of_a_guide_is_answered_with_keys_that_work(learner):
    Path("guide.toml").write_text('shema = "{}"')
    with pytest.raises(InputError, match="mask, schema, input_tokens"):
        learner.learn(guide="guide.toml")
