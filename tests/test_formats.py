"""Memories and exports that each format wrote, with every kind of record. They must always open, whole.

The texts in them are model-written.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from agent_helpers import make_shop
from helpers import TICKETS, obedient_reply
from sqlalchemy import MetaData, create_engine, insert, inspect, select

from mentee import Memory, StoreError
from mentee.memory.db import schema
from mentee.memory.db.locations import database_at
from mentee.task import DEFAULT_EMBEDDER

*FORMATS, NEWEST = sorted(Path(__file__).with_name("formats").glob("*.sqlite"))
# A migration may change these. test_released_work.py shows that they still find their work.
HASHES = ("basis", "fingerprint")


@pytest.fixture(params=FORMATS, ids=lambda path: path.stem)
def records(request):
    shutil.copyfile(request.param, "old.mentee")
    return list(map(json.loads, request.param.with_suffix(".jsonl").read_text("utf-8").splitlines()))


def holds(memory, records, but=()):
    """A later format may add keys, and marks the end of each task."""
    pairs = zip(without_ends(memory.export()), without_ends(records), strict=True)
    return all(
        has(now[key], then[key])
        for now, then in pairs
        for key in then
        if key not in ("format", *HASHES, *but)
    )


def without_ends(records):
    """Snapshots are written in another way now, and have a test of their own."""
    return [record for record in records if record["kind"] != "end" and "snapshot" not in record["kind"]]


def has(now, then):
    return now.items() >= then.items() if isinstance(then, dict) and "embedder" in then else now == then


def rows(path, query):
    with closing(sqlite3.connect(path)) as file:
        return file.execute(query).fetchall()


def put_unchanged(location):
    """Move old.mentee here as its release would have: with the same tables and rows, and no upgrade."""
    if "://" not in location:
        shutil.copyfile("old.mentee", location)
        return
    engine, old = create_engine("sqlite:///old.mentee"), MetaData()
    with engine.connect() as source, closing(database_at(location)) as database, database.filling() as target:
        old.reflect(source)
        target.exec_driver_sql(f"DROP TABLE {', '.join(schema.tables.tables)}, points CASCADE")
        target.exec_driver_sql(FORMATS[0].with_name("2-postgres.sql").read_text("utf-8"))
        for table in reversed(inspect(target).get_table_names(database.schema)):
            if table not in (*old.tables, "points"):
                target.exec_driver_sql(f"DROP TABLE {table} CASCADE")
        for table in old.sorted_tables:
            found = list(map(dict, source.execute(select(table)).mappings()))
            if found and table.name not in ("indexes", "cells", "codes"):
                target.execute(insert(table), found)
        database.set_last_keys(target, dict(rows("old.mentee", "SELECT name, seq FROM sqlite_sequence")))
    engine.dispose()


@pytest.mark.both_databases
def test_an_old_memory_opens_whole_and_goes_on(records, place, open_learner, open_agent):
    put_unchanged(place())
    learner = open_learner(task="tickets", model=obedient_reply)
    assert learner.memory.check() == []
    assert holds(learner.memory, records)
    assert learner.learn(TICKETS, trials=0).lessons == {"known": 4, "outranked": 1, "forgotten": 1}
    assert learner.usage.calls == 0
    assert learner.predict("My parcel never arrived", strategy="no_llm").label == "shipping"
    assert "A late refund is billing." in learner.predict("My refund is late").rules
    assert open_learner(task="indexed").predict("number4 topic1").label == "label1"
    assert [one.details.origin for one in open_agent().advice()].count("learned") == 1


@pytest.mark.both_databases
@pytest.mark.parametrize("is_imported", [False, True], ids=["opened", "imported"])
def test_a_snapshot_of_format_2_keeps_what_it_had(place, open_learner, is_imported):
    shutil.copyfile(FORMATS[1], "old.mentee")
    records = list(map(json.loads, FORMATS[1].with_suffix(".jsonl").read_text("utf-8").splitlines()))
    if not is_imported:
        put_unchanged(place())
    learner = open_learner(task="desk", model=obedient_reply, snapshot="v1")
    if is_imported:
        learner.memory.import_records(records)
    then = {record["kind"]: record for record in records if record["task"] == "desk"}
    frozen, earlier = then["snapshot"]["frozen"], then["snapshot_lesson"]["lesson"]
    now = [one["record"] for one in learner.memory.export("desk") if one["kind"] == "in_snapshot"]
    lessons = {one["id"]: one for one in records if (one["task"], one["kind"]) == ("desk", "lesson")}
    expected = [lesson | {"task": None} for lesson in (lessons | {earlier["id"]: earlier}).values()]
    assert [one | {"task": None} for one in now if one["kind"] == "lesson"] == expected
    assert all(now[0][name] == frozen[name] for name in ("instruction", "labels"))
    assert sum(one["kind"] == "unlabelled" for one in now) == then["snapshot"]["unlabelled"]
    assert sum(one["kind"] == "trial" for one in now) == len(frozen["trials"])
    (guidance,) = (one for one in now if one["kind"] == "guidance")
    assert [rule["text"] for rule in guidance["rules"]] == [rule["text"] for rule in frozen["rules"]]
    assert learner.task.snapshots.get().revision == frozen["revision"]
    assert learner.predict(earlier["input"], strategy="no_llm").label == earlier["label"]


def test_an_old_export_imports_whole(records):
    with Memory() as memory:
        memory.import_records(records)
        assert holds(memory, records, but=["revision"])


@pytest.mark.parametrize("path", [*FORMATS, NEWEST], ids=lambda path: path.stem)
def test_an_old_memory_comes_to_todays_schema(path, taught):
    """Fails for a change of schema that has no migration."""
    shutil.copyfile(path, "old.mentee")
    Memory("old.mentee").close()
    columns = (
        "SELECT m.name, c.name, c.type FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c"
        " ORDER BY 1, 2"
    )
    assert rows("old.mentee", columns) == rows("memory.mentee", columns)


def overwrite_first_page(table):
    ((page,),), ((size,),) = (
        rows("old.mentee", query)
        for query in (f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'", "PRAGMA page_size")
    )
    with Path("old.mentee").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


def test_a_damaged_old_memory_is_rescued_if_it_can_be_migrated(records, mentee):
    with closing(sqlite3.connect("old.mentee")) as file, file:
        if rows("old.mentee", "SELECT 1 FROM sqlite_master WHERE name = 'snapshots'"):
            # Migrating these needs the part that is damaged here.
            file.executescript("DELETE FROM snapshots; DELETE FROM changes")
    overwrite_first_page("labellings")
    rescued = mentee("memory", "export", "--memory", "old.mentee", code=3).rows
    lessons = [[one["id"] for one in side if one["kind"] == "lesson"] for side in (rescued, records)]
    assert lessons[0] == lessons[1]


def test_an_old_memory_too_damaged_to_migrate_is_left_as_it_is(records):
    overwrite_first_page("chunks")
    before = rows("old.mentee", "SELECT * FROM facts")
    with pytest.raises(StoreError, match="version of mentee that wrote it"):
        Memory("old.mentee")
    assert rows("old.mentee", "SELECT * FROM facts") == before


@pytest.mark.parametrize("header", [[], [{"kind": "task"}], [{"kind": "task", "format": 1}]])
def test_an_import_without_settings_gets_todays_defaults(header):
    with Memory() as memory:
        memory.import_records([*header, {"kind": "lesson", "input": "a late parcel", "label": "shipping"}])
        settings = memory.task().info().settings
    assert (settings.model, settings.embedder) == (None, DEFAULT_EMBEDDER)


@pytest.mark.both_databases
@pytest.mark.parametrize("is_imported", [False, True], ids=["restored", "imported"])
def test_format_3_opens_whole_and_goes_on(place, open_learner, open_agent, is_imported):
    records = list(map(json.loads, NEWEST.with_suffix(".jsonl").read_text("utf-8").splitlines()))
    shutil.copyfile(NEWEST, "old.mentee")
    if is_imported:
        with Memory(place()) as memory:
            memory.import_records(records)
    else:
        Memory.restore("old.mentee", place())
    learner = open_learner(task="weekly", model=obedient_reply)
    assert learner.memory.check() == []
    assert holds(learner.memory, records, but=["revision"] * is_imported)
    assert [one.lesson.input for one in learner.task.disputes()] == ["The box is crushed"]
    assert (
        open_learner(task="weekly", snapshot="v1").predict("Parcel late", strategy="no_llm").label
        == "shipping"
    )
    make_shop()
    assert open_agent(database="shop.sqlite").ask("Who runs the shop?").answer == "The owner"
    if not is_imported:
        assert learner.predict("My parcel is late", strategy="student").decided_by == "student"
        learner.task.undo()
        assert "thief" not in str(learner.task.guidance.get().rules)


def test_the_newest_has_a_row_in_every_table():
    shutil.copyfile(NEWEST, "old.mentee")
    tables = rows("old.mentee", "SELECT name FROM sqlite_master WHERE type = 'table'")
    assert [name for (name,) in tables if not rows("old.mentee", f"SELECT 1 FROM {name}")] == []


FAILED_CALL = {"shares": [], "sources": []}
UNUSABLE_REPLY = {"shares": []}
# Each case changes the first trial of some strategies, and names those that must then be dropped.
DAMAGED_TRIALS = pytest.mark.parametrize(
    ("changes", "dropped"),
    [
        (
            {"zero_shot": FAILED_CALL, "EP_LABEL": UNUSABLE_REPLY, "EP_CRIT": FAILED_CALL},
            ["zero_shot", "EP_CRIT"],
        ),
        ({"zero_shot": UNUSABLE_REPLY, "EP_LABEL": UNUSABLE_REPLY}, []),
    ],
    ids=["failed calls", "unusable replies"],
)


@pytest.fixture
def format_1():
    shutil.copyfile(FORMATS[0], "old.mentee")
    return list(map(json.loads, FORMATS[0].with_suffix(".jsonl").read_text("utf-8").splitlines()))


def damage_trials(records, changes, dropped):
    """Change the records, and return those that must be left."""
    first = {}
    for record in records:
        if record["kind"] == "trial":
            first.setdefault(record["strategy"], record)
    for strategy, change in changes.items():
        first[strategy].update(change)
    return [record for record in records if record not in [first[strategy] for strategy in dropped]]


@pytest.mark.both_databases
@DAMAGED_TRIALS
def test_opening_format_1_drops_the_trials_of_failed_calls_only(format_1, place, changes, dropped):
    with closing(sqlite3.connect("old.mentee")) as file, file:
        for strategy, change in changes.items():
            first = "SELECT min(key) FROM trials WHERE strategy = ?"
            for name in change:
                file.execute(f"UPDATE trials SET {name} = '[]' WHERE key = ({first})", [strategy])
    put_unchanged(place())
    with Memory(place()) as memory:
        assert holds(memory, damage_trials(format_1, changes, dropped))
        assert memory.check() == []
        assert bool(memory.task("tickets").summary().auto) == (not dropped)  # The fit drew on those trials.


@pytest.mark.both_databases
@DAMAGED_TRIALS
def test_importing_format_1_drops_the_trials_of_failed_calls_only(format_1, place, changes, dropped):
    left = damage_trials(format_1, changes, dropped)
    with Memory(place()) as memory:
        memory.import_records(format_1)
        assert holds(memory, left, but=["revision"])


READ_ONLY_USE = """
from helpers import embed_words, obedient_reply
from mentee import Learner

