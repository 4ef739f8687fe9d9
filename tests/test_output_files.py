import csv
import datetime
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from helpers import TICKETS, write_csv
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl.styles import PatternFill
from openpyxl.worksheet.table import Table
from workbooks import SHOWN, as_shown, write_office_workbook

from mentee import read_examples
from mentee.data.output import replacing, writing_rows

PIECES = st.sampled_from(["'", "=", "-", "@", "x", "_", "_x000D_", "_x005F_", "\n", "\r", "1"])


def written_and_read(text, name):
    with writing_rows(Path(name), ["text", "label"], None) as write:
        write({"text": text, "label": "a"})
    return read_examples(name, input="text", label="label")[0].input


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.xlsx"])
@given(pieces=st.lists(PIECES, max_size=4))
@example(pieces=["'", "="])
@example(pieces=["_x000D_"])
def test_a_text_reads_back_as_it_was_typed(name, pieces):
    text = "".join(pieces).lstrip() + "x"
    assert written_and_read(text, name) == text


@pytest.mark.parametrize("character", ["\ufffe", "\uffff", "\x01"])
def test_a_character_that_a_sheet_cannot_hold_costs_only_itself(character):
    assert written_and_read(f"a{character}b", "out.xlsx") == "a\ufffdb"


def test_two_runs_with_one_output_each_deliver_their_own_rows():
    output = Path("out.csv")
    with replacing(output) as slow:
        slow.write("unfinished")
        with replacing(output) as quick:
            quick.write("quick")
        assert output.read_text() == "quick"
        slow.write(", then finished")
    assert output.read_text() == "unfinished, then finished"
    assert not list(Path().glob(".*part"))


@pytest.fixture
def label(mentee):
    mentee("learn", write_csv("train.csv", TICKETS), "--max-critiques", 0, "--embedder", "local:minilm")

    def run(file, output, *flags, **options):
        return mentee(
            "predict", file, "--input", 1, "--strategy=no_llm", "--output", output, *flags, **options
        )

    return run


def parts_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_parts(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def small_workbook():
    book = openpyxl.Workbook()
    for row in (["text", "paid"], ["My parcel never arrived", 3], ["I was charged twice", 4]):
        book.active.append(row)
    return book


def test_a_workbook_comes_back_as_it_was_with_our_columns(label):
    label(write_office_workbook("in.xlsx"), "out.xlsx")
    shown = as_shown("out.xlsx")
    assert {title: [row[:5] for row in rows] for title, rows in shown.items()} == SHOWN
    assert shown["March"][3][5:] == ["prediction", "confidence", "status", "error", "notice"]
    assert [row[5] for row in shown["March"][4:]] == ["shipping", "billing"]
    before, after = parts_of("in.xlsx"), parts_of("out.xlsx")
    assert "xl/charts/chart1.xml" in before
    assert [name for name in before if before[name] != after[name]] == ["xl/worksheets/sheet1.xml"]
    sheet = openpyxl.load_workbook("out.xlsx")["March"]
    assert (sheet["E5"].value, sheet["G5"].data_type) == ("=B5*2", "n")
    assert (sheet["F4"].font.b, sheet.auto_filter.ref) == (True, "A4:J6")
    assert read_examples("out.xlsx", input="Doubled", label="prediction")[0].input == "2469"

    label("in.xlsx", "first.xlsx", "--limit", 1)
    header, row = openpyxl.load_workbook("first.xlsx").active
    assert (header[5].value, row[2].number_format) == ("prediction", "0%")
    assert [cell.value for cell in row[1:4]] == [1234.5, 0.25, datetime.datetime(2024, 3, 1)]


def test_our_columns_join_an_excel_table_and_replace_cells_that_are_empty_or_hidden(label):
    book = small_workbook()
    book.active.add_table(Table(displayName="Tickets", ref="A1:B3"))
    for empty in ("C2", "D3", "K2"):
        book.active[empty].fill = PatternFill("solid", "FFFF00")
    book.active.column_dimensions.group("C", "Z", hidden=True)
    book.save("in.xlsx")
    label("in.xlsx", "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    table = sheet.tables["Tickets"]
    assert (table.ref, table.column_names) == ("A1:G3", [cell.value for cell in sheet[1][:7]])
    assert [cell.value for cell in sheet["C"]] == ["prediction", "shipping", "billing"]
    assert [(span.min, span.max) for span in sheet.column_dimensions.values() if span.hidden] == [(8, 26)]
    assert sheet["K2"].fill.fgColor.rgb == "00FFFF00"


def test_a_sheet_with_prefixed_names_and_cells_without_places_is_extended_too(label):
    small_workbook().save("in.xlsx")
    parts = parts_of("in.xlsx")
    xml = re.sub(rb' r="\w+"', b"", parts["xl/worksheets/sheet1.xml"]).replace(b"xmlns=", b"xmlns:x=")
    write_parts("in.xlsx", parts | {"xl/worksheets/sheet1.xml": re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml)})
    label("in.xlsx", "out.xlsx")
    assert [one.label for one in read_examples("out.xlsx", label="prediction")] == ["shipping", "billing"]


def test_macros_stay_only_under_a_name_that_excel_opens_them_by(label):
    small_workbook().save("plain.xlsx")
    parts = parts_of("plain.xlsx")
    types = parts["[Content_Types].xml"].replace(
        b"vnd.openxmlformats-officedocument.spreadsheetml.sheet.main", b"vnd.ms-excel.sheet.macroEnabled.main"
    )
    write_parts("in.xlsm", parts | {"[Content_Types].xml": types, "xl/vbaProject.bin": b"macros"})
    for name, has_macros in (("out.xlsm", True), ("out.xlsx", False)):
        label("in.xlsm", name)
        assert (b"macroEnabled" in parts_of(name)["[Content_Types].xml"]) == has_macros
        assert ("xl/vbaProject.bin" in parts_of(name)) == has_macros
    assert "End the name in .xlsx" in label("plain.xlsx", "other.xlsm", code=2).err


def test_a_csv_keeps_its_separator_and_only_what_could_run_is_marked(label):
    amounts = ["-5", "-1,234.50", "+12%", "-£5", "-.5", "-"]
    formulas = ["=1+1", "-2+3", "+A1", "@SUM(A1)", "-1+cmd|' /C calc'!A0"]
    for delimiter in ";|\t":
        with Path("in.csv").open("w", encoding="utf-8", newline="") as stream:
            rows = [["text", "amount"], *(["parcel", cell] for cell in (*amounts, *formulas))]
            csv.writer(stream, delimiter=delimiter).writerows(rows)
        assert "an apostrophe before 5 cells" in label("in.csv", "out.csv").err
        _, *written = csv.reader(Path("out.csv").read_text("utf-8").splitlines(), delimiter=delimiter)
        assert [row[1] for row in written] == [*amounts, *(f"'{formula}" for formula in formulas)]


def test_a_link_is_followed():
    Path("link.csv").symlink_to("real.csv")
    with replacing(Path("link.csv")) as stream:
        stream.write("rows")
    assert (Path("link.csv").is_symlink(), Path("real.csv").read_text()) == (True, "rows")
