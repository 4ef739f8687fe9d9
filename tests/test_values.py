"""A value's type and format are decided once, and stored with the task. The rows are model-written."""

import csv
import json
import random
from datetime import date, timedelta
from pathlib import Path

import pytest
from helpers import embed_words
from hypothesis import given, settings
from hypothesis import strategies as st

from mentee import Example, InputError, Learner, read_examples
from mentee.data.values import Format, best_formats, lossless

TOWNS = ["Paris", "Bergen", "Lima"]


def learn_column(learner, cells, start=0, **options):
    with Path("rows.csv").open("w", newline="", encoding="utf-8") as stream:
        rows = [[f"row {'x' * i}", cell, "a"] for i, cell in enumerate(cells, start)]
        csv.writer(stream).writerows([["text", "value", "other"], *rows])
    examples = read_examples("rows.csv", input="text", label=["value", "other"], kind="record")
    learner.learn(examples, max_critiques=0, **options)
    return [lesson.label["value"] for lesson in learner.task.lessons()]


def guide(text):
    Path("guide.toml").write_text(text)
    return "guide.toml"


def described(learner):
    return {field.name: str(field) for field in learner.task.info().fields}


@pytest.mark.parametrize(
    ("format", "cell", "value"),
    [
        ("1.234,5", "1.234,50 €", 1234.5),
        ("1.234,5", "1 234,5", 1234.5),
        ("1.234,5", "5,000", 5),
        ("1.234,5", "12.5", None),
        ("1,234.5", "$1,234.50", 1234.5),
        ("1,234.5", "CHF 1'234.50", 1234.5),
        ("1,234.5", "1,23,456", 123456),
        ("1,234.5", "($12.50)", -12.5),
        ("1,234.5", "12.50-", -12.5),
        ("1,234.5", "-£3", -3),
        ("1,234.5", "347.17 DR", -347.17),
        ("1,234.5", "353.75Cr", 353.75),
        ("1,234.5", "25%", 25),
        ("1,234.5", "1e-05", 0.00001),
        *[("1,234.5", cell, None) for cell in ("12,5", "12 apples", "nan", "INC 481", "PHP-12", "1e999")],
        ("1234", "5,000", 5000),
        ("1234", "12,5", 12.5),
        ("1234", "1.250", None),
        ("DD.MM.YYYY", "4. 3. 2031.", date(2031, 3, 4)),
        ("DD/MM/YYYY", "03/25/2031", None),
        ("%m/%d/%y", "3/4/31 3:04 PM", date(2031, 3, 4)),
        ("YY-MM-DD", "31-03-04", date(2031, 3, 4)),
        ("YYYY-MM-DD", "04/03/2031", None),
        *[
            ("MM/DD/YYYY", cell, date(2031, 3, 4))
            for cell in ("2031.03.04.", "2031年3月4日", "4-Mar-31", "Tue, March 4th, 2031", "4. März 2031")
        ],
    ],
)
def test_a_cell_is_read_by_its_format(format, cell, value):
    assert Format.parse(format).read(cell) == value


@given(st.lists(st.text("0123456789.,-/ ()€eT:²٣", max_size=12) | st.text(max_size=12), min_size=1))
def test_any_cells_get_a_format_that_can_be_stored(cells):
    assert all(Format.parse(str(one)) == one for one in (*best_formats(cells), *lossless(cells)))


@pytest.mark.parametrize(
    "cells",
    [
        ["ORD-1234", "ORD-77"],
        ["INC 481", "REQ 481"],
        ["100 USD", "100 EUR"],
        ["5%", "5"],
        ["1.10", "1.1", "2.0"],
        ["1.2.10", "2.11.13"],
        ["2031-05-17 09:30", "2031-05-17 18:00"],
        ["01067", "10115"],
        ["12E3", "40E1"],
        ["4000123412341234567", "4000123412341234568"],
        ["25/03/2031", "03/25/2031"],
    ],
    ids=str,
)
def test_a_label_column_stays_text_if_anything_would_be_lost(learner, cells):
    assert learn_column(learner, cells) == cells


