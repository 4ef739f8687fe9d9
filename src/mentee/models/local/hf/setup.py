"""How the engine on Transformers is set up, and what it says of a model before it has the weights."""

from dataclasses import dataclass
from pathlib import Path

# The bands of layers that a probe can choose from, as shares of the model's depth.
BANDS = ((0.35, 0.45), (0.5, 0.6), (0.65, 0.75), (0.8, 0.9))


@dataclass(frozen=True)
class Setup:
    name: str
    folder: Path
    window: int
    threads: int


class AskPlan:
    """The query that a `Plan` answers."""


@dataclass(frozen=True)
class Plan:
    device: str
    window: int
    capacity: int
    """The number of tokens that the attention cache holds."""
    memory_needed: int
    shares_passes: bool
    """Whether many sequences can go through the model together."""
