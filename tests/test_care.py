import asyncio
import json
import sqlite3
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TICKETS, embed_words, numbered, write_csv
from sqlalchemy import text

from mentee import Example, InputError, Memory, StoreError
from mentee.memory import migrations
from mentee.memory.db.locations import database_at
from mentee.memory.db.writer import Writer

pytestmark = pytest.mark.both_databases


def run_sql(statement, path="memory.mentee"):
    with closing(sqlite3.connect(path, isolation_level=None)) as file:
        return file.execute(statement).fetchall()


def test_an_export_imports_with_nothing_lost(taught, open_learner, model):
    taught.correct(
        Example("退款 🙂", metadata={"deep": {"list": [1, None]}}), 3, note="why", author="support"
    )
    taught.task.forget("t2")
    taught.task.labels.rename("bug", "fault")
    taught.task.labels.describe("fault", "Software")
    taught.distil()
    taught.task.guidance.edit(1, "Edited.")
    open_learner(task="films").learn([Example({"a": "1", "b": "2"}, "y", ["x", "y"])])
    export = json.loads(json.dumps(list(taught.memory.export())))

    copy = open_learner("copy.mentee")
    assert copy.memory.import_records(export) == {"added": 7}
    assert copy.memory.import_records(export) == {"known": 7}

    assert [one | {"revision": 0} for one in copy.memory.export()] == [
        one | {"revision": 0} for one in export
    ]
    assert copy.task.guidance.history() == taught.task.guidance.history()
    assert (
        copy.predict("app", strategy="EP+SEM_CRIT").prompt
        == taught.predict("app", strategy="EP+SEM_CRIT").prompt
    )
    model.prompts.clear()
    assert copy.learn(TICKETS).lessons == {"known": 5, "forgotten": 1}
    assert (model.prompts, copy.memory.check()) == ([], [])


def test_importing_an_old_export_undoes_no_newer_label(taught):
    export = list(taught.memory.export())
    taught.correct(TICKETS[0].input, "bug")
    taught.learn([Example(TICKETS[1].input, "bug")])
    assert taught.memory.import_records(export) == {"known": 4, "outranked": 2}


@pytest.mark.parametrize(
    ("record", "complaint"),
    [
        ({"text": "a", "label": "b"}, r"use Learner\.learn"),
        ({"kind": "lesson", "input": "a"}, "Record 2.*label"),
        ({"kind": "task", "format": 4}, "newer mentee"),
        ({"kind": "lesson", "input": "q", "options": ["a", "b"], "label": "a"}, "another task="),
    ],
)
def test_a_faulty_import_adds_nothing(taught, record, complaint):
    before = list(taught.memory.export())
    with pytest.raises(InputError, match=complaint):
        taught.memory.import_records([{"kind": "lesson", "input": "fine", "label": "x"}, record])
    assert list(taught.memory.export()) == before


def test_search_finds_parts_of_words_in_any_script_then_the_nearest(taught):
    taught.learn([Example("我的包裹还没有到", "shipping"), Example("100% ÉTÉ", "bug")])
    assert taught.search("包裹")[0].input == "我的包裹还没有到"
    assert [lesson.input for lesson in taught.task.lessons(words="été %")] == ["100% ÉTÉ"]
    assert [lesson.user_id for lesson in taught.search("a lost courier elsewhere", limit=1)] == ["t4"]


def test_a_backup_taken_during_writes_is_whole(taught):
    writer = threading.Thread(target=taught.learn, args=(numbered(60),))
    writer.start()
    for number in range(3):
        taught.memory.backup(f"{number}.mentee")
    writer.join()
    for number in range(3):
        with Memory(f"{number}.mentee") as copy:
            assert (copy.check(), copy.task().summary().lessons in (6, 66)) == ([], True)
    with pytest.raises(InputError, match="never overwrites"):
        taught.memory.backup("0.mentee")


@pytest.mark.file_only
def test_the_check_finds_what_was_tampered_with(taught):
    run_sql("""UPDATE lessons SET input = '"other"', label = '"unknown"' WHERE key = 1""")
    assert len(taught.memory.check()) == 3


