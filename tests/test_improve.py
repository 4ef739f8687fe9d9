"""The search for a better instruction. The scripted model shows the plumbing, and nothing of its worth."""

import json

import pytest
from helpers import files_holding, text_of
from stand_in import completion
from tickets import Counter, parities

from mentee import Example, InputError, ModelError

ORIGINAL = "Sort the codes."


@pytest.fixture
def counter():
    return Counter()


@pytest.fixture
def sorter(server, counter, open_learner):
    server.decide = lambda request: completion(counter(request.messages))
    learner = open_learner(model="openai:stand-in")
    learner.learn(parities(40), instruction=ORIGINAL, max_critiques=0)
    return learner


def searched(learner):
    return learner.task.info().settings.rewrites[0].lessons


def test_the_winner_is_judged_on_unseen_lessons_and_applied_only_when_asked(sorter, counter):
    found = sorter.improve(rounds=3)
    verdict = found.verdicts["model"]
    assert (verdict.before, verdict.after, verdict.interval[0] > 0) == (0.5, 1, True)
    assert found.diff == ["@@ instruction", f"- {ORIGINAL}", f"+ {Counter.HELPFUL}"]
    assert (found.change, sorter.task.info().instruction) == (None, ORIGINAL)
    calls = len(counter.prompts)
    applied = sorter.improve(rounds=3, apply=True)
    assert (len(counter.prompts), sorter.task.info().instruction) == (calls, Counter.HELPFUL)
    rewriting = "".join(text_of(prompt) for prompt in counter.prompts if '{"text"' in prompt[-1]["content"])
    held_out = [lesson for lesson in sorter.task.lessons() if lesson.id not in searched(sorter)]
    assert (len(held_out), any(lesson.input in rewriting for lesson in held_out)) == (20, False)
    sorter.task.undo(applied.change)
    assert sorter.task.info().instruction == ORIGINAL


@pytest.mark.parametrize("rewrite", ["Do your best.", Counter.HARMFUL])
def test_a_rewrite_that_is_no_better_is_not_applied(sorter, counter, rewrite):
    counter.rewrite = rewrite
    found = sorter.improve(rounds=2, apply=True)
    assert (found.after, found.change, sorter.task.info().instruction) == ({}, None, ORIGINAL)


@pytest.mark.both_databases
@pytest.mark.parametrize("kind", ["text", "record"])
def test_a_written_answer_that_is_closer_counts_though_none_is_exact(open_learner, kind):
    def label(opening, ending):
        return f"{opening} {ending}" if kind == "text" else {"opening": opening, "ending": ending}

    def model(messages):
        if '{"text"' in messages[-1]["content"]:
            return json.dumps({"text": "Be polite."})
        opening = messages[-1]["content"].split()[-1]
        return json.dumps(
            {"answer": label(f"dear {opening}" if "polite" in messages[0]["content"] else "hi", "x")}
        )

    rows = [
        Example(row.input, label(f"dear {row.input.split()[-1]}", f"yours {i}"))
        for i, row in enumerate(parities(40))
    ]
    learner = open_learner(model=model)
    learner.learn(rows, kind=kind, instruction="Reply.", max_critiques=0)
    found = learner.improve(rounds=2)
    verdict = found.verdicts["model"]
    assert (found.is_better, verdict.before < 0.2 < verdict.after < 1) == (True, True)


def test_what_it_wrote_goes_with_any_lesson_that_it_saw(sorter):
    sorter.improve(rounds=2, apply=True)
    sorter.snapshot("v1")
    seen = searched(sorter)
    sorter.task.forget(next(lesson.id for lesson in sorter.task.lessons() if lesson.id not in seen))
    assert sorter.task.info().instruction == Counter.HELPFUL
    sorter.task.forget(seen[0])
    assert [entry.text for entry in sorter.task.instructions()] == [ORIGINAL]
    assert Counter.HELPFUL not in json.dumps(list(sorter.memory.export()))
    assert files_holding(Counter.HELPFUL) == []


def test_what_it_wrote_outlasts_reverts_and_is_still_forgotten(sorter):
    task = sorter.task
    task.undo()
    sorter.learn(parities(2), instruction=ORIGINAL, max_critiques=0)
    task.snapshots.create("before")
    batch = sorter.learn(parities(40), max_critiques=0).change
    applied = sorter.improve(rounds=2, apply=True).change
    with pytest.raises(InputError, match=f"change {applied} is in its way"):
        task.undo(batch)
    task.undo(task.snapshots.revert("before").number)
    assert task.info().instruction == Counter.HELPFUL
    task.snapshots.revert("before")
    assert Counter.HELPFUL not in json.dumps(list(sorter.memory.export()))
    kept = {lesson.id for lesson in task.lessons()}
    task.forget(next(id for id in searched(sorter) if id not in kept))
    assert files_holding(Counter.HELPFUL) == []


def test_an_export_keeps_track_of_what_it_wrote(sorter, open_learner):
    sorter.improve(rounds=2, apply=True)
    export = json.loads(json.dumps(list(sorter.memory.export())))
    new, existing = open_learner("new.mentee"), open_learner("existing.mentee")
    existing.learn(parities(2, start=1), max_critiques=0)
    for learner in (new, existing):
        learner.memory.import_records(export)
    assert (new.task.info().instruction, existing.task.info().instruction) == (Counter.HELPFUL, ORIGINAL)
    new.task.forget(searched(sorter)[0])
    assert new.task.info().instruction == ORIGINAL


def test_folds_are_not_answered_with_what_it_wrote_from_them(sorter):
    sorter.improve(rounds=2, apply=True)
    assert (
        sorter.evaluate(parities(10, start=1), strategies=["zero_shot"]).strategies["zero_shot"].accuracy == 1
    )
    assert sorter.evaluate(folds=2, strategies=["zero_shot"]).strategies["zero_shot"].accuracy == 0.5


def test_with_too_few_lessons_it_says_so_and_spends_nothing(taught, model):
    calls = len(model.prompts)
    assert "nothing was tried" in str(taught.improve())
    assert (len(model.prompts), taught.estimate_improving().calls) == (calls, 0)


def test_a_cap_stops_it_and_the_next_run_pays_only_for_the_rest(sorter, open_learner, counter):
    with pytest.raises(ModelError, match="run again"):
        open_learner(model="openai:stand-in", max_calls=25).improve(rounds=2)
    assert len(counter.prompts) == 25
    assert sorter.improve(rounds=2).is_better
    prompts = [json.dumps(prompt) for prompt in counter.prompts]
    assert len(set(prompts)) == len(prompts)


def test_the_command_estimates_shows_and_applies(server, counter, open_learner, mentee):
    server.decide = lambda request: completion(counter(request.messages))
    learner = open_learner(model="openai:stand-in", embedder="local:minilm")
    learner.learn(parities(30), instruction=ORIGINAL, max_critiques=0)
    assert json.loads(mentee("improve", "--dry-run", "--json").out)["estimate"]["calls"] > 30
    assert counter.prompts == []
    shown = mentee("improve", "--rounds", "2", "--apply").out
    assert f"+ {Counter.HELPFUL}" in shown
    assert learner.task.log()[0].kind == "improve"
