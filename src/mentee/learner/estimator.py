"""A learner as a scikit-learn classifier."""

import tempfile
import weakref
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from mentee.data.tables.frames import FrameTable, is_frame
from mentee.errors import InputError, ModelError
from mentee.example import Example, Input, checked_tag, field_text, label_key
from mentee.learner.learner import Learner
from mentee.memory.migrations.local_specs import upgrade_estimator
from mentee.models.registry import EmbedderSpec, ModelSpec
from mentee.prediction.prediction import Prediction, probabilities_of
from mentee.prediction.prompts import DEFAULT_K
from mentee.prediction.strategies import DEFAULT_STRATEGY, strategy_named


class UnfitData(InputError, ValueError):
    """scikit-learn expects a `ValueError` for data that an estimator cannot take."""


class MenteeClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier of texts, or of rows of fields.

    Each `fit` starts a temporary memory of its own, so no fold can see another's rows.

    Args:
        model: A spec such as `"local"` or `"openai:NAME"`, or a function from chat messages to a reply.
        embedder: A spec, or a function from a list of texts to their vectors.
        instruction: What the task is.
        strategy: How to answer, as in `Learner.predict`. Only what it needs is learned.
        k: The number of lessons in each prompt.
        max_critiques: How many examples get a critique, as in `Learner.learn`.
        concurrency: The most calls in flight at once.
        max_cost: A hard cap in US dollars on one fit and the predictions that follow it.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        n_features_in_: The number of columns, if it was fitted on a table.
        learner_: The fitted `Learner`.
    """

    def __init__(
        self,
        *,
        model: ModelSpec | None = None,
        embedder: EmbedderSpec | None = None,
        instruction: str | None = None,
        strategy: str = DEFAULT_STRATEGY,
        k: int = DEFAULT_K,
        max_critiques: int | None = None,
        concurrency: int | None = None,
        max_cost: float | None = None,
    ) -> None:
        self.model, self.embedder, self.instruction = model, embedder, instruction
        self.strategy, self.k = strategy, k
        self.max_critiques, self.concurrency, self.max_cost = max_critiques, concurrency, max_cost

    def fit(self, X: Any, y: Any) -> Self:
        """Learn these examples in a new memory.

        Args:
            X: Texts, dicts of fields, a 2-D array or a DataFrame.
            y: A label for each input.
        """
        if "learner_" in vars(self):
            self._close()
            del self.learner_
        for name in ("classes_", "n_features_in_"):
            self.__dict__.pop(name, None)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add these examples to what is already learned.

        Args:
            X: Texts, dicts of fields, a 2-D array or a DataFrame.
            y: A label for each input.
            classes: More labels for `classes_`, which need not occur in `y`.
        """
        self._check_width(X, reset="classes_" not in vars(self))
        needs, inputs, labels = strategy_named(self.strategy).needs, _inputs(X), _labels(y)
        if len(inputs) != len(labels) or not inputs:
            raise UnfitData(
                f"There are {len(inputs):,} inputs and {len(labels):,} labels.",
                "Give some, with one for each.",
            )
        given = [*getattr(self, "classes_", ()), *labels, *(() if classes is None else np.ravel(classes))]
        if len({label_key(checked_tag(label)) for label in given}) < len(set(given)):
            raise InputError(
                "Some labels differ only in case or spacing, so they are one label.", "Spell them alike."
            )
        if "learner_" not in vars(self):
            self._open()
        report = self.learner_.learn(
            list(map(Example, inputs, labels.tolist())),
            instruction=self.instruction,
            kind="labels",
            new_labels=True,
            max_critiques=self.max_critiques if needs.critiques or (needs.model and needs.lessons) else 0,
            trials=None if needs.trials else 0,
            distil=needs.guidance,
        )
        self.classes_: Any = np.unique(given)
        if report.problems:
            raise ModelError(
                f"Learning is unfinished: {next(iter(report.problems))}.", "Call partial_fit to go on."
            )
        return self

    def predict(self, X: Any) -> Any:
        """Return the most probable label for each input.

        Args:
            X: Texts, dicts of fields, a 2-D array or a DataFrame.
        """
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]

    def predict_proba(self, X: Any) -> Any:
        """Return each input's probability of each label. Where a model gives none, its answer gets 1.

        Args:
            X: Texts, dicts of fields, a 2-D array or a DataFrame.
        """
        check_is_fitted(self, "classes_")
        inputs = _inputs(X)
        self._check_width(X, reset=False)
        answers = list(self.learner_.predict_many(inputs, strategy=self.strategy, k=self.k, min_confidence=0))
        return np.array(list(map(self._probabilities, answers))).reshape(len(answers), len(self.classes_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.allow_nan = True  # A missing value is an empty field.
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("learner_", "_close")}
        return state | ({"records": list(self.learner_.memory.export())} if "learner_" in vars(self) else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade_estimator(state)
        self.__dict__.update({name: value for name, value in state.items() if name != "records"})
        if "records" in state:
            self._open()
            self.learner_.memory.import_records(state["records"])

    def _check_width(self, X: Any, reset: bool) -> None:
        """The columns of a DataFrame are matched by name, and those of an array only by their number."""
        shape: Any = np.asarray(X).shape if hasattr(X, "__array__") else ()
        if isinstance(X, list) and X and isinstance(X[0], list):
            shape = (len(X), len(X[0]))
        if len(shape) != 2:
            return
        if not shape[1]:
            raise UnfitData(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
        if reset:
            self.n_features_in_ = shape[1]
        elif not is_frame(X) and shape[1] != getattr(self, "n_features_in_", shape[1]):
            raise UnfitData(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input.",
                "Give the same columns as to fit.",
            )

    def _open(self) -> None:
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.learner_: Learner = Learner(
            Path(folder.name, "memory.mentee"),
            model=self.model,
            embedder=self.embedder,
            concurrency=self.concurrency,
            max_cost=self.max_cost,
            progress=False,
        )
        self._close = weakref.finalize(self, _discard, self.learner_, folder)

    def _probabilities(self, answer: Prediction) -> list[float]:
        if answer.label is None:
            cause = (answer.error or answer.status).rstrip(".")
            raise ModelError(f"Row {answer.id} has no answer: {cause}. No label is made up for it.")
        by_key = {label_key(label): probability for label, probability in probabilities_of(answer).items()}
        probabilities = [by_key.get(label_key(label), 0.0) for label in self.classes_.tolist()]
        if not any(probabilities):
            raise ModelError(f"Row {answer.id} got '{answer.label}', which is none of the classes.")
        return [probability / sum(probabilities) for probability in probabilities]


def _discard(learner: Learner, folder: tempfile.TemporaryDirectory[str]) -> None:
    learner.close()
    folder.cleanup()


def _labels(y: Any) -> Any:
    if y is None:
        raise UnfitData("This estimator requires y to be passed, but the target y is None.")
    try:
        labels = column_or_1d(y, warn=True)
        is_missing = any(label is None or label != label for label in (y if isinstance(y, list) else labels))
    except (ValueError, TypeError) as error:
        raise UnfitData(f"Give one label for each input: {error}") from None
    if is_missing or (labels.dtype.kind == "f" and not np.isfinite(labels).all()):
        raise UnfitData("Input y contains NaN, None or infinity.", "Leave out the rows that have no label.")
    if labels.dtype.kind == "c" or any(isinstance(label, float) and label % 1 for label in labels.tolist()):
        raise UnfitData("Unknown label type: continuous.", "Give classes, or texts such as '3.5' for scores.")
    return labels


def _inputs(X: Any) -> list[Input]:
    if issparse(X):
        raise UnfitData(
            "X is sparse, but this estimator reads texts.", "Pass those, with no vectorizer before it."
        )
    if isinstance(X, str):
        raise UnfitData("X is one text.", "Pass a list of them.")
    if is_frame(X):
        rows: Any = (row.cells for row in FrameTable(X).rows())
    else:
        rows = np.asarray(X) if hasattr(X, "__array__") else X
    return [
        row
        if isinstance(row, str | dict)
        else {f"field {i}": field_text(cell) for i, cell in enumerate(np.ravel(row), 1)}
        for row in rows
    ]