@pytest.mark.parametrize("content", [b"x", b"text,label\n" * 100, None])
@pytest.mark.file_only
def test_a_file_that_is_no_memory_is_left_as_it_is(mentee, content):
    path = Path("other.db")
    path.write_bytes(content) if content else run_sql("CREATE TABLE mine (x)", path)
    before = path.read_bytes()
    assert "not a mentee memory" in mentee("learn", write_csv("t.csv", TICKETS), "--memory", path, code=2).err
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:4096] + b"\xff" * (len(data) - 4096)]
)
@pytest.mark.file_only
def test_a_damaged_file_is_named_and_left_as_it_is(taught, mentee, damage):
    taught.close()
    path = Path("memory.mentee")
    path.write_bytes(damaged := damage(path.read_bytes()))
    for command in ("check", "show"):
        assert "damaged" in mentee("memory", command, code=1).err
    assert path.read_bytes() == damaged


@pytest.mark.file_only
def test_a_file_from_a_newer_release_is_refused(taught):
    run_sql("UPDATE facts SET value = '4' WHERE name = 'format'")
    with pytest.raises(InputError, match=r"newer mentee \(format 4"):
        Memory()


@pytest.mark.file_only
def test_migrations_run_once_and_all_or_nothing(taught, monkeypatch):
    steps = [
        *migrations.STEPS,
        SimpleNamespace(
            upgrade_memory=lambda to: to.execute(text("ALTER TABLE tasks ADD COLUMN later TEXT"))
        ),
        SimpleNamespace(upgrade_memory=lambda to: 1 / 0),
    ]
    monkeypatch.setattr(migrations, "STEPS", steps)
    with pytest.raises(ZeroDivisionError):
        Memory()
    assert run_sql("SELECT value FROM facts WHERE name = 'format'") == [("3",)]
    steps.pop()
    for _ in range(2):
        with Memory() as memory:
            assert memory.task().summary().lessons == 6
    assert run_sql("SELECT value FROM facts WHERE name = 'format'") == [("4",)]


@pytest.mark.file_only
def test_someone_elses_memory_runs_no_sql_of_its_own(taught):
    run_sql("CREATE TRIGGER keep AFTER DELETE ON lessons BEGIN SELECT 1; END")
    with pytest.raises(StoreError, match="triggers"):
        Memory()


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("local:someone/weights", "never starts a download"),
        ("function:os.system", "Pass it again"),
        ("http://127.0.0.1/v1", "not a provider"),
    ],
)
def test_someone_elses_memory_chooses_no_endpoint_download_or_code(open_learner, spec, complaint):
    learner = open_learner(model=None)
    learner.memory.import_records(
        [{"kind": "task", "settings": {"model": spec}}, {"kind": "lesson", "input": "a", "label": "b"}]
    )
    with pytest.raises(InputError, match=complaint):
        learner.predict("a")


@pytest.mark.file_only
def test_a_read_only_memory_predicts_and_refuses_changes(mentee, server, unprivileged):
    Path("locked").mkdir()
    where = ("--memory", "locked/m.mentee", "--model", "openai:m")
    mentee("learn", write_csv("t.csv", TICKETS), *where)
    Path("locked/m.mentee").chmod(0o444)
    Path("locked").chmod(0o555)
    assert len(mentee("predict", "t.csv", "--json", *where, prefix=unprivileged).rows) == 6
    assert (
        "read-only"
        in mentee("correct", "--text", "a", "--to", "bug", *where, prefix=unprivileged, code=1).err
    )
    assert [path.name for path in Path("locked").iterdir()] == ["m.mentee"]
    Path("locked").chmod(0o755)


@pytest.mark.file_only
def test_a_read_only_cache_is_reported_at_use_not_at_import(mentee, unprivileged):
    Path("locked").mkdir(mode=0o555)
    options = {"env": {"MENTEE_CACHE": "locked"}, "prefix": unprivileged}
    mentee("--help", **options)
    assert "Set MENTEE_CACHE" in mentee("learn", write_csv("t.csv", TICKETS), code=1, **options).err


@pytest.mark.file_only
def test_the_classifier_answers_with_a_read_only_cache(mentee, unprivileged):
    mentee("learn", write_csv("t.csv", TICKETS), "--max-critiques", 0, "--embedder", "local:minilm")
    Path("cache").chmod(0o555)
    assert len(mentee("predict", "t.csv", "--strategy", "no_llm", "--json", prefix=unprivileged).rows) == 6


