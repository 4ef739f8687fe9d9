"""Every example in the docs, run in order in a folder that has what it needs. The model is a stand-in."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer.main
from agent_helpers import QUESTION, Troupe, role_of
from batch_stand_in import BatchStandIn
from helpers import TICKETS, embed_words, numbered, obedient_reply, write_csv
from openai import OpenAI
from shard_helpers import write_shards
from stand_in import completion
from study_helpers import write_datasets

from mentee import Example, Learner
from mentee.cli import build
from mentee.cli.exits import tidied
from mentee.models.local import DEFAULT_MODEL
from mentee.models.registry import Resolver

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# These wait, download, or need a cluster or a database. Their flags are checked here, and the rest elsewhere.
ONLY_PARSED = re.compile(r"^mentee (serve|mcp|discover|label|study data|compare)|--ray|MENTEE_MEMORY|probe")
LABELLED = [
    *TICKETS,
    *(Example(f"{one.input} again", one.label, metadata={"customer": 42}) for one in TICKETS),
]
LABELLED += [Example(f"Refund {at}", "refunds", metadata={"customer": 7}) for at in range(3)]


def blocks(page, *languages):
    return [
        found
        for found in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        if found[0] in languages
    ]


@pytest.fixture
def server(monkeypatch):
    def reply(request):
        is_agents = role_of(request.messages) != "agent" or "PredictAnswer" in request.messages[0]["content"]
        return completion(troupe(request.messages)) if is_agents else None

    troupe, resolve = Troupe(), Resolver.model
    hosted = dict.fromkeys(("local", DEFAULT_MODEL), "openai:gpt-6-luna")
    monkeypatch.setattr(
        Resolver, "model", lambda self, spec, **how: resolve(self, hosted.get(spec, spec), **how)
    )
    with BatchStandIn() as stand_in:
        monkeypatch.setenv("OPENAI_BASE_URL", stand_in.url)
        stand_in.decide = reply
        yield stand_in


def write_files():
    for name in ("train.csv", "test.csv", "new.csv", "unlabelled.csv"):
        write_csv(name, LABELLED)
    for name in ("tickets.xlsx", "sheet.xlsx"):
        pd.read_csv("train.csv").to_excel(name, index=False)
    for name in ("train.jsonl", "test.jsonl", "other.jsonl"):
        Path(name).write_text(json.dumps(QUESTION | ({"resp_answer": "x"} if "other" in name else {})) + "\n")
    for folder in ("labelled", "new"):
        write_shards(folder, numbered(4), ("a.csv", "b.csv"))
    Path("handbook").mkdir()
    Path("handbook/leave.md").write_text("New staff get 25 days of leave.")


def made_ready(line):
    """What an example takes for granted, and the flags that it then needs."""
    if "--input subject" in line:
        pd.read_csv("test.csv").rename(columns={"text": "body", "label": "team"}).assign(subject="Hi").to_csv(
            "two.csv"
        )
        return line.replace("train.csv", "two.csv") + " --task fields"
    if "--option" in line:
        with Learner(task="films", progress=False) as learner:
            learner.learn([Example("Which film?", "Up", ["Up", "Jaws"])], max_critiques=0)
        return f"{line} --task films"
    if "news.toml" in line:
        pd.DataFrame({"title": ["Shares fall"], "body": ["By a lot"], "label": [3]}).to_csv(
            "news.csv", index=False
        )
        return line.replace("train.csv", "news.csv").partition(" > ")[0] + " --task news"
    if "--batch" in line:
        return f"{line} --strategy EP_CRIT"
    if "study run" in line:
        if not Path("tickets").exists():
            write_datasets()
        return f"{line} --dataset tickets --experiment main"
    ids = iter(["t1", "t2"] if "forget" in line else ["t3"])
    return re.sub(r"\bID\b", lambda _: next(ids), line).replace("NAME", "default")


def run_command(line):
    command = typer.main.get_command(build())
    if ONLY_PARSED.search(line):
        arguments = tidied(shlex.split(line, comments=True)[1:])
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        command.make_context("mentee", arguments)
    else:
        code = command.main(shlex.split(made_ready(line.partition("  #")[0]))[1:], standalone_mode=False)
        assert (code or 0) == (3 if "--batch" in line and "submits" in line else 0), line


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh", "python")], ids=lambda page: page.name
)
def test_the_examples_run(page, server, serve):
    write_files()
    if "train.csv --mask" not in page.read_text("utf-8"):
        with Learner(progress=False) as learner:
            learner.learn(LABELLED, trials=0)
    names = {
        "texts": [one.input for one in LABELLED],
        "labels": [one.label for one in LABELLED],
        "inventory": {},
    }
    names["my_client"] = type("Client", (), {"chat": obedient_reply})
    names["my_encoder"] = type("Encoder", (), {"encode": embed_words})
    for language, text in blocks(page, "sh", "python", "toml"):
        if language == "toml":
            Path("news.toml" if "labels" in text else "mentee.toml").write_text(text)
        elif language == "python":
            text = text.replace("http://127.0.0.1:8000", serve().url) if "8000" in text else text
            exec(text, names)
        for line in re.findall(r"^mentee .*", text, re.M) if language == "sh" else ():
            run_command(line)
            server.finish()
    for opened in names.values():
        if isinstance(opened, Learner | OpenAI):
            opened.close()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else ()
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
        ]
