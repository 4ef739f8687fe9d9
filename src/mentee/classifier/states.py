"""What the model gives the probe for one text, as one flat array: hidden states, and then its own answer."""

from dataclasses import dataclass

import numpy as np

from mentee.models.base import Vectors

ANSWER = "answer"
"""The member that scores a text by the model's own answer to it."""

# Small models give the right answer absurdly small probabilities, so none counts as less than this.
_LEAST_LOG_PROBABILITY = -12.0


@dataclass(frozen=True)
class StateLayout:
    bands: int = 1
    """How many bands of layers there are, first at the last token and then averaged over the text."""
    answers: int = 0
    """How many log probabilities follow: one for each label, or none."""
    band: int = 0
    """The band that the probe reads."""

    @classmethod
    def of(cls, basis: str | None) -> "StateLayout":
        """That of the states which were stored under this basis."""
        return cls(*map(int, (basis or "").split()[1:]))

    def basis(self, digest: str) -> str:
        return digest if self == StateLayout() else f"{digest} {self.bands} {self.answers}"

    def states_in(self, table: Vectors) -> Vectors:
        """For each row, the band's state at the last token and then its mean state."""
        states = table[:, : table.shape[1] - self.answers].reshape(len(table), 2, self.bands, -1)
        return states[:, :, self.band].reshape(len(table), -1)

    def answers_in(self, table: Vectors) -> Vectors:
        return np.maximum(table[:, table.shape[1] - self.answers :], _LEAST_LOG_PROBABILITY)
