"""DataFrames in, short results out, and several raters."""

import pandas as pd
import pytest
from topics import rows

from mentee import Example, InputError, progress

FIELDS = ["question", "answer"]


@pytest.fixture
def verdicts():
    examples = rows(20, ("billing", "bug"))
    return pd.DataFrame(
        {
            "question": [f"Question {number}" for number in range(20)],
            "answer": [row.input for row in examples],
            "human": ["pass" if row.label == "billing" else "fail" for row in examples],
        }
    )


def test_an_answer_to_judge_is_not_taken_for_the_label(learner, verdicts):
    with pytest.raises(InputError, match="may be 'human'"):
        learner.learn(verdicts)
    assert not learner.task.exists()


def test_columns_are_named_once_and_then_remembered(learner, verdicts, caplog):
    learner.learn(verdicts.assign(why="Plain"), input=FIELDS, label="human", note="why")
    lesson = learner.task.lessons()[0]
    assert (list(lesson.input), lesson.label, lesson.note) == (FIELDS, "pass", "Plain")
    assert list(learner.predict_frame(verdicts, strategy="no_llm").prediction) == list(verdicts.human)
    assert "Reading" not in caplog.text
    other = verdicts.set_axis(["q", "a", "gold"], axis=1)
    evaluation = learner.evaluate(other, input=["q", "a"], label="gold", strategies=["no_llm"])
    assert evaluation.rows_in_memory == 20
    assert len(learner.predict_frame(other, input=["q", "a"], label="gold", strategy="no_llm")) == 20


def test_guessed_columns_are_announced_where_a_notebook_shows_it(learner, verdicts, caplog):
    learner.learn(verdicts.rename(columns={"human": "category", "answer": "reply"}))
    assert "input from 'question'; label from 'category'. Not shown to the model: reply" in caplog.text


def test_columns_are_refused_for_anything_but_a_frame(learner):
    with pytest.raises(InputError, match="DataFrame's columns"):
        learner.learn([Example("a", "b")], label="human")


def test_results_are_short_and_become_frames(learner):
    examples = [Example(row.input, f"<{row.label}>") for row in rows(40)]
    report = learner.learn(examples[:20])
    evaluation = learner.evaluate(examples[20:])
    assert max(len(repr(result)) for result in (report, evaluation, evaluation.strategies["auto"])) < 400
    assert "&lt;fraud&gt;" in evaluation._repr_html_()
    assert list(evaluation.to_frame().strategy) == list(evaluation.strategies)
    assert len(evaluation.to_frame("rows")) == 20 * len(evaluation.strategies)
    assert evaluation.to_frame("labels").query("strategy == 'auto'").n.sum() == 20
    assert report.to_frame().added[0] == 20


def test_the_majority_of_raters_stands(learner):
    ratings = [Example("a", verdict) for verdict in ("pass", "pass", "fail")]
    report = learner.learn([*ratings, *3 * [Example("b", "fail")]])
    assert [lesson.label for lesson in learner.task.lessons()] == ["pass", "fail"]
    assert report.raters == pytest.approx({"agreement": 2 / 3, "kappa": 0.25})
    assert {given.label for given in learner.task.history(ratings[0].lesson_id)} == {"pass", "fail"}


def test_a_column_for_each_rater_gives_one_truth_a_row(learner, verdicts):
    rated = verdicts.assign(second=verdicts.human, third="fail")
    raters = ["human", "second", "third"]
    learner.learn(rated, input=FIELDS, label=raters)
    evaluation = learner.evaluate(rated, label=raters, strategies=["no_llm"])
    assert [row.truth for row in evaluation.rows["no_llm"]] == list(verdicts.human)
    assert evaluation.raters["agreement"] == pytest.approx(2 / 3)


def test_one_disputed_input_leaves_the_other_test_rows_as_they_are(learner):
    examples = rows(20)
    learner.learn(examples)
    test = [*examples, examples[1], Example(examples[0].input, "bug")]
    assert learner.evaluate(test, strategies=["no_llm"]).strategies["no_llm"].n == 21


def test_columns_that_may_be_tags_are_not_taken_for_raters(learner):
    frame = pd.DataFrame({"text": ["a", "b"], "funny": [1, 0], "sad": [1, 1]})
    with pytest.raises(InputError, match="either tags or raters"):
        learner.learn(frame, label=["funny", "sad"])


def test_time_left_leaves_out_the_wait_for_the_first_row(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.Progress().track("Predicting", 200) as advance:
        for row in range(61):
            now[0] = 16 + row / 4
            advance(1)
    assert capsys.readouterr().err.splitlines() == ["Predicting: 0%", "Predicting: 30%, 0:00:35 left"]
