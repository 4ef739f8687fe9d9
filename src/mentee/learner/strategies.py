"""The ways of answering: what a prompt holds besides the question, and whether the classifier has a say."""

from dataclasses import dataclass, replace

from mentee.errors import InputError


@dataclass(frozen=True)
class Strategy:
    name: str
    lessons: bool = False
    reasons: tuple[str, ...] = ()
    """The parts of each lesson's critique that are shown."""
    guidance: bool = False
    classifier: bool = False
    model: bool = True
    with_reason: bool = False


BOTH_REASONS = ("local_reason", "global_reason")
ZERO_SHOT = Strategy("zero_shot")
EP_LABEL = Strategy("EP_LABEL", lessons=True)
EP_CRIT = Strategy("EP_CRIT", lessons=True, reasons=BOTH_REASONS)
PUBLISHED = (
    ZERO_SHOT,
    EP_LABEL,
    EP_CRIT,
    Strategy("SEM_CRIT", guidance=True),
    Strategy("EP+SEM_CRIT", lessons=True, reasons=BOTH_REASONS, guidance=True),
)
NO_LLM = Strategy("no_llm", lessons=True, classifier=True, model=False)
AUTO = Strategy("auto", lessons=True, reasons=BOTH_REASONS, classifier=True)
STRATEGIES = (*PUBLISHED, NO_LLM, AUTO)
# Cheapest first. Guidance is drawn from every critique, so no lesson could judge it fairly.
TRIED_BY_AUTO = (ZERO_SHOT, EP_LABEL, EP_CRIT)
DEFAULT_STRATEGY = AUTO.name
DEFAULT_K = 5


def with_guidance(strategy: Strategy) -> Strategy:
    return replace(strategy, guidance=True)


def strategy_named(name: str) -> Strategy:
    for strategy in STRATEGIES:
        if strategy.name.casefold() == str(name).strip().casefold():
            return strategy
    raise InputError(
        f"There is no strategy '{name}'. Choose from: {', '.join(one.name for one in STRATEGIES)}."
    )
