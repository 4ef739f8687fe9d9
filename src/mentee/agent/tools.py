"""The user's own functions as actions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from mentee.agent.episode import PREDICT_ANSWER, SEARCH, SEEK_ADVICE
from mentee.errors import InputError
from mentee.models.functions import call_function
from mentee.util.text import excerpt, storable

Tool = Callable[[str], Any]

_MAX_RESULT_LENGTH = 100_000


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
