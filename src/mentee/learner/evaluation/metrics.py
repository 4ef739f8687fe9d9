"""How far a strategy's confidence can be believed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from mentee.util.statistics import confidence_bands


@dataclass(frozen=True)
class Coverage:
    share: float
    """Of the rows, surest first."""
    accuracy: float
    min_confidence: float


@dataclass(frozen=True)
class Calibration:
    error: float
    """The mean gap between confidence and accuracy, over ten bands of confidence."""
    brier: float
    brier_of_a_constant: float
    """Of always stating the accuracy. Only a lower `brier` tells sure answers from doubtful ones."""
    bands: Sequence[tuple[float, float, int]]
    """Confidence, accuracy and rows."""
    coverage: Sequence[Coverage]

    @classmethod
    def of(cls, answers: Sequence[tuple[float, bool]]) -> "Calibration":
        bands, accuracy = confidence_bands(answers), fmean(is_right for _, is_right in answers)
        surest = sorted(answers, key=lambda pair: -pair[0])
        parts = ((tenths / 10, surest[: math.ceil(len(surest) * tenths / 10)]) for tenths in range(1, 11))
        return cls(
            sum(abs(confidence - right) * size for confidence, right, size in bands) / len(answers),
            fmean((confidence - is_right) ** 2 for confidence, is_right in answers),
            accuracy * (1 - accuracy),
            bands,
            [Coverage(share, fmean(pair[1] for pair in part), part[-1][0]) for share, part in parts],
        )
