"""Restoring a backup, and the accidents that call for one."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from helpers import TICKETS, files_holding, numbered
from postgres import PASSWORD

from mentee import Example, InputError, Memory, StoreError

KILLED_WHILE_OPEN = """
import os
from mentee import Memory
memory = Memory()
memory.import_records({"kind": "lesson", "input": f"later {i}", "label": "bug"} for i in range(300))
os._exit(9)
"""


def count_lessons(location="memory.mentee"):
    with Memory(location) as memory:
        assert memory.check() == []
        return memory.task().summary().lessons


@pytest.fixture
def backup(taught):
    path = taught.memory.backup("backup.mentee")
    taught.learn([Example("after the backup", "bug")])
    taught.close()
    return path


@pytest.mark.both_databases
def test_restoring_asks_first_and_keeps_what_it_replaces(mentee, backup, place, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)  # What it prints holds no password.
    assert "add --yes" in mentee("memory", "restore", backup, code=2).err
    (restored,) = mentee("memory", "restore", backup, "--yes", "--json").rows
    assert [count_lessons(found) for found in (place(), restored["replaced"], backup)] == [6, 7, 6]
    assert mentee("memory", "log", "--json").rows[0]["added"] == 6


@pytest.mark.both_databases
def test_a_memory_in_use_is_not_replaced(mentee, backup, place):
    with Memory(place()) as memory:
        memory.tasks()
        assert "in use" in mentee("memory", "restore", backup, "--yes", code=1).err
        assert memory.task().summary().lessons == 7


@pytest.mark.both_databases
def test_what_was_forgotten_since_the_backup_stays_forgotten(backup, place):
    with Memory(place()) as memory:
        memory.task().forget("t4")
    assert Memory.restore(backup, place()).left_forgotten == 1
    assert (count_lessons(place()), files_holding("courier")) == (5, [Path("backup.mentee")])


@pytest.mark.parametrize("content", [b"", b"text,label\n", "first half", "holes"])
def test_a_bad_backup_changes_nothing(backup, content):
    whole = Path(backup).read_bytes()
    half = len(whole) // 2
    damaged = {"first half": whole[:half], "holes": whole[:half] + b"\xff" * (len(whole) - half)}
    Path(backup).write_bytes(damaged.get(content, content))
    with pytest.raises(InputError, match="backup"):
        Memory.restore(backup)
    assert count_lessons() == 7


@pytest.mark.parametrize("how", ["restore", "copy by hand"])
def test_the_log_of_a_killed_program_does_not_ruin_a_backup(backup, how):
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_OPEN], check=False).returncode == 9
    assert Path("memory.mentee-wal").stat().st_size
    if how == "restore":
        assert count_lessons(Memory.restore(backup).replaced) == 307
    else:
        shutil.copy(backup, "memory.mentee")
    assert count_lessons() == 6


def test_a_damaged_or_missing_memory_can_be_restored(backup):
    Path("memory.mentee").write_bytes(b"\xff" * 5000)
    assert Path(Memory.restore(backup).replaced).read_bytes() == b"\xff" * 5000
    assert Memory.restore(backup, "new.mentee").replaced is None
    assert count_lessons() == count_lessons("new.mentee") == 6


def test_a_memory_that_is_moved_takes_no_write_and_loses_none(taught):
    Path("memory.mentee").rename("moved.mentee")
    with pytest.raises(StoreError, match="moved, replaced or deleted"):
        taught.correct("lost?", "bug")
    taught.close()
    assert count_lessons("moved.mentee") == 6


def test_a_server_whose_memory_is_deleted_says_so(serve):
    api = serve("--embedder", "openai:e")
    api.learn()
    Path("memory.mentee").unlink()
    api("GET", "/healthz", status=503)
    refusal = api("POST", "/v1/tasks/tickets/correct", {"input": "lost?", "label": "bug"}, 503)
    assert "moved, replaced or deleted" in refusal["error"]["message"]


def test_a_log_without_its_file_is_noticed(mentee, backup):
    subprocess.run([sys.executable, "-c", KILLED_WHILE_OPEN], check=False)
    Path("memory.mentee").rename("moved.mentee")
    assert "write-ahead log" in mentee("correct", "--text", "x", "--to", "bug", code=1).err
    Path("memory.mentee-wal").rename("moved.mentee-wal")
    assert count_lessons("moved.mentee") == 307


@pytest.mark.both_databases
def test_an_export_that_is_cut_at_any_line_is_refused(taught, open_learner):
    open_learner(task="second").learn(TICKETS[:2])
    records, target = list(taught.memory.export()), open_learner("target.mentee").memory
    for size in range(1, len(records)):
        with pytest.raises(InputError, match="cut short"):
            target.import_records(records[:size])
    assert target.tasks() == []
    assert target.import_records(records) == {"added": 8}


def test_export_rescues_all_but_a_damaged_page(mentee, learner):
    learner.learn(numbered(300), max_critiques=0)
    learner.close()
    with closing(sqlite3.connect("memory.mentee")) as file:
        (page_size,) = file.execute("PRAGMA page_size").fetchone()
        (vector,) = file.execute("SELECT vector FROM lessons WHERE key = 150").fetchone()
    stored = bytearray(Path("memory.mentee").read_bytes())
    start = stored.index(vector) // page_size * page_size
    stored[start : start + page_size] = b"\xff" * page_size
    Path("memory.mentee").write_bytes(stored)

    said = mentee("memory", "export", "--output", "rescued.jsonl", code=3).err

    kinds = [json.loads(line)["kind"] for line in Path("rescued.jsonl").read_text().splitlines()]
    assert 290 < kinds.count("lesson") < 300
    assert f"a lesson of task 'default' ({300 - kinds.count('lesson')} times)" in said
    mentee("memory", "import", "rescued.jsonl", "--memory", "new.mentee")
    assert count_lessons("new.mentee") == kinds.count("lesson")


def test_export_needs_no_free_disk(mentee, backup):
    exported = mentee("memory", "export", prefix=["prlimit", "--fsize=0"]).rows
    assert sum(record["kind"] == "lesson" for record in exported) == 7


def test_a_paused_export_holds_up_only_the_wiping(mentee, taught, monkeypatch, caplog):
    monkeypatch.setattr("mentee.memory.db.sqlite._BUSY_SECONDS", 0.3)
    monkeypatch.setattr("mentee.memory.db.sqlite._SECONDS_IN_SILENCE", 0)
    with Memory() as other, closing(other.export()) as paused:
        next(paused)
        with pytest.raises(StoreError, match="paused export"):
            taught.task.forget("t4")
        assert "Waiting up to a minute" in caplog.text
        listed = mentee("memory", "list", "--json")
        assert (len(listed.rows), "not wiped yet" in listed.err) == (5, True)
    mentee("memory", "list")
    assert files_holding("courier") == []
