"""Tasks whose label is a record."""

import csv
import json
import re
from pathlib import Path
from typing import Literal

import pydantic
import pytest
from helpers import files_holding, kind_of, text_of
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_in import completion
from tickets import question_in, tickets

from mentee import Example, InputError, Learner, read_examples

TOWNS = ["Oslo", "Lima", "Porto", "Turin", "Kyoto", "Quito", "Perth", "Ghent", "Tunis", "Delhi"]


def orders(count, seed=0):
    return [
        Example(
            f"{ticket.input} in {TOWNS[i % 10]}",
            {"team": ticket.label, "town": TOWNS[i % 10], "amount": 7 * i + 0.5 if i % 2 else None},
            id=f"o{i}",
        )
        for i, ticket in enumerate(tickets(count, seed))
    ]


class Extractor:
    """Names the word after the last "in" as the town, and always the same team."""

    def __init__(self):
        self.prompts, self.extra = [], {}

    def __call__(self, messages):
        self.prompts.append(messages)
        if kind_of(messages) == "critique":
            return json.dumps(
                {"correct_answer": "as given", "local_reason": "It says so.", "global_reason": "Copy."}
            )
        if kind_of(messages) == "distil":
            return json.dumps({"rules": ["Copy the town."]})
        town = re.findall(r" in (\S+)", question_in(messages))
        return json.dumps({"answer": {"team": "bug", "town": town[-1] if town else None} | self.extra})


@pytest.fixture
def extractor():
    return Extractor()


@pytest.fixture
def desk(open_learner, extractor):
    learner = open_learner(model=extractor)
    assert not learner.learn(orders(40), max_critiques=5).problems
    extractor.prompts.clear()
    return learner


def described(learner):
    return {field.name: str(field) for field in learner.task.info().fields}


def test_the_schema_is_inferred(desk):
    assert desk.task.info().kind == "record"
    assert described(desk) == {
        "team": "one of billing, bug, shipping",
        "town": "a phrase copied from the input (such as Delhi, Ghent, Kyoto)",
        "amount": "a number, or null",
    }


def test_a_spreadsheet_error_is_an_absent_number(open_learner):
    Path("t.csv").write_text("ticket,team,amount\nLate,shipping,7.5\nCrash,bug,#DIV/0!\n")
    learner = open_learner()
    rows = read_examples("t.csv", input="ticket", label=["team", "amount"], kind="record")
    learner.learn(rows)
    assert described(learner)["amount"] == "a number, or null"


def test_a_typical_phrase_goes_with_its_lessons(desk):
    desk.task.forget(*(row.id for row in orders(40) if row.label["town"] == "Delhi"))
    assert "Ghent, Kyoto, Lima" in described(desk)["town"]
    assert not files_holding("Delhi")


@pytest.mark.parametrize(
    ("taught", "expected"),
    [({}, {"home": "Oslo"}), ({"town": "Rome", "home": "Rome"}, {"town": "Oslo", "home": "Oslo"})],
)
def test_two_fields_share_words_only_if_a_lesson_does(open_learner, extractor, taught, expected):
    extractor.extra = {"home": "Oslo"}
    learner = open_learner(model=extractor)
    lessons = [Example("Lost in Lima", {"town": "Lima"}), Example("I live in Bern", {"home": "Bern"})]
    learner.learn([*lessons, Example("At home in Rome", taught or {"home": "Rome"})])
    assert learner.predict("I live in Oslo").label == expected


def test_one_call_fills_the_open_fields_and_the_classifier_the_closed_one(desk, extractor):
    text = "My parcel is late in Bergen"
    said = desk.predict(text)
    assert (said.label, said.label["amount"], len(extractor.prompts)) == (
        {"team": "shipping", "town": "Bergen"},
        None,
        1,
    )
    assert (said.confidence, said.fields["team"].confidence > 0.5) == (None, True)
    assert [text[start:end] for start, end in said.fields["town"].spans] == ["Bergen"]
    assert json.loads(json.dumps(said.to_dict()))["fields"]["town"]["spans"] == [[21, 27]]


@pytest.mark.parametrize("strategy", ["auto", "zero_shot", "EP_LABEL", "EP_CRIT", "SEM_CRIT", "EP+SEM_CRIT"])
@pytest.mark.parametrize(
    ("written", "kept"),
    [("bergen", "Bergen"), ("Bergenn", "Bergen"), ("Paris", None), ("Berg", "Bergen"), ("at", None)],
)
def test_a_copied_field_is_a_span_of_the_input_or_absent(desk, extractor, strategy, written, kept):
    extractor.extra = {"town": written}
    assert desk.predict("My parcel is late in Bergen", strategy=strategy).label["town"] == kept


