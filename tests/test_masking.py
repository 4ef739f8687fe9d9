import pytest
from helpers import embed_words, files_holding, text_of
from hypothesis import given
from hypothesis import strategies as st

from mentee import Example, InputError
from mentee.masking import checked_masks, masked

MASKS = checked_masks(["all", r"order=ORD-\d+"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to jo.o'hara+x@mail.example.org.", "Write to [EMAIL]."),
        ("a@example.com, b@example.com, a@example.com", "[EMAIL], [EMAIL_2], [EMAIL]"),
        ("Card 4111 1111 1111 1111 12/27 and 378282246310005", "Card [CARD] 12/27 and [CARD_2]"),
        ("Call +44 (0)20 7946 0958 or (202) 555-0143", "Call [PHONE] or [PHONE_2]"),
        ("电话13800138000谢谢", "电话[PHONE]谢谢"),
        ("About ORD-12345678901", "About [ORDER]"),
        ("Paid 1.234.567 on 2024-02-01 10:30, or 01.02.2024; room 12345", None),
    ],
)
def test_personal_data_gets_typed_placeholders(text, expected):
    assert masked(Example(text), MASKS).input == (expected or text)


@given(st.text("0123456789 -+().@aORD[]_", max_size=40))
def test_masking_twice_changes_nothing(text):
    once = masked(Example(text), MASKS)
    assert masked(once, MASKS) == once


def test_nothing_personal_is_embedded_stored_or_sent(open_learner, model):
    embedded = []

    def embed(texts):
        embedded.extend(texts)
        return embed_words(texts)

    def question(who, label=None):
        options = [f"{who}@example.com", f"{who}@example.org"]
        private = {"id": options[0], "note": f"ask {options[0]}", "metadata": {"from": [options[0]]}}
        return Example(f"Reply to {options[1]} about {len(who)}", label and options[1], options, **private)

    learner = open_learner(embedder=embed, product_defaults=True)
    learner.learn([question("zq", True), question("zqzq", True)], mask=["email"])
    learner.correct(question("zqzqzq"), "zqzqzq@example.com")
    answer = learner.predict(question("zqzqzq"))
    assert (answer.label, answer.input) == ("zqzqzq@example.com", question("zqzqzq").input)
    learner.evaluate([question("zqq", True)], suggestibility=True)
    learner.search("zq@example.com")
    assert "@example" not in "".join([*embedded, *map(text_of, model.prompts)])
    assert files_holding("@example") == []


def test_a_mask_is_refused_while_lessons_hold_what_it_would_hide(learner):
    learner.learn([Example("from a@example.com", "x")], max_critiques=0)
    with pytest.raises(InputError, match="already holds"):
        learner.learn([Example("hello", "x")], mask=["email"])
