import random
import sys
import zlib
from pathlib import Path

import pytest
from document_files import GRID, PICTURE, drawing, line, paragraph, row, run, write_docx, write_pdf
from helpers import TICKETS, write_csv

from mentee import InputError, read_examples

RAISED, STRUCK = '<w:vertAlign w:val="superscript"/>', "<w:strike/>"


def text_of(path):
    Path("index.csv").write_text(f"text,label\n{path},x\n", "utf-8")
    return read_examples("index.csv", files=True)[0].input


def page(markup, name="page.html"):
    Path(name).write_text(markup, "utf-8")
    return name


def control(state):
    box = f'<w14:checkbox><w14:checked w14:val="{state}"/></w14:checkbox>'
    return f"<w:sdt><w:sdtPr>{box}</w:sdtPr><w:sdtContent>{run('?')}</w:sdtContent></w:sdt>"


def old_field(data):
    start = f'<w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar>'
    return f'<w:r>{start}</w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'


WORD_RUNS = {
    "☐ Yes ☒ No": control(0) + run(" Yes ") + control(1) + run(" No"),
    "☒ On ☐ Off": old_field('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>')
    + run(" On ")
    + old_field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>')
    + run(" Off"),
    "Gold": old_field(
        '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Tin"/><w:listEntry w:val="Gold"/></w:ddList>'
    ),
    "☑ Done": '<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>' + run(" Done"),
    "10^-12 on the 1st": run("10")
    + run("-1", RAISED)
    + run("2", RAISED)
    + run(" on the 1")
    + run("st", RAISED),
    "~~80 euros~~ 65": run("80 ", STRUCK)
    + run("euros ", "<w:dstrike/>")
    + run("65", '<w:strike w:val="0"/>'),
    "~~Old~~": run("Old", '<w:rStyle w:val="Gone"/>'),
    "new moved": f"<w:del>{run('old')}</w:del><w:ins>{run('new ')}</w:ins>"
    f"<w:moveFrom>{run('was')}</w:moveFrom><w:moveTo>{run('moved')}</w:moveTo>",
    "Fee 640": run("Fee ") + f'<w:fldSimple w:instr="REF fee">{run("640")}</w:fldSimple>',
}


@pytest.mark.parametrize(("text", "runs"), WORD_RUNS.items())
def test_what_word_shows_is_read_in_paragraphs_headings_and_cells(text, runs):
    body = paragraph(runs, '<w:pStyle w:val="Heading1"/>') + paragraph(runs)
    body += f"<w:tbl>{GRID}{row('A', runs)}{row('B', 'C')}</w:tbl>"
    style = f'<w:style w:type="character" w:styleId="Gone"><w:rPr>{STRUCK}</w:rPr></w:style>'
    assert text_of(write_docx("x.docx", body, styles=style)) == f"{text}\n\n{text} | A | {text} | | B | C |"


def test_word_keeps_clause_numbers_notes_and_headers():
    def level(depth, start, form, text):
        inner = f'<w:start w:val="{start}"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/>'
        return f'<w:lvl w:ilvl="{depth}">{inner}</w:lvl>'

    def clause(depth, content):
        return paragraph(content, f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="1"/></w:numPr>')

    levels = (
        level(0, 7, "decimal", "%1.") + level(1, 1, "decimal", "%1.%2.") + level(2, 1, "lowerLetter", "(%3)")
    )
    body = clause(0, "Payment") + clause(1, run("Pay ") + run("now", "<w:b/>")) + clause(2, control(1))
    body += paragraph(run("Net") + '<w:r><w:footnoteReference w:id="5"/></w:r>')
    body += '<w:sectPr><w:headerReference w:type="default" r:id="header"/></w:sectPr>'
    note = paragraph("<w:r><w:footnoteRef/></w:r>" + run(" Per m") + run("2", RAISED))
    write_docx(
        "x.docx",
        body,
        numbering=f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>',
        header=paragraph("HB-2291"),
        footnotes=f'<w:footnote w:id="5">{note}</w:footnote>',
    )
    assert text_of("x.docx") == "7. Payment 7.1. Pay now (a) ☒ Net[1] HB-2291 [1] Per m^2"


def test_a_clause_that_is_set_as_a_heading_stays_whole():
    clause = "The tenant pays. " * 20 + "Never late."
    assert clause in text_of(page(f"<h2>{clause}</h2><p>Next."))


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("10<sup>6</sup>, 2<sup>n + 1</sup>, 10<sup>3</sup>5", "10^6, 2^(n + 1), 10^(3)5"),
        ("CO<sub>2</sub> and 101<sub>2</sub> on the 2<sup>nd</sup>", "CO2 and 101_2 on the 2nd"),
        ("<strike>8<b>0</b> m<sup>2</sup></strike> <del>70</del>, 65", "~~80 m^2 70~~, 65"),
        ('<span style="text-decoration: line-through">80</span> 65', "~~80~~ 65"),
        ("<input type=radio> Yes <label><input type=radio checked>No</label>", "☐ Yes ☒ No"),
        ("<input value=Ida><input type=hidden value=x><select><option>A<option selected>B</select>", "Ida B"),
        ("St John’s – می\u200cروم", "St John’s – می\u200cروم"),
    ],
)
def test_what_a_page_shows_is_read_in_paragraphs_headings_and_cells(markup, text):
    read = text_of(page(f"<h1>{markup}</h1><p>{markup}</p><table><tr><td>A<td>{markup}</table>"))
    assert read == f"{text}\n\n{text} | A | {text} |"


