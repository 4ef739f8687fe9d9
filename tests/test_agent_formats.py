import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from agent_helpers import step
from document_files import GRID, paragraph, row, write_docx
from helpers import embed_words

RST = """\
Handbook
========

.. A comment about quokkas.

Leave
-----

Staff get **28** days; see :ref:`the form <form>`.

.. versionchanged:: 2.0
   :class: wide

   Interns get ten.

====  =====
Plan  Price
====  =====
Pro   90
====  =====
"""
MDX = """\
---
title: "Billing"
sidebar_position: 2
---
import Tabs from '@theme/Tabs';
export const meta = {
  quokka: true,
};

## Plans

{/* A quokka. */}
<Script src="quokka.js" />
<Tabs style={{quokka: 1}} onChange={() => quokka()}>
    <Tab label="Monthly">
        Pay **9** a month, with `<Card>`.
    </Tab>
</Tabs>

| Plan | Price |
|---|---|
| Pro | 90 |

```js
import pay from 'pay';
```
"""


@pytest.fixture
def indexed(open_agent, troupe):
    """Indexes the folder `docs` with these files added, and returns the passages that were embedded."""
    Path("docs").mkdir()
    troupe.says(step("PredictAnswer", "yes"))

    def index(**files):
        for name, text in files.items():
            Path("docs", name.replace("_", ".")).write_text(text, "utf-8")
        texts = []

        def embed(batch):
            texts.extend(batch)
            return embed_words(batch)

        with open_agent(docs="docs", advice=False, embedder=embed) as agent:
            agent.ask("What?")
        return [tuple(text.split("\n")) for text in texts[:-1]]

    return index


def test_restructured_text_keeps_what_only_sphinx_knows(indexed):
    text = "Staff get 28 days; see the form. 2.0 wide Interns get ten. | Plan: Pro | Price: 90 |"
    assert indexed(handbook_rst=RST) == [("Handbook: Leave", text)]


def test_mdx_loses_its_code_but_not_its_text(indexed):
    text = "Monthly: Pay 9 a month, with <Card>. | Plan: Pro | Price: 90 | import pay from 'pay';"
    assert indexed(page_mdx=MDX) == [("Billing: Plans", text)]


def test_a_word_document_keeps_its_headings_and_tables(indexed):
    heading = paragraph("Plans", '<w:pStyle w:val="Heading1"/>')
    table = f"<w:tbl>{GRID}{row('Plan', 'Price', look='<w:b/>')}{row('Café', '90')}</w:tbl>"
    write_docx("docs/memo.docx", heading + paragraph("They cost this.") + table)
    assert indexed() == [("memo: Plans", "They cost this. | Plan: Café | Price: 90 |")]


def test_a_document_makes_nothing_else_be_read_or_fetched(indexed, server):
    Path("private.txt").write_text("quokka")
    link = f'<Relationship Id="a" Type="image" Target="{server.url}/a.png" TargetMode="External"/>'
    picture = '<w:p><w:r><w:pict><v:shape><v:imagedata r:id="a"/></v:shape></w:pict></w:r></w:p>'
    write_docx("docs/memo.docx", paragraph("Text.") + picture, link)
    directives = [f"include:: {Path('private.txt').resolve()}", f"raw:: html\n   :url: {server.url}/a"]
    directives += [f"csv-table::\n   :url: {server.url}/a", "csv-table::\n   :file: private.txt"]
    passages = indexed(page_rst="Text.\n\n" + "".join(f".. {directive}\n\n" for directive in directives))
    assert "page" in dict(passages)
    assert "quokka" not in str(passages)
    assert server.received == []


def test_every_row_of_a_long_table_stays_whole_and_names_its_columns(indexed):
    rows = "".join(f"<tr><td>Plan {n}<td><p>Cheap. Good.</p><p>Fast.</p><td>{n}0" for n in range(60))
    passages = [text for _, text in indexed(page_html=f"<table><tr><th>Plan<th>Notes<th>Price{rows}</table>")]
    assert len(passages) > 3
    for n in range(60):
        assert any(
            f"| Plan: Plan {n} | Notes: Cheap. Good. Fast. | Price: {n}0 |" in text for text in passages
        )


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<tr><th>Port<td>80<tr><th>Host<td>a", "| Port | 80 | | Host | a |"),
        ("<caption>Fees</caption><tr><th>A<th>B", "Fees | A | B |"),
        (
            "<tr><th rowspan=2>Plan<th colspan=2>Price<tr><th>EUR<th>USD"
            "<tr><td rowspan=2>Pro<td>1<td>1<tr><td><td>3",
            "| Plan: Pro | Price EUR: 1 | Price USD: 1 | | Plan: Pro | Price USD: 3 |",
        ),
        ("<tr><td>Menu<td><table><tr><td>a<td>b</table>", "Menu | a | b |"),
        ("<tr><td colspan=x>" + "<div>" * 150 + "deep", "| deep |"),
        ("<caption>Empty</caption><tr>", "Empty"),
    ],
    ids=["row headers", "only a header", "merged cells", "layout", "deep", "no cells"],
)
def test_tables_of_other_shapes_are_read(indexed, markup, text):
    assert indexed(page_html=f"<table>{markup}</table>") == [("page", text)]


def test_every_file_that_is_left_out_is_counted(indexed, caplog):
    Path("docs/.git").mkdir()
    Path("docs/link.txt").symlink_to("a.txt")
    indexed(a_txt="Text.", b_png="", c_png="", LICENSE="", _env="", d_docx="no zip", e_md=" ")
    assert (
        "Leaving out 7 files (.png: 2, unreadable: 2, hidden: 1, no extension: 1, link: 1) and 1 folder"
        in caplog.text
    )
    assert "d.docx cannot be read as a .docx file" in caplog.text
    assert "e.md holds no text" in caplog.text


def test_pages_in_an_earlier_releases_index_are_read_again_at_no_cost_for_unchanged_text(indexed, caplog):
    indexed(page_html="<p>Text.")
    (index,) = Path("cache/documents").glob("*/*.sqlite")
    other = index.with_name("other-embedder.sqlite")
    other.touch()
    with closing(sqlite3.connect(index)) as connection, connection:
        connection.execute("UPDATE files SET stamp = substr(stamp, 1, length(stamp) - 2)")
    caplog.set_level("INFO")
    assert indexed() == []
    assert "Indexed 1 file" in caplog.text
    assert other.exists()
