"""Our strategies in a study, and trees of exports. The foreign tree is model-written."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import typer.main
from helpers import kind_of, numbered, text_of
from study_helpers import STAND_IN, write_datasets

from mentee import InputError
from mentee.cli import build
from mentee.models.local import DEFAULT_MODEL
from mentee.models.registry import Resolver
from mentee.reports.formats import FORMATS
from mentee.study.data.split import Split
from mentee.study.report.assembly import assemble

MAIN = ("study", "run", "--experiment", "main")
CRIT = "_fewshot_k5_rag_reflections"


def report(run, format="json"):
    """What `study report RUN` prints, without the start of a process."""
    return FORMATS[format](assemble([str(run)], Path("study"), (), paper=False))


def sections_of(run):
    return json.loads(report(run))["sections"]


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def test_our_strategies_are_marked_and_stand_beside_the_papers_figures(server, mentee):
    split = Split("steam_sample_1", "steam", None, numbered(6), numbered(2, start=6))
    split.write(Path("study/data/steam_sample_1"), {})
    run = (*MAIN, "--dataset", "steam_sample_1", *STAND_IN, "--strategy", "probe", "--strategy", "no_llm")
    ran = mentee(*run, "--model", "local:smollm2-135m")
    assert "Leaving out the probe for openai:stand-in" in ran.err
    sections = sections_of("run")
    embedded, hosted = sections["accuracy"]["tables"][-1]["rows"]
    assert (hosted["no_llm"], hosted["probe"], embedded["probe"] is None) == (100, None, False)
    assert (round(hosted["paper's best"]), hosted["its strategy"]) == (67, "EP+SEM_CRIT")
    assert sections["tokens"]["tables"][1]["rows"][0]["probe"] > 0
    assert all("probe (ours)" in report("run", name) for name in ("terminal", "markdown", "latex", "html"))
    assert all("The splits differ" in report("run", name) for name in FORMATS)


def test_local_is_one_model_in_every_stage(server, monkeypatch):
    resolve = Resolver.model

    def hosted(self, spec, **how):
        return resolve(self, "openai:local" if spec == DEFAULT_MODEL else "openai:another", **how)

    monkeypatch.setattr(Resolver, "model", hosted)
    write_datasets()
    arguments = [*MAIN, "--dataset", "tickets", "--embedder", "openai:words", "--strategy", "SEM_CRIT"]
    typer.main.get_command(build()).main(arguments, standalone_mode=False)
    assert {request.body["model"] for request in server.received} == {"local"}


def test_a_runs_exports_give_its_report_and_its_critiques(server, mentee):
    write_datasets()
    run = (*MAIN, "--dataset", "tickets", "--dataset", "films", *STAND_IN, "--strategy", "EP_CRIT")
    mentee(*run, "--strategy", "zero_shot", "--strategy", "auto")
    shutil.copytree("study/runs/run/exports", "tree")
    (folder,) = Path("tree").glob("*/tickets")
    row = read_csv(folder / "test.csv")[0]
    assert list(row)[4:8] == [f"{name}{CRIT}" for name in ("prediction", "status", "reply", "output_tokens")]
    assert (row[f"responses{CRIT}"], row["responses_auto"]) == (row["label"], row["label"])
    assert json.loads(row["usage"])["completion_tokens"] == int(row["output_tokens"]) > 0
    stats = json.loads((folder / "time_stats.json").read_text())
    assert stats["answering_seconds"].keys() == {"EP_CRIT", "zero_shot", "auto"}
    assert sections_of("tree") == sections_of("run")

    for path in Path("tree").glob("*/*/*.json"):
        path.unlink()
    server.received.clear()
    mentee(*run, "--critiques-from", "tree", "--name", "again")
    assert {kind_of(request.messages) for request in server.received if "messages" in request.body} == {
        "answer"
    }
    for path in Path("tree").glob("*/*/train.csv"):
        assert read_csv("study/runs/again/exports" / path.relative_to("tree")) == read_csv(path)


@pytest.fixture
def foreign():
    """Its cells are as pandas saves dicts and objects, and its replies are as a model wrote them."""
    folder = Path("theirs/gpt-x/nfcorpus_short_questions")
    critique = {"correct_answer": "yes", "local_reason": "It's cited.", "global_reason": "Read titles."}
    train = [
        {
            "question": f"Is {name} cited?",
            "answer": label,
            "responses": "No.",
            "responses_reflections": critique,
        }
        for name, label in (("ash", "yes"), ("elm", "no"))
    ]
    replies = {"oak": {"answer": "yes"}, "fir": "The answer is no.", "yew": "Hard to say.", "box": "NO"}
    test = [
        {
            "question": f"Is {name} cited?",
            "answer": "no" if name == "box" else "yes",
            "responses": reply,
            "usage": "CompletionUsage(completion_tokens=7, prompt_tokens=30, total_tokens=37)",
            f"responses{CRIT}": "yes",
            "responses_summary_reflections": "",
            "responses_novel": "yes",
        }
        for name, reply in replies.items()
    ]
    write_rows(folder / "train.csv", train)
    write_rows(folder / "test.csv", test)
    (folder / "time_stats.json").write_text('{"total": 3}')
    return folder


def test_a_foreign_tree_is_scored_and_what_it_lacks_is_missing(mentee, foreign):
    done = mentee("study", "report", "theirs", "--json", "--html", "page.html")
    sections = json.loads(done.out)["sections"]
    (row,) = sections["accuracy"]["tables"][0]["rows"]
    assert (row["model"], row["dataset"]) == ("gpt-x", "nfcorpus")
    assert (row["zero_shot"], row["EP_CRIT"], row["SEM_CRIT"]) == (50, 75, None)
    written, *_, unusable = (table["rows"][0] for table in sections["tokens"]["tables"])
    assert (written["zero_shot"], written["EP_CRIT"], unusable["zero_shot"]) == (7, None, 25)
    assert "responses_novel" in done.err


def test_a_foreign_trees_critiques_are_used_only_for_their_own_rows_and_labels(server, mentee, foreign):
    run = (*MAIN, *STAND_IN, "--strategy", "EP_CRIT", "--critiques-from", "theirs", "--dataset")
    mentee(*run, foreign)
    prompts = [text_of(request.messages) for request in server.received if "messages" in request.body]
    assert [prompt.count("It's cited.") for prompt in prompts] == [1] * 4
    other = shutil.copytree(foreign, Path("other", foreign.name))
    (other / "train.csv").write_text((other / "train.csv").read_text().replace("ash", "gum"))
    assert "no finished critiques" in mentee(*run, other, code=2).err


def test_a_folder_that_is_no_tree_is_explained(foreign):
    with pytest.raises(InputError, match="MODEL/DATASET"):
        report(foreign)
    write_rows(foreign / "test.csv", [{"question": "Why?", "truth": "so", "responses": "so"}])
    with pytest.raises(InputError, match="no column of true answers"):
        report("theirs")


def test_data_is_built_under_the_authors_names(mentee):
    names = ("--dataset", "multi_condition_ranking_multichoice", "--dataset", "nfcorpus_short_questions")
    assert "ranking, nfcorpus not built" in mentee("study", "data", "--offline", *names, code=3).err
