import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mentee import InputError, read_examples

CLEAN = 'text,label\n"Café, closed",NA\nNo parcel,None\nCharged twice,007\n'
EXPECTED = [("Café, closed", "NA"), ("No parcel", "None"), ("Charged twice", "007")]
OBJECTS = [{"text": text, "label": label} for text, label in EXPECTED]
LINES = "\n".join(map(json.dumps, OBJECTS))


def read(content, name="data.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_examples(name, **options)


def pairs(content, name="data.csv", **options):
    return [(example.input, example.label) for example in read(content, name, **options)]


FORMS = {
    "clean.csv": CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "utf16.csv": CLEAN.encode("utf-16"),
    "utf16-unmarked.csv": CLEAN.encode("utf-16-le"),
    "windows.csv": CLEAN.encode("cp1252"),
    "packed.csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
    "semicolons.csv": "text;label\nCafé, closed;NA\nNo parcel;None\nCharged twice;007",
    "hint.csv": "sep=;\ntext;label\nCafé, closed;NA\nNo parcel;None\nCharged twice;007",
    "tabs.txt": "Text\tLabel\nCafé, closed\tNA\nNo parcel\tNone\nCharged twice\t007",
    "title.csv": "Export of tickets,\n\n" + CLEAN,
    "gaps.csv": CLEAN.replace("\n", ",\n,,\n\n"),
    "joined.csv": CLEAN.replace("No parcel", "text,label\nNo parcel"),
    "lines.jsonl": "# a comment\n" + LINES + "\n\n",
    "lines.json": LINES,
    "list.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
    "columns.json": json.dumps(
        {key: {str(at): row[key] for at, row in enumerate(OBJECTS)} for key in OBJECTS[0]}
    ),
    "lists.json": json.dumps({key: [row[key] for row in OBJECTS] for key in OBJECTS[0]}),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "fenced.json": f"```json\n{json.dumps(OBJECTS, indent=2)}\n```",
    "no-extension": LINES,
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_reads_the_same_however_it_was_saved(name):
    assert pairs(FORMS[name], name) == EXPECTED


def test_unpaired_quotes_in_a_tab_separated_file_lose_no_row():
    assert pairs('text\tlabel\n"open\ta\n5" nail\tb\nclose"\tc\n', "data.tsv") == [
        ('"open', "a"),
        ('5" nail', "b"),
        ('close"', "c"),
    ]


def test_a_single_column_is_not_split_at_its_commas():
    assert pairs('text\nHello, there\n"Two\nlines"\n') == [("Hello, there", None), ("Two\nlines", None)]


def test_obvious_columns_are_found_and_named(caplog):
    caplog.set_level("INFO")
    (example,) = read("ID,Customer,Message,Category,Reason\n7,ash,Hi,greeting,Says hi\n")
    assert vars(example) == {
        "input": "Hi",
        "label": "greeting",
        "options": None,
        "id": "7",
        "note": "Says hi",
        "metadata": {"Customer": "ash"},
    }
    assert "input from 'Message'; label from 'Category'" in caplog.text


def test_columns_in_any_language_are_told_apart_by_their_values():
    assert pairs("Art;Nachricht\nx;eins\nx;zwei\ny;drei\ny;vier")[0] == ("eins", "x")


def test_a_first_row_that_is_an_example_is_not_lost():
    assert pairs("one,x\ntwo,x\nthree,y\n", input=1, label=2) == [("one", "x"), ("two", "x"), ("three", "y")]
    assert pairs("one,x\ntwo,y\n", input=1, label=2, header=False) == [("one", "x"), ("two", "y")]


def test_options_come_from_a_list_or_from_columns():
    listed = read('{"question": "Q", "options": ["a", "b"], "label": "b"}', "data.jsonl")
    assert listed == read("question,first,second,label\nQ,a,b,b\n", options=["first", "second"])
    assert listed == read('question,options,label\nQ,"[""a"", ""b""]",b\n')


def test_json_labels_keep_their_type():
    assert pairs(
        '[{"text": "a", "label": 0}, {"text": "b", "label": false}, {"text": "c", "label": null}]', "d.json"
    ) == [("a", 0), ("b", False), ("c", None)]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "no rows"),
        (
            "a.csv",
            "one,two,three\na,b,c\n",
            r"1 'one', 2 'two', 3 'three'. Choose with read_examples\(input=",
        ),
        ("a.csv", "text,label\nfine,a\nhello, there,b\n", "line 3: the row has 3 cells"),
        ("a.csv", 'text,label\nfine,a\n"never closed,b\nmore,c\n', "line 3: a quoted cell"),
        ("a.txt", "Where is my parcel?\nAnd my refund?\n", "header=False"),
        (
            "a.csv",
            "text,label\nnaïve,a\n".encode() + b"caf\xe9,b\n",
            "line 2: this line is UTF-8, but some bytes",
        ),
        ("a.xlsx", b"PK\x03\x04rest", "workbook"),
        ("a.gz", gzip.compress(CLEAN.encode(), mtime=0)[:30], "damaged gzip"),
        ("a.jsonl", LINES + '\n{"text": "cut', "line 4: not valid JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", "[1, 2]", "item 1: a row must be an object"),
        ("a.jsonl", '{"text": "a", "label": [["x"]]}', "must be"),
        ("a.jsonl", '{"text": "a", "options": ["x", "y"], "label": "z"}', "none of the options"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_file_gets_the_place_and_the_cause(name, content, complaint):
    with pytest.raises(InputError, match=complaint):
        read(content, name)


def test_csv_spectrum_is_read_cell_for_cell(shared_data):
    for path in (shared_data / "csv-spectrum" / "csvs").glob("*.csv"):
        with path.open(encoding="utf-8", newline="") as stream:
            expected = list(csv.DictReader(stream))
        assert [example.input for example in read_examples(path, input=list(expected[0]))] == expected, (
            path.name
        )


CELL = st.text(
    st.sampled_from(",;\t|\"\n' #é中a1") | st.characters(categories=["L", "N", "P", "S"]), max_size=12
)


@settings(max_examples=200)
@given(
    st.lists(CELL.map("x{}y".format), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_whatever_a_csv_writer_saves_is_read_back(texts, delimiter, encoding):
    csv.writer(saved := io.StringIO(), delimiter=delimiter).writerows(
        [("text", "label"), *((text, "a") for text in texts)]
    )
    assert pairs(saved.getvalue().encode(encoding)) == [(text, "a") for text in texts]


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([b"text", b"label", b",", b"\n", b'"', b"{", b"}", b"[", b"]", b":", b"\t"])
        | st.binary(max_size=3)
    ),
    st.sampled_from(["a.csv", "a.jsonl"]),
)
def test_any_bytes_give_examples_or_a_message_naming_the_file(parts, name):
    try:
        outcome = f"{name} holds {len(read(b''.join(parts), name))} examples"
    except InputError as error:
        outcome = str(error)
    assert name in outcome


@pytest.mark.parametrize("start", ["Exported today\ntext\tlabel\n", "text\tlabel\n"])
def test_unpaired_quotes_lose_no_row_beside_titles_and_short_rows(start):
    rows = pairs(start + '"open\ta\n"Great" she said\tb\nunlabelled\nmy 27"\tc\n', "data.tsv")
    assert rows == [('"open', "a"), ('"Great" she said', "b"), ("unlabelled", None), ('my 27"', "c")]


def test_an_unquoted_comma_is_not_hidden_by_an_empty_last_cell():
    with pytest.raises(InputError, match="line 3: the row has 4 cells"):
        read("text,label,agent\nCharged,billing,\nHello, where is it,shipping,\n")


def test_the_apostrophe_that_guards_a_formula_is_not_part_of_the_text():
    assert pairs("text,label\n'=1+1,'-2+3\n'- crash,a\n") == [("=1+1", "-2+3"), ("'- crash", "a")]


def test_a_first_row_whose_label_is_a_usual_column_name_is_not_lost():
    assert len(read("reset it,question\nwhy,question\nthanks,praise\n", input=1, label=2)) == 3


def test_a_lone_row_that_holds_a_list_is_not_taken_for_a_wrapper():
    assert pairs('{"text": "hello", "label": "x", "comments": [{"text": "c"}]}', "a.json") == [("hello", "x")]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        (
            "mac_roman",
            "Ma carte n'est pas arrivée, et j'ai déjà été débité à deux reprises. Où est le reçu ?",
        ),
        ("mac_roman", "Die Überweisung wurde zurückgebucht, können Sie die Gebühr prüfen?"),
        ("cp1257", "Mano kortelė dar neatėjo, prašau padėti grąžinti pinigus į sąskaitą"),
        ("cp1257", "Mana karte vēl nav pienākusi, lūdzu, palīdziet atgūt naudu kontā"),
    ],
)
def test_mac_roman_and_baltic_files_are_read_as_written(encoding, text):
    assert pairs(f'text,label\n"{text}",a\n'.encode(encoding)) == [(text, "a")]
