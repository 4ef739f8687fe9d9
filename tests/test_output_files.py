import csv
import datetime
import io
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from helpers import TICKETS, write_csv
from hypothesis import example, given
from hypothesis import strategies as st
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import PatternFill
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.table import Table
from workbooks import SHOWN, as_shown, libreoffice, write_office_workbook

from mentee import InputError, read_examples
from mentee.data.columns import Columns
from mentee.data.examples import ExampleFile
from mentee.data.output import giving_back, replacing, writing_rows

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
    assert shown["March"][3][5:] == [
        "prediction",
        "confidence",
        "status",
        "error",
        "notice",
        "decided_by",
        "revision",
    ]
    assert [row[5] for row in shown["March"][4:]] == ["shipping", "billing"]
    before, after = parts_of("in.xlsx"), parts_of("out.xlsx")
    assert "xl/charts/chart1.xml" in before
    assert sorted(name for name in before if before[name] != after[name]) == [
        "xl/workbook.xml",
        "xl/worksheets/sheet1.xml",
    ]
    assert b"!$A$4:$L$6<" in after["xl/workbook.xml"]
    sheet = openpyxl.load_workbook("out.xlsx")["March"]
    assert (sheet["E5"].value, sheet["G5"].data_type) == ("=B5*2", "n")
    assert (sheet["F4"].font.b, sheet.auto_filter.ref) == (True, "A4:L6")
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
    assert (table.ref, table.column_names) == ("A1:I3", [cell.value for cell in sheet[1][:9]])
    assert [cell.value for cell in sheet["C"]] == ["prediction", "shipping", "billing"]
    assert [(span.min, span.max) for span in sheet.column_dimensions.values() if span.hidden] == [(10, 26)]
    assert sheet["K2"].fill.fgColor.rgb == "00FFFF00"


def test_a_sheet_with_prefixed_names_and_cells_without_places_is_extended_too(label):
    small_workbook().save("in.xlsx")
    parts = parts_of("in.xlsx")
    xml = re.sub(rb' r="\w+"', b"", parts["xl/worksheets/sheet1.xml"]).replace(b"xmlns=", b"xmlns:x=")
    write_parts("in.xlsx", parts | {"xl/worksheets/sheet1.xml": re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml)})
    label("in.xlsx", "out.xlsx")
    assert [one.label for one in read_examples("out.xlsx", label="prediction")] == ["shipping", "billing"]


def test_macros_stay_only_under_a_name_that_excel_opens_them_by(label):
    book = small_workbook()
    book.create_sheet("Notes").add_chart(BarChart())
    book.save("plain.xlsx")
    parts = parts_of("plain.xlsx")
    types = parts["[Content_Types].xml"].replace(
        b"vnd.openxmlformats-officedocument.spreadsheetml.sheet.main", b"vnd.ms-excel.sheet.macroEnabled.main"
    )
    link = b'<Relationship Id="m" Type="http://x/vbaProject" Target="vbaProject.bin"/></Relationships>'
    parts["xl/_rels/workbook.xml.rels"] = parts["xl/_rels/workbook.xml.rels"].replace(
        b"</Relationships>", link
    )
    write_parts("in.xlsm", parts | {"[Content_Types].xml": types, "xl/vbaProject.bin": b"macros"})
    for name, has_macros in (("out.xlsm", True), ("out.xlsx", False)):
        label("in.xlsm", name)
        assert (b"macroEnabled" in parts_of(name)["[Content_Types].xml"]) == has_macros
        assert ("xl/vbaProject.bin" in parts_of(name)) == has_macros
        assert (b"vbaProject" in parts_of(name)["xl/_rels/workbook.xml.rels"]) == has_macros
        assert parts.keys() <= parts_of(name).keys()
    parts = parts_of("in.xlsm")
    sheet = parts["xl/worksheets/sheet1.xml"].replace(b"</row>", b'<c r="E1"><v>9</v></c></row>', 1)
    write_parts("in.xlsm", parts | {"xl/worksheets/sheet1.xml": sheet})
    assert "could break its macros" in label("in.xlsm", "other.xlsm", code=2).err
    assert "End the name in .xlsx" in label("plain.xlsx", "other.xlsm", code=2).err


