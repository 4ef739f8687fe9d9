import random
from collections import Counter

import pytest
from helpers import TICKETS

from mentee import Example, Memory

TEXT = "the gift voucher expired"


@pytest.fixture
def desk(learner):
    learner.learn(TICKETS, max_critiques=0)
    return learner


def vote(learner, author, label, text=TEXT, **options):
    return learner.correct(text, label, author=author, critique=False, **options)


def votes(task):
    return [{vote.author: vote.label for vote in dispute.votes} for dispute in task.disputes()]


@pytest.mark.both_databases
def test_the_majority_stands_until_someone_settles_it(desk, caplog):
    vote(desk, "Ann", "billing", note="It is about money")
    vote(desk, "Bob", "billing")
    assert desk.task.disputes() == []
    lesson = vote(desk, "Cy", "bug", note="The app lost it")
    assert (lesson.label, lesson.note) == ("billing", "It is about money")
    assert "Ann: billing; Bob: billing; Cy: bug" in caplog.text
    assert votes(desk.task) == [{"Ann": "billing", "Bob": "billing", "Cy": "bug"}]

    assert vote(desk, "Dee", "bug", settle=True).label == "bug"
    assert desk.task.disputes() == []
    assert vote(desk, "Ann", "billing").label == "bug"
    assert votes(desk.task) == [{"Dee": "bug", "Ann": "billing"}]
    desk.task.undo()
    desk.task.undo()
    assert (desk.task.lesson(lesson.id).label, len(votes(desk.task)[0])) == ("billing", 3)


def test_changing_ones_own_label_or_a_files_is_no_dispute(desk):
    for author, label in (("Ann", "bug"), ("ann ", "shipping"), ("ANN", "bug")):
        assert vote(desk, author, label, TICKETS[0].input).label == label
        assert vote(desk, None, label).label == label
    assert desk.task.disputes() == []


@pytest.mark.both_databases
@pytest.mark.parametrize("label", ["shipping", "billing"])
def test_an_override_sets_the_votes_aside_until_it_is_undone(desk, label):
    for author, given in (("Ann", "billing"), ("Bob", "billing"), ("Cy", "bug")):
        vote(desk, author, given)
    desk.learn([Example(TEXT, label)], override=True, max_critiques=0)
    override = desk.task.log(limit=1)[0].number
    lesson = vote(desk, "Dee", "shipping")
    assert (lesson.label, votes(desk.task)) == ("shipping", [])
    with Memory("copy.mentee") as copy:
        copy.import_records(desk.memory.export())
        assert copy.task().disputes() == []
    desk.task.undo(override)
    assert (desk.task.lesson(lesson.id).label, len(votes(desk.task)[0])) == ("billing", 4)


def test_a_merge_or_forgetting_ends_a_dispute(desk):
    vote(desk, "Ann", "bug")
    lesson = vote(desk, "Bob", "shipping")
    desk.task.labels.merge("bug", "shipping")
    assert desk.task.disputes() == []
    desk.task.undo()
    assert votes(desk.task) == [{"Ann": "bug", "Bob": "shipping"}]
    desk.task.forget(lesson.id)
    assert desk.task.disputes() == []
    assert "Ann" not in str([*desk.memory.export(), desk.task.log()])


def test_an_import_counts_the_votes_of_both_sides(desk, open_learner):
    other = open_learner("other.mentee")
    other.learn(TICKETS, max_critiques=0)
    for learner, author, label in (
        (desk, "Ann", "billing"),
        (other, "Bob", "billing"),
        (desk, "Cy", "bug"),
        (other, "Dee", "shipping"),
    ):
        id = vote(learner, author, label).id
    for _ in range(2):
        desk.memory.import_records(other.memory.export())
        assert (desk.task.lesson(id).label, len(votes(desk.task)[0])) == ("billing", 4)
    with Memory("copy.mentee") as copy:
        copy.import_records(desk.memory.export())
        assert copy.task().disputes() == desk.task.disputes()
    desk.task.undo()
    assert (desk.task.lesson(id).label, votes(desk.task)) == ("bug", [{"Ann": "billing", "Cy": "bug"}])