def test_a_pages_lists_are_numbered_as_a_browser_does():
    inner = "<ol type=a><li>x<li value=27>y</ol><ul><li>z</ul>"
    assert text_of(page(f"<ol type=I start=9><li>One{inner}<li>Two</ol>")) == "IX. One a. x aa. y z X. Two"


def test_a_page_is_read_in_the_encoding_that_it_declares():
    Path("page.html").write_text('<meta charset="euc-jp"><p>休暇は二十日', "euc-jp")
    assert text_of("page.html") == "休暇は二十日"
    Path("photo.html").write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match="not readable text"):
        text_of("photo.html")


def test_no_word_of_a_page_is_lost_or_moved_whatever_its_tags():
    tags = ["div", "p", "b", "span", "a href=x", "blockquote", "section", "footer", "nav", "label", "h2"]
    wrappers = [f"<{tag}>{{}}</{tag.split()[0]}>" for tag in tags]
    wrappers += ["<ul><li>{}</li></ul>", "<table><tr><td>{}</td><td>-</td></tr></table>"]
    rng, words = random.Random(0), []

    def element(depth):
        if depth == 0 or rng.random() < 0.3:
            words.append(f"w{len(words)}x")
            return f" {words[-1]} "
        return rng.choice(wrappers).format("".join(element(depth - 1) for _ in range(rng.randint(1, 3))))

    text = text_of(page("".join(element(3) for _ in range(60))))
    assert [word for word in words if word not in text] == []
    assert sorted(words, key=text.index) == words


@pytest.mark.parametrize(("has_form", "name"), [(True, "[Surname: Marsh]"), (False, "Marsh")])
def test_what_was_typed_and_ticked_in_a_pdf_stands_beside_its_label(has_form, name):
    def tick(x, state):
        look = f"/V /{state} /AS /{state} /AP << /N << /Yes 1 /Off 1 >> >>"
        return f"/Subtype /Widget /FT /Btn /T (box{x}) {look} /Rect [{x} 648 {x + 12} 660]"

    labels = line("Name:") + line("Sum:", x=300) + line("Yes", 70, 650) + line("No", 170, 650)
    annotations = [
        "/Subtype /Widget /FT /Tx /T (f1_02) /V (428.50) /Rect [340 696 500 712]",
        "/Subtype /Widget /FT /Tx /T (Surname) /V (Marsh) /Rect [100 696 280 712]",
        "/Subtype /Widget /FT /Tx /T (hidden) /V (no) /F 2 /Rect [0 0 9 9]",
        "/Subtype /FreeText /Contents (By Friday) /Rect [50 570 200 590]",
        tick(50, "Off"),
        tick(150, "Yes"),
    ]
    write_pdf("x.pdf", labels + line("Remarks:", y=600), annotations=annotations, has_form=has_form)
    assert text_of("x.pdf") == f"Name: {name} Sum: 428.50 ☐ Yes ☒ No Remarks: By Friday"


def test_a_pdf_keeps_exponents_and_what_is_struck_out_but_not_what_is_underlined():
    content = line("at 10", 37) + line("6", 64, 705, 8) + line("each", 80) + line("80 65 70", y=650)
    content += "50 653.5 13 0.6 re f 66 648 14 0.6 re f"
    struck = "/Subtype /StrikeOut /Rect [83 647 97 660] /QuadPoints [83 660 97 660 83 647 97 647]"
    assert text_of(write_pdf("x.pdf", content, annotations=[struck])) == "at 10^6 each ~~80~~ 65 ~~70~~"


def test_pages_that_cannot_be_read_are_named_and_a_file_of_mostly_such_is_refused(caplog):
    text, scan, garbled = line("Terms."), PICTURE + line("p. 2"), line("Thirty days", font="F2")
    assert "Thirty" not in text_of(write_pdf("some.pdf", text, scan, "", garbled, text, text))
    assert "page 2 with no text but a picture; page 4 with garbled text" in caplog.text
    with pytest.raises(InputError, match=r"most\.pdf is mostly unreadable: pages 2, 3 with no text.*OCR"):
        text_of(write_pdf("most.pdf", text, PICTURE, scan, ""))


@pytest.mark.parametrize(
    "write",
    [
        lambda text: write_docx("x.docx", paragraph(text) + paragraph(drawing(6) * 2 + drawing(0.3))),
        lambda text: page(f"<img src=logo.png><p>{text}<img src=a width=16><img src=b><img src=c width=50%>"),
        lambda text: page(f"{text}\n\n![](a.png) ![](b.png)", "page.mdx"),
        lambda text: page(f"{text}\n\n.. image:: a.png\n\n.. figure:: b.png\n", "page.rst"),
    ],
    ids=["docx", "html", "mdx", "rst"],
)
def test_pictures_are_counted_and_a_file_with_little_else_is_refused(write, caplog):
    text = " ".join(["The roof leaks."] * 15)
    assert text_of(write(text)) == text
    assert "is read without 2 pictures" in caplog.text
    with pytest.raises(InputError, match=r"mostly unreadable: it has 2 pictures.*OCR"):
        text_of(write("Scanned by Ann."))


