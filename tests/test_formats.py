"""Memories and exports that earlier formats wrote, with every kind of record. They must always open, whole.

The texts in them are model-written.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import TICKETS

from mentee import Memory

FORMATS = sorted(Path(__file__).with_name("formats").glob("*.sqlite"))


@pytest.fixture(params=FORMATS, ids=lambda path: path.stem)
def records(request):
    shutil.copyfile(request.param, "old.mentee")
    return list(map(json.loads, request.param.with_suffix(".jsonl").read_text("utf-8").splitlines()))


def holds(memory, records, but=()):
    """A later format may add keys."""
    pairs = zip(memory.export(), records, strict=True)
    return all(now[key] == then[key] for now, then in pairs for key in then if key not in ("format", *but))


def rows(path, query):
    with closing(sqlite3.connect(path)) as file:
        return file.execute(query).fetchall()


@pytest.mark.both_databases
def test_an_old_memory_opens_whole_and_goes_on(records, place, open_learner, open_agent, model):
    with Memory("old.mentee") as old:
        old.backup(place())
    learner = open_learner(task="tickets", product_defaults=True)
    assert learner.memory.check() == []
    assert holds(learner.memory, records)
    assert learner.learn(TICKETS, trials=0).lessons == {"known": 4, "outranked": 1, "forgotten": 1}
    assert model.prompts == []
    assert learner.predict("My parcel never arrived").label == "shipping"
    assert open_learner(task="indexed").predict("number4 topic1").label == "label1"
    assert [one.details.origin for one in open_agent().advice()].count("learned") == 1


def test_an_old_export_imports_whole(records):
    with Memory() as memory:
        memory.import_records(records)
        assert holds(memory, records, but=["revision"])


def test_an_old_memory_comes_to_todays_schema(records, taught):
    """Fails for a change of schema that has no migration."""
    Memory("old.mentee").close()
    columns = (
        "SELECT m.name, c.name, c.type FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c"
        " ORDER BY 1, 2"
    )
    assert rows("old.mentee", columns) == rows("memory.mentee", columns)


def test_the_newest_has_a_row_in_every_table():
    shutil.copyfile(FORMATS[-1], "old.mentee")
    tables = rows("old.mentee", "SELECT name FROM sqlite_master WHERE type = 'table'")
    assert [name for (name,) in tables if not rows("old.mentee", f"SELECT 1 FROM {name}")] == []
