"""The student's linear head: how it is fitted to a teacher's probabilities, and where it can be trusted."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mentee.classifier.classifier import log_softmax
from mentee.classifier.features import CONSTANT
from mentee.classifier.ridge import Ridge
from mentee.models.base import Vectors
from mentee.util.statistics import lower_bound

MAX_LABELS = 1000
PAIR_FACTOR = 30_529
"""A token's id times this, plus the next one's, names their pair. It is more than any id."""

# With the encoder, this many weights keep the exported file under 50 MB.
_MAX_WEIGHTS = 1_100_000
_MAX_BUCKETS = 65_521
_WORDING_WEIGHT = 1.0
_STRENGTHS = (0.1, 0.3, 1.0, 3.0)
_CUTS_TRIED = 50


@dataclass(frozen=True)
class Reading:
    """What the encoder makes of one text."""

    tokens: np.ndarray
    vector: Vectors
    """Of length 1."""
    is_legible: bool
    """Whether the encoder knows the text's script."""
    is_whole: bool
    """Whether it is legible, and was not cut."""


@dataclass(frozen=True)
class Head:
    """Log odds that are linear in a text's vector, and in its tokens and their pairs. It holds no row."""

    meaning: np.ndarray
    """A row for each number of the vector, and a column for each label."""
    wording: np.ndarray
    """A row for each bucket that tokens and pairs are hashed into."""
    offset: Vectors
    is_binary: bool

    def tables(self, readings: Sequence[Reading]) -> Vectors:
        """Probabilities by text, group and choice."""
        counts = _counts(readings, len(self.wording))
        used = np.unique(counts.indices)
        scores = counts[:, used] @ self.wording[used].astype(np.float32) + _vectors(readings) @ self.meaning
        return np.exp(_log_tables(scores + self.offset, self.is_binary))

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        np.savez_compressed(stream, allow_pickle=False, **vars(self))
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Head":
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return cls(arrays["meaning"], arrays["wording"], arrays["offset"], bool(arrays["is_binary"]))


def fit_head(readings: Sequence[Reading], tables: Vectors, is_binary: bool) -> tuple[Head, Vectors]:
    """Fit a head to these tables of probabilities. Also returns each text's table, had it been left out."""
    # The root lets the teacher's second choices count for more.
    targets = tables[:, :, 1] if is_binary else np.sqrt(tables[:, 0])
    vectors = _vectors(readings)
    centre = vectors.mean(axis=0)
    counts = _counts(readings, min(_MAX_WEIGHTS // targets.shape[1] - len(centre), _MAX_BUCKETS))
    rarity = np.log((len(readings) + 1) / (counts.getnnz(axis=0) + 0.5)).astype(np.float32)
    meaning, wording = vectors - centre, counts.multiply(rarity).tocsr()
    # The two sources are brought to a like size, so that their weights mean the same for any texts.
    of_meaning = len(readings) / max(float(np.square(meaning).sum()), 1e-6)
    of_wording = _WORDING_WEIGHT * len(readings) / float(wording.power(2).sum())
    gram = of_meaning * meaning @ meaning.T + of_wording * (wording @ wording.T).toarray() + CONSTANT
    ridge = Ridge(gram, gram, targets, [[row] for row in range(len(readings))])
    calibrated = {
        strength: _calibrate(ridge.left_out(strength), tables, is_binary) for strength in _STRENGTHS
    }
    strength = min(calibrated, key=lambda strength: calibrated[strength][0])
    _, scale, shift = calibrated[strength]
    weights = scale * ridge.weights(strength)
    by_meaning = (of_meaning * meaning.T @ weights).astype(np.float16)
    by_wording = (of_wording * rarity[:, None] * (wording.T @ weights)).astype(np.float16)
    offset = CONSTANT * weights.sum(axis=0) - centre @ by_meaning + shift
    left_out = np.exp(_log_tables(scale * ridge.left_out(strength) + shift, is_binary))
    return Head(by_meaning, by_wording, offset.astype(np.float32), is_binary), left_out


def certified_cut(confidence: np.ndarray, agrees: np.ndarray, level: float) -> float | None:
    """The lowest confidence down to which an exact test shows this level of agreement, if any.

    The rows must be drawn at random, and not be learned from. The cuts are tried from the top, and the first
    failure ends the walk, so that trying many adds no risk (BARGAIN, arXiv 2509.02896).
    """
    ranked, cut = np.sort(confidence)[::-1], None
    sizes = np.arange(1, len(ranked) + 1)
    # With fewer rows above the first cut, one or two slips would end the walk before it began.
    can_pass = sizes[lower_bound(np.maximum(sizes - 2, 0), sizes) >= level]
    first = max(can_pass[0], len(ranked) // 4) if len(can_pass) else len(ranked)
    for size in np.linspace(first, len(ranked), _CUTS_TRIED).astype(int) if len(ranked) else ():
        above = agrees[confidence >= ranked[size - 1]]
        if lower_bound(above.sum(), len(above)) < level:
            break
        cut = float(ranked[size - 1])
    return cut


def _calibrate(scores: Vectors, tables: Vectors, is_binary: bool) -> tuple[float, float, float]:
    """The least loss of these left-out scores, and the scale and the shift that give it."""
    from scipy.optimize import minimize

    def loss(values: np.ndarray) -> float:
        logits = values[0] * scores.astype(float) + values[1]
        return -float((tables * _log_tables(logits, is_binary)).sum()) / len(scores)

    found = minimize(loss, [5.0, -2.5 * is_binary], bounds=[(0.1, 50), (-25 * is_binary, 0)])
    return float(found.fun), float(found.x[0]), float(found.x[1])


def _log_tables(logits: np.ndarray, is_binary: bool) -> Vectors:
    return log_softmax(np.stack([np.zeros_like(logits), logits], axis=2) if is_binary else logits[:, None])


def _vectors(readings: Sequence[Reading]) -> Vectors:
    return np.stack([reading.vector for reading in readings])


def _counts(readings: Sequence[Reading], buckets: int) -> Any:
    """How often each text has each bucket, over the root of its length, as a sparse matrix."""
    from scipy.sparse import csr_matrix

    each = [reading.tokens.astype(np.int64) for reading in readings]
    names = [np.concatenate([ids, ids[:-1] * PAIR_FACTOR + ids[1:]]) for ids in each]
    rows = np.repeat(np.arange(len(each)), list(map(len, names)))
    values = np.array([len(ids) ** -0.5 for ids in each], np.float32)[rows]
    return csr_matrix((values, (rows, np.concatenate(names) % buckets)), (len(each), buckets))
