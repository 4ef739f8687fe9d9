"""The shape of a set of vectors: its clusters, and the rows that stand for it best."""

import heapq
import warnings
from collections.abc import Sequence

import numpy as np

from mentee.models.base import Vectors

_DIMENSIONS = 20
_ROWS_FOR_A_SILHOUETTE = 2000
# The silhouette of texts creeps up with every further cluster, so the fewest that come this near win.
_NEAR_THE_BEST = 0.9
_KEYWORDS = 5


def centred(vectors: Vectors, around: Vectors | None = None) -> Vectors:
    """Some embedders find any two texts alike. Without their mean, unrelated texts have a cosine near 0."""
    shifted = vectors - (vectors if around is None else around).mean(axis=0)
    return np.asarray(shifted / np.maximum(np.linalg.norm(shifted, axis=1, keepdims=True), 1e-6), np.float32)


def representatives(
    vectors: Vectors, count: int, weights: Vectors | None = None, covering: Vectors | None = None
) -> list[int]:
    """Rows that together lie near all the others: greedy facility location, on centred vectors.

    Being near a row counts by that row's weight, and only as far as none of `covering` is as near already.
    """
    similarity = _similarity(vectors, vectors)
    np.fill_diagonal(similarity, 1)
    weights = np.ones(len(vectors), np.float32) if weights is None else weights
    covered = np.zeros(len(vectors), np.float32)
    if covering is not None:
        covered = _similarity(vectors, covering).max(axis=1)

    def gain(row: int) -> float:
        return float(np.maximum(similarity[row] - covered, 0) @ weights)

    # A row's gain only ever falls, so only the row at the top of the queue needs working out again.
    queue = [(-gain(row), row) for row in range(len(vectors))]
    heapq.heapify(queue)
    chosen: list[int] = []
    while queue and len(chosen) < count:
        _, row = heapq.heappop(queue)
        entry = (-gain(row), row)
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
        else:
            chosen.append(row)
            covered = np.maximum(covered, similarity[row])
    return chosen


def clusters(vectors: Vectors, counts: Sequence[int], seed: int) -> list[list[int]]:
    """The rows of each cluster, the largest first: k-means, with the best of these numbers of clusters."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import silhouette_score
    from sklearn.preprocessing import normalize

    distinct = len(np.unique(vectors.round(5), axis=0))
    counts = sorted({min(count, distinct) for count in counts})
    if counts[-1] < 2:
        return [list(range(len(vectors)))]
    seed %= 2**32
    unit = centred(vectors)
    dimensions = min(max(_DIMENSIONS, counts[0]), *unit.shape)
    points = normalize(PCA(dimensions, random_state=seed).fit_transform(unit))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # It may find fewer.
        found = [KMeans(count, n_init=4, random_state=seed).fit_predict(points) for count in counts]
    judged = np.random.default_rng(seed).permutation(len(points))[:_ROWS_FOR_A_SILHOUETTE]

    def silhouette(assigned: np.ndarray) -> float:
        is_defined = 1 < len(set(assigned[judged])) < len(judged)
        return float(silhouette_score(points[judged], assigned[judged])) if is_defined else 0.0

    scores = list(map(silhouette, found))
    enough = min(max(scores), _NEAR_THE_BEST * max(scores))
    return _members(next(each for each, score in zip(found, scores, strict=True) if score >= enough))


def tight_clusters(vectors: Vectors, similarity: float) -> list[list[int]]:
    """Clusters whose rows are this similar on average, the largest first. A stray row is its own."""
    from sklearn.cluster import AgglomerativeClustering

    linkage = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=1 - similarity
    )
    return _members(linkage.fit_predict(np.maximum(1 - vectors @ vectors.T, 0)))


def _members(assigned: np.ndarray) -> list[list[int]]:
    members = [np.flatnonzero(assigned == cluster).tolist() for cluster in np.unique(assigned)]
    return sorted(members, key=len, reverse=True)


def keywords(texts: Sequence[str], groups: Sequence[Sequence[int]]) -> list[tuple[str, ...]]:
    """The words that are much commoner in each group than in the texts as a whole."""
    from sklearn.feature_extraction.text import CountVectorizer

    vectorizer = CountVectorizer(binary=True, stop_words="english", token_pattern=r"\b[^\W\d_]{2,30}\b")
    try:
        has_word = vectorizer.fit_transform(text[:2000] for text in texts)
    except ValueError:  # There is no word at all.
        return [() for _ in groups]
    words = vectorizer.get_feature_names_out()
    overall = np.asarray(has_word.mean(axis=0)).ravel()
    found = []
    for rows in groups:
        lead = np.asarray(has_word[list(rows)].mean(axis=0)).ravel() - overall
        found.append(
            tuple(str(words[i]) for i in np.argsort(-lead, kind="stable")[:_KEYWORDS] if lead[i] > 0)
        )
    return found


def _similarity(first: Vectors, second: Vectors) -> Vectors:
    """The cosine is squared, so that a row stands for its near neighbours more than for its whole topic."""
    cosines = first @ second.T
    return np.asarray(np.square(np.maximum(cosines, 0, out=cosines), out=cosines))
