"""What a release was paid for is not paid for again. `released_work.py` made the files, with its code."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest
import typer.main
from batch_stand_in import BatchStandIn
from helpers import kind_of, text_of
from released_work import (
    HOSTED,
    HOSTED_STUDY,
    LEARN,
    PREDICT,
    QUESTIONS,
    ROWS,
    STUDY,
    prompts_sent,
    standing_in,
)
from study_helpers import rows_of

from mentee import Learner, Memory
from mentee.cli import build
from mentee.models.registry import Resolver

FORMATS = Path(__file__).with_name("formats")
FIRST_MODEL, FIRST_EMBEDDER = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct", "local:minilm"


@pytest.fixture(params=[1, 2])
def released(request):
    with zipfile.ZipFile(FORMATS / f"{request.param}-work.zip") as archive:
        archive.extractall()
    return request.param


@pytest.fixture
def server(released, monkeypatch):
    """The provider, with the batches that it was sent. The services do not see that its port has changed."""
    then = json.loads(Path("provider.json").read_text())

    def at_the_old_address(resolve):
        def moved(self, spec, **how):
            service = resolve(self, spec, **how)
            service.identity = service.identity and service.identity.replace(stand_in.url, then["url"])
            return service

        return moved

    with BatchStandIn() as stand_in:
        stand_in.files, stand_in.batches, stand_in.lines = then["files"], then["batches"], then["lines"]
        monkeypatch.setenv("OPENAI_BASE_URL", stand_in.url)
        for name in ("model", "embedder"):
            monkeypatch.setattr(Resolver, name, at_the_old_address(getattr(Resolver, name)))
        yield stand_in


def command(line):
    """Run it in this process, where the resolver is patched."""
    typer.main.get_command(build()).main(line.split(), standalone_mode=False)


def learn_again(*location, **options):
    with Learner(*location, **options) as learner:
        assert not learner.learn(ROWS, max_critiques=8, trials=10).problems


def paid_twice(server):
    """Tests of rules, which format 1 lacked, ask what its trials of `zero_shot` did. Those are left out."""
    chats = [request for request in server.received if "messages" in request.body]
    others = [chat for chat in chats if len(chat.messages) > 2 or kind_of(chat.messages) != "answer"]
    return prompts_sent(others) & set(json.loads(Path("provider.json").read_text())["answered"])


def has_tested_rules_afresh(server):
    """Format 1 tested none. Format 2 tested some on near-copies of their sources, so two others step in."""
    return len({request.messages[-1]["content"] for request in server.received}) > 2


def imported(place):
    with Memory(place("new.mentee")) as memory:
        memory.import_records(map(json.loads, Path("export.jsonl").read_text().splitlines()))
    return place("new.mentee")


@pytest.mark.parametrize("is_imported", [False, True], ids=["opened", "imported"])
def test_trials_and_rules_stand_until_a_prompt_changes(released, server, place, is_imported):
    location = imported(place) if is_imported else "memory.mentee"
    learn_again(location, task="built_in", **HOSTED)
    assert paid_twice(server) == set()
    assert has_tested_rules_afresh(server) == (released == 1)
    server.received.clear()
    learn_again(location, task="built_in", prompts="prompts", **HOSTED)
    assert len(server.received) > 10


def test_work_under_the_users_own_prompts_stands(released, server):
    learn_again(task="own_prompts", prompts="prompts", **HOSTED)
    # Format 1 did not record which prompts its rules came from, so those are distilled once more.
    assert len(paid_twice(server)) == has_tested_rules_afresh(server) == (released == 1)


def test_work_under_an_earlier_instruction_is_done_again(released, server):
    records = list(map(json.loads, Path("export.jsonl").read_text().splitlines()))
    with Memory("new.mentee") as memory:
        memory.import_records(one | {"instruction": "Other."} if "labels" in one else one for one in records)
    learn_again("new.mentee", task="built_in", **HOSTED)
    assert any(kind_of(request.messages) == "distil" for request in server.received)
    assert sum("Review:" in text_of(request.messages) for request in server.received) > 10


@pytest.mark.parametrize("is_imported", [False, True], ids=["opened", "imported"])
def test_a_task_on_local_keeps_its_models_and_their_work(released, server, place, is_imported):
    location = imported(place) if is_imported else "memory.mentee"
    with standing_in(FIRST_MODEL, FIRST_EMBEDDER):
        learn_again(location, task="local", progress=False)
        assert (paid_twice(server), has_tested_rules_afresh(server)) == (set(), released == 1)
        with Learner(location, task="local", snapshot="then" if released > 1 else None) as learner:
            assert learner.predict(QUESTIONS[0], strategy="EP_CRIT").status == "answered"
            records = [record | {"task": ""} for record in learner.memory.export("local")]
    assert '"local"' not in json.dumps(records)


def test_pending_batches_are_collected(server):
    sent = server.sizes
    server.finish()
    with Learner(task="built_in", batch=True, **HOSTED) as learner:
        answers = list(learner.predict_many(QUESTIONS, strategy="EP+SEM_CRIT"))
    assert ([answer.status for answer in answers], server.sizes) == (["answered"] * 2, sent)
    with Learner(task="batched", batch=True, **HOSTED) as learner:
        learner.learn(ROWS[:4])
    server.finish()
    assert (len(set(server.answered)), server.received) == (len(server.answered), [])
    assert server.sizes == [*sent, 4]  # The first answers came, and the critiques went.


def test_finished_shards_stay_finished_until_they_change(server, mentee):
    assert "2 of 2 shards were stored before" in mentee(*LEARN.split()).err
    assert "2 of 2 shards were finished before" in mentee(*PREDICT.split()).err
    assert not [request for request in server.received if "messages" in request.body]
    Path("in/b.csv").write_text("text\nsomething new\n")
    assert "1 of 2 shards were finished before" in mentee(*PREDICT.split()).err


def test_a_study_resumes_and_grows(server):
    command(HOSTED_STUDY)
    assert server.received == []
    command(f"{HOSTED_STUDY} --experiment refl_parts")
    asked = [request.messages for request in server.received if "messages" in request.body]
    assert len(asked) == 2 * 3  # The two new variants, on three questions.
    assert sorted(path.name for path in Path("study/runs").iterdir()) == ["hosted", "local"]


def test_a_study_on_local_reports_and_resumes_under_full_specs(server, mentee):
    before = rows_of(mentee, "accuracy", "local")
    assert FIRST_MODEL in json.dumps(before)
    with standing_in(FIRST_MODEL, FIRST_EMBEDDER):
        command(f"{STUDY} --name local --model {FIRST_MODEL} --embedder {FIRST_EMBEDDER} --experiment vary_k")
    run = Path("study/runs/local")
    assert len(json.loads((run / "run.json").read_text())["sittings"]) == 2
    assert (len(list(run.glob("results/*/*"))), rows_of(mentee, "accuracy", "local")) == (1, before)


@pytest.mark.parametrize("released", [1], indirect=True)
def test_a_pickled_estimator_on_local_keeps_its_models(server):
    with standing_in(FIRST_MODEL, FIRST_EMBEDDER):
        estimator = pickle.loads(Path("estimator.pickle").read_bytes())
        assert estimator.predict([ROWS[1].input]).tolist() == [ROWS[1].label]
    assert (estimator.model, estimator.embedder) == (FIRST_MODEL, FIRST_EMBEDDER)


def test_a_pickled_estimator_on_functions_predicts():
    estimator = pickle.loads((FORMATS / "1-estimator.pickle").read_bytes())
    questions = ["The courier lost my parcel", "Please refund it"]
    assert estimator.predict(questions).tolist() == ["shipping", "billing"]
