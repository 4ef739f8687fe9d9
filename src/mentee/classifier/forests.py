"""Members of the classifier that are forests of trees. They find a threshold, or one word among thousands.

A forest is stored as what it was fitted on, and is fitted again when it is first used, so no pickle is read.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from mentee.classifier.columns import ColumnReader
from mentee.classifier.features import Arrays, Items, json_array
from mentee.models.base import Vectors
from mentee.util.text import MAX_CHARACTERS_READ

MIN_LESSONS = 15
MAX_LESSONS = 5000
MAX_LABELS = 100

_FOLDS, _TREES = 5, 40
_LONG_TEXT, _KEYWORDS_FOR_A_LABEL = 2000, 12


class Reader(Protocol):
    """Turns inputs into a table of numbers, in a way that it has learned from the lessons."""

    name: ClassVar[str]
    description: ClassVar[str]
    prior_weight: ClassVar[float]
    max_features: ClassVar[float | str]
    """How many of the table's columns a tree may choose from at each split."""

    @classmethod
    def rows_of(cls, items: Items) -> Sequence[Any] | None:
        """What it needs of each lesson, as JSON. None if they have nothing for it to read."""

    def __init__(self, rows: Sequence[Any], targets: Vectors, formats: Mapping[str, str]) -> None: ...

    def table(self, items: Items) -> Any: ...

    def table_of(self, rows: Sequence[Any]) -> Any: ...


class KeywordReader:
    """In a long text one sentence is a small part of any similarity, but a tree can go by its words alone."""

    name: ClassVar[str] = "keywords"
    description: ClassVar[str] = "telling words anywhere in it"
    prior_weight: ClassVar[float] = 1.0
    max_features: ClassVar[float | str] = "sqrt"

    @classmethod
    def rows_of(cls, items: Items) -> Sequence[Any] | None:
        has_long_texts = sum(len(text) > _LONG_TEXT for text in items.texts) > len(items) / 10
        return list(map(_words, items.texts)) if has_long_texts else None

    def __init__(self, rows: Sequence[str], targets: Vectors, formats: Mapping[str, str]) -> None:
        from sklearn.feature_extraction.text import CountVectorizer

        self._vectorizer = CountVectorizer(analyzer=str.split, binary=True, dtype=np.float32)
        present = self._vectorizer.fit_transform([*rows, "_"])[:-1]
        centred, share = targets - targets.mean(axis=0), np.asarray(present.mean(axis=0)).ravel()
        correlation = (present.T @ centred) / np.sqrt(share * (1 - share) + 1 / len(rows))[:, None]
        self._kept = np.unique(np.argsort(-correlation, axis=0, kind="stable")[:_KEYWORDS_FOR_A_LABEL])

    def table(self, items: Items) -> Any:
        return self.table_of(list(map(_words, items.texts)))

    def table_of(self, rows: Sequence[str]) -> Any:
        return self._vectorizer.transform(rows)[:, self._kept].toarray()


READERS: dict[str, type[Reader]] = {reader.name: reader for reader in (ColumnReader, KeywordReader)}


@dataclass(frozen=True)
class Forest:
    reader: type[Reader]
    rows: Sequence[Any]
    targets: Vectors
    formats: Mapping[str, str]

    def scores(self, items: Items) -> Vectors:
        reader, predict = self.fitted
        return predict(reader.table(items))

    def out_of_fold(self, groups: np.ndarray) -> Vectors:
        """Each lesson's scores from a forest that was fitted without its fold. A group shares a fold."""
        scores = np.zeros_like(self.targets)
        _, numbers = np.unique(groups, return_inverse=True)
        folds = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % _FOLDS
        for fold in np.unique(folds):
            inside, outside = np.flatnonzero(folds == fold).tolist(), np.flatnonzero(folds != fold).tolist()
            others = replace(self, rows=[self.rows[i] for i in outside], targets=self.targets[outside])
            reader, predict = others.fitted
            scores[inside] = predict(reader.table_of([self.rows[i] for i in inside]))
        return scores

    def to_arrays(self) -> Arrays:
        return {"rows": json_array(self.rows), "targets": self.targets, "formats": json_array(self.formats)}

    @classmethod
    def from_arrays(cls, name: str, arrays: Arrays) -> Self:
        rows, formats = (json.loads(arrays[part].tobytes()) for part in ("rows", "formats"))
        return cls(READERS[name], rows, arrays["targets"], formats)

    @cached_property
    def fitted(self) -> tuple[Reader, Callable[[Any], Vectors]]:
        from sklearn.ensemble import RandomForestRegressor

        reader, width = self.reader(self.rows, self.targets, self.formats), self.targets.shape[1]
        forest = RandomForestRegressor(_TREES, max_features=reader.max_features, random_state=0)
        forest.fit(reader.table_of(self.rows), self.targets if width > 1 else self.targets[:, 0])
        return reader, lambda table: np.asarray(forest.predict(table), np.float32).reshape(-1, width)


def _words(text: str) -> str:
    return " ".join(sorted(set(re.findall(r"[^\W\d]{2,}", text[:MAX_CHARACTERS_READ].casefold()))))