def test_a_later_file_is_read_as_the_first_was(learner):
    learn_column(learner, ["25/03/2031", "04/03/2031"])
    assert learn_column(learner, ["04/03/2031"], start=2) == ["2031-03-25", "2031-03-04", "2031-03-04"]
    with pytest.raises(InputError, match=r"'value' takes a date, written like DD/MM/YYYY, not '03/25/2031'"):
        learn_column(learner, ["03/25/2031", "04/03/2031"])
    assert learner.correct("row", {"value": "05/03/2031"}, critique=False).label["value"] == "2031-03-05"


def test_a_correction_and_a_reply_are_read_as_the_file_was(open_learner):
    reply = {"value": "2.500", "other": "a"}
    learner = open_learner(model=lambda messages: json.dumps(reply))
    assert learn_column(learner, ["1.200,50 €", "7 €"]) == [1200.5, 7]
    assert learner.predict("new").label["value"] == 2500
    for written, number in (("3.000", 3000), ("12.5", 12.5), ("1,25 €", 1.25)):
        assert learner.correct("row", {"value": written}, critique=False).label["value"] == number
    with pytest.raises(InputError, match="100 USD"):
        learner.correct("row", {"value": "100 USD"})


def test_a_code_is_refused_by_a_number_field_until_a_guide_makes_it_text(learner):
    learn_column(learner, ["10115", "80331"])
    with pytest.raises(InputError, match='value = "text"'):
        learner.correct("row", {"value": "01067"})
    learner.learn(guide=guide('[label_formats]\nvalue = "text"'), max_critiques=0)
    assert learner.correct("row", {"value": "01067"}, critique=False).label["value"] == "01067"


@pytest.mark.parametrize(
    ("cells", "format", "values"),
    [
        (["04/03/2031", "05/06/2031"], "MM/DD/YYYY", ["2031-04-03", "2031-05-06"]),
        (["1.250", "3.125"], "1.234,5", [1250, 3125]),
    ],
)
def test_where_every_label_is_ambiguous_a_guide_must_say(learner, cells, format, values):
    with pytest.raises(InputError, match=f'No cell of .value. shows.*value = "{format}"'):
        learn_column(learner, cells)
    assert learn_column(learner, cells, guide=guide(f'[label_formats]\nvalue = "{format}"')) == values


@pytest.mark.both_databases
def test_a_format_is_exported_and_undone_with_its_file(learner):
    learn_column(learner, ["2031-01-01"])
    learn_column(learner, ["25/03/2031"], start=1)
    learner.memory.import_records(json.loads(json.dumps(list(learner.memory.export()))), "copy")
    assert learner.memory.task("copy").info().fields[0].format == "DD/MM/YYYY"
    learner.task.undo()
    assert learn_column(learner, ["03/25/2031"], start=1) == ["2031-01-01", "2031-03-25"]


def test_a_scale_keeps_its_decimal_mark(learner):
    learner.learn([Example(f"offer {s}", s) for s in ("1,000", "500", "750")], kind="scale", max_critiques=0)
    with pytest.raises(InputError, match="not '2,5'"):
        learner.correct("offer", "2,5")
    assert learner.task.info().values == ("500", "750", "1,000")


def orders(count, write_day=lambda day: f"{day:%d/%m/%Y}", write_amount=lambda amount: f"{amount:,}"):
    rng = random.Random(count)
    for _ in range(count):
        day, amount = date(2031, 1, 1) + timedelta(rng.randrange(700)), round(10 ** rng.uniform(2, 4))
        label = "closed" if day.weekday() > 4 else "big" if amount > 1000 else "small"
        yield Example({"day": write_day(day), "amount": write_amount(amount)}, label)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Learner(tmp_path_factory.mktemp("m") / "m.mentee", embedder=embed_words, progress=False) as learner:
        learner.learn(list(orders(120)), max_critiques=0)
        yield learner


rows = st.fixed_dictionaries(
    {
        "day": st.sampled_from(["03/05/2031", "05/03/2031", "03/25/2031", "2031-03-08", "soon", ""]),
        "amount": st.sampled_from(["5,000", "5.000", "12,5", "12.5", "1.234,5", "300", "n/a"]),
    }
)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(rows, min_size=2, max_size=5))
def test_a_row_gets_the_same_answer_alone_and_in_any_batch(shop, batch):
    for row, together in zip(batch, list(shop.predict_many(batch, strategy="no_llm")), strict=True):
        (alone,) = shop.predict_many([row], strategy="no_llm")
        assert (alone.status, alone.label, alone.error) == (together.status, together.label, together.error)
        assert alone.confidence == pytest.approx(together.confidence, abs=1e-4)


