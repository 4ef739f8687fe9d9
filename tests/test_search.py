import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mentee import Example
from mentee.memory.search.exact import VectorIndex

DIRECTIONS = np.array([[1, 0], [0.8, 0.6], [0, 1]], np.float32)


@pytest.mark.both_databases
def test_of_lessons_that_are_equally_near_the_oldest_are_shown(open_learner):
    def embed_alike(texts):
        return DIRECTIONS[[0] * len(texts)]

    rows = [Example(f"ticket {at}", "ab"[at % 2]) for at in range(40)]
    learner = open_learner(embedder=embed_alike)
    learner.learn(rows, max_critiques=0)
    learner.correct("ticket 0", "b", critique=False)  # PostgreSQL moves a row that it updates.
    learner.snapshot("v1")
    for name in (None, "v1"):
        answer = open_learner(embedder=embed_alike, snapshot=name).predict("other", strategy="EP_LABEL", k=3)
        assert [lesson.input for lesson in answer.lessons] == ["ticket 0", "ticket 1", "ticket 2"]


@given(st.lists(st.integers(0, 2), min_size=40, max_size=80), st.integers(1, 40), st.randoms())
def test_the_nearest_do_not_depend_on_the_order_of_loading(directions, k, rng):
    vectors, index = DIRECTIONS[directions], VectorIndex()
    loaded = rng.sample(range(len(vectors)), len(vectors))
    index.add(loaded, vectors[loaded])
    for query, found in zip(DIRECTIONS, index.nearest(DIRECTIONS, k), strict=True):
        assert found == sorted(range(len(vectors)), key=lambda key: -(vectors[key] @ query))[:k]
