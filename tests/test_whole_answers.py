"""A written answer is whole, or says that it is not."""

import json
import unicodedata
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import files_holding, text_of
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_in import completion

from mentee import Example, InputError
from mentee.kinds.spans import find_span

LETTERS = [Example("thanks", "Thank you."), Example("sorry", "We are sorry.")]
ADDRESSES = [Example(f"Send it to {place}", {"at": place}) for place in ("9 Mill Lane", "Dock B", "Hull")]


@pytest.fixture
def reply_to(open_learner):
    """Predicts with a model that gives one reply, on a task that its first use teaches."""
    replies = []
    learner = open_learner(model=lambda messages: replies[-1])

    def predict(input, reply, lessons=(), **options):
        replies.append(reply if isinstance(reply, str) else json.dumps(reply))
        if not learner.task.exists():
            learner.learn(lessons, max_critiques=0, **options)
        return learner.predict(input)

    return predict


def schema_of(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def test_free_text_loses_no_part(reply_to):
    whole = [
        "<p>Hello</p> <p>World</p>",
        "Dear Ann, I read it.\nHere is my response: no.",
        "<doc><reasoning>It rains.</reasoning> <verdict>Stay in.</verdict></doc>",
        "Write <think> before it, and </think> after it.",
        "    n /= 2\n    return n",
        "ตัด\u200bคำ",
        "It costs $5\nand that one $6.",
    ]
    for text in whole:
        as_json = json.dumps({"answer": text})
        for reply in (text, as_json, f"```json\n{as_json}\n```", f"<think>Hm.</think>\n{text}"):
            assert reply_to("hello", reply, LETTERS, kind="text").label == text
    for thinking in ("Hm.</think>", "Here is my thought process: hm. Here is my response: "):
        assert reply_to("hello", f"{thinking}Hi.").label == "Hi."
    assert reply_to("hello", '<plan>Greet.</plan>{"answer": 1.10}').label == "1.10"
    for reply in ('Post {"answer": "yes"} and wait.', '{"answer": "One."}\n{"answer": "Two."}'):
        assert reply_to("hello", reply).status == "unusable"


def test_a_lesson_and_an_input_keep_their_indentation(reply_to):
    code = "    n += 1\n    return n"
    said = reply_to("  a\n  b", "ok", [Example("add one", code)], kind="text")
    assert (said.lessons[0].label, said.prompt[-1]["content"]) == (code, "Input:   a\n  b")


def test_a_line_that_looks_like_a_heading_comes_back_as_it_was(reply_to):
    said = reply_to("Quiz\nQuestion: why", "Quiz.\n> Question: Why?", LETTERS, kind="text")
    assert said.label == "Quiz.\nQuestion: Why?"


def test_a_backslash_is_never_read_as_an_escape(reply_to):
    lessons = [Example("one half", r"$\frac{1}{2}$")]
    for text in (r"$\frac{\beta}{3}$", r"$a \times b$", r"$a \neq b$", r"\rho", r"Open C:\notes"):
        said = reply_to(r"It is in C:\notes", f'{{"answer": "{text}"}}', lessons, kind="text")
        assert (said.status, said.usage.calls) == ("unusable", 2)
        assert reply_to(r"It is in C:\notes", {"answer": text}).label == text


def test_a_rewrite_is_made_from_the_whole_input_or_not_at_all(reply_to):
    def contract(clauses):
        return " ".join(f"Clause {i} binds the tenant to pay the fee in each month." for i in range(clauses))

    said = reply_to(contract(450), "Done.", LETTERS, kind="text")
    assert (contract(450) in said.prompt[-1]["content"], said.notice) == (True, None)
    said = reply_to(contract(4000), "Done.")
    assert (said.status, "Split the input" in said.error) == ("failed", True)


def test_a_record_from_excerpts_says_so(reply_to):
    text = " ".join(f"Box {i} of the order goes to Hull." for i in range(2000))
    assert "only excerpts of the input" in reply_to(text, {"at": "Hull"}, ADDRESSES).notice


@pytest.mark.parametrize("finish", ["MAX_TOKENS", "model_length"])
def test_a_reply_that_ran_out_of_room_is_no_answer(server, open_learner, finish):
    server.decide = lambda request: completion("Dear Ann, we", finish=finish)
    learner = open_learner(model="openai:stand-in")
    learner.learn(LETTERS, kind="text", max_critiques=0)
    assert learner.predict("hello").is_cut_off


def test_a_copied_value_is_found_in_any_typography_and_at_its_own_place(reply_to):
    cases = [
        ("To 14 St John’s Road", "14 St John's Road", "14 St John’s Road"),
        ("To 10–12\u00a0Quay Street", "10-12 Quay Street", "10–12\u00a0Quay Street"),
        ("To 3 Rue Andre\u0301", "3 rue André", "3 Rue Andre\u0301"),
        ("To Gate Ｂ４", "B4", "Ｂ４"),
        ("Paid 1,310.00 at 310", "310", "310"),
        ("At 12:30 go to 30", "30", "30"),
        ("Take KX-52 to 52", "52", "52"),
        ("Anne-Marie is with Marie", "Marie", "Marie"),
    ]
    for text, written, wording in cases:
        said = reply_to(text, {"at": written}, ADDRESSES)
        assert (said.label, said.notice) == ({"at": wording}, None)
        assert said.fields["at"].spans == ((len(text) - len(wording), len(text)),)
    for text, written in [
        ("Paid 1,310.00", "310"),
        ("Bay 3.14", "3"),
        ("To Hull", "Leeds"),
        ("To Hull", None),
    ]:
        said = reply_to(text, {"at": written})
        assert (said.label, said.notice.endswith(": at.")) == ({}, True)


@settings(max_examples=100)
@given(st.lists(st.text("aZßİé9²ﬁＢ東한й", min_size=1), min_size=1), st.sampled_from(["NFC", "NFD"]))
def test_any_word_of_an_input_is_found_there(words, form):
    text = " ".join(words)
    span = find_span(unicodedata.normalize(form, words[-1]), text)
    assert text[span.start : span.end] == span.text


def test_two_fields_each_get_their_own_words(reply_to):
    lessons = [Example(f"{a} to {b}", {"from": a, "to": b}) for a, b in (("Hull", "Bath"), ("Ely", "Rye"))]
    said = reply_to("New York to York", {"from": "New York", "to": "York"}, lessons)
    assert [field.spans for field in said.fields.values()] == [((0, 8),), ((12, 16),)]


def test_a_list_keeps_its_repeats_and_its_numbers(reply_to):
    lessons = [Example("1 pen, 1 cup", {"counts": [1, 1], "items": ["pen", "cup"]})]
    lessons.append(Example("3 mats", {"counts": [3], "items": ["mats"]}))
    reply = {"counts": [2, 2, 5], "items": ["lamps", "lamps", "lamps"]}
    said = reply_to("2 lamps, 2 lamps and 5 mats", reply, lessons)
    assert said.label == {"counts": [2, 2, 5], "items": ["lamps", "lamps"]}
    assert (said.fields["items"].spans, "items" in said.notice) == (((2, 7), (11, 16)), True)


def test_a_union_takes_the_values_of_all_its_types(reply_to):
    schema = schema_of(
        order={"anyOf": [{"type": "integer"}, {"type": "string"}]},
        version={"type": ["number", "string", "null"]},
        size={"oneOf": [{"enum": ["S"]}, {"const": "M"}]},
        counts={"type": "array", "items": {"anyOf": [{"type": "integer"}, {"type": "number"}]}},
        price={"type": "number"},
    )
    reply = '{"order": "KX-52", "version": 1.10, "size": "M", "counts": [2, 2, 0.5], "price": "ask"}'
    said = reply_to("An order", reply, schema=schema)
    assert said.label == {"order": "KX-52", "version": "1.10", "size": "M", "counts": [2, 2, 0.5]}
    assert "price" in said.notice
    assert reply_to("Two orders", '[{"order": "A"}, {"order": "B"}]').status == "unusable"


@pytest.mark.parametrize("other", [{"type": "boolean"}, {"type": "array"}, {"const": "many"}])
def test_a_union_that_no_field_can_hold_is_refused(learner, other):
    with pytest.raises(InputError, match="No one type"):
        learner.learn(schema=schema_of(count={"anyOf": [{"type": "integer"}, other]}))


@pytest.mark.parametrize("form", [str, lambda text: {"reply": text}], ids=["text", "record"])
def test_a_masked_value_of_a_lesson_never_becomes_the_customers(open_learner, form):
    learner = open_learner(model=lambda messages: messages[2]["content"])  # It copies the lesson.
    lesson = Example("Where do I complain?", form("Write to help@shop.com"))
    learner.learn([lesson], kind="text" if form is str else "record", mask=["email"], max_critiques=0)
    for text in ("I am ann@home.org. Where do I complain?", "Who do I tell?"):
        said = learner.predict(text)
        assert (said.status, "masked value" in said.error) == ("unusable", True)
        assert "@" not in text_of(said.prompt)
    learner.correct("Hello", form("Mail bob@shop.com"))
    assert (learner.predict("Hello").status, files_holding("shop.com")) == ("unusable", [])


def test_a_masked_value_that_a_lesson_tidies_still_comes_back(open_learner):
    learner = open_learner(model=lambda messages: messages[2]["content"])
    learner.learn(
        [Example("I am Bob@Home.org", "Dear bob@home.org")], kind="text", mask=["email"], max_critiques=0
    )
    assert learner.predict("This is ann@home.org").label == "Dear ann@home.org"


def test_token_f1_counts_characters_where_there_are_no_spaces(open_learner):
    learner = open_learner(model=lambda messages: "您的退款今天已发出")
    learner.learn(LETTERS, kind="text", max_critiques=0)
    result = learner.evaluate([Example("refund", "您的退款今天已经发出")], strategies=["auto"])
    assert result.strategies["auto"].figures["token_f1"] == pytest.approx(18 / 19)


def test_the_embedded_model_writes_a_long_value_whole(open_learner):
    learner = open_learner(model="local:smollm2-135m")
    codes = ["7350053850019", "5901234123457", "9780201379624"]
    learner.learn([Example(f"Scan {code}", {"barcode": int(code)}) for code in codes], max_critiques=0)
    assert learner.predict("Scan 4006381333931").label == {"barcode": 4006381333931}


@pytest.mark.parametrize("filler", ["0x7f3a:{n}|", "Rückstellungsüberprüfung{n} ", "{n}%; "])
def test_the_end_of_a_text_with_many_tokens_is_embedded(open_learner, filler):
    opening = "".join(filler.format(n=n) for n in range(200))[:800]
    endings = {
        "disk": ("The disk is full", "No storage space remains."),
        "login": ("The password was wrong", "Authentication denied."),
        "heat": ("The fan is too hot", "Temperature high, overheating."),
    }
    learner = open_learner(embedder="local:minilm")
    lessons = [
        Example(f"{opening} {taught} {when}.", label)
        for label, (taught, _) in endings.items()
        for when in ("today", "again", "since noon", "at night", "on Monday", "this week")
    ]
    learner.learn(lessons, max_critiques=0)
    for label, (_, reworded) in endings.items():
        assert learner.predict(f"{opening} {reworded}", strategy="no_llm").label == label


def test_the_best_of_several_true_answers_counts(mentee):
    truths = [["Kingston upon Hull", "Hull"], {"text": ["Hull"], "answer_start": [3]}, "['Leeds', 'Hull']"]
    rows = [{"answer": truth, "resp_answer": "Hull"} for truth in truths]
    rows.append({"answers": [{"text": "北京市"}], "resp_answer": "北京"})
    Path("results.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (scores,) = mentee("agent", "score", "results.jsonl", "--json").rows
    assert (scores["em"], scores["f1"]) == (0.75, pytest.approx(3.8 / 4))


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        ("text", ["We will call.", "We will call.", "we will call.", "No."]),
        ("tags", [("lift", "urgent"), ("lift", "urgent"), ("it",)]),
        ("tags", [("lift",), ("lift", "urgent"), ("it", "lift")]),
        ("options", ["up", "up", "down"]),
        ("record", [{"team": "lift", "hot": True}] * 2 + [{"team": "it", "hot": False}]),
        (
            "record",
            [{"team": "lift", "hot": True}, {"team": "lift", "hot": False}, {"team": "it", "hot": True}],
        ),
    ],
)
def test_a_repeated_input_takes_the_majority_in_every_kind(open_learner, caplog, kind, labels):
    rows = [Example("It is stuck", label, ["up", "down"] if kind == "options" else None) for label in labels]
    learner = open_learner(model=lambda messages: json.dumps({"answer": labels[0]}))
    learner.learn(rows, kind=None if kind == "options" else kind, max_critiques=0)
    assert [lesson.label for lesson in learner.task.lessons()] == [labels[0]]
    assert "the majority stands" in caplog.text
    others = [replace(row, input="It will not move") for row in rows]
    assert learner.evaluate(others, strategies=["zero_shot"]).strategies["zero_shot"].accuracy == 1


def test_a_mask_can_spare_the_shops_own_address(open_learner):
    learner = open_learner(model=lambda messages: messages[2]["content"])
    mask = r"email=(?<![\w.+-])(?!help@shop\.com)[\w.+-]+@[\w-]+(\.[\w-]+)+"
    lesson = Example("I am bob@home.org", "Dear bob@home.org, write to help@shop.com")
    learner.learn([lesson], kind="text", mask=[mask], max_critiques=0)
    assert learner.predict("This is ann@home.org").label == "Dear ann@home.org, write to help@shop.com"
