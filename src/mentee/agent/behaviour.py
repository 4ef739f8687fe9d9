"""What the agent may do, the user's own tools included. `PUBLISHED` is SARA as its authors describe it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mentee.agent.episode import PREDICT_ANSWER, SEARCH, SEEK_ADVICE
from mentee.errors import InputError
from mentee.models.functions import call_function
from mentee.util.text import excerpt, storable

Tool = Callable[[str], Any]

_MAX_RESULT_LENGTH = 100_000


@dataclass(frozen=True)
class Behaviour:
    """The switches and limits of the agent's loop.

    Attributes:
        max_steps: The most steps for one question.
        free_requests: The number of requests for advice that cost no step.
        advice: Whether there is an advisor.
        use_memory: Whether the advisor is shown stored advice.
        reflections: Whether stored advice is shown with its reflection.
        searches_bodies: Whether to search titles and bodies by words and meaning, following names.
            Otherwise only the meaning of titles is searched.
        opening_passages: The number of passages found with the question itself, before the first step.
        passages: The number of passages from each search.
        nudges: How often advice is given unasked, when the agent is stuck.
        gives_up: Whether it must answer once it has made one search, or asked for advice, three times.
            The embedded model is then also advised only once, and must answer when its draft stops changing.
        verifies: Whether learning replays an episode without the advice, to see if the outcome changes.
        retires: Whether advice that keeps hurting is no longer offered.
        corrections: Whether the agent is shown a person's correction of the question.
        rules: Whether it is shown the task's guidance.
        looks_back: Whether learning has the advisor write advice for an episode that failed.
        keeps_examples: Whether learning stores its questions, with critiques of the wrong answers.
        examples: Whether the agent is shown the most similar of those.
        learned_rules: Whether it is shown the rules that were distilled from those critiques.
        min_confidence: Below this probability of its answer, it gets advice unasked.
    """

    max_steps: int = 8
    free_requests: int = 2
    advice: bool = True
    use_memory: bool = True
    reflections: bool = True
    searches_bodies: bool = True
    opening_passages: int = 3
    passages: int = 1
    nudges: int = 1
    gives_up: bool = True
    verifies: bool = True
    retires: bool = True
    corrections: bool = True
    rules: bool = True
    looks_back: bool = True
    keeps_examples: bool = True
    examples: bool = False
    learned_rules: bool = False
    min_confidence: float = 0.7


OURS = Behaviour()
PUBLISHED = Behaviour(
    searches_bodies=False,
    opening_passages=0,
    nudges=0,
    gives_up=False,
    verifies=False,
    retires=False,
    corrections=False,
    rules=False,
    looks_back=False,
    keeps_examples=False,
    min_confidence=0,
)


class Tools:
    def __init__(self, functions: Sequence[Tool]) -> None:
        self._functions: dict[str, Tool] = {}
        for function in functions:
            name = getattr(function, "__name__", "")
            taken = {action.casefold() for action in (SEARCH, SEEK_ADVICE, PREDICT_ANSWER, *self._functions)}
            is_documented = callable(function) and name.isidentifier() and function.__doc__
            if not is_documented or name.casefold() in taken:
                raise InputError(
                    f"The tool {name or function!r} must be a function of one text, with a "
                    "docstring and a name of its own."
                )
            self._functions[name] = function

    @property
    def descriptions(self) -> dict[str, str]:
        return {
            name: excerpt((inspect.getdoc(function) or "").partition("\n\n")[0], 300)
            for name, function in self._functions.items()
        }

    async def call(self, name: str, argument: str) -> tuple[str, bool]:
        """Return the result and True, or the error and False: the agent works around a failing tool."""
        try:
            result = await call_function(self._functions[name], argument, None)
            return storable(str(result)[:_MAX_RESULT_LENGTH]), True
        except Exception as error:  # noqa: BLE001
            return storable(f"{name} failed with {type(error).__name__}: {excerpt(error, 300)}"), False
