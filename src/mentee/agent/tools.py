"""The user's functions as tools. Their signatures say which arguments they take."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any

import pydantic

from mentee.agent.episode import BUILT_IN_ACTIONS, Step
from mentee.errors import InputError
from mentee.example import field_text
from mentee.memory.search.passages import Passage
from mentee.models.functions import call_function
from mentee.models.request import Function
from mentee.util.text import excerpt, storable

ToolFunction = Callable[..., Any]

SOURCE = "tool"
_MAX_RESULT_LENGTH = 100_000


class Tool:
    """A step's argument is the text itself for a function of one text, and otherwise a JSON object."""

    def __init__(self, function: ToolFunction) -> None:
        self.name, self.description = getattr(function, "__name__", ""), inspect.getdoc(function) or ""
        if not (callable(function) and self.name.isidentifier() and function.__doc__):
            raise InputError(f"The tool {self.name or function!r} must be a function with a docstring.")
        self._function = function
        try:
            self._signature = inspect.signature(function, eval_str=True)
            self._arguments = _model_of(self._signature)
            self.schema = self._arguments.model_json_schema()
        except (NameError, ValueError, pydantic.PydanticUserError) as error:
            raise InputError(
                f"A model cannot write the arguments of the tool {self.name}: {excerpt(error, 120)}",
                "Give them types that JSON can hold.",
            ) from None
        self.parameters: dict[str, dict[str, Any]] = self.schema["properties"]
        self.takes_text = [part.get("type") for part in self.parameters.values()] == ["string"]

    @property
    def declaration(self) -> Function:
        return Function(self.name, self.description, json.dumps(self.schema))

    @property
    def form(self) -> str:
        """Its arguments as a JSON object, with each one's type or choices in place of a value."""

        def shown(name: str, part: Mapping[str, Any]) -> str:
            part = self.schema.get("$defs", {}).get(part.get("$ref", "").rpartition("/")[2], part)
            is_plain = part.get("type") in ("string", "integer", "number", "boolean") and "enum" not in part
            details = {key: value for key, value in part.items() if key != "title"}
            optional = "" if name in self.schema.get("required", ()) else ", optional"
            return f'"{name}": <{part["type"] if is_plain else json.dumps(details)}{optional}>'

        return "{" + ", ".join(shown(*item) for item in self.parameters.items()) + "}"

    def argument_of(self, given: object) -> str:
        """What a model gave, as a step's argument."""
        if self.takes_text and isinstance(given, Mapping) and len(given) == 1:
            (given,) = given.values()
        return storable(
            json.dumps(given, ensure_ascii=False) if isinstance(given, Mapping) else field_text(given)
        )

    def values_of(self, argument: str) -> dict[str, Any]:
        """A step's argument by parameter. What is no JSON object is the value of the first."""
        with suppress(ValueError, RecursionError):
            if not self.takes_text and isinstance(found := json.loads(argument), dict):
                return found
        return dict.fromkeys(list(self.parameters)[:1], argument)

    async def run(self, step: Step) -> tuple[tuple[Passage, ...], str]:
        """Return the result as a passage, or else a remark: the agent works around a failing tool."""
        try:
            checked = self._arguments.model_validate(self.values_of(step.argument))
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
            return (), storable(f"{self.name} was not run. {excerpt('; '.join(faults), 300)}.")
        bound = self._signature.bind_partial()
        bound.arguments.update(zip(self.parameters, vars(checked).values(), strict=True))
        try:
            result = await call_function(lambda _: self._function(*bound.args, **bound.kwargs), None, None)
        except Exception as error:  # noqa: BLE001
            return (), storable(f"{self.name} failed with {type(error).__name__}: {excerpt(error, 300)}")
        if isinstance(result, Sized) and not len(result):
            return (), f"{self.name} found nothing."
        text = str(result)
        text = text if len(text) <= _MAX_RESULT_LENGTH else f"{text[:_MAX_RESULT_LENGTH]} [...]"
        return (Passage(self.name, storable(text), SOURCE),), ""


def tools_of(functions: Sequence[ToolFunction]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for tool in map(Tool, functions):
        if tool.name.casefold() in {name.casefold() for name in (*BUILT_IN_ACTIONS, *tools)}:
            raise InputError(f"The name of the tool {tool.name} is taken.", "Rename the function.")
        tools[tool.name] = tool
    return tools


def _model_of(signature: inspect.Signature) -> type[pydantic.BaseModel]:
    """The fields go by aliases, since a model keeps some names for itself."""
    fields: dict[str, Any] = {
        f"field_{position}": (
            str if part.annotation is part.empty and part.default in (part.empty, None) else _type_of(part),
            pydantic.Field(... if part.default is part.empty else part.default, alias=part.name),
        )
        for position, part in enumerate(signature.parameters.values())
        if part.kind not in (part.VAR_POSITIONAL, part.VAR_KEYWORD)
    }
    config = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return pydantic.create_model("Arguments", __config__=config, **fields)


def _type_of(part: inspect.Parameter) -> Any:
    return type(part.default) if part.annotation is part.empty else part.annotation
