"""Tables as reports lay them out, and tables that are past a limit."""

import csv
import io
import json
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.xml.constants import SHEET_MAIN_NS
from workbooks import sheets

from mentee import InputError, read_examples

HEADER = ["Subject", "Amount", "Type"]
ROWS = [["Box is\nlate", "10.50", "post"], ["Charged twice", "20", "bills"], ["Lost parcel", "7", "post"]]
PAIRS = [(subject, type) for subject, _, type in ROWS]


def pairs(path, **options):
    examples = read_examples(path, **{"input": "Subject", "label": "Type"} | options)
    return [(example.input, example.label) for example in examples]


@pytest.fixture(params=["csv", "xlsx"])
def saved(request):
    def save(rows):
        path = Path(f"report.{request.param}")
        path.write_bytes(sheets(Report=rows) if request.param == "xlsx" else as_csv(rows))
        return path

    return save


def as_csv(rows):
    csv.writer(stream := io.StringIO()).writerows(rows)
    return stream.getvalue().encode()


@pytest.mark.parametrize(
    "footer",
    [
        [[], [], ["Open cases"], ["Copyright (c) 2031 Example"], ["Confidential"], ["Example Ltd"]],
        [["Total", "37.50"]],
        [["Summe", "37.50 €"], ["Average", "12.5"], ["Count", "3"]],
        [["", "37.5"]],
        [[], ["Grand total:", "£40"], [], ["Exported on", "2031-02-03"]],
        [["(3 rows)"]],
    ],
)
def test_a_footer_is_left_out_with_a_notice(saved, caplog, footer):
    path = saved([HEADER, *ROWS, *footer])
    assert pairs(path) == PAIRS
    assert "of totals or notes" in caplog.text
    assert len(pairs(path, plain=True)) == len(ROWS) + sum(map(bool, footer))


def test_subtotals_are_left_out_wherever_they_stand(saved):
    rows = [*ROWS, ["Subtotal", "37.5"], *ROWS[:2], ["Subtotal", "30.5"], ["Total", "68"]]
    assert pairs(saved([HEADER, *rows])) == PAIRS + PAIRS[:2]


@pytest.mark.parametrize("gap", [[], [[]]])
@pytest.mark.parametrize(
    "row",
    [
        ["Total refund please", "37.50"],
        ["Total", "37.50", "fuel"],
        ["Hi"],
        ["Source: my invoice is wrong"],
        ["Copyright 2031 claim on my video"],
        ["Confidential information was leaked"],
        ["Downloaded the app 3 times"],
        ["Printed on 2/3/2031 and it came out blank"],
        ["End of report is missing"],
    ],
    ids=lambda row: row[0],
)
def test_a_last_row_that_may_be_an_input_is_read(saved, gap, row):
    assert pairs(saved([HEADER, *ROWS, *gap, row]))[-1][0] == row[0]


@pytest.mark.parametrize(
    "rows",
    [
        [["Baker", "4.20"], ["Shell", "50"], ["Total", "45.10"]],
        [["Milk", "1"], ["Thanks", "2"], ["Total", "2"]],
        [["Late", "post"], ["Twice", "bills"], ["Confidential"]],
        [["Page 1"], ["Hello"], [], ["Page 2"]],
    ],
)
def test_rows_that_may_be_inputs_are_no_footer(saved, rows):
    assert [text for text, _ in pairs(saved([["Subject", "Type"], *rows]))] == [row[0] for row in rows if row]


def test_a_footer_in_other_words_is_left_out_only_if_it_is_no_input(saved, caplog):
    footer = [[], ["Offene Fälle"], [], ["Vertraulich"]]
    assert pairs(saved([["Nr", *HEADER], *([n, *row] for n, row in enumerate(ROWS)), *footer])) == PAIRS
    assert len(pairs(saved([HEADER, *ROWS, *footer]))) == 5
    assert "may end in a footer" in caplog.text


@pytest.mark.parametrize("name", ["#", "# of ticket", "#id"])
def test_a_header_may_start_with_a_hash(saved, name):
    path = saved([["Fault log"], [name, *HEADER], *([number, *row] for number, row in enumerate(ROWS))])
    assert pairs(path) == PAIRS
    assert name != "#" or pairs(path, input=2, label=4) == PAIRS


def test_a_merged_cell_counts_for_each_of_its_rows():
    book = openpyxl.Workbook()
    for row in (["Subject", "Type"], ["a", "post"], ["b"], [], ["c"], ["d", "bills"], [], ["e"]):
        book.active.append(row)
    for area in ("B2:C5", "A6:A7", "B6:B7", "F1:F9"):
        book.active.merge_cells(area)
    book.save("merged.xlsx")
    assert pairs("merged.xlsx") == [("a", "post"), ("b", "post"), ("c", "post"), ("d", "bills"), ("e", None)]


@pytest.mark.parametrize("quote", ['"', ""])
def test_a_comma_in_every_line_does_not_outrank_more_semicolons(quote):
    Path("bank.csv").write_text(f"Day;Payee;Sum;Group,\n1;Baker;{quote}-84,50{quote};food\n2;Fuel;9,00;car\n")
    assert pairs("bank.csv", input=2, label=4) == [("Baker", "food"), ("Fuel", "car")]


def with_rows(xml, shared_text=""):
    """A workbook whose sheet has these rows."""
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    ends = {"</sheetData>": xml, "</Types>": f'<Override PartName="/xl/shared.xml" ContentType="{kind}"/>'}
    with (
        zipfile.ZipFile(io.BytesIO(sheets(Data=[["Subject"]]))) as old,
        zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for part in old.namelist():
            new.writestr(
                part, re.sub("|".join(ends), lambda end: ends[end[0]] + end[0], old.read(part).decode())
            )
        new.writestr("xl/shared.xml", f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{shared_text}</t></si></sst>')
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda: b"text,label\n" + b"a," * 3_000_000, "line 2, has over 16,384 columns"),
        (lambda: b"a\t" * 20_000, "over 16,384 columns"),
        (lambda: as_csv([["text", *range(5000)], *[["short", 1]] * 5000]), "leave out over 2,000,000"),
        (lambda: json.dumps({"text": "a", **dict.fromkeys(range(20_000))}).encode(), "over 16,384 columns"),
        (lambda: "\n".join(f'{{"text": "a", "{n}": 1}}' for n in range(5000)).encode(), "leave out over"),
        (lambda: with_rows("<row><c><v>1</v></c></row>" * 500_000), "over 100 times its size"),
        (lambda: with_rows('<row><c t="s"><v>0</v></c></row>' * 9000, "x" * 32_000), "1,000 times its size"),
        (
            lambda: with_rows("".join(f'<row><c r="XFD{n}"><v>1</v></c></row>' for n in range(2, 3000))),
            "delete stray cells",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_file_that_stands_for_a_vast_table_is_refused(content, complaint):
    Path("file").write_bytes(content())
    with pytest.raises(InputError, match=complaint):
        read_examples("file")
