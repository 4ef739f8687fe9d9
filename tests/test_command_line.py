import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TICKETS, numbered, write_csv
from stand_in import error

from mentee import Example


@pytest.fixture
def learned(mentee, server):
    return mentee(
        "learn", write_csv("train.csv", TICKETS), "--model", "openai:m", "--instruction", "Route it."
    )


def read_csv(path, **options):
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream, **options))


def test_the_main_job_keeps_to_its_contract(learned, mentee):
    assert "Lessons: 6 new." in learned.out
    assert "input from 'text'; label from 'label'" in learned.err
    assert learned.last_line.startswith("Spent: 31 calls")

    Path("new.jsonl").write_text('{"id": "a", "text": "parcel missing"}\n{"text": "refund me"}\n')
    predicted = mentee("predict", "new.jsonl", "--json")
    assert "Model: openai:m at 127.0.0.1" in predicted.err
    first, second = predicted.rows
    assert list(first)[:7] == ["id", "input", "status", "label", "confidence", "lessons", "error"]
    assert [(row["id"], row["label"], row["error"]) for row in (first, second)] == [
        ("a", "shipping", None),
        (2, "billing", None),
    ]

    evaluated = mentee(
        "eval",
        "train.csv",
        "--strategy",
        "zero_shot",
        "--strategy",
        "ep_crit",
        "--json",
        "--output",
        "rows.jsonl",
    )
    scores = evaluated.rows[0]["strategies"]
    assert {name: (score["accuracy"], score["n"], score["calls"]) for name, score in scores.items()} == {
        "zero_shot": (1 / 3, 6, 6),
        "EP_CRIT": (5 / 6, 6, 6),  # Each row is answered without its own lesson.
        "no_llm": (1, 6, 0),
    }
    assert "also in memory" in evaluated.err
    assert len(Path("rows.jsonl").read_text().splitlines()) == 18

    lessons = [row for row in mentee("memory", "export").rows if row["kind"] == "lesson"]
    assert [(row["input"], row["label"]) for row in lessons] == [(one.input, one.label) for one in TICKETS]
    assert list(lessons[0]["critique"]) == ["correct_answer", "local_reason", "global_reason"]
    assert set(first["lessons"]) < {row["id"] for row in lessons}
    assert "6 (6 with a critique" in mentee("memory", "show").out


def test_output_keeps_the_users_columns_and_writes_no_formula(learned, mentee):
    Path("new.csv").write_text(
        "text;status;sum\n=HYPERLINK(1) parcel;@open;-5\n+refund;-1+1;3\n", "utf-8-sig"
    )
    assert mentee("predict", "new.csv", "--strategy", "EP_CRIT", "--output", "out.csv").out == ""
    added = {"confidence": "", "mentee_status": "answered", "error": "", "notice": "", "decided_by": "model"}
    added["revision"] = str(mentee("predict", "--text", "parcel", "--json").rows[0]["revision"])
    assert read_csv("out.csv", delimiter=";") == [
        {"text": "'=HYPERLINK(1) parcel", "status": "@open", "sum": "-5", "prediction": "shipping"} | added,
        {"text": "+refund", "status": "'-1+1", "sum": "3", "prediction": "billing"} | added,
    ]
    mentee("predict", "new.csv", "--output", "out.json", "--limit", 1)
    assert [row["text"] for row in json.loads(Path("out.json").read_text())] == ["=HYPERLINK(1) parcel"]


def test_explain_shows_the_exact_prompt(learned, mentee, server):
    shown = mentee("predict", "--text", "parcel", "--strategy", "EP+SEM_CRIT", "--explain").out
    assert shown.startswith("shipping\n")
    assert "Why:          It says My parcel never arrived." in shown
    assert all(message["content"] in shown for message in server.received[-1].messages)