def test_a_cell_that_does_not_fit_fails_only_its_row(shop):
    cells = [("05/03/2031", "5,000"), ("05/03/2031", "12,5"), ("03/25/2031", "300"), ("03/05/2031", "300")]
    said = list(shop.predict_many([{"day": day, "amount": n} for day, n in cells], strategy="no_llm"))
    assert [answer.label for answer in said] == ["big", None, None, "closed"]
    assert "'amount' takes a number, written like 1,234.5, not '12,5'" in said[1].error
    assert "'day' takes a date, written like DD/MM/YYYY, not '03/25/2031'" in said[2].error
    with pytest.raises(InputError, match="DD/MM/YYYY"):
        shop.learn(list(orders(30, write_day=lambda day: f"{day:%m/%d/%Y}")), max_critiques=0)


def test_debits_and_dotted_dates_are_features(learner):
    written = {
        "write_day": lambda day: f"{day:%Y.%m.%d.}",
        "write_amount": lambda amount: f"{abs(amount - 1000)}.00 {'DR' if amount > 1000 else 'CR'}",
    }
    learner.learn(list(orders(120, **written)), max_critiques=0)
    assert (
        learner.evaluate(list(orders(50, **written)), strategies=["no_llm"]).strategies["no_llm"].accuracy
        == 1
    )


def test_where_every_input_is_ambiguous_a_guide_must_say(learner):
    examples = list(orders(30, write_day=lambda day: f"{day.day % 12 + 1}/{day.month}/2031"))
    with pytest.raises(InputError, match=r"under \[input_formats\]"):
        learner.learn(examples, max_critiques=0)
    learner.learn(examples, guide=guide('[input_formats]\nday = "M/D/YYYY"'), max_critiques=0)
    assert learner.task.info().settings.input_formats == {"day": "MM/DD/YYYY", "amount": "1,234.5"}


def test_one_correction_does_not_flip_a_fields_sort(open_learner):
    learner = open_learner(model=lambda messages: json.dumps({"town": "Vienna", "team": "a"}))
    towns = [*TOWNS * 2, "Pariss"]
    learner.learn(
        [
            Example(f"{i} lost in {town}", {"town": town, "team": "ab"[i % 2] * 2})
            for i, town in enumerate(towns)
        ],
        max_critiques=0,
    )
    learner.correct("6 lost in Pariss", {"town": "Paris", "team": "cc"}, critique=False)
    for team in ("dd", "ee", "ff"):
        learner.correct(f"{team[0]} in Lima", {"town": "Lima", "team": team}, critique=False)
    assert described(open_learner())["team"] == "one of aa, bb, cc, dd, ee, ff"
    assert "copied" in described(open_learner())["town"]


def test_a_number_that_stands_in_the_input_is_no_closed_set(open_learner):
    learner = open_learner(model=lambda messages: json.dumps({"quantity": 25, "urgency": 7}))
    things = ("mugs", "pens", "hats")
    lessons = [
        Example(f"send {n} {it}", {"quantity": n, "urgency": n + 5}) for n in range(1, 5) for it in things
    ]
    learner.learn(lessons, max_critiques=0)
    assert described(learner) == {"quantity": "a number", "urgency": "one of 6, 7, 8, 9"}
    assert learner.predict("send 25 mugs").label["quantity"] == 25


def test_a_task_that_was_taught_on_documents_never_classifies_their_paths(learner):
    Path("a.txt").write_text("My parcel is late")
    Path("index.csv").write_text("path,label\na.txt,shipping\n")
    learner.learn(read_examples("index.csv", input="path", files=True), max_critiques=0)
    unread = read_examples("index.csv", input="path")
    assert "is a path" in next(iter(learner.predict_many(unread))).error
    with pytest.raises(InputError, match="is a path"):
        learner.learn(unread)


def test_too_many_labels_are_refused(learner):
    with pytest.raises(InputError, match="at most 2,000 labels"):
        learner.learn([Example(f"row {i}", f"L{i}") for i in range(2001)], kind="labels")