def test_a_record_of_closed_fields_needs_no_call_and_has_a_confidence(open_learner, extractor):
    learner = open_learner(model=extractor)
    learner.learn(
        [Example(t.input, {"team": t.label, "paid": t.label == "billing"}) for t in tickets(60)],
        max_critiques=0,
    )
    for strategy in ("auto", "no_llm"):
        said = learner.predict("My invoice came twice", strategy=strategy, min_confidence=0.5)
        assert (said.label, extractor.prompts) == ({"team": "billing", "paid": True}, [])


def test_what_cannot_apply_says_why(desk, open_learner):
    assert (
        "only the fields that have a closed set" in desk.predict("My app crashes", strategy="no_llm").notice
    )
    with pytest.raises(InputError, match="no confidence"):
        desk.predict("My app crashes", min_confidence=0.5)
    learner = open_learner(task="towns")
    learner.learn([Example(row.input, {"town": row.label["town"]}) for row in orders(10)])
    with pytest.raises(InputError, match="no field with a closed set"):
        learner.predict("My app crashes", strategy="no_llm")


@pytest.mark.both_databases
def test_a_correction_changes_one_field_and_is_undone(desk):
    first = orders(2, 0)[1]
    lesson = desk.task.lesson("o1")
    assert desk.correct(lesson, {"Team": "bug"}).label == lesson.label | {"team": "bug"}
    assert "amount" not in desk.correct(lesson, {"amount": None}).label
    said = desk.predict(lesson.input)
    assert (said.label, said.confidence) == ({"team": "bug", "town": first.label["town"]}, 1)
    desk.task.undo()
    desk.task.undo()
    assert (desk.task.lesson("o1").label, desk.memory.check()) == (lesson.label, [])


def test_correcting_one_field_of_a_new_input_keeps_the_prediction_for_the_others(desk):
    assert desk.correct("My parcel is late in Bergen", {"amount": "12"}).label == {
        "team": "shipping",
        "town": "Bergen",
        "amount": 12,
    }


@pytest.mark.both_databases
def test_records_are_exported_frozen_and_forgotten(desk, open_learner, extractor):
    desk.learn([Example("The moon is late", {"team": "zeppelins", "colour": "ultramarine"}, id="odd")])
    desk.snapshot("v1")
    with open_learner("copy.mentee") as copy:
        copy.memory.import_records(json.loads(json.dumps(list(desk.memory.export()))))
        assert (copy.task.lessons(), described(copy)) == (desk.task.lessons(), described(desk))
        copy.task.forget_all()
    desk.task.forget("odd")
    frozen = open_learner(model=extractor, snapshot="v1")
    for learner in (desk, frozen):
        assert "zeppelins" not in text_of(learner.predict("My app crashes in Oslo").prompt)
    assert files_holding("zeppelins") == files_holding("ultramarine") == []


def test_masked_values_reach_no_model_or_file_and_come_back_in_the_answer(open_learner, extractor):
    learner = open_learner(model=extractor)
    rows = [Example(f"Write {i} in u{i}@example.org", {"town": f"u{i}@example.org"}) for i in range(4)]
    learner.learn(rows, mask=["email"])
    said = learner.predict("Reply in new@example.org")
    assert (said.label, said.fields["town"].spans) == ({"town": "new@example.org"}, ((9, 24),))
    assert files_holding("example.org") == [p for p in extractor.prompts if "example.org" in text_of(p)] == []
    assert (
        learner.evaluate([Example("Reply in x@example.org", {"town": "x@example.org"})])
        .strategies["auto"]
        .accuracy
        == 1
    )


class Order(pydantic.BaseModel):
    team: Literal["billing", "shipping", "bug", "legal"]
    town: str | None = pydantic.Field(None, description="Where it happened")
    amount: float | None = None
    extras: list[str] = []


def test_a_pydantic_schema_reaches_the_provider_and_holds_the_lessons(server, open_learner, extractor):
    server.decide = lambda request: completion(extractor(request.messages))
    learner = open_learner(model="openai:stand-in")
    learner.learn(orders(12), schema=Order)
    learner.predict("My app crashes in Oslo")
    sent = server.received[-1].body["response_format"]["json_schema"]["schema"]["properties"]["answer"]
    assert sent["properties"]["team"] == {"type": "string", "enum": ["billing", "shipping", "bug", "legal"]}
    assert sent["properties"]["amount"] == {"anyOf": [{"type": "number"}, {"type": "null"}]}
    assert (sent["required"], sent["additionalProperties"]) == (list(Order.model_fields), False)
    for label, problem in (
        ({"team": "sales"}, "one of billing"),
        ({"size": 1}, "no field 'size'"),
        ({"amount": "lots"}, "takes a number"),
    ):
        with pytest.raises(InputError, match=problem):
            learner.learn([Example("Hello", label)])


