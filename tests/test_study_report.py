import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from browsing import chromium
from helpers import TICKETS, write_csv
from hypothesis import given
from hypothesis import strategies as st
from study_helpers import STAND_IN, write_datasets

from mentee import Example
from mentee.reports import charts
from mentee.study.report import analysis, figures
from mentee.study.results import Cell, Tally
from mentee.study.run_folder import SHIPPED

HOSTILE = "=<script>alert(1)</script> $a_{1$ & 日本語|x"


@pytest.mark.parametrize(
    ("strategy", "baseline", "mean", "record", "p"),
    [
        ("EP_CRIT", "zero_shot", 7.56, (33, 9, 0), 0.000272),
        ("SEM_CRIT", "zero_shot", 3.67, (28, 13, 1), 0.0275),
        ("EP+SEM_CRIT", "zero_shot", 8.10, (38, 4, 0), 5.65e-08),
        ("EP_CRIT", "EP_LABEL", 4.10, (32, 10, 0), 0.000941),
        ("SEM_CRIT", "EP_LABEL", 0.21, (18, 22, 2), 0.636),
        ("EP+SEM_CRIT", "EP_LABEL", 4.64, (32, 9, 1), 0.000431),
    ],
)
def test_the_papers_cells_give_its_gains(strategy, baseline, mean, record, p):
    gain = analysis.pooled(figures.of_paper(), strategy, baseline)
    assert (round(gain.mean, 2), (gain.wins, gain.losses, gain.ties), float(f"{gain.p:.3g}")) == (
        mean,
        record,
        p,
    )


def test_the_papers_cells_give_its_interval_savings_correlations_and_break_even():
    paper = figures.of_paper()
    assert analysis.pooled(paper, "EP+SEM_CRIT", "EP_LABEL").interval == pytest.approx(
        (2.69, 6.59), abs=0.005
    )
    saved = analysis.token_reductions(paper, analysis.CRITIQUE_STRATEGIES)
    assert (round(sum(saved) / len(saved), 2), round(max(saved), 1)) == (31.95, 85.4)
    assert [round(analysis.spearman(paper, name), 3) for name in analysis.BASELINES] == [0.393, 0.078]
    even = analysis.break_even(
        paper, ("gpt-oss-20b", "ranking"), "SEM_CRIT", "learning_tokens", "output_tokens"
    )
    assert even == pytest.approx(493, abs=1)


def assert_is_safe_and_self_contained(page, charts):
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<svg") >= charts
    assert not re.search(r'src=|href="[^#]|url\([^#]|@import', page)


def test_names_stay_text_in_every_format(server, mentee):
    write_datasets()
    mentee(
        "study", "run", "--dataset", "tickets", "--embedder", "openai:words", "--model", f"openai:{HOSTILE}"
    )
    (result,) = Path("study/runs/run/results").rglob("*.json")
    result.write_text(json.dumps(json.loads(result.read_text(encoding="utf-8")) | {"model": HOSTILE}))
    for name in ("report.md", "report.tex", "report.csv", "report.html"):
        mentee("study", "report", "run", "--output", name)
    text = {path.suffix: path.read_text(encoding="utf-8") for path in Path().glob("report.*")}
    assert r"| =\<script\>alert(1)\</script\> \$a\_{1\$ & 日本語\|x | tickets |" in text[".md"]
    assert r"\$a\_\{1\$ \& 日本語\textbar{}x & tickets" in text[".tex"]
    assert next(csv.DictReader(io.StringIO(text[".csv"])))["row"] == f"'{HOSTILE} / tickets"
    assert_is_safe_and_self_contained(text[".html"], charts=7)


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=6), st.sampled_from([1e-6, 1, 1e3]))
def test_a_charts_points_lie_where_its_axis_says(counts, unit):
    values = [count * unit for count in counts]
    drawing = ElementTree.fromstring(
        charts.intervals("", "", {f"row {at}": (value, None) for at, value in enumerate(values)}, False)
    )
    ticks = [
        (float(text.text.replace(",", "")), float(text.get("x")))
        for text in drawing.findall("text[@text-anchor='middle']")
        if text.text
    ]
    (first, left), *_, (last, right) = ticks
    assert len(ticks) <= 9
    assert [float(dot.get("cx")) for dot in drawing.findall("circle")] == pytest.approx(
        [left + (value - first) / (last - first) * (right - left) for value in values], abs=1
    )