@pytest.mark.parametrize("name", ["old.doc", "missing.rtf", "drawing.xyz"])
def test_the_path_of_another_format_is_not_taken_for_text(name):
    for existing in ("old.doc", "drawing.xyz"):
        Path(existing).write_text("Text.")
    with pytest.raises(InputError, match=rf"{name} is of a format that cannot be read.*\.docx"):
        text_of(name)


def expanding_pdf():
    packer = zlib.compressobj(1)
    packed = b"".join(packer.compress(b"0 0 m 1 1 l S " * 100_000) for _ in range(40)) + packer.flush()
    path = Path(write_pdf("x.pdf", packed.decode("latin-1")))
    path.write_bytes(path.read_bytes().replace(b"/Length", b"/Filter /FlateDecode /Length"))
    return path


@pytest.mark.parametrize(
    ("write", "limit"),
    [
        (lambda: write_pdf("x.pdf", *[""] * 2001), "2,000 pages"),
        (lambda: write_pdf("x.pdf", *[line("word " * 6000)] * 500), "3,000,000 characters"),
        (lambda: write_docx("x.docx", paragraph("a" * 21_000_000)), "20,000,000 bytes of XML"),
        (lambda: write_docx("x.docx", paragraph("a") * 20_001), "20,000 paragraphs"),
        (lambda: write_docx("x.docx", paragraph(run("a") * 100_001)), "100,000 runs"),
        (lambda: page("<div>" * 40_000 + "a"), "500 levels"),
        (lambda: page("<br>" * 50_001), "50,000 tags"),
        (lambda: page("<table><tr><td colspan=1000 rowspan=60000>a"), "50,000 table cells"),
        (expanding_pdf, "1 GB of memory"),
    ],
)
def test_a_document_past_a_limit_is_refused_and_the_next_is_read(write, limit):
    with pytest.raises(InputError, match=rf"\.\w+ (has|takes) over {limit}"):
        text_of(write())
    assert text_of(write_pdf("next.pdf", line("Fine."))) == "Fine."


def test_a_document_that_takes_too_long_is_stopped_and_the_next_is_read(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("mentee.data.documents.worker.MAX_CPU_SECONDS", 0)
        with pytest.raises(InputError, match=r"x\.pdf takes over 60 seconds to read"):
            text_of(write_pdf("x.pdf", *[line("word " * 1000)] * 500))
    assert text_of(write_pdf("next.pdf", line("Fine."))) == "Fine."


def test_without_the_extra_plain_text_is_read_and_the_rest_is_refused_with_the_command(
    monkeypatch, open_agent
):
    monkeypatch.setitem(sys.modules, "docling", None)
    Path("docs").mkdir()
    assert text_of(page("Plain.", "docs/a.md")) == "Plain."
    for read in (
        lambda: text_of(page("<p>Page.", "docs/b.html")),
        lambda: open_agent(docs="docs").ask("Why?"),
    ):
        with pytest.raises(InputError, match=r'b\.html needs an extra.*pip install "mentee\[documents\]"'):
            read()


@pytest.mark.parametrize(
    ("files", "labelled"),
    [
        ("a.txt b.md metadata.json log.jsonl c.txt", "a.txt"),
        ("a.txt a.json", "a.txt"),
        ("part.jsonl README.md LICENSE.txt notes.txt", "part.jsonl"),
    ],
)
def test_a_folder_is_taken_for_what_most_of_it_is(mentee, server, files, labelled):
    Path("in").mkdir()
    for name in files.split():
        Path("in", name).write_text('{"text": "My parcel is late"}')
    mentee("learn", write_csv("train.csv", TICKETS), "--embedder", "openai:e", "--max-critiques", 0)
    mentee("predict", "in", "--strategy", "no_llm", "--output", "out.csv")
    assert Path("out.csv", labelled).exists() or f"{labelled}," in Path("out.csv").read_text("utf-8")


def test_the_answer_for_a_document_names_the_pages_that_it_lacks(mentee, server):
    Path("in").mkdir()
    write_pdf("in/part.pdf", line("My parcel is late"), PICTURE)
    write_pdf("in/scan.pdf", PICTURE)
    write_pdf("in/whole.pdf", line("My parcel is lost"))
    mentee("learn", write_csv("train.csv", TICKETS), "--embedder", "openai:e", "--max-critiques", 0)
    done = mentee("predict", "in", "--strategy", "no_llm", "--json", code=3)
    assert ["without page 2" in (row["notice"] or "") for row in done.rows] == [True, False, False]
    assert [row["status"] for row in done.rows] == ["answered", "failed", "answered"]
    assert "scan.pdf is mostly unreadable" in done.err