def write_crowded_workbook(path):
    """A table with a filter and totals, and beside it a table of rates that much else refers to."""
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Ann's list"
    for row in (
        ["text", "paid", "due", None, "Rate", "Value"],
        ["My parcel never arrived", 3, "=B2*$F$2", None, "VAT", 2],
        ["I was charged twice", 4, '=B3*Vat&" F2"', None, "Fee", 5],
        [None, "=SUBTOTAL(109,B2:B3)", None, None, "Tip", 7],
        [None, None, None, None, "All", "=SUM(F2:F4)"],
    ):
        sheet.append(row)
    sheet.auto_filter.ref = "A1:C3"
    sheet.add_table(Table(displayName="Rates", ref="E1:F4"))
    sheet.add_data_validation(DataValidation("list", formula1="$E$2:$E$4", sqref="E5"))
    sheet["F2"].comment = Comment("Ask finance", "Ann")
    book.defined_names["Vat"] = DefinedName("Vat", attr_text="'Ann''s list'!$F$2")
    book.create_sheet("Notes").append(["=SUM('Ann''s list'!F:F)+F1", None, None, None, None, 100])
    chart = BarChart()
    chart.add_data(Reference(sheet, 6, 2, 6, 4))
    sheet.add_chart(chart, "E8")
    book.save(path)
    libreoffice(path, "xlsx", "saved")
    return Path("saved", path)


def test_our_columns_come_between_a_table_and_its_neighbour_and_totals_get_no_answer(label):
    assert "Wrote 2 rows" in label(write_crowded_workbook("in.xlsx"), "out.xlsx").err
    book = openpyxl.load_workbook("out.xlsx")
    sheet = book.active
    assert [cell.value for cell in sheet["D"][:5]] == ["prediction", "shipping", "billing", None, None]
    assert [cell.value for cell in sheet[1][9:]] == ["revision", None, "Rate", "Value"]
    assert (sheet.auto_filter.ref, sheet.tables["Rates"].ref) == ("A1:J3", "L1:M4")
    formulas = [sheet[cell].value for cell in ("C2", "C3", "B4", "M5")]
    assert formulas == ["=B2*$M$2", '=B3*Vat&" F2"', "=SUBTOTAL(109,B2:B3)", "=SUM(M2:M4)"]
    assert book["Notes"]["A1"].value == "=SUM('Ann''s list'!M:M)+F1"
    assert book.defined_names["Vat"].value == "'Ann''s list'!$M$2"
    (choice,) = sheet.data_validations.dataValidation
    assert (choice.sqref, choice.formula1, sheet["M2"].comment.text) == ("L5", "$L$2:$L$4", "Ask finance")
    parts = parts_of("out.xlsx")
    assert b"!$M$2:$M$4" in parts["xl/charts/chart1.xml"]
    assert b"<xdr:from><xdr:col>11<" in parts["xl/drawings/drawing1.xml"]


def crowded(changes=None, **parts):
    """Write a table with another in the columns D and E, and change its XML."""
    book = small_workbook()
    book.active["D1"], book.active["E1"], book.active["E2"] = "Rate", "Value", 2
    book.active.title = "List"
    book.create_sheet("Notes").append([100])
    book.save("in.xlsx")
    parts |= parts_of("in.xlsx")
    for old, new in (changes or {}).items():
        parts = {name: xml.replace(old.encode(), new.encode()) for name, xml in parts.items()}
    write_parts("in.xlsx", parts)


def with_a_column():
    file = ExampleFile("in.xlsx", Columns(["text"]), needs_label=False)
    with giving_back(Path("out.xlsx"), file, ["prediction", "confidence"], is_whole=True):
        pass
    return parts_of("out.xlsx")


def in_e2(formula):
    return {"<v>2</v>": f"{formula}<v>2</v>"}


def highlighted(area, formula):
    rule = f'<cfRule type="expression" priority="1"><formula>{formula}</formula></cfRule>'
    return {
        "</sheetData>": f'</sheetData><conditionalFormatting sqref="{area}">{rule}</conditionalFormatting>'
    }


@pytest.mark.parametrize(
    "changes",
    [
        in_e2('<f t="shared" si="0" ref="E2:G2">B3*2</f>'),
        {"<v>100": '<f t="shared" si="0" ref="A1:E1">List!A2</f><v>100'},
        in_e2('<f>INDIRECT("E"&amp;3)</f>'),
        in_e2("<f>OFFSET(B3,0,3)</f>"),
        in_e2('<f>VLOOKUP("x",A3:E9,5)</f>'),
        in_e2("<f>INDEX(3:3,5)</f>"),
        {"<v>100": "<f>SUM(List!B:E)</f><v>100"},
        {"<v>100": "<f>SUM(List:Notes!E2)</f><v>100"},
        highlighted("A2:E9", "B2&gt;1"),
    ],
)
def test_columns_are_not_inserted_where_a_formula_could_change(changes):
    crowded(changes)
    with pytest.raises(
        InputError, match=r"after column B, and to insert them could break the formula.*\.csv"
    ):
        with_a_column()
    assert not Path("out.xlsx").exists()


