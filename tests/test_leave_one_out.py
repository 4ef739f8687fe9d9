"""The classifier's closed forms, against scikit-learn fitted again without each lesson."""

import numpy as np
import pytest
from scipy.linalg import sqrtm
from sklearn import linear_model
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from mentee.classifier.features import CONSTANT, EmbeddingKernel, Items
from mentee.classifier.ridge import Ridge
from mentee.classifier.self_training import _pseudo_labels, self_train

ROWS = 30
ALONE = [[row] for row in range(ROWS)]
GROUPED = [[0, 7, 29], [1, 2], *([row] for row in range(3, 29) if row != 7)]
each_strength = pytest.mark.parametrize("strength", [0.03, 0.3, 3.0])


def close_to(expected):
    return pytest.approx(np.asarray(expected), abs=2e-3)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def similarity(first, second):
    return rbf_kernel(first, second).astype(np.float32)


@each_strength
@pytest.mark.parametrize("repeats", [0, 5], ids=["distinct inputs", "repeated inputs"])
def test_scores_equal_those_of_kernel_ridge_regression(rng, strength, repeats):
    points, new = rng.normal(size=(ROWS, 6)), rng.normal(size=(5, 6))
    points[:repeats] = points[ROWS - repeats :]
    gram, targets = similarity(points, points), rng.normal(size=(ROWS, 3)).astype(np.float32)
    ridge = Ridge(gram, gram, targets, ALONE)

    def fitted_on(rows):
        return KernelRidge(alpha=strength, kernel="rbf").fit(points[rows], targets[rows])

    everything = np.arange(ROWS)
    refitted = [fitted_on(everything != row).predict(points[[row]])[0] for row in everything]
    assert ridge.left_out(strength) == close_to(refitted)
    assert similarity(new, points) @ ridge.weights(strength) == close_to(fitted_on(everything).predict(new))


@each_strength
@pytest.mark.parametrize("groups", [ALONE, GROUPED], ids=["single rows", "groups"])
def test_with_a_smaller_reference_set_scores_equal_those_of_ridge_regression(rng, strength, groups):
    points, targets = rng.normal(size=(ROWS, 6)), rng.normal(size=(ROWS, 2)).astype(np.float32)
    features = similarity(points, points[:12])
    ridge = Ridge(features, features[:12], targets, groups)
    whitened = features @ np.linalg.inv(sqrtm(features[:12].astype(float)))  # The Nyström features.

    def scores_without(rows):
        oracle = linear_model.Ridge(alpha=strength, fit_intercept=False)
        return oracle.fit(np.delete(whitened, rows, 0), np.delete(targets, rows, 0)).predict(whitened)

    for rows in groups:
        assert ridge.left_out(strength)[rows] == close_to(scores_without(rows)[rows])
    assert features @ ridge.weights(strength) == close_to(scores_without([]))


@pytest.mark.parametrize("names_weight", [None, 0.2], ids=["without names", "with names"])
def test_self_training_leaves_a_lesson_out_of_the_pseudo_labels_too(rng, names_weight):
    names = rng.normal(size=(3, 8)).astype(np.float32)
    labels, codes = np.arange(ROWS) % 3, np.eye(3, dtype=np.float32) - 1 / 3
    lessons = names[labels] + rng.normal(size=(ROWS, 8)).astype(np.float32)
    unlabelled = names[np.arange(60) % 3] + rng.normal(size=(60, 8)).astype(np.float32)
    known = np.vstack([lessons, names]) if names_weight else lessons
    kernel = EmbeddingKernel.of(Items([""] * len(known), known))
    student = self_train(
        kernel, labels, codes, names if names_weight else None, unlabelled, 0.1, names_weight or 0, GROUPED
    )

    gram = student.kernel.gram() + CONSTANT
    targets, others = codes[np.arange(len(known)) % 3], np.arange(len(known), len(gram))
    from_names = (names_weight or 0) * student.kernel.reference @ kernel.centred(names).T

    def scores(rows, values, strengths):
        oracle = KernelRidge(kernel="precomputed").fit(gram[np.ix_(rows, rows)], values, 1 / strengths)
        return oracle.predict(gram[:, rows])

    def student_of(rows):
        strengths = np.full(len(rows), 0.1)
        teacher = scores(rows, targets[rows] - from_names[rows], strengths) + from_names
        guesses = _pseudo_labels(teacher[others], np.full(3, 1 / 3)) @ codes
        return scores(
            [*rows, *others], np.vstack([targets[rows], guesses]), np.r_[strengths, [1] * len(others)]
        )

    everything = np.arange(len(known))
    for rows in GROUPED:
        assert student.left_out[rows, :3] == close_to(student_of(np.delete(everything, rows))[rows])
    assert gram @ student.coefficients[:, :3] == close_to(student_of(everything))
