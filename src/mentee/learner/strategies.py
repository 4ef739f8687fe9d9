"""The ways of answering: what a prompt holds besides the question."""

from dataclasses import dataclass

from mentee.errors import InputError


@dataclass(frozen=True)
class Strategy:
    name: str
    lessons: bool = False
    reasons: tuple[str, ...] = ()
    """The parts of each lesson's critique that are shown."""
    guidance: bool = False


BOTH_REASONS = ("local_reason", "global_reason")
ZERO_SHOT = Strategy("zero_shot")
EP_CRIT = Strategy("EP_CRIT", lessons=True, reasons=BOTH_REASONS)
STRATEGIES = (
    ZERO_SHOT,
    Strategy("EP_LABEL", lessons=True),
    EP_CRIT,
    Strategy("SEM_CRIT", guidance=True),
    Strategy("EP+SEM_CRIT", lessons=True, reasons=BOTH_REASONS, guidance=True),
)
PUBLISHED = STRATEGIES
DEFAULT_STRATEGY = "EP_CRIT"
DEFAULT_K = 5


def strategy_named(name: str) -> Strategy:
    for strategy in STRATEGIES:
        if strategy.name.casefold() == str(name).strip().casefold():
            return strategy
    raise InputError(
        f"There is no strategy '{name}'. Choose from: {', '.join(one.name for one in STRATEGIES)}."
    )