@pytest.mark.parametrize(
    ("changes", "moved"),
    [
        (in_e2('<f t="shared" si="0" ref="E2:G2">D3*$B3</f>'), b'ref="G2:I2">F3*$B3<'),
        (in_e2('<f t="shared" si="0" ref="E2:E9">B2+D2</f>'), b'ref="G2:G9">B2+F2<'),
        (in_e2('<f>"OFFSET(1:2"&amp;D2</f>'), b'"OFFSET(1:2"&amp;F2<'),
        (highlighted("A2:E9", "A2&gt;$E$2"), b"A2&gt;$G$2"),
    ],
)
def test_a_formula_that_cells_share_moves_if_it_means_the_same_for_each(changes, moved):
    crowded(changes)
    assert moved in with_a_column()["xl/worksheets/sheet1.xml"]


def test_a_pivot_table_follows_its_source_and_the_order_of_calculation_is_dropped():
    pivot = b'<p><worksheetSource ref="D1:E2" sheet="List"/><worksheetSource ref="D1:E2" sheet="Notes"/></p>'
    link = '<Relationship Id="c" Type="http://x/calcChain" Target="calcChain.xml"/></Relationships>'
    declared = '<Override PartName="/xl/calcChain.xml" ContentType="x"/></Types>'
    crowded(
        {"</Relationships>": link, "</Types>": declared},
        **{"xl/pivot.xml": pivot, "xl/calcChain.xml": b"<c/>"},
    )
    parts = with_a_column()
    assert parts["xl/pivot.xml"] == pivot.replace(b"D1:E2", b"F1:G2", 1)
    assert not any(b"calcChain" in name.encode() + xml for name, xml in parts.items())


def test_the_totals_of_an_excel_table_are_no_lesson_but_a_running_total_is():
    book = openpyxl.Workbook()
    for row in (["text", "label"], ["late", "a"], ["lost", "b"], ["Tickets", "two"]):
        book.active.append(row)
    book.active.add_table(Table(displayName="Tickets", ref="A1:B4", totalsRowCount=1))
    book.save("table.xlsx")
    assert [one.input for one in read_examples("table.xlsx")] == ["late", "lost"]
    assert len(read_examples("table.xlsx", plain=True)) == 3

    book = small_workbook()
    book.active.append(["Where is it", 5])
    book.save("sums.xlsx")
    parts = parts_of("sums.xlsx")
    xml = parts["xl/worksheets/sheet1.xml"].replace(b"<v>4", b"<f>SUM(B$2:B2)+1</f><v>4")
    write_parts(
        "sums.xlsx", parts | {"xl/worksheets/sheet1.xml": xml.replace(b"<v>5", b"<f>SUM(B$2:B3)</f><v>7")}
    )
    assert len(read_examples("sums.xlsx")) == 3


def test_a_cell_merged_across_the_table_is_a_note_unless_every_row_has_one():
    book = small_workbook()
    book.active.append(["Checked by Ann"])
    book.active.merge_cells("A4:F4")
    book.save("note.xlsx")
    book.active.delete_cols(2)
    for row in (1, 2, 3):
        book.active.merge_cells(f"A{row}:F{row}")
    book.save("wide.xlsx")
    assert [len(read_examples(name)) for name in ("note.xlsx", "wide.xlsx")] == [2, 3]


def test_a_labelling_job_is_done_though_totals_have_no_answer_and_moves_a_chart_aside(serve):
    book = small_workbook()
    book.active.append([None, 7])
    book.active.add_table(Table(displayName="Tickets", ref="A1:B4", totalsRowCount=1))
    book.active.add_chart(BarChart(), "D2")
    book.save("in.xlsx")
    api = serve("--embedder", "openai:words", "--strategy", "no_llm")
    api.learn()
    started = api("POST", "/v1/tasks/tickets/files/label?name=in.xlsx", Path("in.xlsx").read_bytes(), 202)
    job = api.finished(started)
    assert (job["state"], job["message"]) == ("done", "Labelled 2 rows.")
    Path("out.xlsx").write_bytes(api("GET", f"/v1/jobs/{job['id']}/file"))
    assert [cell.value for cell in openpyxl.load_workbook("out.xlsx").active["E"]][2:] == ["answered", None]
    assert b"<from><col>10<" in parts_of("out.xlsx")["xl/drawings/drawing1.xml"]


