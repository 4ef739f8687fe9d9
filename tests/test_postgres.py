import sqlite3
import threading
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest
from helpers import TICKETS, files_holding, kind_of, numbered, wait_until, write_csv
from postgres import PASSWORD, Postgres
from sqlalchemy import Engine, event

from mentee import Example, InputError, Memory, StoreError

pytestmark = pytest.mark.usefixtures("in_postgres")


def dump(path):
    with closing(sqlite3.connect(path)) as file:
        return sorted(file.iterdump())


def test_every_command_works_and_none_shows_the_password(mentee, server, place):
    write_csv("t.csv", TICKETS)
    model = ("--model", "openai:m", "--embedder", "openai:words")
    for command in (
        ("learn", "t.csv", *model),
        ("predict", "t.csv", "--output", "out.csv"),
        ("eval", "t.csv", "--folds", 2),
        ("correct", "--text", "Where is it?", "--to", "shipping"),
        ("suggest", "t.csv"),
        ("memory", "show"),
        ("memory", "search", "parcel"),
        ("memory", "forget", "--where", "customer=ash"),
        ("memory", "export", "--output", "all.jsonl"),
        ("memory", "import", "all.jsonl", "--task", "copy"),
        ("memory", "reembed"),
        ("memory", "check"),
        ("memory", "backup", place("other")),
    ):
        done = mentee(*command, "--memory", place())
        assert PASSWORD not in done.out + done.err
    assert (files_holding(PASSWORD), list(Path().glob("*.mentee"))) == ([], [])


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("postgresql://tester:hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgres://tester@127.0.0.1:{port}/postgres?password=hunter2", "password authentication failed"),
        ("postgresql://tester:a@hunter2@127.0.0.1:{port}/postgres", "Percent-encode"),
        ("postgresql://tester:hunter2/x@127.0.0.1:{port}/postgres", "Percent-encode"),
        ("postgresql://tester:hunter2%zz@127.0.0.1:{port}/postgres", "Percent-encode"),
        ("postgresql://tester:hunter2@127.0.0.1:{port}/postgres?schema=a;b", "lower-case"),
        ("mysql://tester:hunter2@127.0.0.1:{port}/x", "postgresql://USER"),
        ("host=127.0.0.1 password=hunter2", "postgresql://USER"),
    ],
)
def test_a_faulty_url_is_explained_without_its_password(postgres, url, complaint):
    with pytest.raises((InputError, StoreError), match=complaint) as raised:
        Memory(url.format(port=postgres.port))
    assert "hunter2" not in f"{raised.value} {raised.value.__cause__}"


def test_a_url_in_the_wrong_place_is_not_repeated(mentee, place):
    for command in ("import", "export"):
        assert PASSWORD not in mentee("memory", command, place(), code=2).err


def test_a_memory_copies_to_postgres_and_back_whole(open_learner, place):
    url, place.url = place(), None
    learner = open_learner()
    learner.learn([*TICKETS, Example("退款 🙂", 3, metadata={"deep": [1, None]})])
    learner.correct("x" * 20_000, "bug", note="Long")
    learner.task.forget(learner.correct("the newest key", "bug").id)
    learner.task.guidance.add("Mine.")
    open_learner(task="films").learn([Example("Which?", "é" * 4000, ["é" * 4000, "no"])])
    learner.memory.import_records([{"kind": "lesson", "input": "\\u0000", "label": "bug", "critic": "a\0b"}])
    learner.close()
    with Memory() as file, Memory(url) as there:
        file.backup(url)
        assert list(there.export()) == list(file.export())
        there.backup("back.mentee")
        with pytest.raises(InputError, match="never overwrites"):
            file.backup(url)
    assert dump("back.mentee") == dump("memory.mentee")
    assert open_learner(url).learn(numbered(3)).lessons == {"added": 3}


def test_a_forgotten_task_leaves_nothing_but_its_hash(taught, postgres, place):
    taught.task.forget_all()
    tables = postgres.sql(f"SELECT tablename FROM pg_tables WHERE schemaname = '{place.schema()}'")
    filled = {name for (name,) in tables if postgres.sql(f"SELECT 1 FROM {place.schema()}.{name}")}
    assert filled == {"facts", "forgotten"}


def test_someone_elses_tables_are_left_as_they_are(postgres, place):
    postgres.sql(f"CREATE SCHEMA {place.schema()} CREATE TABLE tasks (x int)")
    with pytest.raises(InputError, match="not a mentee memory"):
        Memory(place())


def test_a_role_that_may_only_read_predicts(taught, open_learner, postgres, place):
    role = place.schema("reader")
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
    reader = open_learner(place().replace("tester", role))
    assert reader.predict("My parcel is late").label == "shipping"
    with pytest.raises(StoreError, match="read-only"):
        reader.correct("My parcel is late", "bug")


def test_servers_share_corrections_at_once_and_do_each_job_once(serve, server):
    first, second = (serve("--embedder", "openai:words") for _ in range(2))
    server.delay = 0.6  # The other server looks for work several times meanwhile.
    assert first.learn()["state"] == "done"
    asked = Counter(
        str(one.body)
        for one in server.received
        if "messages" in one.body and kind_of(one.messages) != "answer"
    )
    assert list(asked.values()) == [1] * 7
    server.delay = 0
    for writer, reader, label in ((first, second, "bug"), (second, first, "billing")):
        writer("POST", "/v1/tasks/tickets/correct", {"input": "Where is my box?", "label": label})
        assert reader("POST", "/v1/tasks/tickets/predict", {"input": "Where is my box?"})["label"] == label
    answer = first("POST", "/v1/tasks/tickets/predict", {"input": "My box is late"})
    second("POST", "/v1/feedback", {"answer_id": answer["answer_id"], "label": "shipping"})
    assert PASSWORD not in first.log + second.log


def test_a_crash_of_the_database_loses_nothing_acknowledged(open_learner):
    acknowledged, is_done = [], threading.Event()

    def keep_correcting(learner):
        for at in range(10_000):
            if is_done.is_set():
                return
            with suppress(StoreError):
                acknowledged.append(learner.correct(f"text {at}", "bug", critique=False).id)

    with Postgres() as own:
        learner = open_learner(own.url)
        (writer := threading.Thread(target=keep_correcting, args=(learner,))).start()
        try:
            wait_until(lambda: len(acknowledged) > 5)
            own.crash()
            before = len(acknowledged)
            own.start()
            wait_until(lambda: len(acknowledged) > before + 5)
        finally:
            is_done.set()
            writer.join()
        assert set(acknowledged) <= {lesson.id for lesson in learner.task.lessons()}
        assert learner.memory.check() == []
        learner.close()


def test_an_extension_that_is_installed_is_not_created_again(taught, open_learner):
    """Azure refuses that command to ordinary roles."""

    def refuse(connection, cursor, statement, *rest):
        assert "CREATE EXTENSION" not in statement

    event.listen(Engine, "before_cursor_execute", refuse)
    try:
        assert open_learner("second.mentee").learn(TICKETS).lessons == {"added": 6}
    finally:
        event.remove(Engine, "before_cursor_execute", refuse)
