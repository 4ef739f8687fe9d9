"""Lets a command take a dataclass of flags as one parameter. Typer is shown each field as a flag."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any, get_args, get_origin, get_type_hints

Command = Callable[..., None]

# Every command's help ends with those of these that it has, in this order, whichever groups they are in.
_LISTED_LAST = (
    *("concurrency", "max_cost", "max_calls", "batch", "ray", "workers", "dry_run"),
    *("delimiter", "no_header", "sheet", "prompts", "trust_remote_code"),
    *("show_steps", "transcripts", "as_json"),
)


class Only:
    """In `Annotated[Group, Only("a")]`, the command has just these flags. The rest keep their defaults."""

    def __init__(self, *names: str) -> None:
        self.names = names


class Without:
    """In `Annotated[Group, Without("a")]`, the command lacks these flags, which keep their defaults."""

    def __init__(self, *names: str) -> None:
        self.names = names


def with_flag_groups(command: Command) -> Command:
    hints = get_type_hints(command, include_extras=True)
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[type, list[str]]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        hint = hints[name]
        group, selection = get_args(hint)[:2] if get_origin(hint) is Annotated else (hint, None)
        if isinstance(group, type) and is_dataclass(group):
            flags = _flags_of(group, selection)
            groups[name] = (group, [flag.name for flag in flags])
            parameters += flags
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hint))
    parameters.sort(key=_place_in_help)

    @wraps(command)
    def expanded(**values: Any) -> None:
        grouped = {}
        for name, (group, members) in groups.items():
            grouped[name] = group(**{member: values.pop(member) for member in members})
        command(**values, **grouped)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def _flags_of(group: type, selection: Only | Without | None) -> list[inspect.Parameter]:
    hints = get_type_hints(group, include_extras=True)
    flags = {
        field.name: inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.default is MISSING else field.default,
            annotation=hints[field.name],
        )
        for field in fields(group)
    }
    if isinstance(selection, Only):
        return [flags[name] for name in selection.names]
    if isinstance(selection, Without):
        for name in selection.names:
            del flags[name]
    return list(flags.values())


def _place_in_help(parameter: inspect.Parameter) -> int:
    return _LISTED_LAST.index(parameter.name) if parameter.name in _LISTED_LAST else -1
