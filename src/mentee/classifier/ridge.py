"""Kernel ridge regression, with what each question would have scored had it been left out.

One decomposition gives those scores for every strength of regularisation. They choose the classifier,
calibrate it, judge it beside the model and find suspect labels. scikit-learn can leave out a row this way,
but not a group of them, such as near-copies or the options of a question.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from mentee.models.base import Vectors


class Ridge:
    def __init__(
        self, features: Vectors, gram: Vectors, targets: Vectors, groups: Sequence[Sequence[int]]
    ) -> None:
        """`gram` is the reference set's own similarity. The rows of a group are left out together."""
        values, axes = _principal(gram)
        to_weights = axes / np.sqrt(values)
        design = features @ to_weights
        if features is not gram:  # Otherwise its columns are orthogonal already.
            values, axes = _principal(design.T @ design)
            design, to_weights = design @ axes, to_weights @ axes
        self._values, self._design, self._to_weights = values, design, to_weights
        self._targets = targets
        self._alone = [rows[0] for rows in groups if len(rows) == 1]
        self._together = [list(rows) for rows in groups if len(rows) > 1]
        self._projected = design.T @ targets

    def for_targets(self, targets: Vectors) -> Self:
        """Return the regression of other targets on the same features, with no new decomposition."""
        other = copy.copy(self)
        vars(other).update(_targets=targets, _projected=self._design.T @ targets)
        return other

    def weights(self, strength: float) -> Vectors:
        return np.asarray(
            self._to_weights @ (self._projected / (self._values + strength)[:, None]), np.float32
        )

    def left_out(self, strength: float) -> Vectors:
        design, targets, shrink = self._design, self._targets, 1 / (self._values + strength)
        errors = targets - design @ (self._projected * shrink[:, None])
        leverage = np.einsum("ij,j,ij->i", design, shrink, design)
        errors[self._alone] /= np.maximum(1 - leverage[self._alone], 1e-4)[:, None]
        for rows in self._together:
            own = design[rows]
            errors[rows] = np.linalg.solve(np.eye(len(rows)) - (own * shrink) @ own.T, errors[rows])
        return np.asarray(targets - errors, np.float32)


def _principal(matrix: np.ndarray) -> tuple[Vectors, Vectors]:
    from scipy.linalg import eigh

    values, axes = eigh(matrix, driver="evd")
    is_real = values > max(values[-1] * 1e-6, 1e-9)
    return values[is_real], axes[:, is_real]
