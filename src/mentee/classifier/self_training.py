"""One round of self-training: the embedding's ridge labels the unlabelled rows, and is fitted again on all.

For each lesson's left-out score, those pseudo-labels are made again without it and its near-copies. Otherwise
its label would come back to it through its neighbours, and unlabelled rows would always seem to help.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mentee.classifier.classifier import log_softmax
from mentee.classifier.features import CONSTANT, EmbeddingKernel
from mentee.models.base import Vectors

_UNLABELLED_STRENGTH = 1.0
_SHARPNESS = 40.0
# Pseudo-labels are moved towards the lessons' shares of each label by Sinkhorn steps. Moving all the way
# does harm where the unlabelled rows have other shares.
_BALANCE, _BALANCE_STEPS = 0.8, 10


@dataclass(frozen=True)
class Student:
    """With names, each array has a second set of columns, as in the embedding's first fit."""

    kernel: EmbeddingKernel
    coefficients: Vectors
    left_out: Vectors


def self_train(
    kernel: EmbeddingKernel,
    labels: np.ndarray,
    label_targets: Vectors,
    name_vectors: Vectors | None,
    unlabelled: Vectors,
    strength: float,
    names_weight: float,
    groups: Sequence[list[int]],
) -> Student:
    """The kernel's reference set is the lessons, which have these `labels`, and then any names."""
    from scipy.linalg import cho_factor, cho_solve

    lessons, known, width = len(labels), len(kernel.reference), len(label_targets)
    kernel = kernel.extended(unlabelled)
    gram = kernel.gram() + np.float32(CONSTANT)
    targets = label_targets[labels]
    to_names = np.zeros((len(gram), width), np.float32)
    if name_vectors is not None:
        targets = np.vstack([targets, label_targets])
        to_names = kernel.reference @ kernel.centred(name_vectors).T
    shares = ((np.bincount(labels, minlength=width) + 1) / (lessons + width)).astype(np.float32)

    inverse = np.linalg.inv(gram[:known, :known] + strength * np.eye(known))
    dual = (inverse @ (targets - names_weight * to_names[:known])).astype(np.float32)
    teacher = gram[known:, :known] @ dual + np.float32(names_weight) * to_names[known:]
    influence = (gram[known:, :known] @ inverse).astype(np.float32)

    gram[np.diag_indices(len(gram))] += np.repeat([strength, _UNLABELLED_STRENGTH], [known, len(unlabelled)])
    factor = cho_factor(gram, overwrite_a=True)
    columns = cho_solve(factor, np.eye(len(gram), lessons, dtype=np.float32))
    hat = np.zeros_like(columns.T)  # Row i has each other row's weight in the score for lesson i.
    left_out = np.zeros((lessons, width), np.float32)
    for rows in groups:
        block = np.ix_(rows, rows)
        hat[rows] = -np.linalg.solve(columns[block], columns[:, rows].T)
        hat[block] = 0
        without = teacher - influence[:, rows] @ np.linalg.solve(inverse[block], dual[rows]).astype(
            np.float32
        )
        guesses = _pseudo_labels(without, shares) @ label_targets
        left_out[rows] = hat[rows, :known] @ targets + hat[rows, known:] @ guesses

    all_targets = np.vstack([targets, _pseudo_labels(teacher, shares) @ label_targets])
    if name_vectors is not None:
        all_targets = np.hstack([all_targets, to_names])
        left_out = np.hstack([left_out, to_names[:lessons] - hat @ to_names])
    return Student(kernel, cho_solve(factor, all_targets).astype(np.float32), left_out.astype(np.float32))


def _pseudo_labels(scores: Vectors, shares: Vectors) -> Vectors:
    # The floor keeps denormal numbers out, which are slow.
    probabilities = np.exp(np.maximum(log_softmax(np.float32(_SHARPNESS) * scores), -45))
    factors: np.ndarray = np.ones(len(shares), np.float32)
    for _ in range(_BALANCE_STEPS):
        totals = (1 / (probabilities @ factors)) @ probabilities
        factors = (len(probabilities) * shares / totals) ** _BALANCE
    return np.asarray(probabilities * factors / (probabilities @ factors)[:, None], np.float32)