def test_a_partial_run_exits_3_and_its_last_line_says_whether_to_run_again(learned, mentee, server):
    capped = mentee("predict", "train.csv", "--strategy", "EP_CRIT", "--max-calls", 2, "--json", code=3)
    assert [row["status"] for row in capped.rows].count("answered") == 2
    assert "Running again will help" in capped.last_line
    server.decide = lambda request: error(400, "filtered") if "Login" in request.question else None
    refused = mentee("predict", "train.csv", "--strategy", "EP_CRIT", code=3)
    assert "Spent: 4 calls" in refused.err
    assert "will not help" in refused.last_line
    assert (
        "will help" in mentee("learn", write_csv("more.csv", numbered(9)), "--max-calls", 4, code=3).last_line
    )


def test_a_dry_run_calls_and_creates_nothing(mentee, server):
    estimate = mentee(
        "learn",
        write_csv("t.csv", TICKETS),
        "--model",
        "gpt-4o-mini",
        "--dry-run",
        "--json",
        "--max-calls",
        6,
    )
    assert (estimate.rows[0]["estimate"]["calls"], server.received, Path("memory.mentee").exists()) == (
        31,
        [],
        False,
    )
    assert estimate.rows[0]["estimate"]["cost"] > 0
    assert "covers about 19%" in estimate.err


def test_a_price_can_be_seen_without_a_key(mentee):
    command = ("learn", write_csv("t.csv", TICKETS), "--model", "gpt-4o-mini", "--dry-run", "--json")
    assert mentee(*command).rows[0]["estimate"]["cost"] > 0


def test_a_limit_on_sorted_rows_takes_every_label(mentee):
    mentee(
        "learn",
        write_csv("t.csv", sorted(numbered(90), key=lambda one: one.label)),
        "--limit",
        6,
        "--max-critiques",
        0,
    )
    assert [label["lessons"] for label in mentee("memory", "labels", "--json").rows] == [2, 2, 2]


def test_a_task_remembers_its_columns(mentee, server):
    Path("a.csv").write_text("Betreff,Inhalt,Team,Kunde\nHi,parcel late,shipping,1\nHo,refund,billing,2\n")
    mentee("learn", "a.csv", "--input", "Betreff", "--input", 2, "--label", "team", "--model", "openai:m")
    (row,) = mentee("predict", "-", "--json", stdin="inhalt,Kunde,betreff\nrefund,3,Hu\n").rows
    assert (row["input"], row["label"]) == ({"Betreff": "Hu", "Inhalt": "refund"}, "billing")
    mentee("correct", "--text", "Hi", "--text", "parcel late", "--to", "billing")
    assert "1 kept a newer or corrected label" in mentee("learn", "a.csv").out


def test_other_scripts_survive_a_non_utf8_locale(mentee, server):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    Path("t.csv").write_text("文本,label\n我的包裹还没有到 📦,物流\n", "utf-8")
    mentee("learn", "t.csv", "--input", "文本", "--model", "openai:m", "--embedder", "local:minilm", env=env)
    assert (
        mentee("predict", "--text", "包裹 📦", "--json", "--output", "out.csv", env=env).rows[0]["input"]
        == "包裹 📦"
    )
    assert read_csv("out.csv")[0]["prediction"] == "物流"
    assert "我的包裹还没有到 📦" in mentee("memory", "search", "包裹", "--exact", env=env).out