def given_back(content, *answer):
    Path("in.csv").write_bytes(content.encode())
    file = ExampleFile("in.csv", Columns(["text"]), needs_label=False)
    with giving_back(Path("out.csv"), file, ["prediction"], is_whole=True) as extend:
        for row, _ in file:
            extend(row, answer)
    return Path("out.csv").read_bytes().decode()


@pytest.mark.parametrize(
    "lines",
    [
        [
            "Open tickets\n",
            "\n",
            " text ;;paid;paid|;prediction\n",
            "a ; b;1;2,50|;0,5\n",
            ";;;\n",
            "d;;1;3|;0,5\n",
            "c|;;;;0,5\n",
        ],
        [
            "\ufefftext, paid|,prediction\r\n",
            '"a\r\n\r\nb", "1,234"|,0.5\r\n',
            "\r\n",
            '"c",  5" nail|,0.5\r\n',
        ],
        ["sep=;\n", "text;id|;prediction\n", "a;1|;0.5\n", "text;id\n", "b;2|;0.5\n"],
        ['"text","id"|,prediction\n', '"a","001"|,0.5\n', '"b","002"|,0.5\n', "\n", '"Copyright (c) 2031"\n'],
    ],
)
def test_a_csv_comes_back_as_it_was_typed_with_our_columns(lines):
    content = "".join(re.sub(r"\|[^\r\n]*", "", line) for line in lines)
    assert given_back(content, 0.5) == "".join(lines).replace("|", "")


@given(
    rows=st.lists(st.tuples(*2 * [st.text("'=-@x1( ,;\t\"\n\r", max_size=5)]), min_size=1, max_size=3),
    delimiter=st.sampled_from(",;\t"),
    answer=st.text("'=-@x,;\t\"\n", max_size=4),
)
def test_a_csv_that_is_given_back_reads_as_it_did(rows, delimiter, answer):
    def cells(name):
        return [row.cells for row, _ in ExampleFile(name, Columns(["text"]), needs_label=False)]

    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows([("text", "id"), *rows])
    given_back(stream.getvalue(), answer)
    assert cells("out.csv") == [row | {"prediction": answer} for row in cells("in.csv")]


HARMLESS = [
    "-5",
    "-1,234.50",
    "+12%",
    "-£5",
    "-",
    "@ann thanks (really)!",
    "- no sound",
    "+1 (555) 010 0100",
    "-_-",
]
FORMULAS = ["=1+1", " =A1", "-2+3", "+A1", "@SUM(A1)", "+sum (1,2)", "-1+cmd|' /C calc'!A0", "@a b+Notes!A1"]


def test_a_cell_of_theirs_is_marked_only_if_it_could_run_and_an_answer_stays_text():
    typed = [*HARMLESS, "'@ann", *FORMULAS]
    lines = given_back("=title\ntext;id\n" + "".join(f"{text};1\n" for text in typed), "-ve").splitlines()
    assert lines[0] == "'=title"
    assert lines[2:] == ["'" * (text in FORMULAS) + f"{text};1;'-ve" for text in typed]
    read = read_examples("out.csv", input="text", label="prediction")
    assert [(one.input.strip(), one.label) for one in read] == [(text.strip(), "-ve") for text in typed]


def test_a_footer_is_given_back_without_an_answer_unless_a_limit_ends_the_file(label):
    Path("in.csv").write_text("text;paid\nMy parcel is late;1,5\n=charged twice;2\n\nTotal;3,5\n")
    assert "an apostrophe before 1 cell" in label("in.csv", "out.csv").err
    lines = Path("out.csv").read_text().splitlines()
    assert re.match(r"My parcel is late;1,5;shipping;[01],\d+;answered", lines[1])
    assert lines[3:] == ["", "Total;3,5"]
    label("in.csv", "first.csv", "--limit", 1)
    assert Path("first.csv").read_text().splitlines() == lines[:2]


def test_a_csv_without_a_header_gains_none(label):
    Path("in.csv").write_text("My parcel is late,1\nCharged twice,2\n")
    label("in.csv", "out.csv", "--no-header")
    assert [row[:3] for row in csv.reader(Path("out.csv").read_text().splitlines())] == [
        ["My parcel is late", "1", "shipping"],
        ["Charged twice", "2", "billing"],
    ]


def test_a_link_is_followed():
    Path("link.csv").symlink_to("real.csv")
    with replacing(Path("link.csv")) as stream:
        stream.write("rows")
    assert (Path("link.csv").is_symlink(), Path("real.csv").read_text()) == (True, "rows")
