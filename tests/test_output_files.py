from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mentee import read_examples
from mentee.files.output import replacing, writing_rows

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


def test_a_link_is_followed():
    Path("link.csv").symlink_to("real.csv")
    with replacing(Path("link.csv")) as stream:
        stream.write("rows")
    assert (Path("link.csv").is_symlink(), Path("real.csv").read_text()) == (True, "rows")
