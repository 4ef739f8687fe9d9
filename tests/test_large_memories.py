"""Wide vectors make a task large at a few thousand lessons."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from mentee import Example, Memory

pytestmark = pytest.mark.both_databases

SIZE, WIDTH = 2100, 3000
CHANCE = np.random.default_rng(0)
POINTS = CHANCE.normal(size=(60, 24))[CHANCE.integers(60, size=8000)] + CHANCE.normal(size=(8000, 24)) * 0.6
VECTORS = POINTS.astype(np.float32) @ CHANCE.normal(size=(24, WIDTH)).astype(np.float32)
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)


def embed(texts):
    return VECTORS[[int(text) if text.isdigit() else 0 for text in texts]]


@pytest.fixture
def sql(place, request):
    def run(statement):
        if place.url:
            return request.getfixturevalue("postgres").sql(f"SET search_path = {place.schema()}; {statement}")
        with closing(sqlite3.connect(place(), isolation_level=None)) as file:
            file.execute("PRAGMA foreign_keys = ON")
            return file.execute(statement).fetchall()

    return run


@pytest.fixture
def opened(open_learner):
    return lambda **options: open_learner(embedder=embed, **options)


def add(learner, numbers):
    learner.memory.import_records(
        {"kind": "lesson", "task": learner.task.name, "input": str(at), "label": "any"} for at in numbers
    )


def nearest(learner, number, k=5):
    return [int(lesson.input) for lesson in learner.predict(str(number), strategy="EP_LABEL", k=k).lessons]


def recall(learner, among):
    among, questions = np.array(among), range(7000, 7040)
    true = among[np.argsort(-VECTORS[questions] @ VECTORS[among].T)[:, :5]]
    return np.mean(
        [len(set(nearest(learner, at)) & set(row)) / 5 for at, row in zip(questions, true, strict=True)]
    )


def test_the_index_comes_by_itself_grows_in_place_forgets_and_is_rebuilt(opened, sql, place):
    def indexes():
        return sql("SELECT key, covers FROM indexes WHERE is_ready")

    def after_a_question():
        with opened() as short_lived:
            nearest(short_lived, 7000)
        return indexes()

    learner, small = opened(), opened(task="small")
    add(learner, range(SIZE))
    add(small, range(3000, 3020))
    ((first, covered),) = after_a_question()
    assert recall(learner, range(SIZE)) >= 0.95
    assert len(nearest(learner, 7000, k=200)) == 200
    assert recall(small, range(3000, 3020)) == 1

    add(learner, [7500])
    assert (nearest(learner, 7500)[0], after_a_question()) == (7500, [(first, covered)])
    add(learner, range(SIZE, SIZE + 520))
    assert after_a_question() == [(first, covered + 20 + 521)]
    assert recall(learner, [*range(SIZE + 520), 7500]) >= 0.95

    gone = nearest(learner, 17, k=150)
    with Memory(place()) as memory:
        memory.task().forget(*(Example(str(at)).lesson_id for at in gone))
        memory.backup("copy.mentee")
    assert len(set(nearest(learner, 17)) - set(gone)) == 5
    assert sql(f"SELECT count(*) FROM {'points' if place.url else 'codes'}") == [(SIZE + 521 - 150,)]
    with closing(sqlite3.connect("copy.mentee")) as copy:
        assert copy.execute("SELECT is_ready FROM indexes").fetchall() == [(1,)]

    learner.close()
    sql(f"DROP INDEX graph_{first}" if place.url else "UPDATE codes SET code = x'00'")
    ((second, _),) = after_a_question()
    assert second > first
    assert recall(opened(), sorted({*range(SIZE + 520), 7500} - set(gone))) >= 0.95
    opened().task.forget_all()
    assert indexes() == []


@pytest.mark.file_only
def test_a_question_reads_only_the_nearest_lessons_vectors(opened, sql):
    with opened() as learner:
        add(learner, range(SIZE))
        learner.reembed()
    learner = opened()
    nearest(learner, 1)  # The first question also measures how near a sample of the lessons lie.
    farthest = int(np.argmin(VECTORS[1:SIZE] @ VECTORS[7000])) + 1
    sql(f"""UPDATE lessons SET vector = x'00' WHERE input = '"{farthest}"'""")
    assert len(nearest(learner, 7000)) == 5


@pytest.mark.file_only
def test_no_cell_keeps_the_direction_of_forgotten_lessons(opened, sql):
    learner = opened()
    add(learner, range(SIZE))
    learner.reembed()
    ((cell,),) = sql("SELECT cell FROM codes GROUP BY cell ORDER BY count(*) LIMIT 1")
    members = sql(f"SELECT id FROM lessons JOIN codes ON lesson = key WHERE cell = {cell}")
    learner.task.forget(*(id for (id,) in members))
    assert sql(f"SELECT centre FROM cells WHERE key = {cell}") == [(bytes(4 * WIDTH),)]
