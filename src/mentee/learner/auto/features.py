"""How alike texts are: in meaning, by their embeddings, and in wording, by their n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mentee.models.base import Vectors

_LONGEST_TEXT = 2000
_CONSTANT = 0.1  # Lets a fit learn that some labels are commoner than others.
_FEWEST_TO_KNOW_THE_USUAL = 8


@dataclass(frozen=True)
class Texts:
    texts: Sequence[str]
    vectors: Vectors

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Sequence[int]) -> "Texts":
        return Texts([self.texts[row] for row in rows], self.vectors[list(rows)])


@dataclass(frozen=True)
class Kernel:
    description: str
    sharpness: float
    """How fast likeness falls with distance in meaning. At 0 it is the plain cosine."""
    wording: float
    """The share of likeness that comes from words and characters."""


KERNELS = {
    "meaning": Kernel("the meaning of the text", 1.6, 0.0),
    "wording": Kernel("the wording of the text as much as its meaning", 0.0, 0.6),
    "near": Kernel("the closest lessons, in meaning and wording", 2.4, 0.2),
}


class ReferenceSet:
    """The texts that others are described by: a text's features are its likeness to each of them."""

    def __init__(self, known: Texts) -> None:
        self.known = Texts([text[:_LONGEST_TEXT] for text in known.texts], known.vectors)
        centre = known.vectors.mean(axis=0)
        # Embedders differ in how alike they find any two texts, so distances are measured against this.
        self._spread = max(1 - float(centre @ centre), 1e-3)

    def similarity(self, some: Texts, recipe: Kernel) -> Vectors:
        alike = some.vectors @ self.known.vectors.T
        if recipe.sharpness:
            alike = np.exp((alike - 1) * (recipe.sharpness / self._spread))
        if recipe.wording:
            alike *= 1 - recipe.wording
            texts = [text[:_LONGEST_TEXT] for text in some.texts]
            for counter, known in self._n_grams:
                alike += (counter.transform(texts) @ known).toarray() * (recipe.wording / 2)
        return np.asarray(alike + _CONSTANT, np.float32)

    def familiarity(self, vectors: Vectors) -> Vectors:
        """1 for a text as near a landmark as most are, falling to 0 at the distance of any two texts."""
        if len(self.known) < _FEWEST_TO_KNOW_THE_USUAL:
            return np.ones(len(vectors), np.float32)
        nearest, chance = (vectors @ self.known.vectors.T).max(axis=1), 1 - self._spread
        share = np.clip((nearest - chance) / max(self._usual_nearness - chance, 1e-3), 0, 1)
        return np.asarray(np.where(nearest >= self._usual_nearness, 1, share**2), np.float32)

    @cached_property
    def _usual_nearness(self) -> float:
        alike = self.known.vectors[:500] @ self.known.vectors.T
        np.fill_diagonal(alike, -1)
        return float(np.quantile(alike.max(axis=1), 0.03))

    @cached_property
    def _n_grams(self) -> list[tuple[Any, Any]]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        shared = {"sublinear_tf": True, "dtype": np.float32}
        counters = (
            TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **shared),
            TfidfVectorizer(ngram_range=(2, 5), analyzer="char_wb", **shared),
        )
        if not any(text.strip() for text in self.known.texts):
            return []
        return [(counter, counter.fit_transform(self.known.texts).T.tocsr()) for counter in counters]
