import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
from helpers import numbered, write_csv
from shard_helpers import HOSTED, PREDICT, chats, only_loopback, write_shards

from mentee import Example, Memory


@pytest.fixture
def taught(mentee, server):
    mentee("learn", write_csv("train.csv", numbered(9)), *HOSTED, "--max-critiques", 0)


def test_each_shard_gets_its_answers_and_finished_ones_are_skipped(mentee, server, taught):
    write_shards("in", numbered(12, 100), ("a.csv", "day=2/b.parquet", "c.jsonl.gz"))
    Path("in/_SUCCESS.json").write_text("not a shard")
    Path("in/empty.csv").write_text("text,label\n")
    mentee(*PREDICT, "--max-calls", 6, code=3)
    assert "2 of 4 shards were finished" in mentee(*PREDICT).err
    assert len(chats(server)) == 12
    assert [json.loads(line)["status"] for line in Path("out/c.jsonl").read_text().splitlines()] == [
        "answered"
    ] * 4
    assert pyarrow.parquet.read_schema("out/day=2/b.parquet").field("error").type == "string"

    write_csv("in/a.csv", numbered(2, 200))
    assert "3 of 4 shards were finished" in mentee(*PREDICT).err
    assert len(Path("out/a.csv").read_text().splitlines()) == 3


def test_a_shard_is_labelled_again_once_one_of_its_rows_is_corrected(mentee, server, taught):
    rows, predict = numbered(4, 100), ("predict", "in", "--output", "out", "--strategy", "no_llm")
    write_shards("in", rows, ("a.csv", "b.jsonl"))
    mentee(*predict)
    mentee("correct", "--text", rows[2].input, "--to", "label2")
    assert "1 of 2 shards were finished" in mentee(*predict).err
    assert json.loads(Path("out/b.jsonl").read_text().splitlines()[0])["prediction"] == "label2"
    assert "2 of 2 shards were finished" in mentee(*predict).err


def test_shards_are_stored_again_after_an_undo_or_a_revert(mentee, server, taught):
    write_shards("in", numbered(4, 100), ("a.csv", "b.csv"))
    with Memory() as memory:
        task = memory.task()
        task.snapshots.create("v1")
        for take_back in (task.undo, lambda: task.snapshots.revert("v1"), task.undo):
            mentee("learn", "in", "--max-critiques", 0)
            assert len(task.lessons()) == 13
            take_back()


def test_a_cap_that_is_too_small_finishes_no_shard(mentee, server, taught):
    write_shards("in", numbered(4, 100), ("a.csv",))
    Path("own.toml").write_text('[models.own]\nmodel = "openai:m"\nprice = { input = 1, output = 1 }\n')
    mentee("memory", "reembed", "--embedder", "own")
    mentee(*PREDICT, "--model", "own", "--max-cost", 0.0005, code=3)
    mentee(*PREDICT, "--model", "own")
    assert len(chats(server)) == 4


def test_learning_a_folder_again_keeps_its_order_and_takes_new_settings(mentee, server):
    write_shards("in", [Example("same", "old"), Example("same", "new")], ("a.csv", "b.csv"))
    learn = ("learn", "in", *HOSTED, "--max-critiques", 0)
    mentee(*learn)
    write_csv("in/a.csv", [Example("same", "old"), Example("other", "old")])
    mentee(*learn)
    mentee(*learn, "--instruction", "Sort them.")
    with Memory() as memory:
        task = memory.task()
        assert (task.lessons()[0].label, task.summary().task.instruction) == ("new", "Sort them.")


def test_a_faulty_shard_is_found_before_any_work(mentee, server, taught):
    write_shards("in", numbered(4, 100), ("a.csv", "b.csv"))
    Path("in/z.jsonl.gz").write_bytes(gzip.compress(b'{"text": "a", "label": "b"}\n{"text": '))
    for command in (PREDICT, ("learn", "in")):
        assert "z.jsonl.gz, line 2" in mentee(*command, code=2).err
    assert (chats(server), Path("out").exists(), len(mentee("memory", "list", "--json").rows)) == (
        [],
        False,
        9,
    )


def test_a_folder_is_learned_as_one_file_is(mentee, server):
    write_shards("in", numbered(30), ("a.csv", "b.parquet", "c.jsonl"))
    flags = (*HOSTED, "--max-critiques", 10, "--trials", 4)
    mentee("learn", "in", *flags)
    calls = len(server.received)
    assert "3 of 3 shards were stored before" in mentee("learn", "in", *flags).err
    assert len(server.received) == calls
    mentee("learn", write_csv("all.csv", numbered(30)), *flags, "--task", "file")
    with Memory() as memory:
        assert memory.task().lessons() == memory.task("file").lessons()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("in",), "--output"),
        (("in", "--output", "in/out"), "outside it"),
        (("in", "--output", "out", "--json"), "--json is for one file"),
        (("--ray", "train.csv"), "Name a folder"),
        (("in", "--workers", 2), "goes with --ray"),
    ],
)
def test_flags_that_do_not_fit_are_refused(mentee, taught, arguments, complaint):
    write_shards("in", numbered(2), ("a.csv",))
    assert complaint in mentee("predict", *arguments, code=2).err


@pytest.mark.long
def test_ray_on_a_local_cluster(tmp_path):
    """Runs ray_cases.py, in a network namespace that has only loopback where the machine allows one."""
    command = [sys.executable, "-m", "pytest", "-q", "-x", f"--basetemp={tmp_path / 'inner'}"]
    command.append(str(Path(__file__).with_name("ray_cases.py")))
    eager = os.environ | {"RAY_worker_niceness": "0"}  # Or the other tests would starve its workers.
    done = subprocess.run([*only_loopback(), *command], capture_output=True, text=True, env=eager)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
