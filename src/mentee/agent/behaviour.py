"""What the agent may do, the user's own tools included."""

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

    Without `additions`, the agent is SARA as its authors describe it. With them:

    - It searches titles and bodies by words and meaning, following names, and begins with the question
      itself. SARA searches only the meaning of titles.
    - It gets advice unasked, once, if it is stuck or unsure of its answer.
    - It must answer once it has made one search, or asked for advice, three times. The embedded model is
      advised only once, and must answer when its draft stops changing.
    - It is shown the task's guidance, and advice that keeps hurting is no longer offered.
    - Learning replays an episode without the advice, to see if the outcome changes. It has the advisor write
      advice for an episode that failed, and stores its questions, with critiques of the wrong answers.

    Attributes:
        max_steps: The most steps for one question.
        advice: Whether there is an advisor.
        use_memory: Whether the advisor is shown stored advice.
        reflections: Whether stored advice is shown with its reflection.
        corrections: Whether the agent is shown a person's correction of the question.
        examples: Whether it is shown the most similar of the questions that learning stored.
        learned_rules: Whether it is shown the rules that were distilled from their critiques.
    """

    additions: bool = True
    max_steps: int = 8
    advice: bool = True
    use_memory: bool = True
    reflections: bool = True
    corrections: bool = True
    examples: bool = False
    learned_rules: bool = False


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