def standing(said):
    """The label and the votes that the docs promise for these corrections."""
    newest, settled = {}, None
    for author, label, settles in said:
        if settles:
            newest, settled = {}, author
        elif author == settled:
            settled = None
        newest.pop(author, None)
        newest[author] = label
    counts = Counter(newest.values())
    label = max(reversed(newest.values()), key=lambda one: (counts[one], one == newest.get(settled)))
    return label, [newest] if len(counts) > 1 else []


@pytest.mark.parametrize("seed", range(4))
def test_any_undo_leaves_the_votes_of_the_other_changes(learner, seed):
    rng, said = random.Random(seed), {}
    learner.learn([*TICKETS, Example(TEXT, "bug")], max_critiques=0)
    for _ in range(25):
        if len(said) > 1 and rng.random() < 0.3:
            number = rng.choice(list(said))
            learner.task.undo(number)
            del said[number]
        else:
            one = rng.choice("ABCD"), rng.choice(["billing", "shipping", "bug"]), rng.random() < 0.15
            last = learner.task.log(limit=1)[0].number
            vote(learner, *one[:2], settle=one[2])
            if learner.task.log(limit=1)[0].number > last:
                said[last + 1] = one
        (lesson,) = learner.task.lessons(words=TEXT)
        assert (lesson.label, votes(learner.task)) == standing(said.values())


def test_disputes_on_the_command_line(desk, mentee):
    def correct(author, label, *flags):
        return mentee("correct", "--text", TEXT, "--to", label, "--author", author, "--no-critique", *flags)

    vote(desk, "Ann", "billing")
    vote(desk, "Bob", "billing")
    assert "--settle" in correct("Cy", "bug").err
    (dispute,) = mentee("memory", "disputes", "--json").rows
    assert (dispute["label"], dispute["support"], len(dispute["votes"])) == ("billing", 2 / 3, 3)
    correct("Cy", "bug", "--settle")
    assert desk.task.disputes() == []


def test_over_http_each_reviewer_has_their_own_cards_vote_and_undo(serve):
    api, task = serve("--strategy", "no_llm"), "/v1/tasks/tickets"
    api.learn()
    inputs = [f"{TEXT} {number}" for number in range(5)]
    api("POST", f"{task}/predict-many", {"inputs": inputs})
    ann, bob = (api("GET", f"{task}/review?reviewer={name}")["answers"] for name in ("Ann", "Bob"))
    assert {one["id"] for one in ann[:2]}.isdisjoint(one["id"] for one in bob)
    assert (len(bob), api("GET", f"{task}/review")["total"]) == (3, 5)
    assert (ann[0]["decided_by"], ann[0]["revision"] > 0) == ("classifier", True)

    card = ann[0]
    other = next(label for label in ("bug", "billing") if label != card["label"])
    api("POST", "/v1/feedback", {"answer_id": card["id"], "label": other, "author": "Ann"})
    lesson = api("POST", "/v1/feedback", {"answer_id": card["id"], "author": "Bob"})
    assert "People disagree" in lesson["notices"][0]
    assert api("GET", f"{task}/disputes")["total"] == 1

    undo = f"{task}/lessons/{lesson['id']}/undo"
    api("POST", undo, {"author": "Cy"}, 400)
    api("POST", undo, status=400)
    assert api("POST", undo, {"author": "Ann"})["lesson"]["label"] == card["label"]
    api("POST", undo, {"author": "Ann"}, 400)
    api("POST", f"{task}/correct", {"input": card["input"], "label": other, "author": "Ann", "settle": True})
    assert api("GET", f"{task}/disputes")["disputes"] == []


def test_votes_on_a_record_are_worded_by_their_fields(learner):
    learner.learn(
        [Example("a broken lamp", {"town": "Oslo", "paid": True, "items": ["lamp"]})], max_critiques=0
    )
    vote(learner, "Ann", {"town": "Lima", "paid": True, "items": ["mug", "cup"]})
    vote(learner, "Bob", {"town": None, "paid": False, "items": []})
    assert [str(dispute) for dispute in learner.task.disputes()] == [
        "Ann: town: Lima, paid: true, items: mug | cup; Bob: paid: false"
    ]
