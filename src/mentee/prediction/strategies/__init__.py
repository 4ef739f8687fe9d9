"""The ways of answering, by name."""

from mentee.errors import InputError
from mentee.prediction.prompts import PUBLISHED
from mentee.prediction.strategies.base import Strategy
from mentee.prediction.strategies.classifying import AUTO, NO_LLM, PROBE
from mentee.prediction.strategies.published import PromptStrategy
from mentee.prediction.strategies.student import STUDENT

STRATEGIES: tuple[Strategy, ...] = (*map(PromptStrategy, PUBLISHED.values()), NO_LLM, PROBE, AUTO, STUDENT)
DEFAULT_STRATEGY = AUTO.name


def strategy_named(name: str) -> Strategy:
    for strategy in STRATEGIES:
        if strategy.name.casefold() == str(name).strip().casefold():
            return strategy
    names = ", ".join(strategy.name for strategy in STRATEGIES)
    raise InputError(f"There is no strategy '{name}'.", f"Choose from: {names}.")