with Learner("locked/old.mentee", task="tickets", model=obedient_reply, embedder=embed_words) as learner:
    assert learner.memory.check() == []
    assert learner.task.summary().lessons == 8
    assert list(learner.memory.export())
    print(learner.predict("My parcel never arrived", strategy="no_llm").label)
    print(learner.predict("My refund is late").status)
    learner.memory.backup("copy.mentee")
"""


def test_a_read_only_format_1_exports_no_trial_of_a_failed_call(format_1, unprivileged, mentee):
    with closing(sqlite3.connect("old.mentee")) as file, file:
        failed = file.execute(
            "UPDATE trials SET shares = '[]', sources = '[]' WHERE strategy = 'EP_CRIT'"
        ).rowcount
    Path("old.mentee").chmod(0o444)
    exported = mentee("memory", "export", "--memory", "old.mentee", prefix=unprivileged).rows
    assert (failed > 0, len(without_ends(exported))) == (True, len(format_1) - failed)


def test_a_read_only_old_memory_predicts_and_backs_up_and_is_left_as_it_is(records, unprivileged):
    original = Path("old.mentee").read_bytes()
    Path("temporary").mkdir()
    folder = Path("locked")
    folder.mkdir()
    path = Path("old.mentee").rename(folder / "old.mentee")
    path.chmod(0o444)
    folder.chmod(0o555)
    search_path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [*unprivileged, sys.executable, "-c", READ_ONLY_USE],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": search_path, "TMPDIR": str(Path("temporary").resolve())},
    )
    folder.chmod(0o755)
    assert (done.returncode, done.stdout) == (0, "shipping\nanswered\n"), done.stderr
    assert list(folder.iterdir()) == [path]
    assert path.read_bytes() == original
    assert list(Path("temporary").iterdir()) == []
    with Memory("copy.mentee") as copy:
        assert holds(copy, records)


def test_a_read_only_old_memory_in_postgres_follows_its_writer(records, in_postgres, place, open_learner):
    put_unchanged(place())
    location = f"{place()}&options=-c%20default_transaction_read_only%3Don"
    reader = open_learner(location, task="tickets", model=obedient_reply)
    assert holds(reader.memory, records)
    assert reader.predict("My parcel never arrived", strategy="no_llm").label == "shipping"
    assert reader.predict("My refund is late").status == "answered"
    with pytest.raises(StoreError, match="read-only"):
        reader.task.set_instruction("Mine.")
    with psycopg.connect(place.url) as old_writer:
        change = "SET instruction = 'Theirs.', revision = revision + 1"
        old_writer.execute(f"UPDATE {place.schema()}.tasks {change}")
    assert reader.task.info().instruction == "Theirs."
    with Memory(place()) as new_writer:
        new_writer.task("tickets").set_instruction("Upgraded.")
    assert reader.task.info().instruction == "Upgraded."
