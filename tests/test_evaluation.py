from pathlib import Path

import pytest
from helpers import TICKETS, write_csv
from stand_in import completion, error

from mentee import Example
from mentee.models.errors import Failure
from mentee.util.statistics import paired_gain, wilson_interval

ROWS = [
    Example("refund invoice please", "billing"),
    Example("parcel arrived late", "Shipping"),
    Example("courier lost it", "shipping"),
    Example("the app crashes and shows a blank screen", "billing"),
]


def test_strategies_are_compared_on_the_same_rows(taught):
    result = taught.evaluate(ROWS).to_dict()["strategies"]
    assert list(result) == ["zero_shot", "EP_LABEL", "EP_CRIT", "SEM_CRIT", "EP+SEM_CRIT", "no_llm", "auto"]
    score = result["EP_CRIT"]
    assert (result["zero_shot"]["accuracy"], score["accuracy"], score["n"], score["calls"]) == (
        0.5,
        0.75,
        4,
        4,
    )
    assert score["macro_f1"] == pytest.approx((2 / 3 + 1 + 0) / 3)
    assert score["gains"]["zero_shot"]["mean"] == 0.25
    assert score["confusions"] == [{"truth": "billing", "label": "bug", "times": 1}]


def test_unusable_replies_are_wrong_and_failed_calls_are_missing(hosted, server):
    replies = {
        "refund invoice please": completion("no idea"),
        "parcel arrived late": error(400, "filtered", code="content_filter"),
        "the app crashes and shows a blank screen": completion("", "length"),
    }
    server.decide = lambda request: next(
        (reply for text, reply in replies.items() if f"Input: {text}" in str(request.body)), None
    )
    evaluation = hosted().evaluate(ROWS, strategies=["EP_LABEL"])
    score = evaluation.strategies["EP_LABEL"]
    assert (score.n, score.accuracy, score.unusable, score.cut_off, score.failed) == (3, 1 / 3, 2, 1, 1)
    assert "1 unusable and 1 cut off (counted as wrong); 1 failed (not counted)" in str(evaluation)


def test_rows_that_are_in_memory_and_unknown_labels_are_warned_of(taught, caplog):
    evaluation = taught.evaluate([TICKETS[0], Example("hello", "greeting")], strategies=["EP_LABEL"])
    assert evaluation.rows_in_memory == 1
    assert "1 of 2 test rows are also in memory" in caplog.text
    assert "(greeting)" in caplog.text


def test_evaluating_again_is_free_unless_asked_to_be_fresh(hosted, server):
    learner = hosted()
    first = learner.evaluate(ROWS, strategies=["EP_LABEL"])
    assert learner.evaluate(ROWS, strategies=["EP_LABEL"]) == first
    assert len(server.received) == 4
    learner.evaluate(ROWS, strategies=["EP_LABEL"], fresh=True)
    assert len(server.received) == 8


def test_intervals_have_their_known_values():
    # Worked out from the formulas of Wilson, and of Agresti and Min.
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    pairs = [(True, False)] * 150 + [(False, True)] * 86 + [(True, True)] * 1364
    gain, interval = paired_gain(pairs)
    assert (gain, *interval) == pytest.approx((0.04, 0.0212, 0.0587), abs=1e-4)


def test_the_html_verdict_is_worded_by_the_metric_that_chose_the_best(mentee, server):
    lessons = [Example("awful", 1), Example("poor", 2), Example("good", 4), Example("superb", 5)]
    mentee("learn", write_csv("train.csv", lessons), "--kind=scale", "--model=openai:m", "--max-critiques=0")
    # The lessons lead to near misses. Always answering 1 is exact as often, but agrees less.
    scores = {"poor": 1, "good": 5, "superb": 4}
    rows = [Example(f"{word} acting, I thought", score) for word, score in scores.items()]
    strategies = ["--strategy=zero_shot", "--strategy=EP_LABEL"]
    result = mentee("eval", write_csv("test.csv", rows), *strategies, "--html=report.html", "--json")
    scores = result.rows[0]["strategies"]
    best = max(scores, key=lambda name: scores[name]["kappa"])
    assert best != "zero_shot"
    assert scores[best]["accuracy"] <= scores["zero_shot"]["accuracy"]
    page = Path("report.html").read_text(encoding="utf-8")
    assert f"{best} has the highest kappa: {scores[best]['kappa']:.2f}" in page
    assert "points above" not in page


def test_a_prediction_says_why_it_failed_as_a_value(hosted, server):
    refusal = error(400, "filtered", code="content_filter")
    server.decide = lambda request: refusal if "Input: forbidden" in str(request.body) else None
    answered, refused = hosted().predict_many(["refund", "forbidden"], strategy="EP_LABEL")
    (capped,) = hosted(max_calls=0).predict_many(["parcel"], strategy="EP_LABEL")
    assert (answered.failure, refused.failure) == (None, Failure.REJECTED)
    assert refused.to_dict()["failure"] == "rejected"
    assert (refused.failure.is_about_input, refused.failure.is_cap) == (True, False)
    assert (capped.failure.is_about_input, capped.failure.is_cap) == (False, True)
