"""Files as people save them: each gives the clean file's result, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import json
import random
import zipfile
from contextlib import suppress
from pathlib import Path

import openpyxl
import pandas
import polars
import pytest
from helpers import TICKETS
from workbooks import sheets

from mentee import Example, InputError, read_examples
from mentee.data.tables import archives

ROWS = [["text", "label"], ["Café closed,\nagain", "007"], ["=1+1 invoice", "NA"], ["parcel; late", "3"]]
CLEAN = [Example(text, label) for text, label in ROWS[1:]]


def delimited(rows=ROWS, delimiter=","):
    csv.writer(stream := io.StringIO(), delimiter=delimiter).writerows(rows)
    return stream.getvalue()


def frame():
    return pandas.DataFrame(ROWS[1:], columns=ROWS[0])


FORMS = {
    "semicolons.csv": lambda: delimited(delimiter=";").encode("utf-8-sig"),
    "utf16.txt": lambda: delimited(delimiter="\t").encode("utf-16"),
    "windows.csv": lambda: delimited().encode("cp1252"),
    "title.csv": lambda: delimited([["Export"], [], *([*row, ""] for row in ROWS), ["", ""]]).encode(),
    "wide-title.csv": lambda: delimited([["Topic", "Tickets"], *ROWS]).encode(),
    "dated.csv": lambda: delimited([["Exported", "2024-02-01"], *ROWS]).encode(),
    "packed.csv.gz": lambda: gzip.compress(delimited().encode()),
    "comments.jsonl": lambda: b"# export\n" + frame().to_json(orient="records", lines=True).encode(),
    "book.xlsx": lambda: sheets(Notes=[["Read me"]], Data=[["Export"], [], *([None, *row] for row in ROWS)]),
    "table.parquet": lambda: frame().to_parquet(),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_reads_like_the_clean_file(name):
    Path(name).write_bytes(FORMS[name]())
    assert [(one.input, one.label) for one in read_examples(name)] == [(it.input, it.label) for it in CLEAN]


@pytest.mark.parametrize("name", ["utf16.txt", "book.xlsx", "table.parquet"])
def test_every_command_reads_them_from_a_file_or_standard_input(mentee, name):
    Path(name).write_bytes(piped := FORMS[name]())
    mentee("learn", name, "--max-critiques", 0)
    assert [
        (row["input"], row["label"])
        for row in mentee("predict", "-", "--strategy", "no_llm", "--json", stdin=piped).rows
    ] == [tuple(row) for row in ROWS[1:]]
    assert mentee("eval", name, "--strategy", "no_llm", "--json").rows[0]["rows_in_memory"] == 3
    assert "nothing to suggest" in mentee("suggest", name).err


@pytest.mark.parametrize(
    "above",
    [
        [["Tickets, December"]],
        [["Tickets"], []],
        [["Tickets"], ["For finance"]],
        [["Tickets"], ["As of", "May"], []],
    ],
)
def test_a_title_and_a_note_are_passed_over_whatever_the_columns_are_called(above):
    rows = [["Opened", "Description", "Team"], ["May", "No parcel", "post"], ["May", "Refund", "bills"]]
    Path("t.xlsx").write_bytes(sheets(Tickets=[*above, *rows], Notes=[["Ask finance"]]))
    Path("t.csv").write_text(delimited([*above, *rows]), newline="")
    for name in ("t.xlsx", "t.csv"):
        read = read_examples(name, input="2", label="3")
        assert [[one.input, one.label] for one in read] == [row[1:] for row in rows[1:]]


@pytest.mark.parametrize(
    "content",
    [
        "text,\nWhere is it,\nLost card,\nNo parcel,post\nRefund,bills\nLate,post\nOvercharged,bills\n",
        "text,,\nNo parcel,post,May\nRefund,bills,June\n",
        "Ticket,,\nNo parcel,post,May\nRefund,bills,June\nLate,post,July\n",
    ],
)
def test_a_header_that_names_only_one_column_is_no_title(content):
    Path("t.csv").write_text(content)
    rows = list(csv.reader(content.splitlines()))[1:]
    assert [one.input for one in read_examples("t.csv", input="1", label="2")] == [row[0] for row in rows]


def test_a_sheets_cells_are_the_text_that_is_shown():
    book = openpyxl.Workbook()
    for row in (["text", "label"], [datetime.datetime(2024, 2, 1), 7], [0.1 + 0.2, 3.0], ["a_x000D_b", True]):
        book.active.append(row)
    book.active["B2"].number_format = "000"
    book.save("typed.xlsx")
    assert [(one.input, one.label) for one in read_examples("typed.xlsx")] == [
        ("2024-02-01", "007"),
        ("0.3", "3"),
        ("a\rb", "TRUE"),
    ]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda: sheets(May=ROWS, June=ROWS), "sheet="),
        (lambda: sheets(Data=[*ROWS, ["late", "=B2"]]), "cell B5: the formula"),
        (lambda: sheets(Data=[]), "empty"),
        (lambda: b"Refund please\nApp crashes", "header=False"),
        (lambda: "我的包裹没有到\n请退款".encode(), "header=False"),
        (lambda: sheets(Data=ROWS)[:900], "not a whole Excel"),
        (lambda: frame().to_parquet()[:-9], "not a whole Parquet"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(content, complaint):
    Path("file").write_bytes(content())
    with pytest.raises(InputError, match=complaint):
        read_examples("file")


def test_a_sheet_can_be_chosen_and_a_huge_workbook_is_refused(monkeypatch):
    Path("two.xlsx").write_bytes(sheets(May=ROWS[:2], June=ROWS))
    assert read_examples("two.xlsx", sheet="june") == read_examples("two.xlsx", sheet="2") == CLEAN
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to over"):
        read_examples("two.xlsx", sheet="May")


def test_damaged_files_give_an_error_and_never_a_crash():
    chance, outcomes = random.Random(0), 0

    def damaged(data):
        at = chance.randrange(len(data))
        return (
            data[:at]
            + chance.choice([b"", b'"', b"\0", b"<", b"9", b"\xff", b"\n"])
            + data[at + chance.randrange(3) :]
        )

    for name, make in FORMS.items():
        original = make()
        for _ in range(40):
            Path(name).write_bytes(damaged(original))
            if name.endswith("xlsx"):  # Inside the archive, or its checksums would catch everything.
                with zipfile.ZipFile(io.BytesIO(original)) as old, zipfile.ZipFile(name, "w") as new:
                    victim = chance.choice(
                        [part for part in old.namelist() if "sheet" in part or "book" in part]
                    )
                    for part in old.namelist():
                        new.writestr(part, damaged(old.read(part)) if part == victim else old.read(part))
            with suppress(InputError):
                outcomes += bool(read_examples(name))
    assert 0 < outcomes < 40 * len(FORMS)


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_output_keeps_text_as_text(mentee, suffix):
    Path("in.csv").write_text(delimited(), encoding="utf-8", newline="")
    mentee("learn", "in.csv", "--max-critiques", 0)
    mentee("predict", "in.csv", "--strategy", "no_llm", "--output", f"out{suffix}")
    assert [(one.input, one.label) for one in read_examples(f"out{suffix}", label="prediction")] == [
        tuple(it) for it in ROWS[1:]
    ]
    Path("long.jsonl").write_text(json.dumps({"text": "x" * 40_000}))
    assert "does not fit a sheet" in mentee("predict", "long.jsonl", "--output", "o.xlsx", code=2).err


@pytest.mark.parametrize("library", [pandas, polars])
def test_dataframes_go_in_and_come_out(learner, library):
    learner.learn(
        library.DataFrame(
            {
                "text": [one.input for one in TICKETS] + ["gap"],
                "label": [one.label for one in TICKETS] + [None],
            }
        )
    )
    new = library.DataFrame({"status": [1, 2], "text": ["parcel never arrived", "charged twice"]})
    labelled = learner.predict_frame(new, strategy="no_llm")
    assert type(labelled) is type(new)
    assert list(labelled["prediction"]) == ["shipping", "billing"]
    assert list(labelled.columns) == [
        "status",
        "text",
        "prediction",
        "confidence",
        "mentee_status",
        "error",
        "notice",
        "decided_by",
        "revision",
    ]
