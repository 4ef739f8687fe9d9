import json
from pathlib import Path

import pytest
from agent_helpers import QUESTION, step

from mentee.agent.questions import question_of, read_rows
from mentee.agent.scoring import f1, sara_f1


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def test_run_learn_and_score(mentee, hosted_troupe):
    rows = [
        QUESTION | {"_id": f"q{at}", "question": f"Where {at}?", "level": level}
        for at, level in enumerate(["easy", "hard"] * 3)
    ]
    run = ("agent", "run", write_lines("q.jsonl", rows), "--model", "openai:m", "--published")
    mentee(*run, "--output", "plain.jsonl", "--no-advice")
    assert (
        "The advisor: 4 calls"
        in mentee(*run, "--output", "advised.jsonl", "--level", "hard", "--start", 1, "--transcripts").out
    )
    results = read_rows("advised.jsonl")
    assert [(row["_id"], row["resp_answer"], row["seekadvice"], row["steps"]) for row in results] == [
        ("q3", "Harwick", True, 1),
        ("q5", "Harwick", True, 1),
    ]
    assert set(results[0]["transcripts"]) == set(results[0]["usage"]) == {"agent", "advisor"}

    (scores,) = mentee("agent", "score", "advised.jsonl", "plain.jsonl", "--json").rows
    assert (scores["n"], scores["em"], scores["f1"], scores["other"]["f1"]) == (2, 1, 1, 0)
    assert (scores["advice_sought"]["n"], list(scores["other"]["by_level"]), scores["gain"]["n"]) == (
        2,
        ["easy", "hard"],
        2,
    )
    assert "F1 +100.0 [+100.0, +100.0]" in mentee("agent", "score", "advised.jsonl", "plain.jsonl").out

    assert "1 saved" in mentee("agent", "learn", "advised.jsonl", "--model", "openai:m").out
    newest = mentee("agent", "advice", "--json").rows[-1]
    assert "Advice: Mine." in mentee("agent", "advice", "--edit", newest["id"], "--to", "Mine.").out
    assert "Forgot 1 lesson" in mentee("memory", "forget", newest["id"], "--task", "advice").out


def test_questions_may_come_in_a_table(mentee, hosted_troupe):
    Path("docs").mkdir()
    Path("docs/mill.txt").write_text("The paper mill is in Harwick.")
    Path("docs/memo.odt").touch()
    Path("q.csv").write_text("Question;Answer;Owner\nWhere is the mill?;Harwick;sales\n")
    ran = mentee("agent", "run", "q.csv", "--docs", "docs", "--model", "openai:m", "--output", "out.jsonl")
    assert "Leaving out 1 file (.odt)" in ran.err
    assert read_rows("out.jsonl")[0]["Owner"] == "sales"
    assert mentee("agent", "score", "out.jsonl", "--json").rows[0]["em"] == 1


def test_a_table_of_questions_takes_a_level_and_a_context_and_is_no_document(mentee, hosted_troupe):
    Path("docs").mkdir()
    Path("docs/q.txt").write_text("question|level|context\nWhere is the mill?|Easy|The mill is in Harwick.\n")
    run = ("agent", "run", "docs/q.txt", "--model", "openai:m", "--output", "out.jsonl", "--delimiter", "|")
    assert "among the documents" in mentee(*run, "--docs", "docs", code=2).err
    mentee(*run, "--level", "easy")
    assert read_rows("out.jsonl")[0]["citations"][0]["text"] == "The mill is in Harwick."


def test_a_capped_run_keeps_every_row_and_resumes(mentee, hosted_troupe):
    rows = [QUESTION | {"_id": f"q{at}", "question": f"Where {at}?"} for at in range(3)]
    run = (
        "agent",
        "run",
        write_lines("q.jsonl", rows),
        "--model",
        "openai:m",
        "--published",
        "--output",
        "out.jsonl",
    )
    assert "will help" in mentee(*run, "--max-calls", 6, code=3).last_line
    assert ["resp_answer" in row for row in read_rows("out.jsonl")] == [True, False, False]
    assert mentee("agent", "score", "out.jsonl", "--json").rows[0]["failed"] == 2
    mentee(*run)
    assert len(hosted_troupe.received) == 12


def test_ask_shows_its_steps_takes_a_persons_advice_and_cites(mentee, hosted_troupe, troupe):
    Path("docs").mkdir()
    Path("docs/office.md").write_text("The office opens at nine.")
    troupe.says(step("SeekAdvice", "Which?"), step("PredictAnswer", "nine"))
    asked = mentee(
        "agent",
        "ask",
        "When does it open?",
        "--docs",
        "docs",
        "--model",
        "openai:m",
        "--ask-me",
        stdin="Read it again.\n",
    )
    assert asked.out.startswith("nine\n\n[1] office.md (office)\n    The office opens at nine.")
    assert "Action: SeekAdvice[Which?]\n  Advice: Read it again." in asked.err


@pytest.mark.parametrize(
    ("answer", "truth", "official", "saras"),
    [
        ("The Beatles.", "beatles", 1, 0),
        ("yes it is", "yes", 0, 0.5),
        ("New York City", "New York", 0.8, 0.8),
        ("", "x", 0, 0),
    ],
)
def test_f1_follows_hotpotqa_and_saras_variant_does_not(answer, truth, official, saras):
    assert (f1(answer, truth), sara_f1(answer, truth)) == pytest.approx((official, saras))


def test_the_scorer_gives_the_official_figures(mentee, shared_data):
    folder = shared_data / "hotpotqa" / "scoring"
    (scores,) = mentee(
        "agent",
        "score",
        folder / "full-answers.json",
        "--gold",
        folder / "hotpot_dev_v1_simplified.json",
        "--json",
    ).rows
    assert (scores["n"], round(scores["em"], 6), round(scores["f1"], 6)) == (7405, 0.412829, 0.542014)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("official-shape/train_500.json", 500),
        ("hf-shape/rpt_dev.jsonl", 300),
        ("converted/bolaa_easy.jsonl", 100),
    ],
)
def test_every_shape_of_hotpotqa_is_read(shared_data, name, count):
    questions = [question_of(row) for row in read_rows(shared_data / "hotpotqa" / name)]
    assert len({question.id for question in questions}) == count
    assert all(len(question.paragraphs) >= 2 and question.paragraphs[0].text for question in questions)


@pytest.mark.parametrize(
    ("row", "command", "complaint"),
    [
        ({"text": "a"}, "learn", 'needs a "question"'),
        ({"question": "a", "context": [1]}, "learn", '"context" must be'),
        (QUESTION, "score", "resp_answer"),
        (QUESTION, "import", "not from SARA"),
    ],
)
def test_a_wrong_file_exits_2(mentee, row, command, complaint):
    assert complaint in mentee("agent", command, write_lines("q.jsonl", [row]), code=2).err
    assert not Path("memory.mentee").exists()
