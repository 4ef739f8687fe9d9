from pathlib import Path

import pytest
from helpers import TICKETS, embed_words, files_holding, text_of, write_csv
from hypothesis import given
from hypothesis import strategies as st

from mentee import Example, InputError, read_examples
from mentee.masking import checked_masks, masked

pytestmark = pytest.mark.both_databases

MASKS = checked_masks(["all", r"order=ORD-\d+", r"code=AB\d+"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to jo.o'hara+x@mail.example.org.", "Write to [EMAIL]."),
        ("a@example.com, b@example.com, a@example.com", "[EMAIL], [EMAIL_2], [EMAIL]"),
        ("Card 4111 1111 1111 1111 12/27 and 378282246310005", "Card [CARD_2] 12/27 and [CARD]"),
        ("4111\t1111\t1111\t1111 or 3782\r\n822463 \n10005", "[CARD] or [CARD_2]"),
        ("card 4111111111\n111111, thanks", "card [CARD], thanks"),
        ("sums\n41\n111\n111\n11\n111\n111", None),
        ("Call +44 (0)20 7946 0958 or (202) 555-0143", "Call [PHONE_2] or [PHONE]"),
        ("电话13800138000谢谢", "电话[PHONE]谢谢"),
        ("About ORD-12345678901", "About [ORDER]"),
        ("order 12 4111111111111111 12/25", "order 12 [CARD] 12/25"),
        ("2024-02-01 415-555-2671 415-555-2672", "2024-02-01 [PHONE] [PHONE_2]"),
        ("on 2024-02-01 020 7946 0958", "on 2024-02-01 [PHONE]"),
        ("x-4155552671, phone+14155552671, 4155552673.0", "x-[PHONE], phone[PHONE_2], [PHONE_3]"),
        ("Re: [AB123] from ab.AB124@example.com", "Re: [[CODE]] from [EMAIL]"),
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

    learner = open_learner(embedder=embed)
    learner.learn([question("zq", True), question("zqzq", True)], mask=["email"])
    learner.correct(question("zqzqzq"), "zqzqzq@example.com")
    answer = learner.predict(question("zqzqzq"))
    assert (answer.label, answer.input) == ("zqzqzq@example.com", question("zqzqzq").input)
    learner.evaluate([question("zqq", True)], suggestibility=True)
    learner.search("zq@example.com")
    assert "@example" not in "".join([*embedded, *map(text_of, model.prompts)])
    assert files_holding("@example") == []


def test_a_mask_is_refused_while_lessons_hold_what_it_would_hide(learner):
    learner.learn([Example("from a@example.com", "x")])
    with pytest.raises(InputError, match="already holds"):
        learner.learn([Example("hello", "x")], mask=["email"])


def test_a_guide_adds_masks_and_drops_none(learner):
    learner.learn([Example("hello", "x")], mask=["email"])
    Path("guide.toml").write_text("mask = ['phone']")
    learner.learn([Example("a@example.com 415-555-2671", "x")], guide="guide.toml")
    assert learner.task.lessons()[-1].input == "[EMAIL] [PHONE]"


def test_the_names_of_fields_are_masked_too(learner, model):
    votes = {"a@example.com": "yes", "all": {"b@example.com": "no"}}
    learner.learn([Example({"text": "hello", "c@example.com": "seen"}, "x", metadata=votes)], mask=["email"])
    assert learner.task.lessons()[0].metadata == {"[EMAIL_2]": "yes", "all": {"[EMAIL_3]": "no"}}
    assert "@example" not in "".join(map(text_of, model.prompts))
    assert files_holding("@example") == []


@pytest.mark.file_only
def test_the_page_of_an_evaluation_is_masked(mentee, server):
    hosted = ("--model", "openai:m", "--embedder", "openai:words")
    mentee("learn", write_csv("train.csv", TICKETS), *hosted, "--mask", "email", "--max-critiques", 0)
    Path("test.csv").write_text("id,text,label\nid@example.com,Billed twice says ann@example.com,bug\n")
    mentee("eval", "test.csv", "--strategy", "no_llm", "--html", "page.html")
    page = Path("page.html").read_text("utf-8")
    assert ("twice says [EMAIL]" in page, "@example" in page) == (True, False)


@pytest.mark.file_only
def test_a_backup_lacks_the_files_that_were_uploaded_to_a_masked_task(serve, mentee):
    api = serve("--embedder", "openai:e", "--strategy", "no_llm")
    examples = [{"input": one.input, "label": one.label} for one in TICKETS]
    for task, mask in (("masked", ["email"]), ("plain", [])):
        api.finished(api("POST", f"/v1/tasks/{task}/learn", {"examples": examples, "mask": mask}, 202))
        upload = f"text\nparcel for {task}@example.com\n".encode()
        assert api.finished(api("POST", f"/v1/tasks/{task}/files/label", upload, 202))["state"] == "done"
    mentee("memory", "backup", "backup.mentee")
    copy = Path("backup.mentee").read_bytes()
    assert (b"masked@example" in copy, b"plain@example" in copy) == (False, True)


def test_a_column_that_the_task_must_remember_cannot_have_a_masked_name(learner):
    Path("train.csv").write_text("Subject,ann@example.com\nhello,x\n")
    examples = read_examples("train.csv", input="Subject", label="ann@example.com")
    with pytest.raises(InputError, match="name of the column"):
        learner.learn(examples, mask=["email"])
    assert learner.learn(examples, mask=["name=[A-Z][a-z]+"]).lessons == {"added": 1}
