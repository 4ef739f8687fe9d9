"""Arguments in Python: NumPy's numbers are accepted, and messages name arguments and never flags."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TICKETS, embed_words, numbered
from sklearn.model_selection import GridSearchCV

from mentee import Example, InputError, MenteeClassifier, read_examples

COMMAND_LINE = re.compile(r"(?<![\w-])--[a-z]|\bmentee (?:learn|predict|eval|memory|agent)\b|\bflags?\b")


def test_a_grid_search_takes_numpy_integers(model):
    examples = numbered(12)
    estimator = MenteeClassifier(model=model, embedder=embed_words, strategy="EP_LABEL")
    search = GridSearchCV(estimator, {"k": np.arange(1, 3)}, cv=2, error_score="raise")
    search.fit([example.input for example in examples], [example.label for example in examples])
    assert search.best_score_ == 1


def test_a_learner_takes_numpy_numbers(open_learner):
    learner = open_learner(concurrency=np.int32(2), max_calls=np.int64(500))
    assert not learner.learn(TICKETS, max_critiques=np.int64(2), trials=np.int8(2)).problems
    answer = learner.predict("refund", strategy="EP_CRIT", k=np.int64(2))
    assert len(answer.lessons) == 2
    assert learner.predict("refund", min_confidence=np.float32(1)).status == "abstained"
    assert len(learner.search("refund", limit=np.int64(1))) == 1
    assert len(learner.suggest(["refund it", "lost it"], limit=np.int64(1))) == 1
    for parts in ({"folds": np.int64(2)}, {"holdout": np.float32(0.5)}):
        assert learner.evaluate(strategies=["no_llm"], seed=np.int64(1), **parts).strategies["no_llm"].n


def test_a_cost_cap_may_be_a_numpy_float(hosted):
    learner = hosted(model="gpt-4o-mini", max_cost=np.float32(1))
    assert learner.predict("refund", strategy="no_llm").label


@pytest.mark.parametrize(
    ("content", "arguments", "named"),
    [
        ("one,two,three\na,b,c\n", {}, "input="),
        ("text,label\na,b\n", {"label": "team"}, "label="),
        ("text,label\na,b\n", {"input": "text", "label": "text"}, "arguments"),
        ("text,label\na,b\n", {"sheet": "May"}, "sheet="),
        ("text,label\nfine,a\nhello, there,b\n", {}, "delimiter="),
        ("Where is my parcel?\nAnd my refund?\n", {}, "header=False"),
    ],
)
def test_an_error_in_reading_names_an_argument(content, arguments, named):
    Path("data.csv").write_text(content)
    with pytest.raises(InputError, match=named) as raised:
        read_examples("data.csv", **arguments)
    assert not COMMAND_LINE.search(str(raised.value))


def test_the_command_line_still_names_its_flags(mentee):
    Path("data.csv").write_text("one,two,three\na,b,c\n")
    message = mentee("learn", "data.csv", code=2).last_line
    assert "Choose with --input NAME (or its position)." in message
    assert "If the first row is an example, add --no-header." in message


MISTAKES = {
    "frame": lambda learner: learner.learn(pd.DataFrame({"a": ["x"], "b": ["y"], "c": ["z"]})),
    "no labels": lambda learner: learner.learn([Example("unlabelled")]),
    "tags": lambda learner: learner.learn([Example("one", "a|b")]),
    "other kind": lambda learner: learner.learn(TICKETS, kind="tags"),
    "unordered scale": lambda learner: learner.learn(TICKETS, kind="scale"),
    "options": lambda learner: learner.learn([Example("Which?", "a", ["a", "b"])]),
    "no confidence": lambda learner: learner.predict("refund", strategy="EP_CRIT", min_confidence=0.5),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_of_a_learner_names_no_flag(open_learner, mistake):
    learner = open_learner()
    learner.learn(TICKETS)
    with pytest.raises(InputError) as raised:
        MISTAKES[mistake](learner)
    assert not COMMAND_LINE.search(str(raised.value))


def test_the_notices_of_a_learner_name_no_flag(open_learner, caplog):
    caplog.set_level(logging.INFO, "mentee")
    learner = open_learner()
    learner.learn(TICKETS, max_critiques=2, distil=False, trials=0)
    learner.predict("refund", strategy="SEM_CRIT")
    learner.predict("refund")
    assert caplog.messages
    assert [message for message in caplog.messages if COMMAND_LINE.search(message)] == []
