import pytest
from helpers import TICKETS

from mentee import Example, InputError


def rows(*labels):
    return [Example(f"message {'x' * number}", label) for number, label in enumerate(labels)]


@pytest.fixture
def desk(learner):
    learner.learn(TICKETS, max_critiques=0)
    return learner


@pytest.mark.parametrize("typed", ["biling", "billign", "Billings", "bilin", "shiping", "bugs", "bgu"])
def test_a_mistyped_correction_is_refused_unless_it_is_declared_new(desk, typed):
    before = desk.task.info()
    with pytest.raises(InputError, match=r"Did you mean.*new_label=True"):
        desk.correct("Charged again", typed, critique=False)
    assert desk.task.info() == before
    assert desk.correct("Charged again", typed, new_label=True, critique=False).label == typed


def test_a_slip_in_a_file_is_refused_in_a_new_task_or_a_known_one(learner):
    with pytest.raises(InputError, match="Did you mean 'billing'"):
        learner.learn(rows("billing", "billing", "billing", "biling", "bug"), max_critiques=0)
    assert not learner.task.exists()
    learner.learn(TICKETS, max_critiques=0)
    with pytest.raises(InputError, match="new_labels=True"):
        learner.learn(rows("shipign", "shippnig"), max_critiques=0)
    assert learner.learn(rows("shippnig"), new_labels=True, max_critiques=0).lessons == {"added": 1}


@pytest.mark.parametrize(
    ("known", "new"),
    [
        ("tier 1", "tier 2"),
        ("type A", "type B"),
        ("safe", "unsafe"),
        ("audio_volume_up", "audio_volume_down"),
        ("typical", "atypical"),
        ("C", "C++"),
    ],
)
def test_labels_that_contrast_are_no_slips(learner, known, new):
    learner.learn(rows(known, "other"), max_critiques=0)
    assert learner.correct("Something else", new, critique=False).label == new


@pytest.mark.parametrize("as_kind", [lambda team: [team], lambda team: {"team": team}])
def test_a_mistyped_tag_or_field_is_refused(learner, as_kind):
    learner.learn(rows(*map(as_kind, ["billing", "shipping"] * 10)), max_critiques=0)
    with pytest.raises(InputError, match="Did you mean 'billing'"):
        learner.correct("Charged again", as_kind("biling"), critique=False)


def test_spellings_that_differ_in_what_joins_their_words_are_one_label(learner):
    spellings = ("card_arrival", "card arrival", "Card-arrival.", "1-2", "1 2")
    learner.learn(rows(*spellings), max_critiques=0)
    assert learner.task.summary().lessons_by_label == {"card_arrival": 3, "1-2": 1, "1 2": 1}
    assert learner.correct("Where is it?", "card arrival", critique=False).label == "card_arrival"


def test_a_client_is_refused_too(serve):
    api, path, body = serve(), "/v1/tasks/tickets/correct", {"input": "Charged again", "label": "biling"}
    api.learn()
    assert "Did you mean 'billing'?" in api("POST", path, body, 400)["error"]["message"]
    assert api("POST", path, body | {"new_label": True})["label"] == "biling"