@pytest.mark.parametrize(
    "schema",
    [
        "[]",
        "{",
        '{"properties": {"a": {"type": "object"}}}',
        '{"properties": {"a": {"$ref": "#/no"}}}',
        '{"properties": {"a": 1}}',
    ],
)
def test_a_schema_that_cannot_be_used_is_named(learner, schema):
    Path("schema.json").write_text(schema)
    with pytest.raises(InputError, match="schema"):
        learner.learn(orders(4), schema="schema.json")


def test_columns_become_fields_and_come_back_as_columns(server, extractor, mentee):
    server.decide = lambda request: completion(extractor(request.messages))
    with Path("train.csv").open("w", newline="") as stream:
        rows = [
            [row.input, row.label["team"], row.label["town"], f"{i + 1}.200,50 €", f"{i + 13}/02/2031"]
            for i, row in enumerate(orders(15))
        ]
        csv.writer(stream).writerows([["text", "team", "town", "amount", "due"], *rows])
    labels = [flag for name in ("team", "town", "amount", "due") for flag in ("--label", name)]
    flags = ["--model", "openai:stand-in", "--embedder", "local:minilm", "--max-critiques", "0"]
    assert "due: a date" in mentee("learn", "train.csv", "--kind", "record", *labels, *flags).err
    first = json.loads(mentee("memory", "list", "--json").out.splitlines()[0])["label"]
    assert (first["amount"], first["due"]) == (1200.5, "2031-02-13")
    mentee("predict", "train.csv", "--output", "out.csv")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as stream:
        row = next(csv.DictReader(stream))
    assert (row["prediction_town"], row["prediction_team"], row["prediction_due"]) == (
        "Oslo",
        row["team"],
        "",
    )
    assert "0,5" < row["confidence_team"] < "1"  # With the file's own decimal mark.
    fields = json.loads(mentee("eval", "train.csv", "--strategy", "auto", "--json").out)["strategies"][
        "auto"
    ]["fields"]
    assert fields["town"] == {"accuracy": 1, "precision": 1, "recall": 1, "f1": 1}
    mentee("eval", "train.csv", "--strategy", "auto", "--metric", "f1:town", "--fail-under", "0.9")
    mentee("eval", "train.csv", "--strategy", "auto", "--metric", "recall:due", "--fail-under", "0.9", code=4)
    assert '"town": "Oslo"' in mentee("correct", "--text", rows[0][0], "--to", "team=bug").out


def test_the_embedded_model_is_held_to_the_schema(open_learner):
    learner = open_learner(model="local:smollm2-135m")
    learner.learn(orders(8), schema=Order, max_critiques=1)
    text = "My parcel is late in Bergen"
    for strategy in ("zero_shot", "auto", "probe"):
        order = Order(**learner.predict(text, strategy=strategy).label)
        assert (order.town or "") in text


values = st.one_of(st.text(min_size=1).filter(str.strip), st.integers(-(2**40), 2**40), st.booleans())


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from(["a", "b c", "Input"]), values, min_size=1))
def test_any_record_survives_an_export(tmp_path_factory, record):
    with Learner(
        tmp_path_factory.mktemp("m") / "m.mentee", embedder=lambda texts: [[1.0]] * len(texts)
    ) as learner:
        learner.learn([Example("text", record)], max_critiques=0)
        learner.memory.import_records(json.loads(json.dumps(list(learner.memory.export()))), "copy")
        assert learner.memory.task("copy").lessons() == learner.task.lessons()


def test_work_that_needs_a_set_of_labels_says_so(server, open_learner, mentee):
    open_learner(model="openai:stand-in", embedder="local:minilm").learn(orders(20), max_critiques=0)
    Path("own").mkdir()
    for side, rows in (("train", orders(20)), ("test", orders(4, seed=1))):
        lines = (json.dumps({"text": row.input, "label": dict(row.label)}) for row in rows)
        Path(f"own/{side}.jsonl").write_text("\n".join(lines))
    assert "needs labels to choose" in mentee("label", "own/test.jsonl", code=2).err
    assert "--strategy auto" in mentee("eval", "own/test.jsonl", "--curve", code=2).err
    study = mentee("study", "run", "--dataset", "own", "--model", "openai:stand-in", code=2)
    assert ("records" in study.err, server.received) == (True, [])
