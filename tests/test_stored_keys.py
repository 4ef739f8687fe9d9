"""Hashes and field names that users' stored work is found by. If one changes, that work is paid for again.

The values in formats/1-keys.json and the pickle beside it were written by the release of format 1.
"""

import dataclasses
import hashlib
import json
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import TICKETS, write_csv

from mentee import Example, Memory, Usage
from mentee.learner.auto.fit import FitInfo
from mentee.memory.advice import AdviceDetails
from mentee.memory.fits import Trial
from mentee.models.calls.batches import Ticket
from mentee.models.functions import FunctionModel
from mentee.models.request import Reply

FORMATS = Path(__file__).with_name("formats")
RELEASED = json.loads((FORMATS / "1-keys.json").read_text("utf-8"))

EXAMPLES = {
    "labels": TICKETS,
    "scale": [Example(one.input, 1 + number % 3) for number, one in enumerate(TICKETS)],
    "tags": [
        Example(one.input, [one.label, "urgent"][: 1 + number % 2]) for number, one in enumerate(TICKETS)
    ],
    "options": [Example(one.input, one.label, ["billing", "shipping", "bug"]) for one in TICKETS],
}


def trial_bases(learner):
    return sorted({record["basis"] for record in learner.memory.export() if record["kind"] == "trial"})


@pytest.mark.parametrize("in_json", [True, False], ids=["hosted", "embedded"])
@pytest.mark.parametrize("kind", EXAMPLES)
def test_requests_keep_their_journal_keys(open_learner, monkeypatch, kind, in_json):
    keys, complete = set(), FunctionModel.complete

    async def recording(self, request, output_limit):
        keys.add(request.fingerprint)
        answer = {"answer": request.fields[0].choices[:1], "rules": ["Read it twice."]}
        critique = {
            "correct_answer": request.fields[0].choices[:1],
            "local_reason": "a",
            "global_reason": "b",
        }
        if request.fields[0].name == "correct_answer" and kind == "tags":
            critique["correct_answer"] = request.fields[0].choices[0]
        reply = await complete(self, request, output_limit)
        is_critique = request.fields[0].name == "correct_answer"
        return dataclasses.replace(reply, text=json.dumps(critique if is_critique else answer))

    monkeypatch.setattr(FunctionModel, "complete", recording)
    monkeypatch.setattr(FunctionModel, "writes_json", in_json)
    monkeypatch.setattr(FunctionModel, "follows_openings", not in_json)
    learner = open_learner(model=lambda messages: "")
    assert learner.learn(EXAMPLES[kind], kind=kind, instruction="Sort it.").critiques == len(TICKETS)
    question = Example("My invoice is wrong", options=EXAMPLES[kind][0].options)
    for strategy in ("zero_shot", "EP_LABEL", "EP_CRIT", "SEM_CRIT", "EP+SEM_CRIT"):
        learner.predict(question, strategy=strategy, reasons=strategy == "EP_CRIT")
    digest = hashlib.sha256(json.dumps(sorted(keys)).encode()).hexdigest()
    assert digest == RELEASED["requests"][f"{kind} {'hosted' if in_json else 'embedded'}"]


def test_trials_keep_their_basis(open_learner):
    learner = open_learner()
    learner.learn(TICKETS, instruction="Route the ticket.", trials=0)
    learner.task.labels.describe("bug", "The app misbehaves.")
    learner.task.guidance.add("Refunds are billing.")
    learner.learn(TICKETS)
    assert trial_bases(learner) == RELEASED["trial basis"]


def test_trials_under_a_template_of_the_users_keep_their_basis(open_learner):
    Path("prompts").mkdir()
    Path("prompts/merge.jinja").write_text('Merge: {{ rules | join(" ") }}')
    learner = open_learner(prompts="prompts")
    learner.learn(TICKETS)
    assert trial_bases(learner) == RELEASED["trial basis with an override"]


def test_shards_keep_their_digests(mentee, server):
    Path("shards").mkdir()
    write_csv("shards/part.csv", TICKETS)
    reading = ["--input", "text", "--delimiter", ","]
    mentee("learn", "shards", *reading, "--label", "label", "--max-critiques", 0)
    with closing(sqlite3.connect("memory.mentee")) as file, file:
        file.execute("UPDATE facts SET value = 'fixed' WHERE name = 'id'")
    mentee("predict", "shards", *reading, "--output", "out", "--strategy", "zero_shot", "--model", "openai:m")
    with Memory() as memory:
        learned = [record["digest"] for record in memory.export() if record["kind"] == "studied"]
    labelled = Path("out/_finished/part.csv.txt").read_text()
    assert [*learned, labelled] == RELEASED["shard digests"]


def test_a_released_pickle_of_an_estimator_predicts():
    estimator = pickle.loads((FORMATS / "1-estimator.pickle").read_bytes())
    assert estimator.predict(["The courier lost my parcel", "Please refund it"]).tolist() == [
        "shipping",
        "billing",
    ]
    assert b"mentee.learner.estimator" in pickle.dumps(estimator)


@pytest.mark.parametrize("stored", [Reply, Usage, Ticket, FitInfo, AdviceDetails, Trial])
def test_stored_records_keep_their_field_names(stored):
    names = getattr(stored, "model_fields", None) or [one.name for one in dataclasses.fields(stored)]
    assert set(RELEASED["fields"][stored.__name__]) - {"has_untaught_label"} <= set(names)


def test_a_stored_fit_may_hold_a_field_that_is_no_longer_read():
    assert FitInfo.model_validate({"has_untaught_label": True, "share_asked": 0.5}).share_asked == 0.5
