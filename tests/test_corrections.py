import pytest
from helpers import TICKETS, numbered, text_of
from stand_in import error

from mentee import Example, InputError, Memory

pytestmark = pytest.mark.both_databases


def test_the_very_next_prediction_draws_on_a_correction_even_in_another_learner(taught, open_learner):
    other = open_learner()
    assert other.predict("gift voucher expired").label != "vouchers"
    lesson = taught.correct("gift voucher expired", "vouchers", note="Vouchers have their own desk")
    answer = other.predict("gift voucher expired")
    assert (answer.label, answer.lessons[0].id) == ("vouchers", lesson.id)
    similar = other.predict("is the gift for me")
    assert "Vouchers have their own desk" in text_of(similar.prompt)


def test_a_note_reaches_the_critic_and_stays_in_the_critique(learner, model):
    learner.learn([Example("It is late", "shipping", note="Ordered, not yet delivered")])
    assert "Ordered, not yet delivered" in model.asked("critique")[0]
    assert learner.task.lessons()[0].critique.local_reason.startswith("Ordered, not yet delivered. ")


def test_a_correction_is_on_disk_before_the_model_is_called(taught, model, place):
    def look(messages):
        with Memory(place()) as memory:
            seen.extend(lesson.label for lesson in memory.task().lessons(words="voucher"))
        return "billing"

    seen = []
    model.will("answer", look)
    taught.correct("voucher", "bug")
    assert seen == ["bug"]


def test_a_correction_survives_a_provider_that_is_down_and_is_critiqued_later(hosted, server, caplog):
    learner = hosted()
    server.will(error(402))
    assert learner.correct("voucher", "bug", note="A known fault").critique is None
    assert "The correction is saved" in caplog.text
    assert "A known fault" in text_of(learner.predict("my voucher").prompt)
    learner.learn(TICKETS[:1])
    assert learner.task.lessons(words="voucher")[0].critique


def test_a_newer_file_replaces_a_label_but_never_a_correction(taught):
    text = TICKETS[0].input
    assert taught.learn([Example(text, "bug")]).lessons == {"relabelled": 1}
    assert taught.task.lesson("t1").critique.correct_answer == "bug"
    taught.correct(taught.task.lesson("t1"), "shipping", author="support")
    assert taught.learn(TICKETS).lessons == {"known": 5, "outranked": 1}
    history = [(given.label, given.source, given.author) for given in taught.task.history("t1")]
    assert history == [
        ("billing", "file", None),
        ("bug", "file", None),
        ("shipping", "correction", "support"),
    ]
    taught.learn(TICKETS, override=True)
    assert (taught.task.lesson("t1").label, taught.task.history("t1")[-1].label) == ("billing", "billing")


def test_confirming_a_label_protects_it_too(taught):
    taught.correct(TICKETS[0].input, "Billing")
    assert taught.learn([Example(TICKETS[0].input, "bug")]).lessons == {"outranked": 1}


def test_a_misspelt_label_goes_when_its_lesson_is_corrected_again(taught):
    taught.correct("voucher", "biling", new_label=True)
    taught.correct("voucher", "billing")
    assert list(taught.task.summary().lessons_by_label) == ["billing", "shipping", "bug"]


def test_a_critique_of_the_old_label_is_not_saved_over_a_correction(learner, open_learner, model):
    other = open_learner()
    model.will("answer", lambda messages: other.correct("late", "bug", critique=False) and "shipping")
    learner.learn([Example("late", "shipping"), Example("late", "shipping")])
    (lesson,) = learner.task.lessons()
    assert (lesson.label, lesson.critique) == ("bug", None)


def test_guidance_refreshes_once_corrections_have_accumulated(taught, model):
    for example in numbered(9):
        taught.correct(example.input, example.label)
    assert taught.task.guidance.get().version == 1
    taught.correct("one more", "bug")
    assert taught.task.guidance.get().version == 2
    assert len(model.asked("distil")) == 2


def test_a_described_label_is_prompted_and_may_be_new(taught):
    taught.task.labels.describe("legal", "Threats to sue")
    assert "- legal: Threats to sue" in taught.predict("sue").prompt[0]["content"]


def test_a_renamed_label_keeps_its_id_its_lessons_and_its_old_files(taught):
    before = taught.task.summary().task.label_for("billing").id
    taught.task.labels.rename("billing", "payments")
    answer = taught.predict("charged twice")
    assert (answer.label, taught.task.summary().task.label_for("payments").id) == ("payments", before)
    assert "Answer payments when" in text_of(answer.prompt)
    assert taught.task.lesson("t3").first_answer == "payments"
    assert taught.learn(TICKETS).lessons == {"known": 6}
    assert (
        taught.evaluate([Example("charged again", "billing")], strategies="EP_CRIT")
        .strategies["EP_CRIT"]
        .accuracy
        == 1
    )
    assert taught.memory.check() == []


def test_merged_labels_are_one(taught):
    with pytest.raises(InputError, match="merge them"):
        taught.task.labels.rename("bug", "Billing")
    taught.task.labels.merge("bug", into="billing")
    taught.learn([Example("new crash", "bug")])
    assert taught.task.summary().lessons_by_label == {"billing": 5, "shipping": 2}
    assert taught.memory.check() == []


def test_a_label_that_was_merged_away_cannot_be_edited_by_mistake(taught):
    taught.task.labels.describe("billing", "Charges")
    taught.task.labels.merge("bug", "billing")
    for edit in (taught.task.labels.describe, taught.task.labels.rename):
        with pytest.raises(InputError, match="merged into it"):
            edit("bug", "Faults")
    assert taught.task.info().label_for("billing").description == "Charges"