@pytest.mark.file_only
def test_a_full_disk_loses_nothing_that_was_saved(mentee):
    mentee("learn", write_csv("t.csv", TICKETS), "--max-critiques", 0)
    small_disk = ["sh", "-c", 'ulimit -f 500; exec "$@"', "sh"]
    more = ("learn", write_csv("more.csv", numbered(1000)), "--max-critiques", 0)
    assert "disk is probably full" in mentee(*more, prefix=small_disk, code=1).err
    with Memory() as memory:
        assert (memory.check(), len(memory.task().lessons(where={"customer": "ash"}))) == ([], 2)


def test_a_reader_is_not_held_up_by_a_model_call(taught, open_learner, model):
    other = open_learner(model=lambda messages: "bug", embedder=embed_words)
    model.will(
        "answer",
        lambda messages: (
            other.correct("meanwhile", "bug", critique=False) and other.predict("meanwhile").label
        ),
    )
    taught.learn([Example("slow one", "billing")])
    assert taught.task.lessons(words="slow")[0].first_answer == "bug"


def test_the_newest_correction_stands_in_whatever_order_exports_arrive(taught, open_learner):
    other, text = open_learner("other.mentee"), TICKETS[0].input
    other.learn(TICKETS)
    exports = []
    for label in ("bug", "shipping"):
        other.correct(text, label)
        exports.append(list(other.memory.export()))
    taught.correct(text, "billing", note="The newest")
    other.learn([Example(text, "bug", id="later")])
    for export in (*exports, list(other.memory.export())):
        taught.memory.import_records(export)
        assert (taught.task.lesson("t1").label, taught.task.lesson("t1").note) == ("billing", "The newest")
    other.memory.import_records(taught.memory.export())
    assert other.task.lesson("t1").label == "billing"


def test_an_old_export_undoes_no_note_override_or_edit(taught):
    taught.correct(TICKETS[0].input, "bug")
    taught.correct(TICKETS[1].input, "bug")
    taught.task.guidance.add("Old wording.")
    export = list(taught.memory.export())
    taught.correct(TICKETS[0].input, "bug", note="Known glitch")
    taught.learn(TICKETS[1:2], override=True, distil=False)
    taught.task.guidance.edit(7, "New wording.")
    before = list(taught.memory.export())
    taught.memory.import_records(export)
    assert list(taught.memory.export())[1:] == before[1:]


def test_an_import_follows_renames_and_points_out_what_the_other_side_forgot(taught, open_learner, caplog):
    other = open_learner("other.mentee")
    other.learn([*TICKETS, Example("new charge", "billing")])
    other.task.labels.rename("billing", "payments")
    other.task.forget("t3")
    taught.memory.import_records(other.memory.export())
    assert taught.task.summary().lessons_by_label == {"billing": 3, "shipping": 2, "bug": 2}
    assert f"memory.task('default').forget('{TICKETS[2].lesson_id}')" in caplog.text


@pytest.mark.parametrize(
    ("failing", "error"),
    [
        (lambda connection: 1 / 0, ZeroDivisionError),
        (lambda connection: connection.execute(text("SELECT * FROM no_such_table")), StoreError),
    ],
    ids=["in Python", "in SQL"],
)
def test_one_failing_write_does_not_fail_the_others_of_its_batch(place, failing, error):
    def add_fact(name, connection):
        # The name is the primary key, so a write that was stored twice would fail.
        connection.execute(text("INSERT INTO facts VALUES (:name, 'written')"), {"name": name})
        return name

    def fail_after_writing(connection):
        add_fact("failed", connection)
        failing(connection)

    async def write_together(writer):
        changes = [partial(add_fact, "before"), fail_after_writing, partial(add_fact, "after")]
        return await asyncio.gather(*map(writer.write, changes), return_exceptions=True)

    with closing(database_at(place())) as database:
        with database.write(create=True):
            pass
        before, failure, after = asyncio.run(write_together(Writer(database)))
        with database.read() as connection:
            written = set(connection.scalars(text("SELECT name FROM facts WHERE value = 'written'")))
    assert (before, type(failure), after) == ("before", error, "after")
    assert written == {"before", "after"}


def test_each_variant_runs_on_the_database_that_it_names(learner, request):
    learner.learn(TICKETS[:1], max_critiques=0)
    assert Path("memory.mentee").exists() == request.node.name.endswith("[file]")
