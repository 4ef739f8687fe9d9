import json
import re
from pathlib import Path

import pytest
from helpers import TICKETS, kind_of, numbered, text_of
from stand_in import completion, error

from mentee import Example, InputError
from mentee.models.functions import FunctionModel

pytestmark = pytest.mark.both_databases

NEW = [Example("Card declined", "billing")]


def texts(guidance):
    return [rule.text for rule in guidance.rules]


def test_a_rules_sources_are_the_lessons_in_its_prompt(taught):
    assert {rule.sources for rule in taught.task.guidance.get().rules} == {
        tuple(one.lesson_id for one in TICKETS)
    }


@pytest.mark.parametrize("reply", ["<think>Now, the rules", "", '{"rules": []}', '{"rules": ["half a ru'])
def test_a_cut_off_or_empty_reply_leaves_the_guidance_standing(taught, model, reply):
    before = taught.task.guidance.get()
    model.will("distil", *[reply] * (1 if "think" in reply else 2))
    assert taught.learn(NEW).problems
    assert taught.task.guidance.get() == before
    assert taught.distil().guidance_changed


@pytest.mark.parametrize("is_embedded", [False, True])
def test_the_embedded_model_distils_a_teachers_note_without_its_own_reasons(
    learner, model, monkeypatch, is_embedded
):
    monkeypatch.setattr(FunctionModel, "needs_scaffolding", is_embedded)
    learner.learn([*TICKETS, Example("Card declined", "billing", note="A payment failed.")])
    (prompt,) = (text_of(messages) for messages in model.prompts if kind_of(messages) == "distil")
    assert ("Review: A payment failed.\n" in prompt, prompt.count("Review: It says")) == (
        is_embedded,
        len(TICKETS),
    )


def test_rules_are_read_from_a_plain_list_too(learner, model):
    model.will("distil", "Here they are:\n1. First rule\n2) Second rule\n- First rule")
    learner.learn(TICKETS)
    assert texts(learner.task.guidance.get()) == ["First rule", "Second rule"]


def test_pinned_rules_survive_distilling_and_others_are_replaced(taught, model):
    guidance = taught.task.guidance
    guidance.pin(2)
    guidance.edit(3, "Parcels are shipping.")
    guidance.add("Be brief.")
    model.will("distil", '{"rules": ["Fresh"]}')
    taught.learn(NEW)
    assert texts(guidance.get()) == [
        "Remember Please refund my invoice",
        "Parcels are shipping.",
        "Be brief.",
        "Fresh",
    ]
    assert taught.predict("x", strategy="SEM_CRIT").guidance == tuple(texts(guidance.get()))


def test_versions_can_be_compared_and_rolled_back_and_edits_stand_until_there_is_news(taught):
    guidance = taught.task.guidance
    guidance.remove(1)
    guidance.add("Be brief.")
    changes = [line for line in guidance.compare(1) if line[0] != " "]
    assert changes == ["- Remember I was charged twice", "+ Be brief. [pinned]"]
    assert guidance.roll_back(2).rules == guidance.get(2).rules
    taught.learn(TICKETS)
    assert [version.change for version in guidance.history()][1:] == [
        "removed rule 1",
        "added a rule",
        "rolled back to version 2",
    ]


def test_guidance_is_bounded(taught):
    guidance = taught.task.guidance
    for number in range(18):
        guidance.add(f"Rule {number}")
    for attempt in (
        lambda: guidance.add("One too many"),
        lambda: guidance.edit(1, "x" * 401),
        lambda: guidance.pin(0),
        lambda: guidance.get(99),
    ):
        with pytest.raises(InputError):
            attempt()
    taught.learn(NEW)
    assert (len(guidance.get().rules), sum(rule.pinned for rule in guidance.get().rules)) == (24, 18)


@pytest.mark.file_only
def test_5000_critiques_fit_an_8k_window_and_one_more_redoes_one_path(open_learner, server):
    Path("mentee.toml").write_text('[models.small]\nmodel = "openai:m"\nwindow = 8192')
    learner = open_learner(model="small")
    critique = {
        "local_reason": "Because of what it says. " * 3,
        "global_reason": "A general rule to follow. " * 3,
    }

    def add(examples):
        """Unlike learning, an import fits no classifier, which takes long at this size."""
        learner.memory.import_records(
            {
                "kind": "lesson",
                "input": one.input,
                "label": one.label,
                "critique": critique | {"correct_answer": one.label},
            }
            for one in examples
        )

    add(numbered(5000))
    wordy = completion(json.dumps({"rules": [f"Rule {at} " + "word " * 200 for at in range(40)]}))
    server.decide = lambda request: wordy if kind_of(request.messages) == "distil" else None
    learner.distil()
    assert len(server.received) > 50
    assert max(len(text_of(request.messages)) for request in server.received) < 8192 * 3
    rules = learner.task.guidance.get().rules
    assert (len(rules), max(len(rule.text) for rule in rules), len(rules[0].sources)) == (12, 280, 5000)

    for change in (
        lambda: add(numbered(1, start=5000)),
        lambda: learner.task.forget(numbered(1, 77)[0].lesson_id),
    ):
        server.received.clear()
        change()
        learner.distil()
        assert 2 <= sum(kind_of(request.messages) == "distil" for request in server.received) <= 4


def test_chunks_get_smaller_if_the_provider_finds_them_too_long(hosted, server):
    def decide(request):
        entries = len(re.findall("^Correct answer:", text_of(request.messages), re.M))
        return error(400, "context length exceeded") if entries > 40 else None

    server.decide = decide
    learner = hosted()
    assert not learner.learn(numbered(100)).problems
    assert len(learner.task.guidance.get().rules[0].sources) == len(TICKETS) + 100


def test_distilling_does_not_bring_back_a_wording_that_was_struck_out(taught):
    taught.task.guidance.remove(1)
    taught.task.guidance.edit(1, "Refunds are billing.")
    taught.learn(NEW)
    assert not {"Remember I was charged twice", "Remember Please refund my invoice"} & set(
        texts(taught.task.guidance.get())
    )


def test_a_reply_paid_for_before_the_cap_is_not_paid_for_again(hosted, server):
    hosted().learn(NEW, distil=False)
    server.received.clear()
    server.will(completion("", "length"))
    assert [hosted(max_calls=1).distil().guidance_changed for _ in range(2)] == [False, True]
    assert len(server.received) == 2