def test_a_memory_can_be_corrected_edited_copied_and_forgotten(learned, mentee):
    (lesson,) = mentee(
        "correct", "--text", "voucher \x1b[2J", "--to", "gifts", "--note", "Own desk", "--json"
    ).rows
    assert "\x1b" not in mentee("memory", "list", "--label", "gifts").out
    mentee("correct", "--lesson", lesson["id"], "--to", "billing", "--author", "support", "--no-critique")
    assert "billing  (correction; support)" in mentee("memory", "show", lesson["id"]).out
    assert "1. Check twice. [pinned]" in mentee("memory", "guidance", "--edit", 1, "--to", "Check twice.").out
    assert "+ Check twice." in mentee("memory", "guidance", "--compare", 1).out
    assert len(mentee("memory", "guidance", "--sources", 1, "--json").rows) == 6
    assert "fault (formerly bug)" in mentee("memory", "labels", "--rename", "bug", "fault").out
    assert "Check twice." in mentee("memory", "prompt").out

    forgot = mentee("memory", "forget", "--where", "customer=ash").out
    assert "Forgot 2 lessons and 5 rules" in forgot
    assert "- Check twice." in forgot
    assert "Remember Please refund" in mentee("memory", "distil").out
    mentee("memory", "backup", "copy.mentee")
    mentee("memory", "export", "--output", "export.jsonl")
    assert (
        mentee("memory", "import", "export.jsonl", "--memory", "copy.mentee", "--task", "twin").out
        == "Lessons: 5 new.\n"
    )
    assert (
        "5 lessons with openai:e"
        in mentee(
            "memory", "reembed", "--memory", "copy.mentee", "--task", "twin", "--embedder", "openai:e"
        ).out
    )
    mentee("memory", "forget", "--all", "--task", "default", "--memory", "copy.mentee")
    assert "twin: 5 lessons" in mentee("memory", "show", "--memory", "copy.mentee").out
    assert "is sound" in mentee("memory", "check", "--memory", "copy.mentee").out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("predict --text hi", "no memory at"),
        ("memory export", "no memory at"),
        ("learn missing.csv", "Cannot read missing.csv"),
        ("learn t.csv --label nope", "Its columns are: 1 'text'"),
        ("learn t.csv --model gpt-6-luna", "OPENAI_API_KEY"),
        ("learn t.csv --max-cost nan", "--max-cost"),
        ("predict --text hi --strategy best", "Choose from: zero_shot"),
        ("predict", "either a FILE"),
        ("predict t.csv --output t.csv", "would overwrite"),
        ("memory forget --all", "--all --task NAME"),
    ],
)
def test_bad_usage_exits_2_and_changes_nothing(mentee, arguments, complaint):
    write_csv("t.csv", TICKETS)
    assert complaint in mentee(*arguments.split(), code=2).err
    assert not Path("memory.mentee").exists()


def test_a_fault_in_the_last_row_is_found_before_the_first_call(learned, mentee, server):
    server.received.clear()
    Path("new.jsonl").write_text('{"text": "fine"}\n' * 500 + "{oops")
    assert "line 501" in mentee("predict", "new.jsonl", code=2).err
    assert server.received == []


def test_the_demo_runs_on_any_model_and_leaves_nothing_behind(mentee, server):
    shown = mentee("demo", "--model", "openai:m").out
    assert all(
        part in shown
        for part in ("model-written", "of 20 right", "In general:", "auto", "before the correction:")
    )
    assert [path.name for path in Path().iterdir()] == ["cache"]


def test_help_loads_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mentee", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in run.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "sqlalchemy", "aiohttp", "pydantic", "jinja2", "rich", "asyncio"}


def test_other_input_columns_are_refused_for_a_task_that_has_lessons(learned, mentee):
    for flags in (["--input", "customer"], ["--input", "text", "--input", "customer"]):
        assert "takes its input from text" in mentee("learn", "train.csv", *flags, code=2).err


def test_a_run_that_answers_nothing_leaves_an_earlier_output_alone(learned, mentee):
    Path("out.csv").write_text("earlier")
    mentee("predict", "train.csv", "--output", "out.csv", "--strategy", "EP_CRIT", "--max-calls", 0, code=3)
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("kind", "metrics"),
    [
        ("labels", "accuracy, macro_f1, kappa, tpr, tnr"),
        ("scale", "accuracy, macro_f1, kappa, spearman"),
        ("tags", "accuracy, micro_f1, macro_f1"),
    ],
)
def test_the_metrics_for_a_threshold_depend_on_the_kind(mentee, open_learner, kind, metrics):
    open_learner().learn([Example("poor", "1"), Example("good", "5")], kind=kind)
    assert mentee("eval", "--folds=2", "--metric=mae", code=2).last_line.endswith(f"from: {metrics}.")


def test_help_shows_a_few_main_flags_first_and_the_rest_in_groups(mentee):
    main, _, rest = mentee("learn", "--help").out.partition("Options:")[2].partition("\n\n")
    flags = {line.split()[0] for line in main.splitlines() if line.startswith("  --")}
    assert flags == {"--input", "--label", "--instruction", "--model", "--dry-run", "--json", "--help"}
    assert "--sheet" in rest.partition("Reading the file:")[2].partition("\n\n")[0]
