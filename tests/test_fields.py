"""Inputs with named fields: how names are matched, and what the model and the embedder may read."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import embed_words, text_of

from mentee import Example, InputError, read_examples
from mentee.models.errors import Failure

SECRET = "078-05-1120"
NEWS = "title,main text,ssn,label\nShares fall,Markets,1,business\nComet seen,Telescopes,2,science\n"


@pytest.fixture
def embedded():
    return []


@pytest.fixture
def news(open_learner, embedded):
    def embedder(texts):
        embedded.extend(texts)
        return embed_words(texts)

    Path("guide.toml").write_text('prompted = ["title", "main text"]\nembedded = ["title"]')
    Path("news.csv").write_text(NEWS)
    learner = open_learner(embedder=embedder)
    learner.learn(read_examples("news.csv", input=["title", "main text", "ssn"]), guide="guide.toml")
    return learner


def all_sent(model, embedded):
    return "\n".join([*map(text_of, model.prompts), *embedded])


@pytest.mark.parametrize("names", [("Title", "Main Text"), (" TITLE ", "main_text"), ("title", "Main-text")])
def test_names_match_whatever_their_case_and_spacing(news, names):
    given = dict(zip(names, ("Comet returns", "Telescopes ready"), strict=True))
    exact = news.predict({"title": "Comet returns", "main text": "Telescopes ready"}, strategy="EP_CRIT")
    answer = news.predict(given, strategy="EP_CRIT")
    assert (answer.label, answer.prompt, answer.input) == ("science", exact.prompt, given)


def test_other_spellings_of_the_names_make_no_second_lesson(news):
    news.correct({"Title": "Comet seen", "Main_Text": "Telescopes", "SSN": "2"}, "business")
    assert [lesson.label for lesson in news.task.lessons()] == ["business", "business"]


def test_an_input_with_none_of_the_fields_is_refused(news):
    with pytest.raises(InputError, match="title"):
        news.predict({"headline": "Comet", "story": "seen"})


def test_among_many_inputs_wrong_fields_fail_only_their_row(news):
    answers = list(news.predict_many([{"Title": "Comet"}, {"headline": "a", "story": "b"}, "Shares fall"]))
    assert [answer.status for answer in answers] == ["answered", "failed", "answered"]
    assert [answer.failure for answer in answers] == [None, Failure.REJECTED, None]
    assert not answers[1].can_retry


@pytest.mark.parametrize("name", ["ssn", "passport"])
@pytest.mark.parametrize(
    "use",
    [
        lambda learner, fields: learner.predict(fields, strategy="EP_CRIT"),
        lambda learner, fields: learner.predict(Example(fields, id=1), options=["a", "b"]),
        lambda learner, fields: learner.learn([Example(fields, "science")]),
        lambda learner, fields: learner.correct(fields, "science"),
        lambda learner, fields: learner.evaluate([Example(fields, "science")]),
        lambda learner, fields: learner.suggest([fields]),
        lambda learner, fields: list(learner.predict_many(pd.DataFrame([fields]))),
    ],
    ids=["predict", "options", "learn", "correct", "evaluate", "suggest", "frame"],
)
def test_a_lone_field_that_is_held_back_is_refused(news, model, embedded, use, name):
    with pytest.raises(InputError):
        use(news, {name: SECRET})
    assert SECRET not in all_sent(model, embedded)


def test_a_lone_field_that_is_held_back_fails_its_row(news, model, embedded):
    (answer,) = news.predict_many([{"ssn": SECRET}], strategy="EP_CRIT")
    assert answer.failure is Failure.REJECTED
    assert SECRET not in all_sent(model, embedded)


def test_a_lone_field_that_is_only_prompted_is_not_embedded(news, embedded):
    answer = news.predict({"main text": "quokka"}, strategy="EP_CRIT")
    assert "quokka" in text_of(answer.prompt)
    assert "quokka" not in "".join(embedded)


@pytest.mark.parametrize("part", [slice(2), slice(None, None, -1)])
def test_a_slice_of_a_files_examples_keeps_the_columns(open_learner, part):
    Path("news.csv").write_text(NEWS.replace("label", "desk"))
    learner = open_learner()
    learner.learn(read_examples("news.csv", input=["title", "main text"], label="desk")[part])
    settings = learner.task.info().settings
    assert (settings.input_columns, settings.label_column) == (("title", "main text"), "desk")