def test_eval_writes_a_page_with_confusions_and_mistakes(server, mentee):
    write_csv("train.csv", TICKETS)
    write_csv(
        "test.csv",
        [Example(f"I was charged twice {HOSTILE}", "bug"), Example("My parcel never came", "shipping")],
    )
    mentee("learn", "train.csv", *STAND_IN)
    calls = len(server.received)
    mentee("eval", "test.csv", "--html", "nowhere/page.html", code=2)
    assert len(server.received) == calls
    mentee("eval", "test.csv", *STAND_IN, "--html", "page.html", "--suggestibility", "--strategy", "EP_CRIT")
    page = Path("page.html").read_text(encoding="utf-8")
    assert_is_safe_and_self_contained(page, charts=2)
    assert re.search(r"<td>I was charged twice [^<]*</td><td>bug</td><td>billing</td>", page)
    assert {"confusions", "suggestibility"} <= set(re.findall(r'<section id="(\w+)"', page))


def test_the_shipped_run_fills_every_section(mentee):
    done = mentee("study", "report", "--json", "--paper", "--html", "report.html")
    sections = json.loads(done.out)["sections"]
    assert (len(sections), all(section["tables"] for section in sections.values())) == (10, True)
    assert "not a replication" in done.out
    rows = sections["accuracy"]["tables"][0]["rows"]
    datasets = [row["dataset"] for row in rows if row["model"].startswith("local:")]
    assert datasets == ["ranking", "nfcorpus", "pubmed", "steam", "book", "anime", "movie"]
    assert {row["cells"] for row in sections["aggregate"]["tables"][0]["rows"]} == {len(datasets)}
    assert "Training and test questions: anime 50/50 over 2 users;" in done.out
    assert len(sections["per_user"]["tables"]) == 4


def test_no_word_of_a_shipped_chart_is_cut_off(mentee):
    mentee("study", "report", "--html", "report.html")
    outside = """texts => texts.filter(text => {
        const [box, chart] = [text, text.ownerSVGElement].map(one => one.getBoundingClientRect());
        return box.left < chart.left || box.right > chart.right;
    }).map(text => text.textContent)"""
    with chromium() as browser:
        page = browser.new_page()
        page.goto(Path("report.html").resolve().as_uri())
        assert "EP+SEM_CRIT" in page.locator("svg text").all_text_contents()
        assert page.locator("svg text").evaluate_all(outside) == []


def test_models_that_were_asked_different_questions_are_named(mentee):
    done = mentee(
        "study", "report", str(SHIPPED / "main"), str(SHIPPED / "ablations"), "--section", "accuracy"
    )
    assert "Training and test questions of local:smollm2-360m: trec 24/24." in " ".join(done.out.split())


def test_a_damaged_run_or_an_unknown_section_is_named(mentee):
    Path("old").mkdir()
    Path("old/run.json").write_text("{}")
    assert "run.json" in mentee("study", "report", "old", code=2).err
    assert "per_user" in mentee("study", "report", "--section", "users", code=2).err


def test_a_column_that_lacks_some_users_or_many_rows_is_missing():
    def cell(user, **outcomes):
        answers = {name: Tally(outcomes=letters) for name, letters in outcomes.items()}
        return Cell(
            model="m", dataset="steam", split=f"steam_sample_{user}", train=2, test=2, answers=answers
        )

    cells = [cell(1, zero_shot="rw", no_llm="rr", EP_CRIT="rf"), cell(2, zero_shot="rr", EP_CRIT="rr")]
    assert figures.of_cells(cells).values["accuracy"] == {("m", "steam"): {"zero_shot": 75}}
